"""Each library's way from an array to coefficients.

A contender is a function that does its imports and returns `solve(problem, tol)`, which gives the
coefficients, the intercept, and the passes or iterations that the library reports.
"""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import scipy.sparse

from bench.problems import Problem

Solve = Callable[[Problem, float | None], tuple[Any, Any, int]]
OURS = "jaxlogreg"


def ours() -> Solve:
    from jaxlogreg import fit

    def solve(problem: Problem, tol: float | None) -> tuple[Any, Any, int]:
        model = fit(problem.X, problem.y, l2=problem.l2, l1=problem.l1)
        return model.coef, model.intercept, model.passes

    return solve


def scikit_learn(solver: str, **options: Any) -> Solve:
    from sklearn.linear_model import LogisticRegression

    def solve(problem: Problem, tol: float | None) -> tuple[Any, Any, int]:
        strength = 2 * problem.l2 + problem.l1
        model = LogisticRegression(
            C=1 / (strength * len(problem.y)) if strength else inf,
            l1_ratio=problem.l1 and problem.l1 / strength,
            solver=solver,
            tol=tol,
            max_iter=100_000,
            **options,
        ).fit(problem.X, problem.y)
        return model.coef_, model.intercept_, int(model.n_iter_.max())

    return solve


def glum() -> Solve:
    from glum import GeneralizedLinearRegressor

    def solve(problem: Problem, tol: float | None) -> tuple[Any, Any, int]:
        strength = 2 * problem.l2 + problem.l1
        model = GeneralizedLinearRegressor(
            family="binomial",
            alpha=strength,
            l1_ratio=problem.l1 and problem.l1 / strength,
            gradient_tol=tol,
        ).fit(problem.X, problem.y)
        return model.coef_, model.intercept_, model.n_iter_

    return solve


def skglm() -> Solve:
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    def solve(problem: Problem, tol: float | None) -> tuple[Any, Any, int]:
        strength = 2 * problem.l2 + problem.l1
        penalty = penalties.L1_plus_L2(strength, problem.l1 / strength)
        solver = solvers.ProxNewton(tol=tol, max_iter=1_000, fit_intercept=True)
        model = GeneralizedLinearEstimator(datafits.Logistic(), penalty, solver).fit(
            problem.X, problem.y
        )
        return model.coef_, model.intercept_, model.n_iter_

    return solve


def optax_minimiser() -> Callable[..., Any]:
    """`optax.lbfgs` over `jax.grad`, wholly compiled; it stops at `tol` or after `steps`."""
    import jax
    import jax.numpy as jnp
    import optax

    @partial(jax.jit, static_argnames="classes")
    def minimise(X: Any, y: Any, l2: Any, tol: Any, steps: Any, classes: int) -> Any:
        def loss(params: Any) -> Any:
            z = X @ params[0] + params[1]
            each = (
                optax.softmax_cross_entropy_with_integer_labels(z, y)
                if classes > 2
                else jax.nn.softplus(z) - y * z
            )
            return each.mean() + l2 * jnp.sum(params[0] ** 2)

        def step(carry: Any) -> Any:
            params, state = carry
            value, grad = optax.value_and_grad_from_state(loss)(params, state=state)
            updates, state = optimizer.update(
                grad, state, params, value=value, grad=grad, value_fn=loss
            )
            return optax.apply_updates(params, updates), state

        def unfinished(carry: Any) -> Any:
            count, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
            return (count == 0) | ((count < steps) & (optax.tree.norm(grad) > tol))

        shape = (classes,) if classes > 2 else ()
        params = jnp.zeros((X.shape[1], *shape), X.dtype), jnp.zeros(shape, X.dtype)
        params, state = jax.lax.while_loop(unfinished, step, (params, optimizer.init(params)))
        return params, optax.tree.get(state, "count")

    optimizer = optax.lbfgs()
    return minimise


def optax_lbfgs() -> Solve:
    import jax
    import numpy as np

    def solve(problem: Problem, tol: float | None) -> tuple[Any, Any, int]:
        with jax.enable_x64(problem.X.dtype == np.float64):
            (coef, intercept), count = minimise(
                problem.X, problem.y, problem.l2, tol, 100_000, int(problem.y.max()) + 1
            )
            return np.asarray(coef).T, np.asarray(intercept), int(count)

    minimise = optax_minimiser()
    return solve


CONTENDERS: dict[str, Callable[[], Solve]] = {
    OURS: ours,
    "sklearn newton-cholesky": partial(scikit_learn, "newton-cholesky"),
    "sklearn lbfgs": partial(scikit_learn, "lbfgs"),
    "sklearn newton-cg": partial(scikit_learn, "newton-cg"),
    "glum": glum,
    "optax.lbfgs": optax_lbfgs,
    # LIBLINEAR penalises the intercept; a large constant column makes that negligible.
    "LIBLINEAR": partial(scikit_learn, "liblinear", intercept_scaling=10),
    "LIBLINEAR dual": partial(scikit_learn, "liblinear", intercept_scaling=10, dual=True),
    "skglm": skglm,
}


def peers_for(problem: Problem) -> list[str]:
    """The peers that can take the problem at all, the likely winners first."""
    classes, sparse = int(problem.y.max()) + 1, scipy.sparse.issparse(problem.X)
    narrow = problem.X.shape[1] * (classes if classes > 2 else 1) <= 5_000  # a Hessian fits
    able = {
        "sklearn newton-cholesky": narrow and not problem.l1,
        "LIBLINEAR": classes == 2 and ((sparse and problem.l2) or problem.l1),
        "sklearn newton-cg": not problem.l1,
        "sklearn lbfgs": not problem.l1,
        "LIBLINEAR dual": classes == 2 and sparse and problem.l2 and not problem.l1,
        "glum": classes == 2 and narrow,
        "skglm": classes == 2 and problem.l1,
        "optax.lbfgs": not (sparse or problem.l1),
    }
    return [name for name, can in able.items() if can]

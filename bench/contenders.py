"""Each library's way from an array to coefficients.

A contender is a function that does its imports and returns `solve(problem, tol)`, which gives the
coefficients, the intercept, and the passes or iterations that the library reports.
"""

import logging
import os
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import numpy as np
import scipy.sparse

from bench.problems import Problem, largest_l1

Solve = Callable[[Problem, float | None], tuple[Any, Any, int]]
OURS = "jaxlogreg"
GLMNET_OPTIONS = {"standardize": False, "n_splits": 0, "max_iter": 10**7}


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


def glmnet(steps: int) -> Solve:
    """Its penalty is lambda * (alpha * |w| + (1 - alpha) * w^2 / 2), beside the mean loss.

    Its authors advise a path down to the wanted penalty; `steps` is that path's length.
    """
    from glmnet import LogitNet

    def solve(problem: Problem, tol: float | None) -> tuple[Any, Any, int]:
        (X, y), strength = problem[:2], 2 * problem.l2 + problem.l1
        path = np.array([strength])
        if steps > 1:
            path = np.geomspace(strength, max(strength, largest_l1(X, y)), steps)[::-1]
        model = LogitNet(
            alpha=problem.l1 / strength, lambda_path=path, tol=tol, **GLMNET_OPTIONS
        ).fit(X, y)
        return model.coef_path_[..., -1], model.intercept_path_[..., -1], 0

    return solve


def liblinear_multicore() -> Solve:
    """Its objective is C times the summed loss, plus |w| or w^2 / 2; -R frees the intercept."""
    from liblinear import liblinearutil as liblinear

    if not hasattr(liblinear.parameter, "nr_thread"):  # several packages install this module
        raise ImportError("the module liblinear is not that of liblinear-multicore")

    def solve(problem: Problem, tol: float | None) -> tuple[Any, Any, int]:
        C = 1 / ((problem.l1 or 2 * problem.l2) * len(problem.y))
        options = f"-s {6 if problem.l1 else 0} -c {C} -e {tol} -B 1 -R -m {os.cpu_count()} -q"
        # It would convert any other kind of matrix entry by entry, in Python.
        model = liblinear.train(problem.y, scipy.sparse.csr_matrix(problem.X), options)
        theta = np.ctypeslib.as_array(model.w, (problem.X.shape[1] + 1,))
        theta = theta * (1 if model.label[0] == 1 else -1)
        return theta[:-1], theta[-1], 0

    return solve


def cyanure(solver: str) -> Solve:
    """Its penalty is lambda_1 times |w| or w^2 / 2, beside the mean loss."""
    from cyanure.estimators import Classifier

    logging.getLogger("Cyanure").setLevel(logging.WARNING)

    def solve(problem: Problem, tol: float | None) -> tuple[Any, Any, int]:
        model = Classifier(
            "logistic",
            "l1" if problem.l1 else "l2",
            lambda_1=problem.l1 or 2 * problem.l2,
            solver=solver,
            tol=tol,
            max_iter=10_000,
            verbose=False,
        ).fit(problem.X, problem.y)
        return model.coef_.T, model.intercept_, int(model.n_iter_.max())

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
    "LIBLINEAR multi-core": liblinear_multicore,
    "skglm": skglm,
    "glmnet": partial(glmnet, 1),
    "glmnet by a path": partial(glmnet, 10),
    "cyanure": partial(cyanure, "auto"),
    "cyanure qning-ista": partial(cyanure, "qning-ista"),
}
COMPILED = "optax.lbfgs", "skglm", "LIBLINEAR multi-core"  # on their first call
MODULES = "sklearn.linear_model optax glum skglm glmnet liblinear cyanure.estimators"


def peers_for(problem: Problem) -> list[str]:
    """The peers that can take the problem at all, the likely winners first."""
    classes, sparse = int(problem.y.max()) + 1, scipy.sparse.issparse(problem.X)
    narrow = problem.X.shape[1] * (classes if classes > 2 else 1) <= 5_000  # a Hessian fits
    one_penalty = bool(problem.l2) != bool(problem.l1)
    sparse_or_l1 = classes == 2 and ((sparse and problem.l2) or problem.l1)
    able = {
        "LIBLINEAR multi-core": sparse_or_l1 and one_penalty,
        "sklearn newton-cholesky": narrow and not problem.l1,
        "glmnet": sparse_or_l1,
        "LIBLINEAR": sparse_or_l1,
        "optax.lbfgs": not (sparse or problem.l1),
        "sklearn newton-cg": not problem.l1,
        "sklearn lbfgs": not problem.l1,
        # With many classes and sparse rows, its own choice of solver stops short of the optimum.
        "cyanure qning-ista" if sparse and classes > 2 else "cyanure": one_penalty,
        "glmnet by a path": sparse_or_l1,
        "LIBLINEAR dual": classes == 2 and sparse and problem.l2 and not problem.l1,
        "glum": classes == 2 and narrow,
        "skglm": classes == 2 and problem.l1,
    }
    return [name for name, can in able.items() if can]

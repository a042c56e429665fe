"""`solve`: the default solver as a pure function, with implicit derivatives."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxlogreg.data.traced import TracedRows
from jaxlogreg.maths import arguments
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.backend import while_loop
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.maths.tensors import copied
from jaxlogreg.objective.bound import relative
from jaxlogreg.objective.columns import describe_traced
from jaxlogreg.objective.objective import Objective, user_params
from jaxlogreg.preconditioners import blocks, dense, lasso
from jaxlogreg.solvers import loop

_TOLS = {"float64": 1e-7, "float32": 1e-5}
_MAX_ITER = 1_000
_SMALL_ENTRIES = 2**21
_DENSE_PARAMETERS = 512  # with more, a diagonal preconditions the derivative's linear solve
_SPARE_BYTES = 2**30
_DEAREST = 300  # passes; a dearer Hessian is left out, unless nothing else can vouch for the fit


class Solution(NamedTuple):
    """What `solve` returns: a pytree of arrays."""

    params: Params
    gap: Array  # an upper bound on (F - F*) / F*; it may be infinite
    converged: Array  # whether the gap is within `tol`
    passes: Array  # reads of all rows


def solve(
    X: ArrayLike,
    y: ArrayLike,
    *,
    classes: int = 2,
    l2: Any = 0.0,
    l1: Any = 0.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    tol: Any = None,
    max_iter: Any = None,
    init: Params | None = None,
) -> Solution:
    """The optimum for a dense X, as a pure function: for use under `jit`, `vmap` and `grad`.

    `params` has derivatives by X, the weights, the offset, the penalties and probabilities in y.
    Bad values give NaN. If there is no optimum, the gap is infinite and the derivatives are NaN.

    Args:
        y: as for `loss`: 0/1, -1/+1 or probabilities; with more classes, their indices.
        classes: how many there are. It fixes shapes, so it cannot be traced.
        l2, l1: a number, or one for each column.
        tol: the relative gap to prove: 1e-7, or 1e-5 in float32.
        max_iter: the most iterations, by default 1,000.
        init: parameters to start from.

    >>> X, y = jnp.array([[0.0], [0], [0], [1], [1], [1]]), jnp.array([0, 0, 1, 0, 1, 1])
    >>> solution = jax.jit(solve)(X, y)
    >>> bool(solution.converged), round(float(solution.params.coef[0]), 1)
    (True, 1.4)
    """
    if not (isinstance(classes, int | np.integer) and classes >= 2):
        raise ValueError(
            f"classes must be a whole number from 2 up, and not traced; not {classes}."
        )
    if not isinstance(fit_intercept, bool | np.bool_):
        raise ValueError(
            f"fit_intercept must be True or False, and not traced; not {fit_intercept}."
        )
    if hasattr(X, "tocsr"):
        raise ValueError("solve takes a dense X. For a sparse one, use fit.")
    given = jax.tree.map(
        copied, (X, y, sample_weight, offset, init), is_leaf=lambda a: type(a) is list
    )
    X, y, sample_weight, offset, init = jax.tree.map(
        jnp.asarray, given, is_leaf=lambda a: type(a) is list
    )
    place = jax.config.jax_default_device or jax.default_backend()
    static = _Static(
        int(classes), bool(fit_intercept), _is_zero(l2), getattr(place, "platform", place)
    )
    penalties = jnp.asarray(l2), None if _is_zero(l1) else jnp.asarray(l1)
    return _solve(Block(X, y, sample_weight, offset), *penalties, init, tol, max_iter, static)


class _Static(NamedTuple):
    classes: int
    fit_intercept: bool
    without_l2: bool
    platform: str


def _is_zero(penalty: Any) -> bool:
    return isinstance(penalty, int | float) and penalty == 0


@partial(jax.jit, static_argnames="static")
def _solve(
    data: Block, l2: Array, l1: Array | None, init: Any, tol: Any, max_iter: Any, static: _Static
) -> Solution:
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        objective, valid = _objective(data, l2, l1, static)
        dtype, like = objective.dtype, objective.to_params(objective.zeros())
        fixed = _objective(*jax.lax.stop_gradient((data, l2, l1)), static)[0]
        if init is not None:
            init = fixed.centre(fixed.from_params(arguments.like("init", init, like)))
        plan = loop.Plan.of(fixed, _TOLS[dtype.name], _SPARE_BYTES)
        if not (static.without_l2 and l1 is None):
            kept = [rung for rung in plan.rungs[1:] if rung.cost <= _DEAREST]
            plan = plan._replace(rungs=(plan.rungs[0], *kept))
        tol = _TOLS[dtype.name] if tol is None else tol
        theta, limits = jax.lax.stop_gradient(
            (init, (tol, _MAX_ITER if max_iter is None else max_iter))
        )
        run = loop.minimise(fixed, plan, theta, tol=limits[0], max_iter=limits[1])

        valid &= run.point.value < jnp.inf
        exists = loop.has_optimum(fixed, run, _collinear(fixed, run) if plan.rungs[-1].dense else 0)
        # The parameters are rounded to the dtype, which matters where columns were shifted.
        rounded = jnp.finfo(dtype).eps * (abs(run.point.theta[..., :-1] * fixed.columns.shift)).sum(
            -1
        )
        gap = (jnp.sqrt(run.gap) + jnp.sqrt((rounded**2).mean() / 8)) ** 2
        gap = jnp.where(valid, jnp.where(exists, relative(gap, run.point.value), jnp.inf), jnp.nan)
        theta = _implicit(objective, fixed, plan, run.point.theta, gap < jnp.inf)
        params = jax.tree.map(
            lambda part: (part + jnp.where(valid, 0, jnp.nan)).astype(dtype),
            user_params(objective, theta),
        )
        return Solution(params, gap.astype(dtype), gap <= tol, run.passes)


def _objective(
    data: Block, l2: Array, l1: Array | None, static: _Static
) -> tuple[Objective, Array]:
    """And whether the weights and penalties are valid. Other bad values make F NaN."""
    if data.X.ndim != 2 or not len(data.X):
        raise ValueError(f"X must have shape (rows, columns), with some rows, not {data.X.shape}.")
    logits, width = (static.classes,) * (static.classes > 2), data.X.shape[1]
    zeros = Params(np.zeros((*logits, width), np.float32), np.zeros(logits, np.float32))
    if not jnp.issubdtype(data.X.dtype, jnp.floating) and data.X.dtype.itemsize >= 4:
        data = data._replace(X=data.X.astype(float))
    zeros, data = arguments.read(zeros, *data[:4])
    dtype, valid = zeros.coef.dtype, jnp.array(True)
    for values in (data.weight, l2, l1):
        valid &= values is None or ((values >= 0) & (values < jnp.inf)).all()

    def per_entry(name: str, values: Array) -> Array:
        wide = Params(jnp.zeros(width), np.zeros(()))
        return jnp.append(arguments.penalty(values, wide, name), 0)

    if data.weight is not None:
        data = data._replace(weight=data.weight / jax.lax.stop_gradient(data.weight.max()))
    columns = describe_traced(jax.lax.stop_gradient(data.X), dtype, centre=static.fit_intercept)
    if small := data.X.size <= _SMALL_ENTRIES:  # one copy costs less than one in each pass
        data = data._replace(X=data.X.astype(dtype) - columns.shift)
    rows = TracedRows(data, static.classes, static.platform)
    penalties = per_entry("l2", l2), None if l1 is None else per_entry("l1", l1)
    return Objective(
        rows, columns, *penalties, static.fit_intercept, dtype, is_shifted=small
    ), valid


def _collinear(objective: Objective, run: loop.Run) -> Array:
    """How many directions move no row. It is a loop, since `vmap` would run a branch every time."""

    def count(_: Any) -> tuple[Any, Any]:
        design = replace(objective, l1=None, ignores_offset=True)
        return dense.build(design, design.zeros()).deficiency, np.False_

    wanted = (run.deficiency > 0) & run.interior & objective.unpenalised[:-1].any()
    return while_loop(lambda state: state[1], count, (jnp.zeros(()), wanted))[0]


def _implicit(
    objective: Objective, fixed: Objective, plan: loop.Plan, theta: Array, exists: Array
) -> Array:
    """theta, with the derivatives of a root of the gradient. With L1 they are on its support."""
    moving = fixed.fitted if fixed.l1 is None else fixed.fitted & ((theta != 0) | (fixed.l1 == 0))

    def projected(vector: Array) -> Array:
        return fixed.centre(vector * moving)

    def optimality(theta: Array) -> Array:
        point = objective.evaluate(inside := projected(theta))
        pull = 0 if objective.l1 is None else objective.l1 * jnp.sign(jax.lax.stop_gradient(theta))
        return projected(point.gradient + pull) + (theta - inside)

    def linear_solve(hessian_times: Any, vector: Array) -> Array:
        inverse: dense.Dense | blocks.Diagonal
        if plan.rungs[-1].dense and prod(theta.shape) <= _DENSE_PARAMETERS:
            sample = fixed.on(fixed.rows.pilot(plan.sample_size, None))
            inverse = (
                dense.build(sample, theta)
                if fixed.l1 is None
                else lasso.build(sample, theta).on_support(sample, theta)
            )
        else:
            inverse = blocks.build_diagonal(fixed, theta)

        def precondition(residual: Array) -> Array:
            inside = projected(residual)
            return projected(inverse.apply(fixed, inside)) + (residual - inside)

        tol = float(jnp.finfo(fixed.dtype).eps) ** 0.75
        # Both sides have the factor, since in either mode the solver makes zeros of a NaN.
        factor = jnp.where(exists, 1, jnp.nan)
        return (
            factor
            * jax.scipy.sparse.linalg.cg(hessian_times, factor * vector, tol=tol, M=precondition)[0]
        )

    return projected(jax.lax.custom_root(optimality, theta, lambda _, root: root, linear_solve))

"""Shapes, dtypes and labels of the pure functions' arguments.

Shapes are known while tracing, so a wrong one raises. Values are not, so a wrong label gives NaN.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from jaxlogreg.maths.arrays import per_row
from jaxlogreg.maths.sums import Block, Params

SUM_TOLERANCE = 1e-4  # how far from 1 a row of probabilities may sum: float32's rounding, amply


def read(
    params: Params,
    X: ArrayLike,
    y: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> tuple[Params, Block]:
    """Parameters in the dtype of the arithmetic, and the rows, with X as it is stored."""
    X, coef, intercept = (jnp.asarray(part) for part in (X, *params))
    if X.ndim != 2:
        raise ValueError(f"X must have shape (rows, columns), not {X.shape}.")
    n, d = X.shape
    if coef.ndim not in (1, 2) or coef.shape[-1] != d or intercept.shape != coef.shape[:-1]:
        raise ValueError(
            f"X has {d} columns, so coef and intercept must have shapes ({d},) and (), or "
            f"(K, {d}) and (K,) for K classes, not {coef.shape} and {intercept.shape}."
        )
    dtype = jnp.float64 if jnp.float64 in (X.dtype, coef.dtype) else jnp.float32
    weight = _per_row("sample_weight", weight, (n,), dtype)
    offset = _per_row("offset", offset, (n, *intercept.shape), dtype)
    if y is not None:
        y = _labels(jnp.asarray(y), n, coef, dtype)
        if weight is not None:
            y = jnp.where(per_row(weight == 0, y.T).T & jnp.isnan(y), 0, y)
    return Params(coef.astype(dtype), intercept.astype(dtype)), Block(X, y, weight, offset)


def like(name: str, other: Params, params: Params) -> Params:
    """`other` with the dtype of `params`, whose shapes it must have."""
    other = Params(*(jnp.asarray(part, params.coef.dtype) for part in other))
    expected, found = ([part.shape for part in each] for each in (params, other))
    if found != expected:
        raise ValueError(f"{name} must have the shapes of params, {expected}, not {found}.")
    return other


def penalty(l2: ArrayLike, params: Params, name: str = "l2") -> jax.Array:
    """`l2` for each coefficient, from a number or from one value for each column."""
    l2, d = jnp.asarray(l2).astype(params.coef.dtype), params.coef.shape[-1]
    if l2.shape not in ((), (d,)):
        raise ValueError(
            f"{name} must be a number, or have shape ({d},) with one value for each column of X, "
            f"not {l2.shape}. To try several penalties, use jax.vmap."
        )
    return jnp.broadcast_to(l2, params.coef.shape)


def _per_row(
    name: str, values: ArrayLike | None, shape: tuple[int, ...], dtype: DTypeLike
) -> jax.Array | None:
    if values is None:
        return None
    values = jnp.asarray(values)
    if values.shape not in (shape, (*shape, 1)):
        raise ValueError(f"{name} must have shape {shape}, to match X's rows, not {values.shape}.")
    return values.reshape(shape).astype(dtype)


def _labels(y: jax.Array, n: int, coef: jax.Array, dtype: DTypeLike) -> jax.Array:
    classes = len(coef) if coef.ndim == 2 else 2
    if y.shape not in ((n,), (n, 1), (n, classes)):
        raise ValueError(
            f"y must have shape {(n,)}, to match X's rows, or {(n, classes)} with a probability "
            f"for each class, not {y.shape}."
        )
    if y.size > n:
        y = _probabilities(y, dtype)
        return y if coef.ndim == 2 else y[:, 1]
    y = y.reshape(n).astype(dtype)
    if coef.ndim == 2:
        return jnp.where((y >= 0) & (y < len(coef)) & (y == jnp.floor(y)), y, jnp.nan)
    return jnp.where(y == -1, 0, jnp.where((y >= 0) & (y <= 1), y, jnp.nan))


def _probabilities(y: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Rows that sum to 1, with what rounding has left divided out; other rows are NaN."""
    rounding = float(jnp.finfo(y.dtype).eps) if jnp.issubdtype(y.dtype, jnp.floating) else 0
    y = y.astype(dtype)
    total = y.sum(1, keepdims=True)
    valid = ((y >= 0) & (y <= 1)).all(1, keepdims=True)
    return y / jnp.where(valid & (abs(total - 1) <= SUM_TOLERANCE + rounding), total, jnp.nan)

"""The few array operations that are spelt differently in JAX and in NumPy.

Everything else in `maths` is written once and runs on either: traced and compiled for JAX arrays,
eagerly on BLAS for NumPy arrays. Per-row values keep rows on their last axis, so that two classes,
shape (n,), and K classes, shape (K, n), go through the same products.
"""

from types import ModuleType
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np

Array: TypeAlias = Any

OUT_OF_REACH = 1e30  # a logit that outweighs any other, yet is finite in float32

# Without this a GPU multiplies float32 in TF32, which keeps about three digits.
_PRECISION = "highest"


def namespace(array: Array) -> ModuleType:
    """`numpy` or `jax.numpy`, whichever the array belongs to."""
    return np if isinstance(array, np.ndarray | np.generic) else jnp


def project(X: Array, coef: Array) -> Array:
    """x_i . coef for every row: (n, d) and (..., d) give (..., n)."""
    if namespace(coef) is jnp:
        return jnp.tensordot(coef, X, (-1, -1), precision=_PRECISION)
    if coef.ndim > 2:  # one wide product beats a stack of narrow ones
        return project(X, coef.reshape(-1, coef.shape[-1])).reshape(*coef.shape[:-1], -1)
    return coef @ X.T


def back_project(values: Array, X: Array) -> Array:
    """sum_i values_i x_i: (..., n) and (n, d) give (..., d). Unlike X.T @ values, copies nothing."""
    if namespace(values) is jnp:
        return jnp.matmul(values, X, precision=_PRECISION)
    if values.ndim > 2:
        flat = values.reshape(-1, values.shape[-1])
        return back_project(flat, X).reshape(*values.shape[:-1], -1)
    return values @ X


def gram(X: Array, weight: Array) -> Array:
    """sum_i weight_i x_i x_i^T, for weights that are not negative."""
    if namespace(weight) is jnp:
        return back_project((X * weight[:, None]).T, X)
    scaled = X * np.sqrt(weight)[:, None]
    return scaled.T @ scaled  # BLAS sees the symmetry and does half the work


def split_by_sign(z: Array) -> tuple[Array, Array]:
    """min(z, 0) and max(z, 0)."""
    if namespace(z) is np:
        return np.minimum(z, 0), np.maximum(z, 0)
    # Autodiff averages the two branches of min and max at 0, which is every logit at w = 0, and so
    # loses the curvature there. `where` commits to one branch.
    return jnp.where(z < 0, z, 0), jnp.where(z < 0, 0, z)

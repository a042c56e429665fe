"""Factor a positive semidefinite matrix M that is known only roughly, but can be applied exactly.

A Gram matrix squares the condition number of its rows, so its small pivots are rounding error.
Directions with such pivots are measured again from the rows themselves. That tells the merely weak
from the truly flat, down to the rounding of the data.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import get_lapack_funcs

from jaxlogreg.maths.arrays import Array, namespace

_PIVOT = 1_000  # rounding errors; a smaller pivot is not believed
_LEAST_PIVOT = 1e-10  # many pivots near the limit of float64 would spoil each other
_DEEP_PIVOT = 1e-3  # among re-measured directions; well above what _LEAK leaves behind
_LEAK = 1e-6  # the share of a weak direction's curvature that may come from strong ones
_SWEEPS = 8  # each removes the leak by the accuracy of the strong factor, 1e-3 at worst


class Whitening(NamedTuple):
    """Directions, as rows. basis M basis^T = I, so basis^T basis inverts M; and flat M = 0."""

    basis: Array
    flat: Array
    bends: Array  # the curvature measured along each flat direction


def whiten(
    rough: Array,
    dtype: np.dtype,
    free: Array,
    measure: Callable[[Array], tuple[Array, Array]],
    noise: Callable[[Array], Array],
) -> Whitening:
    """Factor M on the coordinates `free`, given M as arithmetic in `dtype` made it.

    `measure(V)` gives V M and V M V^T in float64. `noise(V)` gives, for each direction, the
    curvature that the rounding of the data could explain.
    """
    side = len(rough)
    basis, weak = _eliminate(rough, free, _least_pivot(dtype), dtype)
    flat, bends = np.zeros((0, side)), np.zeros(0)
    while len(weak):
        for _ in range(_SWEEPS):
            product, small = measure(weak)
            leak = product @ basis.T
            leaked, floor = (leak**2).sum(1), noise(weak)
            weak = weak - leak @ basis
            settled = (leaked <= _LEAK * small.diagonal()) | (small.diagonal() <= floor)
            small = small - leak @ leak.T
            if settled.all():
                break
        real = small.diagonal() > floor
        strong, weaker = _eliminate(small, real, _DEEP_PIVOT, small.dtype)
        flat, bends = np.concatenate([flat, weak[~real]]), np.append(bends, small.diagonal()[~real])
        basis, weak = np.concatenate([basis, strong @ weak]), weaker @ weak
    return Whitening(basis, flat, bends)


def whiten_if_strong(rough: Array, dtype: np.dtype, free: Array) -> tuple[Array, Array]:
    """A basis, and whether all its pivots are believed. `rough` may be overwritten.

    There is no pivoting, so this also runs in compiled code.
    """
    xp = namespace(rough)
    scale = xp.where(free, rough.diagonal() ** -0.5, 0)
    rough *= scale
    rough *= scale[:, None]
    root = inverse_cholesky(plus_diagonal(rough, ~free).astype(dtype, copy=False))
    # A column's variance in the inverse is 1 over its pivot, were it to come last.
    return root * scale, (root * root).sum(0).max() * _least_pivot(dtype) < 1


def plus_diagonal(matrix: Array, diagonal: Array) -> Array:
    """A matrix on the host is overwritten."""
    if not isinstance(matrix, np.ndarray):
        return matrix + jnp.diag(diagonal)
    matrix.flat[:: len(matrix) + 1] += diagonal
    return matrix


def inverse_cholesky(matrix: Array) -> Array:
    """R such that R^T R inverts the matrix; NaN unless that is definite."""
    if isinstance(matrix, np.ndarray):
        cholesky, invert = get_lapack_funcs(("potrf", "trtri"), [matrix])
        upper, failed = cholesky(matrix.T)
        return np.full_like(matrix, np.nan) if failed else invert(upper, overwrite_c=True)[0].T
    lower = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return jax.lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)


@cache
def _least_pivot(dtype: np.dtype) -> float:
    return max(_PIVOT * float(np.finfo(dtype).eps), _LEAST_PIVOT)


def _eliminate(
    matrix: Array, free: Array, least_pivot: float, dtype: np.dtype
) -> tuple[Array, Array]:
    """Pivoted Cholesky: whitened strong directions, and what is left of the others beside them."""
    side, diagonal = len(matrix), matrix.diagonal()
    usable = free & (diagonal > 0) & (diagonal < np.inf)
    scale = np.where(usable, diagonal, np.inf) ** -0.5
    unit = np.multiply(matrix * scale, scale[:, None], out=np.empty(matrix.shape, dtype))
    if not usable.all():
        unit[~usable], unit[:, ~usable] = 0, 0
    cholesky, invert = get_lapack_funcs(("pstrf", "trtri"), [unit])
    factor, order, rank, _ = cholesky(unit.T, tol=least_pivot, lower=True, overwrite_a=True)
    strong, weak = order[:rank] - 1, order[rank:] - 1
    basis = np.zeros((side, rank))
    if rank:
        inverse = invert(factor[:rank, :rank], lower=True, overwrite_c=True)[0].T
        basis[strong] = inverse * ~np.tri(rank, k=-1, dtype=bool) * scale[strong, None]
    weak = weak[free[weak]]
    rest = np.zeros((len(weak), side))
    if len(weak):
        rest[np.arange(len(weak)), weak] = 1
        rest -= np.nan_to_num(matrix[weak], posinf=0, neginf=0) @ basis @ basis.T
    return basis.T, rest

"""Factor a positive semidefinite matrix M that is known only roughly, but can be applied exactly.

A Gram matrix squares the condition number of its rows, so its small pivots are rounding error.
Directions with such pivots are measured again from the rows themselves. That tells the merely weak
from the truly flat, down to the rounding of the data.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri

MEASURING_ERROR = 16 * 2.0**-52  # of a logit that is worked out again, against its terms
_LEAST_PIVOT = 1e-10  # many pivots near the limit of float64 would spoil each other
_DEEP_PIVOT = 1e-3  # among re-measured directions; well above what _LEAK leaves behind
_LEAK = 1e-6  # the share of a weak direction's curvature that may come from strong ones
_SWEEPS = 8  # each removes the leak by the accuracy of the strong factor, 1e-3 at worst


def whiten(
    rough: np.ndarray,
    free: np.ndarray,
    measure: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    noise: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Directions on the coordinates `free`, as rows: basis M basis^T = I, and flat M = 0.

    `measure(V)` gives V M and V M V^T in float64. `noise(V)` gives, for each direction, the
    curvature that the rounding of the data could explain.
    """
    side = len(rough)
    basis, weak = _eliminate(rough, free, _LEAST_PIVOT)
    flat = np.zeros((0, side))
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
        strong, weaker = _eliminate(small, real, _DEEP_PIVOT)
        flat = np.concatenate([flat, weak[~real]])
        basis, weak = np.concatenate([basis, strong @ weak]), weaker @ weak
    return basis, flat


def _eliminate(
    matrix: np.ndarray, free: np.ndarray, least_pivot: float
) -> tuple[np.ndarray, np.ndarray]:
    """Pivoted Cholesky: whitened strong directions, and what is left of the others beside them."""
    side, diagonal = len(matrix), matrix.diagonal()
    usable = free & (diagonal > 1e-290) & (diagonal < np.inf)
    scale = np.where(usable, diagonal, np.inf) ** -0.5
    unit = matrix * scale * scale[:, None]
    if not usable.all():
        unit[~usable], unit[:, ~usable] = 0, 0
    factor, order, rank, _ = dpstrf(unit.T, tol=least_pivot, lower=True, overwrite_a=True)
    strong, weak = order[:rank] - 1, order[rank:] - 1
    basis = np.zeros((side, rank))
    if rank:
        inverse = dtrtri(factor[:rank, :rank], lower=True, overwrite_c=True)[0].T
        basis[strong] = inverse * ~np.tri(rank, k=-1, dtype=bool) * scale[strong, None]
    weak = weak[free[weak]]
    rest = np.zeros((len(weak), side))
    if len(weak):
        rest[np.arange(len(weak)), weak] = 1
        rest -= np.nan_to_num(matrix[weak], posinf=0, neginf=0) @ basis @ basis.T
    return basis.T, rest

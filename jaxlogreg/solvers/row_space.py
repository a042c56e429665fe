"""A start for far fewer rows than columns: the optimum of the same problem in fewer columns.

With an L2 penalty the best coefficients are a mixture of the rows. If X X^T = L L^T, then L holds
the rows in an orthonormal basis of their span, and has the same logits and penalty as X.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from jaxlogreg.data import threads
from jaxlogreg.data.host import HostRows, add_up
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Params
from jaxlogreg.objective.objective import Objective, Point
from jaxlogreg.objective.setup import curvature_for
from jaxlogreg.solvers.descent import descend

_COLUMNS = 1_024  # are converted to float64 at a time
_STEPS = 500


def start(objective: Objective, tol: float, steps: int) -> Array:
    """A theta that is within `tol`, unless rounding has lost small columns beside large ones."""
    assert isinstance(objective.rows, HostRows)
    block, intercept = objective.rows.block, objective.fit_intercept
    kept = np.arange(len(block.y)) if block.weight is None else np.flatnonzero(block.weight)
    # Beside an intercept any row may be the origin, which rids the columns of large means.
    origin = block.X[kept[0]].astype(np.float64) * intercept

    def parts(starts: Sequence[int]) -> Iterator[Array]:
        for first in threads.while_wanted(starts):
            columns = slice(first, first + _COLUMNS)
            yield block.X[kept, columns] - origin[columns]

    starts = range(0, objective.rows.width, _COLUMNS)
    grams = threads.in_ranges(lambda some: add_up((X @ X.T,) for X in parts(some)), starts)
    (gram,) = add_up(iter(grams))
    objective.rows.meter.passes += 1
    if not 0 < gram.trace() < np.inf:
        return objective.null_model()
    lower, order, rank, _ = dpstrf(gram.T, lower=True, overwrite_a=True)
    lower, order = np.tril(lower[:, :rank]), order - 1
    rows = HostRows(block.beside(lower, kept[order]), objective.classes)
    found = _optimum(rows, objective, tol, min(steps, _STEPS))
    mixture = np.zeros((*found.intercept.shape, len(kept)))
    mixture[..., order[:rank]] = solve_triangular(lower[:rank], found.coef.T, "T", lower=True).T
    coef = np.concatenate([mixture @ X for X in parts(starts)], axis=-1)
    objective.rows.meter.passes += 1
    return objective.from_params(Params(coef, found.intercept - coef @ origin))


def _optimum(rows: HostRows, like: Objective, tol: float, steps: int) -> Params:
    rng = np.random.default_rng(0)
    curvature = curvature_for(rows, l2=like.l2, l1=0, fit_intercept=like.fit_intercept, rng=rng)
    objective = curvature.objective

    def goal(point: Point) -> float:
        """The gap at which the penalty's bound, too, would be well within `tol`."""
        bound, enough = objective.gap_bound(point), tol * point.value / 4
        return np.inf if bound <= enough else curvature.gap(point) * enough / bound

    return objective.to_params(descend(curvature, objective.null_model(), goal, steps).theta)

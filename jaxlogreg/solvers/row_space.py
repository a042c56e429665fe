"""For far fewer rows than columns: the same problem in fewer columns, whose optimum is a start.

With one L2 penalty for all, the best coefficients are a mixture of the rows. If X X^T = L L^T, then
L holds the rows in an orthonormal basis of their span, and has the same logits and penalty as X.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from jaxlogreg.data import threads
from jaxlogreg.data.host import HostRows, add_up
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Params
from jaxlogreg.objective.objective import Objective

_MOST_ROWS, _MOST_PER_COLUMN = 2_000, 0.7
_COLUMNS = 1_024  # are converted to float64 at a time


def suits(objective: Objective) -> bool:
    rows, l2 = objective.rows, objective.l2[:-1]
    few = isinstance(rows, HostRows) and rows.n <= min(_MOST_ROWS, _MOST_PER_COLUMN * rows.width)
    return bool(few and not rows.sparse and objective.l1 is None and l2.min() == l2.max() > 0)


def optimum(objective: Objective, solve: Callable[[Objective], Array]) -> Array:
    """Rounding may have lost small columns beside large ones, so the solver goes on from here."""
    assert isinstance(objective.rows, HostRows)
    block, intercept = objective.rows.block, objective.fit_intercept
    kept = np.arange(len(block.y)) if block.weight is None else np.flatnonzero(block.weight)
    # Beside an intercept any row may be the origin, which rids the columns of large means.
    origin = block.X[kept[0]].astype(np.float64) * intercept

    def parts(starts: Sequence[int]) -> Iterator[Array]:
        for first in threads.while_wanted(starts):
            columns = slice(first, first + _COLUMNS)
            yield block.X[kept, columns] - origin[columns]

    starts = range(0, objective.width, _COLUMNS)
    grams = threads.in_ranges(lambda some: add_up((X @ X.T,) for X in parts(some)), starts)
    (gram,) = add_up(iter(grams))
    objective.rows.meter.passes += 2
    if not 0 < gram.trace() < np.inf:
        return objective.null_model()
    lower, order, rank, _ = dpstrf(gram.T, lower=True, overwrite_a=True)
    lower, order = np.tril(lower[:, :rank]), order - 1
    rows = HostRows(block.beside(lower, kept[order]), objective.classes)
    reduced = Objective.of(rows, l2=objective.l2[0], fit_intercept=intercept)
    found = reduced.to_params(solve(reduced))
    mixture = np.zeros((*found.intercept.shape, len(kept)))
    mixture[..., order[:rank]] = solve_triangular(lower[:rank], found.coef.T, "T", lower=True).T
    coef = np.concatenate([mixture @ X for X in parts(starts)], axis=-1)
    return objective.centre(objective.from_params(Params(coef, found.intercept - coef @ origin)))

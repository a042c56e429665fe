"""With an L1 penalty on many columns: each iteration solves the problem of a working set.

Most coefficients are zero and stay so. The others make a narrow problem for the default solver, and
a pass over all columns then shows any that should join.
"""

from typing import Any

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import bound
from jaxlogreg.objective.objective import Objective, Point
from jaxlogreg.preconditioners import ladder
from jaxlogreg.preconditioners.lasso import Lasso
from jaxlogreg.solvers.auto import Auto

_NEAR = 0.7, 0.95  # of the penalty: bounds on the gradient at which a column may well join soon
_LEAST_COLUMNS, _MOST_AT_FIRST = 100, 2_000  # of a set: for dense rows, and for the sparsest
_GROWTH = 3  # its greatest size, as a multiple of the columns in use
_SHRUNK = 0.8  # of the set; one as small as this is worth a fresh start
_GAIN = 0.1  # of the gradient's excess over the penalty, that is left while the set still changes


def suits(objective: Objective, tol: float) -> bool:
    """Whether there is an L1 penalty, and the Hessian of all columns is dear."""
    wide = objective.l1 is not None and objective.width > 2 * _LEAST_COLUMNS
    wide = wide and not ladder.rungs(objective, tol or 1e-15, objective.rows.spare_bytes)[0].dense
    return wide and not objective.unpenalised[:-1].any()


def default_solver(objective: Objective, tol: float, *args: Any, **options: Any) -> Auto:
    """`Auto`, on a working set where that suits."""
    if not suits(objective, tol):
        return Auto(objective, tol, *args, **options)
    # Its bound is of the first order in the gradient's error, so float32 could not prove `tol`.
    return WorkingSet(objective.in_float64(), tol, *args, **options)


class WorkingSet(Auto):
    _part: Auto

    def begin(self, theta: Array | None) -> None:
        super().begin(theta)
        self._entries, self._started, self._estimate = np.zeros(0, int), False, np.inf

    @property
    def estimate(self) -> float:
        return self._estimate

    def propose(self) -> Array:
        if not self._started:
            return self._trial
        point, objective, held = self.point, self.objective, self._entries
        assert objective.l1 is not None
        used = np.atleast_2d(point.theta[..., :-1]).any(0) | (objective.l1[:-1] == 0)
        pulls = np.abs(np.atleast_2d(point.gradient)).max(0)[:-1] / objective.l1[:-1]
        most = pulls[objective.l1[:-1] > 0].max()
        columns, wanted = self._candidates(used, pulls, most), used | (pulls > 1)
        wanted[held[:-1]] = False
        changed = wanted.any() or not len(held)
        if changed or self._part.stalled or len(columns) + 1 < _SHRUNK * len(held):
            self._entries = np.append(columns, objective.width)
            self._part = Auto(objective.restricted(columns), 0.0, self._rng)
            self._part.start(point.theta[..., self._entries])
        # The gap is about F e / (1 + e), if the gradient exceeds the penalty by a share e of it.
        share = min(self._estimate / point.value, 1 - 1e-9)
        excess = _GAIN ** (1 if changed else 3) * min(share / (1 - share), max(most - 1, 1))
        newton = isinstance(self._part.ladder.current, Lasso)  # so cheap that it may as well finish
        least, scale = self._goal / 2 / self._looseness, (not newton) * excess / (1 + excess)
        theta = objective.zeros()
        theta[..., self._entries] = self._part.descend(lambda at: max(scale * at.value, least))
        return theta

    def advance(self, new: Point) -> bool:
        if not new.value < np.inf:
            raise ValueError("The loss overflows at the starting point. Rescale X, offset or init.")
        estimate = bound.penalty_estimate(self.objective, new)
        if self._started and self._part.stalled:
            self.stalled = not (
                estimate < self._estimate / 2 or new.value < self.point.value - new.noise
            )
        self.point, self._started, self._estimate = new, True, estimate
        if self._tol and (self.stalled or self._estimate * self._looseness <= self._goal):
            self.finished = self._prove(self._goal)[0].gap <= self._goal
            self._looseness *= 4
        return True

    def conclude(self) -> None:
        if not self.finished:
            self._prove(self._goal)

    def _candidates(self, used: Array, pulls: Array, most: float) -> Array:
        """The columns in use, and those that the strong rule keeps, by gradient over penalty."""
        rows = self.objective.rows
        least = min(_LEAST_COLUMNS * rows.width / rows.entries_per_row, _MOST_AT_FIRST)
        size = int(max(least, _GROWTH * used.sum()))
        near = np.flatnonzero(used | (pulls >= min(np.clip(2 - most, *_NEAR), most)))
        return np.sort(near[np.argsort(-np.where(used, np.inf, pulls)[near])[:size]])

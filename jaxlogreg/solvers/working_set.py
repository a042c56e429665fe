"""With an L1 penalty on many columns: each iteration solves the problem of the columns in play.

Most coefficients are zero and stay so. The others make a narrow problem for the default solver, and
a pass over all columns then shows any that should join.
"""

from typing import Any

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import bound
from jaxlogreg.objective.objective import Objective, Point
from jaxlogreg.preconditioners import ladder
from jaxlogreg.solvers.auto import Auto

_NEAR = 0.7  # of the penalty: a column with such a gradient may well join soon
_LEAST_COLUMNS, _MOST_AT_FIRST = 100, 2_000  # of a set: for dense rows, and for the sparsest
_GROWTH = 3  # its greatest size, as a multiple of the columns in use
_GAIN = 0.1  # of the gap, that an iteration leaves while the set may still change


def default_solver(objective: Objective, tol: float, *args: Any, **options: Any) -> Auto:
    """`Auto`, on a working set if the Hessian of all columns is dear."""
    wide = objective.l1 is not None and objective.width > 2 * _LEAST_COLUMNS
    wide = wide and not ladder.rungs(objective, tol or 1e-15, objective.rows.spare_bytes)[0].dense
    plain = not wide or objective.unpenalised[:-1].any()
    return (Auto if plain else WorkingSet)(objective, tol, *args, **options)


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
        point, objective = self.point, self.objective
        wanted = np.atleast_2d((point.theta != 0) | (abs(point.gradient) > objective.l1)).any(0)
        wanted[self._entries] = False
        if changed := wanted.any() or not len(self._entries):
            self._choose()
        part = self._part
        goal = max(
            self._estimate * _GAIN ** (1 if changed else 3), self._goal / 2 / self._looseness
        )
        theta = objective.zeros()
        theta[..., self._entries] = part.descend(lambda _: goal)
        self.stalled = part.stalled and not changed
        return theta

    def advance(self, new: Point) -> bool:
        if not new.value < np.inf:
            raise ValueError("The loss overflows at the starting point. Rescale X, offset or init.")
        self.point, self._started, self._estimate = (
            new,
            True,
            bound.penalty_estimate(self.objective, new),
        )
        if self._tol and (self.stalled or self._estimate * self._looseness <= self._goal):
            self.finished = self._prove(self._goal)[0].gap <= self._goal
            self._looseness *= 4
        return True

    def conclude(self) -> None:
        if not self.finished:
            self._prove(self._goal)

    def _choose(self) -> None:
        """The columns in use, and those whose gradient is nearest to their penalty."""
        objective, theta = self.objective, self.point.theta
        used = np.atleast_2d(theta[..., :-1]).any(0) | (objective.l1[:-1] == 0)
        pulls = np.abs(np.atleast_2d(self.point.gradient)).max(0)[:-1] / objective.l1[:-1]
        least = _LEAST_COLUMNS * objective.rows.width / objective.rows.entries_per_row
        size = int(max(min(least, _MOST_AT_FIRST), _GROWTH * int(used.sum())))
        near = np.flatnonzero(used | (pulls >= min(_NEAR, pulls.max())))
        columns = np.sort(near[np.argsort(-np.where(used, np.inf, pulls)[near])[:size]])
        self._entries = np.append(columns, objective.width)
        self._part = Auto(objective.restricted(columns), 0.0, self._rng)
        self._part.start(theta[..., self._entries])

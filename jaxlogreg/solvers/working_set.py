"""With an L1 penalty on wide, sparse rows: steps that read only the columns in play.

Most coefficients are zero and stay so. The descent runs on a copy of the other columns, and each
iteration ends with a pass over all of them, which shows any that should join.
"""

from itertools import chain

import numpy as np
from scipy.sparse import vstack

from jaxlogreg.data import threads
from jaxlogreg.data.host import SparseRows
from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective.blocks import BlockCurvature
from jaxlogreg.objective.columns import Columns
from jaxlogreg.objective.curvature import Curvature
from jaxlogreg.objective.objective import Objective, Point
from jaxlogreg.solvers.descent import Descent

_NEAR = 0.7  # of the penalty; a column with such a slope may well join soon
_LEAST_COLUMNS, _GROWTH = 2_000, 3  # of a set; and its most, as a multiple of those in use
_MOST_SHARE = 0.25  # of all columns; more would save too little to copy them
_FIRST_STEPS, _MOST_STEPS = 8, 50  # for each iteration; they double, as the set settles


def for_curvature(curvature: Curvature) -> "WorkingSet | None":
    suits = curvature.objective.l1 and isinstance(curvature.objective.rows, SparseRows)
    return WorkingSet(curvature) if suits and isinstance(curvature, BlockCurvature) else None


class WorkingSet:
    _reached: Point  # by the descent on the set

    def __init__(self, curvature: BlockCurvature) -> None:
        self._whole, self._objective = curvature, curvature.objective
        self._entries: Array = np.zeros(0, np.intp)  # of theta's last axis: columns, and intercept
        self._steps = _FIRST_STEPS
        self._last: Point | None = None

    def step(self, point: Point, goal: float) -> Point | None:
        """A better point; None if this is no way to find one."""
        wanted: Array = np.atleast_2d((point.theta != 0) | (point.slope != 0)).any(0)
        wanted[self._entries] = False
        if (wanted.any() or point is not self._last) and not self._choose(point):
            return None
        reached = first = self._reached
        for _ in range(self._steps):
            if (new := self._descent.step(reached, goal)) is None:
                break
            reached = new
            if (
                self._part.gap(new) <= goal / 2
                and self._part.confirmed_gap(new, goal / 2) <= goal / 2
            ):
                break
        if reached is first:
            return None
        self._reached, self._steps = reached, min(2 * self._steps, _MOST_STEPS)
        theta = self._objective.zeros()
        theta[..., self._entries] = reached.theta
        self._last = new = self._objective.evaluate(theta)
        self._part.gap(reached)
        self._whole.take_over(self._part, new)
        return new

    def _choose(self, point: Point) -> bool:
        objective, rows = self._objective, self._objective.rows
        assert isinstance(rows, SparseRows)
        used = np.atleast_2d(point.theta[..., :-1]).any(0)
        claims = np.where(used, np.inf, np.abs(np.atleast_2d(point.gradient)[:, :-1]).max(0))
        near = np.flatnonzero(claims > _NEAR * objective.l1)
        most = max(_LEAST_COLUMNS, _GROWTH * np.count_nonzero(used))
        columns = np.sort(near[np.argsort(-claims[near])[:most]])
        if not 0 < len(columns) <= _MOST_SHARE * rows.width:
            return False
        parts = threads.in_ranges(
            lambda blocks: [block.X[:, columns] for block in blocks],
            rows.blocks(objective.cost(), threads.workers()),
        )
        block = rows.block._replace(X=vstack([*chain(*parts)], format="csr"))
        part = Objective(
            SparseRows(block, objective.classes, rows.meter),
            Columns(*(each[columns] for each in objective.columns[:3])),
            l2=objective.l2,
            l1=objective.l1,
            fit_intercept=objective.fit_intercept,
        )
        part.dtype = objective.dtype
        self._entries = np.append(columns, rows.width)
        self._part = BlockCurvature(part, np.random.default_rng(0))
        self._descent = Descent(self._part)
        self._reached = point._replace(
            **{
                name: getattr(point, name)[..., self._entries]
                for name in ("theta", "gradient", "slope")
            }
        )
        return True

"""Curvature by an `Approximation`, for more parameters than a full Hessian could hold.

Such a matrix can overstate the curvature many times, so g^T H^-1 g says little by itself. The
descent's own history calibrates it: what F went on to lose from earlier points, against what was
promised there. History is blind to directions not yet tried, so before the fit stops,
`confirmed_gap` bounds the gap by the penalty, or else looks for each way to hide one.
"""

from collections.abc import Sequence
from functools import cached_property
from math import inf

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import budget, fleeing
from jaxlogreg.objective.approximation import Approximation, diagonal, row_sizes
from jaxlogreg.objective.curvature import SAFETY, Curvature
from jaxlogreg.objective.objective import Objective, Point

_CHANGE = 0.2  # the share of the rows' curvature that must have moved to warrant a refresh
_BLOCK_DOUBT, _DIAGONAL_DOUBT = 100, 1e6  # the most that each is suspected of overstating
_UTMOST_DOUBT = 1e8  # where history is short, or a row is taking its curvature away
_LEAST_HISTORY = 8  # steps before the calibration is believed
_FLEEING = 0.25  # a last step that moves some margin by more is not the last
_PROGRESS = 10  # by which the promised decrease must fall before the rows are asked again
_GRADIENT_ERROR = 0.01  # of eps; the errors of many blocks of rows average out


class BlockCurvature(Curvature):
    exact, whole = False, True
    _matrix: Approximation

    def __init__(self, objective: Objective, rng: np.random.Generator, patience: float = 0) -> None:
        """For the first `patience` steps there are no blocks, but only a diagonal."""
        super().__init__(objective, rng)
        self._patience, self._refused_at = patience, inf
        self.drawn = objective.rows.pilot(budget.block_sample_rows(objective), rng)
        self.sample = objective.on(self.drawn.reweighted())
        self._history: list[tuple[float, float]] = []  # F without rounding; the promised decrease
        self._last: Point | None = None

    def solve(self, gradient: Array) -> Array:
        step = self._matrix.solve(np.atleast_2d(gradient))
        return self.objective.centre(step.reshape(self.objective.shape))

    def gap(self, point: Point) -> float:
        promised = self.newton(point)[1]
        if point is not self._last:
            value = (
                self._history[-1][0] + self.objective.rise(self._last, point) if self._last else 0.0
            )
            self._history.append((value, promised))
            self._last = point
        values, promises = np.array(self._history[len(self._history) // 2 - 1 :]).T
        excess = np.nan_to_num((values - values[-1]) / promises, posinf=0).max()
        return SAFETY * max(float(excess), 1) * float(promises[-2:].max())

    def confirmed_gap(self, point: Point, enough: float, *, of_sample: bool = False) -> float:
        objective, slope, gap = self.objective, np.atleast_2d(point.slope), self.gap(point)
        if len(self._history) <= _LEAST_HISTORY and _UTMOST_DOUBT * gap > enough:
            return inf
        # F curves at least as its L2 penalty does, so this is a bound.
        bound = float(np.vdot(slope, slope)) / (4 * objective.l2) if objective.l2 else inf
        if bound <= enough:
            return max(gap, bound)
        least = self._least_curvature(point)
        if (gap := max(gap, self._doubted_gap(point, least))) > enough:
            return gap
        if (gap := gap + self._matrix.hidden_gap(slope, least)) > enough:
            return gap
        step, promised = self.newton(point)
        if _PROGRESS * promised > self._refused_at:
            return _UTMOST_DOUBT * promised
        # A row that has fled may have left a column with far less curvature than the matrix has.
        near = objective.on(objective.rows.nearby())
        bends = diagonal(near, point.theta) + least
        alone = np.divide(slope**2, 2 * bends, out=np.zeros_like(slope), where=bends > 0).max()
        if SAFETY * alone > enough:
            self.refresh(point.theta)
            return inf
        if _UTMOST_DOUBT * promised > enough and fleeing.reach(near, step) > _FLEEING:
            self._refused_at = promised
            return _UTMOST_DOUBT * promised
        return gap

    def keep_up(self, point: Point, gaps: Sequence[float], goal: float, *, of_sample: bool) -> None:
        """Refresh while the rows' curvature is still moving, as often as the steps pay for."""
        if len(gaps) > self._wait:
            if self._wait == self._patience or self._matrix.change(point.theta) > _CHANGE:
                self.refresh(point.theta)
            else:
                self._wait *= 1.5
        self._matrix.follow(point.theta)

    def take_over(self, part: "BlockCurvature", point: Point) -> None:
        """Go on where a descent on some of the columns has arrived, with its history."""
        self.refresh(point.theta)
        self._history, self._last = list(part._history), point
        self._history[-1] = self._history[-1][0], self.newton(point)[1]

    def gradient_noise(self) -> float:
        return (_GRADIENT_ERROR * self.objective.eps) ** 2 * self._matrix.amplification

    def _factorise(self, theta: Array) -> None:
        vars(self).pop("_matrix", None)  # two would be large
        plain = len(self._history) < self._patience
        # The diagonal comes from all rows, so without blocks a few rows will do for the rest.
        few = self.objective.columns.rows
        sample = self.objective.on(few) if plain and few else self.sample
        sizes = row_sizes(sample) if plain else self._sizes
        self._matrix = Approximation(self.objective, sample, theta, sizes, self._rng, plain=plain)
        self._wait = self._patience if plain else self._matrix.passes

    @cached_property
    def _sizes(self) -> Array:
        return row_sizes(self.sample)

    def _least_curvature(self, point: Point) -> float:
        """The penalty's; L1 counts as the parabola that touches it at a typical coefficient."""
        objective = self.objective
        if not (objective.l1 and (size := np.abs(point.theta[..., :-1])).any()):
            return 2 * objective.l2
        return 2 * objective.l2 + objective.l1 * np.count_nonzero(size) / size.sum()

    def _doubted_gap(self, point: Point, least: float) -> float:
        """The gap if the penalty were all the curvature there is, within reason."""
        squares, heavy = np.atleast_2d(point.slope)[:, :-1] ** 2 / 2, self._matrix.heavy[:-1]
        inside = min(
            _BLOCK_DOUBT * self.newton(point)[1], squares[:, heavy].sum() / least if least else inf
        )
        squares[:, heavy] = 0
        inverse = _DIAGONAL_DOUBT * self._matrix.inverse_diagonal[..., :-1]
        return inside + float((squares * np.minimum(inverse, 1 / least if least else inf)).sum())

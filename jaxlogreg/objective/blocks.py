"""Curvature by an `Approximation`, for more parameters than a full Hessian could hold.

Such a matrix can overstate the curvature many times, so g^T H^-1 g says little by itself. The
descent's own history calibrates it: what F went on to lose from earlier points, against what was
promised there. History is blind to directions not yet tried, so before the fit stops,
`confirmed_gap` bounds the gap by the penalty, or else looks for each way to hide one.
"""

from collections.abc import Sequence
from functools import cached_property
from math import inf, log

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import budget, fleeing, hessian, twins
from jaxlogreg.objective.approximation import Approximation, alike, row_sizes
from jaxlogreg.objective.curvature import SAFETY, Curvature
from jaxlogreg.objective.objective import Objective, Point

_SPAN = 3  # steps, at least, over which the descent's pace is taken
_PATIENCE = 2.5  # the steps taken and left must be so many times those that blocks would save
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

    def __init__(
        self, objective: Objective, rng: np.random.Generator, *, plain: bool = False
    ) -> None:
        """A `plain` one is a mere diagonal, until the descent proves too slow for that."""
        super().__init__(objective, rng)
        self._choices, self._refused_at = budget.block_choices(objective), inf
        self._blocks = self._choices.none if plain else self._choices.at_once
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
            self._last, self._bound = point, self.objective.gap_bound(point)
        values, promises = np.array(self._history[len(self._history) // 2 - 1 :]).T
        excess = np.nan_to_num((values - values[-1]) / promises, posinf=0).max()
        return min(SAFETY * max(float(excess), 1) * float(promises[-2:].max()), self._bound)

    def confirmed_gap(self, point: Point, enough: float, *, of_sample: bool = False) -> float:
        objective, slope, gap = self.objective, np.atleast_2d(point.slope), self.gap(point)
        if self._bound <= enough:
            return gap
        if len(self._history) <= _LEAST_HISTORY and _UTMOST_DOUBT * gap > enough:
            return inf
        promises = [promised for _, promised in self._history[-3:]]
        if self._bound * promises[-1] <= enough * promises[0]:
            return self._bound  # which two more steps will settle, sooner than the checks below
        least = objective.least_curvature(point.theta)
        if (gap := max(gap, self._doubted_gap(point, least))) > enough:
            return gap
        if (gap := gap + self._matrix.hidden_gap(slope, least)) > enough:
            return gap
        step, promised = self.newton(point)
        if _PROGRESS * promised > self._refused_at:
            return _UTMOST_DOUBT * promised
        # A row that has fled may have left a column with far less curvature than the matrix has.
        near = objective.on(objective.rows.host_view())
        bends = hessian.diagonal(near, point.theta) + least
        alone = np.divide(slope, bends, out=np.zeros_like(slope), where=bends > 0)
        if SAFETY * (alone * slope).max() / 2 > enough:
            self.refresh(point.theta)
            return inf
        if (gap := max(gap, twins.gap_between(objective, point, bends))) > enough:
            return gap
        # A row may be fleeing now. Each column's own step shows that, where the matrix is stale.
        steps = np.stack([step, alone.reshape(step.shape)])
        if _UTMOST_DOUBT * promised > enough and max(fleeing.reaches(near, steps)) > _FLEEING:
            self._refused_at, self._blocks = promised, self._choices.best
            self.refresh(point.theta)
            return _UTMOST_DOUBT * promised
        return gap

    def keep_up(self, point: Point, gaps: Sequence[float], goal: float, *, of_sample: bool) -> None:
        """Refresh while the rows' curvature is still moving, as often as the steps pay for."""
        if self._blocks is not self._choices.best and self._is_too_slow(len(gaps), goal):
            self._blocks = self._choices.best
            self.refresh(point.theta)
        elif self._blocks is not self._choices.none and len(gaps) > self._wait:
            if self._matrix.change(point.theta) > _CHANGE:
                self.refresh(point.theta)
            else:
                self._wait *= 1.5
        self._matrix.follow(point.theta)

    def trace_at(self, theta: Array) -> float:
        """Refresh a plain one, and give the sum of a class's diagonal."""
        self.refresh(theta)
        inverse = self._matrix.inverse_diagonal
        return float((1 / inverse[inverse > 0]).sum() / len(inverse))

    def take_over(self, part: "BlockCurvature", point: Point) -> None:
        """Go on where a descent on some of the columns has arrived, with its history."""
        self.refresh(point.theta)
        self._history, self._last = list(part._history), point
        self._history[-1] = self._history[-1][0], self.newton(point)[1]
        self._bound = self.objective.gap_bound(point)

    def gradient_noise(self) -> float:
        return (_GRADIENT_ERROR * self.objective.eps) ** 2 * self._matrix.amplification

    def _factorise(self, theta: Array) -> None:
        vars(self).pop("_matrix", None)  # two would be large
        blocks, sample, few = self._blocks, self.sample, self.objective.columns.rows
        if blocks.number > 1 and alike(self.objective, theta):
            blocks = blocks._replace(number=1, passes=_SPAN)
        if few and blocks is self._choices.none:  # the diagonal comes from all rows in any case
            sizes = row_sizes(sample := self.objective.on(few))
        else:
            sizes = self._sizes
        whole = sample is self.sample and self.drawn.chance is None
        self._matrix = Approximation(
            self.objective, sample, theta, sizes, self._rng, blocks, whole=whole
        )
        self._wait = blocks.passes

    def _is_too_slow(self, steps: int, goal: float) -> bool:
        """Whether the best blocks would pay, by the pace of the steps since the last refresh."""
        if steps <= 2 * (span := max(steps // 3, _SPAN)):
            return False
        first, middle, last = (self._history[-1 - i * span][0] for i in (2, 1, 0))
        left: float = span
        if 0 < middle - last < first - middle:
            ratio = (middle - last) / (first - middle)
            left *= log(goal * (1 - ratio) / (ratio * (middle - last))) / log(ratio)
        # Blocks save about half of the steps. An early pace is not to be relied on.
        worth = 2 * self._choices.best.passes + _SPAN
        return left > worth and steps + left > _PATIENCE * worth

    @cached_property
    def _sizes(self) -> Array:
        return row_sizes(self.sample)

    def _doubted_gap(self, point: Point, least: float) -> float:
        """The gap if the penalty were all the curvature there is, within reason."""
        squares, heavy = np.atleast_2d(point.slope)[:, :-1] ** 2 / 2, self._matrix.heavy[:-1]
        inside = min(
            _BLOCK_DOUBT * self.newton(point)[1], squares[:, heavy].sum() / least if least else inf
        )
        squares[:, heavy] = 0
        inverse = _DIAGONAL_DOUBT * self._matrix.inverse_diagonal[..., :-1]
        return inside + float((squares * np.minimum(inverse, 1 / least if least else inf)).sum())

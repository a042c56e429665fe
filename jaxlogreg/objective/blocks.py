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
from jaxlogreg.objective import budget, fleeing, hessian
from jaxlogreg.objective.approximation import Approximation, alike, row_sizes
from jaxlogreg.objective.curvature import SAFETY, Curvature
from jaxlogreg.objective.objective import Objective, Point

# Passes, for each of `block_choices`. Dearer blocks wait until the descent proves to need them.
_AT_ONCE = inf, 100, 20
_SPAN = 3  # steps, at least, over which its pace is taken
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
        cheap = [each.passes <= most for each, most in zip(self._choices, _AT_ONCE, strict=False)]
        self._choice = 0 if plain else sum(cheap) - 1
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
        bends = hessian.diagonal(near, point.theta) + least
        alone = np.divide(slope, bends, out=np.zeros_like(slope), where=bends > 0)
        if SAFETY * (alone * slope).max() / 2 > enough:
            self.refresh(point.theta)
            return inf
        # Or it may be leaving now. Each column's own step shows that, where the matrix is stale.
        steps = np.stack([step, alone.reshape(step.shape)])
        if _UTMOST_DOUBT * promised > enough and max(fleeing.reaches(near, steps)) > _FLEEING:
            self._refused_at, self._choice = promised, len(self._choices) - 1
            self.refresh(point.theta)
            return _UTMOST_DOUBT * promised
        return gap

    def keep_up(self, point: Point, gaps: Sequence[float], goal: float, *, of_sample: bool) -> None:
        """Refresh while the rows' curvature is still moving, as often as the steps pay for."""
        if self._choice < (best := len(self._choices) - 1) and len(gaps) > 2 * _SPAN:
            left = self._steps_left(goal, max(len(gaps) // 3, _SPAN))
            # The pace tends to slacken, the more so the longer the descent has taken already.
            if min(left, (left + len(gaps)) / 2.5) > 2 * self._choices[best].passes + _SPAN:
                self._choice = best
                self.refresh(point.theta)
        if self._choice and len(gaps) > self._wait and self._at is not point.theta:
            if self._matrix.change(point.theta) > _CHANGE:
                self.refresh(point.theta)
            else:
                self._wait *= 1.5
        self._matrix.follow(point.theta)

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
        blocks = self._choices[
            min(self._choice, 1) if alike(self.objective, theta) else self._choice
        ]
        sample, few = self.sample, self.objective.columns.rows
        if self._choice or not few:
            sizes = self._sizes
        else:  # the diagonal comes from all rows, and for the rest a few will do
            sizes = row_sizes(sample := self.objective.on(few))
        self._matrix = Approximation(self.objective, sample, theta, sizes, self._rng, blocks)
        self._wait = 3 if alike(self.objective, theta) else blocks.passes

    def _steps_left(self, goal: float, span: int) -> float:
        """At the pace at which the last `span` steps gained less than those before them."""
        first, middle, last = (self._history[-1 - i * span][0] for i in (2, 1, 0))
        if not 0 < middle - last < first - middle:
            return float(span)
        ratio = (middle - last) / (first - middle)
        return span * log(goal * (1 - ratio) / (ratio * (middle - last))) / log(ratio)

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

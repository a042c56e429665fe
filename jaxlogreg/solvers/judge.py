"""How far an iterate is from the optimum, and whether there is one; the same for every method."""

from math import inf, prod

import numpy as np

from jaxlogreg.objective.blocks import BlockCurvature
from jaxlogreg.objective.curvature import Curvature
from jaxlogreg.objective.objective import Point
from jaxlogreg.objective.sampled import SampledCurvature
from jaxlogreg.solvers.descent import descend
from jaxlogreg.solvers.plain_separation import find_plain_separation
from jaxlogreg.solvers.separation import Separation, find_separation

SEPARATION_TEST = 4  # the iteration at which to look, unless the fit ends sooner
_LITTLE = 0.15  # of the loss of knowing nothing; with more, the default solver looks at the end
_NO_LOSS = 1e-10  # where a completely separated fit is left: every row is classified rightly
_POLISH = 4  # small data is polished while each step shrinks the gap by this factor
_FEW = 150  # parameters of K classes; with more, the quick test for separation goes first
_LOOK_AHEAD = 2_000  # steps


class Judge:
    def __init__(self, curvature: Curvature, tol: float, *, second_order: bool) -> None:
        self._curvature, self._objective, self._tol = curvature, curvature.objective, tol
        self._second_order = second_order
        self.separation: Separation | None = None
        self._untested = not (self._objective.l2 or self._objective.l1)
        # With many classes most rare columns lack one, and a full search has little to add to that.
        self._many = self._objective.classes > 2 and prod(self._objective.shape) > _FEW
        self._exact_steps = second_order and curvature.exact
        self._polishes = self._exact_steps and curvature.whole
        self._confirmed = inf  # the least relative gap so far that is within tol
        self._optimum: float | None = None
        self._first = True  # the first iterate seen is not iteration 0 if the fit was resumed

    def assess(self, point: Point, iteration: int) -> tuple[Point, float, bool]:
        """The point, in float64 if need be; its relative gap; and whether the fit is done."""
        curvature, tol = self._curvature, self._tol
        # The curvature sees only differences between classes. A common part adds to the penalty.
        centred = self._objective.centred_point(point)
        excess = point.value - centred.value
        if not self._second_order and iteration.bit_count() == 1 and tol:
            curvature.refresh(centred.theta)  # nothing else keeps it up with a first-order method
        gap = curvature.gap(centred) + excess
        enough = tol * point.value / (1 + tol)
        if tol and gap <= enough and self._confirmed == inf and not self._is_noisy(point):
            gap = self._confirm(centred, enough) + excess
        if self._is_noisy(point):  # by the curvature as confirming has left it
            return self.assess(self.widen(point), iteration)
        gap = gap / (point.value - gap) if gap < point.value else inf
        if not (tol and gap <= tol) and self._confirmed == inf:
            return point, gap, False
        rounding = max(1e-16, 100 * self._objective.eps**2)
        improving = self._polishes and rounding < gap < self._confirmed / _POLISH
        self._confirmed = min(gap, self._confirmed)  # descent never gives back what it has gained
        return point, self._confirmed, not improving

    def widen(self, point: Point) -> Point:
        """Go on in float64 blocks."""
        self._objective.dtype = self._curvature.sample.dtype = np.dtype(np.float64)
        return self._objective.evaluate(point.theta)

    def test_separation(self, point: Point, iteration: int | None) -> Point:
        """Look for separation if it is time, as it is at the end (None).

        Where separation is complete, returns a point that shows it.
        """
        if not self._untested:
            return point
        first, self._first = self._first and iteration is not None, False
        if iteration is None or self._is_due(point, iteration):
            self._search(point, at_end=iteration is None)
        elif first and self._many:
            self.separation = find_plain_separation(self._objective, point.theta)
            if self.separation and isinstance(self._curvature, SampledCurvature):
                self._curvature.expect_tails(point, self._tol * point.value)
        if not (self.separation and self.separation.complete):
            return point
        self._untested = False
        if self._tol:
            point = self.widen(point._replace(theta=self.separation.direction))
            while _NO_LOSS < point.value < inf:
                point = self._objective.evaluate(8 * point.theta)
        return point

    def _search(self, point: Point, *, at_end: bool) -> None:
        curvature = self._curvature
        if not isinstance(curvature, SampledCurvature):
            self.separation = find_plain_separation(self._objective, point.theta)
        elif self.separation or not (at_end and curvature.rules_out_separation(point)):
            if self._many:
                self.separation = find_plain_separation(self._objective, point.theta)
            if not self.separation:
                self.separation, self._untested = find_separation(curvature, point.theta), False

    def _is_due(self, point: Point, iteration: int) -> bool:
        """Only complete separation ends a fit early, and Newton soon leaves it little loss."""
        if iteration < SEPARATION_TEST or iteration.bit_count() > 1:
            return False
        return not self._exact_steps or point.value < _LITTLE * self._objective.entropy

    def _is_noisy(self, point: Point) -> bool:
        """Whether float32's rounding errors could hide a gap of `tol`, or feign one."""
        if not (self._tol and self._objective.dtype == np.float32):
            return False
        noise = self._curvature.gradient_noise() + point.logit_noise**2
        return not noise <= self._tol * point.value

    def _confirm(self, point: Point, enough: float) -> float:
        if self._second_order or self._curvature.exact:
            return self._curvature.confirmed_gap(point, enough)
        # Blocks are calibrated by a history, and a first-order method's is blind to the directions
        # in which it is slow. So the default solver goes ahead, once, to see where the optimum is.
        if self._optimum is None:
            ahead = BlockCurvature(self._objective, np.random.default_rng(0))
            end = descend(ahead, point.theta, lambda _: enough / 4, _LOOK_AHEAD, confirm=True)
            self._optimum = end.value - ahead.gap(end)
        return max(point.value - self._optimum, 0)

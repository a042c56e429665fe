"""The default solver: solve a sample first, then polish on all rows with the sample's Hessian."""

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import budget
from jaxlogreg.objective.curvature import Curvature
from jaxlogreg.objective.objective import Point
from jaxlogreg.objective.sampled import SampledCurvature
from jaxlogreg.solvers import row_space, working_set
from jaxlogreg.solvers.descent import Descent, descend
from jaxlogreg.solvers.method import Settings

# A sample's optimum is itself about parameters / rows from the true one, as a share of F. Getting
# closer to it than this part of that distance is wasted.
_SAMPLE_ERROR = 0.3
_SURPRISE = 20  # times the gap expected at the sample's optimum
_LEAST_TOL = 1e-12  # that a start is asked for
_PILOT_STEPS, _SAMPLE_STEPS = 8, 30  # a sample may be separable though the data is not


class Auto:
    second_order = True

    def __init__(self, curvature: Curvature, settings: Settings) -> None:
        self._objective, self._curvature, self._tol = curvature.objective, curvature, settings.tol
        self._descent, self._working_set = Descent(curvature), working_set.for_curvature(curvature)
        self._hopeless, self._max_iter = 2 * self._objective.entropy, settings.max_iter

    def start(self, theta: Array | None) -> Point:
        objective, curvature, warm = self._objective, self._curvature, theta is not None
        theta = objective.null_model() if theta is None else theta
        if isinstance(curvature, SampledCurvature):
            guessed = not warm and curvature.guess(theta)
            if not (curvature.whole or (guessed and budget.may_do_without_hessian(objective.rows))):
                return self._from_pilot(curvature, theta, warm=warm)
        elif not (warm or objective.l1) and objective.l2 and budget.has_few_rows(objective.rows):
            theta = row_space.start(objective, max(self._tol, _LEAST_TOL), self._max_iter)
        return objective.evaluate(theta)

    def step(self, point: Point) -> Point | None:
        if point.value > self._hopeless:  # so far out the curvature is no guide: start again
            self._hopeless = np.inf
            if (null := self._objective.evaluate(self._objective.null_model())).value < point.value:
                self._curvature.refresh(null.theta)
                return null
        # Small data is polished, and with L1 no history makes up for a stale Hessian on the way.
        polished = self._objective.l1 and self._curvature.exact and self._curvature.whole
        goal = max(0 if polished else self._tol, 1e-15) * point.value
        if self._working_set and (new := self._working_set.step(point, goal)):
            return new
        return self._descent.step(point, goal)

    def _from_pilot(self, curvature: SampledCurvature, theta: Array, *, warm: bool) -> Point:
        """Solve the pilot, unless theta is a warm start, and let it show what sample to draw."""
        steps, pilot = 0 if warm else _PILOT_STEPS, curvature.sample
        with curvature.restrained():
            point = descend(curvature, theta, self._rough, steps, of_sample=True)
        solved = curvature.full_size and not warm and curvature.gap(point) <= self._rough(point)
        if solved:
            curvature.settle(point.theta)
        curvature.enlarge(point)
        if warm or curvature.whole:
            return self._objective.evaluate(point.theta)
        return self._from_samples(curvature, point.theta, solved and curvature.sample is pilot)

    def _from_samples(self, curvature: SampledCurvature, theta: Array, solved: bool) -> Point:
        """The first point on all rows; theta may have `solved` the sample already."""
        point = (
            self._objective.evaluate(theta)
            if solved
            else self._at_optimum_of_sample(curvature, theta)
        )
        rows = curvature.sample.rows.n
        if curvature.gap(point) < _SURPRISE * theta.size / rows:
            return point
        if (
            point.value / curvature.sample.evaluate(point.theta).value
            < 1 + 3 * theta.size / rows + 5 / rows**0.5
        ):
            curvature.distrust(point)
            return point
        # The sample lacks rows that matter, such as an outlier. Its optimum has shown which.
        curvature.resample(point)
        again = self._at_optimum_of_sample(curvature, self._objective.null_model())
        return min(point, again, key=lambda each: each.value)

    def _at_optimum_of_sample(self, curvature: SampledCurvature, theta: Array) -> Point:
        # A sample by importance holds all rows of the rare columns. They converge slowly, and that
        # is cheapest here.
        close = curvature.by_importance and budget.refresh_cost(
            curvature.sample
        ) < budget.pass_cost(self._objective)
        with curvature.restrained():
            if close:
                curvature.refresh(theta)
            theta = descend(
                curvature,
                theta,
                self._close if close else self._rough,
                _SAMPLE_STEPS,
                of_sample=True,
            ).theta
        curvature.settle(theta)
        return self._objective.evaluate(theta)

    def _rough(self, point: Point) -> float:
        return _SAMPLE_ERROR * point.theta.size / self._curvature.sample.rows.n * point.value

    def _close(self, point: Point) -> float:
        return max(self._tol, 1e-9) * point.value

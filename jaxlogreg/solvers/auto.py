"""The default solver: solve a sample first, then polish on all rows with the sample's Hessian."""

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective.curvature import Curvature
from jaxlogreg.objective.objective import Point
from jaxlogreg.solvers.descent import Descent, solve_sample
from jaxlogreg.solvers.method import Settings

# A sample's optimum is itself about parameters / rows from the true one, as a share of F. Getting
# closer to it than this part of that distance is wasted.
_SAMPLE_ERROR = 0.3
_SURPRISE = 20  # times the expected gap
_PILOT_STEPS, _SAMPLE_STEPS = 8, 30  # a sample may be separable though the data is not


class Auto:
    second_order = True

    def __init__(self, curvature: Curvature, settings: Settings) -> None:
        self._objective, self._curvature, self._tol = curvature.objective, curvature, settings.tol
        self._descent = Descent(self._objective, curvature)
        self._fresh = True

    def start(self, theta: Array | None) -> Point:
        curvature, null = self._curvature, self._objective.null_model()
        if not curvature.whole:
            point = solve_sample(
                curvature,
                null if theta is None else theta,
                self._goal,
                _PILOT_STEPS * (theta is None),
            )
            curvature.enlarge(point)
        elif theta is None:
            theta = null
        if theta is not None or curvature.whole:
            return self._objective.evaluate(point.theta if theta is None else theta)
        point, expected = self._from_sample(point.theta)
        if not curvature.gap(point) < _SURPRISE * expected:
            # The sample lacks rows that matter, such as an outlier. Its optimum has shown which.
            curvature.resample(point)
            again, _ = self._from_sample(null)
            return min(point, again, key=lambda each: each.value)
        return point

    def _from_sample(self, theta: Array) -> tuple[Point, float]:
        """F at the sample's optimum, and the gap to be expected there."""
        curvature = self._curvature
        solved = solve_sample(
            curvature, theta, self._goal, _SAMPLE_STEPS, confirm=curvature.by_importance
        )
        if curvature.stale(solved.theta):
            curvature.refresh(solved.theta)
        return self._objective.evaluate(solved.theta), theta.size / curvature.sample.rows.n

    def step(self, point: Point) -> Point | None:
        shares = self._objective.rows.class_totals / self._objective.total_weight
        if self._fresh and point.value > -2 * shares @ np.log(shares):
            # Worse than knowing nothing: so far out the curvature is no guide, so start again.
            self._fresh = False
            if (null := self._objective.evaluate(self._objective.null_model())).value < point.value:
                self._curvature.refresh(null.theta)
                return null
        return self._descent.step(point, max(self._tol, 1e-15) * point.value)

    def _goal(self, point: Point) -> float:
        rows = self._curvature.sample.rows.n
        if self._curvature.by_importance:
            # It holds all rows of the rare columns, whose slow convergence is cheapest here.
            return max(self._tol * point.value, 0.1 / self._objective.rows.n * point.value)
        return _SAMPLE_ERROR * point.theta.size / rows * point.value

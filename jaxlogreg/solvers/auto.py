"""The default solver: solve a sample first, then polish on all rows with the sample's Hessian."""

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective.curvature import Curvature
from jaxlogreg.objective.objective import Point
from jaxlogreg.solvers.descent import Descent, solve_sample
from jaxlogreg.solvers.method import Settings

# A sample's optimum is itself about parameters / rows from the true one, as a share of F. Getting
# closer to it than this part of that distance is wasted.
_SAMPLE_ERROR = 0.3
_PILOT_STEPS, _SAMPLE_STEPS = 8, 30  # a sample may be separable though the data is not


class Auto:
    second_order = True

    def __init__(self, curvature: Curvature, settings: Settings) -> None:
        self._objective, self._curvature, self._tol = curvature.objective, curvature, settings.tol
        self._descent = Descent(self._objective, curvature)

    def start(self, theta: Array | None) -> Point:
        curvature, warm = self._curvature, theta is not None
        theta = self._objective.null_model() if theta is None else theta
        if not curvature.whole:
            point = solve_sample(curvature, theta, self._goal, 0 if warm else _PILOT_STEPS)
            curvature.gap(point)
            curvature.enlarge(point)
            theta = point.theta
            if not (warm or curvature.whole):
                theta = solve_sample(curvature, theta, self._goal, _SAMPLE_STEPS).theta
            if not curvature.whole:
                curvature.refresh(theta)
        return self._objective.evaluate(theta)

    def step(self, point: Point) -> Point | None:
        return self._descent.step(point, max(self._tol, 1e-15) * point.value)

    def _goal(self, point: Point) -> float:
        rows = self._curvature.sample.rows.n
        if self._curvature.by_importance:
            # It holds all rows of the rare columns, whose slow convergence is cheapest here.
            return max(self._tol * point.value, 0.1 / self._objective.rows.n * point.value)
        return _SAMPLE_ERROR * point.theta.size / rows * point.value

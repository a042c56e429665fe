"""Curvature with an L1 penalty: each step minimises the quadratic model plus the penalty."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import hessian
from jaxlogreg.objective.factor import factor_at
from jaxlogreg.objective.objective import Point
from jaxlogreg.objective.sampled import SampledCurvature

# Collinear columns make the model singular. This much of its diagonal is added: enough to keep the
# rounding errors of a gradient, float32 or float64, from showing as a gap.
_DAMPING = {"float32": 1e-9, "float64": 1e-13}
_SWEEPS = 200


class ProximalCurvature(SampledCurvature):
    def _factorise(self, theta: Array) -> None:
        self._matrix = hessian.matrix(self.sample, theta, dtype=np.float64)
        # The smooth factor still tells which rows matter, and how far rounding errors spread.
        self._made_at, self._ridge = theta, self.sample.ridge
        self.factor = factor_at(self.sample, theta, matrix=self._matrix)

    def _minimise_model(self, point: Point) -> tuple[Array, float]:
        return self._step(self._matrix, point)

    def _model_without(self, point: Point, steps: Array) -> tuple[Array, float]:
        return self._step(hessian.matrix(self.sample, point.theta, steps, np.float64), point)

    def _step(self, matrix: Array, point: Point) -> tuple[Array, float]:
        objective, free = self.objective, self.objective.free.ravel()
        penalised = np.broadcast_to(
            np.arange(objective.shape[-1]) < objective.rows.width, objective.shape
        ).ravel()
        diagonal = matrix.diagonal() + 2 * objective.l2 * penalised
        # A column that the sample never sees gets a little curvature, and so a long, finite step.
        scale = (
            np.where(
                diagonal > 0,
                diagonal,
                1e-12 * np.resize(np.append(objective.columns.spread, 1), free.shape) ** 2,
            )
            ** -0.5
        )
        unit = matrix * scale * scale[:, None]
        np.fill_diagonal(unit, 1 + _DAMPING[objective.dtype.name])
        start, target = point.theta.ravel() / scale, np.zeros(len(free))
        target[free], decrease = lasso(
            unit[np.ix_(free, free)],
            (point.gradient.ravel() * scale)[free],
            (objective.l1 * penalised * scale)[free],
            start[free],
        )
        end = (target * scale).reshape(objective.shape)
        if end.ndim == 2 and not objective.l2:
            # Moving all classes together changes only the penalty, which is least at their median.
            middle = np.sort(end[:, :-1], axis=0)[[(len(end) - 1) // 2, len(end) // 2]]
            shifted = end - np.append(np.clip(0, *middle), 0)
            end, decrease = shifted, decrease - objective.l1_rise(end, shifted)
        return end - point.theta, decrease


def lasso(matrix: Array, gradient: Array, weight: Array, start: Array) -> tuple[Array, float]:
    """Minimise g.s + s.M.s / 2 + sum(weight |start + s|); returns start + s, and the decrease.

    An active-set method: fix the signs, solve for the entries that have one, and go as far towards
    that solution as lowers the model, setting to zero the entries that change sign on the way.
    """
    x, slope, decrease = start.copy(), gradient.copy(), 0.0
    settled = False  # whether x is optimal for the signs that it has
    for _ in range(_SWEEPS + len(x)):
        entering = (x == 0) & (np.abs(slope) > weight * (1 + 1e-10))
        if settled and not (entering & (weight > 0)).any():
            break
        signs = np.where(entering, -np.sign(slope), np.sign(x)) * (weight > 0)
        active = (x != 0) | entering | (weight == 0)
        while True:
            step = np.zeros(len(x))
            if active.any():
                factor = cho_factor(matrix[np.ix_(active, active)], check_finite=False)
                step[active] = -cho_solve(
                    factor, (slope + weight * signs)[active], check_finite=False
                )
            if not (backwards := entering & active & (step * signs < 0)).any():
                break
            active &= ~backwards
        crossings = np.where(step * signs < 0, -x / step, np.inf)
        first, length = crossings.min(), 1.0
        while True:  # as far as the first crossing, the model is sure to fall
            move = np.where(crossings <= length, -x, length * step)
            change = matrix @ move
            gain = -(slope + weight * signs + change / 2) @ move
            if gain > 0 or length <= first:
                break
            length = max(length / 4, first)
        if not gain > 0:
            break
        x, slope, decrease, settled = x + move, slope + change, decrease + gain, first > 1
    return x, decrease

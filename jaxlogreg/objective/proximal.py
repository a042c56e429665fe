"""Curvature with an L1 penalty: each step minimises the quadratic model plus the penalty."""

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import hessian, twins
from jaxlogreg.objective.lasso import Lasso
from jaxlogreg.objective.objective import Objective, Point
from jaxlogreg.objective.sampled import SampledCurvature

# Collinear columns make the model singular. This much of its diagonal is added: enough to keep the
# rounding errors of a gradient, float32 or float64, from showing as a gap.
_DAMPING = {"float32": 1e-9, "float64": 1e-13}


class ProximalCurvature(SampledCurvature):
    def confirmed_gap(self, point: Point, enough: float, *, of_sample: bool = False) -> float:
        gap = super().confirmed_gap(point, enough, of_sample=of_sample)
        bends = self._matrix.diagonal().reshape(self.objective.logits_per_row, -1)
        return max(gap, twins.gap_between(self.objective, point, bends))

    def _factorise(self, theta: Array, matrix: Array = None) -> None:
        matrix = hessian.matrix(self.sample, theta, dtype=np.float64) if matrix is None else matrix
        self._matrix, self._model = matrix, _Model(self.objective, matrix)
        # The smooth factor still tells which rows matter, and how far rounding errors spread.
        self._damping = 0.0
        super()._factorise(theta, matrix)

    def _minimise_model(self, point: Point) -> tuple[Array, float]:
        if self._model.dtype != self.objective.dtype:
            self._model = _Model(self.objective, self._matrix)
        return self._model.step(point)

    def _model_without(self, point: Point, steps: Array) -> tuple[Array, float]:
        matrix = hessian.matrix(self.sample, point.theta, steps, np.float64)
        return _Model(self.objective, matrix).step(point)


class _Model:
    """F near a point, in the coordinates in which its Hessian has a diagonal of ones."""

    def __init__(self, objective: Objective, matrix: Array) -> None:
        self._objective, self.dtype, shape = objective, objective.dtype, objective.shape
        self._free = free = np.flatnonzero(objective.free)
        penalised = free % shape[-1] < objective.rows.width
        diagonal = matrix.diagonal()[free] + 2 * objective.l2 * penalised
        # A column that the sample never sees gets a little curvature, and so a long, finite step.
        unseen = 1e-12 * objective.variances[free % shape[-1]]
        self._scale = scale = np.where(diagonal > 0, diagonal, unseen) ** -0.5
        unit = (matrix if len(free) == len(matrix) else matrix[np.ix_(free, free)]) * scale
        unit *= scale[:, None]
        np.fill_diagonal(unit, 1 + _DAMPING[objective.dtype.name])
        self._lasso = Lasso(unit, objective.l1 * penalised * scale)

    def step(self, point: Point) -> tuple[Array, float]:
        objective, free, scale = self._objective, self._free, self._scale
        gradient, start = point.gradient.flat[free] * scale, point.theta.flat[free] / scale
        end, (target, decrease) = np.zeros(objective.shape), self._lasso.minimise(gradient, start)
        end.flat[free] = target * scale
        if end.ndim == 2 and not objective.l2:
            # Moving all classes together changes only the penalty, which is least at their median.
            middle = np.sort(end[:, :-1], axis=0)[[(len(end) - 1) // 2, len(end) // 2]]
            shifted = end - np.append(np.clip(0, *middle), 0)
            end, decrease = shifted, decrease - objective.l1_rise(end, shifted)
        return end - point.theta, decrease

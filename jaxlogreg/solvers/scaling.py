"""The coordinates in which first-order methods step: those of centred and scaled columns."""

from typing import NamedTuple

import numpy as np

from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, back_project, entrywise, namespace
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective.objective import Objective, View, pack

_LARGEST = 1e8  # times the typical value of a column; its fourth power must fit float32


class Scaling(NamedTuple):
    """The parameters of the columns (X - shift - centre) / scale, with the objective's shift."""

    centre: Array
    scale: Array

    def params(self, theta: Array) -> Params:
        coef = theta[..., :-1]
        return Params(coef * self.scale, np.asarray(theta[..., -1] + coef @ self.centre))

    def theta(self, params: Params) -> Array:
        coef = np.asarray(params.coef, np.float64) / self.scale
        return pack(Params(coef, np.asarray(params.intercept, np.float64) - coef @ self.centre))

    def gradient(self, gradient: Array) -> Params:
        """The gradient by these parameters, from that by theta."""
        coef = (gradient[..., :-1] - gradient[..., -1:] * self.centre) / self.scale
        return Params(coef, np.asarray(gradient[..., -1]))


def textbook(objective: Objective) -> Scaling:
    """The user's own columns."""
    return Scaling(-objective.columns.shift, np.ones(objective.rows.width))


def standardised(objective: Objective, batch_size: int) -> Scaling:
    """Columns of about equal curvature, from one pass."""
    unit = np.where(objective.columns.size > 0, objective.columns.size, 1)
    view = objective.view(objective.zeros())
    mean, square, fourth = objective.mean(
        _moments, view, (1 / unit).astype(objective.dtype), cost=objective.cost()
    )
    if not np.isfinite(fourth).all():
        objective.rows.require_finite_once()
    mean *= objective.fit_intercept and not objective.rows.sparse
    # A rare column has a small variance, but dividing by that would let the one batch that meets
    # it throw its coefficient far away. fourth / square is about the square of such an entry.
    variance = (
        np.maximum(square - mean**2, np.nan_to_num(fourth / square) / (4 * batch_size)) * unit**2
    )
    shares = objective.rows.class_totals / objective.total_weight
    variance += 2 * objective.l2[:-1] / np.mean(shares * (1 - shares))
    shift = objective.columns.shift
    centre = (shift + mean * unit).astype(objective.dtype) - shift  # one that a batch can subtract
    return Scaling(centre, np.sqrt(np.where(variance > 0, variance, 1)))


def _moments(block: Block, view: View, inverse_unit: Array) -> tuple[Array, ...]:
    block = view.read(block)
    weight = sums.weighted(namespace(block.y).ones(len(block.y), block.y.dtype), block)
    # Clipped, so that a row without weight cannot overflow and turn its zero into NaN.
    X = entrywise(lambda x, inverse: (x * inverse).clip(-_LARGEST, _LARGEST), block.X, inverse_unit)
    squares = entrywise(lambda x: x * x, X)
    return tuple(
        back_project(weight, power) for power in (X, squares, entrywise(lambda x: x * x, squares))
    )

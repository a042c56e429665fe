"""One sample, and where it can be one Hessian, for the fits along a path of penalties."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import budget, fleeing, hessian
from jaxlogreg.objective.factor import factor_at
from jaxlogreg.objective.objective import Objective
from jaxlogreg.objective.proximal import ProximalCurvature
from jaxlogreg.objective.sampled import SampledCurvature

# Fits whose margins differ by less than this share the data's Hessian. The gap's estimate grows by
# its exponential, so more would cost passes.
_ALIKE = 0.2


def along_path(
    objective: Objective,
    penalties: Sequence[tuple[float, float]],
    thetas: Sequence[Array],
    rng: np.random.Generator,
) -> list[SampledCurvature]:
    """A curvature for each (l2, l1), ready for use near its theta.

    The weakest penalty comes first, since it asks the most of the sample. Either all have an L1
    penalty or none has, and likewise for L2.
    """
    rows, objective = objective.rows, _with(objective, *penalties[0])
    first = (ProximalCurvature if objective.l1 else SampledCurvature)(
        objective, rows.pilot(budget.pilot_rows(rows), rng), rng
    )
    if not first.whole:
        first.enlarge(first.sample.evaluate(thetas[0]))
    found, at, matrix = [], None, None
    for penalty, theta in zip(penalties, thetas, strict=True):
        if at is None or not fleeing.reach(first.sample, theta - at) <= _ALIKE:
            at = theta
            matrix = hessian.matrix(first.sample, at, dtype=np.float64 if objective.l1 else None)
        curvature = copy(first)
        curvature.objective = _with(first.objective, *penalty)
        curvature.sample = _with(first.sample, *penalty)
        _adopt(curvature, at, matrix)
        found.append(curvature)
    return found


def _with(objective: Objective, l2: float, l1: float) -> Objective:
    other = objective.on(objective.rows)
    other.l2 = other.ridge = l2
    other.l1 = l1
    return other


def _adopt(curvature: SampledCurvature, theta: Array, matrix: Array) -> None:
    """Do what `refresh` does, with the data's Hessian at hand."""
    curvature.factor = factor_at(curvature.sample, theta, matrix=matrix)
    curvature._at = curvature._made_at = theta
    curvature._ridge = curvature.sample.ridge
    curvature.version += 1
    if isinstance(curvature, ProximalCurvature):
        curvature._matrix = matrix

"""One sample, and where it can be one Hessian, for the fits along a path of penalties."""

from collections.abc import Sequence

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import budget, fleeing, hessian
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
    rows, objective = objective.rows, objective.repenalised(*penalties[0])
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
        found.append(first.repenalised(*penalty, at, matrix))
    return found

"""An objective and its curvature for some rows, from a pilot sample and without a pass."""

import numpy as np

from jaxlogreg.data.rows import Rows
from jaxlogreg.objective import budget, columns
from jaxlogreg.objective.blocks import BlockCurvature
from jaxlogreg.objective.curvature import Curvature
from jaxlogreg.objective.objective import Objective
from jaxlogreg.objective.proximal import ProximalCurvature
from jaxlogreg.objective.sampled import SampledCurvature


def curvature_for(
    rows: Rows, *, l2: float, l1: float, fit_intercept: bool, rng: np.random.Generator
) -> Curvature:
    exact = budget.affords_hessian(rows, penalised=bool(l2 or l1))
    pilot = rows.pilot(budget.pilot_rows(rows) if exact else columns.ROWS, rng)
    described = columns.describe(pilot.reweighted(), centre=fit_intercept and not rows.sparse)
    objective = Objective(rows, described, l2=l2, l1=l1, fit_intercept=fit_intercept)
    if not exact:
        return BlockCurvature(objective, rng)
    return (ProximalCurvature if l1 else SampledCurvature)(objective, pilot, rng)

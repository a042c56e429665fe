"""An objective and its curvature for some rows, from a pilot sample and without a pass."""

import numpy as np

from jaxlogreg.data.rows import Rows
from jaxlogreg.data.sampling import Sample
from jaxlogreg.objective import budget, columns
from jaxlogreg.objective.blocks import BlockCurvature
from jaxlogreg.objective.curvature import Curvature
from jaxlogreg.objective.objective import Objective
from jaxlogreg.objective.proximal import ProximalCurvature
from jaxlogreg.objective.sampled import SampledCurvature


def curvature_for(
    rows: Rows, *, l2: float, l1: float, fit_intercept: bool, rng: np.random.Generator
) -> Curvature:
    def objective_from(pilot: Sample) -> Objective:
        described = columns.describe(pilot.reweighted(), centre=fit_intercept and not rows.sparse)
        return Objective(rows, described, l2=l2, l1=l1, fit_intercept=fit_intercept)

    exact = budget.affords_hessian(rows, penalised=bool(l2 or l1))
    patience = 0.0 if l1 or not l2 else budget.passes_without_hessian(rows)
    if patience or not exact:
        objective = objective_from(rows.pilot(columns.ROWS, rng))
        if patience and objective.columns.look_independent():
            return BlockCurvature(objective, rng, patience)
        if not exact:
            return BlockCurvature(objective, rng)
    pilot = rows.pilot(budget.pilot_rows(rows), rng)
    return (ProximalCurvature if l1 else SampledCurvature)(objective_from(pilot), pilot, rng)

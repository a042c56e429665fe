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

# Of a row's squared length. A weaker penalty could not vouch for a fit that has no Hessian.
_FIRM = 1e-10


def curvature_for(
    rows: Rows, *, l2: float, l1: float, fit_intercept: bool, rng: np.random.Generator
) -> Curvature:
    def objective_from(pilot: Sample) -> Objective:
        described = columns.describe(pilot.reweighted(), centre=fit_intercept and not rows.sparse)
        return Objective(rows, described, l2=l2, l1=l1, fit_intercept=fit_intercept)

    exact = budget.affords_hessian(rows, penalised=bool(l2 or l1), l1=bool(l1))
    worth_a_try = bool(l2 and not l1) and budget.may_do_without_hessian(rows)
    if worth_a_try or not exact:
        objective = objective_from(rows.pilot(columns.ROWS, rng))
        plain = worth_a_try and (budget.has_few_rows(rows) or objective.columns.look_independent())
        if not exact or (plain and l2 > _FIRM * objective.squares.sum()):
            return BlockCurvature(objective, rng, plain=plain)
    pilot = rows.pilot(budget.pilot_rows(rows), rng)
    return (ProximalCurvature if l1 else SampledCurvature)(objective_from(pilot), pilot, rng)

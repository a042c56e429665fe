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

# Of a row's squared length for L2, and of the largest column for L1. A weaker penalty cannot vouch
# for a fit that has no Hessian.
_FIRM_L2, _FIRM_L1 = 1e-10, 1e-7


def curvature_for(
    rows: Rows,
    *,
    l2: float,
    l1: float,
    fit_intercept: bool,
    rng: np.random.Generator,
    **options: bool,
) -> Curvature:
    """`options` are those of `Objective`."""

    def objective_from(pilot: Sample) -> Objective:
        described = columns.describe(pilot.reweighted(), centre=fit_intercept and not rows.sparse)
        return Objective(rows, described, l2=l2, l1=l1, fit_intercept=fit_intercept, **options)

    pays = budget.affords_hessian(rows, penalised=bool(l2 or l1), l1=bool(l1))
    dispensable = bool(l2 and not l1) and budget.may_do_without_hessian(rows)
    if dispensable or not pays:
        objective = objective_from(rows.pilot(columns.ROWS, rng))
        squares = objective.squares
        firm = l2 > _FIRM_L2 * squares.sum() or l1 > _FIRM_L1 * squares.max() ** 0.5
        if (
            dispensable
            and firm
            and (budget.has_few_rows(rows) or objective.columns.look_independent())
        ):
            plain = BlockCurvature(objective, rng, plain=True)
            # Its diagonal is that of all rows, and shows an outlier that the pilot has missed.
            if firm := l2 > _FIRM_L2 * plain.trace_at(objective.null_model()):
                return plain
        if not (pays if firm else budget.affords_hessian(rows, penalised=False)):
            return BlockCurvature(objective, rng)
    pilot = rows.pilot(budget.pilot_rows(rows), rng)
    return (ProximalCurvature if l1 else SampledCurvature)(objective_from(pilot), pilot, rng)

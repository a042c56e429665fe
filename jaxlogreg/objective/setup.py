"""An objective and its curvature for some rows, from a pilot sample and without a pass."""

import numpy as np

from jaxlogreg.data.rows import Rows
from jaxlogreg.objective import budget, columns
from jaxlogreg.objective.curvature import Curvature
from jaxlogreg.objective.objective import Objective


def curvature_for(
    rows: Rows, *, l2: float, fit_intercept: bool, rng: np.random.Generator
) -> Curvature:
    pilot = rows.pilot(budget.pilot_rows(rows), rng)
    described = columns.describe(pilot.reweighted(), centre=fit_intercept)
    return Curvature(Objective(rows, described, l2=l2, fit_intercept=fit_intercept), pilot, rng)

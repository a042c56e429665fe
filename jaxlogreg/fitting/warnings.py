"""What a fit says when it did not reach the optimum: the cause, and the remedy."""

from math import inf
from typing import Any

import numpy as np

from jaxlogreg.fitting.model import Model
from jaxlogreg.quoting import listed
from jaxlogreg.solvers.driver import Outcome
from jaxlogreg.solvers.method import Settings
from jaxlogreg.warnings import ConvergenceWarning, FitWarning, SeparationWarning

COMPLETE = "The classes are completely separated"


def warning_for(
    model: Model, outcome: Outcome, settings: Settings, dependent: Any, *, first_order: bool
) -> FitWarning | None:
    if outcome.separation:
        return SeparationWarning(_separated(model, outcome.separation.complete, settings.tol))
    if dependent and model.status == "converged":
        return FitWarning(
            f"Other columns repeat {_columns(dependent)} to within the rounding of float32, so "
            "those coefficients fit rounding errors. Drop or centre columns, or add a penalty."
        )
    last = outcome.last
    where = f"a gap of at most {last.gap:.1e}, above tol={settings.tol:g}"
    if not settings.tol < last.gap < inf:
        where = f"no proof of a gap within tol={settings.tol:g}"
    switch = ', or use solver="auto"' if first_order else ""
    messages = {
        "max_iter": f"The fit stopped at max_iter={settings.max_iter} with {where}. "
        f"Raise max_iter{switch}.",
        "stalled": f"The fit stalled at {where}: rounding error hides any further progress. Raise "
        f"tol, add a penalty such as l2=1e-8, or drop columns that nearly repeat others{switch}.",
        "diverged": f"The loss grew instead of falling; the model is that of "
        f"iteration {last.iteration}. "
        f"Lower the learning rate{switch}.",
    }
    return ConvergenceWarning(messages[model.status]) if model.status in messages else None


def _separated(model: Model, complete: bool, tol: float) -> str:
    columns = _columns(model.separating_columns)
    cause = (
        f"{COMPLETE} (by {columns})"
        if complete
        else f"Some rows are separated from another class perfectly (by {columns})"
    )
    remedy = "Add a penalty, such as l2=1e-4" + ", or drop or merge those columns" * (not complete)
    if len(model.classes) == 2 and not (np.any(model.l2) or np.any(model.l1)):
        remedy = f"Use firth=True, which also gives intervals and p-values; or a{remedy[1:]}"
    if not np.any(model.ridge):
        effect = "the size of these coefficients means nothing"
    else:
        effect = "the model is the optimum under a weak ridge, model.ridge"
        remedy = f"To choose for yourself: {remedy[0].lower()}{remedy[1:]}"
    short = not (model.gap <= tol or (complete and not np.any(model.ridge)))
    ending = " The fit is also not proved to be within tol." * short
    return f"{cause}, so the likelihood has no maximum, and {effect}. {remedy}.{ending}"


def _columns(names: Any) -> str:
    return f"column{'s' * (len(names) != 1)} {listed(names)}"

"""What a fit says when it did not reach the optimum: the cause, and the remedy."""

from jaxlogreg.fitting.model import Model
from jaxlogreg.quoting import listed
from jaxlogreg.solvers.driver import Outcome
from jaxlogreg.solvers.method import Settings
from jaxlogreg.warnings import ConvergenceWarning, FitWarning, SeparationWarning


def warning_for(
    model: Model, outcome: Outcome, settings: Settings, *, first_order: bool
) -> FitWarning | None:
    if outcome.separation:
        columns = (
            f"column{'s' * (len(model.separating_columns) != 1)} {listed(model.separating_columns)}"
        )
        cause = (
            f"The classes are completely separated (by {columns})"
            if outcome.separation.complete
            else f"Some rows are separated from another class perfectly (by {columns})"
        )
        short = not (outcome.separation.complete or model.gap <= settings.tol)
        return SeparationWarning(
            f"{cause}, so the likelihood has no maximum, and the size of these coefficients means "
            "nothing. Add a penalty, such as l2=1e-4, or drop or merge the columns."
            + short
            * f" The fit also ended short of tol, at an estimated gap of {model.gap:.0e}."
        )
    last = outcome.last
    where = f"an estimated gap of {last.gap:.1e}, above tol={settings.tol:g}"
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

"""An estimator's warnings, which filters on scikit-learn's classes must catch too."""

from sklearn import exceptions

from jaxlogreg import warnings


class ConvergenceWarning(warnings.ConvergenceWarning, exceptions.ConvergenceWarning):
    """The solver ran out of iterations, stalled or diverged."""


def warn(warning: warnings.FitWarning) -> None:
    is_convergence = isinstance(warning, warnings.ConvergenceWarning)
    warnings.warn(ConvergenceWarning(*warning.args) if is_convergence else warning)

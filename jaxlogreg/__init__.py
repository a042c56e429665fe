"""Logistic regression on JAX: the exact optimum in a handful of reads of the data.

Public names are imported on first use, so that the command line starts at once.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "maths.sums": "Params",
    "maths.functions": "sigmoid logit logits loss gradient hvp hessian predict_proba predict "
    "squared_error squared_error_gradient",
    "maths.steps": "per_example_gradients clipped_gradient gd_step sgd_step",
    "solvers.solve": "solve Solution",
    "checker.check": "check_gradient assert_gradient check_hvp",
    "checker.layers": "check_vjp check_jvp",
    "checker.report": "GradientReport",
    "fitting.fit": "fit",
    "fitting.model": "Model load",
    "inference.summary": "Summary",
    "fitting.metrics": "Metrics",
    "selection.path": "fit_path Path",
    "selection.validation": "cross_validate",
    "selection.many": "fit_many",
    "selection.compare": "compare",
    "selection.comparison": "Comparison",
    "estimators.logistic": "LogisticRegression",
    "estimators.cv": "LogisticRegressionCV",
    "plots.curves": "plot_convergence plot_path plot_calibration",
    "plots.boundary": "plot_boundary",
    "plots.forest": "plot_odds_ratios",
    "warnings": "FitWarning ConvergenceWarning SeparationWarning",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__

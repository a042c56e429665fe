"""From the options of a fit to the library's call, and from its messages back to options."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from math import inf
from typing import Any

import jaxlogreg as jl
from jaxlogreg.cli.options import Fitting
from jaxlogreg.quoting import quoted
from jaxlogreg.tables.dataset import Dataset

_OPTAX_RATE = 0.01
_NOT_WITH_CV = (
    "solver",
    "learning_rate",
    "batch_size",
    "precondition",
    "checkpoint",
    "init",
    "firth",
)
_FLAGS = {
    "precondition": "--no-precondition",
    "weights": "--weighting",
    "class_weight": "--balanced",
}
# One of the library's keywords, perhaps with a value, that is not part of a name or a path.
_KEYWORD = re.compile(
    r"(?<![\w'/.-])(l[12]|l1_ratio|tol|max_iter|learning_rate|batch_size|class_weight"
    r"|(?:solver|weights|firth|robust)(?==))"
    r"""(?:=True|="?([\w.+-]*\w)"?|(?![\w'/]))"""
)


def options_for(fitting: Fitting) -> dict[str, Any]:
    """The keywords of `fit` or `cross_validate`, checked before the data is read."""
    l2, l1 = _penalties("--l2", fitting.l2), _penalties("--l1", fitting.l1)
    options: dict[str, Any] = {
        "class_weight": "balanced" if fitting.balanced else None,
        "fit_intercept": fitting.intercept,
        "standardize": fitting.standardize,
        "tol": fitting.tol,
        "max_iter": fitting.max_iter,
        "seed": fitting.seed,
    }
    if fitting.cv:
        for name in _NOT_WITH_CV:
            if getattr(fitting, name) != getattr(Fitting, name):
                raise ValueError(f"--cv cannot be used with {_flag(name)}.")
        penalties = {"l2": l2 or None, "l1": l1 or None, "l1_ratio": fitting.l1_ratio}
        return options | penalties | {"folds": fitting.cv}
    if len(l2) > 1 or len(l1) > 1 or fitting.l1_ratio is not None:
        raise ValueError(
            "A list of penalties, or --l1-ratio, needs --cv to choose among them. A fraction is "
            "written with a point, as in 0.1."
        )
    options |= {name: getattr(fitting, name) for name in _NOT_WITH_CV}
    if fitting.init:
        options["init"] = jl.load(fitting.init)
    if fitting.solver not in ("auto", "gd", "sgd"):
        options["solver"] = _optimizer(fitting.solver, options.pop("learning_rate"))
    return options | {"l2": sum(l2) if l2 or l1 else None, "l1": sum(l1)}


def arguments_for(dataset: Dataset, fitting: Fitting) -> dict[str, Any]:
    """The data, as the library's functions take it."""
    trials = {} if dataset.trials is None else {"trials": dataset.trials}
    if trials and (fitting.cv or fitting.balanced):
        raise ValueError(f"--trials cannot be used with --{'cv' if fitting.cv else 'balanced'}.")
    if not dataset.is_large:
        X, y, weight, offset = dataset.whole()
        return {"X": X, "y": y, "sample_weight": weight, "offset": offset} | trials
    if fitting.cv or trials:
        raise ValueError(
            f"--{'cv' if fitting.cv else 'trials'} needs the rows in memory, and they take about "
            f"{dataset.size / 1e6:,.0f} MB. Allow more than that with --memory."
        )
    return {"X": dataset.batches, "y": None}


@contextmanager
def in_flags() -> Iterator[list[str]]:
    """Have the library's errors speak of options. The list gets its warnings, at the end."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", jl.FitWarning)
        try:
            yield messages
        except ValueError as error:
            raise ValueError(with_flags(str(error))) from None
    messages += dict.fromkeys(with_flags(str(warning.message)) for warning in caught)


def with_flags(message: str) -> str:
    message = message.replace(", model.ridge", "")
    return _KEYWORD.sub(lambda found: f"{_flag(found[1])} {found[2] or ''}".strip(), message)


def _flag(name: str) -> str:
    return _FLAGS.get(name, "--" + name.replace("_", "-"))


def _penalties(option: str, text: str | None) -> list[float]:
    try:
        values = [float(part) for part in text.split(",")] if text is not None else []
        if all(0 <= value < inf for value in values):
            return values
    except ValueError:
        pass
    raise ValueError(f"{option} must be a finite number of 0 or more, not {quoted(text)}.")


def _optimizer(name: str, learning_rate: float | None) -> Any:
    if not find_spec("optax"):
        raise ImportError(
            f"--solver {quoted(name)} is none of auto, gd and sgd. For optax's optimizers: "
            "pip install 'jaxlogreg[optax]'"
        )
    import optax

    make: Callable[..., Any] | None = getattr(optax, name.removeprefix("optax."), None)
    parameters = (
        list(inspect.signature(make).parameters.values()) if inspect.isfunction(make) else []
    )
    required = [each.name for each in parameters if each.default is each.empty]
    if (
        make is None
        or [each.name for each in parameters[:1]] != ["learning_rate"]
        or set(required) - {"learning_rate"}
    ):
        raise ValueError(
            f"--solver must be auto, gd, sgd or an optimizer of optax, such as adam or lbfgs, not "
            f"{quoted(name)}."
        )
    if learning_rate is None and not required and name.endswith("lbfgs"):
        return make()
    return make(_OPTAX_RATE if learning_rate is None else learning_rate)

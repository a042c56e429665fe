"""The options, in groups that the commands share. Only Typer is imported, to keep --help quick."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from enum import StrEnum
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

_reading = partial(Option, rich_help_panel="Reading files", show_default=False)
_columns = partial(Option, rich_help_panel="Columns", show_default=False)
_fitting = partial(Option, rich_help_panel="The fit", show_default=False)
_output = partial(Option, rich_help_panel="Output", show_default=False)


class Format(StrEnum):
    csv = "csv"
    libsvm = "libsvm"


class Weighting(StrEnum):
    frequency = "frequency"
    sampling = "sampling"


class MissingNumbers(StrEnum):
    drop = "drop"
    indicator = "indicator"
    error = "error"


class Mark(StrEnum):
    point = "."
    comma = ","


Texts = list[str] | None
Target = Annotated[
    str | None,
    _columns("--target", "-t", metavar="COLUMN", help="The labels: a name, or a position from 1."),
]
Ignore = Annotated[Texts, _columns(metavar="COLUMNS", help="Columns to leave out.")]
Weight = Annotated[
    str | None, _columns("--weight", "--weights", metavar="COLUMN", help="Row weights.")
]
Offset = Annotated[str | None, _columns(metavar="COLUMN", help="A known term of each logit.")]
AsJson = Annotated[bool, _output("--json", help="Print one JSON object and nothing else.")]
Threshold = Annotated[
    float, Option(min=0, max=1, help="Predict the second class above this probability.")
]


@dataclass(frozen=True)
class Reading:
    delimiter: Annotated[
        str | None, _reading(metavar="CHARACTER", help="Such as ';', or 'tab'.")
    ] = None
    decimal: Annotated[Mark | None, _reading(help="The decimal mark.")] = None
    header: Annotated[bool | None, _reading(help="Whether a row names the columns.")] = None
    encoding: Annotated[str, _reading(metavar="NAME", help="If not UTF-8: cp1252, say.")] = "utf-8"
    missing: Annotated[
        Texts, _reading(metavar="TEXT", help="A further spelling of missing; may be repeated.")
    ] = None
    format: Annotated[Format | None, _reading(help="The format of a text file.")] = None


@dataclass(frozen=True)
class Columns:
    target: Target = None
    features: Annotated[
        Texts, _columns(metavar="COLUMNS", help="As in age,sex or 2-10. By default, all.")
    ] = None
    ignore: Ignore = None
    categorical: Annotated[
        Texts, _columns(metavar="COLUMNS", help="Columns that are categories, whatever they hold.")
    ] = None
    base: Annotated[
        Texts, _columns(metavar="COLUMN=LEVEL", help="The level to compare the others with.")
    ] = None
    positive: Annotated[
        str | None, _columns(metavar="LABEL", help="Fit this label against all the others.")
    ] = None
    weight: Weight = None
    offset: Offset = None
    trials: Annotated[
        str | None, _columns(metavar="COLUMN", help="Trials, of which the target counts successes.")
    ] = None
    cluster: Annotated[
        str | None, _columns(metavar="COLUMN", help="Groups of rows, for clustered errors.")
    ] = None
    missing_numbers: Annotated[
        MissingNumbers,
        _columns(help="Drop such rows (the default), fill in and mark them, or stop."),
    ] = MissingNumbers.drop
    any_label: Annotated[
        bool, _columns("--any-label", help="Take labels that look stray for classes.")
    ] = False
    keep_case: Annotated[
        bool, _columns("--keep-case", help="Labels and levels that differ in case are distinct.")
    ] = False


@dataclass(frozen=True)
class NewColumns:
    """For a fitted model. One that was fitted in Python does not know its file's columns."""

    target: Target = None
    ignore: Ignore = None
    offset: Offset = None
    zero_based: Annotated[
        bool, _columns("--zero-based", help="For a model from Python: LIBSVM indices start at 0.")
    ] = False


@dataclass(frozen=True)
class Fitting:
    l2: Annotated[
        str | None, _fitting(metavar="X", help="The ridge penalty. With --cv, a list: 0.1,0.01.")
    ] = None
    l1: Annotated[str | None, _fitting(metavar="X", help="The lasso penalty, likewise.")] = None
    standardize: Annotated[
        bool, _fitting("--standardize", help="Penalise as if columns had a variance of 1.")
    ] = False
    firth: Annotated[
        bool, _fitting("--firth", help="Firth's method, for two classes that are separated.")
    ] = False
    cv: Annotated[
        int | None, _fitting(min=2, metavar="FOLDS", help="Choose the penalty by cross-validation.")
    ] = None
    l1_ratio: Annotated[
        float | None, _fitting(min=0, max=1, metavar="X", help="L1's share of what --cv tries.")
    ] = None
    balanced: Annotated[bool, _fitting("--balanced", help="Weight the classes equally.")] = False
    intercept: Annotated[bool, _fitting(help="There is one by default.")] = True
    solver: Annotated[
        str, _fitting(metavar="NAME", help="auto, gd, sgd, or one of optax's: adam, lbfgs, ...")
    ] = "auto"
    tol: Annotated[float | None, _fitting(min=0, metavar="X", help="The gap to reach.")] = None
    max_iter: Annotated[
        int | None, _fitting(min=0, metavar="N", help="The most iterations or epochs.")
    ] = None
    learning_rate: Annotated[
        float | None, _fitting(min=0, metavar="X", help="For all solvers but auto.")
    ] = None
    batch_size: Annotated[int | None, _fitting(min=1, metavar="N", help="For sgd and optax.")] = (
        None
    )
    precondition: Annotated[bool, _fitting(help="Step as if columns were standardised.")] = True
    seed: Annotated[int, _fitting(min=0, metavar="N", help="For sampling and shuffling.")] = 0
    init: Annotated[
        Path | None, _fitting(metavar="MODEL", help="Start from this model's terms, by name.")
    ] = None
    checkpoint: Annotated[
        Path | None, _fitting(metavar="FILE", help="Keep the state here, and resume from it.")
    ] = None
    memory: Annotated[
        float | None, _fitting(min=0, metavar="MB", help="Stream rows beyond this size [600].")
    ] = None


@dataclass(frozen=True)
class Results:
    output: Annotated[
        Path | None, _output("--output", "-o", metavar="MODEL", help="Save the model here.")
    ] = None
    as_json: AsJson = False
    every_term: Annotated[bool, _output("--all", help="Do not cut a long table short.")] = False
    std_err: Annotated[
        bool | None, _output(help="Standard errors; by default, where they are cheap.")
    ] = None
    robust: Annotated[bool, _output("--robust", help="Sandwich standard errors.")] = False
    weighting: Annotated[
        Weighting | None,
        _output(help="Whether --weight counts repeated rows, or is a survey's sampling weight."),
    ] = None
    plot: Annotated[
        Path | None, _output(metavar="FILE", help="Draw the convergence, or --cv's path.")
    ] = None


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each parameter that is a dataclass, and gather them again."""
    own = inspect.signature(command).parameters
    groups = {
        name: inspect.signature(parameter.annotation).parameters
        for name, parameter in own.items()
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation)
    }

    @wraps(command)
    def flat(**given: Any) -> None:
        for name, fields in groups.items():
            given[name] = own[name].annotation(**{field: given.pop(field) for field in fields})
        command(**given)

    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, parameter in own.items()
        for each in (groups[name].values() if name in groups else [parameter])
    ]
    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {each.name: each.annotation for each in parameters}
    return flat

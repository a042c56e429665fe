"""`fit_many`: a model for each of several targets, or weightings, of one X."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogreg.data.meter import Meter
from jaxlogreg.fitting.interrupts import interruptible
from jaxlogreg.fitting.model import Model
from jaxlogreg.fitting.options import Options
from jaxlogreg.fitting.penalties import column_scales
from jaxlogreg.fitting.run import solving
from jaxlogreg.inputs.checks import read_weights, require_same_index
from jaxlogreg.inputs.class_order import declared_orders, mention_order
from jaxlogreg.inputs.encoder import of_kept
from jaxlogreg.inputs.frames import as_frame
from jaxlogreg.inputs.problem import Problem, naming_target, read_problem
from jaxlogreg.inputs.targets import TargetBatches, Targets
from jaxlogreg.quoting import listed
from jaxlogreg.selection import together
from jaxlogreg.selection.folds import resident
from jaxlogreg.selection.together import Fit, fit_together, in_batches
from jaxlogreg.tables.numbers import MissingNumbers
from jaxlogreg.warnings import FitWarning, warn

type Result = tuple[Model, FitWarning | None]


def fit_many(
    X: Any,
    Y: Any = None,
    *,
    sample_weight: Any = None,
    l2: Any = None,
    l1: Any = 0.0,
    standardize: bool = False,
    class_weight: Any = None,
    offset: Any = None,
    missing_numbers: MissingNumbers = "error",
    fit_intercept: bool = True,
    tol: float | None = None,
    max_iter: int | None = None,
    seed: int = 0,
    devices: Any = None,
) -> list[Model]:
    """A model for each column of Y and of `sample_weight`. The fits share their reads of X.

    A single column, or a vector, serves all fits. X and the options are as for `fit`, and each
    model has its own classes, status and gap. A stream's chunks are (X, Y[, weights[, offset]]).

    >>> X, Y = [[0], [0], [0], [1], [1], [1]], [[0, 1], [0, 1], [1, 0], [0, 1], [1, 0], [1, 0]]
    >>> [model.coef.round(4).tolist() for model in fit_many(X, Y)]
    [[1.3863], [-1.3863]]
    """
    options: dict[str, Any] = {"l2": l2, "l1": l1, "tol": tol, "max_iter": max_iter, "seed": seed}
    options |= {"standardize": standardize, "fit_intercept": fit_intercept}
    options |= {"class_weight": class_weight}
    reading = {"devices": devices, "missing_numbers": missing_numbers}
    given = Options(**options)
    if callable(X) or isinstance(X, Iterator):
        if isinstance(X, Iterator) or any(each is not None for each in (Y, sample_weight, offset)):
            raise ValueError(
                "A stream is a function that returns a fresh iterator, and everything goes into "
                "its chunks: (X, Y[, weights[, offset]])."
            )
        targets, results = Targets.of_chunk(next(iter(X()), None)), []
        with interruptible():
            for first in range(0, targets.count, together.MOST):
                chosen = range(targets.count)[first : first + together.MOST]
                stream = TargetBatches(X, targets, chosen, missing_numbers)
                results += _fit_all(stream.problems(class_weight, devices), given, targets)
    else:
        require_same_index(X=X, Y=Y, sample_weight=sample_weight, offset=offset)
        with interruptible():
            targets = Targets(Y, sample_weight)
            results = _fit_all(_problems(X, targets, offset, class_weight, reading), given, targets)
    if warning := _one_warning(targets, results):
        warn(warning)
    return [model for model, _ in results]


def _problems(
    X: Any, targets: Targets, offset: Any, class_weight: Any, reading: dict[str, Any]
) -> Iterator[Problem]:
    """X is read and placed once. A frame's terms are those of the rows that any fit weights."""
    used = None
    if as_frame(X) is not None and targets.weights[0] is not None:
        used = np.zeros(len(X), bool)
        for j in range(len(targets.weights.names)):
            with targets.blaming(j):
                used |= np.greater(read_weights(targets.weights[j], len(X)), 0)
    with targets.blaming(0):
        weight = targets.weights[0] if used is None else used
        whole = read_problem(X, targets.labels[0], weight, offset, None, compiled=False, **reading)
    rows = resident(whole)
    blank, offset = np.zeros((rows.n, 1), bool), of_kept("offset", offset, whole.kept)
    for j in range(targets.count):
        with targets.blaming(j):
            y, weight = targets.labels[j], targets.weights[j]
            kept = of_kept("y", y, whole.kept), of_kept("sample_weight", weight, whole.kept)
            own = read_problem(
                blank,
                *kept,
                offset,
                class_weight,
                compiled=False,
                devices=None,
                order=next(iter(declared_orders(y)), None),
            )
        mention_order(own.classes)
        block = resident(own).block
        relabelled = rows.relabelled(block.y, block.weight, len(own.classes))
        relabelled.meter = Meter()
        yield own._replace(
            rows=relabelled,
            names=whole.names,
            encoding=whole.encoding and naming_target(whole.encoding, y),
        )


def _fit_batch(batch: list[Fit]) -> list[Result]:
    """Each fit counts the passes that serve it, and none counts the others'."""
    whole = batch[0].problem._replace(rows=copy(batch[0].problem.rows))
    whole.rows.meter = Meter()
    return fit_together(whole, batch)


def _fit_all(problems: Iterable[Problem], options: Options, targets: Targets) -> list[Result]:
    def fits() -> Iterator[Fit]:
        own = options
        for problem in problems:
            same_weights = len(targets.weights.names) == 1 and options.class_weight is None
            if own.standardize and own.column_scales is None and same_weights:
                with solving(problem):
                    own = replace(own, column_scales=column_scales(problem.rows))
            yield Fit(problem, own, _likeness(problem))

    return [result for batch in in_batches(fits()) for result in _fit_batch(batch)]


def _likeness(problem: Problem) -> int:
    """The curvature is about proportional to the labels' variance, here to a factor of 4."""
    shares = problem.rows.class_totals / problem.rows.class_totals.sum()
    return int(-np.log(max(1 - shares @ shares, 1e-30) * 2) / np.log(4))


def _one_warning(targets: Targets, results: list[Result]) -> FitWarning | None:
    """Of the class that all the fits' warnings share. It quotes the first for each status."""
    by_status = defaultdict(list)
    for name, (model, warning) in zip(targets.names, results, strict=True):
        if warning:
            by_status[model.status].append((name, warning))
    kinds = {type(warning) for each in by_status.values() for _, warning in each}
    messages = [
        f'{len(each)} of {len(results)} fits ended "{status}", those of the columns '
        f"{listed([name for name, _ in each])}. For {each[0][0]!r}: {each[0][1]}"
        for status, each in by_status.items()
    ]
    return (kinds.pop() if len(kinds) == 1 else FitWarning)(" ".join(messages)) if kinds else None

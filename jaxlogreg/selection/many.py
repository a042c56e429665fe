"""`fit_many`: a model for each of several targets, or weightings, of one X."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
from scipy.sparse import issparse

from jaxlogreg.data.meter import Meter
from jaxlogreg.fitting.fit import fit_quietly
from jaxlogreg.fitting.interrupts import interruptible
from jaxlogreg.fitting.model import Model
from jaxlogreg.fitting.options import Options
from jaxlogreg.inputs.checks import as_array, read_weights, require_same_index
from jaxlogreg.inputs.class_order import declared_orders, mention_order
from jaxlogreg.inputs.encoder import of_kept
from jaxlogreg.inputs.frames import as_frame
from jaxlogreg.inputs.problem import Problem, naming_target, read_problem
from jaxlogreg.quoting import listed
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
    model has its own classes, status and gap. A stream's chunks are (X, Y[, weights[, offset]]),
    and it is read for each fit in turn.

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
        targets = _Targets(*_parts(next(iter(X()), None))[1:3])
        results = [_fit_stream(X, targets, j, options | reading) for j in range(targets.count)]
    else:
        require_same_index(X=X, Y=Y, sample_weight=sample_weight, offset=offset)
        with interruptible():
            targets = _Targets(Y, sample_weight)
            problems = _problems(X, targets, offset, class_weight, reading)
            fits = (Fit(problem, given, _likeness(problem)) for problem in problems)
            results = [result for batch in in_batches(fits) for result in _fit_batch(batch)]
    if warning := _one_warning(targets, results):
        warn(warning)
    return [model for model, _ in results]


class _Columns:
    """An array or a frame, a column at a time, so that it is never converted as a whole."""

    def __init__(self, name: str, values: Any) -> None:
        self._frame = as_frame(values)
        if self._frame is not None:
            self.names = self._frame.names
            return
        if issparse(values):
            values = values.tocsc() if values.ndim == 2 else values.toarray()
        elif (values is not None and not hasattr(values, "dtype")) or np.ndim(values) > 1:
            values = as_array(name, values)
        if values is not None and np.ndim(values) not in (1, 2):
            raise ValueError(
                f"{name} must have a row for each row of X and a column for each fit, not the "
                f"shape {np.shape(values)}."
            )
        self._values = values
        self.names = tuple(range(values.shape[1] if np.ndim(values) == 2 else 1))

    def __getitem__(self, j: int) -> Any:
        j %= len(self.names)
        if self._frame is not None:
            return self._frame.column(j).to_native()
        if issparse(self._values):
            return self._values[:, [j]].toarray().ravel()
        if np.ndim(self._values) < 2:
            return self._values
        return np.ascontiguousarray(self._values[:, j])


class _Targets:
    """Each fit's labels and weights."""

    def __init__(self, Y: Any, weights: Any = None) -> None:
        if Y is None:
            raise ValueError("Y is missing. Give a column of labels for each fit.")
        self.labels, self.weights = _Columns("Y", Y), _Columns("sample_weight", weights)
        counts = len(self.labels.names), len(self.weights.names)
        if not min(counts) or len(set(counts) - {1}) > 1:
            raise ValueError(
                f"Y has {counts[0]} columns and sample_weight has {counts[1]}. Each needs one for "
                "every fit, or a single one for all."
            )
        self.count = max(counts)
        self.names = (self.labels if counts[0] == self.count else self.weights).names

    @contextmanager
    def blaming(self, j: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"In the fit of column {self.names[j]!r}: {error}") from None


def _problems(
    X: Any, targets: _Targets, offset: Any, class_weight: Any, reading: dict[str, Any]
) -> Iterator[Problem]:
    """X is read and placed once. A frame's terms are those of the rows that any fit weights."""
    used = None
    if as_frame(X) is not None and targets.weights[0] is not None:
        used = np.zeros(len(X), bool)
        for j in range(len(targets.weights.names)):
            with targets.blaming(j):
                used |= read_weights(targets.weights[j], len(X)) > 0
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
        yield own._replace(
            rows=rows.relabelled(block.y, block.weight, len(own.classes)),
            names=whole.names,
            encoding=whole.encoding and naming_target(whole.encoding, y),
        )


def _fit_batch(batch: list[Fit]) -> list[Result]:
    """Fits share passes with those of as many classes. Each counts the passes that serve it."""
    by_classes, results = defaultdict(list), dict[int, Result]()
    for j, fit in enumerate(batch):
        by_classes[len(fit.problem.classes)].append(j)
        fit.problem.rows.meter = Meter()
    whole = batch[0].problem._replace(rows=copy(batch[0].problem.rows))
    whole.rows.meter = Meter()
    for places in by_classes.values():
        results.update(zip(places, fit_together(whole, [batch[j] for j in places]), strict=True))
    return [results[j] for j in range(len(batch))]


def _likeness(problem: Problem) -> int:
    """The curvature is about proportional to the labels' variance, here to a factor of 4."""
    shares = problem.rows.class_totals / problem.rows.class_totals.sum()
    return int(-np.log(max(1 - shares @ shares, 1e-30) * 2) / np.log(4))


def _parts(chunk: Any) -> tuple[Any, ...]:
    if not (isinstance(chunk, tuple | list) and 2 <= len(chunk) <= 4):
        raise ValueError(
            "batches() must give chunks (X, Y[, weights[, offset]]), and gave "
            f"{'none' if chunk is None else f'a {type(chunk).__name__} that is not one'}."
        )
    return tuple(chunk)


def _fit_stream(
    batches: Callable[[], Iterable[Any]], first: _Targets, j: int, options: dict[str, Any]
) -> Result:
    def own(chunk: Any) -> tuple[Any, ...]:
        X, Y, *others = _parts(chunk)
        targets = _Targets(Y, *others[:1])
        if targets.names != first.names:
            raise ValueError(
                f"A chunk has the columns {listed(targets.names)} to fit, but the first chunk has "
                f"{listed(first.names)}."
            )
        return X, targets.labels[j], targets.weights[j], *others[1:]

    with first.blaming(j):
        return fit_quietly(lambda: map(own, batches()), **options)


def _one_warning(targets: _Targets, results: list[Result]) -> FitWarning | None:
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

"""The user's labels as class indices."""

from collections.abc import Mapping
from decimal import Decimal
from math import floor, inf
from numbers import Real
from typing import Any

import numpy as np

from jaxlogreg.inputs.tracers import require_concrete
from jaxlogreg.maths.arrays import Array
from jaxlogreg.quoting import listed
from jaxlogreg.tables.target import Counts

MAX_CLASSES = 50_000


def find_classes(y: Array, weight: Array | None = None) -> np.ndarray:
    """The sorted labels that occur, in rows that count."""
    if y.dtype.kind in "biuf":
        low, high = y.min(), y.max()
        _refuse_missing(y, np.isfinite(low) and np.isfinite(high))
        if weight is None and _only(y, low, high):
            return np.unique([low, high])  # two classes, found without sorting
    if y.dtype.kind in "mM":
        _refuse_missing(y, not np.isnat(y).any())
    counted = y if weight is None else y[weight > 0]
    if y.dtype.kind != "O":
        return np.unique(counted)
    found = set(counted.tolist())
    _refuse_missing(y, not any(map(_is_missing, found)))
    try:
        return np.array(sorted(found), dtype=object)
    except TypeError:
        raise ValueError(
            f"y mixes kinds of label that cannot be ordered: {listed(list(found))}."
        ) from None


def check_classes(classes: np.ndarray) -> None:
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {listed(classes)}, among the rows with weight; a fit needs two."
        )
    if fractions := [label for label in classes.tolist() if _is_fraction(label)]:
        raise ValueError(
            f"y looks continuous: it holds fractions, such as {listed(fractions[:3])}, which are "
            "not class labels. If they do name classes, turn them into text or whole numbers. If "
            "they are probabilities, `fit` takes them with probabilities=True."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes)} classes, and the limit is {MAX_CLASSES}. Is it an identifier?"
        )


def refuse_counts(y: np.ndarray, weight: np.ndarray, classes: np.ndarray) -> None:
    """Successes out of trials are easily given as R takes them, with the trials as weights."""
    (counts := Counts()).add(y[weight > 0], weight[weight > 0])
    if counts.fit(classes):
        raise ValueError(
            f"y, with values such as {listed(classes[-3:])}, looks like counts of successes out of "
            "sample_weight. Give the totals as trials= instead. If they are classes, turn them "
            "into text."
        )


def encode(y: Array, classes: np.ndarray) -> np.ndarray:
    """Each label's index in `classes`; any index for a label that is not there."""
    if classes.dtype.kind == "O" and y.dtype.kind in "iuf":
        y = y.astype(object)  # Python compares huge integers with floats exactly
    if len(classes) == 2:
        return np.asarray(y == classes[1])
    if y.dtype.kind == "O":
        index = {label: k for k, label in enumerate(classes)}
        return np.fromiter((index.get(label, 0) for label in y), np.int32, len(y))
    order = np.argsort(classes).astype(np.int32)
    return order.take(np.searchsorted(classes[order], y), mode="clip")


class WithSpares(dict[Any, Any]):
    """Weights by label that may name other labels too, as long as they name every class."""


def class_weights(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """A weight for each class, given the total weight that each has so far."""
    require_concrete("class_weight", class_weight)
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / (len(classes) * totals)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f'class_weight must be "balanced" or a dict by label, not {class_weight!r}.'
        )
    labels = classes.tolist()
    excused = isinstance(class_weight, WithSpares) and all(k in class_weight for k in labels)
    known = set(labels)
    if not excused and (unknown := [label for label in class_weight if label not in known]):
        raise ValueError(
            f"class_weight names {listed(unknown)}, but y's classes are {listed(labels)}."
        )
    weights = np.array([class_weight.get(label, 1) for label in labels], np.float64)
    if not ((weights > 0) & (weights < np.inf)).all():
        raise ValueError(f"class_weight must be positive and finite, not {class_weight!r}.")
    return weights


def _only(y: Array, low: Any, high: Any) -> bool:
    if y.dtype.kind != "f" and int(high) - int(low) <= 1:
        return True
    return bool(np.count_nonzero(y == low) + np.count_nonzero(y == high) >= len(y))


def _is_fraction(label: Any) -> bool:
    return isinstance(label, Real | Decimal) and (abs(label) == inf or label != floor(label))


def _is_missing(label: Any) -> bool:
    same = label == label  # NaN is not, and pandas's NA does not know
    return label is None or not isinstance(same, bool | np.bool_) or not same


def _refuse_missing(y: Array, all_present: bool) -> None:
    if not all_present:
        row = int(
            np.argmax(
                [_is_missing(label) for label in y] if y.dtype.kind == "O" else ~np.isfinite(y)
            )
        )
        raise ValueError(
            f"y holds {y[row]} in row {row} (rows count from 0). Drop rows that have no label."
        )

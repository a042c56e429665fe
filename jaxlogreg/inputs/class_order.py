"""The order of the classes: sorted, unless y is an ordered categorical."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np

from jaxlogreg.inputs.frames import as_frame, to_numpy
from jaxlogreg.quoting import listed
from jaxlogreg.warnings import warn


def declared_orders(y: Any) -> list[np.ndarray]:
    """The categories of an ordered categorical, for each of its Arrow chunks; else nothing."""
    if (frame := as_frame(y)) is not None and len(frame.names) == 1:
        y = frame.column(0).to_native()
    dtype: Any = getattr(y, "dtype", None)
    if hasattr(dtype, "categories"):
        ordered = getattr(dtype, "ordered", type(dtype).__name__ == "Enum")  # pandas, or Polars
        return [to_numpy(dtype.categories)] if ordered else []
    if hasattr(dtype, "pyarrow_dtype"):
        y = getattr(y, "array", y).__arrow_array__()
    if getattr(getattr(y, "type", None), "ordered", False):
        return [to_numpy(chunk.dictionary) for chunk in getattr(y, "chunks", [y])]
    return []


def arranged(classes: np.ndarray, orders: Iterable[np.ndarray]) -> np.ndarray:
    """Sorted classes, put in an order that agrees with each of `orders`, which may lack some."""
    if not (orders := list(orders)):
        return classes
    index = {label: k for k, label in enumerate(classes.tolist())}
    chains = ([index[label] for label in order.tolist() if label in index] for order in orders)
    pairs = sorted({pair for chain in chains for pair in pairwise(chain)})
    if all(first < second for first, second in pairs):
        return classes
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(index.values(), ()))
    for first, second in pairs:
        sorter.add(second, first)
    try:
        return classes[list(sorter.static_order())]
    except CycleError as error:
        raise ValueError(
            "y is an ordered categorical, but its parts disagree on the order of "
            f"{listed(classes[sorted(set(error.args[1]))])}. Give them all the same categories."
        ) from None


def mention_order(classes: np.ndarray) -> None:
    """Tell a user who may expect sorted classes, as scikit-learn has them, that these are not."""
    if (classes[:-1] < classes[1:]).all():
        return
    positive = f", so {listed(classes[1:])} is the positive class" * (len(classes) == 2)
    message = (
        "y is an ordered categorical, and its classes keep that order, not the sorted one: "
        f"{listed(classes)}{positive}. To have them sorted, pass numpy.asarray(y)."
    )
    warn(UserWarning(message))

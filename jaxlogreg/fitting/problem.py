"""The user's data, checked once and made ready for any solver."""

from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.data.placement import place
from jaxlogreg.data.resident import class_totals
from jaxlogreg.data.rows import Rows
from jaxlogreg.fitting import labels
from jaxlogreg.fitting.features import Names, read_features
from jaxlogreg.fitting.inputs import per_row, read_numbers, require_same_index
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block


class Problem(NamedTuple):
    rows: Rows
    classes: Array
    names: Names
    has_offset: bool
    has_weights: bool
    weight_unit: float = 1.0  # the rows hold each weight, times its class weight, divided by this
    class_weights: Array = None


def read_problem(
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    class_weight: Any,
    *,
    compiled: bool,
    devices: Any,
) -> Problem:
    """Check everything but X's entries, which the first pass checks for free."""
    require_same_index(X=X, y=y, sample_weight=sample_weight, offset=offset)
    X, names = read_features(X)
    if not (n := X.shape[0]):
        raise ValueError("X has no rows.")
    y = per_row("y", y, (n,))
    weight = read_numbers("sample_weight", sample_weight, (n,), least=0)
    if weight is not None and not weight.any():
        raise ValueError("sample_weight is zero for every row.")
    classes = labels.find_classes(y, weight)
    labels.check_classes(classes)
    offset = read_numbers("offset", offset, (n,) if len(classes) == 2 else (n, len(classes)))
    block = Block(X, labels.encode(y, classes), weight, offset)
    by_class = None
    if class_weight is not None:
        by_class = labels.class_weights(class_weight, classes, class_totals(block, len(classes)))
        weight = by_class[block.y.astype(np.intp)] * (1 if weight is None else weight)
    unit = 1.0 if weight is None else float(weight.max())
    if weight is not None:  # only their ratios matter, and float32 must be able to hold them
        block = block._replace(weight=weight / unit)
    rows = place(block, len(classes), compiled=compiled, devices=devices)
    return Problem(
        rows, classes, names, offset is not None, sample_weight is not None, unit, by_class
    )

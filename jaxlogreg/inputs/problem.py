"""The user's data, checked once and made ready for any solver."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.data.compiled import compute
from jaxlogreg.data.placement import place
from jaxlogreg.data.resident import class_totals, of_class
from jaxlogreg.data.rows import Rows
from jaxlogreg.inputs import labels
from jaxlogreg.inputs.checks import per_row, read_numbers, read_weights, require_same_index
from jaxlogreg.inputs.class_order import arranged, declared_orders
from jaxlogreg.inputs.columns import ColumnScan, needs_encoding
from jaxlogreg.inputs.encoder import of_kept
from jaxlogreg.inputs.features import read_features
from jaxlogreg.inputs.fractions import read_fractions
from jaxlogreg.inputs.frames import Names, as_frame
from jaxlogreg.inputs.idle_card import mention_idle_card
from jaxlogreg.inputs.on_device import read_targets
from jaxlogreg.maths.arrays import Array, Matrix
from jaxlogreg.maths.sums import Block
from jaxlogreg.tables.encoding import Encoding
from jaxlogreg.tables.levels import Category
from jaxlogreg.tables.numbers import MissingNumbers
from jaxlogreg.tables.target import Target


class Problem(NamedTuple):
    rows: Rows
    classes: np.ndarray
    names: Names
    has_offset: bool
    has_weights: bool
    weight_unit: float = 1.0  # the rows hold each weight, times its class weight, divided by this
    class_weights: np.ndarray | None = None
    encoding: Encoding | None = None  # how a frame's columns gave the terms, which are `names`
    kept: np.ndarray | None = None  # which of the user's rows these are, if some were dropped

    def saved_encoding(self) -> dict[str, Any] | None:
        """As a `Model` holds it."""
        if self.encoding is None:
            return None
        return self.encoding.with_classes(self.classes.tolist()).to_json()


def read_problem(
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    class_weight: Any,
    *,
    compiled: bool,
    devices: Any,
    order: np.ndarray | None = None,
    missing_numbers: MissingNumbers = "error",
    probabilities: bool = False,
    trials: Any = None,
) -> Problem:
    """Check everything but X's entries, which the first pass checks for free."""
    require_same_index(X=X, y=y, sample_weight=sample_weight, offset=offset, trials=trials)
    orders = declared_orders(y) if order is None else [order]
    encoding = kept = None
    X = X if (frame := as_frame(X)) is None else frame
    if (frame := needs_encoding(X, missing_numbers)) is None:
        X, names = read_features(X)
    else:
        (scan := ColumnScan(frame, missing_numbers)).add(frame, sample_weight)
        encoder, drop = scan.encoder(), missing_numbers == "drop"
        encoding, names = naming_target(encoder.encoding, y, trials), encoder.terms
        (X, y, sample_weight, offset), kept = encoder.rows(
            frame, y, sample_weight, offset, drop=drop
        )
    if not X.shape[0]:
        raise ValueError("X has no rows.")
    targets: tuple[Block, np.ndarray, np.ndarray] | None
    if probabilities or trials is not None:
        trials = of_kept("trials", trials, kept) if np.ndim(trials) else trials
        targets = read_fractions(X, y, sample_weight, offset, trials)
    else:
        targets = read_targets(X, y, sample_weight, offset)
        if targets is None or arranged(targets[1], orders) is not targets[1]:
            targets = _read_on_host(X, y, sample_weight, offset, orders)
    block, classes, totals = targets
    by_class, unit = None, 1.0
    if class_weight is not None:
        by_class = labels.class_weights(class_weight, classes, totals)
        totals = totals * by_class
    if block.weight is not None or by_class is not None:
        weight, largest = compute(_final_weights, block.y, block.weight, by_class)
        block, unit = block._replace(weight=weight), float(largest)
    rows = place(block, len(classes), compiled=compiled, devices=devices)
    rows.class_totals = totals / unit
    if not rows.accelerated and devices is None:
        mention_idle_card(X)
    has_offset, has_weights = offset is not None, sample_weight is not None
    return Problem(rows, classes, names, has_offset, has_weights, unit, by_class, encoding, kept)


def naming_target(encoding: Encoding, y: Any, trials: Any = None) -> Encoding:
    """So that the command line finds the labels in a file."""
    name = getattr(y, "name", None)
    if not isinstance(name, str) or encoding.width:
        return encoding
    totals = column if isinstance(column := getattr(trials, "name", None), str) else None
    return replace(encoding, target=Target(Category(name, ()), ()), trials=totals)


def _read_on_host(
    X: Matrix, y: Any, weight: Any, offset: Any, orders: list[np.ndarray]
) -> tuple[Block, np.ndarray, np.ndarray]:
    n = X.shape[0]
    y = per_row("y", y, (n,))
    weight = read_weights(weight, n)
    classes = labels.find_classes(y, weight)
    labels.check_classes(classes)
    classes = arranged(classes, orders)
    offset = read_numbers("offset", offset, (n,) if len(classes) == 2 else (n, len(classes)))
    block = Block(X, labels.encode(y, classes), weight, offset)
    return block, classes, class_totals(block, len(classes))


def _final_weights(y: Array, weight: Any, by_class: Array | None) -> tuple[Array, Array]:
    """Only their ratios matter, and float32 must be able to hold them: so the largest is 1."""
    if by_class is not None:
        weight = of_class(by_class, y) * (1 if weight is None else weight)
    return weight / weight.max(), weight.max()

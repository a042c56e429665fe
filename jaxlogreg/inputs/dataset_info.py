"""What is known of a data set's parts, chunks or processes, and of the whole that they make."""

from collections.abc import Iterable
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from jaxlogreg.data.layout import Layout
from jaxlogreg.data.resident import class_totals
from jaxlogreg.data.rows import Rows
from jaxlogreg.inputs import labels
from jaxlogreg.inputs.checks import may_be_rounded
from jaxlogreg.inputs.class_order import arranged
from jaxlogreg.inputs.fractions import require_every_class
from jaxlogreg.inputs.frames import Names
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block
from jaxlogreg.quoting import listed


class Form(NamedTuple):
    """What every part must have."""

    width: int
    weighted: bool
    offsets: int  # for each row
    classes: int  # if y holds the probabilities of more than two; else 2

    @classmethod
    def of(cls, block: Block) -> "Form":
        offsets = 0 if block.offset is None else block.offset[0].size
        classes = block.y.shape[1] if block.y.ndim == 2 else 2
        return cls(block.X.shape[1], block.weight is not None, offsets, classes)

    def require_width(self, width: int, source: str) -> None:
        if width != self.width:
            raise ValueError(f"X has {width} columns, but {source} has {self.width}.")

    def require_same(self, other: "Form", source: str) -> None:
        self.require_width(other.width, source)
        if other.weighted != self.weighted:
            has = "has weights, but these rows have none" if self.weighted else "has no weights"
            raise ValueError(f"{source} {has}. Give weights for all rows, or for none.")
        if other.classes != self.classes:
            raise ValueError(
                f"y has probabilities of {other.classes} classes, but {source} has {self.classes}."
            )
        if other.offsets != self.offsets:
            raise ValueError(
                f"there are {other.offsets} offsets for each row, but {source} has {self.offsets}."
            )


class DatasetInfo(NamedTuple):
    """Of at least one row."""

    layout: Layout
    form: Form
    classes: np.ndarray
    totals: np.ndarray  # the summed weight of each class
    heaviest: float  # weight

    @classmethod
    def of(cls, block: Block, *, probabilities: bool = False) -> tuple["DatasetInfo", np.ndarray]:
        """With the rows' indices in its classes, or else their probabilities."""
        layout, form = Layout.of(block.X), Form.of(block)
        heaviest = 1.0 if block.weight is None else float(block.weight.max())
        if probabilities:
            totals = class_totals(block, form.classes)[: form.classes if heaviest else 0]
            return cls(layout, form, np.arange(len(totals)), totals, heaviest), np.asarray(block.y)
        classes = labels.find_classes(block.y, block.weight)
        _check_so_far(classes)
        y, totals = np.zeros(len(block.y), bool), np.zeros(0)
        if len(classes):
            y = labels.encode(block.y, classes) if len(classes) > 1 else y
            totals = class_totals(block._replace(y=y), max(len(classes), 2))[: len(classes)]
        return cls(layout, form, classes, totals, heaviest), y

    def followed_by(self, other: "DatasetInfo") -> "DatasetInfo":
        classes = _union(self.classes, other.classes)
        totals = self.totals_among(classes) + other.totals_among(classes)
        layout, heaviest = self.layout.followed_by(other.layout), max(self.heaviest, other.heaviest)
        return DatasetInfo(layout, self.form, classes, totals, heaviest)

    def arranged(self, orders: Iterable[np.ndarray]) -> "DatasetInfo":
        """With its classes, which were sorted so far, in the order that the parts declared."""
        classes = arranged(self.classes, orders)
        return self._replace(classes=classes, totals=self.totals_among(classes))

    def places_among(self, classes: np.ndarray) -> np.ndarray:
        """The index of each of its classes among more, or among the same in another order."""
        if not self._differs_from(classes):
            return np.arange(len(self.classes))
        return labels.encode(self.classes, classes).astype(np.intp)

    def renumbered(self, y: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Indices in its classes as indices among more, in the dtype that `encode` gives."""
        if y.dtype.kind == "f":  # probabilities
            return y
        if self._differs_from(classes):
            y = self.places_among(classes)[y.astype(np.intp)]
        return y.astype(bool if len(classes) <= 2 else np.int32, copy=False)

    def totals_among(self, classes: np.ndarray) -> np.ndarray:
        totals = np.zeros(len(classes))
        totals[self.places_among(classes)] = self.totals
        return totals

    def priorities(self, y: np.ndarray, weight: Array | None) -> np.ndarray:
        """Row weights, with a mean of 1, under which all its classes would weigh the same."""
        by_class = np.zeros(max(len(self.classes), 2))
        present = np.flatnonzero(self.totals)
        by_class[present] = self.layout.n / (len(present) * self.totals[present])
        if y.dtype.kind != "f":
            balanced = by_class[y.astype(np.intp)]
        elif len(present):
            balanced = (y if y.ndim == 2 else np.c_[1 - y, y]) @ by_class
        else:
            return np.zeros(len(y))
        return balanced if weight is None else balanced * np.asarray(weight)

    def check(self) -> None:
        """Refuse what no further part can mend."""
        if not (count := len(self.classes)):
            raise ValueError("The weight is zero for every row.")
        labels.check_classes(self.classes)
        require_every_class(self.totals)
        if self.form.offsets not in (0, wanted := 1 if count == 2 else count):
            raise ValueError(
                f"y has {count} classes, so each row's offset must hold {wanted} "
                f"number{'s' * (wanted > 1)}, not {self.form.offsets}."
            )

    def factors(self, class_weight: Any) -> np.ndarray | None:
        """What each class's weights are multiplied by; None if there are no weights at all."""
        by_class, unit = self._weighing(class_weight)
        if by_class is None:
            return np.full(len(self.classes), 1 / unit) if self.form.weighted else None
        return by_class / unit

    def problem(self, rows: Rows, names: Names, class_weight: Any) -> Problem:
        by_class, unit = self._weighing(class_weight)
        has_offset, has_weights = self.form.offsets > 0, self.form.weighted
        return Problem(rows, self.classes, names, has_offset, has_weights, unit, by_class)

    def _differs_from(self, classes: np.ndarray) -> bool:
        return len(self.classes) > 0 and self.classes.tolist() != classes.tolist()

    def _weighing(self, class_weight: Any) -> tuple[np.ndarray | None, float]:
        """The class weights; and a unit that brings all weights within float32's range."""
        if class_weight is None:
            return None, self.heaviest
        by_class = labels.class_weights(class_weight, self.classes, self.totals)
        return by_class, self.heaviest * float(by_class.max())


def label_keys(classes: np.ndarray) -> np.ndarray:
    """A uint32 for each label, the same whichever dtype and company it comes in."""
    texts = map(_spelt, classes.tolist())
    return np.array([crc32(text.encode(errors="replace")) for text in texts], np.uint32)


def _spelt(label: Any) -> str:
    """Numbers are spelt as floats, so that 1 and 1.0 agree, unless that would round them."""
    with suppress(OverflowError):
        if isinstance(label, Real) and label + 0.0 == label:
            return repr(label + 0.0)
    return str(label)


def _union(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    if not (len(old) and len(new)):
        return old if len(old) else new
    if old.dtype == new.dtype and np.array_equal(old, new):
        return old
    kinds = {"f" if each.dtype.kind in "biuf" else each.dtype.kind for each in (old, new)}
    if len(kinds - {"O"}) > 1:  # NumPy would turn numbers into text
        raise ValueError(f"y has labels such as {listed(new[:3])} beside {listed(old[:3])}.")
    both = np.concatenate([old, new])
    if old.dtype != new.dtype and may_be_rounded(both):
        both = np.concatenate([old, new], dtype=object)
    classes = labels.find_classes(both)
    _check_so_far(classes)
    return classes


def _check_so_far(classes: np.ndarray) -> None:
    """A continuous target is refused before its values fill the memory."""
    if len(classes) > 2:
        labels.check_classes(classes)

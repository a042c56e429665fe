"""How a table's columns become a model's terms. It is saved with the model, as JSON.

Every later release must read what this one writes: see docs/saved-models.md. So a key is never
renamed and never changes its meaning, a new one needs a default, and `VERSION` rises when an older
reader that ignored the addition would predict wrongly.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from jaxlogreg.quoting import listed
from jaxlogreg.tables.levels import Category, text_of
from jaxlogreg.tables.spelling import Spelling
from jaxlogreg.tables.target import Target

VERSION = 1
Column = str | Category  # a column of numbers is just its name


@dataclass(frozen=True, kw_only=True)
class Encoding:
    columns: tuple[Column, ...] = ()
    indices: tuple[tuple[int, int], ...] | None = None  # for LIBSVM: first and last of each run
    target: Target = field(default=Target(Category("", ()), ()))
    weight: str | None = None
    offset: str | None = None
    trials: str | None = None  # if the target counts successes
    width: int | None = None  # of the file, if its columns went by position
    spelling: Spelling = field(default_factory=Spelling)
    units: Mapping[str, str] = field(default_factory=dict)  # of money and percentages, by column
    fills: Mapping[str, float] = field(default_factory=dict)  # for missing numbers, by column

    @property
    def categories(self) -> list[Category]:
        return [column for column in self.columns if isinstance(column, Category)]

    @property
    def numbers(self) -> list[str]:
        return [column for column in self.columns if isinstance(column, str)]

    def with_indicators(self) -> list[Column]:
        """The columns, with each filled one followed by the category that says where it was."""
        columns: list[Column] = []
        for column in self.columns:
            columns.append(column)
            if isinstance(column, str) and column in self.fills:
                columns.append(Category(column, ("(present)", None)))
        return columns

    def sizes(self) -> np.ndarray:
        """How many terms each of `with_indicators` gives. A category's first level has none."""
        columns = self.with_indicators()
        return np.array([1 if isinstance(c, str) else len(c.levels) - 1 for c in columns], int)

    def names_by_position(self, count: int) -> list[str] | None:
        """For a table laid out as the fit's file without a header, with or without the target."""
        names = [f"column{j + 1}" for j in range(self.width or 0)]
        if count < len(names):
            names = [name for name in names if name != self.target.labels.name]
        return names if count == len(names) else None

    def with_classes(self, classes: Sequence[Any]) -> Self:
        """With the labels of a fit in Python as its target."""
        texts = tuple(map(text_of, classes))
        numeric = all(type(label) in (int, float) for label in classes)
        labels = Category(self.target.labels.name, texts, numeric, is_target=True)
        target = Target(labels, tuple(range(len(texts))))
        return replace(self, target=target, spelling=self.spelling.keeping(texts))

    def libsvm_indices(self) -> np.ndarray:
        return np.concatenate([np.arange(first, last + 1) for first, last in self.indices or ()])

    def terms(self) -> list[str]:
        """A name for each coefficient."""
        if self.indices is not None:
            return list(map(str, self.libsvm_indices().tolist()))
        terms = []
        for column in self.with_indicators():
            terms += [column] if isinstance(column, str) else column.terms()[1:]
        if len(set(terms)) < len(terms):
            repeated = [term for term, count in Counter(terms).items() if count > 1]
            raise ValueError(f"Two columns give a term named {listed(repeated)}. Rename one.")
        return terms

    def to_json(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "columns": [_column_to_json(column) for column in self.with_indicators()],
            "indices": self.indices and [list(run) for run in self.indices],
            "target": _column_to_json(self.target.labels) | {"classes": [*self.target.class_of]},
            "weight": self.weight,
            "offset": self.offset,
            "trials": self.trials,
            "width": self.width,
            "missing": list(self.spelling.missing),
            "keep_case": self.spelling.keep_case,
            "units": dict(self.units),
            "fills": dict(self.fills),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any], terms: int, classes: int) -> Self:
        """Read an encoding, and check it against the size of its model."""
        version = saved.get("version")
        if isinstance(version, int) and version > VERSION:
            raise ValueError(
                f"The model's encoding is of version {version}, and this release reads up to "
                f"{VERSION}. Upgrade jaxlogreg."
            )
        try:
            labels, runs = _column_from_json(saved["target"]), saved["indices"]
            if not isinstance(labels, Category):
                raise ValueError("the target has no labels")
            fills = {name: float(value) for name, value in dict(saved.get("fills", {})).items()}
            columns = map(_column_from_json, saved["columns"])
            encoding = cls(
                columns=tuple(c for c in columns if isinstance(c, str) or c.name not in fills),
                indices=runs and tuple((int(first), int(last)) for first, last in runs),
                target=Target(replace(labels, is_target=True), tuple(saved["target"]["classes"])),
                weight=saved["weight"],
                offset=saved["offset"],
                trials=saved.get("trials"),
                width=saved["width"],
                spelling=Spelling(tuple(saved["missing"]), saved["keep_case"]),
                units=dict(saved.get("units", {})),
                fills=fills,
            )
            size = sum(last - first + 1 for first, last in runs or ()) + encoding.sizes().sum()
            if size != terms or set(encoding.target.class_of) != set(range(classes)):
                raise ValueError("it does not match the coefficients")
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"The model's encoding is damaged ({error!r:.200}).") from None
        return encoding


def name_of(column: Column) -> str:
    return column if isinstance(column, str) else column.name


def runs_of(indices: Sequence[int] | np.ndarray) -> tuple[tuple[int, int], ...]:
    """Sorted indices as runs of consecutive ones."""
    indices = np.asarray(indices)
    breaks = np.flatnonzero(np.diff(indices) > 1)
    firsts, lasts = indices[np.append(0, breaks + 1)], indices[np.append(breaks, -1)]
    return tuple(zip(firsts.tolist(), lasts.tolist(), strict=True))


def _column_to_json(column: Column) -> dict[str, Any]:
    if isinstance(column, str):
        return {"name": column, "type": "number"}
    kind = "codes" if column.numeric else "text"
    return {"name": column.name, "type": kind, "levels": list(column.levels)}


def _column_from_json(saved: dict[str, Any]) -> Column:
    if saved["type"] == "number":
        return str(saved["name"])
    numeric = {"codes": True, "text": False}[saved["type"]]
    return Category(saved["name"], tuple(saved["levels"]), numeric)

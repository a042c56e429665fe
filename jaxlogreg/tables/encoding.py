"""How a file's columns become a model's terms. It is saved with the model, as JSON.

Every later release must read what this one writes: see docs/command-line.md. So a key is never
renamed and never changes its meaning, a new one needs a default, and `VERSION` rises when an older
reader that ignored the addition would predict wrongly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from jaxlogreg.tables.levels import Category
from jaxlogreg.tables.spelling import Spelling
from jaxlogreg.tables.target import Target

VERSION = 1
Column = str | Category  # a column of numbers is just its name


@dataclass(frozen=True, kw_only=True)
class Encoding:
    columns: tuple[Column, ...] = ()
    indices: tuple[tuple[int, int], ...] | None = None  # for LIBSVM: first and last of each run
    target: Target
    weight: str | None = None
    offset: str | None = None
    width: int | None = None  # of the file, if its columns went by position
    spelling: Spelling = field(default_factory=Spelling)
    units: Mapping[str, str] = field(default_factory=dict)  # of money and percentages, by column

    @property
    def categories(self) -> list[Category]:
        return [column for column in self.columns if isinstance(column, Category)]

    @property
    def numbers(self) -> list[str]:
        return [column for column in self.columns if isinstance(column, str)]

    def sizes(self) -> np.ndarray:
        """How many terms each column gives. A category's first level has none."""
        return np.array([1 if isinstance(c, str) else len(c.levels) - 1 for c in self.columns], int)

    def libsvm_indices(self) -> np.ndarray:
        return np.concatenate([np.arange(first, last + 1) for first, last in self.indices or ()])

    def terms(self) -> list[str]:
        """A name for each coefficient."""
        if self.indices is not None:
            return list(map(str, self.libsvm_indices().tolist()))
        terms = []
        for column in self.columns:
            if isinstance(column, str):
                terms.append(column)
            else:
                terms += [f"{column.name}={level or '(missing)'}" for level in column.levels[1:]]
        return terms

    def to_json(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "columns": [_column_to_json(column) for column in self.columns],
            "indices": self.indices and [list(run) for run in self.indices],
            "target": _column_to_json(self.target.labels) | {"classes": [*self.target.class_of]},
            "weight": self.weight,
            "offset": self.offset,
            "width": self.width,
            "missing": list(self.spelling.missing),
            "keep_case": self.spelling.keep_case,
            "units": dict(self.units),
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
            encoding = cls(
                columns=tuple(map(_column_from_json, saved["columns"])),
                indices=runs and tuple((int(first), int(last)) for first, last in runs),
                target=Target(replace(labels, is_target=True), tuple(saved["target"]["classes"])),
                weight=saved["weight"],
                offset=saved["offset"],
                width=saved["width"],
                spelling=Spelling(tuple(saved["missing"]), saved["keep_case"]),
                units=dict(saved.get("units", {})),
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

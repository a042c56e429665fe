"""Columns of numbers. A cell that is neither a number nor missing is an error."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from jaxlogreg.quoting import quoted
from jaxlogreg.tables.source import Chunk
from jaxlogreg.tables.spelling import is_amount
from jaxlogreg.tables.units import PERCENT

MissingNumbers = Literal["error", "drop", "indicator"]


class Means:
    """Of each column's numbers, to stand in for those that are missing."""

    def __init__(self) -> None:
        self._totals: dict[str, np.ndarray] = {}  # the sum, and the count

    def add(self, names: Sequence[str], numbers: np.ndarray) -> None:
        totals = np.nansum(numbers, 0, np.float64), np.count_nonzero(~np.isnan(numbers), 0)
        for name, total in zip(names, np.transpose(totals), strict=True):
            self._totals[name] = self._totals.get(name, 0) + total

    def fills(self, rows: int) -> dict[str, float]:
        """For the columns that have fewer numbers than there are rows."""
        return {
            name: float(total / max(count, 1))
            for name, (total, count) in self._totals.items()
            if count < rows
        }


class NumberReader:
    """It holds each column to one unit, through all the files of a fit and of its predictions.

    A plain number may stand among money. Among percentages 5 could be 5% or 500%, so it may not.
    """

    def __init__(self, units: Mapping[str, str]) -> None:
        self.units = dict(units)  # by name, of the columns seen so far; "" for plain numbers

    def read(self, chunk: Chunk, columns: Sequence[int], names: Sequence[str]) -> np.ndarray:
        """Shape (rows, columns): finite, or NaN where a value is missing."""
        if not columns:
            return np.empty((chunk.size, 0))
        numbers = self._plain(chunk, columns, names)
        if numbers is None:
            pairs = zip(columns, names, strict=True)
            numbers = np.stack([self._one_column(chunk, j, name) for j, name in pairs]).T
        if codes := chunk.table.spelling.missing_numbers:
            numbers = np.where(np.isin(numbers, np.array(codes, numbers.dtype)), np.nan, numbers)
        if (infinite := np.isinf(numbers)).any():
            row, k = np.argwhere(infinite)[0].tolist()
            texts = chunk.texts(columns[k])
            raise ValueError(
                f"{chunk.cell(row, columns[k])}: {quoted(texts.spellings[texts.of_row[row]])} is "
                "not a finite number. Mend it, or name it with --missing."
            )
        return numbers

    def read_extras(self, chunk: Chunk, columns: Mapping[str, int]) -> dict[str, np.ndarray]:
        """The columns of the "weight", "offset", "successes" and "trials", where there are such."""
        extras = {
            role: self.read(chunk, [j], [chunk.table.names[j]])[:, 0] for role, j in columns.items()
        }
        if "weight" in extras and (negative := extras["weight"] < 0).any():
            row = int(np.argmax(negative))
            raise ValueError(
                f"{chunk.cell(row, columns['weight'])}: the weight {extras['weight'][row]:g} is "
                "negative."
            )
        if "trials" in extras:
            _require_counts(chunk, columns, extras)
        return extras

    def _plain(
        self, chunk: Chunk, columns: Sequence[int], names: Sequence[str]
    ) -> np.ndarray | None:
        if PERCENT in map(self.units.get, names):
            return None
        if (numbers := chunk.quick_numbers(columns)) is not None:
            for name in names:
                self.units.setdefault(name, "")
        return numbers

    def _one_column(self, chunk: Chunk, column: int, name: str) -> np.ndarray:
        if (numbers := self._plain(chunk, [column], [name])) is not None:
            return numbers[:, 0]
        table, texts = chunk.table, chunk.texts(column)
        values, units = zip(
            *(table.spelling.amount(text, table.mark) for text in texts.spellings), strict=True
        )
        if None in values:
            stray = values.index(None)
            cell = chunk.cell(texts.first_row(stray), column)
            raise not_a_number(cell, texts.spellings[stray], table.mark)
        numbers = np.array(values, float)
        telling = {k: unit for k, unit in enumerate(units) if unit or abs(numbers[k]) > 0}
        for unit, _ in Counter(telling.values()).most_common():
            known = self.units.setdefault(name, unit)
            if unit != known and (PERCENT in (unit, known) or (unit and known)):
                stray = next(k for k in telling if telling[k] == unit)
                raise ValueError(
                    f"{chunk.cell(texts.first_row(stray), column)}: "
                    f"{quoted(texts.spellings[stray])} is {_described(unit)}, where the column's "
                    f"other values, here or in the fit, are {_described(known)}. Use one unit."
                )
            self.units[name] = known or unit
        return numbers[texts.of_row]


def _require_counts(
    chunk: Chunk, columns: Mapping[str, int], extras: Mapping[str, np.ndarray]
) -> None:
    for role in ("trials", "successes"):
        counts = extras[role]
        for wrong, cause in (
            ((counts < 0) | (counts % 1 > 0), f"is not a count of {role}"),
            (counts > extras["trials"], "is more successes than the row has trials"),
        ):
            for row in np.flatnonzero(wrong)[:1].tolist():
                raise ValueError(f"{chunk.cell(row, columns[role])}: {counts[row]:.12g} {cause}.")


def not_a_number(cell: str, text: str, mark: str) -> ValueError:
    if not is_amount(text):
        return ValueError(
            f"{cell}: {quoted(text)} is not a plain number, in a column of numbers. Mend it, name "
            "it with --missing, or give the column to --categorical or --ignore."
        )
    cause = (
        f"does not suit the file's decimal mark, {mark!r}"
        if mark in (".", ",")
        else "could be a fraction or thousands"
    )
    return ValueError(f"{cell}: {quoted(text)} {cause}. Give --decimal . or --decimal ,")


def _described(unit: str) -> str:
    return f"in {quoted(unit)}" if unit else "without a unit"

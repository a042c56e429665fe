"""Finding the encoding of a frame, or of a stream of frames. No column is left out unasked."""

from collections import Counter, defaultdict
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from jaxlogreg.inputs.checks import read_numbers
from jaxlogreg.inputs.encoder import Encoder, numbers_in
from jaxlogreg.inputs.frames import Frame, as_frame
from jaxlogreg.quoting import counted, listed, quoted
from jaxlogreg.tables.encoding import Column, Encoding
from jaxlogreg.tables.kinds import MANY, identifies_rows, kind_of
from jaxlogreg.tables.levels import MAX_LEVELS, Category
from jaxlogreg.tables.numbers import Means, MissingNumbers
from jaxlogreg.tables.spelling import Spelling, is_numeral
from jaxlogreg.warnings import warn

_JUDGED = 200  # distinct values are enough to tell dates and amounts from levels
_DATES = "Turn it into numbers, such as days since a date, or into a categorical; or drop it."


def needs_encoding(X: Any, missing_numbers: MissingNumbers) -> Frame | None:
    """X as a frame, unless it is a matrix as it stands."""
    if missing_numbers not in ("error", "drop", "indicator"):
        raise ValueError(
            f'missing_numbers must be "error", "drop" or "indicator", not {missing_numbers!r}.'
        )
    frame = as_frame(X)
    if missing_numbers == "error":
        return frame if frame is not None and set(frame.kinds) - {"number"} else None
    if frame is None:
        raise ValueError(f"missing_numbers is for frames, and X is a {type(X).__name__}.")
    return frame


class ColumnScan:
    """Counts the levels and the missing numbers in the rows that a fit will use."""

    def __init__(self, first: Frame, missing_numbers: MissingNumbers) -> None:
        self._names, self._kinds, self._missing_numbers = first.names, first.kinds, missing_numbers
        self._counts: dict[int, Counter[str]] = defaultdict(Counter)
        self._numbers = [j for j, kind in enumerate(first.kinds) if kind == "number"]
        self._codes = set()  # the categoricals whose levels are numbers
        self._means, self._rows = Means(), 0
        for j, kind in enumerate(first.kinds):
            if kind == "date":
                raise ValueError(f"{first.described(j)}. {_DATES}")
            if kind == "levels" and all(map(_is_number, first.factorized(j)[0])):
                self._codes.add(j)

    def add(self, frame: Frame, weight: Any = None) -> None:
        if len(frame.names) != len(self._names):
            raise ValueError(
                f"X has {len(frame.names)} columns, but the first chunk has {len(self._names)}."
            )
        frame = frame.matched(self._names)
        weight = read_numbers("sample_weight", weight, (len(frame),), least=0)
        used = np.ones(len(frame), bool) if weight is None else weight > 0
        if self._missing_numbers == "drop":
            used &= ~np.isnan(numbers_in(frame, self._numbers)).any(1)
        rows = slice(None) if used.all() else used
        self._rows += int(used.sum())
        if self._missing_numbers == "indicator":
            names = [str(self._names[j]) for j in self._numbers]
            self._means.add(names, numbers_in(frame, self._numbers)[rows])
        for j in (j for j, kind in enumerate(self._kinds) if kind != "number"):
            spellings, of_row = frame.texts(j)
            counts = np.bincount(of_row[rows], minlength=len(spellings)).tolist()
            for text, count in zip(spellings, counts, strict=True):
                self._counts[j][text] += count
            if len(self._counts[j]) > MAX_LEVELS:
                raise self._error(j, f"has over {MAX_LEVELS:,} levels, which is the limit.")

    def encoder(self) -> Encoder:
        if not self._rows:
            raise ValueError("X has no rows that have weight and can be used.")
        counts = {j: +each for j, each in self._counts.items()}  # without the unused levels
        words = (text for j in counts.keys() - self._codes for text in counts[j])
        spelling = Spelling().keeping(words)
        columns: list[Column] = [
            self._category(j, counts[j], spelling) if j in counts else str(name)
            for j, name in enumerate(self._names)
        ]
        by_position = self._names == tuple(range(len(columns)))
        fills = self._means.fills(self._rows)
        width = len(columns) if by_position else None
        return Encoder(
            Encoding(columns=tuple(columns), spelling=spelling, fills=fills, width=width)
        )

    def _category(self, j: int, counts: Counter[str], spelling: Spelling) -> Category:
        texts = [*counts] if self._kinds[j] == "levels" else sorted(counts)
        if self._kinds[j] == "text":
            self._require_levels(j, {text: counts[text] for text in texts if text})
        first: dict[str | None, str] = {}
        merged = []
        for text in texts:
            key = (text or None) if j in self._codes else spelling.loose_key(text)
            if first.setdefault(key, text) != text and key:
                merged.append(f"{quoted(text)} as {quoted(first[key])}")
        levels = (*(text for key, text in first.items() if key), *[None] * (None in first))
        if len(levels) < 2:
            raise self._error(j, f"has one value only, {listed(levels)}. Drop it.")
        if merged:
            more = ", and more" * (len(merged) > 3)
            warn(UserWarning(f"In column {self._names[j]!r}, read {', '.join(merged[:3])}{more}."))
        return Category(str(self._names[j]), levels, numeric=j in self._codes)

    def _require_levels(self, j: int, counts: dict[str, int]) -> None:
        """Text that was not declared a category may be dates, amounts or an identifier."""
        if not counts:
            return
        some = dict(islice(counts.items(), 0, None, len(counts) // _JUDGED + 1))
        kind, rows, example = kind_of(some), sum(counts.values()), quoted(next(iter(counts)))
        if kind == "date":
            raise self._error(j, f"holds dates or times, such as {example}. {_DATES}")
        if kind == "number" and len(counts) > MANY and not all(map(str.isdigit, counts)):
            odd = next((quoted(text) for text in counts if not is_numeral(text)), example)
            raise self._error(
                j,
                f"holds numbers as text, or mixed with it, such as {odd}. Turn it into numbers, or "
                "into a categorical if each value is a level.",
            )
        if identifies_rows(len(counts), rows):
            raise self._error(
                j,
                f"looks like an identifier: {len(counts):,} values, such as {example}, in "
                f"{counted(rows, 'row')}. Drop it, or make it a categorical if they are levels.",
            )

    def _error(self, j: int, fault: str) -> ValueError:
        return ValueError(f"Column {self._names[j]!r} of X {fault}")


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)

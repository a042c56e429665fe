"""The levels of a category: how they are gathered from files, and how cells are matched to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.quoting import quoted
from jaxlogreg.tables.source import Chunk, Table, quoted_path
from jaxlogreg.tables.spelling import Spelling, code, is_none, tidy

MAX_LEVELS = 2_000_000
TRUTHS = [{"yes", "y", "true", "t", "1"}, {"no", "n", "false", "f", "0"}]


@dataclass(frozen=True)
class Category:
    """A column's levels, of which None is the missing value."""

    name: str
    levels: tuple[str | None, ...]
    numeric: bool = False  # whether levels are matched as numbers, so that 2.0 is 2
    is_target: bool = False

    def key(self, text: str | None, spelling: Spelling, mark: str = ".") -> str | None:
        key_of = spelling.key if self.is_target else spelling.loose_key
        if text is None or (key := key_of(text)) is None or (self.numeric and is_none(text)):
            return None
        return spelling.key(code(text, mark) or key) if self.numeric else key

    def index(self, spelling: Spelling) -> dict[str | None, int]:
        return {self.key(level, spelling): k for k, level in enumerate(self.levels)}

    def find(self, texts: Sequence[str], spelling: Spelling, mark: str = ".") -> np.ndarray:
        """Each text's level, or -1. Keys are slow to make, so the saved spellings go first."""
        known = self._saved if mark == "." else {}
        level = np.array([known.get(text, -1) for text in texts], np.int32)
        for k in np.flatnonzero(level < 0).tolist():
            if (key := self.key(texts[k], spelling, mark)) is None:
                level[k] = self._saved.get("", -1)
            else:
                if spelling not in self._indices:
                    self._indices[spelling] = self.index(spelling)
                level[k] = self._indices[spelling].get(key, -1)
        return level

    def terms(self) -> list[str]:
        """A name for each level, the base included."""
        return [f"{self.name}={level or '(missing)'}" for level in self.levels]

    @cached_property
    def _saved(self) -> dict[str, int]:
        return {level or "": k for k, level in enumerate(self.levels)}

    @cached_property
    def _indices(self) -> dict[Spelling, dict[str | None, int]]:
        return {}


def text_of(value: Any) -> str:
    """A value from Python as a file would spell it."""
    if isinstance(value, float) and not value % 1 > 0:
        return "" if value != value else f"{value:.0f}"
    return value.decode() if isinstance(value, bytes) else "" if value is None else str(value)


class Levels(NamedTuple):
    category: Category
    counts: np.ndarray
    of_spelling: np.ndarray  # each spelling's level; -1 for one that no kept row has
    respelled: list[tuple[str, str]]  # spellings that were merged, each with its level


class Vocabulary:
    """The distinct spellings in one column, numbered as they come. Number 0 is the empty cell."""

    def __init__(self, name: str, spelling: Spelling, *, is_target: bool = False) -> None:
        self.name, self._spelling, self._is_target = name, spelling, is_target
        self._numbers = {"": 0}
        self._counts = np.zeros(1, np.int64)
        self._is_missing = np.ones(1, bool)
        self._codes: list[str | None] | None = [None]  # until a spelling is not a number
        self._nones: list[int] = []  # the spellings of Python's None
        self._origins: list[tuple[int, Table, int, np.ndarray]] = []

    def add(self, chunk: Chunk, column: int) -> np.ndarray:
        """The number of each row's spelling."""
        texts, numbers, known = chunk.texts(column), self._numbers, len(self._numbers)
        found = [numbers.setdefault(text, len(numbers)) for text in texts.spellings]
        if len(numbers) > MAX_LEVELS:
            raise ValueError(
                f"{quoted_path(chunk.table.path)}: column {quoted(self.name)} has over "
                f"{MAX_LEVELS:,} levels, which is the limit. Leave it out with --ignore."
            )
        if new := [k for k, number in enumerate(found) if number >= known]:
            first = np.unique(texts.of_row, return_index=True)[1]
            self._origins.append((known, chunk.table, column, chunk.start + first[new]))
            self._describe([texts.spellings[k] for k in new], chunk.table.mark)
        return np.array(found, np.int32)[texts.of_row]

    @property
    def is_numeric(self) -> bool:
        return self._codes is not None and any(self._codes)

    def values(self) -> np.ndarray:
        """Each spelling as a number; NaN for all, if any is a word."""
        return np.array([text or "nan" for text in self._codes or [""] * len(self._numbers)], float)

    def is_missing(self, numbers: np.ndarray) -> np.ndarray:
        return self._is_missing[numbers]

    def count(self, numbers: np.ndarray) -> None:
        self._counts += np.bincount(numbers, minlength=len(self._counts))

    def count_empty(self, rows: int) -> None:
        self._counts[0] += rows

    def forget_counts(self) -> None:
        self._counts[:] = 0

    def distinct(self) -> tuple[int, int]:
        """How many spellings have been counted, and in how many rows, leaving out missing ones."""
        counts = self._counts[~self._is_missing]
        return int(np.count_nonzero(counts)), int(counts.sum())

    def present(self) -> dict[str, int]:
        counts = (self._counts * ~self._is_missing).tolist()
        return {text: count for text, count in zip(self._numbers, counts, strict=True) if count}

    def first_cell(self, number: int) -> tuple[str, str]:
        """Where a spelling first stands, and the spelling."""
        known, table, column, rows = next(o for o in reversed(self._origins) if o[0] <= number)
        return table.cell(int(rows[number - known]), column), list(self._numbers)[number]

    def number_of(self, text: str) -> int:
        return self._numbers[text]

    def levels(self) -> Levels:
        """In sorted order, the missing level last, each under its commonest spelling."""
        numeric = self.is_numeric
        words = Category(self.name, (), is_target=self._is_target)
        texts: Sequence[str | None] = (numeric and self._codes) or list(self._numbers)
        groups: dict[str | None, list[int]] = {}
        commonest = np.argsort(-self._counts, kind="stable")[: np.count_nonzero(self._counts)]
        for number in commonest.tolist():
            key = None if self._is_missing[number] else words.key(texts[number], self._spelling)
            groups.setdefault(key, []).append(number)
        keys: list[str | None] = []
        keys += sorted(filter(None, groups), key=Decimal if numeric else None)
        keys += [None] * (None in groups)
        of_spelling, shown, respelled = np.full(len(texts), -1, np.int32), [], []
        for k, key in enumerate(keys):
            of_spelling[groups[key]] = k
            spellings = [tidy(texts[number] or "") for number in groups[key]]
            shown.append(key and spellings[0])
            respelled += [(text, spellings[0]) for text in spellings if key and text != shown[-1]]
        used = of_spelling >= 0
        counts = np.bincount(of_spelling[used], self._counts[used]).astype(np.int64)
        category = replace(words, levels=tuple(shown), numeric=numeric)
        return Levels(category, counts, of_spelling, respelled)

    def _describe(self, new: list[str], mark: str) -> None:
        missing = [self._spelling.key(text) is None for text in new]
        known = len(self._is_missing)
        self._nones += [known + k for k, text in enumerate(new) if is_none(text) and not missing[k]]
        for k, text in enumerate(new):
            if self._codes is None:
                break
            self._codes.append(None if missing[k] else code(text, mark))
            if (number := self._codes[-1]) is not None:
                missing[k] = self._spelling.key(number) is None
            elif not (missing[k] or is_none(text)):
                self._codes = None
        self._is_missing = np.append(self._is_missing, missing)
        self._counts = np.append(self._counts, np.zeros(len(new), np.int64))
        if self._nones and not self._is_target:
            self._is_missing[self._nones] = self.is_numeric
        elif self._nones and (self.is_numeric or self._is_yes_or_no()):
            self._is_missing[self._nones] = True  # for good, as rows are dropped for it

    def _is_yes_or_no(self) -> bool:
        keys = {self._spelling.key(text) for text in self._numbers if not is_none(text)}
        words = {key.casefold() for key in keys if key}
        return words <= set().union(*TRUTHS) and all(words & truth for truth in TRUTHS)

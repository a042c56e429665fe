"""The feature columns as the files go by: each is found to be numbers, a category, or of no use."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxlogreg.quoting import listed, quoted
from jaxlogreg.tables.dataset import Account
from jaxlogreg.tables.encoding import Column
from jaxlogreg.tables.kinds import identifies_rows, kind_of
from jaxlogreg.tables.levels import MAX_LEVELS, Category, Vocabulary
from jaxlogreg.tables.numbers import not_a_number
from jaxlogreg.tables.roles import Roles
from jaxlogreg.tables.source import Chunk, Table
from jaxlogreg.tables.spelling import is_amount

# Text that is this distinct after so many rows would go on to pass the limit on levels.
_EARLY_ROWS, _EARLY_DISTINCT = 100_000, 0.995
_IDENTIFIER = "nearly all values differ"


class Features:
    """Columns go by their positions in the first file."""

    def __init__(self, first: Table, roles: Roles, account: Account) -> None:
        self._first, self._roles, self._account = first, roles, account
        self._declared = roles.categorical | first.categories
        self._undecided = [j for j in roles.features if j not in self._declared]
        self.numbers: list[int] = []
        self.categories = {j: self._vocabulary(j) for j in roles.features if j in self._declared}
        for j, reason in roles.left_out.items():
            self._leave_out(j, reason)

    def decide(self, chunk: Chunk, at: Mapping[int, int]) -> list[int]:
        """Judge the columns that have their first values here, and return those of numbers."""
        if not self._undecided:
            return []
        together = chunk.quick_numbers([at[j] for j in self._undecided])
        kinds = {
            j: self._kind(chunk, at[j], None if together is None else together[:, k])
            for k, j in enumerate(self._undecided)
        }
        self._undecided = [j for j, kind in kinds.items() if kind is None]
        for j, kind in kinds.items():
            if kind == "category":
                self.categories[j] = self._vocabulary(j)
                self.categories[j].count_empty(self._account.rows)
            elif kind == "date":
                self._leave_out(j, "dates or times")
        new = [j for j, kind in kinds.items() if kind == "number"]
        known = {*self.numbers, *new}
        self.numbers = [j for j in self._roles.features if j in known]
        return new

    def drop_identifiers(self) -> None:
        """As soon as that is certain, because their values would fill the memory."""
        for j in self.categories.keys() - self._roles.categorical:
            distinct, present = self.categories[j].distinct()
            early = present >= _EARLY_ROWS and distinct >= _EARLY_DISTINCT * present
            if early or (distinct > MAX_LEVELS / 2 and identifies_rows(distinct, present)):
                self._leave_out(j, _IDENTIFIER)

    def finish(self) -> tuple[tuple[Column, ...], dict[int, np.ndarray]]:
        """The model's columns, and for each category the level of each spelling."""
        columns: dict[int, Column] = {j: self._first.names[j] for j in self.numbers}
        of_spelling = {}
        for j in self._undecided:
            self._leave_out(j, "no values")
        for j, vocabulary in list(self.categories.items()):
            if reason := self._fault(j, vocabulary):
                self._leave_out(j, reason)
                continue
            levels = vocabulary.levels()
            if len(levels.counts) < 2:
                self._leave_out(j, "one value only")
                continue
            columns[j], of_spelling[j] = self._based(j, levels.category, levels.of_spelling)
            if levels.respelled:
                self._account.respelled[vocabulary.name] = levels.respelled
        order = [j for j in self._roles.features if j in columns]
        return tuple(columns[j] for j in order), {
            j: of_spelling[j] for j in order if j in of_spelling
        }

    def _kind(self, chunk: Chunk, column: int, numbers: np.ndarray | None) -> str | None:
        if numbers is None:
            numbers = chunk.quick_numbers([column])
        if numbers is not None:
            return None if np.isnan(numbers).all() else "number"
        texts, key = chunk.texts(column), self._first.spelling.key
        counts = zip(texts.spellings, np.bincount(texts.of_row).tolist(), strict=True)
        present = {text: count for text, count in counts if key(text) is not None}
        return kind_of(present) if present else None

    def _fault(self, j: int, vocabulary: Vocabulary) -> str | None:
        """The first rows may not have been typical, so all are judged again."""
        present = vocabulary.present()
        if j in self._roles.categorical or not present:
            return None
        kind = "category" if j in self._declared else kind_of(present)
        if kind == "number":
            word = next((text for text in present if not is_amount(text)), None)
            cell, text = vocabulary.first_cell(vocabulary.number_of(word) if word else 1)
            raise not_a_number(cell, text, self._first.mark)
        if kind == "date":
            return "dates or times"
        return _IDENTIFIER if identifies_rows(*vocabulary.distinct()) else None

    def _based(self, j: int, category: Category, level: np.ndarray) -> tuple[Category, np.ndarray]:
        """With the level that the user chose as the base moved to the front."""
        if (base := self._roles.base.get(j)) is None:
            return category, level
        spelling, old = self._first.spelling, category.levels
        if (k := category.index(spelling).get(category.key(base, spelling))) is None:
            raise ValueError(
                f"--base: {quoted(category.name)} has no level {quoted(base)}, only {listed(old)}."
            )
        moved = np.where(level == k, 0, level + (level < k))
        return replace(category, levels=(old[k], *old[:k], *old[k + 1 :])), moved

    def _vocabulary(self, j: int) -> Vocabulary:
        return Vocabulary(self._first.names[j], self._first.spelling)

    def _leave_out(self, j: int, reason: str) -> None:
        self.categories.pop(j, None)
        self._account.left_out[self._first.names[j]] = reason

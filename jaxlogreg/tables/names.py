"""From the names and positions that the user gives to the columns of a table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from jaxlogreg.quoting import listed, quoted
from jaxlogreg.tables.source import Table, quoted_path
from jaxlogreg.tables.spelling import plain


class Names:
    """Finds a column by its exact name, or else in any letter case."""

    def __init__(self, table: Table, names: Sequence[str] | None = None) -> None:
        self._table, self._names = table, list(table.names if names is None else names)
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._loose: dict[str, list[int]] = defaultdict(list)
        for j, name in enumerate(self._names):
            self._exact[name].append(j)
            self._loose[plain(name).casefold()].append(j)

    def find(self, name: str) -> int | None:
        found = self._exact.get(name) or self._loose.get(plain(name).casefold())
        if found and len(found) > 1:
            raise ValueError(
                f"{quoted_path(self._table.path)} has several columns named {quoted(name)}, at "
                f"positions {listed([j + 1 for j in found])}. Rename them."
            )
        return found[0] if found else None

    def require(self, names: Sequence[str]) -> list[int]:
        found = [self.find(name) for name in names]
        if absent := [name for name, j in zip(names, found, strict=True) if j is None]:
            raise self._lacking(absent)
        if len(set(found)) < len(set(names)):  # two names that differ in case found one column
            raise self._lacking([name for name in names if name not in self._exact])
        return [j for j in found if j is not None]

    def choose(self, choices: Iterable[str]) -> list[int]:
        """Each choice is a name, a position, a range such as 2-10, or several with commas."""
        chosen: list[int] = []
        for choice in choices:
            whole = self.find(choice) is not None
            for part in [choice] if whole else filter(None, map(str.strip, choice.split(","))):
                chosen += self._columns(part)
        return list(dict.fromkeys(chosen))

    def choose_one(self, choice: str, option: str) -> int:
        if len(chosen := self.choose([choice])) != 1:
            raise ValueError(f"{option} takes one column, not {quoted(choice)}.")
        return chosen[0]

    def _columns(self, choice: str) -> Iterable[int]:
        if (found := self.find(choice)) is not None:
            return [found]
        width = len(self._names)
        choice = {"first": "1", "last": "-1"}.get(choice, choice)
        if not (positions := re.fullmatch(r"(-?\d{1,12})(?:-(\d{1,12}))?", choice)):
            raise self._lacking([choice])
        first = int(positions[1]) + (self._table.last_position + 1) * positions[1].startswith("-")
        last = int(positions[2] or first)
        if not 1 <= first <= last <= width:
            raise ValueError(
                f"{quoted_path(self._table.path)} has no column {choice}: positions run from 1 to "
                f"{width}, and -1 is the last."
            )
        return range(first - 1, last)

    def _lacking(self, absent: list[str]) -> ValueError:
        start = f"{quoted_path(self._table.path)} has no column {listed(absent)}."
        if not self._table.has_header:
            return ValueError(
                f"{start} It seems to have no header, so its columns go by position, from 1 to "
                f"{len(self._names)}; if it has one, add --header."
            )
        close = get_close_matches(absent[0], self._names[:5_000], 1) if len(absent) == 1 else []
        hint = f"Did you mean {listed(close)}?" if close else f"It has {listed(self._names)}."
        return ValueError(f"{start} {hint}")

"""Whether a later pass over a stream holds the rows of the first.

A checksum costs more than a gradient. So a long stream that keeps its order has each chunk's length
checked on every pass, and its content on every third. A change that matters shows in the gradient,
and so prolongs the fit until it is found.
"""

from array import array

import numpy as np

from jaxlogreg.data.checksum import MODULUS

_TURNS = 3  # few fits have fewer passes after the first
# The start of a stream is always checked: that is all of a short one, and shows any new order.
_ALWAYS_ENTRIES = 2**23


class Checksums:
    """The length and the checksum of each chunk of one pass."""

    def __init__(self) -> None:
        self.rows, self.total, self.lengths, self.checksums = 0, 0, array("q"), array("L")

    def add(self, rows: int, checksum: int) -> None:
        self.rows, self.total = self.rows + rows, (self.total + checksum) % MODULUS
        self.lengths.append(rows)
        self.checksums.append(checksum % MODULUS)


class ChecksumCheck(Checksums):
    """A later pass, as it compares with the first."""

    def __init__(self, first: Checksums, turn: int | None) -> None:
        """`turn` counts the passes; with None every chunk is checked."""
        super().__init__()
        self._first, self._turn, self._entries = first, turn, 0.0
        self.in_step = True  # whether every chunk so far is as it was, and where it was
        self.thorough = True  # whether every chunk so far is checked

    def trusts(self, number: int, rows: int, entries: float) -> bool:
        """Whether a chunk that has just been read is spared its checksum."""
        first, early = self._first, self._entries < _ALWAYS_ENTRIES or not self.rows
        self._entries += entries
        self.in_step &= number < len(first.lengths) and rows == first.lengths[number]
        if early or self._turn is None or not self.in_step or not (number + self._turn) % _TURNS:
            return False
        self.thorough = False
        return True

    def record(self, rows: int, checksum: int | None) -> None:
        """The next chunk; None if it was trusted."""
        number, then = len(self.lengths), self._first.checksums
        self.add(rows, then[number] if checksum is None else checksum)
        self.in_step &= then[number : number + 1] == self.checksums[-1:]

    @property
    def balances(self) -> bool:
        return (self.rows, self.total) == (self._first.rows, self._first.total)

    def complaint(self) -> ValueError:
        first = self._first
        if not self.rows:
            return ValueError(
                f"batches() gave {first.rows} rows on the first pass, but ended at chunk 0 on a "
                "later one, as a one-shot iterator does. It must return a fresh iterator each time."
            )
        now, then = np.asarray(self.checksums), np.asarray(first.checksums)
        common = min(len(now), len(then))
        new, moved = ~np.isin(now, then), now[:common] != then[:common]
        number = np.argmax(new if new.any() else np.append(moved, True))
        cause = (
            f"it ended before chunk {number}"
            if number == len(now)
            else f"chunk {number} is not as it was on the first pass"
        )
        count = "more" if self.rows > first.rows else self.rows
        return ValueError(
            f"The stream changed between passes: {cause} (chunks count from 0). "
            + (self.rows != first.rows) * f"It had {first.rows} rows then, and has {count} now. "
            + "batches() must give the same rows each time, in any order; seed whatever is random."
        )

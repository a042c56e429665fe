"""What every kind of file offers: named columns, and their cells a chunk of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxlogreg.quoting import quoted
from jaxlogreg.tables.spelling import Spelling, tidy

MAX_COLUMNS = 200_000
CHUNK_CELLS = 2**20  # larger chunks cost memory; smaller ones cost calls into Arrow


@dataclass(frozen=True)
class Dialect:
    """How to read a file. What is None is found from the file itself."""

    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str = "utf-8"
    spelling: Spelling = field(default_factory=Spelling)


class Texts(NamedTuple):
    """A column as its distinct spellings, and the index among them of each row's."""

    spellings: list[str]
    of_row: np.ndarray

    def first_row(self, spelling: int) -> int:
        return int(np.argmax(self.of_row == spelling))


class Table(ABC):
    mark = "."  # the decimal mark
    skipped = 0  # rows above the table
    categories: frozenset[int] = frozenset()  # columns that the file itself declares to be
    opaque: frozenset[int] = frozenset()  # columns of lists or records

    def __init__(self, path: Path, dialect: Dialect, header: Sequence[str] | None, width: int):
        if width > MAX_COLUMNS:
            raise ValueError(
                f"{quoted_path(path)} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
                "The LIBSVM format takes wider data."
            )
        self.path, self.spelling, self.has_header = path, dialect.spelling, header is not None
        given = [""] * width if header is None else [tidy(name) for name in header]
        self.last_position = width  # of the column that "last" and -1 stand for
        self.names = [name or f"column{j + 1}" for j, name in enumerate(given)]
        # Columns that are no features unless the user names them, each with the reason.
        self.aside = {j: "no name" for j, name in enumerate(given) if self.has_header and not name}

    @abstractmethod
    def chunks(self) -> Iterator["Chunk"]: ...

    def row_number(self, row: int) -> int:
        """The number that the user's spreadsheet or editor gives to a row of data."""
        return row + 1

    def cell(self, row: int, column: int) -> str:
        """The start of a message about one cell."""
        return (
            f"{quoted_path(self.path)}, row {self.row_number(row)}, "
            f"column {quoted(self.names[column])}"
        )


@dataclass
class Chunk(ABC):
    table: Table
    start: int
    size: int

    @abstractmethod
    def texts(self, column: int) -> Texts: ...

    @abstractmethod
    def quick_numbers(self, columns: Sequence[int]) -> np.ndarray | None:
        """Shape (size, columns), NaN where missing; None if some cell needs a closer look."""

    def blank(self) -> np.ndarray:
        """The rows that hold nothing at all."""
        return np.zeros(self.size, bool)

    def cell(self, row: int, column: int) -> str:
        return self.table.cell(self.start + row, column)


def quoted_path(path: Path | None) -> str:
    """For a message. A path gets more room than a value, since its end matters most."""
    return quoted(path, 200)


def unreadable(path: Path, error: Exception) -> ValueError:
    return ValueError(f"{quoted_path(path)} cannot be read, and may be damaged: {error!s:.300}")

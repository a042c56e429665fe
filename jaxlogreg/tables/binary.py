"""Files that hold numbers as numbers: Parquet and NumPy's .npy."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxlogreg.quoting import counted
from jaxlogreg.tables.arrow import ArrowChunk, read_ahead
from jaxlogreg.tables.source import (
    CHUNK_CELLS,
    Chunk,
    Dialect,
    Table,
    Texts,
    quoted_path,
    unreadable,
)

_MIN_ROWS = 256


class ParquetTable(Table):
    def __init__(self, path: Path, dialect: Dialect) -> None:
        with _open_parquet(path) as file:
            schema = file.schema_arrow
        header = ["" if name.startswith("__index_level_") else name for name in schema.names]
        super().__init__(path, dialect, header, len(header))
        kinds = list(enumerate(schema.types))
        self.categories = frozenset(j for j, kind in kinds if pa.types.is_dictionary(kind))
        self.opaque = frozenset(j for j, kind in kinds if pa.types.is_nested(kind))

    def chunks(self) -> Iterator[Chunk]:
        start = 0
        with (
            _open_parquet(self.path) as file,
            closing(read_ahead(file.iter_batches(_rows_per_chunk(self)))) as batches,
        ):
            for batch in batches:
                if batch.num_rows:
                    yield ArrowChunk(self, start, batch.num_rows, batch.columns)
                start += batch.num_rows


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    try:
        with pa.OSFile(bytes(path)) as file:  # from a name, Arrow would also open URLs
            yield ParquetFile(file, buffer_size=2**16, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise unreadable(path, error) from None


class ArrayTable(Table):
    """A matrix. Labels from a second file follow it as its last column."""

    def __init__(self, path: Path, dialect: Dialect, labels: Path | None) -> None:
        self._matrix, self._labels = _mapped(path), None if labels is None else _mapped(labels)
        rows, width = self._matrix.shape
        if self._labels is not None and self._labels.shape != (rows, 1):
            raise ValueError(
                f"{quoted_path(path)} has {counted(rows, 'row')}, so {quoted_path(labels)} must "
                f"hold as many labels, but its shape is {self._labels.shape}."
            )
        super().__init__(path, dialect, None, width + (labels is not None))

    def chunks(self) -> Iterator[Chunk]:
        for start in range(0, len(self._matrix), step := _rows_per_chunk(self)):
            matrix = self._matrix[start : start + step]
            labels = None if self._labels is None else self._labels[start : start + step, 0]
            yield ArrayChunk(self, start, len(matrix), matrix, labels)


@dataclass
class ArrayChunk(Chunk):
    matrix: np.ndarray
    labels: np.ndarray | None = None

    def texts(self, column: int) -> Texts:
        values, index = np.unique(self._column(column), return_inverse=True)
        return Texts(values.astype(str).tolist(), index)

    def quick_numbers(self, columns: Sequence[int]) -> np.ndarray | None:
        if self.matrix.dtype.kind not in "biuf" or max(columns) >= self.matrix.shape[1]:
            return None
        first, count = columns[0], len(columns)
        adjacent = list(columns) == list(range(first, first + count))
        numbers = self.matrix[:, first : first + count] if adjacent else self.matrix[:, columns]
        return numbers if numbers.dtype in (np.float32, np.float64) else numbers.astype(float)

    def _column(self, column: int) -> np.ndarray:
        if self.labels is not None and column == self.matrix.shape[1]:
            return self.labels
        return self.matrix[:, column]


def _rows_per_chunk(table: Table) -> int:
    return max(CHUNK_CELLS // max(len(table.names), 1), _MIN_ROWS)


def _mapped(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise unreadable(path, error) from None
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufSU":
        raise ValueError(
            f"{quoted_path(path)} must hold a matrix of real numbers or text, not an array of "
            f"{array.dtype} with shape {array.shape}."
        )
    return array[:, None] if array.ndim == 1 else array

"""Files that hold numbers as numbers: Parquet, Feather and NumPy's .npy."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from jaxlogreg.quoting import counted
from jaxlogreg.tables.arrow import ArrowChunk, read_ahead, strings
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
_Batches = Callable[[int], Iterator[pa.RecordBatch]]  # of at most so many rows


class ColumnarTable(Table):
    """A Parquet or Feather file, followed by the partition columns that its path gives it."""

    def __init__(self, path: Path, dialect: Dialect, kind: str, partitions: Mapping[str, str]):
        self._kind = kind
        with _open_columnar(path, kind) as (schema, _):
            index, categorical = _pandas_columns(schema)
        added = [name for name in partitions if name not in schema.names]
        fields = [*schema.names, *added]
        header = ["" if name.startswith("__index_level_") else name for name in fields]
        super().__init__(path, dialect, header, len(header))
        self.partitions = {j: partitions[name] for j, name in enumerate(added, len(schema))}
        self.last_position = len(schema) - len(index.intersection(schema.names))
        self.aside |= {j: "pandas' index" for j, name in enumerate(fields) if name in index}
        categorical |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
        self.categories = frozenset(j for j, name in enumerate(fields) if name in categorical)
        self.opaque = frozenset(j for j, kind in enumerate(schema.types) if _is_nested(kind))

    def chunks(self) -> Iterator[Chunk]:
        start, step = 0, _rows_per_chunk(self)
        values = strings(list(self.partitions.values()))
        with (
            _open_columnar(self.path, self._kind) as (_, read),
            closing(read_ahead(read(step))) as batches,
        ):
            for batch in batches:
                if size := batch.num_rows:
                    added = [pa.repeat(value, size) for value in values]
                    yield ArrowChunk(self, start, size, [*batch.columns, *added])
                start += size


@contextmanager
def _open_columnar(path: Path, kind: str) -> Iterator[tuple[pa.Schema, _Batches]]:
    try:
        with pa.OSFile(bytes(path)) as file:  # from a name, Arrow would also open URLs
            if kind == "parquet":
                from pyarrow.parquet import ParquetFile

                reader = ParquetFile(file, buffer_size=2**16, pre_buffer=False)
                yield reader.schema_arrow, reader.iter_batches
            elif kind == "feather":
                reader = pa.ipc.open_file(file)
                batches = map(reader.get_batch, range(reader.num_record_batches))
                yield reader.schema, partial(_sliced, batches)
            else:
                reader = pa.ipc.open_stream(file)
                yield reader.schema, partial(_sliced, reader)
    except (pa.ArrowException, OSError) as error:
        raise unreadable(path, error) from None


def _sliced(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        batch.validate(full=True)  # Arrow trusts the offsets in its own format
        yield from (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))


def is_categorical(schema: pa.Schema, j: int) -> bool:
    """Of a dictionary column in memory, which may be no more than a compact store of numbers."""
    kind = schema.types[j]
    is_number = pa.types.is_primitive(kind.value_type) or pa.types.is_decimal(kind.value_type)
    return not is_number or kind.ordered or schema.names[j] in _pandas_columns(schema)[1]


def _pandas_columns(schema: pa.Schema) -> tuple[set[str], set[str]]:
    """The columns that were a frame's index, and those that were categorical."""
    try:
        frame = schema.pandas_metadata or {}
        index = {name for name in frame.get("index_columns", ()) if isinstance(name, str)}
        return index, {
            column.get("field_name", column["name"])
            for column in frame.get("columns", ())
            if column["pandas_type"] == "categorical"
        }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise pa.ArrowInvalid(f"pandas' metadata is not valid ({error!r})") from None


def _is_nested(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_nested(getattr(kind, "storage_type", kind))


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

"""Chunks that Arrow has read, from text, Parquet or Feather.

`pyarrow.array` and `to_numpy` import pandas wherever it is installed, which takes longer than a
small fit. The conversions here avoid both.
"""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxlogreg.tables.source import Chunk, Texts
from jaxlogreg.tables.spelling import DOUBTFUL

_PROBE = 64  # a failing cast spends long on each bad cell, so a few cells are tried first


@dataclass
class ArrowChunk(Chunk):
    columns: list[pa.Array]

    def texts(self, column: int) -> Texts:
        try:
            coded = self.columns[column].cast(pa.string()).dictionary_encode(null_encoding="encode")
        except pa.ArrowException:
            raise ValueError(
                f"{self.cell(0, column)}: a column of {self.columns[column].type} is neither text "
                "nor numbers. Leave it out with --ignore."
            ) from None
        return Texts(
            [text or "" for text in coded.dictionary.to_pylist()], np.from_dlpack(coded.indices)
        )

    def quick_numbers(self, columns: Sequence[int]) -> np.ndarray | None:
        arrays = [self.columns[j] for j in columns]
        kinds = {array.type for array in arrays}
        if kinds == {pa.string()}:
            flat = self._parsed(pa.concat_arrays(arrays))
        elif kinds == {pa.float32()}:
            flat = pa.concat_arrays(arrays)
        elif all(map(_is_number, kinds)):
            flat = pa.concat_arrays([array.cast(pa.float64(), safe=False) for array in arrays])
        else:
            return None
        return None if flat is None else _to_numpy(flat).reshape(len(arrays), self.size).T

    def blank(self) -> np.ndarray:
        blank = np.ones(self.size, bool)
        for array in self.columns:
            if not array.null_count:
                return super().blank()
            blank &= np.from_dlpack(array.is_null().cast(pa.uint8())) > 0
        return blank

    def _parsed(self, cells: pa.Array) -> pa.Array | None:
        mark = self.table.mark
        if mark in (",", DOUBTFUL) and holds(cells, b"."):
            return None
        if mark == ",":
            cells = pc.replace_substring(cells, ",", ".")
        if (numbers := _cast(cells)) is not None:
            return numbers
        cells = pc.ascii_trim_whitespace(cells)
        missing = pc.is_in(cells, strings(self.table.spelling.missing))
        return _cast(pc.if_else(missing, pa.nulls(len(cells), pa.string()), cells))


def strings(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="replace") for text in texts]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(
        len(encoded), pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))
    )


def from_numpy(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def holds(cells: pa.Array, byte: bytes) -> bool:
    """Whether any of a whole column of text holds the byte."""
    return byte in bytes(cells.buffers()[2] or b"")


def read_ahead[T](items: Iterator[T]) -> Generator[T, None, None]:
    """Have a thread make the next item while the caller works on this one."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def _cast(cells: pa.Array) -> pa.Array | None:
    with suppress(pa.ArrowInvalid):
        cells[:_PROBE].cast(pa.float64())
        return cells.cast(pa.float64())
    return None


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _to_numpy(numbers: pa.Array) -> np.ndarray:
    batch = pa.RecordBatch.from_arrays([numbers], names=["numbers"])
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False))

"""Rows in the host's memory, read in place by NumPy and BLAS, one range of blocks per core.

On a CPU this is as fast as the same block function compiled by XLA. It also needs no compiling,
and no copy of an array that is unaligned or column-major, which most users' arrays are.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from jaxlogreg.data import threads
from jaxlogreg.data.meter import Meter
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import BlockFunction, Cost
from jaxlogreg.data.sampling import join
from jaxlogreg.data.shuffling import shuffled_buffers, shuffled_whole, to_device
from jaxlogreg.maths.arrays import Array, csr_view, take_columns
from jaxlogreg.maths.sums import Block

# A block must stay in cache between the two products of a pass. Smaller blocks than this lose more
# to Python's lock than they gain.
_BLOCK_BYTES = 6 * 2**20
_SHARED_BYTES = 3 * 2**20  # less work than this is done before another thread wakes
_ENTRIES_PER_COLUMN = 30
_TEMPORARIES = 6  # arrays of the logits' size that a block function holds at once


class HostRows(ResidentRows):
    """A NumPy array of any numeric dtype and any strides."""

    def sum(self, function: BlockFunction, *args: Any, cost: Cost) -> tuple[np.ndarray, ...]:
        def over(spans: Sequence[slice]) -> list[np.ndarray]:
            return add_up(function(self._read(span), *args) for span in threads.while_wanted(spans))

        self.meter.passes += 1
        if len(spans := self._spans(cost)) == 1:
            return tuple(_widened(function(self._read(spans[0]), *args)))
        return tuple(add_up(iter(threads.in_ranges(over, spans))))

    def map(self, function: BlockFunction, *args: Any, cost: Cost) -> np.ndarray:
        def over(spans: Sequence[slice]) -> list[np.ndarray]:
            return [function(self._read(span), *args) for span in threads.while_wanted(spans)]

        self.meter.passes += 1
        parts = [part for done in threads.in_ranges(over, self._spans(cost)) for part in done]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def take(self, indices: np.ndarray) -> Block:
        X = self.block.X
        source, axis = (X.T, 1) if self._column_major() else (X, 0)
        if not source.flags.c_contiguous:  # `take` would copy all of it first
            return self.block.select(indices)
        taken = np.empty(
            (self.width, len(indices)) if axis else (len(indices), self.width), X.dtype
        )

        def fill(part: Sequence[int]) -> None:
            span = slice(part[0], part[-1] + 1)
            where, which = (source[span], indices) if axis else (source, indices[span])
            np.take(where, which, axis, out=taken[span], mode="clip")

        if taken.size:
            threads.in_ranges(fill, range(len(taken)))
        return self.block.beside(taken.T if axis else taken, indices)

    def shuffled(
        self, batch_size: int, rng: np.random.Generator
    ) -> Iterator[tuple[Block, np.ndarray]]:
        self.meter.passes += 1
        return shuffled_buffers(self.block, batch_size, rng)

    def with_columns(self, columns: Array) -> "HostRows | None":
        if not self.sparse and self.n * len(columns) * self.dtype.itemsize > self.spare_bytes:
            return None
        parts = threads.in_ranges(
            lambda blocks: [block._replace(X=take_columns(block.X, columns)) for block in blocks],
            self.blocks(Cost(), threads.workers()),
        )
        X = join([Block(block.X, np.zeros(0)) for part in parts for block in part]).X
        rows = host_rows(self.block._replace(X=X), self.classes, self.meter)
        rows.class_totals = self.class_totals
        self.meter.passes += 1
        return rows

    def blocks(self, cost: Cost, workers: int) -> list[Block]:
        """Views of the blocks in which so many threads would read the rows."""
        return [self._view(span) for span in self._spans(cost, workers)]

    def _column_major(self) -> bool:
        return abs(self.block.X.strides[0]) < abs(self.block.X.strides[1])

    def _run(self) -> int:
        return 8 if self._column_major() else 1

    def _spans(self, cost: Cost, workers: int = 0) -> list[slice]:
        """Blocks of about equal size, as many for each thread."""
        row_bytes = (self.entries_per_row + _TEMPORARIES * cost.values_per_row) * max(
            self.dtype.itemsize, 4
        )
        if self.n * row_bytes <= _SHARED_BYTES:
            return [slice(0, self.n)]
        rows, workers = self._block_rows(row_bytes, cost), workers or threads.workers()
        count = min(-(-self.n // (rows * workers)) * workers, self.n)
        return [slice(self.n * i // count, self.n * (i + 1) // count) for i in range(count)]

    def _block_rows(self, row_bytes: float, cost: Cost) -> int:
        return max(int(_BLOCK_BYTES / row_bytes), cost.least_rows)

    def _view(self, span: slice) -> Block:
        return self.block if span.stop - span.start == self.n else self.block.select(span)

    def _read(self, span: slice) -> Block:
        block = self._view(span)
        if block.X.itemsize in block.X.strides and min(block.X.strides) > 0:
            return block
        return block._replace(X=np.ascontiguousarray(block.X))  # BLAS needs one unit stride


class SparseRows(HostRows):
    """A CSR array, whose entries may be unsorted or repeated. SciPy's products release the lock."""

    def take(self, indices: np.ndarray) -> Block:
        return self.block.select(indices)

    def shuffled(
        self, batch_size: int, rng: np.random.Generator
    ) -> Iterator[tuple[Block, np.ndarray]]:
        self.meter.passes += 1
        yield shuffled_whole(self._placed, self.block, batch_size, rng)

    @cached_property
    def _placed(self) -> Block:
        return to_device(self.block)

    def _run(self) -> int:
        return 1

    def _block_rows(self, row_bytes: float, cost: Cost) -> int:
        """Each block makes a whole gradient, so it should hold many entries for each column."""
        amortised = min(
            _ENTRIES_PER_COLUMN * self.width / max(self.entries_per_row, 1),
            8 * _BLOCK_BYTES / row_bytes,
        )
        return max(super()._block_rows(row_bytes, cost), int(amortised))

    def _read(self, span: slice) -> Block:
        return self._view(span)

    def _view(self, span: slice) -> Block:
        if span.stop - span.start == self.n:
            return self.block
        X = self.block.X
        starts = X.indptr[span.start : span.stop + 1]
        entries = slice(starts[0], starts[-1])
        rows = csr_view(X.data[entries], X.indices[entries], starts - starts[0], self.width)
        return self.block.beside(rows, span)


def host_rows(block: Block, classes: int, meter: Meter | None = None) -> HostRows:
    return (HostRows if isinstance(block.X, np.ndarray) else SparseRows)(block, classes, meter)


def add_up(results: Iterator[Sequence[Any]]) -> list[np.ndarray]:
    """The sums, in float64, of corresponding arrays. The first of them may be overwritten."""
    totals = _widened(next(results))
    for result in results:
        for total, part in zip(totals, result, strict=True):
            total += part
    return totals


def _widened(parts: Sequence[Array]) -> list[np.ndarray]:
    return [np.asarray(part, np.float64) for part in parts]

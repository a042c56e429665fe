"""A large memory-mapped array as a stream of slices, whose pages are let go once they are read."""

import mmap
import os
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from jaxlogreg.data import prefetch, threads
from jaxlogreg.data.compiled import accelerators
from jaxlogreg.inputs.checks import per_row, require_same_index
from jaxlogreg.inputs.chunks import Batches

LEAST_BYTES = 2**28  # a smaller map is read as any other array
SLICE_BYTES = 2**25
_RUN_BYTES = 2**18  # read at one place for a shuffle: less is slow on a disk, more mixes worse


def is_large_map(X: Any) -> bool:
    """An accelerator keeps what fits, so it gets first any map that the host's memory can hold."""
    if not (isinstance(X, np.ndarray) and X.ndim == 2 and X.nbytes > LEAST_BYTES and _map_of(X)):
        return False
    if not accelerators():
        return True
    return X.nbytes > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2


class Slices(Batches):
    """X, and whatever goes with its rows; any of that may be mapped too."""

    fixed = True

    def __init__(
        self, X: np.ndarray, y: Any = None, weight: Any = None, offset: Any = None
    ) -> None:
        super().__init__(self._in_order)
        require_same_index(y=y, sample_weight=weight, offset=offset)
        self._note_orders(y)
        n = len(X)
        self._arrays = [
            X if np.ma.isMaskedArray(X) else np.asarray(X),
            per_row("y", y, (n,)) if y is not None else None,
            per_row("sample_weight", weight, (n,)) if weight is not None else None,
            per_row("offset", offset, (n, *np.shape(offset)[1:2])) if offset is not None else None,
        ]
        self._n, self._row_bytes = n, X[0].nbytes
        # So large that one slice keeps all threads busy, and two are all that is ever in use.
        with threads.own_threads():
            size = max(SLICE_BYTES, threads.workers() * prefetch.BYTES_PER_WORKER)
        self._rows = -(-size // self._row_bytes)

    def _place(self, number: int) -> str:
        return f"Counting from row {number * self._rows}"

    def chunks(self, rng: np.random.Generator | None = None) -> Iterator[Any]:
        return self._in_order() if rng is None else self._scattered(rng)

    def _in_order(self) -> Iterator[Sequence[np.ndarray | None]]:
        in_use: deque[Sequence[np.ndarray | None]] = deque()
        try:
            for start in range(0, self._n, self._rows):
                in_use.append(self._select(slice(start, start + self._rows)))
                yield in_use[-1]
                if len(in_use) > 1:
                    _release(in_use.popleft())
        finally:
            _release(self._arrays)

    def _scattered(self, rng: np.random.Generator) -> Iterator[Sequence[np.ndarray | None]]:
        """Copies of runs of rows from all over the file, so that minibatches mix a sorted one."""
        run = max(min(_RUN_BYTES // self._row_bytes, self._n // 4096), 1)
        starts, count = run * rng.permutation(-(-self._n // run)), max(self._rows // run // 4, 1)
        for first in range(0, len(starts), count):
            rows = (starts[first : first + count, None] + np.arange(run)).ravel()
            chunk = self._select(rows[rows < self._n])
            _release(self._arrays)
            yield chunk

    def _select(self, rows: Any) -> Sequence[np.ndarray | None]:
        return [None if array is None else array[rows] for array in self._arrays]


def _map_of(array: Any) -> mmap.mmap | None:
    """The file's map behind an array; none for a private copy, which letting go would undo."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return None if array.mode == "c" else array.base
        array = array.base
    return None


def _release(arrays: Sequence[np.ndarray | None]) -> None:
    """The pages stay in the system's cache, but no longer count as this process's memory."""
    for array in arrays:
        if (whole := _map_of(array)) is not None and hasattr(whole, "madvise"):
            origin = np.frombuffer(whole, np.uint8).ctypes.data
            start, stop = (address - origin for address in byte_bounds(array))
            start -= start % mmap.PAGESIZE
            whole.madvise(mmap.MADV_DONTNEED, start, stop - start)

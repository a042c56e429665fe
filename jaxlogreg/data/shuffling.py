"""An epoch over rows on the host, in buffers that compiled code can read without a copy.

Fetching single rows at random is bound by the memory's latency. So a buffer is filled with short
runs of rows, one from each of equal stretches of the data, and is shuffled while it is in cache.
Every buffer thus spans the whole data set, however that is sorted.

A stream has its own order, and is shuffled only within a larger buffer.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from math import lcm
from typing import Any

import jax
import numpy as np
from scipy.sparse import issparse

from jaxlogreg.data.compiled import send
from jaxlogreg.data.layout import Layout
from jaxlogreg.data.sampling import join
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sparse import Csr
from jaxlogreg.maths.sums import Block

_BUFFER_BYTES = 4 * 2**20
_STREAM_BYTES = 64 * 2**20  # more mixes a sorted stream better
_RUN = 16  # rows; a cache line's worth of each column of a column-major array
_ALIGNMENT = 64  # bytes; JAX shares a NumPy buffer only if it starts on such a boundary


def to_device(data: Block, device: Any = None, *, padded: bool = False) -> Block:
    """The rows as arguments for compiled code; for `padded`, see `Csr.of`."""
    X = Csr.of(data.X, padded=padded) if issparse(data.X) else data.X
    return send(data._replace(X=X), device)


def shuffled_whole(
    placed: Block, data: Block, batch_size: int, rng: np.random.Generator
) -> tuple[Block, np.ndarray]:
    """All rows as one block, in a random order; `placed` is `to_device(data)`."""
    order = rng.permutation(len(data.y))
    if issparse(data.X):
        entries = np.add.reduceat(
            np.diff(data.X.indptr)[order], np.arange(0, len(order), batch_size)
        )
        placed = placed._replace(X=placed.X.holding(entries.max()))
    return placed, order


def buffer_rows(row_bytes: int, batch_size: int) -> int:
    """The rows of one buffer: a whole number of batches, and of runs."""
    unit = lcm(batch_size, _RUN)
    return unit * max(_BUFFER_BYTES // (max(row_bytes, 64) * unit), 1)


def shuffled_buffers(
    data: Block, batch_size: int, rng: np.random.Generator
) -> Iterator[tuple[Block, np.ndarray]]:
    """Buffers of one shape, with their rows' order; each is valid until the next is asked for."""
    n, width = data.X.shape
    size = buffer_rows(width * data.X.itemsize, batch_size)
    buffers, whole = -(-n // size), n // _RUN
    stretches = -(-whole // buffers)
    runs = rng.permuted(
        np.arange(stretches * buffers).reshape(stretches, buffers), axis=1
    ).T.ravel()
    runs, order = runs[runs < whole], rng.permutation(size)
    # One buffer is being read, one is waiting, and one is being filled.
    spares = [_empty_like(data, size) for _ in range(min(buffers, 3))]

    def filled() -> Iterator[tuple[Block, np.ndarray]]:
        for number in range(buffers):
            buffer, count = spares[number % len(spares)], min(size, n - number * size)
            chosen = runs[number * size // _RUN :][: size // _RUN]
            for source, target in _fields(data, buffer):
                _copy_runs(source[: whole * _RUN], chosen, target[: len(chosen) * _RUN])
                target[len(chosen) * _RUN : count] = source[n - count + len(chosen) * _RUN :]
            yield to_device(buffer), order if count == size else rng.permutation(count)

    return one_ahead(filled())


def shuffled_stream(
    pieces: Iterable[Block], layout: Layout, batch_size: int, rng: np.random.Generator
) -> Iterator[tuple[Block, np.ndarray]]:
    """Consecutive buffers, with their rows' order; each is valid until the next is asked for."""
    batches = min(int(_STREAM_BYTES / layout.row_bytes) // batch_size, -(-layout.n // batch_size))
    size, count = max(batches, 1) * batch_size, 0
    buffer: Block | None = None
    parts: list[Block] = []

    def filled() -> tuple[Block, np.ndarray]:
        if buffer is not None:
            return to_device(buffer), rng.permutation(count)
        block = join(parts)
        parts.clear()
        return shuffled_whole(to_device(block, padded=True), block, batch_size, rng)

    for piece in pieces:
        if buffer is None and not layout.sparse:
            buffer = _empty_like(piece, size)
        start = 0
        while taken := min(len(piece.y) - start, size - count):
            if buffer is None:
                parts.append(piece.select(np.arange(start, start + taken)))
            else:
                for source, target in _fields(piece, buffer):
                    target[count : count + taken] = source[start : start + taken]
            start, count = start + taken, count + taken
            if count == size:
                yield filled()
                count = 0
    if count:
        yield filled()


def _fields(source: Block, target: Block) -> list[tuple[Any, Any]]:
    """Each array that `source` has, with its counterpart."""
    return [pair for pair in zip(source, target, strict=True) if pair[0] is not None]


def _copy_runs(source: np.ndarray, runs: np.ndarray, target: np.ndarray) -> None:
    source, target = (part.reshape(-1, _RUN, *part.shape[1:]) for part in (source, target))
    if source.flags.c_contiguous:
        np.take(source, runs, 0, out=target, mode="clip")
    else:
        target[...] = source[runs]


def one_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each made in another thread while the one before it is in use."""
    device = jax.config.jax_default_device  # each thread has its own

    def make() -> Item | None:
        with jax.default_device(device):
            return next(items, None)

    with ThreadPoolExecutor(1) as thread:
        pending = thread.submit(make)
        while (item := pending.result()) is not None:
            pending = thread.submit(make)
            yield item


def _empty_like(data: Block, rows: int) -> Block:
    def aligned(field: Array) -> np.ndarray:
        count = rows * field[:1].nbytes
        raw = np.zeros(count + _ALIGNMENT, np.uint8)
        start = -raw.ctypes.data % _ALIGNMENT
        return raw[start : start + count].view(field.dtype).reshape(rows, *field.shape[1:])

    return Block(*(None if field is None else aligned(field) for field in data))

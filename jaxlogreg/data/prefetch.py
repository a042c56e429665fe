"""Arithmetic on one chunk while the next is read.

The user's iterator runs in the caller's thread, which joins in the arithmetic once it is far enough
ahead. So an iterator may hold things that belong to one thread, such as a database connection, and
Ctrl-C reaches it.
"""

import contextvars
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any

import jax
import numpy as np
from scipy.sparse import issparse

from jaxlogreg.data import threads
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block

Task = Callable[[], Any]

BYTES_PER_WORKER = 8 * 2**20  # of chunks in hand; less, and workers wait for the reader


def depth(block: Block) -> int:
    """How many chunks of this size may be in use while another is read."""
    size, workers = sum(part.nbytes for part in _buffers(block)), threads.workers()
    return min(max(workers * BYTES_PER_WORKER // max(size, 1), 1), 2 * workers)


def overlapped(
    chunks: Iterable[tuple[Sequence[Task], int]],
) -> Generator[Iterator[Any], None, None]:
    """The results of each chunk's tasks, in order, so that sums come out the same to the bit.

    With its tasks, each chunk says how many chunks may be unfinished when the next is asked for.
    """
    # The caller counts as a worker: one thread too many would be set aside holding Python's lock.
    pool = threads.pool(max(threads.workers() - 1, 1))
    pending: deque[deque[Future]] = deque()  # by chunk
    queue: deque[tuple[Future, Task]] = deque()  # not yet taken up by any thread
    helpers: deque[Future] = deque()

    def take_up() -> bool:
        try:
            future, task = queue.popleft()
        except IndexError:
            return False
        try:
            future.set_result(threads.alone(task))
        except Exception as error:
            future.set_exception(error)
        return True

    def results(futures: deque[Future]) -> Iterator[Any]:
        while futures:
            while not futures[0].done() and take_up():
                pass
            yield futures.popleft().result()

    try:
        for tasks, most in chunks:
            pending.append(deque(Future() for _ in tasks))
            queue.extend(zip(pending[-1], tasks, strict=True))
            helpers.extend(pool.submit(contextvars.copy_context().run, take_up) for _ in tasks)
            del tasks  # or they would keep a finished chunk in memory
            while len(pending) > most:
                yield results(pending.popleft())
            while helpers and helpers[0].done():
                helpers.popleft()
        while pending:
            yield results(pending.popleft())
    finally:
        queue.clear()
        wait([helper for helper in helpers if not helper.cancel()])


class ReuseWatch:
    """Tells whether an iterator refills the memory of chunks that would still be in use.

    Recent chunks are kept alive, so a new one can share their memory only if it was meant to.
    """

    def __init__(self) -> None:
        self._recent: deque[list[Array]] = deque()

    def sees_again(self, block: Block) -> bool:
        buffers = _buffers(block)
        reused = any(_overlap(a, b) for old in self._recent for a in old for b in buffers)
        self._recent.append(buffers)
        while len(self._recent) > depth(block):
            self._recent.popleft()
        return reused


def _buffers(block: Block) -> list[Array]:
    """Those that may be the user's own; labels are always copied as they are encoded."""
    X = block.X
    parts = (X.data, X.indices, X.indptr) if issparse(X) else (X,)
    return [part for part in (*parts, block.weight, block.offset) if part is not None]


def _overlap(a: Array, b: Array) -> bool:
    if isinstance(a, jax.Array) and isinstance(b, jax.Array):  # either may be a view of a tensor
        return any(x.start < y.stop and y.start < x.stop for x in _spans(a) for y in _spans(b))
    if isinstance(a, jax.Array) or isinstance(b, jax.Array):
        return False
    try:
        return np.shares_memory(a, b, max_work=1_000)
    except np.exceptions.TooHardError:
        return True


def _spans(array: jax.Array) -> list[range]:
    """The addresses of its shards."""
    shards = [(each.data.unsafe_buffer_pointer(), each.data) for each in array.addressable_shards]
    return [range(start, start + shard.nbytes) for start, shard in shards]

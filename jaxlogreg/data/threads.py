"""One thread per core for work on the host, with BLAS's own threads held back.

BLAS threads keep spinning after a call, and would take the cores from the next pass.
"""

import contextvars
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from math import inf

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks for it)
from threadpoolctl import LibController, ThreadpoolController

_TOO_SMALL = 50_000  # entries of X; BLAS would not start its threads either

_alone = contextvars.ContextVar("alone", default=False)
_abandoned = contextvars.ContextVar[threading.Event]("abandoned")


class _Limit:
    """A process-wide limit is shared by fits that overlap in time: the last one lifts it."""

    lock = threading.Lock()
    holders = 0
    before: Sequence[tuple[LibController, int]] = ()
    workers = 1


@cache
def _blas(*, per_thread: bool) -> list[LibController]:
    """The libraries whose limit holds for the calling thread alone, or those for the process."""
    return [
        library
        for library in ThreadpoolController().select(user_api="blas").lib_controllers
        if per_thread
        == (library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp")
    ]


def _limit(*, per_thread: bool) -> list[tuple[LibController, int]]:
    """Set these libraries to one thread. Returns those that this changed, with their counts."""
    before = [(library, library.num_threads) for library in _blas(per_thread=per_thread)]
    _set_threads((library, 1) for library, count in before if count > 1)
    return [(library, count) for library, count in before if library.num_threads != count]


def _set_threads(counts: Iterable[tuple[LibController, int]]) -> None:
    for library, count in counts:
        library.set_num_threads(count)
        if library.internal_api == "openblas":  # or threadpoolctl would let no other thread lift it
            library.clear_controlling_thread()


@cache
def _pool(process: int, size: int | None) -> ThreadPoolExecutor:
    """Keyed by process, because threads do not survive a fork."""
    return ThreadPoolExecutor(size or os.cpu_count(), "jaxlogreg", partial(_limit, per_thread=True))


def pool(size: int | None = None) -> ThreadPoolExecutor:
    """Threads that are kept for later passes; by default, one for each core."""
    return _pool(os.getpid(), size)


@contextmanager
def own_threads(entries: float = inf) -> Iterator[None]:
    """Take over BLAS's share of the cores, which respects OMP_NUM_THREADS and joblib's limits."""
    if entries < _TOO_SMALL:
        yield
        return
    with _Limit.lock:
        if not _Limit.holders:
            libraries = *_blas(per_thread=False), *_blas(per_thread=True)
            shares = [library.num_threads for library in libraries]
            _Limit.workers = min(shares, default=os.cpu_count() or 1)
            _Limit.before = _limit(per_thread=False)
        _Limit.holders += 1
    own = _limit(per_thread=True)
    try:
        yield
    finally:
        _set_threads(own)
        with _Limit.lock:
            _Limit.holders -= 1
            if not _Limit.holders:
                _set_threads(_Limit.before)
                _Limit.workers = 1


def workers() -> int:
    """How many threads `in_ranges` uses: one, outside `own_threads`."""
    return 1 if _alone.get() else _Limit.workers


def alone[Result](task: Callable[[], Result]) -> Result:
    """Run a task in this thread only, because others like it have the other cores."""
    context = contextvars.copy_context()
    context.run(_alone.set, True)
    return context.run(task)


def while_wanted[Item](items: Iterable[Item]) -> Iterator[Item]:
    """For loops in `in_ranges`: they end early once the caller has left, as on Ctrl-C."""
    abandoned = _abandoned.get(None)
    for item in items:
        if abandoned and abandoned.is_set():
            raise CancelledError
        yield item


def in_ranges[Item, Result](
    function: Callable[[Sequence[Item]], Result], items: Sequence[Item]
) -> list[Result]:
    """`function` of one consecutive range of `items` per thread, in order.

    The ranges are fixed in advance, so sums come out the same to the bit on every run.
    """
    count = min(workers(), len(items))
    if count <= 1:
        return [function(items)]
    first, *rest = (
        items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)
    )
    abandoned = threading.Event()
    # The copied context carries NumPy's error state to the worker.
    context = contextvars.copy_context()
    context.run(_abandoned.set, abandoned)
    try:
        pending = [pool().submit(context.copy().run, function, part) for part in rest]
        return [function(first), *(future.result() for future in pending)]
    finally:
        abandoned.set()

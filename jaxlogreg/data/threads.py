"""One thread per core for work on the host, with BLAS's own threads held back.

BLAS threads keep spinning after a call, and would take the cores from the next pass.
"""

import contextvars
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from math import inf
from typing import TypeVar

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks for it)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_TOO_SMALL = 50_000  # entries of X; BLAS would not start its threads either

_alone = contextvars.ContextVar("alone", default=False)
_abandoned = contextvars.ContextVar[threading.Event]("abandoned")


class _Limit:
    """The limit is process-wide, so fits that overlap in time share it: the last one lifts it."""

    lock = threading.Lock()
    holders = 0
    lift = ExitStack()
    workers = 1


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(process: int, size: int | None) -> ThreadPoolExecutor:
    """Keyed by process, because threads do not survive a fork."""
    return ThreadPoolExecutor(size or os.cpu_count(), thread_name_prefix="jaxlogreg")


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
            shares = [library.num_threads for library in _blas().lib_controllers]
            _Limit.workers = min(shares, default=os.cpu_count() or 1)
            _Limit.lift.enter_context(_blas().limit(limits=1))
        _Limit.holders += 1
    try:
        yield
    finally:
        with _Limit.lock:
            _Limit.holders -= 1
            if not _Limit.holders:
                _Limit.lift.close()
                _Limit.workers = 1


def workers() -> int:
    """How many threads `in_ranges` uses: one, outside `own_threads`."""
    return 1 if _alone.get() else _Limit.workers


def alone(task: Callable[[], Result]) -> Result:
    """Run a task in this thread only, because others like it have the other cores."""
    context = contextvars.copy_context()
    context.run(_alone.set, True)
    return context.run(task)


def while_wanted(items: Iterable[Item]) -> Iterator[Item]:
    """For loops in `in_ranges`: they end early once the caller has left, as on Ctrl-C."""
    abandoned = _abandoned.get(None)
    for item in items:
        if abandoned and abandoned.is_set():
            raise CancelledError
        yield item


def in_ranges(function: Callable[[Sequence[Item]], Result], items: Sequence[Item]) -> list[Result]:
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

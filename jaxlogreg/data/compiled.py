"""Calls into compiled code: with float64 enabled, and with the time spent compiling kept apart."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from itertools import compress
from math import inf
from time import perf_counter
from typing import Any

import jax
import numpy as np
from scipy.sparse import csr_array

from jaxlogreg import cuda
from jaxlogreg.data.parcel import Parcel
from jaxlogreg.maths.arrays import Array, Matrix
from jaxlogreg.maths.sparse import Csr
from jaxlogreg.maths.sums import Block

HOST = "cpu"  # the platform of the devices that are no accelerator
_SMALL_MATRIX = 2**19  # entries
_ON_HOST = np.ndarray, np.generic
_AT_ONCE = np.ndarray, csr_array, jax.core.Tracer  # a traced call is part of its caller's program


class _Compiling(threading.local):
    """The time for which JAX reports that this thread has been tracing, lowering and compiling."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.spans: deque[tuple[float, float]] = deque(maxlen=10_000)


def _note_span(event: str, start_time: float, end_time: float, **_: Any) -> None:
    if event.startswith("/jax/core/compile/"):
        spans = _compiling.spans
        while spans and spans[-1][0] >= start_time:  # an inner function's, which ended first
            inner_start, inner_end = spans.pop()
            _compiling.seconds -= inner_end - inner_start
        spans.append((start_time, end_time))
        _compiling.seconds += end_time - start_time


_compiling = _Compiling()
jax.monitoring.register_event_time_span_listener(_note_span)


def clock() -> float:
    """Seconds, less those that this thread has spent compiling."""
    return perf_counter() - _compiling.seconds


@contextmanager
def own_mode() -> Iterator[None]:
    """For this thread, JAX's settings as the library needs them, whatever the caller's are."""
    no_mesh = nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None)
    with no_mesh, jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        yield


def run(jitted: Any, *args: Any, **static: Any) -> Any:
    """Call a jitted function. It returns before the device has finished."""
    with own_mode():
        return jitted(*args, **static)


def compute(function: Callable[..., Any], /, *args: Any, **static: Any) -> Any:
    """`function` where its first argument lies: by NumPy, or compiled for that array's device."""
    if isinstance(args[0], _AT_ONCE):
        return function(*args, **static)
    return run(_jitted(function, False, *static), Parcel.of(args, _ON_HOST), **static)


def start(function: Callable[..., Any], /, *args: Any, **static: Any) -> Any:
    """`compute` on a device, for results that are to be fetched later."""
    return run(_jitted(function, True, *static), Parcel.of(args, _ON_HOST), **static)


def ask(function: Callable[..., Any], /, *args: Any, **static: Any) -> Any:
    """`compute`, with the results on the host."""
    if isinstance(args[0], _AT_ONCE):
        return function(*args, **static)
    return fetch(start(function, *args, **static))


def fetch(results: Any) -> Any:
    """An array, or a pytree of them, on the host."""
    if isinstance(results, np.ndarray):
        return results
    leaves, structure = jax.tree.flatten(results)
    there = [isinstance(leaf, jax.Array) for leaf in leaves]
    for leaf in compress(leaves, there) if sum(there) > 1 else ():
        leaf.copy_to_host_async()
    leaves = [np.asarray(leaf) if far else leaf for leaf, far in zip(leaves, there, strict=True)]
    results = jax.tree.unflatten(structure, leaves)
    return results.opened() if isinstance(results, Parcel) else results


def within_reach(matrix: Array) -> Array:
    """On the host, if multiplying by it there takes less time than a call to its device."""
    return fetch(matrix) if matrix.size <= _SMALL_MATRIX else matrix


def fetch_rows(block: Block) -> Block:
    """Rows on the host, as NumPy's or SciPy's."""
    block = fetch(block)
    return block._replace(X=block.X.on_host()) if isinstance(block.X, Csr) else block


def send(X: Any, device: Any) -> Any:
    with own_mode():
        return jax.device_put(X, device)


def free_bytes(device: Any) -> float:
    """What JAX may still allocate on an accelerator, beside whatever else is using it."""
    statistics = device.memory_stats() or {}  # none on a CPU, nor with the platform allocator
    in_use, limit = statistics.get("bytes_in_use", 0), statistics.get("bytes_limit", inf)
    reserved = statistics.get("pool_bytes", in_use)
    unclaimed = cuda.free_memory(device) if reserved < limit else None
    return min(limit, inf if unclaimed is None else reserved + unclaimed) - in_use


def accelerators() -> list[Any]:
    """Those to use unasked: the caller's `jax.default_device`, or else all local ones.

    Where there can be none, JAX's back end is not started: its threads would hang a forked child.
    """
    if cuda.possible_platforms() == {HOST}:
        return []
    chosen = jax.config.jax_default_device  # a device, a platform's name, or None
    devices = [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)
    return [device for device in devices if accelerates(device)]


def accelerates(device: Any) -> bool:
    return device.platform != HOST


def on_accelerator(array: Matrix | Csr) -> bool:
    array = array.values if isinstance(array, Csr) else array
    return isinstance(array, jax.Array) and accelerates(next(iter(array.devices())))


def rounded_up(size: int) -> int:
    """The next of four sizes to each doubling, so that few shapes are ever compiled."""
    step = 1 << max(int(size).bit_length() - 3, 6)
    return max(-(-int(size) // step), 1) * step


@cache
def _jitted(function: Callable[..., Any], wrapped: bool, *static: str) -> Any:
    def opening(args: Parcel, **static: Any) -> Any:
        results = function(*args.opened(), **static)
        return Parcel.of(results, jax.Array) if wrapped else results

    opening.__name__ = function.__name__
    return jax.jit(opening, static_argnames=static, compiler_options=_compiler_options())


@cache
def _compiler_options() -> dict[str, Any]:
    """XLA would spend seconds on each matrix product, timing kernels of its own against cuBLAS."""
    options = {"xla_gpu_enable_triton_gemm": False}
    try:
        jax.jit(lambda: None, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:  # a release without this option refuses it
        return {}
    return options

"""Calls into compiled code: with float64 enabled, and with the time spent compiling kept apart."""

import threading
from collections.abc import Callable
from functools import cache
from math import inf
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np

from jaxlogreg.maths.arrays import Array

HOST = "cpu"  # the platform of the devices that are no accelerator


class _Compiling(threading.local):
    seconds = 0.0


_compiling = _Compiling()
_seen: WeakKeyDictionary[Any, set[Any]] = WeakKeyDictionary()


def clock() -> float:
    """Seconds, less those that this thread has spent compiling."""
    return perf_counter() - _compiling.seconds


def run(jitted: Any, *args: Any, **static: Any) -> Any:
    """Call a jitted function. It returns before the device has finished."""
    leaves, structure = jax.tree.flatten(args)
    shapes = ((a.shape, a.dtype, getattr(a, "sharding", None)) for a in leaves)
    key, seen = (structure, *static.values(), *shapes), _seen.setdefault(jitted, set())
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        if key not in seen:
            start = perf_counter()
            jitted.lower(*args, **static).compile()
            _compiling.seconds += perf_counter() - start
            seen.add(key)
        return jitted(*args, **static)


def compute(function: Callable[..., Any], *args: Any, **static: Any) -> Any:
    """`function` where its first argument lies: by NumPy, or compiled for that array's device."""
    if isinstance(args[0], np.ndarray):
        return function(*args, **static)
    return run(_jitted(function, *static), *args, **static)


def fetch(results: Any) -> Any:
    """An array, or a tuple of them, on the host."""
    if not isinstance(results, tuple):
        return np.asarray(results) if isinstance(results, jax.Array) else results
    for part in results:
        if isinstance(part, jax.Array):
            part.copy_to_host_async()
    return jax.tree.map(fetch, results, is_leaf=lambda part: part is not results)


def free_bytes(device: Any) -> float:
    """What JAX may still allocate on an accelerator."""
    statistics = device.memory_stats()  # None on a CPU
    return statistics["bytes_limit"] - statistics["bytes_in_use"] if statistics else inf


def accelerates(device: Any) -> bool:
    return device.platform != HOST


def on_accelerator(array: Array) -> bool:
    return isinstance(array, jax.Array) and accelerates(next(iter(array.devices())))


def rounded_up(size: int) -> int:
    """The next of four sizes to each doubling, so that few shapes are ever compiled."""
    step = 1 << max(int(size).bit_length() - 3, 6)
    return max(-(-int(size) // step), 1) * step


@cache
def _jitted(function: Callable[..., Any], *static: str) -> Any:
    return jax.jit(function, static_argnames=static)

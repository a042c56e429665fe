"""Timing, peak memory, and a fresh process to take them in."""

import multiprocessing
import os
import platform
import re
import warnings
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np


class Measured(NamedTuple):
    result: Any
    seconds: float
    extra_bytes: float  # the peak of resident memory above the level before the call


def measure(function: Callable[[], Any]) -> Measured:
    if tracked := Path("/proc/self/clear_refs").exists():  # Linux can reset the peak
        Path("/proc/self/clear_refs").write_text("5")
    before = _peak() if tracked else np.nan
    start = perf_counter()
    result = function()
    return Measured(result, perf_counter() - start, _peak() - before if tracked else np.nan)


def best_time(function: Callable[[], Any], repeats: int = 5) -> float:
    """The least of several timings, after a call that is not timed."""
    function()
    return min(measure(function).seconds for _ in range(repeats))


def geometric_mean(values: list[float]) -> float:
    return float(np.exp(np.mean(np.log(values))))


def machine() -> str:
    found = [f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"]
    peers = "scikit-learn glum optax skglm python-glmnet liblinear-multicore cyanure"
    for name in ("jaxlogreg", "jax", "numpy", "scipy", *peers.split()):
        try:
            found.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            found.append(f"no {name}")
    return ", ".join(found)


class Fresh:
    """A new process, in which `setup(*args)` makes a function to be called with a time limit.

    With `imported` modules it is forked from a process that holds them, where the system can. That
    starts at once, but slows the first call, so it is not for times that are reported.
    """

    def __init__(
        self, setup: Callable[..., Callable[..., Any]], *args: Any, imported: str = ""
    ) -> None:
        forked = imported and platform.system() == "Linux"
        context = multiprocessing.get_context("forkserver" if forked else "spawn")
        if forked:
            context.set_forkserver_preload(imported.split())
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, setup, args))
        self._process.start()
        far_end.close()

    def __enter__(self) -> Self:
        try:
            self._receive(None)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()

    def __call__(self, *args: Any, limit: float | None = None) -> Measured:
        self._pipe.send(args)
        return self._receive(limit)

    def _receive(self, limit: float | None) -> Any:
        if not self._pipe.poll(limit):
            raise TimeoutError
        if isinstance(reply := self._pipe.recv(), Exception):
            raise reply
        return reply


def _serve(pipe: Any, setup: Callable[..., Callable[..., Any]], args: tuple[Any, ...]) -> None:
    warnings.simplefilter("ignore")
    try:
        function = setup(*args)
        pipe.send(None)
        while True:
            call = pipe.recv()
            pipe.send(measure(lambda call=call: function(*call)))
    except Exception as error:
        pipe.send(error if isinstance(error, ImportError) else RuntimeError(repr(error)))


def _peak() -> float:
    return 1024 * float(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

"""What a fit has spent: reads of the data, and seconds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import jax


class Meter:
    """Counts passes, and runs a clock that stops for compiling and monitoring."""

    def __init__(self) -> None:
        self.passes = 0
        self._started = perf_counter()
        self._compiled: dict[Any, Callable[..., Any]] = {}

    @property
    def seconds(self) -> float:
        return perf_counter() - self._started

    @contextmanager
    def paused(self) -> Iterator[None]:
        seconds = self.seconds
        try:
            yield
        finally:
            self._started = perf_counter() - seconds

    def run(self, jitted: Any, *args: Any, **static: Any) -> Any:
        """Call a jitted function with float64 enabled, compiling it off the clock."""
        leaves, structure = jax.tree.flatten(args)
        key = (jitted, structure, *static.values(), *((a.shape, a.dtype) for a in leaves))
        with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
            if key not in self._compiled:
                with self.paused():
                    self._compiled[key] = jitted.lower(*args, **static).compile()
            return self._compiled[key](*args)

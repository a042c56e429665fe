"""What a fit has spent: reads of the data, and seconds."""

from collections.abc import Iterator
from contextlib import contextmanager

from jaxlogreg.data.compiled import clock


class Meter:
    """Counts passes, and runs a clock that stops for compiling and monitoring."""

    def __init__(self) -> None:
        self.passes, self.used_kernel = 0, False
        self._started = clock()

    @property
    def seconds(self) -> float:
        return clock() - self._started

    @contextmanager
    def paused(self) -> Iterator[None]:
        seconds = self.seconds
        try:
            yield
        finally:
            self._started = clock() - seconds

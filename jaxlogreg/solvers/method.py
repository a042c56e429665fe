"""What the driver asks of a method, and what the user may set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective.objective import Point

Schedule = Callable[[Any], Any]


@dataclass(frozen=True)
class Settings:
    tol: float
    max_iter: int
    learning_rate: float | Schedule | None = None
    batch_size: int | None = None
    precondition: bool = True


class Method(Protocol):
    # Whether the method steers by the shared curvature. If not, work on that is mere monitoring.
    second_order: bool

    def start(self, theta: Array | None) -> Point:
        """Iteration 0: the warm start, or the method's own choice."""

    def step(self, point: Point) -> Point | None:
        """The next iterate; None if the method can get no further."""

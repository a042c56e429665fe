"""What the driver asks of a method, and what the user may set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from jaxlogreg.data.rows import Rows
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Params
from jaxlogreg.objective.columns import Columns
from jaxlogreg.objective.objective import Objective, Point

Schedule = Callable[[Any], Any]


@dataclass(frozen=True)
class Settings:
    tol: float
    max_iter: int
    learning_rate: float | Schedule | None = None
    batch_size: int | None = None
    precondition: bool = True


@dataclass(frozen=True, kw_only=True)
class Task:
    """One fit, with everything checked. Each penalty is a number, or one for each column."""

    rows: Rows
    l2: Any
    l1: Any
    fit_intercept: bool
    solver: Any
    settings: Settings
    seed: int
    init: Params | None
    kernel: bool
    may_ridge: bool

    def objective(self, columns: Columns | None = None) -> Objective:
        penalties = {"l2": self.l2, "l1": self.l1}
        return Objective.of(
            self.rows, columns, fit_intercept=self.fit_intercept, kernel=self.kernel, **penalties
        )


class Method(Protocol):
    objective: Objective
    second_order: bool

    def start(self, theta: Array | None) -> Point:
        """Iteration 0: the warm start, or the method's own choice."""

    def step(self, point: Point) -> Point | None:
        """The next iterate; None if the method can get no further."""

"""The curvature that every solver shares.

It preconditions the default solver, and turns any solver's gradient g into an estimate of the gap,
F - F* = g^T H^-1 g / 2. With few enough parameters H is the full Hessian of a sample (`sampled`,
and with L1 `proximal`); with more it is kept by blocks (`blocks`).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from jaxlogreg.data.sampling import Sample
from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective.objective import Objective, Point, dot

# The gap is claimed to be at most this many times its estimate. That covers the sample's error,
# and what the curvature loses on the way to the optimum.
SAFETY = 3


class Curvature(ABC):
    exact: bool  # whether it holds the whole Hessian of its sample
    whole: bool  # whether it is taken from all rows
    drawn: Sample  # the latest sample
    sample: Objective  # the objective on the rows that it is taken from

    def __init__(self, objective: Objective, rng: np.random.Generator) -> None:
        self.objective, self._rng = objective, rng
        self.version = 0  # counts the refreshes
        self._at: Array = None  # where the last was made, if on the present sample
        self._newton: tuple[Point, int, Array, float] | None = None

    def refresh(self, theta: Array) -> None:
        """Take the curvature at theta."""
        if self._at is not theta:
            self._factorise(theta)
            self._at, self.version = theta, self.version + 1

    def distrust(self, point: Point, *, of_sample: bool = True) -> None:  # noqa: B027
        """Take note that a step was far too long, for the sample or else for all rows."""

    def fresh_at(self, point: Point) -> bool:
        return self.exact and self._at is point.theta

    def newton(self, point: Point) -> tuple[Array, float]:
        """The step to the minimum of the quadratic model, and the decrease that it promises."""
        if not self.version:
            self.refresh(point.theta)
        if not (self._newton and self._newton[0] is point and self._newton[1] == self.version):
            self._newton = point, self.version, *self._minimise_model(point)
        return self._newton[2:]

    def gap(self, point: Point) -> float:
        """A quick estimate of F - F*, from the curvature as it stands."""
        return SAFETY * self.newton(point)[1]

    @abstractmethod
    def solve(self, gradient: Array) -> Array:
        """H^-1 gradient."""

    @abstractmethod
    def confirmed_gap(self, point: Point, enough: float, *, of_sample: bool = False) -> float:
        """An estimate of F - F* that can be relied on, if it is at most `enough`."""

    @abstractmethod
    def keep_up(self, point: Point, gaps: Sequence[float], goal: float, *, of_sample: bool) -> None:
        """Renew the curvature if that pays, given the gaps of the steps since it last was."""

    @abstractmethod
    def gradient_noise(self) -> float:
        """The gap that the rounding errors of a gradient would seem to show."""

    @abstractmethod
    def _factorise(self, theta: Array) -> None: ...

    def _minimise_model(self, point: Point) -> tuple[Array, float]:
        step = self.solve(point.slope)
        step *= -1
        return step, abs(dot(point.slope, step)) / 2  # at the optimum, rounding decides its sign

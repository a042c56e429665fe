"""L-BFGS with the shared curvature as its initial matrix.

With a fresh factor and no history a step is Newton's. The factor is renewed whenever that is
cheaper than the passes that it would save, so small problems get Newton's method, and large ones a
single Hessian.
"""

from collections import deque
from collections.abc import Callable
from math import inf, log

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import budget
from jaxlogreg.objective.curvature import Curvature
from jaxlogreg.objective.objective import Objective, Point
from jaxlogreg.solvers.line_search import search

_MEMORY = 10
_PASSES_AFTER_RENEWAL = 3  # what is still to do with a good factor
_PATIENCE = 12  # steps that improve neither F nor the gap, before giving up


class Descent:
    def __init__(self, objective: Objective, curvature: Curvature) -> None:
        """`objective` is the curvature's own, or its sample."""
        self._objective, self._curvature = objective, curvature
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
        self._factor = curvature.factor
        self._gaps: list[float] = []  # since the factor was made
        self._least_gap, self._idle = inf, 0

    def step(self, point: Point, goal: float) -> Point | None:
        """A point nearer to a gap of `goal`; None if rounding error hides the way."""
        self._note(point)
        if self._passes_left(goal) > self._renewal_passes() + _PASSES_AFTER_RENEWAL:
            self._renew(point)
        new = self._search(point)
        if new is None and len(self._gaps) > 1:
            self._renew(point)
            new = self._search(point)
        if new is None:
            return None
        move, change = new.theta - point.theta, new.gradient - point.gradient
        if (bend := float(np.vdot(move, change))) > 0:
            self._pairs.append((move, change, bend))
        gap = self._gaps[-1]
        gained = (
            point.value - new.value > self._objective.value_noise(point)
            or gap < 0.9 * self._least_gap
        )
        self._least_gap, self._idle = min(gap, self._least_gap), 0 if gained else self._idle + 1
        return new if self._idle <= _PATIENCE else None

    def _search(self, point: Point) -> Point | None:
        return search(
            self._objective, point, self._direction(point.gradient), newton=not self._pairs
        )

    def _note(self, point: Point) -> None:
        gap = self._curvature.gap(point)
        if self._factor is not self._curvature.factor:
            self._factor, self._gaps = self._curvature.factor, []
            self._pairs.clear()
        self._gaps.append(gap)

    def _passes_left(self, goal: float) -> float:
        if len(self._gaps) < 2:
            return 0
        before, now = self._gaps[-2:]
        if not 0 < now < before:
            return inf
        # Steps go on below the goal only when the estimate has proved too low.
        return log(min(goal / now, 1e-3)) / log(now / before) if goal > 0 else inf

    def _on_sample(self) -> bool:
        return self._curvature.whole or self._objective is self._curvature.sample

    def _renewal_passes(self) -> float:
        refresh = budget.refresh_cost(self._curvature.sample) / budget.pass_cost(self._objective)
        return refresh if self._on_sample() else 2 * refresh + 3

    def _renew(self, point: Point) -> None:
        curvature = self._curvature
        # If a factor made on the way here is already slow, the sample is to blame.
        if not self._on_sample() and (self._refreshed or not curvature.stale(point.theta)):
            curvature.resample(point)
            self._refreshed = False
        else:
            self._refreshed = True
        curvature.refresh(point.theta)
        self._note(point)

    _refreshed = False

    def _direction(self, gradient: Array) -> Array:
        """The two-loop recursion."""
        amounts, direction = [], -gradient
        for move, change, bend in reversed(self._pairs):
            amounts.append(np.vdot(move, direction) / bend)
            direction -= amounts[-1] * change
        direction = self._curvature.solve(direction)
        if self._pairs:
            _, change, bend = self._pairs[-1]
            direction *= bend / max(np.vdot(change, self._curvature.solve(change)), bend / 100)
        for (move, change, bend), amount in zip(self._pairs, reversed(amounts), strict=True):
            direction += (amount - np.vdot(change, direction) / bend) * move
        return direction


def solve_sample(
    curvature: Curvature,
    theta: Array,
    goal: Callable[[Point], float],
    steps: int,
    *,
    confirm: bool = False,
) -> Point:
    """Descend on the curvature's sample until the gap is within `goal` of the point reached."""
    point, descent = curvature.sample.evaluate(theta), Descent(curvature.sample, curvature)
    for _ in range(steps):
        enough = goal(point)
        if curvature.gap(point) <= enough and (
            not confirm or curvature.confirmed_gap(point, enough, of_sample=True) <= enough
        ):
            break
        if (new := descent.step(point, enough)) is None:
            break
        point = new
    return point

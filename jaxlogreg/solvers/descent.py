"""L-BFGS with the shared curvature as its initial matrix.

With a fresh factor and no history a step is Newton's. The curvature is renewed whenever that is
cheaper than the passes that it would save, so small problems get Newton's method, and large ones a
single Hessian. With an L1 penalty the step is the proximal Newton step if the whole Hessian is
there, and else that of L-BFGS on the coefficients that are free to move.
"""

from collections.abc import Callable
from math import inf

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import budget
from jaxlogreg.objective.curvature import Curvature
from jaxlogreg.objective.objective import Objective, Point, dot
from jaxlogreg.solvers import line_search
from jaxlogreg.solvers.pairs import Pairs

_PATIENCE = 25  # steps that improve neither F nor the gap, before giving up
_PARABOLA = 0.1  # of the promised decrease: how far F may stray from a parabola along a step
_FURTHEST = 4  # whole steps, for the parabola's minimum
_LEAP, _SHORT = 1.5, 0.2  # a class's logits may move so many times the median's, or else this far
_MODEST = 0.02  # of a class's share of F; a step that promises no more is never held back
_MOST_R2 = 0.7
_AMPLE = 100  # rows per parameter; a smaller sample overstates R^2
_RETRIES = 3
_CUT = 0.02  # of a step; if the line search leaves less, the curvature was no guide


class Descent:
    def __init__(self, curvature: Curvature, *, of_sample: bool = False) -> None:
        """Descend on all rows, or on the curvature's sample."""
        self._curvature, self._of_sample = curvature, of_sample
        self.objective = curvature.sample if of_sample else curvature.objective
        self._turns = curvature.exact and not self.objective.l1  # see `Pairs`
        self._pairs = Pairs(
            self.objective.zeros(), budget.history_length(self.objective), turns=self._turns
        )
        self._version = curvature.version
        self._gaps: list[float] = []  # since the curvature was renewed
        self._least_gap, self._idle = inf, 0
        # The minimum of the last line, if that is known, and the Newton step from there.
        self._base: tuple[Point, Array] | None = None
        self._reached: Point | None = None

    def step(self, point: Point, goal: float) -> Point | None:
        """A point nearer to a gap of `goal`; None if rounding error hides the way."""
        if point is not self._reached:
            self._base = None
        self._note(point)
        self._curvature.keep_up(point, self._gaps, goal, of_sample=self._of_sample)
        if self._version != self._curvature.version:
            self._note(point)
        new = self._conjugate(point) if self._pairs and not self.objective.l1 else None
        new = new or self._search(point)
        if new is None:
            self._curvature.refresh(point.theta)
            self._pairs.clear()
            self._note(point)
            new = self._search(point)
        if new is None:
            return None
        gap, self._reached = self._gaps[-1], new
        gained = point.value - new.value > point.noise or gap < 0.9 * self._least_gap
        self._least_gap, self._idle = min(gap, self._least_gap), 0 if gained else self._idle + 1
        return new if self._idle <= _PATIENCE + len(self._gaps) // 2 else None

    def _conjugate(self, point: Point) -> Point | None:
        """A step that gains an exact line search for nothing, while F is as good as quadratic.

        The value and gradient at a line's minimum then follow from those at its ends, and the next
        step starts there. That makes the steps conjugate, which matters when there are many.
        """
        if not self._base:
            self._scale = self._pairs.scale(self._curvature.solve)
        (base, newton), self._base = self._base or (point, self._newton(point)), None
        for _ in range(_RETRIES):
            direction = self._quasi_newton(base, newton)
            trial = self.objective.evaluate(base.theta + direction)
            slope, new_slope = dot(base.gradient, direction), dot(trial.gradient, direction)
            if not slope < min(new_slope, 0):
                return None
            change, length = trial.gradient - base.gradient, slope / (slope - new_slope)
            turn = self._newton(trial) - newton
            self._pairs.add(direction, change, new_slope - slope, turn)
            stray = abs(trial.value - base.value - (slope + new_slope) / 2)
            if not (stray <= trial.noise - _PARABOLA * slope and length <= _FURTHEST):
                return trial if trial.value < point.value else None
            self._scale *= length**0.5
            for vector, start in ((direction, base.theta), (change, base.gradient)):
                vector *= length  # in place, which matters for millions of parameters
                vector += start
            value = trial.value + (length - 1) * new_slope / 2
            base = trial._replace(theta=direction, gradient=change, slope=change, value=value)
            newton = newton + length * turn
            if self.objective.rise(point, trial) < 0:
                self._base = base, newton
                return trial
        return None

    def _note(self, point: Point) -> None:
        gap = self._curvature.gap(point)
        if self._version != self._curvature.version:
            self._version, self._gaps = self._curvature.version, []
            self._base = None
            if self._curvature.exact:  # then it knows better than the history
                self._pairs.clear()
        self._gaps.append(gap)

    def _search(self, point: Point) -> Point | None:
        objective, curvature, self._base = self.objective, self._curvature, None
        newton = self._newton(point)
        if objective.l1 and not curvature.exact:
            new = line_search.in_orthant(objective, point, self._orthant_direction(point))
        else:
            direction, promised = curvature.newton(point)
            first = not (self._pairs or objective.l1 or point.theta[..., :-1].any())
            ample = curvature.whole or objective.rows.n > _AMPLE * direction.size
            if first and ample and curvature.exact:
                # From the null model, Newton's step is that of least squares and promises R^2 / 2.
                # That over 1 - R^2 is Fisher's discriminant, which is much nearer the optimum.
                direction = direction / (1 - min(2 * promised / (objective.classes - 1), _MOST_R2))
            if self._pairs and not objective.l1:
                self._scale = self._pairs.scale(curvature.solve)
                direction = self._quasi_newton(point, newton)
            fresh = curvature.fresh_at(point)
            new = line_search.wolfe(objective, point, direction, newton=fresh)
            if fresh and (
                not new or np.abs(new.theta - point.theta).max() < _CUT * np.abs(direction).max()
            ):
                curvature.distrust(new or point, of_sample=self._of_sample)
        if new:
            move, change = new.theta - point.theta, new.gradient - point.gradient
            if (bend := dot(move, change)) > 0:
                self._pairs.add(move, change, bend, self._newton(new) - newton)
        return new

    def _newton(self, point: Point) -> Array:
        """The Newton step, if the pairs have a use for it; else zero."""
        return self._curvature.newton(point)[0] if self._turns else 0.0

    def _quasi_newton(self, point: Point, newton: Array) -> Array:
        direction = self._pairs.direction(
            point.gradient, self._curvature.solve, self._scale, newton
        )
        if self.objective.classes > 2 and not (self._curvature.exact or self.objective.rows.sparse):
            _hold_back(self.objective, point, direction)
        # The recursion would amplify rounding errors in a direction that the curvature leaves out.
        return self.objective.centre(direction)

    def _orthant_direction(self, point: Point) -> Array:
        zero = point.theta == 0
        free = ~zero | (point.slope != 0)
        direction = self._pairs.direction_within(free, point.slope, self._curvature.solve)
        direction[zero & (direction * point.slope > 0)] = 0
        return direction


def _hold_back(objective: Objective, point: Point, direction: Array) -> None:
    """Shorten, in place, the parts of classes that would leap much further than the others.

    One class among hundreds is too little of F for the line search to stop it, and from far out it
    needs many steps to return.
    """
    promises = np.abs(np.einsum("kj,kj->k", direction, point.gradient)) * len(direction)
    if (least := _MODEST * point.value / promises).min() < 1:
        coef = direction[:, :-1]
        leaps = np.sqrt(np.einsum("kj,kj,j->k", coef, coef, objective.variances[:-1]))
        allowed = max(_LEAP * np.median(leaps), _SHORT) / leaps
        direction *= np.maximum(allowed, least).clip(max=1)[:, None]


def descend(
    curvature: Curvature,
    theta: Array,
    goal: Callable[[Point], float],
    steps: int,
    *,
    confirm: bool = False,
    of_sample: bool = False,
) -> Point:
    """Descend until the gap is within `goal` of the point reached."""
    descent = Descent(curvature, of_sample=of_sample)
    point = descent.objective.evaluate(theta)
    for _ in range(steps):
        enough = goal(point)
        if curvature.gap(point) <= enough and (
            not confirm or curvature.confirmed_gap(point, enough, of_sample=of_sample) <= enough
        ):
            break
        if (new := descent.step(point, enough)) is None:
            break
        point = new
    return point

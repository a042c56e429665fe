"""Step lengths, for a convex function with rounding error."""

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective.objective import Objective, Point, dot

_DECREASE = 1e-4  # of the decrease that the slope promises
_FLATTER = 0.9  # of the slope may remain; asking for less would cost passes
# In the loss's exponential tail a Newton step gains just one logit, and leaves 1/e of the slope.
_FLATTER_NEWTON = 0.33
_TRIALS = 40


def wolfe(objective: Objective, point: Point, direction: Array, *, newton: bool) -> Point | None:
    """A better point along `direction`, a whole step if that will do; None if there is none.

    An L1 penalty counts by its chord over the whole step, which is then the longest.
    """
    chord = objective.l1 and objective.l1_rise(point.theta, point.theta + direction)
    slope = dot(point.gradient, direction) + chord
    short, long, length, best = 0.0, np.inf, 1.0, None
    for _ in range(_TRIALS if slope < 0 else 0):
        trial = objective.evaluate(point.theta + (direction if length == 1 else length * direction))
        rise, new_slope = trial.value - point.value, dot(trial.gradient, direction) + chord
        # Once a change in F is lost in rounding, the slope still tells whether the step overshot.
        if rise <= _DECREASE * length * slope - point.noise or (
            rise <= point.noise and new_slope <= -_FLATTER * slope
        ):
            if new_slope >= (_FLATTER_NEWTON if newton else _FLATTER) * slope or (
                objective.l1 and length == 1
            ):
                return trial
            short, best = length, trial
        else:
            long = length
        if long == np.inf:
            length *= 4
        elif short:
            length = float(np.sqrt(short * long))
        else:
            length = _shorter(length, rise, slope, new_slope)
    return best


def in_orthant(objective: Objective, point: Point, direction: Array) -> Point | None:
    """Backtracking for an L1 penalty, in which coefficients stop where they reach zero."""
    length = 1.0
    for _ in range(_TRIALS):
        theta = point.theta + length * direction
        theta[..., :-1][(theta * point.theta < 0)[..., :-1]] = 0
        move = theta - point.theta
        promised = dot(point.gradient, move) + objective.l1_rise(point.theta, theta)
        if not move.any():
            break
        if not promised < 0:
            length /= 2
            continue
        trial = objective.evaluate(theta)
        if (rise := objective.rise(point, trial)) <= _DECREASE * promised:
            return trial
        new_slope = promised + dot(trial.gradient, move) - dot(point.gradient, move)
        length *= _shorter(1.0, rise, promised, new_slope)
    return None


def _shorter(length: float, rise: float, slope: float, new_slope: float) -> float:
    if not (np.isfinite(rise) and new_slope > 0):
        return length / 100
    # The secant suits a parabola. Far out F is a straight line, and its tangent does better.
    guess = min(length * slope / (slope - new_slope), length - rise / new_slope)
    return min(max(guess, 1e-3 * length), 0.7 * length)

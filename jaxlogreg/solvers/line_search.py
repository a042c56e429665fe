"""A step length that meets the Wolfe conditions, for a convex function with rounding error."""

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective.objective import Objective, Point

_DECREASE = 1e-4  # of the decrease that the slope promises
_FLATTER = 0.9  # of the slope may remain; asking for less would cost passes
# In the loss's exponential tail a Newton step gains just one logit, and leaves 1/e of the slope.
_FLATTER_NEWTON = 0.33
_TRIALS = 40


def search(objective: Objective, point: Point, direction: Array, *, newton: bool) -> Point | None:
    """A better point along `direction`, a whole step if that will do; None if there is none."""
    slope, noise = float(np.vdot(point.gradient, direction)), objective.value_noise(point)
    short, long, length, best = 0.0, np.inf, 1.0, None
    for _ in range(_TRIALS if slope < 0 else 0):
        trial = objective.evaluate(point.theta + length * direction)
        rise, new_slope = trial.value - point.value, float(np.vdot(trial.gradient, direction))
        # Once a change in F is lost in rounding, the slope still tells whether the step overshot.
        if rise <= _DECREASE * length * slope - noise or (
            rise <= noise and new_slope <= -_FLATTER * slope
        ):
            if new_slope >= (_FLATTER_NEWTON if newton else _FLATTER) * slope:
                return trial
            short, best = length, trial
        else:
            long = length
        if long == np.inf:
            length *= 4
        elif short:
            length = float(np.sqrt(short * long))
        elif np.isfinite(rise) and new_slope > 0:
            # The secant suits a parabola. Far out F is a straight line, and its tangent does better.
            guess = min(length * slope / (slope - new_slope), length - rise / new_slope)
            length = min(max(guess, 1e-3 * length), 0.7 * length)
        else:
            length *= 1e-2
    return best

"""The minimum of a quadratic plus an L1 penalty.

An active-set method: fix the signs, solve for the entries that have one, and go as far towards that
solution as lowers the model, setting to zero the entries that change sign on the way.
"""

import numpy as np
from scipy.linalg import LinAlgError
from scipy.linalg.lapack import dpotrf, dpotrs

from jaxlogreg.maths.arrays import Array

_SWEEPS = 200


class Lasso:
    def __init__(self, matrix: Array, weight: Array) -> None:
        """For g.s + s.M.s / 2 + sum(weight |start + s|), with M positive definite."""
        self._matrix, self._weight = matrix, weight
        self._factored: tuple[bytes, Array] = b"", None  # near the optimum the set seldom changes

    def minimise(self, gradient: Array, start: Array) -> tuple[Array, float]:
        """start + s, and the decrease."""
        matrix, weight = self._matrix, self._weight
        x, slope, decrease = start.copy(), gradient.copy(), 0.0
        settled = False  # whether x is optimal for the signs that it has
        for _ in range(_SWEEPS + len(x)):
            entering = (x == 0) & (np.abs(slope) > weight * (1 + 1e-10))
            if settled and not (entering & (weight > 0)).any():
                break
            signs = np.where(entering, -np.sign(slope), np.sign(x)) * (weight > 0)
            active, pull = (x != 0) | entering | (weight == 0), slope + weight * signs
            while True:
                step = self._solve(active, -pull)
                if not (backwards := entering & active & (step * signs < 0)).any():
                    break
                active &= ~backwards
            crossings = np.where(step * signs < 0, -x / step, np.inf)
            first, length = crossings.min(initial=np.inf), 1.0
            while True:  # as far as the first crossing, the model is sure to fall
                move = np.where(crossings <= length, -x, length * step)
                change = matrix @ move
                gain = -(pull + change / 2) @ move
                if gain > 0 or length <= first:
                    break
                length = max(length / 4, first)
            if not gain > 0:
                break
            x, slope, decrease, settled = x + move, slope + change, decrease + gain, first > 1
        return x, decrease

    def _solve(self, active: Array, force: Array) -> Array:
        step, places = np.zeros(len(force)), np.flatnonzero(active)
        if len(places):
            if self._factored[0] != active.tobytes():
                part = self._matrix.take(places, 0).take(places, 1)
                root, failed = dpotrf(part.T, lower=True, overwrite_a=True, clean=False)
                if failed:
                    raise LinAlgError("The Hessian is not positive definite.")
                self._factored = active.tobytes(), root
            step[places] = dpotrs(self._factored[1], force[places], lower=True)[0]
        return step

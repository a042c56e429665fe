"""The Taylor test: |f(h) - f(0) - h g| falls as h**2 if the slope g is right, and as h if not."""

from typing import NamedTuple

import numpy as np

from jaxlogreg.checker.noise import Curve

# The curve runs down from a step of a quarter of each entry, by factors of 2.
POWERS = range(-2, -51, -1)
# A remainder counts from this many times the noise, which then moves it by a few percent.
SIGNAL_TO_NOISE = 30.0
# The order is fitted to this many of the shortest steps that count: few enough to be asymptotic.
FITTED = 4


class TaylorCurve(NamedTuple):
    """Remainders against the step, which is relative to the size of the entries.

    `floor` is what noise and the tolerance explain. `order` is the curve's slope on logarithmic
    axes just above it, or None if it never increments above, as for a linear function.
    """

    steps: np.ndarray
    remainders: np.ndarray
    floor: np.ndarray
    order: float | None


def taylor_curve(
    curve: Curve, centre: float, derivative: float, noise: float, rtol: float
) -> TaylorCurve:
    """Shorten the step until the remainder has sunk into the noise."""
    rows: list[tuple[float, float, float]] = []
    for power in POWERS:
        step = 2.0**power
        remainder = abs(curve(step) - centre - step * derivative)
        if np.isfinite(remainder):
            rows.append((step, remainder, noise + rtol * step * abs(derivative)))
        if len(rows) >= 2 * FITTED and all(found <= 3 * low for _, found, low in rows[-FITTED:]):
            break
    steps, remainders, floor = np.reshape(rows, (-1, 3)).T
    clear = np.flatnonzero(remainders > floor + SIGNAL_TO_NOISE * noise)[-FITTED:]
    order = None
    if len(clear) == FITTED:
        order = float(np.polyfit(np.log(steps[clear]), np.log(remainders[clear]), 1)[0])
    return TaylorCurve(steps, remainders, floor, order)

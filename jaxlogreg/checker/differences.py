"""The directional derivative of a function, with an error bar, at a step that the function chooses.

With D(h) = (f(h) - f(-h)) / 2h, Richardson's estimate is R(h) = (4 D(h) - D(2h)) / 3, exact to
fourth order. Its error has three parts:

- noise, which grows as the step shrinks;
- truncation, which |R(h) - R(2h)| shows;
- half the jump between the one-sided derivatives. B(h) = (f(h) + f(-h) - 2 f(0)) / 2h is that
  plus terms in h and h**3, which (16 B(h) - 10 B(2h) + B(4h)) / 7 removes.

The step shrinks until noise is the largest part, and grows until it no longer is. That finds the
function's own scale, and a step shorter than the distance to a kink or the domain's boundary.
"""

from typing import NamedTuple

import numpy as np

from jaxlogreg.checker.noise import Curve

# Steps are 2**power, in units of the entry's magnitude. The first suits most float64 functions,
# which then cost six calls; the shortest is a few roundings of the entry.
FIRST_POWER, SHORTEST_POWER = -17, -50
# Powers skipped at a time while far from the best step: fewer calls, a coarser search.
STRIDE = 3
# Standard deviations of noise in the error bar.
SIGMAS = 4.0
# An error this many times the noise's part is not noise, even if that was underestimated.
NOISE_FACTOR = 6.0
# The share of a nearby secant's slope that counts as the size of a derivative near zero. Larger
# passes more noisy stationary points; smaller lets less hide in an entry that is small by chance.
SECANT_SHARE = 1 / 8


class Derivative(NamedTuple):
    """A derivative along a line. The truth, or both sides of a kink, lie within `error` of it."""

    value: float
    error: float
    step: float
    noise: float  # the part of the error that is due to noise
    size: float = 0.0  # the derivative's magnitude, or that of secants nearby where it vanishes
    kink: bool = False  # whether the error stays above the noise as the step shrinks

    @property
    def noise_bound(self) -> bool:
        """Whether noise explains the error."""
        return self.error <= NOISE_FACTOR * self.noise < np.inf


def extrapolate(near: float, far: float) -> float:
    """The limit at 0 of a quantity that is even in the step, from its values at h and 2h."""
    return (4 * near - far) / 3


class _RichardsonTable:
    """Estimates at steps that are powers of two, sharing their calls of the function."""

    def __init__(self, curve: Curve, centre: float, noise: float, epsilon: float) -> None:
        self.curve, self.centre, self.noise, self.epsilon = curve, centre, noise, epsilon
        self.increments: dict[float, np.ndarray] = {}
        self.estimates: dict[int, Derivative] = {}

    def estimate(self, power: int) -> Derivative:
        steps = np.ldexp([1.0, 2.0, 4.0], power)
        for step in steps:
            if step not in self.increments:
                values = self.curve(step), self.curve(-step)
                self.increments[step] = np.subtract(values, self.centre)
        up, down = np.array([self.increments[step] for step in steps]).T
        central, asymmetry = (up - down) / (2 * steps), (up + down) / (2 * steps)
        value, wider = extrapolate(*central[:2]), extrapolate(*central[1:])
        noise = SIGMAS * (self.noise + self.epsilon * (abs(up[1]) + abs(down[1]))) / steps[0]
        # Truncation is a fifteenth of the change in R where f is smooth, and all of it where f's
        # curvature jumps.
        error = np.hypot(noise, abs(value - wider) / 2 + abs(asymmetry @ [16, -10, 1]) / 7)
        if not np.isfinite(error):
            value, error, noise = 0.0, np.inf, 0.0
        self.estimates[power] = Derivative(value, error, steps[0], noise)
        return self.estimates[power]

    def secant(self, step: float) -> float:
        """The slope of the steeper chord over a step, as far as it rises above the noise."""
        rise = np.nan_to_num(np.abs(self.increments[step]), posinf=0).max()
        return max(0.0, rise - 2 * SIGMAS * self.noise) / step

    def best(self) -> Derivative:
        """The tightest estimate that no shorter step contradicts.

        Long steps can agree with one another and still step over a feature of the function.
        """
        best, *longer = (self.estimates[power] for power in sorted(self.estimates))
        for estimate in longer:
            if abs(estimate.value - best.value) > 3 * best.error + estimate.error:
                break
            if estimate.error <= best.error:
                best = estimate
        secant = max(self.secant(step) for step in self.increments if step >= best.step)
        # Truncation grows 16 times from step to step; only a kink's error stays near the best.
        level = [e for e in self.estimates.values() if e.error <= 3 * best.error]
        kink = sum(not estimate.noise_bound for estimate in level) > 1
        return best._replace(size=max(abs(best.value), SECANT_SHARE * secant), kink=kink)


def differentiate(
    curve: Curve, centre: float, *, noise: float, epsilon: float, longest: float, precision: float
) -> Derivative:
    """The derivative of `curve` at 0, where its value is `centre`.

    Args:
        noise: the standard deviation of the values near 0.
        epsilon: their relative rounding, which matters where they grow.
        longest: the longest step to take.
        precision: a relative error at which to stop searching.
    """
    table = _RichardsonTable(curve, centre, noise, epsilon)
    power = FIRST_POWER
    estimate = table.estimate(power)

    def precise(estimate: Derivative) -> bool:
        return estimate.error < precision * abs(estimate.value)

    while not (estimate.noise_bound or precise(estimate)) and power > SHORTEST_POWER:
        power -= STRIDE
        estimate = table.estimate(power)
    while estimate.noise_bound and not precise(estimate) and estimate.step < longest:
        power += 1 if table.secant(4 * estimate.step) else STRIDE
        estimate = table.estimate(power)
    best = table.best()
    if abs(best.value) <= best.error and estimate.step < longest:
        table.estimate(power + STRIDE)  # a zero derivative takes its size from longer secants
    return table.best()

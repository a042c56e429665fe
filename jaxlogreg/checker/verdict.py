"""From measured derivatives to a verdict.

Failing and passing need separate evidence. An entry is wrong when its gap to the differences is
more than every source of error explains. A line is confirmed when the gap and the error bar
together are small beside the derivative. What is neither makes the check inconclusive.
"""

from functools import cached_property, partial

import numpy as np

from jaxlogreg.checker.differences import extrapolate
from jaxlogreg.checker.layout import Leaf
from jaxlogreg.checker.lines import ROUNDINGS, Line, Measurements, Point
from jaxlogreg.checker.noise import HALF, SINGLE, Noise, output_noise
from jaxlogreg.checker.report import Obstacle, Verdict
from jaxlogreg.checker.tracing import Function

# A pass rules out relative errors above this, however noisy f is. Lower turns more noisy checks
# inconclusive. Where f allows, far smaller errors fail.
RESOLUTION = 0.02
# Error bars between the differences and a value that they contradict: the bars are estimates.
MARGIN = 3.0
# Standard deviations of its own rounding that a gradient is allowed. The worst of a million entries
# lies 5 out, and the deviation is itself known only roughly.
GRADIENT_SIGMAS = 8.0
# A gap below this share of the rounding happens by chance once in a thousand entries.
EXACT = 1e-3
# Mismatches that are tested for truncation error, at 14 calls of the gradient each.
MAX_RETESTS = 8


def _most(flags: np.ndarray) -> bool:
    """Whether more than half are true, and more than one."""
    return bool(np.count_nonzero(flags) > max(1, len(flags) / 2))


class Comparison:
    """The verdict at one point, for one level of noise in f."""

    def __init__(self, point: Point, noise: Noise, rtol: float, max_entries: int) -> None:
        self.point, self.noise, self.rtol = point, noise, rtol
        self.measurements = Measurements(point, noise.level, rtol, max_entries)
        self.singles = list(self.measurements.singles.values())
        self.lines = self.singles + self.measurements.directions
        self.mismatches = [line for line in self.singles if self.contradicts(line, point.claimed)]
        self.mismatches.sort(key=lambda line: -self._gap(line, point.claimed) / line.weights[0])
        self.wrong_line = next(filter(self._mismatch_remains, self.mismatches[:MAX_RETESTS]), None)
        self.unresolved: list[Line] = []
        if self.wrong_line is None:
            self.unresolved = [line for line in self.lines if not self._confirmed(line)]
            self.wrong_line = next(filter(self._autodiff_contradicts, self.unresolved), None)
        self.verdict: Verdict = (
            "fail" if self.wrong_line else "inconclusive" if self.unresolved else "pass"
        )

    @property
    def obstacle(self) -> Obstacle:
        """Why some lines are unresolved."""
        if any(np.isinf(line.derivative.error) for line in self.unresolved):
            return "boundary"
        # Seen from the long steps that noise forces, any curvature looks like a kink.
        near = any(line.derivative.kink and line.derivative.step <= 1 for line in self.unresolved)
        return "kink" if near else "noise"

    @property
    def stationary(self) -> bool:
        """Whether the gradient is so small that a multiple of it would pass as well."""
        return all(
            abs(line.derivative.value) <= RESOLUTION * line.derivative.size for line in self.lines
        )

    @cached_property
    def autodiff_wrong(self) -> bool:
        """Whether the differences contradict `jax.grad` where f is smooth."""
        autodiff = self.point.autodiff
        return autodiff is not None and any(
            self.contradicts(
                line, autodiff, MARGIN * self._truncation_error(line, self.point.problem.autodiff)
            )
            for line in self.singles
            if not line.derivative.kink and self.contradicts(line, autodiff)
        )

    @property
    def failure_confirmed(self) -> bool:
        """Whether a failure has independent evidence that the differences saw the whole function.

        Autodiff gives it. So does the gradient, if most of the leaf is one exact multiple of them.
        """
        if self.wrong_line is None or self.point.autodiff is not None:
            return self.wrong_line is not None and not self.autodiff_wrong
        leaf, _ = self.point.problem.layout.locate(self.wrong_line.entries[0])
        lines = [
            line
            for line in self._within(leaf) + self.measurements.directions
            if line.derivative.value
        ]
        ratios = np.array(
            [line.along(self.point.claimed) / line.derivative.value for line in lines]
        )
        return _most(np.abs(ratios / np.median(ratios) - 1) < EXACT / 100)

    def uncertainty(self, line: Line) -> float:
        """The largest relative error that one entry on the line could have, as far as measured."""
        claimed, derivative = self.point.claimed, line.derivative
        gap, size = self._gap(line, claimed), np.abs(claimed[line.entries] * line.weights).min()
        # The secants around an entry near zero may outweigh noise, but not a real gap.
        if not self._exceeds(line, gap - derivative.error):
            size = max(size, derivative.size / len(line.entries))
        return (gap + derivative.error) / np.float64(size)

    def contradicts(self, line: Line, gradient: np.ndarray, slack: float = 0.0) -> bool:
        """Whether the differences rule out one entry of a gradient, given further slack."""
        allowed = max(
            MARGIN * line.derivative.error, self._kink_allowance if line.derivative.kink else 0.0
        )
        return self._exceeds(line, self._gap(line, gradient) - allowed - slack)

    def _within(self, leaf: Leaf) -> list[Line]:
        return [
            line for line in self.singles if leaf.span.start <= line.entries[0] < leaf.span.stop
        ]

    def _gap(self, line: Line, gradient: np.ndarray) -> float:
        return abs(line.along(gradient) - line.derivative.value)

    def _exceeds(self, line: Line, gap: float) -> bool:
        """Whether a gap is more than the tolerance and the gradient's own rounding."""
        gap -= self.rtol * abs(line.along(self.point.claimed))
        return not (gap <= 0 or gap <= GRADIENT_SIGMAS * self._rounding(line))

    def _rounding(self, line: Line) -> float:
        """Along a direction, whose entries are alike, the first stands for them all."""
        first = self._gradient_noise[line.entries[0]] * abs(line.weights[0])
        return first * np.sqrt(len(line.entries))

    @cached_property
    def _gradient_noise(self) -> np.ndarray:
        """The rounding of the gradient in the user's dtypes, and of float32 constants in it."""
        noise = self._noise_of(partial(self.point.problem.gradient, wide=False))
        # Widened to float64, a gradient still carries that noise only if it has rounded constants.
        # A leaf that is mostly exact has none; in a gradient that is, a leaf has one or two.
        if self.point.problem.wide_gradient:
            leaves = self.point.problem.layout.leaves
            exact = [leaf for leaf in leaves if self._mostly_exact(self._within(leaf), noise)]
            if self._mostly_exact(self.singles, noise):
                noise *= 2 / GRADIENT_SIGMAS
            for leaf in exact:
                noise[leaf.span] *= EXACT
        return np.maximum(noise, self.point.sensitivity())

    def _mostly_exact(self, lines: list[Line], noise: np.ndarray) -> bool:
        noisy = [line for line in lines if line.along(noise) > 0]
        gaps = [self._gap(line, self.point.claimed) / line.along(noise) for line in noisy]
        return _most(np.less(gaps, EXACT))

    @cached_property
    def _autodiff_noise(self) -> np.ndarray:
        return self._noise_of(self.point.problem.autodiff)

    def _noise_of(self, gradient: Function) -> np.ndarray:
        """The noise of a gradient in the first entry of each line, and zero elsewhere."""
        point, entries = self.point, [line.entries[0] for line in self.lines]
        coarse = self.noise.spacing >= HALF or point.problem.epsilon >= HALF

        def curve(probe: np.ndarray, step: float) -> np.ndarray:
            return gradient(point.x + step * probe)[entries]

        noise = np.zeros_like(point.x)
        noise[entries] = np.max([output_noise(partial(curve, p), coarse) for p in point.probes], 0)
        return noise

    @cached_property
    def _kink_allowance(self) -> float:
        """Where kinks meet, a valid convention can lie outside an entry's one-sided derivatives."""
        errors = [line.derivative.error for line in self.lines if line.derivative.kink]
        return 2 * float(np.hypot.reduce(errors))

    def _mismatch_remains(self, line: Line) -> bool:
        """Whether a mismatch remains, allowing for conventions at kinks and long steps."""
        if line.derivative.kink and self._autodiff_gap(line) <= RESOLUTION * line.derivative.size:
            return False
        truncation = self._truncation_error(line, self.point.problem.gradient)
        return self.contradicts(line, self.point.claimed, MARGIN * truncation)

    def _truncation_error(self, line: Line, gradient: Function) -> float:
        """What the differences missed, if this gradient is right, by taking too long a step.

        Noise can hide a narrow feature of f, but a right gradient would show it, by changing
        between the point and the ends of the step.
        """
        derivative, step = (
            self.point.curve(line.entries, line.weights, gradient),
            line.derivative.step,
        )

        def mean(step: float) -> float:
            return (derivative(step) + derivative(-step)) / 2

        # Unrelated steps, since an oscillation can look flat at any one.
        limits = [extrapolate(mean(h / 2), mean(h)) for h in (step, step / np.e, step / 9)]
        return np.nan_to_num(np.abs(np.subtract(limits, mean(step / 1024))).max())

    def _autodiff_gap(self, line: Line) -> float:
        """The largest disagreement with autodiff among the line's entries; NaN without it."""
        point, entries = self.point, line.entries
        if point.autodiff is None:
            return np.nan
        return np.abs((point.claimed[entries] - point.autodiff[entries]) * line.weights).max()

    @cached_property
    def _autodiff_trusted(self) -> bool:
        """Whether `jax.grad` may decide entries that noise hides from the differences.

        A custom rule is a hand gradient itself. JAX's own functions use `stop_gradient`, so that
        is accepted once the differences confirm the steepest line.
        """
        autodiff, overrides = self.point.autodiff, self.point.problem.overrides
        if autodiff is None or overrides - {"stop_gradient"} or self.autodiff_wrong:
            return False
        # At a corner of max or abs, autodiff follows a convention, and jumps beside the point.
        beside = self.point.problem.autodiff(self.point.x + SINGLE * self.point.direction)
        if beside is None or not np.abs(beside - autodiff).max() <= np.abs(autodiff).max() / 10:
            return False
        line = max(self.lines, key=lambda line: abs(line.along(autodiff)))
        error = self._gap(line, autodiff) + line.derivative.error
        return not overrides or error <= RESOLUTION * line.derivative.size

    def _autodiff_contradicts(self, line: Line) -> bool:
        if len(line.entries) > 1 or line.derivative.kink or not self._autodiff_trusted:
            return False
        gap = self._autodiff_gap(line)
        if not gap > RESOLUTION * abs(line.along(self.point.claimed)):
            return False
        return self._exceeds(line, gap - GRADIENT_SIGMAS * line.along(self._autodiff_noise))

    def _confirmed(self, line: Line) -> bool:
        """Whether autodiff, the differences or the flatness of f confirm a line's entries."""
        claimed, derivative = self.point.claimed, line.derivative
        if any(line is mismatch for mismatch in self.mismatches):
            return False
        terms = np.abs(claimed[line.entries] * line.weights)
        if self._autodiff_trusted and not derivative.kink:
            gap = self._autodiff_gap(line)
            if self._autodiff_contradicts(line):
                return False
            if gap <= RESOLUTION * terms.max() and self._gap(line, claimed) <= (
                MARGIN * derivative.error + RESOLUTION * np.hypot.reduce(terms)
            ):
                return True
        if self.uncertainty(line) <= RESOLUTION:
            return True
        largest = max(other.derivative.size for other in self.lines)
        # A derivative that cancels, as for attention's key bias, is the rounding of larger ones.
        rounding = ROUNDINGS * min(self.point.problem.value_epsilon, SINGLE) * largest
        if max(abs(derivative.value), derivative.error, terms.max()) <= rounding:
            return True
        # f does not depend on these entries, and the gradient is zero to within its rounding.
        flat = abs(derivative.value) / MARGIN <= derivative.error <= RESOLUTION**2 * largest
        flat |= derivative.value == 0 and derivative.noise_bound
        return flat and not self._exceeds(line, np.median(terms))

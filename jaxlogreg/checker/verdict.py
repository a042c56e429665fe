"""From measured slopes to a verdict.

Failing and passing need separate evidence. An entry is wrong when its gap to the differences is
more than every source of error explains. A line is confirmed when the gap and the error bar
together are small beside the derivative. What is neither makes the check inconclusive.
"""

from functools import cached_property, partial

import numpy as np

from jaxlogreg.checker.differences import extrapolate
from jaxlogreg.checker.layout import Leaf
from jaxlogreg.checker.noise import HALF, SINGLE, Noise, output_noise
from jaxlogreg.checker.report import Obstacle, Verdict
from jaxlogreg.checker.survey import ROUNDINGS, Line, Point, Survey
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
# Suspects that are cross-examined, at 14 calls of the gradient each, before giving up.
MAX_TRIALS = 8


def _most(flags: np.ndarray) -> bool:
    """Whether more than half are true, and more than one."""
    return bool(np.count_nonzero(flags) > max(1, len(flags) / 2))


class Judgement:
    """The verdict at one point, for one level of noise in f."""

    def __init__(self, point: Point, noise: Noise, rtol: float, max_entries: int) -> None:
        self.point, self.noise, self.rtol = point, noise, rtol
        self.survey = Survey(point, noise.level, rtol, max_entries)
        self.singles = list(self.survey.singles.values())
        self.lines = self.singles + self.survey.directions
        self.suspects = [line for line in self.singles if self.refutes(line, point.claimed)]
        self.suspects.sort(key=lambda line: -self._gap(line, point.claimed) / line.weights[0])
        self.culprit = next(filter(self._convicted, self.suspects[:MAX_TRIALS]), None)
        self.open: list[Line] = []
        if self.culprit is None:
            self.open = [line for line in self.lines if not self._confirmed(line)]
            self.culprit = next(filter(self._refuted_by_autodiff, self.open), None)
        self.verdict: Verdict = "fail" if self.culprit else "inconclusive" if self.open else "pass"

    @property
    def obstacle(self) -> Obstacle:
        """What keeps the open lines open."""
        if any(np.isinf(line.slope.error) for line in self.open):
            return "boundary"
        # Seen from the long steps that noise forces, any bend is a kink.
        near = any(line.slope.kink and line.slope.step <= 1 for line in self.open)
        return "kink" if near else "noise"

    @property
    def stationary(self) -> bool:
        """Whether the gradient is so small that a multiple of it would pass as well."""
        return all(abs(line.slope.value) <= RESOLUTION * line.slope.size for line in self.lines)

    @cached_property
    def autodiff_wrong(self) -> bool:
        """Whether the differences contradict `jax.grad` where f is smooth."""
        autodiff = self.point.autodiff
        return autodiff is not None and any(
            self.refutes(line, autodiff, MARGIN * self._unseen(line, self.point.problem.autodiff))
            for line in self.singles
            if not line.slope.kink and self.refutes(line, autodiff)
        )

    @property
    def corroborated(self) -> bool:
        """Whether a failure has a second witness that the differences saw the whole function.

        Autodiff is one. So is the gradient, if most of the leaf is one exact multiple of them.
        """
        if self.culprit is None or self.point.autodiff is not None:
            return self.culprit is not None and not self.autodiff_wrong
        leaf, _ = self.point.problem.layout.locate(self.culprit.entries[0])
        lines = [line for line in self._within(leaf) + self.survey.directions if line.slope.value]
        ratios = np.array([line.along(self.point.claimed) / line.slope.value for line in lines])
        return _most(np.abs(ratios / np.median(ratios) - 1) < EXACT / 100)

    def uncertainty(self, line: Line) -> float:
        """The largest relative error that one entry on the line could have, as far as measured."""
        claimed, slope = self.point.claimed, line.slope
        gap, size = self._gap(line, claimed), np.abs(claimed[line.entries] * line.weights).min()
        # The slopes around an entry near zero may excuse noise, but not a gap that is really there.
        if not self._exceeds(line, gap - slope.error):
            size = max(size, slope.size / len(line.entries))
        return (gap + slope.error) / np.float64(size)

    def refutes(self, line: Line, gradient: np.ndarray, slack: float = 0.0) -> bool:
        """Whether the differences rule out one entry of a gradient, given further slack."""
        allowed = max(MARGIN * line.slope.error, self._kink_allowance if line.slope.kink else 0.0)
        return self._exceeds(line, self._gap(line, gradient) - allowed - slack)

    def _within(self, leaf: Leaf) -> list[Line]:
        return [
            line for line in self.singles if leaf.span.start <= line.entries[0] < leaf.span.stop
        ]

    def _gap(self, line: Line, gradient: np.ndarray) -> float:
        return abs(line.along(gradient) - line.slope.value)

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
        """Where kinks meet, a valid convention can lie outside one entry's one-sided slopes."""
        errors = [line.slope.error for line in self.lines if line.slope.kink]
        return 2 * float(np.hypot.reduce(errors))

    def _convicted(self, line: Line) -> bool:
        """Whether a suspect is still wrong, allowing for conventions at kinks and long steps."""
        if line.slope.kink and self._autodiff_gap(line) <= RESOLUTION * line.slope.size:
            return False
        unseen = self._unseen(line, self.point.problem.gradient)
        return self.refutes(line, self.point.claimed, MARGIN * unseen)

    def _unseen(self, line: Line, gradient: Function) -> float:
        """What the differences missed, if this gradient is right, by taking too long a step.

        Noise can hide a narrow feature of f, but a right gradient would show it, by changing
        between the point and the ends of the step.
        """
        slope, step = self.point.curve(line.entries, line.weights, gradient), line.slope.step

        def mean(step: float) -> float:
            return (slope(step) + slope(-step)) / 2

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
        """Whether `jax.grad` may speak for entries that noise hides from the differences.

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
        error = self._gap(line, autodiff) + line.slope.error
        return not overrides or error <= RESOLUTION * line.slope.size

    def _refuted_by_autodiff(self, line: Line) -> bool:
        if len(line.entries) > 1 or line.slope.kink or not self._autodiff_trusted:
            return False
        gap = self._autodiff_gap(line)
        if not gap > RESOLUTION * abs(line.along(self.point.claimed)):
            return False
        return self._exceeds(line, gap - GRADIENT_SIGMAS * line.along(self._autodiff_noise))

    def _confirmed(self, line: Line) -> bool:
        """Whether autodiff, the differences or the flatness of f vouch for a line's entries."""
        claimed, slope = self.point.claimed, line.slope
        if any(line is suspect for suspect in self.suspects):
            return False
        terms = np.abs(claimed[line.entries] * line.weights)
        if self._autodiff_trusted and not slope.kink:
            gap = self._autodiff_gap(line)
            if self._refuted_by_autodiff(line):
                return False
            if gap <= RESOLUTION * terms.max() and self._gap(line, claimed) <= (
                MARGIN * slope.error + RESOLUTION * np.hypot.reduce(terms)
            ):
                return True
        if self.uncertainty(line) <= RESOLUTION:
            return True
        largest = max(other.slope.size for other in self.lines)
        # A derivative that cancels, as for attention's key bias, is the rounding of larger ones.
        rounding = ROUNDINGS * min(self.point.problem.value_epsilon, SINGLE) * largest
        if max(abs(slope.value), slope.error, terms.max()) <= rounding:
            return True
        # f does not depend on these entries, and the gradient is zero to within its rounding.
        flat = abs(slope.value) / MARGIN <= slope.error <= RESOLUTION**2 * largest
        flat |= slope.value == 0 and slope.noise_bound
        return flat and not self._exceeds(line, np.median(terms))

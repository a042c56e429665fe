"""Which lines to measure: every entry when they are few, else random directions and bisection."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxlogreg.checker.differences import Derivative, differentiate, extrapolate
from jaxlogreg.checker.layout import scale_of
from jaxlogreg.checker.noise import Curve
from jaxlogreg.checker.problem import NEIGHBOUR_DISTANCE, Problem
from jaxlogreg.checker.tracing import Function

# The longest step, in units of the entry or of 1, whichever is larger. Long steps see through
# noise where f is near quadratic, but call it far from where the user did. The far limit is for
# zero, which says nothing of an entry's unit, and for derivatives too small to show otherwise.
MAX_STEP, FAR_STEP = 32.0, 2.0**32
# Entries share a direction when both they and their derivatives lie within 2**BAND of one another,
# so that one step suits them all and large ones do not mask small ones. Bands widen to keep the
# number of directions, each some 30 calls of f, within MAX_DIRECTIONS.
BAND, MAX_DIRECTIONS = 6, 24
# How many directions are bisected, at 4 log2(entries) calls each.
MAX_BISECTIONS = 3
# How many entries are measured alone, of those on which autodiff disagrees or to find a pattern.
SAMPLED_ENTRIES = 6
# Entries typically this many times smaller than their unit cost a second search for noise.
TINY = 16.0
# A constant that was summed in float32 is off by a few roundings. More would accept real errors.
ROUNDINGS = 4


class Line(NamedTuple):
    """A direction that moves some entries, and the derivative of f along it."""

    entries: np.ndarray
    weights: np.ndarray
    derivative: Derivative

    def along(self, gradient: np.ndarray) -> float:
        """The directional derivative that a gradient predicts."""
        return float(gradient[self.entries] @ self.weights)


class Point:
    """What is known at one point before any step is chosen."""

    def __init__(self, problem: Problem, x: np.ndarray, rng: np.random.Generator) -> None:
        self.problem, self.x, self.rng = problem, x, rng
        self.value = problem.value(x)
        self.claimed = problem.gradient(x)
        # Zero has no magnitude, but a large derivative there shows that its unit is small.
        unit = np.fmin(1.0, abs(self.value) / np.abs(self.claimed))
        self.scale = scale_of(np.where(x == 0, unit, x))
        # Zeros move upwards, the side on which a root or a logarithm is defined.
        signs = np.where(x == 0, 1.0, rng.choice([-1.0, 1.0], x.size))
        # Unequal weights keep two errors from cancelling, as in a transposition.
        self.direction = signs * self.scale * rng.uniform(0.5, 1.0, x.size)
        # Noise is sought along these. Tiny entries may be added to ordinary numbers inside f, and
        # then no move in proportion to them shows that rounding.
        self.probes = [self.direction]
        enlargement = np.maximum(1.0, unit / self.scale)
        if np.median(enlargement) > TINY:
            self.probes.append(self.direction * enlargement)

    @cached_property
    def autodiff(self) -> np.ndarray | None:
        return self.problem.autodiff(self.x)

    def sensitivity(self) -> np.ndarray:
        """How far the gradient moves when the point moves by a few float32 roundings.

        That is also about the effect of rounding its constants, where its terms cancel. A tangent
        overstates it beside a pole or a kink, and a long secant where it grows fast.
        """
        rounding = float(np.finfo(np.float32).eps)

        def rate(gradient: Function, distance: float) -> np.ndarray:
            signs = self.rng.choice([-1.0, 1.0], (3, self.x.size))
            moved = np.array([gradient(self.x + distance * self.probes[-1] * s) for s in signs])
            return np.fmax.reduce(np.abs(moved - gradient(self.x))) / distance

        gradient: Function = self.problem.gradient
        if self.autodiff is not None and not rate(gradient, NEIGHBOUR_DISTANCE).any():
            gradient = self.problem.autodiff  # for a gradient computed beforehand
        rates = np.minimum(rate(gradient, rounding), rate(gradient, NEIGHBOUR_DISTANCE))
        return ROUNDINGS * rounding * np.nan_to_num(rates)

    def curve(
        self, entries: np.ndarray | slice, weights: np.ndarray, gradient: Function | None = None
    ) -> Curve:
        """f along a line, or the directional derivative that a gradient function gives there."""

        def along(step: float) -> float:
            x = self.x.copy()
            x[entries] += step * weights
            return self.problem.value(x) if gradient is None else gradient(x)[entries] @ weights

        return along


class Measurements:
    """Derivatives of f at a point, given its noise: of single entries, and along directions."""

    def __init__(self, point: Point, noise: float, rtol: float, max_entries: int) -> None:
        self.point, self.noise, self.rtol = point, noise, rtol
        self.singles: dict[int, Line] = {}
        self.directions: list[Line] = []
        if point.x.size <= max_entries:
            self.add(np.arange(point.x.size))
            return
        # A direction sums many entries, so it is measured as finely as the noise allows.
        self.directions = [self._measure(e, point.direction[e], 0.0) for e in self._bands()]
        self.add(self._autodiff_mismatches())
        for line in sorted(self.directions, key=self._excess, reverse=True)[:MAX_BISECTIONS]:
            if self._excess(line) > 1:
                self.add(self._bisect(line))

    def add(self, entries: np.ndarray) -> None:
        """Measure some entries one by one."""
        for entry in set(entries.tolist()) - self.singles.keys():
            one = np.array([entry])
            self.singles[entry] = self._measure(one, self.point.scale[one], self.rtol / 16)

    def _measure(self, entries: np.ndarray, weights: np.ndarray, precision: float) -> Line:
        point = self.point
        derivative = differentiate(
            point.curve(entries, weights),
            point.value,
            noise=self.noise,
            epsilon=point.problem.value_epsilon,
            longest=self._longest(entries, weights),
            precision=precision,
        )
        return Line(entries, weights, derivative)

    def _longest(self, entries: np.ndarray, weights: np.ndarray) -> float:
        """The usual limit, or the step at which the claimed derivative far exceeds the noise.

        That is worth taking only if the gradient says that the derivative holds so far.
        """
        point, claimed = self.point, self.point.claimed[entries] @ weights
        limit = MAX_STEP if point.x[entries].any() else FAR_STEP
        limit *= max(1.0, 1 / point.scale[entries].max())
        needed = 1e3 * self.noise / abs(claimed)
        if not limit < needed < FAR_STEP:
            return limit
        ends = [point.curve(entries, weights, point.problem.gradient)(h) for h in (needed, -needed)]
        return needed if np.allclose(ends, claimed, rtol=0.5, atol=0) else limit

    def _bands(self) -> list[np.ndarray]:
        """Split the entries by their own magnitude and that of their derivative; zeros apart."""
        values = np.stack([self.point.x, self.point.claimed])
        powers = np.frexp(values)[1]
        powers = powers.max(axis=1, keepdims=True) - powers
        width = BAND
        while True:
            bands = np.where(values == 0, 0, powers // width + 1)
            keys = bands[0] * (bands[1].max() + 1) + bands[1]
            used = np.flatnonzero(np.bincount(keys))
            if len(used) <= MAX_DIRECTIONS:
                return [np.flatnonzero(keys == key) for key in used]
            width += width // 2

    def _autodiff_mismatches(self) -> np.ndarray:
        """The entries on which autodiff disagrees most, absolutely and relatively."""
        claimed, autodiff = self.point.claimed, self.point.autodiff
        if autodiff is None:
            return np.array([], int)
        gap = np.abs(claimed - autodiff)
        differing = np.flatnonzero(~(gap <= self.rtol * np.abs(claimed)))
        rankings = gap[differing], (gap / (np.abs(claimed) + np.abs(autodiff)))[differing]
        return differing[np.concatenate([np.argsort(r)[-SAMPLED_ENTRIES:] for r in rankings])]

    def _excess(self, line: Line) -> float:
        """The disagreement along a direction, in units of what measuring it would explain."""
        terms = self.point.claimed[line.entries] * line.weights
        explained = line.derivative.error + self.point.problem.value_epsilon * np.hypot.reduce(
            terms
        )
        return np.nan_to_num(abs(terms.sum() - line.derivative.value) / explained)

    def _bisect(self, line: Line) -> np.ndarray:
        """Follow the half that holds more of the disagreement, down to one entry."""
        entries, weights, step = line.entries, line.weights, line.derivative.step
        gap = line.along(self.point.claimed) - line.derivative.value
        while len(entries) > 1:
            half = len(entries) // 2
            curve = self.point.curve(entries[:half], weights[:half])
            derivative = extrapolate(*((curve(h) - curve(-h)) / (2 * h) for h in (step, 2 * step)))
            first = self.point.claimed[entries[:half]] @ weights[:half] - derivative
            keep = slice(half) if abs(first) >= abs(gap - first) else slice(half, None)
            gap = max(first, gap - first, key=abs)
            entries, weights = entries[keep], weights[keep]
        return entries

"""How much a function's values scatter around a smooth curve.

Third differences cancel a function's smooth part and leave its noise. Rounding only shows at
spacings that move the rounded quantity, and code may round to any format inside, so the noise is
sought just above the resolution of each. Noise is told from curvature and kinks by not growing
with the spacing.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

# A function of the distance along a line through the point.
Curve = Callable[[float], Any]

# Relative spacings, a few roundings of float64, float32 and the 16-bit formats.
DOUBLE, SINGLE, HALF = 2.0**-46, 2.0**-22, 2.0**-10
# Where a function is constant that far, as under a large added constant, look further.
FURTHER = (2.0**-2, 2.0**6)
# Each spacing is compared with this multiple of it. Over that range kinks grow 16 times or more,
# and rounding errors that are still adding up grow 4 times; PLATEAU lies between.
WIDER, PLATEAU = 16, 7
# Each of a million roundings is still a thousandth of the noise that they add up to.
SMALLEST_JUMP = 1e-3
# Where a function has grown this many times, its rounding says nothing about the point's.
GROWTH = 1e3
# More points cost calls and make it rarer to underestimate the noise; 24 give it to about 30%.
POINTS = 24
# The spacing is uneven, because an even one can fall in step with the rounding and hide it.
_NODES = np.cumsum(0.5 + np.arange(POINTS) * np.pi % 1)


class Noise(NamedTuple):
    """A standard deviation, and the relative spacing at which it showed."""

    level: float
    spacing: float
    smooth: bool = False  # a fine ripple of the function itself rather than rounding


def _scatter(curve: Curve, spacing: float) -> np.ndarray:
    """The standard deviation that third divided differences imply, for each output of `curve`."""
    values = np.array([curve(spacing * node) for node in _NODES])
    differences = []
    for start in range(POINTS - 3):
        nodes, window = _NODES[start : start + 4], values[start : start + 4]
        weights = 1 / np.prod(nodes[:, None] - nodes + np.eye(4), axis=1)
        differences.append(weights @ (window - window[0]) / np.linalg.norm(weights))
    # One true jump spoils three differences. Leaving out the largest three takes a quarter off
    # the root mean square of normal noise. hypot neither overflows nor underflows.
    kept = np.sort(np.abs(differences), axis=0)[:-3]
    return np.nan_to_num(np.hypot.reduce(kept, axis=0) / np.sqrt(len(kept)) / 0.75, posinf=0)


def _measure(curve: Curve, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """The scatter at a spacing, and whether it stays level at a wider one."""
    near, far = _scatter(curve, spacing), _scatter(curve, WIDER * spacing)
    level = far < PLATEAU * near
    return np.where(level | (near == 0), np.maximum(near, far), near), level


def _jump(curve: Curve, spacing: float, least: float) -> float:
    """The size of a discontinuity among the points that `_measure` visits, if over `least`.

    Zooming in on the largest second difference shrinks it where the curve is continuous.
    """
    limit = GROWTH * max(abs(curve(0.0)), abs(curve(spacing))) or np.inf

    @cache
    def near(t: float) -> float:
        return value if abs(value := curve(t)) <= limit else np.nan

    step = WIDER * spacing * 8
    centre, second_difference = 2 * step, np.inf
    while second_difference > least and step > DOUBLE * max(1.0, spacing) / 4:
        second_difference, centre = max(
            (np.nan_to_num(abs(near(t - step) - 2 * near(t) + near(t + step)), posinf=0), t)
            for t in (centre - step, centre, centre + step)
        )
        step /= 2
    return second_difference


def _rounded(curve: Curve, spacing: float, weights: np.ndarray) -> bool:
    """Whether outputs, weighted to a scatter of 1, owe it to jumps rather than a smooth ripple."""
    return (
        bool(weights.any())
        and _jump(lambda t: np.sum(curve(t) * weights), spacing, SMALLEST_JUMP) > SMALLEST_JUMP
    )


def noise_levels(curves: list[Curve], floor: float) -> Iterator[Noise]:
    """The finest noise of a scalar function, at least `floor`; then any coarser that it has.

    A float32 term beside a float64 one gives two levels. Below the coarser, that term is flat.
    """
    known = None
    for curve, spacing in itertools.product(curves, (DOUBLE, SINGLE, HALF, *FURTHER)):
        if known is not None and spacing > HALF:
            continue
        scatter, level = _measure(curve, spacing)
        if scatter <= PLATEAU * (known or 0.0) and (known is None or spacing < HALF):
            continue
        # Roundings too far apart to give a plateau can still be found one by one. Far out, a
        # plateau is as likely to be the function's own shape.
        level &= spacing <= HALF and scatter > PLATEAU * (known or 0.0)
        trusted = level or (known is None and spacing == DOUBLE)
        scatter = scatter if trusted else np.array(_jump(curve, spacing, PLATEAU * (known or 0.0)))
        if known is None:
            known = max(floor, float(scatter))
            yield Noise(known, spacing)
        elif scatter > PLATEAU * known:
            smooth = bool(level) and not _rounded(curve, spacing, 1 / scatter)
            known = known if smooth else float(scatter)
            yield Noise(float(scatter), spacing, smooth)
    if known is None:
        yield Noise(floor, DOUBLE)


def output_noise(curve: Curve, coarse: bool) -> np.ndarray:
    """The noise of each output of a vector function.

    The jumps of a ReLU network's gradient would pass for 16-bit rounding, so that is sought only
    if `coarse`, or in outputs that are constant at the finer spacings.
    """
    noise, _ = _measure(curve, DOUBLE)
    flat = noise == 0
    for spacing in (SINGLE, HALF):
        wanted = flat | (coarse or spacing == SINGLE)
        if not wanted.any():
            break
        scatter, level = _measure(curve, spacing)
        raised = wanted & (level | flat) & (scatter > 2 * noise)
        if _rounded(curve, spacing, np.where(raised, 1 / scatter, 0)):
            noise = np.where(raised, scatter, noise)
        flat &= ~level
    return noise

"""Run a check, and repeat it where needed: at coarser noise, nearby, or at a looser tolerance."""

from collections.abc import Iterator
from operator import index
from typing import Any

import numpy as np

from jaxlogreg.checker.explain import report_not_finite, report_small_error, write_report
from jaxlogreg.checker.layout import Layout, MismatchError
from jaxlogreg.checker.lines import Point
from jaxlogreg.checker.noise import HALF, noise_levels
from jaxlogreg.checker.problem import NEIGHBOUR_DISTANCE, Problem, neighbour
from jaxlogreg.checker.report import GradientReport
from jaxlogreg.checker.tracing import Function
from jaxlogreg.checker.verdict import MARGIN, Comparison

# Each entry checked alone costs 6 to 40 calls of f. Directions cost far fewer, and see less well.
MAX_ENTRIES = 256
# The default tolerance is 100 roundings, within these bounds, and never under one rounding. The
# lower bound forgives float32 constants in float64 code; the upper keeps 16-bit checks sharp.
MIN_RTOL, MAX_RTOL = 1e-6, 1e-3
# The loosest tolerance to suggest for an inner solver's error. More would accept real mistakes.
MAX_SUGGESTED_RTOL = 1e-2
# Where directions are inconclusive, this many times the usual number of entries are checked alone.
EXTRA_ENTRIES = 8
# A step in f of this share of its value is four times what rounding to bfloat16 can make.
LARGE_JUMP = 2.0**-5


def require_functions(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{name} must be a function, got {type(function).__name__}")


def run_check(
    f: Function,
    grad_f: Function,
    layout: Layout,
    *,
    rtol: float | None = None,
    max_entries: int = MAX_ENTRIES,
    seed: int = 0,
) -> GradientReport:
    """Check the gradient of a scalar function of one vector, as `Problem` takes them."""
    if rtol is not None and not 0 <= rtol < 1:
        raise ValueError(f"rtol must be at least 0 and less than 1, got {rtol}")
    # Trial steps overflow and leave the domain on purpose.
    with np.errstate(all="ignore"):
        try:
            problem = Problem(f, grad_f, layout)
        except MismatchError as mismatch:
            return mismatch.report()
        if not np.isfinite(problem.returned).all():
            return report_not_finite(problem)
        if rtol is None:
            rtol = max(problem.epsilon, min(max(100 * problem.epsilon, MIN_RTOL), MAX_RTOL))
        report = looser = _check(problem, rtol, max_entries, seed)
        # Each trial is the very check that the user would run, so a suggested rtol is sure to pass.
        while (needed := _next_rtol(looser, rtol)) <= MAX_SUGGESTED_RTOL:
            rtol, looser = needed, _check(problem, needed, max_entries, seed)
        return report if looser is report else report_small_error(report, looser, rtol)


def _next_rtol(report: GradientReport, rtol: float) -> float:
    """The first power of ten above `rtol` and a failure's relative error; or infinity."""
    if report.verdict != "fail" or report.worst is None or "missing" in (report.pattern or ""):
        return np.inf
    error = np.clip(report.worst.relative_error, 1.01 * rtol, 1)
    return 10.0 ** float(np.floor(np.log10(error)) + 1)


def _check(problem: Problem, rtol: float, max_entries: int, seed: int) -> GradientReport:
    """Compare at the point, and at a neighbour if the point itself can show too little.

    A wrong factor leaves a zero gradient as it is, and a kink has many subgradients.
    """
    rng = np.random.default_rng(index(seed))
    here = _compare(Point(problem, problem.x, rng), rtol, max_entries)
    if here.verdict == "fail" or (here.verdict == "pass" and not here.stationary):
        return write_report(here, [])
    why = "this point is stationary" if here.verdict == "pass" else "this point is inconclusive"
    remarks = []
    for x in _neighbours(here):
        point = Point(problem, x, rng)
        # A gradient that ignores its argument was computed for the user's point alone.
        moved = not np.array_equal(point.claimed, here.point.claimed)
        if moved and np.isfinite(point.value) and np.isfinite(point.claimed).all():
            nearby = _compare(point, rtol, max_entries)
            if nearby.verdict == "fail":
                return write_report(nearby, [f"{why}, so the values above are from a point nearby"])
            remarks = [f"{why}; the verdict at a point nearby is {nearby.verdict!r}"]
            if here.verdict != "pass" or not nearby.stationary:
                break
    return write_report(here, remarks)


def _neighbours(here: Comparison) -> Iterator[np.ndarray]:
    point = here.point
    if here.verdict == "inconclusive" and here.obstacle == "kink":
        yield point.x + NEIGHBOUR_DISTANCE * point.direction  # which also breaks ties
    yield neighbour(point.x, point.scale)
    if here.verdict == "pass":
        yield point.x + NEIGHBOUR_DISTANCE  # for entries so small that they are as good as zero


def _compare(point: Point, rtol: float, max_entries: int) -> Comparison:
    """Compare at the finest noise, and again at a coarser one if there is one and doubt remains."""
    curves = [point.curve(slice(None), probe) for probe in point.probes]
    levels = noise_levels(curves, floor=point.problem.value_epsilon * abs(point.value) / 4)
    best = Comparison(point, next(levels), rtol, max_entries)
    while not _settled(best) and (noise := next(levels, None)):
        coarser = Comparison(point, noise, rtol, max_entries)
        if noise.smooth:
            if _follows_trend(best, coarser):
                # Only the user knows whether the ripple is meant as part of f or as noise.
                coarser.verdict = "inconclusive"
                best = coarser
        elif (best.verdict, coarser.verdict) == ("pass", "fail") and point.autodiff is None:
            # Flat between steps, with a trend across them: rounding, or a step function on purpose.
            coarser.verdict, coarser.wrong_line = "inconclusive", None
            best = coarser
        elif coarser.verdict != "inconclusive" or not (
            best.verdict == "pass" or best.failure_confirmed
        ):
            best = coarser
    if best.verdict == "pass" and _piecewise_constant(best):
        best.verdict = "inconclusive"
    if best.verdict == "inconclusive" and max_entries < point.x.size <= EXTRA_ENTRIES * max_entries:
        return _compare(point, rtol, point.x.size)
    return best


def _piecewise_constant(comparison: Comparison) -> bool:
    """Whether a rising f moves in jumps too large for rounding, which may be what was meant."""
    point, noise = comparison.point, comparison.noise
    rise = np.abs(point.claimed) @ point.scale
    return (
        noise.spacing >= HALF and rise > 0 and noise.level > LARGE_JUMP * (abs(point.value) + rise)
    )


def _settled(comparison: Comparison) -> bool:
    """Whether independent evidence shows that the differences missed no part of f."""
    if comparison.autodiff_wrong:
        return False
    if comparison.point.autodiff is not None:
        return comparison.verdict != "inconclusive"
    # A zero gradient agrees with a part of f that the steps were too short to move.
    return comparison.verdict == "pass" and all(line.derivative.value for line in comparison.lines)


def _follows_trend(fine: Comparison, coarse: Comparison) -> bool:
    """Whether a failed gradient fits f's trend, and a fine ripple's derivative is far from it."""
    if fine.wrong_line is None or coarse.wrong_line or coarse.mismatches:
        return False
    coarse.measurements.add(fine.wrong_line.entries)
    trend = coarse.measurements.singles[fine.wrong_line.entries[0]].derivative
    return abs(fine.wrong_line.derivative.value - trend.value) > MARGIN * trend.error

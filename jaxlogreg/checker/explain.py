"""Write the report on a comparison, in the user's terms."""

from dataclasses import replace

import numpy as np

from jaxlogreg.checker.lines import SAMPLED_ENTRIES, Line
from jaxlogreg.checker.patterns import find_pattern
from jaxlogreg.checker.problem import Problem
from jaxlogreg.checker.report import Entry, GradientReport
from jaxlogreg.checker.taylor import TaylorCurve, taylor_curve
from jaxlogreg.checker.verdict import MARGIN, RESOLUTION, Comparison

_OBSTACLES = {
    "noise": "noise hides the answer; remove randomness, large constants or casts to low precision",
    "kink": "a kink at or next to this point hides the answer; check at another point",
    "boundary": "this point is on the boundary of the function's domain; check further inside",
}


def report_not_finite(problem: Problem) -> GradientReport:
    """The report on a gradient that holds NaN or infinity."""
    bad = np.flatnonzero(~np.isfinite(problem.returned))
    leaf, index = problem.layout.locate(int(bad[0]))
    pattern = "NaN" if np.isnan(problem.returned[bad[0]]) else "infinity"
    worst = Entry(leaf.name, index, float(problem.returned[bad[0]]), np.nan, np.inf, None)
    reason = f"{len(bad)} of {problem.x.size} entries are not finite"
    return GradientReport("fail", reason, worst=worst, pattern=pattern)


def report_small_error(
    strict: GradientReport, loose: GradientReport, rtol: float
) -> GradientReport:
    """A failure by a small relative error, given the report of the same check at `rtol`."""
    assert strict.worst is not None
    finding = (
        f"the derivative is off by only {strict.worst.relative_error:.0e} (relative) in "
        f"{strict.worst.name}, the size of an inner solver's tolerance"
    )
    if not loose:
        report = loose if loose.verdict == "fail" else strict
        remark = f"{finding}, but rtol={rtol:g} does not pass either; tighten any such solver"
        return replace(report, remarks=(*report.remarks, remark))
    return replace(
        strict,
        reason=f"{finding}; tighten the solver if there is one, or accept this with rtol={rtol:g}",
        suggested_rtol=rtol,
        autodiff_wrong=loose.autodiff_wrong,
        remarks=loose.remarks,
    )


def _entry(comparison: Comparison, line: Line) -> Entry:
    point, entry, unit = comparison.point, line.entries[0], line.weights[0]
    leaf, index = point.problem.layout.locate(entry)
    autodiff = None if point.autodiff is None else float(point.autodiff[entry])
    measured, error = float(line.derivative.value / unit), float(line.derivative.error / abs(unit))
    return Entry(leaf.name, index, float(point.claimed[entry]), measured, error, autodiff)


def _pattern(comparison: Comparison, wrong_line: Line) -> str | None:
    point, measurements = comparison.point, comparison.measurements
    leaf, _ = point.problem.layout.locate(wrong_line.entries[0])
    if point.autodiff is not None and not comparison.autodiff_wrong:
        measured, error = point.autodiff, np.zeros_like(point.x)
    else:
        for span in (leaf.span, slice(0, point.x.size)):
            measurements.add(np.linspace(span.start, span.stop - 1, SAMPLED_ENTRIES).astype(int))
        measured, error = np.zeros_like(point.x), np.full_like(point.x, np.inf)
        for entry, line in measurements.singles.items():
            measured[entry] = line.derivative.value / line.weights[0]
            error[entry] = MARGIN * line.derivative.error / line.weights[0]
    magnitude = np.abs(measured)
    error += comparison.rtol * (magnitude + np.median(magnitude[leaf.span]))
    return find_pattern(leaf, point.x, point.claimed, measured, error)


def _taylor(comparison: Comparison) -> TaylorCurve:
    """Along the wrong entry if there is one, where other entries' curvature cannot mask it."""
    point, wrong_line = comparison.point, comparison.wrong_line
    entries = slice(None) if wrong_line is None else wrong_line.entries
    weights = point.direction[entries]
    derivative = float(point.claimed[entries] @ weights)
    curve = point.curve(entries, weights)
    return taylor_curve(curve, point.value, derivative, comparison.noise.level, comparison.rtol)


def _witnesses(comparison: Comparison, taylor: TaylorCurve) -> dict[str, str]:
    point, measurements = comparison.point, comparison.measurements
    witnesses = {}
    if point.autodiff is not None:
        gap = np.abs(point.claimed - point.autodiff).max()
        size = max(np.abs(point.claimed).max(), np.abs(point.autodiff).max())
        witnesses["autodiff"] = f"largest gap {gap:.2g}, in entries of up to {size:.2g}"
    scope = f"{len(comparison.singles)} of {point.x.size} entries alone"
    if measurements.directions:
        scope += f", all along {len(measurements.directions)} random directions"
    if comparison.mismatches:
        found = f"{len(comparison.mismatches)} disagree"
    else:
        bounds = [comparison.uncertainty(line) for line in comparison.lines]
        bound = max((b for b in bounds if b <= RESOLUTION), default=None)
        found = "too coarse to tell" if bound is None else f"agreement to {bound:.0e}"
        if bound is not None and (unresolved := sum(not b <= RESOLUTION for b in bounds)):
            found += f" but for {unresolved} too flat or rough to measure"
    witnesses["differences"] = f"{scope}: {found}; f has noise {comparison.noise.level:.0e}"
    if taylor.order is not None:
        witnesses["taylor"] = f"slope {taylor.order:.2f} (2 or more if right, 1 if wrong)"
    return witnesses


def _remarks(comparison: Comparison) -> list[str]:
    point, problem = comparison.point, comparison.point.problem
    remarks = []
    if point.autodiff is None:
        remarks.append("no autodiff: JAX cannot differentiate the function, or it is random")
    elif comparison.autodiff_wrong:
        causes = " or ".join(sorted(problem.overrides)) or "max, abs, where or sqrt at a corner"
        too = " too" if comparison.wrong_line else ""
        remarks.append(f"autodiff is wrong here{too}: look for {causes} in the function")
    if point.x is problem.x and not comparison.stationary:
        lost = np.abs(problem.returned - point.claimed).max() / np.abs(point.claimed).max()
        if lost > RESOLUTION:
            remarks.append(f"judged in float64; in its own dtype the result is off by {lost:.0%}")
    if problem.layout.fixed:
        remarks.append(f"held fixed: {', '.join(problem.layout.fixed)}")
    return remarks


def write_report(comparison: Comparison, remarks: list[str]) -> GradientReport:
    """The report on a comparison, with some remarks of the caller's first."""
    obstacle = worst = pattern = None
    reason = "the derivative is right at this point"
    if comparison.wrong_line:
        worst, pattern = (
            _entry(comparison, comparison.wrong_line),
            _pattern(comparison, comparison.wrong_line),
        )
        reason = f"the derivative is wrong in {worst.name}"
    elif comparison.verdict == "inconclusive":
        obstacle = comparison.obstacle
        reason = _OBSTACLES[obstacle]
        singles = (
            line for line in comparison.mismatches + comparison.unresolved if len(line.entries) == 1
        )
        worst = next((_entry(comparison, line) for line in singles), None)
    taylor = _taylor(comparison)
    return GradientReport(
        verdict=comparison.verdict,
        reason=reason,
        obstacle=obstacle,
        worst=worst,
        pattern=pattern,
        witnesses=_witnesses(comparison, taylor),
        autodiff_wrong=comparison.autodiff_wrong,
        remarks=(*remarks, *_remarks(comparison)),
        taylor=taylor,
    )

"""The one loop: it steps a method, judges each iterate, and keeps the history."""

from collections.abc import Callable
from contextlib import nullcontext
from itertools import count
from math import inf, isfinite, log
from typing import Literal, NamedTuple

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Params
from jaxlogreg.objective.curvature import Curvature
from jaxlogreg.objective.objective import Point
from jaxlogreg.solvers.method import Method, Settings
from jaxlogreg.solvers.separation import Separation, find_separation

Status = Literal["converged", "max_iter", "stalled", "diverged", "separated", "stopped"]

_SEPARATION_TEST = 5  # the iteration at which to look, unless the fit ends sooner
_RUNAWAY = 100  # times the starting loss: no sound step size overshoots so far
_NO_LOSS = 1e-10  # where a completely separated fit is left: every row is classified rightly
_POLISH = 4  # small data is polished while each step shrinks the gap by this factor


class Iterate(NamedTuple):
    """What a callback is shown. `gap` is a quick estimate of (F - F*) / F*."""

    iteration: int
    params: Params
    objective: float
    grad_norm: float
    gap: float
    passes: int
    seconds: float


class History(NamedTuple):
    """One entry per iterate, from iteration 0. Passes and seconds are cumulative."""

    objective: Array
    grad_norm: Array
    passes: Array
    seconds: Array


class Outcome(NamedTuple):
    last: Iterate
    status: Status
    history: History
    separation: Separation | None


class Driver:
    def __init__(self, method: Method, curvature: Curvature, settings: Settings) -> None:
        self._method, self._curvature, self._settings = method, curvature, settings
        self._objective, self._meter = curvature.objective, curvature.objective.rows.meter
        self._monitoring = nullcontext if method.second_order else self._meter.paused
        self._records: list[tuple[float, float, int, float]] = []
        self._separation: Separation | None = None
        self._untested = not self._objective.l2
        self._polished = inf if method.second_order and curvature.whole else 0.0

    def run(self, theta: Array | None, watch: Callable[[Iterate], object]) -> Outcome:
        """Iterate from theta; `watch` sees every iterate, and stops the fit by returning True."""
        point, tol = self._method.start(theta), self._settings.tol
        if not isfinite(point.value):
            raise ValueError("The loss overflows at the starting point. Rescale X, offset or init.")
        baseline = max(point.value, log(self._objective.classes))
        status: Status
        for iteration in count():
            with self._monitoring():
                point, gap = self._judge(point, iteration)
                done = self._is_done(gap)
                last = done or iteration == self._settings.max_iter
                if last or iteration == _SEPARATION_TEST:
                    point = self._test_separation(point)
            iterate = self._record(iteration, point, gap)
            with self._meter.paused():
                stopped = watch(iterate)
            if last or stopped or (tol and self._separation and self._separation.complete):
                worse = point.value > baseline
                status = "stopped" if stopped else "diverged" if worse else "max_iter"
                break
            new = self._step(point)
            if new is None:
                status = "stalled"
                break
            if not new.value < (_RUNAWAY * baseline if tol else inf):
                status = "diverged"
                break
            point = new
        if status != "stopped" and (moved := self._test_separation(point)) is not point:
            iterate = self._record(iteration + 1, moved, gap)
        if self._separation:
            status = "separated"
        elif tol and gap <= tol:
            status = "converged"
        history = History(*map(np.array, zip(*self._records, strict=True)))
        history.passes[-1] = self._meter.passes
        return Outcome(iterate, status, history, self._separation)

    def _judge(self, point: Point, iteration: int) -> tuple[Point, float]:
        """The relative gap, confirmed if it is within tol; and the point, in float64 if need be."""
        curvature, tol = self._curvature, self._settings.tol
        if not self._method.second_order and iteration.bit_count() == 1 and tol:
            curvature.refresh(point.theta)  # nothing else keeps it up with a first-order method
        gap = curvature.gap(point)
        if tol and self._objective.dtype == np.float32:
            noise = curvature.gradient_noise() + 100 * self._objective.logit_noise(point.theta) ** 2
            if not noise <= tol * point.value:
                point = self._widen(point)
                gap = curvature.gap(point)
        enough = tol * point.value / (1 + tol)
        if tol and gap <= enough:
            gap = curvature.confirmed_gap(point, enough)
        return point, gap / (point.value - gap) if gap < point.value else inf

    def _is_done(self, gap: float) -> bool:
        if not (self._settings.tol and gap <= self._settings.tol):
            return False
        rounding = max(1e-20, 100 * float(np.finfo(self._objective.dtype).eps) ** 2)
        improving, self._polished = (
            rounding < gap < self._polished / _POLISH,
            min(gap, self._polished),
        )
        return not improving

    def _step(self, point: Point) -> Point | None:
        new = self._method.step(point)
        if new is None and self._objective.dtype == np.float32 and self._settings.tol:
            new = self._method.step(self._widen(point))
        return point if new is None and not self._settings.tol else new

    def _widen(self, point: Point) -> Point:
        self._objective.dtype = self._curvature.sample.dtype = np.dtype(np.float64)
        return self._objective.evaluate(point.theta)

    def _test_separation(self, point: Point) -> Point:
        """Look for separation, once. Where it is complete, move to a point that shows it."""
        if not self._untested:
            return point
        self._untested = False
        self._separation = find_separation(self._curvature, point.theta)
        if self._separation and self._separation.complete and self._settings.tol:
            self._objective.dtype = np.dtype(np.float64)  # margins may be below float32's rounding
            point = self._objective.evaluate(self._separation.direction)
            while _NO_LOSS < point.value < inf:
                point = self._objective.evaluate(8 * point.theta)
        return point

    def _record(self, iteration: int, point: Point, gap: float) -> Iterate:
        norm, passes, seconds = (
            self._objective.gradient_norm(point),
            self._meter.passes,
            self._meter.seconds,
        )
        self._records.append((point.value, norm, passes, seconds))
        params = self._objective.to_params(point.theta)
        return Iterate(iteration, params, point.value, norm, gap, passes, seconds)

"""The one loop: it steps a method, has each iterate judged, and keeps the history."""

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
from jaxlogreg.solvers.checkpoint import Checkpoint, Snapshot, memory_of, remind
from jaxlogreg.solvers.judge import SEPARATION_TEST, Judge
from jaxlogreg.solvers.method import Method, Settings
from jaxlogreg.solvers.separation import Separation

Status = Literal["converged", "max_iter", "stalled", "diverged", "separated", "stopped"]

_RUNAWAY = 100  # times the starting loss: no sound step size overshoots so far
_GROPING = 10  # passes for one Newton-like step: some far-out row is beyond float32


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
    used_kernel: bool


class Driver:
    def __init__(
        self,
        method: Method,
        curvature: Curvature,
        settings: Settings,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self._method, self._settings, self._checkpoint = method, settings, checkpoint
        self._earlier_seconds = 0.0  # of runs that this one resumes
        self._objective, self._meter = curvature.objective, curvature.objective.rows.meter
        self._judge = Judge(curvature, settings.tol, second_order=method.second_order)
        self._exact_steps = method.second_order and curvature.exact
        self._monitoring = nullcontext if method.second_order else self._meter.paused
        self._records: list[tuple[float, float, int, float]] = []

    def run(self, theta: Array | None, watch: Callable[[Iterate], object] | None) -> Outcome:
        """Iterate from theta; `watch` sees every iterate, and stops the fit by returning True."""
        point, tol, judge = self._start(theta), self._settings.tol, self._judge
        if not isfinite(point.value):
            raise ValueError("The loss overflows at the starting point. Rescale X, offset or init.")
        baseline = max(
            self._records[0][0] if self._records else point.value, log(self._objective.classes)
        )
        status: Status
        for iteration in count(len(self._records)):
            with self._monitoring():
                point, gap, done = judge.assess(point, iteration)
                last = done or iteration >= self._settings.max_iter
                point = judge.test_separation(point, None if last else iteration)
            self._record(point)
            self._save(point, surely=last)
            if watch:
                with self._meter.paused():
                    if watch(self._iterate(iteration, point, gap)) and not last:
                        status = "stopped"
                        self._save(point, surely=True)
                        if iteration >= SEPARATION_TEST:  # which may have been put off
                            point, iteration = self._last_test(point, iteration)
                        break
            if last or (tol and judge.separation and judge.separation.complete):
                status = "diverged" if point.value > baseline else "max_iter"
                break
            new = self._step(point)
            if new is None or not new.value < (_RUNAWAY * baseline if tol else inf):
                status = "stalled" if new is None else "diverged"
                point, iteration = self._last_test(point, iteration)
                break
            point = new
        if judge.separation:
            status = "separated"
        elif tol and gap <= tol:
            status = "converged"
        history = History(*map(np.array, zip(*self._records, strict=True)))
        history.passes[-1] = self._meter.passes
        end = self._iterate(iteration, point, gap)
        return Outcome(end, status, history, judge.separation, self._objective.used_kernel)

    def _start(self, theta: Array | None) -> Point:
        if not (self._checkpoint and (saved := self._checkpoint.saved)):
            return self._method.start(theta)
        self._records = [(a, b, int(passes), c) for a, b, passes, c in saved.records.tolist()]
        *_, passes, self._earlier_seconds = self._records.pop()  # that iterate is judged again
        self._meter.passes += passes
        point = self._method.start(self._objective.from_params(saved.params))
        remind(self._method, saved.memory)
        return point

    def _last_test(self, point: Point, iteration: int) -> tuple[Point, int]:
        """For separation. If that is complete, the point that shows it is one more iterate."""
        if (moved := self._judge.test_separation(point, None)) is point:
            return point, iteration
        self._record(moved)
        return moved, iteration + 1

    def _save(self, point: Point, *, surely: bool) -> None:
        if self._checkpoint and (surely or self._checkpoint.due()):
            with self._meter.paused():
                params, records = self._objective.to_params(point.theta), np.array(self._records)
                self._checkpoint.save(Snapshot(params, records, memory_of(self._method)))

    def _step(self, point: Point) -> Point | None:
        before = self._meter.passes
        new = self._method.step(point)
        if self._objective.dtype == np.float32 and self._settings.tol:
            if new is None:
                new = self._method.step(self._judge.widen(point))
            elif self._meter.passes - before > _GROPING and self._exact_steps:
                new = self._judge.widen(new)
        return point if new is None and not self._settings.tol else new

    def _record(self, point: Point) -> None:
        norm = self._objective.gradient_norm(point)
        seconds = self._earlier_seconds + self._meter.seconds
        self._records.append((point.value, norm, self._meter.passes, seconds))

    def _iterate(self, iteration: int, point: Point, gap: float) -> Iterate:
        value, norm, passes, seconds = self._records[-1]
        return Iterate(
            iteration, self._objective.to_params(point.theta), value, norm, gap, passes, seconds
        )

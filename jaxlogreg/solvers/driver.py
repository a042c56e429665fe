"""The loop on the host: it steps a method, keeps the history, and decides the status."""

from collections.abc import Callable
from math import inf, isfinite, log
from typing import Literal, NamedTuple

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Params
from jaxlogreg.objective import separation
from jaxlogreg.objective.bound import relative
from jaxlogreg.objective.objective import Point, user_params
from jaxlogreg.objective.separation import Separation
from jaxlogreg.solvers.auto import Auto
from jaxlogreg.solvers.checkpoint import Checkpoint, Snapshot, memory_of, remind
from jaxlogreg.solvers.method import Method, Settings

Status = Literal["converged", "max_iter", "stalled", "diverged", "separated", "stopped"]
type Record = tuple[float, float, int, float]  # an entry of `History`

_RUNAWAY = 100  # times the starting loss: no sound step size overshoots so far
_REFERENCE_STEPS = 5_000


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

    objective: np.ndarray
    grad_norm: np.ndarray
    passes: np.ndarray
    seconds: np.ndarray


class Outcome(NamedTuple):
    last: Iterate  # whose gap is proved
    status: Status
    history: History
    used_kernel: bool
    separation: Separation | None = None
    ridge: Array | None = None
    dependent: tuple[int, ...] = ()  # columns that are collinear to within float32's rounding


def solve_fully(solver: Auto, theta: Array | None) -> Auto:
    """Run the default solver for its lower bound, against which another method is judged."""
    point: Point | None = solver.start(theta)
    for _ in range(_REFERENCE_STEPS):
        if (point := solver.step(point)) is None:
            break
    solver.conclude()
    return solver


class Driver:
    def __init__(
        self,
        method: Method,
        judge: Auto | Callable[[Array], Auto],
        settings: Settings,
        checkpoint: Checkpoint | None = None,
        watch: Callable[[Iterate], object] | None = None,
        earlier: list[Record] | None = None,
    ) -> None:
        """The `judge` is the default solver: the method itself, one that has run, or a function
        that runs it from the last theta. `watch` stops the fit by returning True.
        """
        self._method, self._judge, self._settings = method, judge, settings
        self._checkpoint, self._watch = checkpoint, watch
        self._meter, self._records = method.objective.rows.meter, earlier or []
        self._earlier_seconds = 0.0  # of runs that this one resumes
        self.status: Status | None = None

    def run(self, theta: Array | None) -> Outcome:
        point = self._start(theta)
        while not self.observe(point):
            new = self._method.step(point)
            if new is None and self._settings.tol:
                self.status = "stalled"
            elif new and not new.value < (_RUNAWAY * self._baseline if self._settings.tol else inf):
                self.status = "diverged"
            if self.status:
                break
            point = new or point
        return self.outcome(point)

    def observe(self, point: Point) -> bool:
        """Record an iterate. Returns whether the fit is over."""
        if not isfinite(point.value):
            raise ValueError("The loss overflows at the starting point. Rescale X, offset or init.")
        self._record(point)
        if self._is_done(point) or len(self._records) > self._settings.max_iter:
            self.status = "diverged" if point.value > self._baseline else "max_iter"
        self._save(point, surely=bool(self.status))
        if self._watch:
            with self._meter.paused():
                own = self._judge.estimate if self._judge is self._method else inf
                if (
                    self._watch(self._iterate(point, min(own, self._gap(point))))
                    and not self.status
                ):
                    self.status = "stopped"
                    self._save(point, surely=True)
        return bool(self.status)

    def outcome(self, point: Point) -> Outcome:
        tol, objective = self._settings.tol, self._method.objective
        with self._meter.paused():
            judge = self._judge = (
                self._judge if isinstance(self._judge, Auto) else self._judge(point.theta)
            )
            judge.conclude()
        found = judge.separation
        if found and judge.ridge is not None and not found.complete:
            margins = separation.count_margins(objective, point.theta)
            found = found._replace(complete=not (margins.lowered or margins.tied))
        if found and found.complete and tol and judge.point.value < point.value:
            self._record(point := judge.point)  # which shows it
        history = History(*map(np.array, zip(*self._records, strict=True)))
        history.passes[-1] = self._meter.passes
        last, status = self._iterate(point, self._gap(point)), self.status or "stalled"
        if found:
            status = "separated"
        elif tol and last.gap <= tol and judge.knows_of_optimum:
            status = "converged"
        used_kernel = self._meter.used_kernel
        return Outcome(last, status, history, used_kernel, found, judge.ridge, judge.dependent)

    @property
    def _baseline(self) -> float:
        return max(self._records[0][0], log(self._method.objective.classes))

    def _is_done(self, point: Point) -> bool:
        judge, tol = self._judge, self._settings.tol
        if not (tol and isinstance(judge, Auto)):
            return False
        if judge is self._method:
            return judge.finished
        complete = judge.separation is not None and judge.separation.complete
        return complete or bool(relative(self._gap(point), point.value) <= tol)

    def _gap(self, point: Point) -> float:
        return self._judge.gap(point) if isinstance(self._judge, Auto) else inf

    def _start(self, theta: Array | None) -> Point:
        if not (self._checkpoint and (saved := self._checkpoint.saved)):
            return self._method.start(theta)
        self._records = [(a, b, int(passes), c) for a, b, passes, c in saved.records.tolist()]
        *_, passes, self._earlier_seconds = self._records.pop()  # that iterate is judged again
        self._meter.passes += passes
        point = self._method.start(self._method.objective.from_params(saved.params))
        remind(self._method, saved.memory)
        return point

    def _save(self, point: Point, *, surely: bool) -> None:
        if self._checkpoint and (surely or self._checkpoint.due()):
            with self._meter.paused():
                params, records = self._params(point), np.array(self._records)
                self._checkpoint.save(Snapshot(params, records, memory_of(self._method)))

    def _record(self, point: Point) -> None:
        norm = float(self._method.objective.gradient_norm(point))
        seconds = self._earlier_seconds + self._meter.seconds
        self._records.append((float(point.value), norm, self._meter.passes, seconds))

    def _params(self, point: Point) -> Params:
        centred = self._settings.precondition or self._method.second_order
        return user_params(self._method.objective, point.theta, centred=centred)

    def _iterate(self, point: Point, gap: float) -> Iterate:
        value, norm, passes, seconds = self._records[-1]
        gap = float(relative(gap, point.value))
        return Iterate(
            len(self._records) - 1, self._params(point), value, norm, gap, passes, seconds
        )

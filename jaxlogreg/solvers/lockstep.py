"""Fits that take their Newton steps together, so that one read of X serves them all.

Sharing only brings a fit near its optimum. The driver then judges it like any other, and a fit that
is not there yet goes on alone.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxlogreg.data.host import HostRows
from jaxlogreg.data.rows import Rows
from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective.objective import Point
from jaxlogreg.objective.sampled import SampledCurvature
from jaxlogreg.objective.together import point_from, sum_together
from jaxlogreg.solvers.auto import Auto
from jaxlogreg.solvers.driver import Driver, Outcome
from jaxlogreg.solvers.method import Settings

# A fold starts from the fit to all rows, which has seen the held-out rows. Whatever `tol` is, it
# must leave that start behind, or its held-out loss would be a training loss.
_OF_THE_START, _LEAST_TOL = 0.01, 1e-10
_MARGIN = 1.3  # on the gap, for the change in curvature that the driver will allow for
_SLOW, _TOO_SLOW = 0.1, 0.6  # of the gap left by a step: renew the curvature; stop sharing


class _Fit:
    def __init__(self, curvature: SampledCurvature, theta: Array, settings: Settings) -> None:
        self.curvature, self.settings, self.trial = curvature, settings, theta
        self.point: Point | None = None
        self.held_out, self.steps, self.active = np.nan, 0, True
        self._gap, self._renewed = np.inf, False

    def advance(self, held_out: float, totals: Sequence[Array]) -> None:
        """Take the sums at the trial point, and choose the next."""
        curvature, objective = self.curvature, self.curvature.objective
        point = point_from(objective, self.trial, totals)
        self.active = objective.rise(self.point, point) < 0 if self.point else point.value < np.inf
        if not self.active:
            return
        gap = curvature.gap(point) / point.value
        if self.point is None:
            tol = min(self.settings.tol, max(_OF_THE_START * gap, _LEAST_TOL))
            self.settings = replace(self.settings, tol=tol)
        self.steps += self.point is not None
        self.point, self.held_out = point, held_out
        self.active = _MARGIN * gap > self.settings.tol and self.steps < self.settings.max_iter
        if self.active and gap > _SLOW * self._gap:
            if gap > _TOO_SLOW * self._gap and self._renewed:
                self.active = False
                return
            curvature.settle(point.theta)
            self._renewed = True
        if self.active:
            self._gap, self.trial = gap, point.theta + curvature.newton(point)[0]

    def finish(self) -> Outcome:
        """Have the driver judge the fit, and go on if need be; `held_out` is then NaN."""
        objective = self.curvature.objective
        point, dtype = self.point or objective.evaluate(self.trial), objective.dtype
        settings = replace(self.settings, max_iter=self.settings.max_iter - self.steps)
        outcome = Driver(_From(point, self.curvature, settings), self.curvature, settings).run(
            None, None
        )
        if outcome.last.iteration or objective.dtype != dtype:
            self.held_out = np.nan
        last = outcome.last._replace(iteration=outcome.last.iteration + self.steps)
        return outcome._replace(last=last)


class _From(Auto):
    """The default solver, from a point that has been evaluated already."""

    def __init__(self, point: Point, curvature: SampledCurvature, settings: Settings) -> None:
        super().__init__(curvature, settings)
        self._start = point

    def start(self, theta: Array | None) -> Point:
        return self._start


def solve_together(
    rows: Rows,
    curvatures: Sequence[Sequence[SampledCurvature]],
    thetas: Sequence[Array],
    settings: Settings,
) -> tuple[list[list[Outcome]], Array]:
    """Solve each fold at each penalty, from that penalty's theta. See `sum_together` for `rows`.

    Returns the outcomes, and the summed held-out losses: NaN where a fit went on alone.
    """
    fits = [
        [_Fit(curvature, theta, settings) for curvature, theta in zip(fold, thetas, strict=True)]
        for fold in curvatures
    ]
    objective, by_penalty = curvatures[0][0].objective, list(zip(*fits, strict=True))
    while active := [each for each in by_penalty if any(fit.active for fit in each)]:
        if not isinstance(rows, HostRows):  # another shape would be compiled anew
            active = by_penalty
        trials = np.array([[fit.trial for fit in fold] for fold in zip(*active, strict=True)])
        held_out, *totals = sum_together(objective, rows, trials)
        for j, each in enumerate(active):
            for k, fit in enumerate(each):
                if fit.active:
                    fit.advance(held_out[k, j], [total[k, j] for total in totals])
    outcomes = [[fit.finish() for fit in fold] for fold in fits]
    return outcomes, np.array([[fit.held_out for fit in fold] for fold in fits])

"""Curvature as the full Hessian of a sample.

A poor sample may cost time but never the answer: `confirmed_gap` looks for each way in which it
could overstate the curvature, and so understate the gap.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from math import exp, inf, log, sqrt
from typing import Any, Self

import numpy as np

from jaxlogreg.data.sampling import Sample
from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import budget, fleeing, hessian, importance
from jaxlogreg.objective.curvature import SAFETY, Curvature
from jaxlogreg.objective.factor import Factor, factor_at
from jaxlogreg.objective.objective import Objective, Point, dot
from jaxlogreg.objective.overlap import overlaps

_STALE = 0.5  # a change in some margin from which the factor no longer stands for the sample
_ROUNDS = 8  # of rows hiding behind rows that flee
# The leverage at which one row's luck in the draw decides a direction's curvature. A draw by
# importance takes the rows that matter for certain, and evens out the leverage of the rest.
_GAMBLE_UNIFORM, _GAMBLE_BY_IMPORTANCE = 0.25, 0.75
_UNEXPLAINED = (
    100  # times its rounding error: a slope this large shows that a direction is not flat
)
_TAIL_DAMPING = 1e-4  # in a tail the loss that is left equals the curvature
_RESTRAINT = 0.02  # rows; it holds a coefficient near where its rows' loss is this small
_DAMPING, _DAMPING_PER_GAP = (
    1,
    0.003,
)  # rows' worth of curvature at first; then this share of the gap
_DEAR = 2.5  # passes, for a Hessian
_PASSES_AFTER_RENEWAL = 3  # what is still to do with a good factor


class SampledCurvature(Curvature):
    exact = True
    factor: Factor
    _gamble: tuple[Factor, float] | None  # the largest, by the latest factor asked
    by_importance: bool  # how the sample was drawn
    _renewed: bool  # whether the factor has been renewed on this sample, on the way to the optimum

    def __init__(self, objective: Objective, pilot: Sample, rng: np.random.Generator) -> None:
        super().__init__(objective, rng)
        self._known_flat = 0  # how many flat directions all rows are known to have
        self._damping = self._damped = 0.0  # of the next factor, and of the present one
        self._least_damping = 0.0
        self._hopeful = True  # that no direction is weak
        self._guess: Array = None  # the inverse of a diagonal, which stands in for the first factor
        self._use(pilot)

    def guess(self, theta: Array) -> bool:
        """Where columns look independent, put off a dear Hessian until it can be the last."""
        dear = not self.objective.l1 and self._refresh_passes(of_sample=True) >= _DEAR
        if dear and self.objective.columns.look_independent():
            bends = hessian.diagonal(self.sample, theta).reshape(theta.shape)
            bends[..., :-1] += 2 * self.objective.l2
            self._guess = 1 / np.where(self.objective.free & (bends > 0), bends, inf)
            self.version += 1
        return self._guess is not None

    def solve(self, gradient: Array) -> Array:
        step = self.factor.solve(gradient) if self._guess is None else self._guess * gradient
        return self.objective.centre(step)

    def confirmed_gap(self, point: Point, enough: float, *, of_sample: bool = False) -> float:
        if self._damped > self._least_damping:
            self._damping, self._at = self._least_damping, None
        # No row's curvature changes by more than the exponential of the change in its margins.
        drift, reach = self._drift_and_reach(point)
        decay = exp(min(drift, 50))
        if self.gap(point) * decay > enough:
            if decay < 50 and self._refresh_passes(of_sample) > 3:
                return self.gap(point) * decay  # another step is cheaper than another Hessian
            self.refresh(point.theta)
            decay, reach = 1, None
        if (gap := self.gap(point) * decay) > enough:
            return gap
        if not (of_sample or self.representative()):
            self.resample(point)
            self.refresh(point.theta)
            return self.confirmed_gap(point, enough)
        if self._least_damping:
            return gap
        if self._slopes_where_flat(point):
            return inf
        if decay * (reach or fleeing.reach(self.sample, self.newton(point)[0])) <= fleeing.MARGIN:
            return gap
        return max(gap, self._gap_behind_fleeing_rows(point, enough, decay))

    def rules_out_separation(self, point: Point) -> bool:
        """Whether the factor, as it stands, proves that there is an optimum."""
        if self._at is None or self._damped or not self.representative():
            return False
        decrement = sqrt(2 * self.newton(point)[1] + self.gradient_noise() + point.logit_noise**2)
        return overlaps(self.sample, point.theta, decrement, self.factor, self._at)

    def keep_up(self, point: Point, gaps: Sequence[float], goal: float, *, of_sample: bool) -> None:
        self._damping = max(min(self._damping, _DAMPING_PER_GAP * gaps[-1]), self._least_damping)
        if len(gaps) < 2:
            return
        refresh, own = self._refresh_passes(of_sample), of_sample or self.whole
        cost = refresh if own else 2 * refresh + 3
        steps = min(len(gaps) - 1, 3)
        ratio = gaps[-1] / gaps[-1 - steps] if min(gaps) > 0 else 1
        # Steps go on below the goal only when the estimate has proved too low.
        left = steps * log(min(goal / gaps[-1], 1e-3)) / log(ratio) if ratio < 1 else inf
        if left < cost + _PASSES_AFTER_RENEWAL or len(gaps) < cost / 3:
            return
        # If a factor made on the way here is slow as well, the sample is to blame.
        if not own and (self._renewed or self.drift(point.theta) < _STALE):
            self.resample(point)
        else:
            self._renewed = not of_sample
        self.refresh(point.theta)

    def distrust(self, point: Point, *, of_sample: bool = True) -> None:
        """A direction without curvature holds back all others; damp the factors from now on."""
        if self._damped and not (of_sample or self.whole):  # then a row is in the way, unseen
            self.resample(point)
        self._damping, self._at = _DAMPING * min(point.value, 1) / self.objective.rows.n, None
        self.refresh(point.theta)

    def expect_tails(self, point: Point, enough: float) -> None:
        """Many directions lead to infinity. Keep damping them, by too little to hide `enough`."""
        self._least_damping = _TAIL_DAMPING * enough
        self.distrust(point)

    def gradient_noise(self) -> float:
        variances = self.factor.variances if self._guess is None else self._guess
        return self.objective.eps**2 * float((variances @ self.objective.squares).sum())

    def drift(self, theta: Array) -> float:
        """The most that any margin of the sample has moved since the factor was made."""
        if self._at is None:
            return inf
        return 0.0 if self._at is theta else fleeing.reach(self.sample, theta - self._at)

    @contextmanager
    def restrained(self) -> Iterator[None]:
        """Give the sample a ridge worth about one row of the data, if the penalty is not so much.

        With K classes a sample is often separable where the data is not, and its optimum is then no
        guide. With two that is rare, and the ridge would leave more for the passes to do.
        """
        sample, objective = self.sample, self.objective
        if objective.classes == 2 or objective.l1 or not objective.rows.width:
            yield
            return
        least = _RESTRAINT * objective.columns.typical() ** 2 / objective.rows.n
        if np.median(least) <= objective.l2:
            yield
            return
        sample.ridge = np.maximum(least, objective.l2)
        try:
            yield
        finally:
            sample.ridge, self._at = objective.l2, None

    def repenalised(self, l2: float, l1: float, theta: Array, matrix: Array) -> Self:
        """A copy for other penalties, refreshed with the sample's Hessian at theta."""
        other = copy(self)
        other.objective, other.sample = (
            each.repenalised(l2, l1) for each in (self.objective, self.sample)
        )
        other._factorise(theta, matrix)
        other._at, other.version = theta, self.version + 1
        return other

    def settle(self, theta: Array) -> None:
        """Refresh, unless the factor is nearly that at theta already and asking is cheaper."""
        if self._refresh_passes(of_sample=True) < _DEAR or self.drift(theta) > _STALE:
            self.refresh(theta)

    def representative(self) -> bool:
        """Whether the sample sees every direction, and sees none through a few lucky rows."""
        if self.whole:
            return True
        if len(self.factor.flat) > self._known_flat:
            return False
        if self._gamble is None or self._gamble[0] is not self.factor:
            self._gamble = (
                self.factor,
                importance.largest_gamble(
                    self.sample, self.drawn.chance, self._made_at, self.factor, self._rng
                ),
            )
        return self._gamble[1] < (_GAMBLE_BY_IMPORTANCE if self.by_importance else _GAMBLE_UNIFORM)

    @property
    def full_size(self) -> bool:
        return self.sample.rows.n >= 0.9 * budget.sample_rows(self.objective.rows)

    def enlarge(self, point: Point) -> None:
        """Go from the pilot to a sample of full size; the factor stays, as a preconditioner."""
        size = budget.sample_rows(self.objective.rows)
        if self._guess is not None or not self.version:
            self.refresh(point.theta)
        # With a penalty no direction is flat, but those that the pilot never saw have little else.
        unseen = 2 * self._ridge * self.factor.variances[..., :-1] > _GAMBLE_UNIFORM
        if budget.takes_all(self.objective.rows, size):
            self._use(None)
        elif unseen.any() or not self.representative():
            self.resample(point)
        elif not self.full_size:
            self._use(self.objective.rows.pilot(size, self._rng))

    def resample(self, point: Point) -> None:
        """Draw by importance, at the cost of a pass; more rows each time, up to all of them."""
        size = (
            2 * len(self.drawn.chance)
            if self.by_importance
            else budget.sample_rows(self.objective.rows)
        )
        if budget.takes_all(self.objective.rows, size):
            self._use(None)
            return
        sample, complete = importance.draw(self.objective, point, self.factor, size, self._rng)
        self._known_flat = len(self.factor.flat) if complete else 0
        self._use(sample)
        self.by_importance = True

    def _use(self, sample: Sample | None) -> None:
        """Take the curvature from a sample, or with None from all rows, where they lie."""
        self.drawn = sample or self.drawn
        self.whole = not sample or sample.chance is None
        self.by_importance, self._renewed, self._at = False, False, None
        self._gamble = None
        self.sample = self.objective.on(
            sample.reweighted() if sample else self.objective.rows.host_view()
        )
        self._costs = (
            budget.refresh_cost(self.sample),
            *map(budget.pass_cost, (self.sample, self.objective)),
        )

    def _factorise(self, theta: Array, matrix: Array = None) -> None:
        self._made_at, self._ridge = theta, self.sample.ridge
        self._damped, self._damping = self._damping, max(self._damping / 4, self._least_damping)
        self.factor = factor_at(
            self.sample,
            theta,
            matrix=matrix,
            damping=self._damped,
            stays=True,
            hopeful=self._hopeful,
        )
        self._hopeful, self._guess = self.factor.strong, None

    def _drift_and_reach(self, point: Point) -> Sequence[Any]:
        """With the reach of the Newton step, if the same call to the rows can give it."""
        if self._at is None or self._at is point.theta:
            return self.drift(point.theta), None
        steps = np.stack([point.theta - self._at, self.newton(point)[0]])
        return fleeing.reaches(self.sample, steps)

    def _refresh_passes(self, of_sample: bool) -> float:
        return self._costs[0] / self._costs[1 if of_sample else 2]

    def _slopes_where_flat(self, point: Point) -> bool:
        """Far from the optimum, a direction can lose all curvature and still lead downhill."""
        if not len(self.factor.flat) or self.objective.l1:
            return False
        errors = importance.rounding_errors(
            self.objective, self.objective.columns.size, self.objective.dtype
        )
        flat = self.factor.flat.reshape(len(self.factor.flat), -1)
        return bool(
            (
                np.abs(flat @ point.slope.ravel()) > _UNEXPLAINED * np.abs(flat) @ errors.ravel()
            ).any()
        )

    def _gap_behind_fleeing_rows(self, point: Point, enough: float, decay: float) -> float:
        """The gap, by the curvature of the rows that stay.

        One far-out row can hold nearly all of a direction's curvature and almost none of the loss.
        Then steps look tiny until it has gone, though the other rows have far to go.
        """
        steps, fled, gap = decay * self.newton(point)[0][None], 0.0, 0.0
        for _ in range(_ROUNDS):
            count, loss = fleeing.tally(self.sample, point.theta, steps)
            if count <= fled:
                return gap
            step, decrease = self._model_without(point, steps)
            if (gap := float(2 * loss + SAFETY * decrease)) > enough:
                return gap
            steps, fled = np.concatenate([steps, step[None]]), count
        return inf

    def _model_without(self, point: Point, steps: Array) -> tuple[Array, float]:
        step = -factor_at(self.sample, point.theta, after=steps, stays=True).solve(point.slope)
        return step, -dot(point.slope, step) / 2

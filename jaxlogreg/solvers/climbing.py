"""A fit's place on the ladder of preconditioners, on the host.

One rule moves it: rebuild when the steps have cost more than a rebuild would; if they are still
slow, take the next rung. The dense rung's sample then grows, up to all rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.data.rows import NotFiniteError, Rows
from jaxlogreg.data.sampling import Sample
from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import bound, separation
from jaxlogreg.objective.objective import Objective, Point
from jaxlogreg.preconditioners import dense, importance, ladder
from jaxlogreg.preconditioners.dense import Dense
from jaxlogreg.preconditioners.ladder import Rung
from jaxlogreg.preconditioners.lasso import Lasso
from jaxlogreg.solvers import loop, step
from jaxlogreg.solvers.step import State

_PILOT_ROWS, _PILOT_PER_PARAMETER = 4_000, 6
_FEW_FREE = 500  # unpenalised parameters, that a bound without a Hessian can factor
_MANY_BUILDS = 8  # after which an L1 fit is suspected of a Hessian that float64 cannot resolve
_BORROWED = Rung(inf)
_SHARED_PASS = 64  # fits; the root of their number is about how much cheaper sharing makes a pass
_WORTH_BORROWING = 3  # shared passes; a cheaper factor of one's own saves more than it costs
_AFFORDED = 12  # passes for each fit, that a borrowed preconditioner may cost
_CLOSE = 1e-7  # the gap to which a sample by importance is solved
_DRAW = 3.5  # passes, to draw a larger sample and to make up for the memory of L-BFGS
_STALE = 0.01  # of F, lost since a factor was made
_FAR = 0.2  # a step that moves some margin by more is in the loss's tail


class Borrowed(NamedTuple):
    """Another fit's preconditioner. It steers as well as one's own, but proves nothing."""

    inner: Any

    def apply(self, objective: Objective, gradient: Array) -> Array:
        return self.inner.apply(objective, gradient)


@dataclass
class Sharing:
    """What fits that share their passes have in common."""

    fits: int
    pilot: Callable[[Rows, int], Sample] | None = None  # a source of samples, to share their X
    samples: dict[Any, Rows] = field(default_factory=dict)  # by the rows' identity, and the size
    preconditioners: dict[int, Borrowed] = field(default_factory=dict)
    like: int = 0  # which of those suits this fit

    def among(self, like: int) -> "Sharing":
        return replace(self, like=like)


class Ladder:
    current: Any  # a `Preconditioner`, or a `Borrowed` one
    _sample: Objective

    def __init__(
        self,
        objective: Objective,
        tol: float,
        rng: np.random.Generator,
        sharing: Sharing | None = None,
    ) -> None:
        """Among fits that share their passes, the first rung may be a shared preconditioner."""
        self._objective, self._rng, self._memory = objective, rng, objective.rows.spare_bytes
        self.plan, self._tol = loop.Plan.of(objective, tol, self._memory), tol
        self._rungs, self._sharing = list(self.plan.rungs), sharing or Sharing(1)
        self._discount = min(self._sharing.fits, _SHARED_PASS) ** 0.5 if sharing else 1
        small = objective.rows.n <= ladder.SMALL and self._rung.dense  # and solved to rounding
        if self._sharing.fits > 1 and objective.l1 is None and not small:
            # Its cost is shared too, so the borrowed one may be of a higher rung.
            while len(self._rungs) > 1 and self._rungs[1].cost < _AFFORDED * self._sharing.fits:
                self._rungs.pop(0)
            if self._rung.cost * self._discount > _WORTH_BORROWING:
                self._rungs.insert(0, _BORROWED)
        self._precise = self._by_importance = self._renewed = False
        self._built: Point | None = None
        self._builds = self._passes = 0  # with earlier preconditioners
        self._draw()

    @property
    def looseness(self) -> float:
        """A low guess at the ratio of the bound to the estimate."""
        return max(self._objective.rows.n / self._sample.rows.n / 3, 1) if self._rung.dense else 1.0

    @property
    def _rung(self) -> Rung:
        return self._rungs[0]

    @property
    def _whole(self) -> bool:
        return self._sample.rows.n >= self._objective.rows.n

    def first_theta(self, theta: Array | None) -> Array:
        """A warm start as it is, or else the optimum of a sample. A pilot shows what to draw."""
        objective, warm = self._objective, theta is not None
        theta = objective.null_model() if theta is None else theta
        if not self._rung.dense or self._whole:
            return theta
        pilot, typical, size = self._sample, objective.columns.typical(), self.plan.sample_size
        theta = theta if warm else self._solved(pilot, theta, typical)
        smooth = replace(pilot, l1=None)
        uneven = importance.is_needed(smooth, theta, size)
        if not uneven and 1.5 * pilot.rows.n > size:
            return theta
        factor = dense.build(
            loop.with_slight_ridge(smooth, typical), theta, floor=step.FLOOR, rough=True
        )
        if uneven:
            self._draw_by_importance(pilot.evaluate(theta), factor, size)
        else:
            self._sample = self._uniform(size)
        if warm or self._whole:
            return theta
        sample = self._sample
        # A sample by importance has all rows of the rare columns, which converge most cheaply here.
        if uneven and ladder.dense_cost(objective, sample.rows.n) < 1:
            share = sample.rows.n / objective.rows.n * (objective.l2[:-1] == 0)
            return self._solved(sample, theta, typical * share**0.5, tol=_CLOSE)
        return self._solved(sample, theta, typical, first=factor if objective.l1 is None else None)

    def prepare(self, point: Point) -> None:
        """Make the first preconditioner, unless there is one for this theta."""
        if self._rung is _BORROWED:
            held, like = self._sharing.preconditioners, self._sharing.like
            if like not in held:
                own = Ladder(self._objective, self._tol, self._rng)
                own._rungs = [*self._rungs]
                own._climb()
                own.first_theta(point.theta)
                own.prepare(point)
                held[like] = Borrowed(own.current)
            self.current, self._built = held[like], point
        elif self._built is None:
            near = self._rung.dense and not self._whole
            self._build(point, step.FLOOR * (point.theta.size / self._sample.rows.n if near else 1))

    def improve(self, state: State, aim: float, *, urgent: bool) -> bool:
        """Make a better preconditioner, if that pays or is `urgent`. Returns whether it did."""
        objective, rung = self._objective, self._rung
        if rung.dense and not self._whole:
            rung = rung._replace(cost=2 * rung.cost + _DRAW)
        if len(self._rungs) > 1 and (
            urgent or step.is_slow(objective, state, aim, self._rungs[1].cost * self._discount)
        ):
            self._climb()
        elif not (urgent or step.should_rebuild(objective, state, aim, rung, self._passes)):
            return False
        elif rung.dense and not self._whole:
            assert self._built is not None
            stale = self._built.value - state.point.value > _STALE * state.point.value
            self._renewed = not self._renewed and (stale or self._by_importance)
            if not self._renewed:
                self._enlarge(state.point)
        self._rebuild(state)
        return True

    def refresh(self, state: State) -> bool:
        """Rebuild a dense factor that is not of this very point. Returns whether it did."""
        if stale := self._rung.dense and self._built is not state.point:
            self._rebuild(state)
        return stale

    def enlarge(self, state: State) -> bool:
        """Rebuild a dense factor from more rows, if there are any. Returns whether it did."""
        if partial := self._rung.dense and not self._whole:
            self._enlarge(state.point)
            self._rebuild(state)
        return partial

    def climb_for_proof(self, state: State) -> bool:
        """Go to the dense rung, if there is one and the penalty cannot vouch for the fit."""
        if self._rung.dense or not self._rungs[-1].dense or self._free is not None:
            return False
        self._rungs = self._rungs[-1:]
        self._draw(pilot=True)  # the steps are done, and a small sample is enough for the bound
        self._rebuild(state)
        return True

    def mistrust_sample(self, point: Point) -> None:
        if self._rung.dense and not self._whole and point.value < inf:
            self._enlarge(point)

    def is_exhausted(self, state: State) -> bool:
        """Whether the best preconditioner has been tried here, and has led nowhere."""
        assert self._built is not None
        last = len(self._rungs) == 1 and (self._whole or not self._rung.dense)
        return last and not self._built.value - state.point.value > state.point.noise

    def needs_float64(self, point: Point, tol: float) -> bool:
        """Whether float32's errors in the logits, or in the gradient, amount to a gap of `tol`."""
        conditioned = isinstance(self.current, Dense) and self._rung.dense
        errors = self._objective.eps**2 * self.current.condition if conditioned else 0
        return 0 < tol < max(errors, 20 * (point.noise / point.value) ** 2)

    def proof_needs_float64(self) -> bool:
        """Whether there are directions whose curvature neither a factor nor a penalty shows."""
        if not self._rung.dense:
            return self._free is None or bool(
                (self._objective.l2[:-1] == 0).sum() > len(self._free)
            )
        flat = getattr(self.current, "flat", None)
        return flat is not None and len(flat) > 0

    def in_float64(self) -> Objective:
        self._objective, self._sample = self._objective.in_float64(), self._sample.in_float64()
        return self._objective

    def prove(self, point: Point, goal: float) -> tuple[bound.Bound, Dense]:
        objective, free = self._objective, self._free
        if self._rung.dense:
            factor = self.current
            factor = (
                factor.on_support(self._sample, point.theta)
                if isinstance(factor, Lasso)
                else factor
            )
            if objective.l1 is not None and (self._precise or factor.weak):
                factor, self._precise = self._precise_factor(point.theta), True
            return loop.prove(objective, self._sample, factor, point, goal)
        few = free is not None and not len(free)
        sample = self._uniform(loop.proof_rows(objective) if few else objective.rows.n)
        return loop.prove(objective, sample, None, point, goal, () if free is None else free)

    def prove_anew(self, other: Objective, point: Point, goal: float) -> bound.Bound:
        """For another objective on the same rows."""
        if not self._rung.dense or other.l1 is not None:
            return bound.NONE
        sample = replace(other, rows=self._sample.rows)
        return bound.bound(other, sample, dense.precise(sample, point.theta), point, goal)

    def build_at_zero(self, other: Objective) -> Any:
        """A preconditioner of the present kind, for another objective on the same rows."""
        rung = Rung(3.0) if self._rung is _BORROWED else self._rung
        return ladder.build(
            rung, other, replace(other, rows=self._sample.rows), other.zeros(), None, rough=False
        )

    def moves_far(self, state: State) -> bool:
        """Whether the next step would move a margin of the sample far."""
        sample = self._uniform(_PILOT_ROWS) if self._rung is _BORROWED else self._sample
        return separation.moves_far(sample, state.line.direction, _FAR)

    @property
    def _free(self) -> np.ndarray | None:
        """The unpenalised columns, if they are few."""
        free = np.flatnonzero(self._objective.unpenalised[:-1])
        few = min(_FEW_FREE / self._objective.logits_per_row, self._objective.width / 2)
        return free if len(free) <= few else None

    def _climb(self) -> None:
        self._rungs.pop(0)
        self._draw(pilot=False)

    def _draw(self, *, pilot: bool = True) -> None:
        size = self.plan.sample_size if self._rung.dense else self.plan.block_sample_size
        small = max(_PILOT_ROWS, _PILOT_PER_PARAMETER * self._objective.zeros().size)
        if (
            pilot
            and self._rung.dense
            and 2 * small < size
            and (size < self._objective.rows.n or self._built)
        ):
            size = small
        if self._rung.blocks:
            self._sample = self._objective.on(self._objective.rows.pilot(size, self._rng))
        else:
            self._sample = self._uniform(size) if self._rung.dense else self._objective

    def _uniform(self, size: int) -> Objective:
        objective, rows = self._objective, self._objective.rows
        if size >= rows.n and (rows.in_place or rows.n > ladder.SMALL):
            return replace(objective, rows=rows.host_view())
        if self._sharing.pilot:
            return objective.on(self._sharing.pilot(rows, size))
        if (key := (id(rows), size)) not in self._sharing.samples:
            self._sharing.samples[key] = objective.on(rows.pilot(size, self._rng)).rows
        return replace(objective, rows=self._sharing.samples[key], kernel=False)

    def _enlarge(self, point: Point) -> None:
        size = 2 * self._sample.rows.n if self._by_importance else self.plan.sample_size
        factor = self.current if self._built is not None else None
        if not isinstance(factor, Dense):
            smooth = loop.with_slight_ridge(
                replace(self._sample, l1=None), self._objective.columns.typical()
            )
            factor = dense.build(smooth, point.theta, floor=step.FLOOR)
        self._draw_by_importance(point, factor, size)

    def _draw_by_importance(self, point: Point, factor: Dense, size: int) -> None:
        objective, self._by_importance = self._objective, True
        if 2 * size > objective.rows.n or size > ladder.most_rows(objective, self._memory):
            self._sample = replace(objective, rows=objective.rows.host_view())
        else:
            self._sample = objective.on(importance.draw(objective, point, factor, size, self._rng))

    def _solved(self, sample: Objective, theta: Array, typical: Array, **options: Any) -> Array:
        """A bad entry of the sample is to be named by its place among all rows."""
        try:
            return loop.solve_sample(sample, theta, typical, **options)
        except NotFiniteError:
            self._objective.rows.require_finite()
            raise

    def _precise_factor(self, theta: Array, floor: float | None = None) -> Dense:
        l1 = self._objective.l1
        return dense.precise(
            self._sample, theta, floor=floor, fixed=None if l1 is None else (theta == 0) & (l1 > 0)
        )

    def _rebuild(self, state: State) -> None:
        self._passes += int(state.progress.passes)
        self._build(state.point, step.floor(self._objective, state))

    def _build(self, point: Point, floor: float) -> None:
        objective, sample, theta = self._objective, self._sample, point.theta
        vars(self).pop("current", None)  # two would be large
        if self._rung.dense:
            self._rungs[0] = Rung(ladder.dense_cost(objective, sample.rows.n), dense=True)
        self._builds += 1
        # With L1 a precise factor keeps the signs, so it takes turns with the search among them.
        precise = self._precise and (objective.l1 is None or self._builds % 2)
        if not precise:
            self.current = ladder.build(self._rung, objective, sample, theta, floor)
            precise = isinstance(self.current, Dense) and self.current.weak
            if isinstance(self.current, Lasso) and not self._builds % _MANY_BUILDS:
                self._precise |= bool(self.current.on_support(sample, theta).weak)
        if precise:
            self.current, self._precise = self._precise_factor(theta, floor), True
        self._built = point

"""The default solver, driven from the host: the pure step, and what needs shapes that vary.

That is: growing samples, float64 where float32 falls short, and the search for separation. The
solver asks for one pass at a time, so that several fits can share their passes.
"""

from collections.abc import Callable
from dataclasses import replace
from math import inf, log
from typing import Any

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import bound, separation
from jaxlogreg.objective.objective import Objective, Point, dot
from jaxlogreg.objective.separation import Separation
from jaxlogreg.preconditioners.dense import Dense
from jaxlogreg.preconditioners.lasso import Lasso
from jaxlogreg.solvers import row_space, step
from jaxlogreg.solvers import separation as search
from jaxlogreg.solvers.climbing import Ladder, Sharing
from jaxlogreg.solvers.lbfgs import Memory

_LEAST_TOL = 1e-15  # that the preconditioner is chosen for
_AIM = 1e-9  # without a tol, the gap for which rebuilding must pay
_NO_LOSS = 1e-10  # where a completely separated fit is left: every row is classified rightly
_FIRST_LOOK = 4  # the iteration at which to look for separation; later ones grow by half
_LOW_LOSS, _TAIL = 0.3, 0.02  # F against the classes' entropy; and the decrement against F
_MARGINS = 3, 25  # beyond which a row may be separated: at least, and at most
_DEPENDENT = 1.0  # the squared ratio of a column's rounding error to its part that no other has
_MOST_STEPS = 500  # on a smaller problem
_TRIES = 4  # to bound the gap of a separated fit


class Auto:
    """After `begin`, evaluate `propose()` and give the point to `advance`, until `finished`."""

    second_order = True
    point: Point  # the latest iterate
    _state: step.State | None  # None until the point that was proposed has been evaluated
    _rival: Point | None  # a bad start, while the null model is tried in its place

    def __init__(
        self,
        objective: Objective,
        tol: float,
        rng: np.random.Generator,
        *,
        may_ridge: bool = False,
        sharing: Sharing | None = None,
    ) -> None:
        """With `may_ridge`, separation is answered by minimising under a weak ridge."""
        self.objective, self._tol, self._rng, self._may_ridge = objective, tol, rng, may_ridge
        self._sharing = sharing
        self.separation: Separation | None = None
        self.ridge: Array | None = None
        self.finished = self.stalled = False
        self._undecided = bool(objective.unpenalised[:-1].any())  # whether there is an optimum
        self._proof: tuple[Point, float] | None = None
        self._steps, self._next_look, self._failures, self._doubts = 0, _FIRST_LOOK, 0, 0

    def begin(self, theta: Array | None) -> None:
        """From theta, or else from the optimum of a sample."""
        if self._undecided and not self.separation:
            self._note(separation.by_single_columns(self.objective))
        self.ladder = Ladder(self.objective, max(self._tol, _LEAST_TOL), self._rng, self._sharing)
        if (
            theta is None
            and not self.ladder.plan.rungs[0].dense
            and row_space.suits(self.objective)
        ):
            theta = row_space.optimum(self.objective, self._solve_reduced)
        self._trial, self._state = self.ladder.first_theta(theta), None
        self._memory = Memory.empty(self._trial, self.ladder.plan.history_length)
        self._looseness, self._rival, self._may_restart = self.ladder.looseness, None, True

    def propose(self) -> Array:
        return self._trial if self._state is None else self._state.trial

    def advance(self, new: Point) -> bool:
        """Take the point that was proposed. Returns whether there is a new iterate, or an end."""
        if self._state is not None:
            self._state = step.step(self.objective, self.ladder.current, self._state, new)
            if not (self._state.accepted or step.is_stuck(self._state)):
                return False
            self.point, self._steps = self._state.point, self._steps + 1
        elif not self._enter(new):
            return True
        if self._state is not None:
            self._review()
        return self._state is not None or self.finished

    def start(self, theta: Array | None) -> Point:
        self.begin(theta)
        return self.step(None) or self.point

    def step(self, point: Point | None) -> Point | None:
        while not (self.finished or self.stalled):
            if self.advance(self.objective.evaluate(self.propose())):
                return None if self.stalled and self.point is point else self.point
        return None

    def gap(self, point: Point) -> float:
        """What has been proved about F - F* at any point."""
        if self._proof is None:
            return inf
        known, gap = self._proof
        if point is known:
            return gap
        # By convexity F exceeds the known value by no more than its tangent says.
        tangent = dot(point.gradient, point.theta - known.theta)
        tangent += self.objective.l1_change(known.theta, point.theta)
        return float(gap + max(min(tangent, point.value - known.value + 2 * point.noise), 0))

    @property
    def estimate(self) -> float:
        """Of F - F* at the latest iterate."""
        return inf if self._state is None else float(self._state.progress.estimate)

    @property
    def knows_of_optimum(self) -> bool:
        return self.finished or not self._undecided

    @property
    def dependent(self) -> tuple[int, ...]:
        """The columns that others repeat to within the rounding of X's float32."""
        factor, objective = getattr(self.ladder, "current", None), self.objective
        if objective.rows.dtype != np.float32 or not isinstance(factor, Dense) or self.separation:
            return ()
        stored = (
            factor.diagonal + factor.diagonal[..., -1:] * np.append(objective.columns.shift, 0) ** 2
        )
        lost = np.atleast_2d(factor.variances * stored * 2.0**-46 > _DEPENDENT).any(0)
        return tuple(np.flatnonzero(lost[:-1]).tolist())

    def conclude(self) -> None:
        """For a fit that ends unfinished: bound its gap, and look for separation once more."""
        if self.finished or self._state is None:
            return
        self._may_ridge = False
        if not self.separation or self.ridge is not None:
            found, factor = self._prove(self._goal or self.estimate)
            self._undecided &= not (found.gap < inf and self._shows_optimum(found, factor))
        if self._undecided and not self.separation and self._steps >= _FIRST_LOOK - 1:
            self._look(surely=False)

    @property
    def _goal(self) -> float:
        return self._tol * self.point.value / (1 + self._tol)

    def _solve_reduced(self, objective: Objective) -> Array:
        solver = Auto(objective, 0.0, self._rng)
        solver.start(None)
        return solver.descend(lambda point: max(self._tol, _LEAST_TOL) * point.value / 4)

    def descend(self, goal: Callable[[Point], float]) -> Array:
        """Step until the penalty alone vouches for the goal, as a wider problem will need."""
        for _ in range(_MOST_STEPS):
            gap = max(bound.penalty_estimate(self.objective, self.point), self.estimate)
            if gap <= goal(self.point) or not self.step(self.point):
                break
        return self.point.theta

    def _enter(self, point: Point) -> bool:
        """Start stepping at a point. Returns False if the null model is to be tried first."""
        objective = self.objective
        if not point.value < inf and self._rival is None and not self._may_restart:
            raise ValueError("The loss overflows at the starting point. Rescale X, offset or init.")
        self.point = min(point, self._rival or point, key=lambda each: each.value)
        may_restart, self._may_restart, self._rival = self._may_restart, False, None
        if (
            may_restart
            and not point.value <= 2 * log(objective.classes)
            and point.theta[..., :-1].any()
        ):
            # So far out the curvature is no guide. If a sample led here, it lacks rows that matter.
            self.ladder.mistrust_sample(point)
            self._rival, self._trial = point, objective.null_model()
            return not point.value < inf
        if not self.point.value < inf:
            raise ValueError("The loss overflows at the starting point. Rescale X, offset or init.")
        self.ladder.prepare(self.point)
        self._restart()
        return True

    def _restart(self) -> None:
        """Go on from the latest iterate with the present preconditioner."""
        if self.objective.dtype == np.float32 and self.ladder.needs_float64(self.point, self._tol):
            self._widen()
        else:
            memory = self._memory if self._state is None else self._state.memory
            self._state = step.start(self.objective, self.ladder.current, self.point, memory)

    def _widen(self) -> None:
        self.objective = self.ladder.in_float64()
        self._memory = self._memory if self._state is None else self._state.memory
        self._trial, self._state = self.point.theta, None

    def _review(self) -> None:
        """Decide what a new iterate calls for."""
        state, ladder, objective = self._state, self.ladder, self.objective
        assert state is not None
        aim = (self._goal or _AIM * self.point.value) / self._looseness
        stuck = step.is_stuck(state)
        due = self._steps >= self._next_look * (1 if isinstance(ladder.current, Dense) else 3)
        if self._undecided and not self.separation and due and state.progress.estimate > aim:
            self._next_look += self._next_look // 2
            if self._look(surely=False):
                return
        if self.separation and self.ridge is None and self._tol and self.point.value < _NO_LOSS:
            # The rest is separated too, so the infimum is 0 and no relative gap can be reached.
            found = separation.verified(objective, self.point.theta * objective.unpenalised)
            if found and found.complete:
                self.separation, self.finished = found, True
                return
        if self._tol and (stuck or step.is_near(objective, ladder.current, state, aim)):
            self._try_to_finish()
            if self.finished or self._state is not state:
                return
        if stuck and objective.dtype == np.float32 and self._tol:
            self._widen()
        elif stuck and ladder.is_exhausted(state):
            self.stalled = not (self._undecided and not self.separation and self._look(surely=True))
        elif ladder.improve(state, aim, urgent=bool(stuck)):
            self._restart()

    def _try_to_finish(self) -> None:
        """If the bound fails, the remedies in turn are a fresh factor, a step, and more rows."""
        state, ladder, narrow = self._state, self.ladder, self.objective.dtype == np.float32
        assert state is not None
        if not self.separation and ladder.climb_for_proof(state):
            return self._restart()
        unbounded = self.separation and self.ridge is None
        if narrow and (unbounded or ladder.proof_needs_float64()):
            return self._widen()
        found, factor = self._bound_on_the_rest() if unbounded else self._prove(self._goal)
        proved, early = found.gap <= self._goal, self._goal < found.least < inf
        if narrow and not proved and (found.allowance > self._goal / 10 or self._failures >= 2):
            return self._widen()
        if unbounded:
            self.finished = proved or self._failures >= _TRIES
        elif proved and (not self._undecided or self._shows_optimum(found, factor)):
            self.finished = True
        elif not early and not found.interior and ladder.refresh(state):
            self._restart()
            return None if self._state is None else self._try_to_finish()
        elif self._undecided and (proved or not found.interior) and self._margin() is not None:
            self._doubts += 1
            if (proved or self._doubts.bit_count() == 1) and self._look(surely=True):
                return None
            self.finished = proved and not self.separation
        if not self.finished:
            self._failures += 1
            self._looseness = step.looseness(np, state, found, self._looseness)
            if isinstance(ladder.current, Dense | Lasso):  # a better factor is the likelier cure
                self._looseness = min(
                    self._looseness, ladder.looseness * 10.0 ** min(self._failures, 30)
                )
            remedies = [ladder.enlarge] * (self._failures % 2 == 0) + [ladder.refresh]
            if not (early or found.gap < inf) and any(remedy(state) for remedy in remedies):
                self._restart()
        return None

    def _prove(self, goal: float) -> tuple[bound.Bound, Dense]:
        found, factor = self.ladder.prove(self.point, goal)
        found = found._replace(interior=found.interior & (found.resolved | (not self._undecided)))
        if self.objective.dtype == np.float32 and not (
            found.interior or self.objective.l2[:-1].all()
        ):
            found = found._replace(gap=inf, allowance=inf)  # see `doubted` in the bound
        if found.gap < self.gap(self.point):
            self._proof = self.point, float(found.gap)
        return found, factor

    def _shows_optimum(self, found: bound.Bound, factor: Dense) -> bool:
        """A dual point strictly inside does, if every direction is resolved or moves no row."""
        if not (found.interior and factor.covers(self.objective.unpenalised)):
            return False
        if factor.flat is None or not len(factor.flat):
            return not factor.weak
        flat = factor.flat.reshape(-1, *self.objective.shape)
        typical = np.append(self.objective.columns.typical(), 1)
        lengths = np.abs(flat * typical).reshape(len(flat), -1).max(1)
        mixture = np.tensordot(self._rng.standard_normal(len(flat)) / lengths, flat, 1)
        margins = separation.count_margins(self.objective, mixture)
        return not (margins.lowered or margins.raised)

    def _bound_on_the_rest(self) -> tuple[bound.Bound, Any]:
        """Leaving out rivals only lowers F, so a bound without them holds for the infimum."""
        assert self.separation
        assert self._state is not None
        direction, point = self.separation.direction, self.point
        size = np.abs(direction * np.append(self.objective.columns.typical(), 1)).max()
        ruled_out = direction * (1e-5 / separation.TIE / size) + 4 * self._state.line.direction
        rest = replace(self.objective, ruled_out=ruled_out)
        found = self.ladder.prove_anew(rest, there := rest.evaluate(point.theta), self._goal / 2)
        found = found._replace(gap=found.gap + max(point.value - there.value, 0), allowance=0)
        if found.gap < self.gap(point):
            self._proof = point, float(found.gap)
        return found, None

    def _margin(self) -> float | None:
        """Separated rows have less loss than the gap, so lie beyond this; None if too soon."""
        assert self._state is not None
        margin = -log(max(20 * self._state.line.decrement * self.objective.rows.n, 1e-300))
        return min(margin, _MARGINS[1]) if margin >= _MARGINS[0] else None

    def _look(self, *, surely: bool) -> bool:
        """Search for separation if there are signs of it. Returns whether the fit's aim changed."""
        objective, point, state = self.objective, self.point, self._state
        assert state is not None
        found, margin = None, self._margin() or _MARGINS[0]
        if point.value < _LOW_LOSS * objective.entropy:
            found = separation.verified(objective, point.theta * objective.unpenalised)
        in_tail = state.line.decrement < _TAIL * point.value
        if not found and (surely or (in_tail and self.ladder.moves_far(state))):
            for least in (margin / 2, margin)[: 1 + surely]:
                build = self.ladder.build_at_zero
                found = found or search.by_projection(objective, point.theta, least, build)
        if not found and surely and self.ladder.plan.rungs[-1].dense:
            found = search.by_linear_program(
                objective, point.theta, margin / 2, self.ladder.build_at_zero
            )
        self._note(found)
        if found and self.ridge is not None:
            self.begin(None)
        elif found and found.complete and self._tol and objective.unpenalised[:-1].all():
            self._leave_along(found.direction)
        self._failures *= not found
        return bool(found) and (self.ridge is not None or self.finished)

    def _note(self, found: Separation | None) -> None:
        self.separation = found
        if found and self._may_ridge:
            self.ridge, self._undecided = separation.weak_ridge(self.objective), False
            self.objective, self._proof = self.objective.penalised(self.ridge), None

    def _leave_along(self, direction: Array) -> None:
        self.objective = self.objective.in_float64()
        self.point = self.objective.evaluate(direction)
        while _NO_LOSS < self.point.value < inf:
            self.point = self.objective.evaluate(8 * self.point.theta)
        self.finished, self._proof = True, None

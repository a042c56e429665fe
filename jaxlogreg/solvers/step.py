"""The default solver's step: preconditioned L-BFGS, with the line search folded in.

    state = start(objective, preconditioner, point, memory)
    while ...:
        state = step(objective, preconditioner, state, objective.evaluate(state.trial))

Both functions are pure and have fixed shapes, so they run eagerly or compiled. With a fresh dense
preconditioner and an empty memory a step is Newton's. With an L1 penalty it is the proximal Newton
step if the Hessian is there, and else that of L-BFGS within an orthant.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.backend import cond, select
from jaxlogreg.objective import bound
from jaxlogreg.objective.objective import Objective, Point, dot
from jaxlogreg.preconditioners.dense import Dense
from jaxlogreg.preconditioners.ladder import SMALL, Preconditioner, Rung
from jaxlogreg.preconditioners.lasso import Lasso
from jaxlogreg.solvers.lbfgs import Memory

_ARMIJO = 1e-4  # of the decrease that the directional derivative promises
_PARABOLA = 0.04  # of that decrease: how far F may stray from a parabola along a step
_LINEAR = 0.05  # of the gap, left by a step; with less, errors of interpolation would outweigh it
# Of the derivative, that a step may leave: Newton's, which leaves 1 / e in the loss's tail; others.
_STEEP = 0.33, 0.9
_LONGER = 3  # a step that has left more is repeated, and then grows by this factor
_MOST_SCALE = 100  # times the preconditioner
_POLISH = 4  # small data is polished while each step shrinks the gap by this factor
_WAIT = 0.5  # of the passes so far, before parts of a Hessian are rebuilt
_PARTIAL = 3  # new parts of a Hessian save about one in so many of the passes that are left
_PATIENCE = 16  # passes without progress
FLOOR, _NEAR = 0.01, 1e-4  # see `hessian`; below this relative gap, the floor falls with it


class Line(NamedTuple):
    """Where the next trial lies."""

    base: Point  # an evaluated point, or the minimum of a parabola through two
    direction: Array
    length: Any
    longest: Any  # the least length that is known to be too long
    decrement: Any  # the decrease that the quadratic model promises
    scale: Any  # of the preconditioner
    first: Any  # whether this is the first line from the best point
    extending: Any  # whether it goes on from a step that was too short


class Progress(NamedTuple):
    """Since the preconditioner was built."""

    estimate: Any  # of the gap that the bound would show, were the sample all rows
    least: Any  # of those estimates
    ratio: Any  # of the last to the one before
    pace: Any  # a running mean of the ratio's logarithm
    passes: Any
    idle: Any  # passes that have lowered neither F nor the least estimate


class State(NamedTuple):
    point: Point  # the best so far
    trial: Array
    accepted: Any  # whether the last trial became that point
    line: Line
    memory: Memory
    progress: Progress


def start(
    objective: Objective, preconditioner: Preconditioner, point: Point, memory: Memory
) -> State:
    """A Hessian knows better than the memory, which is kept only beside parts of one."""
    scale = np.float64(1)
    if isinstance(preconditioner, Dense | Lasso):
        memory = memory.cleared()
    else:
        scale = cond(
            memory.count > 0, lambda: _fitted(objective, preconditioner, point, memory), scale
        )
    line = _new_line(objective, preconditioner, point, memory, scale, np.True_)
    estimate = line.decrement
    if not isinstance(preconditioner, Dense):
        estimate = _estimate(objective, preconditioner, point, line)
    zero = np.float64(0)
    progress = Progress(estimate, estimate, zero, zero, np.int32(0), np.int32(0))
    return State(point, _trial(objective, preconditioner, line), np.False_, line, memory, progress)


def step(objective: Objective, preconditioner: Preconditioner, state: State, new: Point) -> State:
    """Take in the evaluated trial, and propose the next."""
    xp, line, base, smooth = objective.xp, state.line, state.line.base, objective.l1 is None
    move, change = new.theta - base.theta, new.gradient - base.gradient
    derivative = dot(base.gradient, move) + objective.l1_change(base.theta, new.theta)
    sy, rise = dot(move, change), objective.change(base, new)
    descends, convex = derivative < 0, (sy > 0) & (new.value < xp.inf)
    sufficient = descends & (rise <= _ARMIJO * derivative)
    improves = rise < 0 if base is state.point else objective.change(state.point, new) < 0
    accepted = improves & (sufficient | ~line.first)
    point = select(accepted, new, state.point)

    # On a parabola, F and its gradient at the line's minimum follow from those at its ends.
    # The next step starts there, which is an exact line search for nothing.
    parabola = (line.longest == xp.inf) & descends & convex & (-derivative <= 4 * sy)
    parabola &= abs(rise - derivative - sy / 2) <= -_PARABOLA * derivative
    parabola &= (state.progress.ratio > _LINEAR) & (accepted | state.accepted)
    best = -derivative / sy
    # Or else the search goes on along the line, until the derivative flattens (Wolfe's rule).
    newton = (
        isinstance(preconditioner, Dense) & (state.memory.count == 0) & (line.longest == xp.inf)
    )
    steep = derivative + sy < select(newton, *_STEEP) * derivative
    extends = accepted & ~parabola & steep & (line.length < line.longest)
    retreats = ~accepted & ~parabola & (line.first | (line.extending & (rise > -derivative)))

    memory = state.memory
    if not isinstance(preconditioner, Lasso):
        within = change if smooth else change * (move != 0)
        memory = cond(convex & (accepted | parabola), lambda: memory.add(move, within, sy), memory)

    def interpolated() -> Point:
        value, gradient = base.value + best * derivative / 2, base.gradient + best * change
        return Point(base.theta + best * move, value, gradient, new.noise)

    def next_line() -> Line:
        scale = select(parabola, line.scale * xp.sqrt(best), line.scale)
        if not isinstance(preconditioner, Dense | Lasso):
            refit = accepted & convex & ~parabola
            scale = cond(refit, lambda: _fitted(objective, preconditioner, new, memory), scale)
        origin = cond(parabola, interpolated, point)
        return _new_line(objective, preconditioner, origin, memory, scale, ~parabola)

    shorter = line._replace(length=line.length * _shorter(xp, rise, derivative, sy))
    shorter, left = shorter._replace(longest=line.length), line.longest - line.length
    longer = line._replace(
        base=new,
        length=xp.minimum(select(line.extending, _LONGER, 1) * line.length, left / 2),
        longest=left,
    )
    longer = longer._replace(first=np.False_, extending=np.True_)
    line = cond(~(extends | retreats), next_line, select(extends, longer, shorter))
    progress = _progress(objective, preconditioner, state, point, line, accepted)
    return State(point, _trial(objective, preconditioner, line), accepted, line, memory, progress)


def is_near(
    objective: Objective,
    preconditioner: Preconditioner,
    state: State,
    goal: Any,
    polish: bool = True,
) -> Any:
    """Whether the estimate is within `goal`. Small data is then polished, while that is quick."""
    progress = state.progress
    near = (progress.estimate <= goal) & ~state.line.extending
    if not (polish and objective.rows.n <= SMALL and isinstance(preconditioner, Dense | Lasso)):
        return near
    rounding = max(1e-17, 100 * objective.eps**2) * state.point.value
    return near & ((progress.estimate <= rounding) | (progress.ratio * _POLISH > 1))


def passes_left(state: State, goal: Any, xp: Any) -> Any:
    """Until the estimate is within `goal`, at the present pace."""
    progress = state.progress
    return xp.log(xp.maximum(progress.estimate / goal, 1)) / xp.maximum(-progress.pace, 1e-9)


def is_slow(objective: Objective, state: State, goal: Any, cost: float) -> Any:
    """Whether a preconditioner of this cost, in passes, would save more than that."""
    waited = (state.progress.passes >= max(cost / 3, 1)) & state.accepted & ~state.line.extending
    return waited & (passes_left(state, goal, objective.xp) > cost + 2)


def should_rebuild(objective: Objective, state: State, goal: Any, rung: Rung, earlier: Any) -> Any:
    """Parts of a Hessian are no cure, so they are rebuilt less often as `earlier` passes add up."""
    if rung.dense:
        return is_slow(objective, state, goal, rung.cost)
    due = state.progress.passes >= objective.xp.maximum(rung.cost, earlier * _WAIT)
    return due & is_slow(objective, state, goal, _PARTIAL * rung.cost)


def looseness(xp: Any, state: State, found: bound.Bound, before: Any) -> Any:
    """How far below the goal the estimate must be before the bound is tried again."""
    measured = 1.2 * select(found.gap < xp.inf, found.gap, found.least) / state.progress.estimate
    wanted = select(measured < 100 * before, xp.maximum(measured, 1.5 * before), 100 * before)
    return xp.minimum(wanted, 1e30)


def is_stuck(state: State) -> Any:
    """Whether rounding error hides any further progress."""
    progress = state.progress
    return (progress.idle > _PATIENCE + progress.passes // 4) | ~(state.line.decrement > 0)


def floor(objective: Objective, state: State) -> Any:
    """For the next preconditioner. Near the optimum it must not hide the true curvature."""
    return FLOOR * objective.xp.fmin(state.line.decrement / state.point.value / _NEAR, 1)


def _fitted(objective: Objective, preconditioner: Any, point: Point, memory: Memory) -> Any:
    return memory.scale(point.theta, lambda g: preconditioner.apply(objective, g))


def _new_line(
    objective: Objective, preconditioner: Any, base: Point, memory: Memory, scale: Any, first: Any
) -> Line:
    xp, theta = objective.xp, base.theta
    scale = xp.fmin(scale, _MOST_SCALE)
    gradient = objective.subgradient(theta, base.gradient)
    if isinstance(preconditioner, Lasso):
        direction = preconditioner.minimise(objective, base)
        derivative = dot(base.gradient, direction) + objective.l1_change(theta, theta + direction)
    else:
        direction = memory.apply(gradient, lambda g: scale * preconditioner.apply(objective, g))
        if objective.l1 is not None:  # a zero may leave only downhill
            held = (theta == 0) & (direction * gradient <= 0) & (objective.l1 > 0)
            direction = xp.where(held, 0, direction)
        direction = -direction
        derivative = dot(gradient, direction)
    longest = np.float64(np.inf if objective.l1 is None else 1)
    return Line(
        base, direction, np.float64(1), longest, abs(derivative) / 2, scale, first, np.False_
    )


def _trial(objective: Objective, preconditioner: Preconditioner, line: Line) -> Array:
    """With L1, coefficients stop where they reach zero, unless the model has chosen their signs."""
    theta = line.base.theta
    trial = objective.centre(theta + line.length * line.direction)
    if objective.l1 is None:
        return trial
    xp, classes = objective.xp, objective.logits_per_row
    if not isinstance(preconditioner, Lasso):
        trial = xp.where((trial * theta < 0) & (objective.l1 > 0), 0, trial)
    if classes == 1:
        return trial
    # Subtracting a column's median over the classes changes no probability, and lowers |w|_1 most.
    ordered = xp.sort(trial, axis=0)
    median = xp.clip(0, ordered[(classes - 1) // 2], ordered[classes // 2])
    return trial - median * ((objective.l1 > 0) & (objective.l2 == 0))


def _shorter(xp: Any, rise: Any, derivative: Any, sy: Any) -> Any:
    """The share of a step to try next: a parabola's minimum, or where the two tangents meet.

    Far out F is made of straight pieces, and the tangents meet where a row's loss sets in.
    """
    meeting = 1 - (rise - derivative) / sy
    guess = select(abs(meeting - 0.5) < _PARABOLA, -derivative / sy, meeting)
    return select(rise < xp.inf, xp.fmin(xp.maximum(guess, 1e-4), 0.7), 0.01)


def _estimate(
    objective: Objective, preconditioner: Preconditioner, point: Point, line: Line
) -> Any:
    if isinstance(preconditioner, Dense):
        gradient = objective.subgradient(point.theta, point.gradient)
        return abs(dot(gradient, preconditioner.apply(objective, gradient))) / 2
    if isinstance(preconditioner, Lasso):
        return line.decrement
    # Without a Hessian the penalty must vouch for the fit; the bound adds little to its part.
    return line.decrement + bound.penalty_estimate(objective, point)


def _progress(
    objective: Objective,
    preconditioner: Preconditioner,
    state: State,
    point: Point,
    line: Line,
    accepted: Any,
) -> Progress:
    xp, old = objective.xp, state.progress
    estimate = cond(
        accepted, lambda: _estimate(objective, preconditioner, point, line), old.estimate
    )
    ratio, passes = xp.fmin(xp.maximum(estimate / old.estimate, 1e-30), 1e3), old.passes + 1
    pace = old.pace + (xp.log(ratio) - old.pace) * xp.minimum(3 / (passes + 2), 1)
    gained = (state.point.value - point.value > point.noise) | (estimate < 0.9 * old.least)
    least = select(gained, estimate, old.least)
    return Progress(
        estimate, xp.fmin(least, old.least), ratio, pace, passes, select(gained, 0, old.idle + 1)
    )

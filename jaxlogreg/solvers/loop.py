"""The default solver as one pure function with fixed shapes, for `solve` and for fits on a card.

A fit on the host also runs `descend`, eagerly, to solve its samples.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.maths.arrays import Array, MaybeNone
from jaxlogreg.maths.backend import select, set_at, while_loop
from jaxlogreg.objective import bound
from jaxlogreg.objective.bound import Bound
from jaxlogreg.objective.objective import Objective, Point
from jaxlogreg.preconditioners import dense, ladder
from jaxlogreg.preconditioners.ladder import Preconditioner, Rung
from jaxlogreg.preconditioners.lasso import Lasso
from jaxlogreg.solvers import step
from jaxlogreg.solvers.lbfgs import Memory

# A sample's optimum is itself about parameters / rows from the true one, as a share of F. Getting
# closer to it than this part of that distance is wasted.
_SAMPLE_ERROR = 0.1
_SAMPLE_RIDGE = 0.02  # rows' worth; a sample may be separable where the data is not
_SAMPLE_STEPS = 30
_SAMPLED_BUILDS = 3  # then the Hessian is taken from all rows
_CLOSER = 100  # times, to the optimum, in each of two more tries at a dual point strictly inside
_PROOF_ROWS = 25, 4_000  # for a bound that moves only the intercept: a tenth of all, within these

type Build = Callable[[Array, Any], Preconditioner]
type Prove = Callable[[Preconditioner, Point, Any], tuple[Bound, dense.Dense]]


class Plan(NamedTuple):
    """The choices that fix a program's shapes."""

    rungs: tuple[Rung, ...]
    sample_size: int
    block_sample_size: int
    history_length: int

    @classmethod
    def of(cls, objective: Objective, tol: float, memory: float) -> "Plan":
        return cls(
            tuple(ladder.rungs(objective, tol, memory)),
            ladder.sample_size(objective, tol, memory),
            ladder.block_sample_size(objective, memory),
            ladder.history_length(objective),
        )


class Run(NamedTuple):
    point: Any  # a `Point`, and the next a `Memory`; both are None while a `State` holds them
    memory: Any
    floor: Any
    looseness: Any = np.float64(1)  # of the bound, against the estimate
    gap: Any = np.float64(inf)  # F - F* is at most this
    done: Any = np.False_
    interior: Any = np.False_  # see `Bound`
    deficiency: Any = np.float64(inf)  # of the last factor, if it was weak, and else 0; see `Dense`
    iterations: Any = np.int32(0)
    passes: Any = np.int32(1)
    history: Array | MaybeNone = None  # F, the gradient's norm and the passes, for each iterate

    @classmethod
    def at(cls, objective: Objective, theta: Array, history_length: int) -> "Run":
        memory = Memory.empty(theta, history_length)
        return cls(objective.evaluate(theta), memory, np.float64(step.FLOOR))


def minimise(
    objective: Objective,
    plan: Plan,
    theta: Array | None,
    *,
    tol: Any,
    max_iter: Any,
    record: int = 0,
    polish: bool = False,
) -> Run:
    """Climb the ladder until the bound is within tol. So many iterates are recorded."""
    rows, cold = objective.rows, theta is None
    theta = objective.null_model() if theta is None else theta
    stages = []
    for rung in plan.rungs:
        size = plan.sample_size if rung.dense else plan.block_sample_size
        stages.append((rung, objective.on(rows.pilot(size, None))))
    if stages[-1][0].dense and plan.sample_size < rows.n:
        if cold and len(stages) == 1:
            theta = solve_sample(stages[0][1], theta, objective.columns.spread)
        stages.append((Rung(ladder.dense_cost(objective, rows.n), dense=True), objective))
    run = Run.at(objective, theta, plan.history_length)
    if record:
        run = _recorded(objective, run._replace(history=objective.xp.zeros((record, 3))))
    for (rung, sample), after in zip(stages, [*stages[1:], None], strict=True):
        whole = sample.rows.n == rows.n
        proving = sample if rung.dense else objective.on(rows.pilot(proof_rows(objective), None))
        run = descend(
            objective,
            run._replace(looseness=np.float64(rows.n / sample.rows.n if rung.dense else 1)),
            partial(ladder.build, rung, objective, sample),
            rung,
            tol=tol,
            max_iter=max_iter,
            prove=partial(prove, objective, proving),
            next_cost=after[0].cost if after and not rung.dense else inf,
            most_builds=_SAMPLED_BUILDS if after and rung.dense else inf,
            reads=(int(whole or not rung.dense), int(proving.rows.n == rows.n)),
            polish=polish,
        )
        if after:  # only all rows can tell collinear columns from separated rows
            run = run._replace(done=run.done & has_optimum(objective, run, 0))
    return run


def proof_rows(objective: Objective) -> int:
    """The size of the sample whose probabilities move, in a bound without a Hessian."""
    least, most = _PROOF_ROWS
    return min(max(objective.rows.n // 10, least * objective.classes), most)


def has_optimum(objective: Objective, run: Run, collinear: Any) -> Any:
    """Whether a run that is done has shown that, given how many directions move no row."""
    shown = run.interior & (run.deficiency < collinear + 0.4)
    return shown | ~objective.unpenalised[:-1].any()


def solve_sample(
    sample: Objective,
    theta: Array,
    typical: Array,
    first: Preconditioner | None = None,
    tol: float | None = None,
) -> Array:
    """By default roughly, and always with a slight ridge, given the columns' typical sizes."""
    sample, n = with_slight_ridge(sample, typical), sample.rows.n
    rung = Rung(ladder.dense_cost(sample, n), dense=True)
    waiting, rough = [first] if first else [], True

    def build(theta: Array, floor: Any) -> Preconditioner:
        nonlocal rough
        built = (
            waiting.pop() if waiting else ladder.build(rung, sample, sample, theta, floor, rough)
        )
        if sample.xp is np and isinstance(built, dense.Dense) and built.weak:
            rough = False  # float32 products would leave the next factor as weak
        return built

    run, tol = (
        Run.at(sample, theta, ladder.history_length(sample)),
        tol or _SAMPLE_ERROR * theta.size / n,
    )
    return descend(sample, run, build, rung, tol=tol, max_iter=_SAMPLE_STEPS).point.theta


def with_slight_ridge(sample: Objective, typical: Array) -> Objective:
    ridge = sample.xp.append(_SAMPLE_RIDGE * typical**2 / sample.rows.n, 0)
    return replace(sample, l2=sample.xp.maximum(sample.l2, ridge))


def prove(
    objective: Objective,
    sample: Objective,
    preconditioner: Preconditioner | None,
    point: Point,
    goal: Any,
    free: Sequence[int] | np.ndarray = (),
) -> tuple[Bound, dense.Dense]:
    """The bound, and its factor. Without a Hessian, that is one for the intercept and `free`."""
    if isinstance(preconditioner, dense.Dense):
        factor = preconditioner
    elif isinstance(preconditioner, Lasso):
        factor = preconditioner.on_support(sample, point.theta)
    else:
        factor = dense.build(sample, point.theta, columns=np.asarray(free, int))
    return bound.bound(objective, sample, factor, point, goal), factor


def descend(
    objective: Objective,
    run: Run,
    build: Build,
    rung: Rung,
    *,
    tol: Any,
    max_iter: Any,
    prove: Prove | None = None,
    next_cost: float = inf,
    most_builds: float = inf,
    reads: tuple[int, int] = (0, 0),
    polish: bool = False,
) -> Run:
    """Step on one rung, and rebuild when that pays. Without `prove`, the estimate is believed.

    `reads` are the passes that one build, and one read of the proof's sample, count for. With
    `polish`, small data is solved beyond `tol`, as on the host.
    """
    xp, most_looseness = objective.xp, _CLOSER**2 * run.looseness
    undecided = objective.unpenalised[:-1].any()

    def goal(point: Point) -> Any:
        return tol * point.value / (1 + tol)

    def build_and_step(carry: tuple[Run, Any, Any]) -> tuple[Run, Any, Any]:
        run, builds, _ = carry
        preconditioner, earlier = build(run.point.theta, run.floor), run.passes

        def verdicts(state: step.State) -> tuple[Any, Any, Any]:
            aim = goal(state.point) / run.looseness
            near = step.is_near(objective, preconditioner, state, aim, polish)
            climbs = next_cost < inf and step.is_slow(objective, state, aim, next_cost)
            return near, climbs, step.should_rebuild(objective, state, aim, rung, earlier)

        def stepping(carry: tuple[step.State, Run]) -> Any:
            near, climbs, rebuilds = verdicts(carry[0])
            return ~(near | climbs | rebuilds | step.is_stuck(carry[0])) & (
                carry[1].iterations < max_iter
            )

        def advance(carry: tuple[step.State, Run]) -> tuple[step.State, Run]:
            state, counts = carry
            state = step.step(objective, preconditioner, state, objective.evaluate(state.trial))
            counts = counts._replace(
                iterations=counts.iterations + state.accepted, passes=counts.passes + 1
            )
            if counts.history is not None:
                counts = _recorded(objective, counts._replace(point=state.point))
            return state, counts._replace(point=None)

        counts = run._replace(point=None, memory=None, passes=run.passes + reads[0])
        first = step.start(objective, preconditioner, run.point, run.memory)
        state, counts = while_loop(stepping, advance, (first, counts))
        point, (near, climbs, _) = state.point, verdicts(state)
        stuck = step.is_stuck(state) & ~(run.point.value - point.value > point.noise)
        new = counts._replace(
            point=point, memory=state.memory, floor=step.floor(objective, state), done=near
        )
        if prove:
            wanted = near | stuck | (new.iterations >= max_iter)
            found, factor = prove(preconditioner, point, select(wanted, goal(point), xp.inf))
            proved = wanted & (found.gap <= goal(point))
            # Further steps may yet show that an optimum exists.
            unsure = proved & undecided & ~found.interior & (run.looseness < most_looseness)
            looseness = select(
                unsure, _CLOSER * run.looseness, step.looseness(xp, state, found, run.looseness)
            )
            new = new._replace(
                gap=xp.minimum(found.gap, run.gap),
                done=proved & ~unsure,
                interior=found.interior & rung.dense,
                deficiency=xp.where(factor.weak, factor.deficiency, 0),
                looseness=select(near, looseness, run.looseness),
                passes=new.passes + reads[1] * found.reads,
            )
        return new, builds + 1, stuck | climbs | (new.iterations >= max_iter)

    def running(carry: tuple[Run, Any, Any]) -> Any:
        run, builds, leaves = carry
        sound = (run.point.value > 0) & (run.point.value < inf)
        return ~run.done & ~leaves & sound & (builds < most_builds) & (builds <= 2 * max_iter + 1)

    return while_loop(running, build_and_step, (run, np.int32(0), np.False_))[0]


def _recorded(objective: Objective, run: Run) -> Run:
    row = objective.xp.stack([run.point.value, objective.gradient_norm(run.point), run.passes])
    return run._replace(history=set_at(run.history, run.iterations, row))

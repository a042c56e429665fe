"""From the user's `solver` and options to a method, its settings, and where its loop runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective.objective import Objective
from jaxlogreg.solvers import card, rules
from jaxlogreg.solvers.auto import Auto
from jaxlogreg.solvers.checkpoint import Checkpoint
from jaxlogreg.solvers.driver import Driver, Iterate, Outcome, solve_fully
from jaxlogreg.solvers.full_batch import Accelerated, FullBatch
from jaxlogreg.solvers.method import Method, Settings, Task
from jaxlogreg.solvers.minibatch import Minibatch, default_batch_size
from jaxlogreg.solvers.working_set import default_solver

_REFERENCE = 0.03  # of a first-order solver's tol, for the lower bound against which it is judged
_RATE_ROWS = 4_000  # from which SGD's rate is derived
TOL, MINIBATCH_TOL = 1e-7, 1e-3


def settings_for(
    solver: Any,
    rows: int,
    *,
    tol: float | None,
    max_iter: int | None,
    learning_rate: Any,
    batch_size: int | None,
    precondition: bool,
    l1: Any,
) -> Settings:
    """Fill in the solver's defaults, and refuse options that it would ignore."""
    is_optax = callable(getattr(solver, "init", None)) and callable(getattr(solver, "update", None))
    if not (is_optax or (isinstance(solver, str) and solver in ("auto", "gd", "sgd"))):
        raise ValueError(
            f'solver must be "auto", "gd", "sgd" or an optax optimizer such as optax.adam(0.01), '
            f"not {solver!r}."
        )
    if np.any(l1) and solver != "auto":
        raise ValueError(
            'Gradient steps never reach the exact zeros of an l1 penalty; use solver="auto".'
        )
    if learning_rate is not None and is_optax:
        raise ValueError(
            "An optax optimizer has its own rate: give it there, not as learning_rate."
        )
    if learning_rate is not None and solver == "auto":
        raise ValueError(
            'The default solver takes no learning_rate; add solver="gd" or solver="sgd".'
        )
    if batch_size is not None and solver in ("auto", "gd"):
        raise ValueError(f'solver="{solver}" steps on all rows; for a batch_size use solver="sgd".')
    if solver == "sgd":
        batch_size = batch_size or default_batch_size(rows)
    default = Settings(TOL, 10_000, learning_rate, batch_size, precondition)
    if batch_size:
        default = replace(default, tol=MINIBATCH_TOL, max_iter=min(max(10**6 // rows, 100), 1_000))
    elif solver == "auto":
        default = replace(default, max_iter=5_000)
    return replace(
        default,
        tol=default.tol if tol is None else tol,
        max_iter=default.max_iter if max_iter is None else max_iter,
    )


def run(
    task: Task,
    checkpoint: Checkpoint | None = None,
    watch: Callable[[Iterate], object] | None = None,
    *,
    must_watch: bool = False,
) -> Outcome:
    """Unless it `must_watch` each iterate, a fit of dense rows on one card is one program."""
    settings, init, earlier = task.settings, task.init, None
    if not (must_watch or checkpoint) and card.suits(task) and (outcome := card.run(task)):
        if outcome.status == "converged":
            return outcome
        init, earlier = outcome.last.params, [*zip(*outcome.history, strict=True)][:-1]
    objective, rng = task.objective(), np.random.default_rng(task.seed)
    theta = None if init is None else objective.from_params(init)
    if theta is not None and (settings.precondition or task.solver == "auto"):
        theta = objective.centre(theta)
    if task.solver == "auto":
        solver = default_solver(objective, settings.tol, rng, may_ridge=task.may_ridge)
        return Driver(solver, solver, settings, checkpoint, watch, earlier).run(theta)

    def reference(theta: Array | None) -> Auto:
        solver = Auto(
            objective, max(_REFERENCE * settings.tol, 1e-15) if settings.tol else TOL, rng
        )
        with objective.rows.meter.paused():
            return solve_fully(solver, None if theta is None else objective.centre(theta))

    own_rng, judge = rng.spawn(1)[0], reference(None) if settings.tol else None
    # The method needs float64 where the default solver did, unless its tol is loose.
    stepped = judge.objective if judge and settings.tol < MINIBATCH_TOL else objective
    method = _first_order(task.solver, stepped, settings, own_rng)
    return Driver(method, judge or (lambda _: reference(None)), settings, checkpoint, watch).run(
        theta
    )


def _first_order(
    solver: Any, objective: Objective, settings: Settings, rng: np.random.Generator
) -> Method:
    if solver == "gd" and settings.learning_rate is None:
        return Accelerated(objective, settings)
    if not isinstance(solver, str):
        rule: rules.Plain = rules.Optax(solver)
    else:
        rule = rules.Averaged() if settings.learning_rate is None else rules.Plain()
    if settings.batch_size:
        sample = objective.on(objective.rows.pilot(_RATE_ROWS, rng.spawn(1)[0]))
        return Minibatch(objective, settings, rule, sample, rng)
    return FullBatch(objective, settings, rule)

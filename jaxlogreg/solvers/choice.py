"""From the user's `solver` and options to a method and its settings."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogreg.objective.curvature import Curvature
from jaxlogreg.solvers import rules
from jaxlogreg.solvers.auto import Auto
from jaxlogreg.solvers.full_batch import Accelerated, FullBatch
from jaxlogreg.solvers.method import Method, Settings
from jaxlogreg.solvers.minibatch import Minibatch, default_batch_size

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
    l1: float,
) -> Settings:
    """Fill in the solver's defaults, and refuse options that it would ignore."""
    is_optax = callable(getattr(solver, "init", None)) and callable(getattr(solver, "update", None))
    if not (is_optax or (isinstance(solver, str) and solver in ("auto", "gd", "sgd"))):
        raise ValueError(
            f'solver must be "auto", "gd", "sgd" or an optax optimizer such as optax.adam(0.01), '
            f"not {solver!r}."
        )
    if l1 and solver != "auto":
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


def method_for(
    solver: Any, curvature: Curvature, settings: Settings, rng: np.random.Generator
) -> Method:
    objective = curvature.objective
    if solver == "auto":
        return Auto(curvature, settings)
    if solver == "gd" and settings.learning_rate is None:
        return Accelerated(objective, settings)
    if not isinstance(solver, str):
        rule: rules.Plain = rules.Optax(solver)
    else:
        rule = rules.Averaged() if settings.learning_rate is None else rules.Plain()
    if settings.batch_size:
        return Minibatch(objective, settings, rule, curvature.sample, rng.spawn(1)[0])
    return FullBatch(objective, settings, rule)

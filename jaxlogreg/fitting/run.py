"""From checked rows and options to a `Model`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from jaxlogreg.data import processes
from jaxlogreg.data.joint import JointRows
from jaxlogreg.data.threads import own_threads
from jaxlogreg.fitting.checkpoint import CheckpointFile
from jaxlogreg.fitting.identity import data_identity
from jaxlogreg.fitting.model import Model
from jaxlogreg.fitting.options import Options
from jaxlogreg.fitting.penalties import column_scales, per_column
from jaxlogreg.fitting.warm_start import starting_params
from jaxlogreg.fitting.warnings import warning_for
from jaxlogreg.inputs.features import naming
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.solvers.choice import run
from jaxlogreg.solvers.driver import Iterate, Outcome
from jaxlogreg.solvers.method import Task
from jaxlogreg.solvers.progress import progress_bar
from jaxlogreg.warnings import FitWarning


@contextmanager
def solving(problem: Problem) -> Iterator[None]:
    """Overflow is expected of a trial step, and is dealt with where its result is used."""
    rows = problem.rows
    with own_threads(rows.n * rows.width), naming(problem.names), np.errstate(all="ignore"):
        yield


def run_solver(
    problem: Problem, options: Options, file: CheckpointFile | None, terminated: Callable[[], bool]
) -> tuple[Model, FitWarning | None]:
    rows, callback = problem.rows, options.callback

    def watch(iterate: Iterate) -> bool:
        if show:
            show(iterate)
        stop = (callback is not None and bool(callback(iterate))) or terminated()
        return bool(processes.meet("stop", stop).any()) if isinstance(rows, JointRows) else stop

    def solve(watch: Callable[[Iterate], bool] | None) -> tuple[Outcome, np.ndarray | None]:
        if file:  # where a fit stops does not change its course
            file.claim(data_identity(problem) | options.identity(without=("tol", "max_iter")))
        task, scales = task_for(problem, options)
        return run(task, file, watch, must_watch=callback is not None), scales

    with solving(problem), progress_bar(options.settings(rows.n)) as show:
        if isinstance(rows, JointRows):
            outcome, scales = rows.lead(lambda: solve(partial(rows.order, "watch")), watch=watch)
        else:
            outcome, scales = solve(watch if show or callback else None)
    return answer(problem, options, outcome, scales)


def task_for(problem: Problem, options: Options) -> tuple[Task, np.ndarray | None]:
    """What the solver is to do; and the columns' standard deviations, if they are wanted."""
    rows, init = problem.rows, options.init
    scales = options.column_scales
    if options.standardize and scales is None:
        scales = column_scales(rows)
    l2, l1 = per_column(options.l2, options.l1, options.penalty_factor, scales, rows.width)
    task = Task(
        rows=rows,
        l2=l2,
        l1=l1,
        fit_intercept=options.fit_intercept,
        solver=options.solver,
        settings=options.settings(rows.n),
        seed=options.seed,
        init=None if init is None else starting_params(init, problem),
        kernel=options.kernel,
        may_ridge=options.l2 is None and not np.any(options.l1),
    )
    return task, scales


def answer(
    problem: Problem, options: Options, outcome: Outcome, scales: np.ndarray | None
) -> tuple[Model, FitWarning | None]:
    """The end of a solver's run, in the user's terms."""

    def named(columns: Any) -> tuple[Any, ...]:
        return tuple(problem.names[j] if problem.names else j for j in columns)

    model = Model(
        coef=np.asarray(outcome.last.params.coef),
        intercept=np.asarray(outcome.last.params.intercept)[()],
        classes=problem.classes,
        status=outcome.status,
        gap=outcome.last.gap,
        iterations=outcome.last.iteration,
        passes=int(outcome.history.passes[-1]),
        history=outcome.history,
        feature_names=problem.names,
        separating_columns=named(outcome.separation.columns if outcome.separation else ()),
        l2=0.0 if options.l2 is None else options.l2,
        l1=options.l1,
        ridge=0.0 if outcome.ridge is None else outcome.ridge,
        penalty_factor=options.penalty_factor,
        column_scales=scales,
        fit_intercept=options.fit_intercept,
        has_offset=problem.has_offset,
        has_weights=problem.has_weights,
        class_totals=problem.rows.class_totals * problem.weight_unit,
        class_weights=problem.class_weights,
        used_kernel=outcome.used_kernel,
        encoding=problem.saved_encoding(),
    )
    settings, first_order = options.settings(problem.rows.n), options.solver != "auto"
    warning = warning_for(
        model, outcome, settings, named(outcome.dependent), first_order=first_order
    )
    return model, warning if settings.tol else None

"""From checked rows and options to a `Model`."""

from collections.abc import Callable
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
from jaxlogreg.fitting.warm_start import starting_params
from jaxlogreg.fitting.warnings import warning_for
from jaxlogreg.inputs.features import naming
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.objective.columns import Columns
from jaxlogreg.objective.objective import Objective
from jaxlogreg.objective.setup import curvature_for
from jaxlogreg.solvers.choice import method_for
from jaxlogreg.solvers.driver import Driver, Iterate, Outcome
from jaxlogreg.solvers.progress import progress_bar
from jaxlogreg.warnings import FitWarning


def run_solver(
    problem: Problem, options: Options, file: CheckpointFile | None, terminated: Callable[[], bool]
) -> tuple[Model, FitWarning | None]:
    rows, callback, init = problem.rows, options.callback, options.init
    settings, rng = options.settings(rows.n), np.random.default_rng(options.seed)
    terms: dict[str, Any] = {
        "l2": options.l2 or 0.0,
        "l1": options.l1,
        "fit_intercept": options.fit_intercept,
    }

    def watch(iterate: Iterate) -> bool:
        if show:
            show(iterate)
        stop = (callback is not None and bool(callback(iterate))) or terminated()
        return bool(processes.meet("stop", stop).any()) if isinstance(rows, JointRows) else stop

    def run(watch: Callable[[Iterate], bool] | None) -> tuple[Outcome, Columns]:
        if file:  # where a fit stops does not change its course
            file.claim(data_identity(problem) | options.identity(without=("tol", "max_iter")))
        centred = options.precondition or options.solver == "auto"
        curvature = curvature_for(rows, rng=rng, kernel=options.kernel, centred=centred, **terms)
        theta = (
            None
            if init is None
            else curvature.objective.from_params(starting_params(init, problem))
        )
        method = method_for(options.solver, curvature, settings, rng)
        outcome = Driver(method, curvature, settings, file).run(theta, watch)
        return outcome, curvature.objective.columns._replace(rows=None)

    # Overflow is expected of a trial step, and is dealt with where its result is used.
    with (
        own_threads(rows.n * rows.width),
        naming(problem.names),
        np.errstate(all="ignore"),
        progress_bar(settings) as show,
    ):
        if isinstance(rows, JointRows):
            outcome, columns = rows.lead(lambda: run(partial(rows.order, "watch")), watch=watch)
        else:
            outcome, columns = run(watch if show or callback else None)

    model = model_of(problem, Objective(rows, columns, **terms), outcome)
    warning = warning_for(model, outcome, settings, first_order=options.solver != "auto")
    return model, warning if settings.tol else None


def model_of(problem: Problem, objective: Objective, outcome: Outcome) -> Model:
    """The end of a solver's run, in the user's terms."""
    columns = outcome.separation.columns if outcome.separation else []
    return Model(
        coef=outcome.last.params.coef,
        intercept=outcome.last.params.intercept[()],
        classes=problem.classes,
        status=outcome.status,
        gap=outcome.last.gap,
        iterations=outcome.last.iteration,
        passes=problem.rows.meter.passes,
        history=outcome.history,
        feature_names=problem.names,
        separating_columns=tuple(problem.names[j] if problem.names else j for j in columns),
        l2=objective.l2,
        l1=objective.l1,
        fit_intercept=objective.fit_intercept,
        has_offset=problem.has_offset,
        has_weights=problem.has_weights,
        class_totals=problem.rows.class_totals * problem.weight_unit,
        class_weights=problem.class_weights,
        used_kernel=outcome.used_kernel,
        encoding=problem.saved_encoding(),
    )

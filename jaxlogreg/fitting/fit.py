"""`fit`: from the user's data and options to a `Model`."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlogreg.data import processes
from jaxlogreg.data.joint import JointRows
from jaxlogreg.data.threads import own_threads
from jaxlogreg.fitting.checkpoint import CheckpointFile
from jaxlogreg.fitting.distributed import is_joint, require_same_options
from jaxlogreg.fitting.features import naming
from jaxlogreg.fitting.identity import data_identity
from jaxlogreg.fitting.interrupts import deferring_sigterm, interruptible
from jaxlogreg.fitting.model import Model, model_of
from jaxlogreg.fitting.options import Options
from jaxlogreg.fitting.problem import Problem
from jaxlogreg.fitting.source import read_source
from jaxlogreg.fitting.warnings import FitWarning, warn, warning_for
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Params
from jaxlogreg.maths.tensors import to_host
from jaxlogreg.objective.columns import Columns
from jaxlogreg.objective.objective import Objective
from jaxlogreg.objective.setup import curvature_for
from jaxlogreg.quoting import listed
from jaxlogreg.solvers.choice import method_for
from jaxlogreg.solvers.driver import Driver, Iterate, Outcome
from jaxlogreg.solvers.method import Schedule
from jaxlogreg.solvers.progress import progress_bar


def fit(
    X: Any,
    y: Any = None,
    *,
    l2: float = 0.0,
    l1: float = 0.0,
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    solver: Any = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    learning_rate: float | Schedule | None = None,
    batch_size: int | None = None,
    precondition: bool = True,
    seed: int = 0,
    init: Model | Params | None = None,
    callback: Callable[[Iterate], object] | None = None,
    devices: Any = None,
    kernel: bool = True,
    distributed: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Model:
    """Minimise F = the weighted mean negative log-likelihood + l2 |coef|^2 + l1 |coef|_1.

    Args:
        X: an array, memory map, list, data frame or SciPy sparse matrix. It is never written to.
            Or else, without y, a function that returns a fresh iterator of chunks
            (X, y[, weight[, offset]]), the same rows each time.
        y: labels of any kind. Of two classes, the greater is the positive one.
        l2, l1: the penalties, in the units of X's columns. The intercept is never penalised.
        sample_weight: a weight of 0 or more for each row.
        class_weight: "balanced", or a dict from label to weight.
        offset: a known term of each row's logit.
        solver: "auto", "gd", "sgd", or any optax optimizer.
        tol: the relative gap (F - F*) / F* to reach: 1e-7, or 1e-3 with minibatches. With 0,
            exactly `max_iter` iterations run.
        max_iter: the most iterations; with minibatches, epochs.
        learning_rate: for "gd" and "sgd", a number or a schedule `t -> rate`, which gives plain
            steps. Without it the rate is derived from the data, and momentum is used.
        batch_size: for "sgd" and optax.
        precondition: whether first-order solvers step as if columns were standardised.
        seed: for shuffling and sampling.
        init: a `Model` or `Params` to start from.
        callback: called with each `Iterate`; it stops the fit by returning True.
        devices: the JAX devices over which to spread the rows.
        kernel: whether a GPU may use the fused kernel, which reads X once in a pass, not twice.
        distributed: True fits one model to the rows of all processes of a `jax.distributed` job,
            each of which makes this call with its own. Otherwise a process fits alone.
        checkpoint: a file in which to keep the solver's state. The same call resumes from it.

    >>> model = fit([[0], [0], [0], [1], [1], [1]], ["no", "no", "yes", "no", "yes", "yes"])
    >>> model.status, model.coef.round(4).tolist()
    ('converged', [1.3863])
    """
    model, warning = fit_quietly(
        X,
        y,
        l2=l2,
        l1=l1,
        sample_weight=sample_weight,
        class_weight=class_weight,
        offset=offset,
        fit_intercept=fit_intercept,
        solver=solver,
        tol=tol,
        max_iter=max_iter,
        learning_rate=learning_rate,
        batch_size=batch_size,
        precondition=precondition,
        seed=seed,
        init=init,
        callback=callback,
        devices=devices,
        kernel=kernel,
        distributed=distributed,
        checkpoint=checkpoint,
    )
    if warning:
        warn(warning)
    return model


def fit_quietly(
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    devices: Any = None,
    distributed: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **keywords: Any,
) -> tuple[Model, FitWarning | None]:
    """`fit`, with its warning returned: a filter to hide it would be shared by all threads."""
    joint = isinstance(X.rows, JointRows) if isinstance(X, Problem) else is_joint(distributed)
    with (
        interruptible(),
        deferring_sigterm() if joint else nullcontext(lambda: False) as terminated,
        processes.together() if joint else nullcontext(),
    ):
        options = Options(**keywords)
        if joint:
            require_same_options(options.identity() | {"checkpoint": str(checkpoint is not None)})
        solves = not (joint and jax.process_index())  # the others only do their part of each pass
        file = CheckpointFile(checkpoint) if checkpoint is not None and solves else None
        problem = read_source(
            X,
            y,
            sample_weight=sample_weight,
            offset=offset,
            class_weight=options.class_weight,
            compiled=options.solver != "auto",
            devices=devices,
            distributed=joint,
        )
        return _solve(problem, options, file, terminated)


def _solve(
    problem: Problem, options: Options, file: CheckpointFile | None, terminated: Callable[[], bool]
) -> tuple[Model, FitWarning | None]:
    rows, callback, init = problem.rows, options.callback, options.init
    settings, rng = options.settings(rows.n), np.random.default_rng(options.seed)
    terms: dict[str, Any] = {
        "l2": options.l2,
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
        curvature = curvature_for(rows, rng=rng, kernel=options.kernel, **terms)
        theta = None if init is None else _warm_start(init, problem, curvature.objective)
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


def _warm_start(init: Any, problem: Problem, objective: Objective) -> Array:
    if isinstance(init, Model):
        if init.classes.tolist() != problem.classes.tolist():
            raise ValueError(
                f"init has the classes {listed(init.classes)}, but y has {listed(problem.classes)}."
            )
        coef, old, new = init.coef, init.feature_names, problem.names
        if old and new and set(old) == set(new):
            coef = coef[..., [old.index(name) for name in new]]
        init = Params(coef, init.intercept)
    if not (isinstance(init, tuple) and len(init) == 2):
        raise ValueError(
            f"init must be a Model or Params(coef, intercept), not {type(init).__name__}."
        )
    params = Params(*(np.asarray(to_host(part), np.float64) for part in init))
    *classes, side = objective.shape
    expected, found = [(*classes, side - 1), (*classes,)], [part.shape for part in params]
    if found != expected:
        raise ValueError(f"init's coef and intercept must have the shapes {expected}, not {found}.")
    if not all(np.isfinite(part).all() for part in params):
        raise ValueError("init holds a NaN or an infinity.")
    return objective.from_params(params)

"""`fit`: from the user's data and options to a `Model`."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxlogreg.data import processes
from jaxlogreg.data.joint import JointRows
from jaxlogreg.fitting.checkpoint import CheckpointFile
from jaxlogreg.fitting.firth import fit_firth, require_small
from jaxlogreg.fitting.interrupts import deferring_sigterm, interruptible
from jaxlogreg.fitting.model import Model
from jaxlogreg.fitting.options import Options
from jaxlogreg.fitting.run import answer, run_solver, solving
from jaxlogreg.inputs.checks import as_array, refuse_with, require_flag
from jaxlogreg.inputs.distributed import is_joint, require_same_options
from jaxlogreg.inputs.encoder import of_kept
from jaxlogreg.inputs.labels import refuse_counts
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.inputs.source import read_source
from jaxlogreg.maths.sums import Params
from jaxlogreg.solvers.driver import Iterate
from jaxlogreg.solvers.method import Schedule
from jaxlogreg.tables.numbers import MissingNumbers
from jaxlogreg.warnings import FitWarning, warn


def fit(
    X: Any,
    y: Any = None,
    *,
    l2: Any = None,
    l1: Any = 0.0,
    standardize: bool = False,
    firth: bool = False,
    probabilities: bool = False,
    trials: Any = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
    missing_numbers: MissingNumbers = "error",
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
            A frame's text and categorical columns are encoded, and the model keeps the encoding.
            Or else, without y, a function that returns a fresh iterator of chunks
            (X, y[, weight[, offset]]), the same rows each time.
        y: labels of any kind but fractions. The classes are sorted, or in the order of an ordered
            categorical; of two, the last is the positive one.
        l2, l1: the penalties, in the units of X's columns: a number, or one for each column. The
            intercept is never penalised. With neither, the fit is maximum likelihood; if that does
            not exist, the default solver adds a weak ridge and warns. `l2=0` forbids that ridge.
        standardize: whether the penalties apply as if each column had a variance of 1. The
            coefficients stay in the units of X.
        firth: True fits two classes by Firth's penalised likelihood, whose maximum exists even if
            they are separated. It takes up to 500 terms, and 10 million rows times terms.
        probabilities: whether y holds probabilities: shape (n,), or (n, K) with rows that sum to 1.
            The classes are then 0, 1, ...
        trials: each row's number of trials, or one number for all. y then counts the successes.
        sample_weight: a weight of 0 or more for each row.
        class_weight: "balanced", or a dict from label to weight.
        offset: a known term of each row's logit.
        missing_numbers: for a frame. "drop" leaves out the rows that lack a number. "indicator"
            puts the column's mean in its place, and adds a term that marks those rows.
        solver: "auto", "gd", "sgd", or any optax optimizer.
        tol: the relative gap (F - F*) / F* to reach: 1e-7, or 1e-3 with minibatches. With 0,
            exactly `max_iter` iterations run.
        max_iter: the most iterations; with minibatches, epochs.
        learning_rate: for "gd" and "sgd", a number or a schedule `t -> rate`, which gives plain
            steps. Without it the rate is derived from the data, and momentum is used.
        batch_size: for "sgd" and optax.
        precondition: whether first-order solvers step as if columns were standardised.
        seed: for shuffling and sampling.
        init: a `Model` or `Params` to start from. A model's terms are matched by name.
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
        standardize=standardize,
        firth=firth,
        probabilities=probabilities,
        trials=trials,
        sample_weight=sample_weight,
        class_weight=class_weight,
        offset=offset,
        missing_numbers=missing_numbers,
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
    firth: bool = False,
    probabilities: bool = False,
    trials: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    missing_numbers: MissingNumbers = "error",
    devices: Any = None,
    distributed: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    any_label: bool = False,
    **keywords: Any,
) -> tuple[Model, FitWarning | None]:
    """`fit`, with its warning returned: a filter to hide it would be shared by all threads.

    With `any_label`, labels that look like counts are classes all the same.
    """
    joint = isinstance(X.rows, JointRows) if isinstance(X, Problem) else is_joint(distributed)
    with (
        interruptible(),
        deferring_sigterm() if joint else nullcontext(lambda: False) as terminated,
        processes.together() if joint else nullcontext(),
    ):
        options = Options(**keywords)
        probabilities = require_flag("probabilities", probabilities)
        if firth := require_flag("firth", firth):
            _require_plain(X, options, {"distributed=True": joint, "checkpoint": checkpoint})
        if joint:
            flags = {"checkpoint": str(checkpoint is not None), "probabilities": str(probabilities)}
            require_same_options(options.identity() | flags)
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
            missing_numbers=missing_numbers,
            probabilities=probabilities,
            trials=trials,
        )
        numbered = len(problem.classes) > 2 and problem.classes.dtype.kind in "iuf"
        if numbered and sample_weight is not None and not (any_label or joint or probabilities):
            y, weight = (
                of_kept("y", as_array("y", v).ravel(), problem.kept) for v in (y, sample_weight)
            )
            refuse_counts(y, weight.astype(float), problem.classes)
        if firth:
            with solving(problem):
                outcome = fit_firth(
                    problem, fit_intercept=options.fit_intercept, max_iter=options.max_iter
                )
            model, warning = answer(problem, options, outcome, None)
            model = replace(model, firth=True, gap_is_proved=False)
        else:
            model, warning = run_solver(problem, options, file, terminated)
        return replace(
            model, has_probabilities=probabilities, has_trials=trials is not None
        ), warning


def _require_plain(X: Any, options: Options, others: dict[str, Any]) -> None:
    """Firth's method has its own penalty and its own solver. Too large an X is not even read."""
    given = {name: bool(np.any(getattr(options, name))) for name in ("l2", "l1")}
    given |= {
        name: getattr(options, name) is not None for name in ("class_weight", "init", "callback")
    }
    refuse_with("firth=True", given | {"another solver": options.solver != "auto"} | others)
    if len(shape := getattr(X, "shape", ())) == 2:
        require_small(*shape)

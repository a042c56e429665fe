"""`cross_validate`: the penalty that predicts held-out rows best."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, starmap
from typing import Any

import numpy as np

from jaxlogreg.fitting.model import Model
from jaxlogreg.fitting.options import Options
from jaxlogreg.fitting.run import solving, task_for
from jaxlogreg.inputs.checks import require_same_index
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.objective.objective import Objective, pack
from jaxlogreg.selection.folds import Folds, Split, in_groups, read_in_memory, read_splits, resident
from jaxlogreg.selection.grid import Grid, read_grid
from jaxlogreg.selection.path import Path, models_along
from jaxlogreg.selection.scoring import read_scorer, score_of
from jaxlogreg.selection.search import Table, search
from jaxlogreg.selection.together import Fit, fit_together, in_batches
from jaxlogreg.solvers import working_set
from jaxlogreg.solvers.lockstep import sum_together
from jaxlogreg.warnings import ConvergenceWarning, FitWarning, warn

_MOST_FOLDS = 6  # at once: each holds two weights for every row, and a sample
# A fold starts from the fit to all rows, which has seen the held-out rows and is about parameters /
# rows from the fold's optimum. Whatever `tol` is, the fold must come this much nearer.
_OF_THE_START, _LEAST_TOL = 0.002, 1e-10


def cross_validate(
    X: Any,
    y: Any,
    *,
    l2: Any = None,
    l1: Any = None,
    l1_ratio: Any = None,
    count: int = 10,
    penalty_factor: Any = None,
    standardize: bool = False,
    folds: Any = 5,
    groups: Any = None,
    scoring: Any = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
    missing_numbers: Any = "error",
    fit_intercept: bool = True,
    tol: float | None = None,
    max_iter: int | None = None,
    seed: int = 0,
    devices: Any = None,
    kernel: bool = True,
) -> Path:
    """A path of models on all rows, each with its penalty's held-out loss and score over folds.

    `folds` is a number of stratified, shuffled folds, a scikit-learn splitter, or a list of
    (train, test) positions; rows that share a value of `groups` stay in one fold. The penalties and
    `scoring` are as for `fit_path`, and the other options as for `fit`.

    >>> rng = np.random.default_rng(0)
    >>> X, noise = rng.normal(size=(100, 20)), rng.logistic(size=100)
    >>> cross_validate(X, 2 * X[:, 0] > noise, l2=[10, 0.03, 1e-4]).best.l2
    0.03
    """
    options: dict[str, Any] = {"fit_intercept": fit_intercept, "tol": tol, "max_iter": max_iter}
    options |= {"seed": seed, "kernel": kernel}
    options |= {"penalty_factor": penalty_factor, "standardize": standardize}
    given = Options(**options)
    require_same_index(X=X, y=y, groups=groups)
    problem = read_in_memory(
        X,
        y,
        sample_weight=sample_weight,
        offset=offset,
        class_weight=class_weight,
        devices=devices,
        missing_numbers=missing_numbers,
    )
    splits = read_splits(problem, folds, X, y, groups, given.seed)
    scorer = read_scorer(scoring, problem.classes)
    plan = read_grid(problem, l2, l1, l1_ratio, count, given, scored=True)
    splits = list(splits) if plan.rounds else splits
    _, models, table = search(
        plan, lambda grid, start: validate(problem, grid, splits, options | start, scorer=scorer)
    )
    return Path.scored(models, table, folds=True, scorer=scorer is not None)


def validate(
    problem: Problem,
    grid: Grid,
    splits: Iterable[Split],
    options: dict[str, Any],
    *,
    scorer: Any = None,
    summed: bool = False,
    warn: Callable[[FitWarning], None] = warn,
) -> tuple[tuple[Model, ...], Table]:
    """With `summed`, a penalty stands against the summed loss, so fewer rows feel it more."""
    groups = in_groups(problem, splits, _MOST_FOLDS)
    if (first := next(groups, None)) is None:  # bad folds are best found before the long work
        raise ValueError("There are no folds. A generator of splits can be used only once.")
    path = models_along(problem, grid, options, warn)
    tables = [
        _fit_folds(problem, folds, path, options, summed, scorer)
        for folds in chain([first], groups)
    ]
    table = Table(*map(np.concatenate, zip(*tables, strict=True)))
    if options["tol"] != 0 and not table.settled.all():
        weakest = path[np.argmin(table.settled.sum(0))]
        message = (
            f"{np.count_nonzero(~table.settled)} of the folds' {table.settled.size} fits did not "
            f"reach an optimum, as at l2={weakest.l2:.3g}, l1={weakest.l1:.3g}, so their held-out "
            "losses are rough. Leave out the weakest penalties, or raise max_iter."
        )
        warn(ConvergenceWarning(message))
    return path, table


def _fit_folds(
    problem: Problem,
    folds: Folds,
    path: Sequence[Model],
    options: dict[str, Any],
    summed: bool,
    scorer: Any,
) -> Table:
    """Every fold at every penalty. As many as memory allows share each read of X.

    Working sets seldom read all of X, and gain more if each fold starts from its own last fit.
    """
    rows, tol = problem.rows, Options(**options).settings(problem.rows.n).tol
    tol = min(tol, max(_OF_THE_START * pack(path[0].params).size / rows.n, _LEAST_TOL))
    latest: dict[int, Model] = {}  # by fold, where each follows its own path

    def fit_for(k: int, j: int) -> Fit:
        model, training = path[j], folds.training[k]
        start = latest.get(k, model)
        scale = rows.class_totals.sum() / training.class_totals.sum() if summed else 1
        given: dict[str, Any] = dict(options, tol=tol, column_scales=model.column_scales)
        given["init"] = start if start.status == "converged" else None
        own = Options(l2=model.l2 * scale, l1=model.l1 * scale, **given)
        return Fit(problem._replace(rows=training), own, like=j)

    shape = len(folds.training), len(path)
    params = np.empty((*shape, *pack(path[0].params).shape))
    table = Table(
        np.empty(shape), np.empty(shape), params, np.empty(shape, int), np.empty(shape, bool)
    )
    with solving(problem):
        objective = Objective.of(rows, fit_intercept=path[0].fit_intercept).in_float64()
        task = task_for(problem, fit_for(0, len(path) // 2).options)[0]
        own_paths = working_set.suits(task.objective(), tol)
    order = Grid(*np.array([(model.l2, model.l1) for model in path]).T).strongest_first()

    def batches() -> Iterator[tuple[list[tuple[int, int]], list[Fit]]]:
        for penalties in order[:, None] if own_paths else [order]:
            places = [(k, j) for j in penalties for k in range(len(folds.training))]
            waiting = iter(places)
            for batch in in_batches(starmap(fit_for, places)):
                yield list(islice(waiting, len(batch))), batch

    for places, batch in batches():
        models = [model for model, _ in fit_together(problem, batch)]
        latest |= {k: model for (k, _), model in zip(places, models, strict=True) if own_paths}
        thetas = np.array([objective.from_params(model.params) for model in models])
        where = tuple(np.array(places).T)
        with solving(problem):
            losses = sum_together(objective, folds.held_out, thetas, where[0])[0]
        table.params[where] = [pack(model.params) for model in models]
        table.losses[where] = losses / folds.held_out_totals[where[0]]
        table.scores[where] = (
            -table.losses[where]
            if scorer is None
            else _scores(scorer, problem, folds, where[0], models)
        )
        table.iterations[where] = [model.iterations for model in models]
        table.settled[where] = [model.status == "converged" for model in models]
    return table


def _scores(
    scorer: Any, problem: Problem, folds: Folds, own: np.ndarray, models: list[Model]
) -> np.ndarray:
    """Each model's, on its `own` fold. A scorer needs an array, so one fold at a time is copied."""
    scores, weights = np.empty(len(models)), np.asarray(folds.held_out.block.weight)
    for k in np.unique(own):
        weight = weights[:, k]
        X, y, _, offset, _ = resident(problem).take(indices := np.flatnonzero(weight))
        y, weight = problem.classes[y.astype(np.intp)], weight[indices] * problem.weight_unit
        for j in np.flatnonzero(own == k):
            scores[j] = score_of(scorer, models[j], X, y, weight, offset)
    return scores

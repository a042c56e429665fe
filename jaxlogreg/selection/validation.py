"""`cross_validate`: the penalty that predicts held-out rows best."""

from collections.abc import Callable, Iterable
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.data.threads import own_threads
from jaxlogreg.fitting.options import Options
from jaxlogreg.inputs.checks import require_same_index
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Params
from jaxlogreg.objective import budget
from jaxlogreg.objective.objective import Objective, pack, theta_shape, unpack
from jaxlogreg.objective.repenalise import along_path
from jaxlogreg.objective.setup import curvature_for
from jaxlogreg.objective.together import sum_together
from jaxlogreg.selection.folds import Folds, Split, in_groups, read_in_memory, read_splits
from jaxlogreg.selection.grid import Grid, read_grid
from jaxlogreg.selection.path import Path, fits_along
from jaxlogreg.solvers.choice import settings_for
from jaxlogreg.solvers.lockstep import solve_together
from jaxlogreg.warnings import ConvergenceWarning, FitWarning, warn

_MOST_FOLDS = 6  # at once: each holds two weights for every row, and a sample
_FACTOR_BYTES = 2**29  # for the Hessians of all fits that are solved together


class Table(NamedTuple):
    """Each array has the leading axes (folds, penalties)."""

    params: Array  # the coefficients, then the intercept
    losses: Array
    iterations: Array
    settled: Array  # whether the fit reached `tol`


def cross_validate(
    X: Any,
    y: Any,
    *,
    l2: Any = None,
    l1: Any = None,
    l1_ratio: Any = None,
    count: int = 10,
    folds: Any = 5,
    groups: Any = None,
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
    """A path of models on all rows, each scored by its penalty's held-out log loss over folds.

    `folds` is a number of stratified, shuffled folds, a scikit-learn splitter, or a list of
    (train, test) positions; rows that share a value of `groups` stay in one fold. The penalties are
    as for `fit_path`, and the other options as for `fit`.

    >>> rng = np.random.default_rng(0)
    >>> X, noise = rng.normal(size=(100, 20)), rng.logistic(size=100)
    >>> cross_validate(X, 2 * X[:, 0] > noise, l2=[10, 0.03, 1e-4]).best.l2
    0.03
    """
    given = Options(
        fit_intercept=fit_intercept, tol=tol, max_iter=max_iter, seed=seed, kernel=kernel
    )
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
    grid = read_grid(problem, l2, l1, l1_ratio, count, fit_intercept=given.fit_intercept)
    names = "fit_intercept", "tol", "max_iter", "seed", "kernel"
    return validate(problem, grid, splits, {name: getattr(given, name) for name in names})[0]


def validate(
    problem: Problem,
    grid: Grid,
    splits: Iterable[Split],
    options: dict[str, Any],
    *,
    summed: bool = False,
    warn: Callable[[FitWarning], None] = warn,
) -> tuple[Path, Table]:
    """With `summed`, a penalty stands against the summed loss, so fewer rows feel it more."""
    rows, tables = problem.rows, []
    folds_at_once = _FACTOR_BYTES // (16 * len(grid.l2) * prod(theta_shape(rows)) ** 2)
    affordable = folds_at_once > 0 and budget.affords_hessian(rows, penalised=True)
    together = affordable and options["tol"] != 0
    groups = in_groups(problem, splits, int(np.clip(folds_at_once, 1, _MOST_FOLDS)))
    if (first := next(groups, None)) is None:  # bad folds are best found before the long work
        raise ValueError("There are no folds. A generator of splits can be used only once.")
    path = Path(tuple(model for _, model in sorted(fits_along(problem, grid, options, warn))))
    rng, intercept = np.random.default_rng(options["seed"]), path[0].fit_intercept
    with own_threads(rows.n * rows.width), np.errstate(all="ignore"):
        objective = curvature_for(rows, l2=1, l1=0, fit_intercept=intercept, rng=rng).objective
        for folds in chain([first], groups):
            totals = np.array([each.class_totals.sum() for each in folds.training])
            scales = objective.total_weight / totals if summed else np.ones(len(totals))
            fits = _FoldFits(problem, objective, folds, path, scales, options)
            tables.append(fits.solve(rng, together=together))
    table = Table(*map(np.concatenate, zip(*tables, strict=True)))
    if options["tol"] != 0 and not table.settled.all():
        weakest = path[np.argmin(table.settled.sum(0))]
        message = (
            f"{np.count_nonzero(~table.settled)} of the folds' {table.settled.size} fits did not "
            f"reach an optimum, as at l2={weakest.l2:.3g}, l1={weakest.l1:.3g}, so their held-out "
            "losses are rough. Leave out the weakest penalties, or raise max_iter."
        )
        warn(ConvergenceWarning(message))
    return Path(path.models, table.losses.mean(0), table.losses), table


class _FoldFits:
    """Fills in the table of a group of folds. Each fold's penalties are multiplied by its scale."""

    def __init__(
        self,
        problem: Problem,
        objective: Objective,
        folds: Folds,
        models: Path,
        scales: Array,
        options: dict[str, Any],
    ) -> None:
        self._problem, self._objective, self._folds = problem, objective, folds
        self._models, self._scales, self._options = models, scales, options
        shape = len(scales), len(models)
        self._grid = Grid(models.l2, models.l1)
        self._table = Table(
            np.empty((*shape, *objective.shape)),
            np.full(shape, np.nan),
            np.zeros(shape, int),
            np.zeros(shape, bool),
        )

    def solve(self, rng: np.random.Generator, *, together: bool) -> Table:
        """With `together`, the penalised fits of all these folds share each read of X."""
        table, grid, objective = self._table, self._grid, self._objective
        order = grid.strongest_first()
        # Fits that are solved together must have one kind of penalty: none (0), L2, L1 or both.
        kinds = (grid.l2[order] > 0) + 2 * (grid.l1[order] > 0)
        for kind in np.unique(kinds):
            if together and kind:  # without a penalty, a fit must look for separation by itself
                self._together(order[kinds == kind][::-1], rng)
            else:
                self._alone(order[kinds == kind])
        if len(unknown := np.flatnonzero(np.isnan(table.losses).any(0))):
            thetas = [
                [objective.from_params(unpack(params, float)) for params in fold]
                for fold in table.params[:, unknown]
            ]
            totals = sum_together(objective, self._folds.shared, np.array(thetas), np.float64)
            table.losses[:, unknown] = totals[0]
        return table._replace(losses=table.losses / self._folds.held_out_totals[:, None])

    def _together(self, places: Array, rng: np.random.Generator) -> None:
        models, objective = [self._models[j] for j in places], self._objective
        thetas = [objective.from_params(model.params) for model in models]
        curvatures = [
            along_path(
                objective.on(rows), [(m.l2 * scale, m.l1 * scale) for m in models], thetas, rng
            )
            for rows, scale in zip(self._folds.training, self._scales.tolist(), strict=True)
        ]
        settings = settings_for(
            "auto",
            objective.rows.n,
            tol=self._options["tol"],
            max_iter=self._options["max_iter"],
            learning_rate=None,
            batch_size=None,
            precondition=True,
            l1=models[0].l1,
        )
        outcomes, self._table.losses[:, places] = solve_together(
            self._folds.shared, curvatures, thetas, settings
        )
        for k, fold in enumerate(outcomes):
            for j, (last, *_) in zip(places, fold, strict=True):
                self._enter(k, j, last.params, last.iteration, last.gap <= settings.tol)

    def _alone(self, places: Array) -> None:
        for k, (rows, scale) in enumerate(zip(self._folds.training, self._scales, strict=True)):
            grid = Grid(*(part[places] * scale for part in self._grid))
            problem = self._problem._replace(rows=rows)
            for j, model in fits_along(problem, grid, self._options, warn=None):
                settled = model.status == "converged"
                self._enter(k, places[j], model.params, model.iterations, settled)

    def _enter(self, fold: int, place: int, params: Params, iterations: int, settled: bool) -> None:
        self._table.params[fold, place] = pack(params)
        self._table.iterations[fold, place], self._table.settled[fold, place] = iterations, settled

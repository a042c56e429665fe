"""`fit_path`: one model for each of several penalties."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxlogreg.fitting.display import aligned, number
from jaxlogreg.fitting.fit import fit_quietly
from jaxlogreg.fitting.logits import labelled, losses_and_residuals
from jaxlogreg.fitting.model import Model
from jaxlogreg.fitting.options import Options
from jaxlogreg.inputs.checks import require_same_index
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.inputs.source import read_source
from jaxlogreg.selection.grid import Grid, read_grid
from jaxlogreg.selection.scoring import read_scorer, score_of
from jaxlogreg.selection.search import Table, best_of, search
from jaxlogreg.warnings import FitWarning, warn


@dataclass(frozen=True, eq=False, repr=False)
class Path(Sequence[Model]):
    """Models fitted to all rows, one for each penalty in the order given. It prints as a table."""

    models: tuple[Model, ...]
    losses: np.ndarray | None = None  # each model's held-out log loss; with folds, their mean
    fold_losses: np.ndarray | None = None  # shape (folds, penalties)
    scores: np.ndarray | None = None  # by `scoring`, if that is not the log loss; higher is better
    fold_scores: np.ndarray | None = None

    @classmethod
    def scored(cls, models: tuple[Model, ...], table: Table, *, folds: bool, scorer: bool) -> Self:
        if np.isnan(table.scores.mean(0)).all() and scorer:
            raise ValueError("scoring gave NaN for every penalty.")
        losses, scores = ((each.mean(0), each if folds else None) for each in table[:2])
        return cls(models, *losses, *(scores if scorer else ()))

    @property
    def l2(self) -> np.ndarray:
        return np.array([model.l2 for model in self.models])

    @property
    def l1(self) -> np.ndarray:
        return np.array([model.l1 for model in self.models])

    @property
    def best(self) -> Model:
        """The model with the highest score, or else with the least held-out loss."""
        if self.losses is None:
            raise ValueError("No rows were held out. Give validation=, or use cross_validate.")
        scores = -self.losses if self.scores is None else self.scores
        return self.models[best_of(scores, self.losses)]

    @property
    def best_1se(self) -> Model:
        """The most penalised model within one standard error of the best, at its L1 ratio."""
        if self.fold_losses is None or len(self.fold_losses) < 2:
            raise ValueError("A standard error needs two folds or more. Use cross_validate.")
        folds = -self.fold_losses if self.fold_scores is None else self.fold_scores
        best, means = self.models.index(self.best), folds.mean(0)
        near = means >= means[best] - folds[:, best].std(ddof=1) / len(folds) ** 0.5
        mixtures = Grid(self.l2, self.l1).mixtures()
        near &= (mixtures == mixtures[best]) | (self.l2[best] + self.l1[best] == 0)
        return self.models[np.argmax(np.where(near, self.l2 + self.l1, -1))]

    def __len__(self) -> int:
        return len(self.models)

    def __getitem__(self, index: Any) -> Any:
        return self.models[index]

    def __repr__(self) -> str:
        rows = [["l2", "l1", "non-zero", "status"]]
        rows += [
            [f"{each.l2:.3g}", f"{each.l1:.3g}", f"{np.count_nonzero(each.coef):,}", each.status]
            for each in self.models
        ]
        if self.losses is not None:
            columns = [self.losses] if self.scores is None else [self.losses, self.scores]
            rows[0] += [*["held-out loss", "score"][: len(columns)], ""]
            for row, model, *values in zip(rows[1:], self.models, *columns, strict=True):
                row += [*(number(value, ".6f") for value in values), "best" * (model is self.best)]
        return "\n".join(aligned(rows, left=[3]))


def fit_path(
    X: Any,
    y: Any = None,
    *,
    l2: Any = None,
    l1: Any = None,
    l1_ratio: Any = None,
    count: int = 10,
    penalty_factor: Any = None,
    validation: tuple[Any, ...] | None = None,
    scoring: Any = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
    missing_numbers: Any = "error",
    devices: Any = None,
    **options: Any,
) -> Path:
    """Fit at several penalties. The data is prepared once, and each fit starts from the last.

    Args:
        l2, l1: the penalties to try, such as `l2=[1, 0.1]`. Two lists are paired by position. With
            neither, `count` are chosen from the data, with `l1_ratio` of each as L1.
        penalty_factor: multiplies each column's penalties; 0 leaves a column free.
        validation: rows to hold each model to, as (X, y[, weight[, offset]]).
        scoring: what chooses the best on those rows: "log_loss", the name of a scikit-learn scorer
            such as "accuracy", or a function `(model, X, y) -> score`, where higher is better.
        options: as for `fit`.

    >>> X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    >>> fit_path(X, y, l2=[1, 0.1, 0.001], validation=([[0], [1], [3], [3]], [0, 1, 1, 1])).best.l2
    0.1
    """
    if not (
        validation is None or (isinstance(validation, tuple | list) and 2 <= len(validation) <= 4)
    ):
        raise ValueError(
            "validation must be a tuple (X, y), (X, y, weight) or (X, y, weight, offset)."
        )
    if scoring is not None and validation is None:
        raise ValueError("scoring needs held-out rows. Give validation=, or use cross_validate.")
    for name in ("checkpoint", "distributed"):
        if options.get(name):
            raise ValueError(f"{name}= is for one fit at a time; call fit for each penalty.")
    problem = read_source(
        X,
        y,
        sample_weight=sample_weight,
        offset=offset,
        class_weight=class_weight,
        compiled=options.get("solver", "auto") != "auto",
        devices=devices,
        missing_numbers=missing_numbers,
    )
    options |= {"penalty_factor": penalty_factor}
    shaping = ("fit_intercept", "standardize", "penalty_factor")
    given = Options(**{name: options[name] for name in shaping if name in options})
    scorer = read_scorer(scoring, problem.classes)
    plan = read_grid(problem, l2, l1, l1_ratio, count, given, scored=validation is not None)
    if validation is None:
        return Path(models_along(problem, plan.grid, options, warn))

    def run(grid: Grid, start: dict[str, Any]) -> tuple[list[Model], Table]:
        models, figures = {}, np.empty((2, 1, len(grid.l2)))
        for j, model in fits_along(problem, grid, options | start, warn):
            # At once, so that bad rows are found before the long work.
            models[j], figures[:, 0, j] = model, _loss_and_score(scorer, model, *validation)
        return [models[j] for j in range(len(models))], Table(*figures)

    return Path.scored(*search(plan, run)[1:], folds=False, scorer=scorer is not None)


def models_along(
    problem: Problem, grid: Grid, options: dict[str, Any], warn: Callable[[FitWarning], None]
) -> tuple[Model, ...]:
    """In the order of the grid."""
    return tuple(model for _, model in sorted(fits_along(problem, grid, options, warn)))


def fits_along(
    problem: Problem, grid: Grid, options: dict[str, Any], warn: Callable[[FitWarning], None] | None
) -> Iterator[tuple[int, Model]]:
    """Each penalty's place in the grid and its model, whose costs are those of its own fit."""
    options, meter = dict(options), problem.rows.meter
    for j in grid.strongest_first():
        passes, seconds = meter.passes, meter.seconds
        model, warning = fit_quietly(problem, l2=grid.l2[j], l1=grid.l1[j], **options)
        if warning and warn:
            warn(warning)
        history = model.history._replace(
            passes=model.history.passes - passes, seconds=model.history.seconds - seconds
        )
        options["column_scales"] = model.column_scales
        options["init"] = model if model.status == "converged" else None
        yield int(j), replace(model, passes=model.passes - passes, history=history)


def _loss_and_score(
    scorer: Any, model: Model, X: Any, y: Any, weight: Any = None, offset: Any = None
) -> tuple[float, float]:
    try:
        require_same_index(X=X, y=y, sample_weight=weight)
        logits = model.logits(X, offset=offset)
        index, weight = labelled(y, weight, len(logits), model.classes)
    except ValueError as error:
        raise ValueError(f"In validation: {error}") from None
    if model.class_weights is not None:
        weight = model.class_weights[index] * (1 if weight is None else weight)
    loss = float(np.average(losses_and_residuals(logits, index)[0], weights=weight))
    if scorer is None:
        return loss, -loss
    return loss, score_of(scorer, model, X, model.classes[index], weight, offset)

"""The folds' fits. Unlike `cross_validate`, it accepts training rows that lack a class."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlogreg.estimators.inputs import Dataset
from jaxlogreg.estimators.options import total_weight
from jaxlogreg.estimators.warnings import warn
from jaxlogreg.fitting.logits import losses_and_residuals
from jaxlogreg.fitting.model import Model
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.objective.objective import pack
from jaxlogreg.selection.folds import Split, read_in_memory, row_counts
from jaxlogreg.selection.grid import Grid
from jaxlogreg.selection.path import models_along
from jaxlogreg.selection.search import Table
from jaxlogreg.selection.validation import validate


def fit_folds(
    data: Dataset,
    problem: Problem,
    grid: Grid,
    splits: Sequence[Split],
    options: dict[str, Any],
    *,
    summed: bool,
    devices: Any,
) -> tuple[tuple[Model, ...], Table]:
    """As `validate`. A fold that lacks a class is fitted alone, as a class without weight is."""
    _, index, weight = data.encoded()
    alone: dict[int, Any] = {}
    for k, (train, test) in enumerate(splits):
        training = weight * row_counts(train, len(index), k)
        if np.bincount(index, training).all():
            continue
        held_out = weight * row_counts(test, len(index), k)
        if not (training.any() and held_out.any()):
            raise ValueError(
                f"Fold {k} trains on or holds out no rows with weight. Use fewer folds."
            )
        fold = data._replace(weight=training, class_weight=None).read(
            read_in_memory, devices=devices
        )
        scale = total_weight(problem) / total_weight(fold) if summed else 1
        models = models_along(fold, Grid(grid.l2 * scale, grid.l1 * scale), options, warn)
        logits = (model.logits(data.X, offset=data.offset) for model in models)
        losses = [np.average(losses_and_residuals(z, index)[0], weights=held_out) for z in logits]
        alone[k] = (
            losses,
            np.negative(losses),
            [pack(model.params) for model in models],
            [model.iterations for model in models],
            [model.status == "converged" for model in models],
        )
    others = [k for k in range(len(splits)) if k not in alone]
    if alone and not others:
        path, rows = models_along(problem, grid, options, warn), alone
    else:
        chosen = [splits[k] for k in others]
        path, table = validate(problem, grid, chosen, options, summed=summed, warn=warn)
        rows = alone | dict(zip(others, zip(*table, strict=True), strict=True))
    table = Table(*map(np.array, zip(*(rows[k] for k in range(len(splits))), strict=True)))
    return path, table

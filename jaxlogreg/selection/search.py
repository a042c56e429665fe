"""The search for the best penalty: a coarse grid, then penalties placed by its held-out scores."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.fitting.model import Model
from jaxlogreg.maths.arrays import MaybeNone
from jaxlogreg.selection.grid import Grid, Plan

_BEYOND = 10  # times the penalty at an edge, for the next one
_APART, _GOLDEN = 0.1, 0.382  # of the wider side of the best: the least step, and the safe one


class Table(NamedTuple):
    """Each array has the leading axes (folds, penalties)."""

    losses: np.ndarray
    scores: np.ndarray  # higher is better
    params: np.ndarray | MaybeNone = None  # the coefficients, then the intercept
    iterations: np.ndarray | MaybeNone = None
    settled: np.ndarray | MaybeNone = None  # whether the fit reached `tol`


type Run = Callable[[Grid, dict[str, Any]], tuple[Sequence[Model], Table]]


def best_of(scores: np.ndarray, losses: np.ndarray) -> int:
    """The highest score; of equal ones, that with the least loss. NaN comes last."""
    return int(np.lexsort((losses, -scores))[0])


def search(plan: Plan, run: Run) -> tuple[Grid, tuple[Model, ...], Table]:
    """`run(grid, options)` fits and scores some penalties, with these further options of a fit.

    Each round adds a penalty to each L1 ratio's path, which stays in order from the strongest.
    """
    grid, (models, table) = plan.grid, run(plan.grid, {})
    ratios = np.arange(plan.paths)
    for _ in range(plan.rounds):
        scores, losses = table.scores.mean(0), table.losses.mean(0)
        paths, places, factors = np.arange(len(models)).reshape(plan.paths, -1).tolist(), [], []
        for path in paths:
            best = best_of(scores[path], losses[path])
            logs, null = np.log((grid.l2 + grid.l1)[path]), not models[path[0]].coef.any()
            factors.append(np.exp(_next(logs, scores[path], best, null) - logs[best]))
            places.append(path[best])
        start = models[places[0]]
        added = Grid(grid.l2[places] * factors, grid.l1[places] * factors)
        init = start if start.status == "converged" else None
        more, part = run(added, {"init": init, "column_scales": start.column_scales})
        l2, l1 = map(np.append, grid, added)
        order = np.lexsort((-l2 - l1, np.append(ratios.repeat(len(paths[0])), ratios)))
        grid, models = Grid(l2[order], l1[order]), [[*models, *more][j] for j in order]
        table = Table._make(
            None if old is None else np.concatenate([old, new], axis=1)[:, order]
            for old, new in zip(table, part, strict=True)
        )
    return grid, tuple(models), table


def _next(logs: np.ndarray, scores: np.ndarray, best: int, strongest_is_null: bool) -> float:
    """The logarithm of the next strength, by Brent's safeguarded parabola; `logs` descend."""
    if best == 0 and strongest_is_null:  # a stronger penalty would give the same model
        return float(logs[:2].mean())
    if best in (0, len(logs) - 1):
        return float(logs[best] + np.log(_BEYOND) * (-1 if best else 1))
    sides, drops = (
        logs[[best - 1, best + 1]] - logs[best],
        scores[best] - scores[[best - 1, best + 1]],
    )
    wider = sides[np.argmax(abs(sides))]
    with np.errstate(all="ignore"):
        slopes = drops / sides
        step = (slopes[1] * sides[0] - slopes[0] * sides[1]) / (2 * (slopes[1] - slopes[0]))
    return float(logs[best] + (step if abs(step) > _APART * abs(wider) else _GOLDEN * wider))

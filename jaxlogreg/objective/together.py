"""Many objectives on the same rows, with different weights and penalties, in one read of X.

One matrix product for all their logits costs far less than a pass for each.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlogreg.data.rows import Cost, Rows
from jaxlogreg.maths import binary, softmax, sums
from jaxlogreg.maths.arrays import Array, back_project, namespace, per_row
from jaxlogreg.maths.sums import Block
from jaxlogreg.objective.objective import Objective, Point, View
from jaxlogreg.objective.rerouted import rerouted

_SMALLER_BLOCKS = 3  # than for one objective: the logits, not X, must stay in cache


def sum_together(
    objective: Objective, rows: Rows, thetas: Array, dtype: Any = None
) -> tuple[Array, ...]:
    """Each fit's summed held-out loss, then its summed training loss and gradient.

    `thetas` has the leading axes (folds, penalties), as do the results. The rows' weights have a
    column for each fold's training rows, and then one for each fold's held-out rows.
    """
    folds, penalties = thetas.shape[:2]
    by_class = thetas if objective.classes == 2 else np.moveaxis(thetas, 2, 0)
    cost = Cost(_SMALLER_BLOCKS * folds * penalties * objective.logits_per_row, least_rows=256)
    held_out, loss, coef, intercept = rows.sum(_sums, objective.view(by_class, dtype), cost=cost)
    if objective.classes > 2:
        coef, intercept = np.moveaxis(coef, 0, 2), np.moveaxis(intercept, 0, 2)
    return held_out, loss, coef, intercept


def point_from(objective: Objective, theta: Array, totals: Sequence[Array]) -> Point:
    """What `objective.evaluate(theta)` would give, if its pass gave these sums."""
    return rerouted(objective, lambda *_, **__: (*totals, 0)).evaluate(theta)


def _sums(block: Block, view: View) -> tuple[Array, ...]:
    block, xp = view.read(block), namespace(view.params.coef)
    weights = block.weight.T
    train, test = weights[: len(weights) // 2], weights[len(weights) // 2 :]
    logits = sums.linear(view.params, block._replace(weight=weights.sum(0)))
    shape, classes = logits.shape[-3:], logits.shape[:-3]
    if block.offset is not None:
        logits = logits + block.offset.T[..., None, None, :]
    if classes:  # the per-row functions see each fit's rows as further rows
        y = xp.broadcast_to(block.y, shape).ravel()
        losses, residuals = softmax.loss_and_residual(logits.reshape(*classes, -1), y)
    else:
        losses, residuals = binary.loss_and_residual(logits, per_row(block.y, logits))
    losses, residuals = losses.reshape(shape), residuals.reshape(logits.shape)
    residuals *= per_row(train[:, None], residuals)
    return (
        *((losses * each[:, None]).sum(-1) for each in (test, train)),
        back_project(residuals, block.X),
        residuals.sum(-1),
    )

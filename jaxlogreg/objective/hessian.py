"""The Hessian of an objective's mean loss on its own rows: as a matrix, a diagonal or a product.

A row far on the wrong side has a gradient but no curvature, so Newton's step would be endless.
With a `floor`, its curvature is at least floor * |residual| / (1 + |logit|).
"""

from typing import Any

import numpy as np

from jaxlogreg.data.rows import Cost
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import (
    Array,
    Matrix,
    back_project,
    entrywise,
    namespace,
    project,
    take_columns,
)
from jaxlogreg.maths.gram import CROWDED
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective.objective import Objective, View, pack, unpack


def matrix(
    objective: Objective,
    theta: Array,
    *,
    floor: Any = None,
    columns: Array | None = None,
    rough: bool = False,
) -> Array:
    """For all columns or some, and the intercept. A `rough` one has its products in float32."""
    rows = objective.rows
    width = objective.width if columns is None else len(columns)
    entries = int(rows.entries_per_row)
    copied = width if CROWDED * entries > width or rows.device else entries
    values = objective.logits_per_row * (copied + 1) if objective.xp is not np else copied // 4
    cost = Cost(values + objective.logits_per_row, 2 * objective.logits_per_row * (width + 1))
    function = _rough_hessian if rough else _hessian
    return objective.mean(function, objective.view(theta), floor, columns, cost=cost)[0]


def diagonal(objective: Objective, theta: Array, floor: Any = None, least: float = 0.0) -> Array:
    """In one pass. Every row's curvature is raised by `least` times the mean."""
    given = objective.view(theta), floor, np.asarray(least, objective.dtype)
    return pack(Params(*objective.mean(_diagonal, *given, cost=objective.cost())))


def times(objective: Objective, theta: Array, directions: Array) -> Array:
    """F's Hessian at theta times each of a stack of directions."""
    stacked, cost = unpack(directions, objective.dtype), objective.cost(len(directions))
    product = pack(Params(*objective.mean(_times, objective.view(theta), stacked, cost=cost)))
    return (product + 2 * objective.l2 * directions) * objective.fitted


def measure(
    objective: Objective, theta: Array, floor: Any, directions: Array
) -> tuple[Array, Array]:
    """V H and V H V^T in float64, from the rows themselves, for a stack of directions V."""
    given = objective.view(theta, float), floor, unpack(directions, float)
    *product, small = objective.mean(_measure, *given, cost=objective.cost(len(directions)))
    return pack(Params(*product)), small


def row_variances(block: Block, view: View, floor: Any) -> Array:
    """Each row's weighted curvature by each logit, shape (logits, n), for a block that is read."""
    variances = sums.family(view.params).variances(_curvature(block, view.params, floor))
    return sums.weighted(variances, block).reshape(-1, len(block.y))


def squares(block: Block) -> Matrix:
    """The square of each entry. A row without weight may have overflowed, and 0 * inf is NaN."""
    X = entrywise(lambda x: x * x, block.X)
    return X if block.weight is None else entrywise(lambda x: x.clip(max=np.finfo(x.dtype).max), X)


def _curvature(block: Block, params: Params, floor: Any) -> Array:
    family, logits = sums.family(params), sums.logits(params, block)
    exact, xp = family.curvature(logits, block.y), namespace(logits)
    if floor is None:
        return exact
    floor = xp.asarray(floor, logits.dtype)
    if logits.ndim == 1:
        wrong = abs((logits >= 0) - block.y)
        return xp.maximum(exact, floor * wrong / (1 + abs(logits)))
    labels = block.y.T if block.y.ndim == 2 else xp.arange(len(logits))[:, None] == block.y[None]
    raised = xp.maximum(exact, floor * labels / (1 + logits.max(0, keepdims=True) - logits))
    return raised / raised.sum(0, keepdims=True)


def _hessian(
    block: Block, view: View, floor: Any, columns: Array | None, rough: bool = False
) -> Any:
    block = view.read(block)
    curvature = _curvature(block, view.params, floor)
    weight = sums.weighted(namespace(curvature).ones(len(block.y), curvature.dtype), block)
    X = block.X if columns is None else take_columns(block.X, columns)
    return (sums.family(view.params).hessian(curvature, weight, X, rough),)


def _rough_hessian(block: Block, view: View, floor: Any, columns: Array | None) -> Any:
    return _hessian(block, view, floor, columns, rough=True)


def _diagonal(block: Block, view: View, floor: Any, least: Array) -> tuple[Array, Array]:
    block = view.read(block)
    variances = row_variances(block, view, floor)
    variances += least * variances.mean() * (1 if block.weight is None else block.weight > 0)
    variances = variances if view.params.coef.ndim == 2 else variances[0]
    return back_project(variances, squares(block)), variances.sum(-1)


def _times(block: Block, view: View, stacked: Params) -> Params:
    return sums.hessian_product(view.read(block), view.params, stacked)


def _measure(block: Block, view: View, floor: Any, stacked: Params) -> tuple[Array, ...]:
    block, family = view.read(block), sums.family(view.params)
    changes = sums.linear(stacked, block)
    curvature = _curvature(block, view.params, floor)
    if changes.ndim == 3:  # what moves all classes alike would only add rounding error
        changes = -family.margins(changes, curvature.argmax(0).astype(changes.dtype))
    moves = family.residual_change(curvature, changes)
    weighted = sums.weighted(moves, block).reshape(len(changes), -1)
    return *sums.pull_back(moves, block), project(changes.reshape(weighted.shape), weighted)

"""The Hessian of an objective's mean loss on its own rows: as a matrix, a diagonal or a product.

Given steps `after`, it leaves out the rows that flee along them.
"""

import numpy as np

from jaxlogreg.data.compiled import compute, fetch
from jaxlogreg.data.rows import Cost
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, back_project, entrywise, project
from jaxlogreg.maths.gram import CROWDED
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective import fleeing
from jaxlogreg.objective.objective import Objective, View, pack, unpack


def matrix(objective: Objective, theta: Array, after: Array = None, dtype: Array = None) -> Array:
    """At theta, with products in `dtype`, or else in the objective's."""
    return with_diagonal(objective, theta, after, dtype or objective.dtype, stays=False)[0]


def with_diagonal(
    objective: Objective, theta: Array, after: Array, dtype: Array, *, stays: bool
) -> tuple[Array, Array]:
    """`matrix`, which with `stays` is left on its device, and its diagonal."""
    width, entries = objective.rows.width, int(objective.rows.entries_per_row)
    copied = width if CROWDED * entries > width or objective.rows.device else entries
    cost = Cost(copied // 4 + 1, 2 * theta.size, stays)
    view = objective.view(theta, np.promote_types(dtype, objective.dtype))
    steps = None if after is None else unpack(after, view.trace.dtype)
    function = _rough_hessian if dtype == np.float32 else _hessian
    (total,) = objective.rows.sum(function, view, steps, cost=cost)
    found, diagonal = compute(_divided, total, np.float64(objective.total_weight))
    if not np.isfinite(diagonal := fetch(diagonal)).all():
        objective.require_finite()
    return found, diagonal


def diagonal(objective: Objective, theta: Array, floor: float = 0.0) -> Array:
    """That of the mean loss's Hessian, in one pass, with `floor` times the mean for every row."""
    view = objective.view(theta)
    found = objective.mean(
        _diagonal, view, np.asarray(floor, objective.dtype), cost=objective.cost()
    )
    return np.atleast_2d(pack(Params(*found)))


def times(objective: Objective, theta: Array, directions: Array) -> Array:
    """F's Hessian at theta times each of a stack of directions."""
    stacked, cost = unpack(directions, objective.dtype), objective.cost(len(directions))
    product = pack(Params(*objective.mean(_times, objective.view(theta), stacked, cost=cost)))
    product[..., :-1] += 2 * objective.l2 * directions[..., :-1]
    product[..., -1] *= objective.fit_intercept
    return product


def measure(
    objective: Objective, theta: Array, after: Array, directions: Array
) -> tuple[Array, Array]:
    """V H and V H V^T in float64, from the rows themselves, for a stack of directions V."""
    steps, cost = None if after is None else unpack(after, float), objective.cost(len(directions))
    *product, small = objective.mean(
        _measure, objective.view(theta, float), steps, unpack(directions, float), cost=cost
    )
    return pack(Params(*product)), small


def row_variances(block: Block, view: View) -> Array:
    """Each row's weighted curvature by each logit: shape (logits, n)."""
    block = view.read(block)
    curvature = sums.curvature(view.params, block, view.trace)
    variances = sums.weighted(sums.family(view.params).variances(curvature), block)
    return variances.reshape(-1, len(block.y))


def _diagonal(block: Block, view: View, floor: Array) -> tuple[Array, Array]:
    variances = row_variances(block, view)
    variances += floor * variances.mean() * (1 if block.weight is None else block.weight > 0)
    squares = entrywise(lambda x: x * x, view.read(block).X)
    if block.weight is not None:  # a row without weight may have overflowed, and 0 * inf is NaN
        squares = entrywise(lambda x: x.clip(max=np.finfo(x.dtype).max), squares)
    return back_project(variances, squares), variances.sum(-1)


def _divided(total: Array, by: Array) -> tuple[Array, Array]:
    total /= by
    return total, total.diagonal()


def _times(block: Block, view: View, stacked: Params) -> Params:
    return sums.hessian_product(view.read(block), view.params, stacked)


def _hessian(block: Block, view: View, after: Params | None, rough: bool = False) -> tuple[Array]:
    block = fleeing.without(view.read(block), view, after)
    return sums.hessian(block, view.params, view.trace, rough)


def _rough_hessian(block: Block, view: View, after: Params | None) -> tuple[Array]:
    return _hessian(block, view, after, rough=True)


def _measure(block: Block, view: View, after: Params | None, stacked: Params) -> tuple[Array, ...]:
    block = fleeing.without(view.read(block), view, after)
    changes = sums.linear(stacked, block)
    if changes.ndim == 3:  # what moves all classes alike would only add rounding error
        changes = -sums.family(view.params).margins(changes, block.y)
    curvature = sums.curvature(view.params, block, view.trace)
    pushes = sums.family(view.params).residual_change(curvature, changes)
    forces = sums.weighted(pushes, block).reshape(len(changes), -1)
    return *sums.pull_back(pushes, block), project(changes.reshape(forces.shape), forces)

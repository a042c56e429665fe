"""Rows that a step would leave behind, taking their curvature with them."""

from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, namespace
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective.objective import Objective, View, unpack

MARGIN = 0.5  # a row flees from a rival class if a step adds more than this to its margin
_POWER = 16  # blocks can only be added up, and a sum of high powers stands in for their maximum


def reach(objective: Objective, step: Array) -> float:
    """The most that a step moves any row's margins, or a little more."""
    return reaches(objective, step[None])[0]


def reaches(objective: Objective, steps: Array) -> list[float]:
    """The `reach` of each of a stack of steps, in one pass."""
    view, stacked = objective.view(steps[0]), unpack(steps, objective.dtype)
    (totals,) = objective.rows.sum(_reaches, view, stacked, cost=objective.cost(len(steps)))
    return (totals ** (1 / _POWER)).tolist()


def tally(objective: Objective, theta: Array, steps: Array) -> list[Array]:
    """How many rows flee along one of the steps, and the loss that they take along."""
    view, after = objective.view(theta), unpack(steps, objective.dtype)
    return objective.mean(_tally, view, after, cost=objective.cost(len(steps)))


def without(block: Block, view: View, steps: Params | None) -> Block:
    """The rows, with the rivals ruled out from which they flee."""
    if steps is None:
        return block
    offset = sums.family(view.params).rule_out(_fleeing(block, view, steps), block.y).T
    return block._replace(offset=offset if block.offset is None else block.offset + offset)


def _fleeing(block: Block, view: View, steps: Params) -> Array:
    return (sums.family(view.params).margins(sums.linear(steps, block), block.y) > MARGIN).any(0)


def _reaches(block: Block, view: View, steps: Params) -> tuple[Array]:
    moved = sums.linear(steps, view.read(block))
    moved = abs(moved) if moved.ndim == 2 else moved.max(1) - moved.min(1)
    moved = moved if block.weight is None else moved * (block.weight > 0)[None]
    return (moved.max(1).astype(float) ** _POWER,)


def _tally(block: Block, view: View, steps: Params) -> tuple[Array, Array]:
    block = view.read(block)
    fleeing = _fleeing(block, view, steps)
    # A rival's probability is, near enough, what the row gains when that rival is ruled out.
    slopes = abs(sums.residuals(view.params, block)).reshape(fleeing.shape)
    gains = sums.weighted(namespace(slopes).where(fleeing, slopes, 0), block)
    return (sums.weighted(fleeing.astype(gains.dtype), block) > 0).sum(), gains.sum()

"""The Hessian of an objective on its own rows, factored."""

from typing import NamedTuple

import numpy as np

from jaxlogreg.data.rows import Cost, rounding_of
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, project
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective.objective import Objective, View, pack, unpack
from jaxlogreg.objective.whitening import Whitening, whiten

# A row far on the wrong side has a slope but no curvature, and would ask for an endless step.
# Moving its probability this far towards its label bounds the step and changes little else.
SMOOTHING = 1e-5
# A step that adds more than this to a margin takes away much of the curvature that it relied on.
_FLEEING = 0.5
_ARITHMETIC = 16 * float(np.finfo(np.float64).eps)  # the error of a re-measured logit


class Factor(NamedTuple):
    """Directions in the shape of theta, stacked: see `Whitening`."""

    basis: Array
    flat: Array

    def solve(self, gradient: Array) -> Array:
        basis = self.basis.reshape(len(self.basis), gradient.size)
        return ((basis @ gradient.ravel()) @ basis).reshape(gradient.shape)


def factor(objective: Objective, theta: Array, after: Array = None) -> Factor:
    """Factor the Hessian at theta, without the rows that flee along any of the steps `after`."""
    shape, side = objective.shape, theta.size

    def views(dtype: np.dtype) -> tuple[View, Params | None]:
        return objective.view(theta, dtype), None if after is None else unpack(after, dtype)

    def measure(directions: Array) -> tuple[Array, Array]:
        stacked = unpack(directions.reshape(-1, *shape), np.float64)
        cost = objective.cost(len(directions))
        *product, small = objective.mean(_measure, *views(np.dtype(float)), stacked, cost=cost)
        added = directions @ extra if extra.ndim == 2 else directions * extra
        return pack(Params(*product)).reshape(-1, side) + added, small + added @ directions.T

    cost = Cost(side // (4 * objective.logits_per_row) + 1, least_rows=2 * side)
    (rough,) = objective.mean(_hessian, *views(objective.dtype), cost=cost)
    diagonal = rough.diagonal().reshape(shape).copy()
    if not np.isfinite(diagonal).all():
        objective.require_finite()
    # Squares beyond float32's range are lost in part or whole; such columns are measured again.
    lost = ~((diagonal > np.finfo(objective.dtype).tiny ** 0.75) & (diagonal < np.inf))
    diagonal[lost] = 0
    extra = _beyond_the_data(objective, diagonal)
    if extra.ndim == 2:
        rough += extra
    else:
        rough.flat[:: side + 1] += extra
    if lost.any():
        rough[lost.ravel()], rough[:, lost.ravel()] = 0, 0

    stored = diagonal + diagonal[..., -1:] * np.append(objective.columns.shift, 0) ** 2
    errors = (
        (rounding_of(objective.rows.dtype) / 2) ** 2 * stored + _ARITHMETIC**2 * diagonal
    ).ravel()
    free = np.ones(shape, bool)
    free[..., -1] = objective.fit_intercept
    rounding = float(np.finfo(objective.dtype).eps)
    found = whiten(rough, rounding, free.ravel(), measure, lambda weak: weak**2 @ errors)
    return Factor(*(part.reshape(-1, *shape) for part in _shortest(objective, found)))


def times(objective: Objective, theta: Array, directions: Array) -> Array:
    """The Hessian at theta times each of a stack of directions."""
    stacked, cost = unpack(directions, objective.dtype), objective.cost(len(directions))
    product = pack(Params(*objective.mean(_times, objective.view(theta), stacked, cost=cost)))
    product[..., :-1] += 2 * objective.l2 * directions[..., :-1]
    product[..., -1] *= objective.fit_intercept
    return product


def fleeing(block: Block, view: View, steps: Params) -> Array:
    """For each rival class of each row, whether one of the steps leaves it behind."""
    return (sums.family(view.params).margins(sums.linear(steps, block), block.y) > _FLEEING).any(0)


def _without_fleeing(block: Block, view: View, steps: Params | None) -> Block:
    if steps is None:
        return block
    offset = sums.family(view.params).rule_out(fleeing(block, view, steps), block.y).T
    return block._replace(offset=offset if block.offset is None else block.offset + offset)


def _beyond_the_data(objective: Objective, diagonal: Array) -> Array:
    """The penalty's curvature: a diagonal, or for K classes a matrix.

    Moving all classes together changes nothing and no gradient points that way, so giving those
    directions a curvature of their own changes no step, and saves measuring them as flat.
    """
    penalty = np.full(objective.shape, 2 * objective.l2)
    penalty[..., -1] = 0
    if penalty.ndim == 1:
        return penalty
    classes = objective.classes
    together = np.kron(np.ones((classes, classes)), np.diag(diagonal.mean(0) / classes))
    return together + np.diag(penalty.ravel())


def _shortest(objective: Objective, found: Whitening) -> Whitening:
    """Of steps that differ by a flat direction, take the shortest: equal columns share equally."""
    if not len(found.flat):
        return found
    spread = np.broadcast_to(np.append(objective.columns.spread, 0), objective.shape).ravel()
    along = np.linalg.lstsq((found.flat * spread).T, (found.basis * spread).T, rcond=None)[0]
    return Whitening(found.basis - along.T @ found.flat, found.flat)


def _times(block: Block, view: View, stacked: Params) -> Params:
    return sums.hessian_product(view.read(block), view.params, stacked)


def _hessian(block: Block, view: View, after: Params | None) -> tuple[Array]:
    return sums.hessian(_without_fleeing(view.read(block), view, after), view.params, SMOOTHING)


def _measure(block: Block, view: View, after: Params | None, stacked: Params) -> tuple[Array, ...]:
    block = _without_fleeing(view.read(block), view, after)
    curvature = sums.curvature(view.params, block, SMOOTHING)
    changes = sums.linear(stacked, block)
    pushes = sums.family(view.params).residual_change(curvature, changes)
    forces = sums.weighted(pushes, block).reshape(len(changes), -1)
    return *sums.pull_back(pushes, block), project(changes.reshape(forces.shape), forces)

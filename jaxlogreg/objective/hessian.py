"""The Hessian of an objective on its own rows: as a matrix, factored, or as a product."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxlogreg.data.rows import Cost, rounding_of
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, project
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective import fleeing
from jaxlogreg.objective.objective import Objective, View, pack, unpack
from jaxlogreg.objective.whitening import Whitening, whiten

_FADED = 1e-40  # of a column's variance: the curvature of rivals that are ruled out
_ARITHMETIC = 16 * float(np.finfo(np.float64).eps)  # the error of a re-measured logit


@dataclass(frozen=True, eq=False)
class Factor:
    """Directions in the shape of theta, stacked: see `Whitening`."""

    basis: Array
    flat: Array

    def solve(self, gradient: Array) -> Array:
        basis = self.basis.reshape(len(self.basis), gradient.size)
        return ((basis @ gradient.ravel()) @ basis).reshape(gradient.shape)

    @cached_property
    def variances(self) -> Array:
        """The diagonal of H^-1."""
        return np.einsum("i...,i...->...", self.basis, self.basis)


def matrix(objective: Objective, theta: Array, after: Array = None, dtype: Array = None) -> Array:
    """The mean loss's Hessian at theta, without the rows that flee along the steps `after`."""
    dtype = dtype or objective.dtype
    cost = Cost(theta.size // (4 * objective.logits_per_row) + 1, least_rows=2 * theta.size)
    steps = None if after is None else unpack(after, dtype)
    (found,) = objective.mean(_hessian, objective.view(theta, dtype), steps, cost=cost)
    if not np.isfinite(found.diagonal()).all():
        objective.require_finite()
    return found


def factor(
    objective: Objective,
    theta: Array,
    after: Array = None,
    rough: Array = None,
    damping: float = 0.0,
) -> Factor:
    """Factor F's Hessian; `rough` is its `matrix`, if that is at hand, and is overwritten."""
    shape, side = objective.shape, theta.size

    def measure(directions: Array) -> tuple[Array, Array]:
        stacked = unpack(directions.reshape(-1, *shape), float)
        steps, cost = (
            None if after is None else unpack(after, float),
            objective.cost(len(directions)),
        )
        *product, small = objective.mean(
            _measure, objective.view(theta, float), steps, stacked, cost=cost
        )
        added = directions @ extra if extra.ndim == 2 else directions * extra
        return pack(Params(*product)).reshape(-1, side) + added, small + added @ directions.T

    rough = matrix(objective, theta, after) if rough is None else rough
    diagonal = rough.diagonal().reshape(shape).copy()
    # Squares beyond float32's range are lost in part or whole; such columns are measured again.
    faded = _FADED * np.append(objective.columns.spread, 1) ** 2
    lost = ~(
        (diagonal > faded + float(np.finfo(objective.dtype).tiny) ** 0.75) & (diagonal < np.inf)
    )
    diagonal[lost] = 0
    extra = _beyond_the_data(objective, diagonal, damping)
    if extra.ndim == 2:
        rough += extra
    else:
        rough.flat[:: side + 1] += extra
    if lost.any():
        rough[lost.ravel()], rough[:, lost.ravel()] = 0, 0

    def noise(weak: Array) -> Array:
        stored = diagonal + diagonal[..., -1:] * np.append(objective.columns.shift, 0) ** 2
        errors = (rounding_of(objective.rows.dtype) / 2) ** 2 * stored + _ARITHMETIC**2 * diagonal
        return weak**2 @ (errors + faded).ravel()

    free = objective.free
    if theta.ndim == 2 and not objective.penalised:
        # Only differences between classes count, so each column's best-known class stays put.
        free[diagonal.argmax(0), np.arange(shape[1])] = False
    found = whiten(rough, objective.dtype, free.ravel(), measure, noise)
    return Factor(*(part.reshape(-1, *shape) for part in _shortest(objective, found)))


def times(objective: Objective, theta: Array, directions: Array) -> Array:
    """F's Hessian at theta times each of a stack of directions."""
    stacked, cost = unpack(directions, objective.dtype), objective.cost(len(directions))
    product = pack(Params(*objective.mean(_times, objective.view(theta), stacked, cost=cost)))
    product[..., :-1] += 2 * objective.l2 * directions[..., :-1]
    product[..., -1] *= objective.fit_intercept
    return product


def _beyond_the_data(objective: Objective, diagonal: Array, damping: float) -> Array:
    """The curvature of penalty and damping: a diagonal, or for K penalised classes a matrix.

    Moving all classes together changes no probability and no gradient points that way, so giving
    those directions a curvature changes no step, and saves measuring them as flat.
    """
    penalty = np.zeros(objective.shape)
    penalty[..., :-1] = 2 * objective.ridge
    if damping:
        penalty += damping * np.append(objective.columns.typical(), 0) ** 2
    if penalty.ndim == 1 or not objective.penalised:
        return penalty.ravel()
    classes = objective.classes
    together = np.kron(np.ones((classes, classes)), np.diag(diagonal.mean(0) / classes))
    return together + np.diag(penalty.ravel())


def _shortest(objective: Objective, found: Whitening) -> Whitening:
    """Of steps that differ by a flat direction, take the shortest: equal columns share equally."""
    if not len(found.flat):
        return found
    spread = np.broadcast_to(np.append(objective.columns.spread, 0), objective.shape).ravel()
    along = np.linalg.lstsq((found.flat * spread).T, (found.basis * spread).T, rcond=None)[0]
    basis = found.basis - along.T @ found.flat
    # All of a constant column's part goes to the intercept; its coefficient is to stay exactly 0.
    reach = np.abs(basis * spread).max(0, initial=0)
    basis[:, (reach < 1e-12) & (spread > 0) & found.flat.any(0)] = 0
    return Whitening(basis, found.flat)


def _times(block: Block, view: View, stacked: Params) -> Params:
    return sums.hessian_product(view.read(block), view.params, stacked)


def _hessian(block: Block, view: View, after: Params | None) -> tuple[Array]:
    return sums.hessian(fleeing.without(view.read(block), view, after), view.params, view.trace)


def _measure(block: Block, view: View, after: Params | None, stacked: Params) -> tuple[Array, ...]:
    block = fleeing.without(view.read(block), view, after)
    changes = sums.linear(stacked, block)
    if changes.ndim == 3:  # what moves all classes alike would only add rounding error
        changes = changes - changes[:, :1]
    curvature = sums.curvature(view.params, block, view.trace)
    pushes = sums.family(view.params).residual_change(curvature, changes)
    forces = sums.weighted(pushes, block).reshape(len(changes), -1)
    return *sums.pull_back(pushes, block), project(changes.reshape(forces.shape), forces)

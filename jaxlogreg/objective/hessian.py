"""The Hessian of an objective on its own rows: as a matrix, factored, or as a product."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.data.compiled import ask, compute, fetch
from jaxlogreg.data.rows import Cost, rounding_of
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, namespace, project
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective import fleeing
from jaxlogreg.objective.objective import Objective, View, pack, unpack
from jaxlogreg.objective.whitening import Whitening, whiten, whiten_if_strong

_WORTH_A_DEVICE = 256  # parameters; the host factors a smaller matrix as fast
_FADED = 1e-40  # of a column's variance: the curvature of rivals that are ruled out
_ARITHMETIC = 16 * float(np.finfo(np.float64).eps)  # the error of a re-measured logit


@dataclass(frozen=True, eq=False)
class Factor:
    """Directions in the shape of theta, stacked: see `Whitening`. The basis may be on a device."""

    basis: Array
    flat: Array

    def solve(self, gradient: Array) -> Array:
        return np.require(ask(_solve, self.basis, gradient), requirements="W")

    def mix(self, mixtures: Array) -> Array:
        """Each row of `mixtures` as a combination of the basis."""
        return ask(_mix, self.basis, mixtures)

    @cached_property
    def variances(self) -> Array:
        """The diagonal of H^-1."""
        return ask(_variances, self.basis)


class _Extra(NamedTuple):
    """Curvature beyond the data's: of penalty and damping, and of moving all K classes together.

    That move changes no probability and no gradient points that way, so giving it a curvature
    changes no step, and saves measuring it as flat.
    """

    diagonal: Array
    together: Array  # for each column; or None

    def times(self, directions: Array) -> Array:
        product = directions * self.diagonal
        if self.together is None:
            return product
        return product + directions.sum(-2, keepdims=True) * self.together

    def added_to(self, matrix: Array) -> Array:
        """The sum; a matrix on the host is overwritten."""
        xp = namespace(matrix)
        if self.together is not None:
            matrix += xp.kron(xp.ones((len(self.diagonal),) * 2), xp.diag(self.together))
        if xp is not np:
            return matrix + xp.diag(self.diagonal.ravel())
        matrix.flat[:: len(matrix) + 1] += self.diagonal.ravel()
        return matrix


def matrix(objective: Objective, theta: Array, after: Array = None, dtype: Array = None) -> Array:
    """The mean loss's Hessian at theta, without the rows that flee along the steps `after`."""
    return _summed(objective, theta, after, dtype or objective.dtype, stays=False)[0]


def factor(
    objective: Objective,
    theta: Array,
    after: Array = None,
    rough: Array = None,
    damping: float = 0.0,
    *,
    stays: bool = False,
) -> Factor:
    """Factor F's Hessian; `rough` is its `matrix`, if that is at hand, and is overwritten.

    With `stays`, a large matrix that has no weak direction is factored and kept on its device.
    """
    shape, side = objective.shape, theta.size

    def measure(directions: Array) -> tuple[Array, Array]:
        stacked = directions.reshape(-1, *shape)
        steps, cost = None if after is None else unpack(after, float), objective.cost(len(stacked))
        *product, small = objective.mean(
            _measure, objective.view(theta, float), steps, unpack(stacked, float), cost=cost
        )
        added = extra.times(stacked).reshape(-1, side)
        return pack(Params(*product)).reshape(-1, side) + added, small + added @ directions.T

    if rough is None:
        stays = stays and side >= _WORTH_A_DEVICE
        rough, diagonal = _summed(objective, theta, after, objective.dtype, stays=stays)
    else:
        diagonal = rough.diagonal()
    diagonal = diagonal.reshape(shape).copy()
    # Squares beyond float32's range are lost in part or whole; such columns are measured again.
    faded = _FADED * np.append(objective.columns.spread, 1) ** 2
    lost = ~(
        (diagonal > faded + float(np.finfo(objective.dtype).tiny) ** 0.75) & (diagonal < np.inf)
    )
    diagonal[lost] = 0
    extra, free = _beyond_the_data(objective, diagonal, damping), objective.free
    if theta.ndim == 2 and not objective.penalised:
        # Only differences between classes count, so each column's best-known class stays put.
        free[diagonal.argmax(0), np.arange(shape[1])] = False
    if not isinstance(rough, np.ndarray):
        basis, sound = compute(_whiten_on_device, rough, extra, free, dtype=objective.dtype)
        if sound and not lost.any():
            return Factor(basis, np.zeros((0, *shape)))
        rough = np.array(rough)
    any_lost = lost.any()
    if any_lost:
        rough[lost.ravel()], rough[:, lost.ravel()] = 0, 0
    # For each column as it is stored, its curvature by pairs of classes.
    columns = rough.reshape((objective.logits_per_row, shape[-1]) * 2).diagonal(axis1=1, axis2=3)
    columns = columns + columns[..., -1:] * np.append(objective.columns.shift, 0) ** 2
    rough = extra.added_to(rough)
    if any_lost:
        rough[lost.ravel()], rough[:, lost.ravel()] = 0, 0

    def noise(weak: Array) -> Array:
        # An entry's rounding error enters the logits of all classes, and counts if it parts them.
        by_class = weak.reshape(len(weak), -1, shape[-1])
        stored = np.abs(np.einsum("rkj,klj,rlj->r", by_class, columns, by_class))
        computed = weak**2 @ (_ARITHMETIC**2 * diagonal + faded).ravel()
        # With a penalty the optimum is that of the rows as they are stored, rounding and all.
        rounding = 0 if objective.l2 else rounding_of(objective.rows.dtype) / 2
        return rounding**2 * stored + computed

    found = whiten(rough, objective.dtype, free.ravel(), measure, noise)
    return Factor(*(part.reshape(-1, *shape) for part in _shortest(objective, found)))


def times(objective: Objective, theta: Array, directions: Array) -> Array:
    """F's Hessian at theta times each of a stack of directions."""
    stacked, cost = unpack(directions, objective.dtype), objective.cost(len(directions))
    product = pack(Params(*objective.mean(_times, objective.view(theta), stacked, cost=cost)))
    product[..., :-1] += 2 * objective.l2 * directions[..., :-1]
    product[..., -1] *= objective.fit_intercept
    return product


def _summed(
    objective: Objective, theta: Array, after: Array, dtype: Array, *, stays: bool
) -> tuple[Array, Array]:
    """`matrix`, which may stay on a device, and its diagonal."""
    cost = Cost(theta.size // (4 * objective.logits_per_row) + 1, 2 * theta.size, stays)
    steps = None if after is None else unpack(after, dtype)
    (total,) = objective.rows.sum(_hessian, objective.view(theta, dtype), steps, cost=cost)
    found, diagonal = compute(_divided, total, np.float64(objective.total_weight))
    if not np.isfinite(diagonal := fetch(diagonal)).all():
        objective.require_finite()
    return found, diagonal


def _beyond_the_data(objective: Objective, diagonal: Array, damping: float) -> _Extra:
    penalty = np.zeros(objective.shape)
    penalty[..., :-1] = 2 * objective.ridge
    if damping:
        penalty += damping * np.append(objective.columns.typical(), 0) ** 2
    together = penalty.ndim == 2 and objective.penalised
    return _Extra(penalty, diagonal.mean(0) / objective.classes if together else None)


def _whiten_on_device(rough: Array, extra: _Extra, free: Array, *, dtype: np.dtype) -> Any:
    basis, sound = whiten_if_strong(extra.added_to(rough), dtype, free.ravel())
    return basis.reshape(-1, *free.shape), sound


def _divided(total: Array, by: Array) -> tuple[Array, Array]:
    total /= by
    return total, total.diagonal()


def _solve(basis: Array, gradient: Array) -> Array:
    basis = basis.reshape(len(basis), gradient.size)
    return ((basis @ gradient.ravel()) @ basis).reshape(gradient.shape)


def _mix(basis: Array, mixtures: Array) -> Array:
    return namespace(basis).tensordot(mixtures, basis, 1)


def _variances(basis: Array) -> Array:
    return namespace(basis).einsum("i...,i...->...", basis, basis)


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
    block = fleeing.without(view.read(block), view, after)
    return sums.hessian(block, view.params, view.trace, rough=view.params.coef.dtype == np.float32)


def _measure(block: Block, view: View, after: Params | None, stacked: Params) -> tuple[Array, ...]:
    block = fleeing.without(view.read(block), view, after)
    changes = sums.linear(stacked, block)
    if changes.ndim == 3:  # what moves all classes alike would only add rounding error
        changes = -sums.family(view.params).margins(changes, block.y)
    curvature = sums.curvature(view.params, block, view.trace)
    pushes = sums.family(view.params).residual_change(curvature, changes)
    forces = sums.weighted(pushes, block).reshape(len(changes), -1)
    return *sums.pull_back(pushes, block), project(changes.reshape(forces.shape), forces)

"""F's Hessian, factored: the directions in which it curves, and those in which it is flat."""

from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import qr

from jaxlogreg.data.compiled import ask, compute, within_reach
from jaxlogreg.data.rows import rounding_of
from jaxlogreg.maths.arrays import Array, namespace
from jaxlogreg.objective import budget, hessian
from jaxlogreg.objective.objective import Objective
from jaxlogreg.objective.whitening import Whitening, plus_diagonal, whiten, whiten_if_strong

_LARGE = 256  # parameters; the host factors a smaller matrix as fast as a device
_FADED = 1e-40  # of a column's variance: the curvature of rivals that are ruled out
ARITHMETIC = 16 * float(np.finfo(np.float64).eps)  # the error of a re-measured logit


@dataclass(frozen=True, eq=False)
class Factor:
    """Directions in the shape of theta, stacked: see `Whitening`. The basis may be on a device."""

    basis: Array
    flat: Array
    strong: bool = False  # whether the quick way made it

    def solve(self, gradient: Array) -> Array:
        step = ask(_solve, self.basis, gradient)
        return step if step.flags.writeable else step.copy()

    def probes(self, count: int, rng: np.random.Generator) -> Array:
        """Random directions whose outer products add up to H^-1, on average."""
        return ask(_mix, self.basis, rng.standard_normal((count, len(self.basis))) / count**0.5)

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
        xp = namespace(matrix)
        if self.together is not None:
            matrix = matrix + xp.tile(xp.diag(self.together), (len(self.diagonal),) * 2)
        elif xp is np:
            matrix = matrix.copy()
        return plus_diagonal(matrix, self.diagonal.ravel())


def factor_at(
    objective: Objective,
    theta: Array,
    *,
    after: Array = None,
    matrix: Array = None,
    damping: float = 0.0,
    stays: bool = False,
    hopeful: bool = False,
    as_stored: bool = False,
) -> Factor:
    """Factor F's Hessian. `matrix` is `hessian.matrix`, if that is at hand.

    With `stays`, a large matrix that has no weak direction is factored on its device.
    `hopeful` first tries the quick way, which is in vain if a direction is weak.
    With `as_stored`, as with a penalty, the last bits of X count, and only exact ties are flat.
    """
    made = partial(_Matrix, objective, theta, after, damping, matrix, stays=stays)
    if hopeful and matrix is None and budget.gains_by_float32(objective.rows):
        if strong := made(np.dtype(np.float32)).if_strong():
            return strong
        hopeful = False
    found = made(objective.dtype)
    strong = found.if_strong() if hopeful or not found.on_host else None
    return strong or found.factored(as_stored=as_stored or bool(objective.l2))


class _Matrix:
    """F's Hessian as arithmetic in `dtype` made it, and the way to measure it exactly."""

    def __init__(
        self,
        objective: Objective,
        theta: Array,
        after: Array,
        damping: float,
        data: Array,
        dtype: np.dtype,
        *,
        stays: bool,
    ) -> None:
        self._objective, self._theta, self._after, self._dtype = objective, theta, after, dtype
        if data is None:
            stays = stays and theta.size >= _LARGE
            data, diagonal = hessian.with_diagonal(objective, theta, after, dtype, stays=stays)
        else:
            diagonal = data.diagonal()
        diagonal = diagonal.reshape(theta.shape)
        # Squares beyond float32's range are lost in part or whole; such columns are measured again.
        self._faded = _FADED * objective.variances
        self._kept = (diagonal > self._faded + _least_square(dtype)) & (diagonal < np.inf)
        self._data, self._diagonal = data, np.where(self._kept, diagonal, 0)
        self.on_host = isinstance(data, np.ndarray)
        self._extra = _beyond_the_data(objective, self._diagonal, damping)
        self._free = objective.free
        if theta.ndim == 2 and not objective.penalised:
            # Only differences between classes count, so each column's best-known class stays put.
            self._free[self._diagonal.argmax(0), np.arange(theta.shape[1])] = False

    def if_strong(self) -> Factor | None:
        """The factor, if it needs neither pivoting nor a second look at the rows."""
        if not self._kept.all():
            return None
        basis, sound = compute(_if_strong, self._data, self._extra, self._free, dtype=self._dtype)
        if not sound:
            return None
        if isinstance(basis := within_reach(basis), np.ndarray) and not self._free.all():
            basis = basis[self._free.ravel()]
        return Factor(basis, np.zeros((0, *self._theta.shape)), strong=True)

    def factored(self, *, as_stored: bool) -> Factor:
        objective, shape = self._objective, self._theta.shape
        rough, lost = np.array(self._data), ~self._kept.ravel()
        rough[lost], rough[:, lost] = 0, 0
        # For each column as it is stored, its curvature by pairs of classes.
        by_column = rough.reshape((objective.logits_per_row, shape[-1]) * 2).diagonal(0, 1, 3)
        by_column = by_column + by_column[..., -1:] * np.append(objective.columns.shift, 0) ** 2
        rough = self._extra.added_to(rough)
        rough[lost], rough[:, lost] = 0, 0

        def with_rounding(weak: Array) -> Array:
            # An entry's rounding error enters all classes' logits, and counts if it parts them.
            by_class = weak.reshape(len(weak), -1, shape[-1])
            stored = np.abs(np.einsum("rkj,klj,rlj->r", by_class, by_column, by_class))
            return (rounding_of(objective.rows.dtype) / 2) ** 2 * stored + self._noise(weak)

        noise = self._noise if as_stored else with_rounding
        found = whiten(rough, self._dtype, self._free.ravel(), self._measure, noise)
        if self._theta.any() and (found.bends > self._noise(found.flat)).any():
            found = self._with_only_collinear_flat(rough, found)
        return Factor(*(part.reshape(-1, *shape) for part in _shortest(objective, found)))

    def _with_only_collinear_flat(self, rough: Array, found: Whitening) -> Whitening:
        """Columns are collinear only if they are so on all rows, and not just on those in doubt."""
        collinear = factor_at(self._objective, self._objective.zeros()).flat
        if len(collinear) >= len(found.flat):
            return found
        if self._theta.ndim == 2:  # against the classes that stay put here
            collinear = collinear - (collinear * ~self._free).sum(1, keepdims=True)
        terms = (collinear * np.sqrt(self._objective.variances)).reshape(-1, len(rough))
        free = self._free.ravel().copy()
        free[qr(terms, mode="r", pivoting=True)[1][: len(terms)]] = False  # one for each direction
        found = whiten(rough, self._dtype, free, self._measure, self._noise)
        return found._replace(flat=np.concatenate([collinear.reshape(terms.shape), found.flat]))

    def _measure(self, directions: Array) -> tuple[Array, Array]:
        stacked = directions.reshape(-1, *self._theta.shape)
        product, small = hessian.measure(self._objective, self._theta, self._after, stacked)
        added = self._extra.times(stacked).reshape(directions.shape)
        return product.reshape(directions.shape) + added, small + added @ directions.T

    def _noise(self, weak: Array) -> Array:
        """The curvature that measuring could show in each direction where there is none."""
        return weak**2 @ (ARITHMETIC**2 * self._diagonal + self._faded).ravel()


@cache
def _least_square(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).tiny) ** 0.75


def _beyond_the_data(objective: Objective, diagonal: Array, damping: float) -> _Extra:
    penalty = np.zeros(objective.shape)
    penalty[..., :-1] = 2 * objective.ridge
    if damping:
        penalty += damping * np.append(objective.columns.typical(), 0) ** 2
    together = penalty.ndim == 2 and objective.penalised
    return _Extra(penalty, diagonal.mean(0) / objective.classes if together else None)


def _if_strong(rough: Array, extra: _Extra, free: Array, *, dtype: np.dtype) -> Any:
    basis, sound = whiten_if_strong(extra.added_to(rough), dtype, free.ravel())
    return basis.reshape(-1, *free.shape), sound


def _solve(basis: Array, gradient: Array) -> Array:
    basis = basis.reshape(len(basis), gradient.size)
    return ((basis @ gradient.ravel()) @ basis).reshape(gradient.shape)


def _mix(basis: Array, mixtures: Array) -> Array:
    return namespace(basis).tensordot(mixtures, basis, 1)


def _variances(basis: Array) -> Array:
    return namespace(basis).einsum("i...,i...->...", basis, basis)


def _shortest(objective: Objective, found: Whitening) -> tuple[Array, Array]:
    """Of steps that differ by a flat direction, take the shortest: equal columns share equally."""
    if not len(found.flat):
        return found.basis, found.flat
    spread = np.broadcast_to(np.append(objective.columns.spread, 0), objective.shape).ravel()
    along = np.linalg.lstsq((found.flat * spread).T, (found.basis * spread).T, rcond=None)[0]
    basis = found.basis - along.T @ found.flat
    # All of a constant column's part goes to the intercept; its coefficient is to stay exactly 0.
    reach = np.abs(basis * spread).max(0, initial=0)
    basis[:, (reach < 1e-12) & (spread > 0) & found.flat.any(0)] = 0
    return basis, found.flat

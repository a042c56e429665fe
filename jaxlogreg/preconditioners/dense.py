"""The inverse of a sample's whole Hessian, for all columns or for some."""

from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.maths.arrays import Array, MaybeNone, namespace
from jaxlogreg.maths.backend import cholesky, invert_lower, matmul, plus_diagonal, set_at
from jaxlogreg.objective import hessian
from jaxlogreg.objective.objective import Objective
from jaxlogreg.preconditioners import whitening

_WEAK = 10  # times the shift that Cholesky's method needed; less curvature is unresolved


class Dense(NamedTuple):
    """root^T root is the inverse, on entries of theta that are listed class by class."""

    root: Array
    at: Array  # the theta at which it was made
    diagonal: Array  # the Hessian's, in the shape of theta: 0 outside those entries
    variances: Array  # the inverse's diagonal, likewise
    weak: Any  # whether some direction has too little curvature for the factor to resolve
    deficiency: Any  # about how many have
    entries: Array | None = None  # of theta's last axis; None for all
    # Directions without curvature, which the root leaves out. Only `precise` finds them.
    flat: Array | MaybeNone = None

    def apply(self, objective: Objective, gradient: Array) -> Array:
        part = gradient if self.entries is None else gradient[..., self.entries]
        step = matmul(matmul(self.root, part.ravel()), self.root).reshape(part.shape)
        if self.entries is not None:
            step = set_at(objective.zeros(), (..., self.entries), step)
        return objective.centre(step)

    def covers(self, wanted: Array) -> bool:
        """Whether it has all the entries marked, of theta's last axis."""
        return self.entries is None or bool(wanted[self.entries].sum() == wanted.sum())

    @property
    def condition(self) -> Any:
        """By how much the inverse amplifies relative errors in a gradient, squared."""
        return (self.variances * self.diagonal).sum()


def build(
    sample: Objective,
    theta: Array,
    *,
    floor: Any = None,
    columns: Array | None = None,
    rough: bool = False,
) -> Dense:
    """By Cholesky's method, which has fixed shapes. A `rough` factor is made in float32."""
    entries = None if columns is None else np.append(columns, sample.width)
    matrix = hessian.matrix(sample, theta, floor=floor, columns=columns, rough=rough)
    unit, scale = equilibrated(sample, matrix, entries)
    return factored(
        sample, theta, unit.astype(np.float32 if rough else sample.dtype), scale, entries
    )


def equilibrated(
    sample: Objective, matrix: Array, entries: Array | None = None
) -> tuple[Array, Array]:
    """F's Hessian from the loss's, with a unit diagonal; and the scale, 0 for fixed entries."""
    xp = namespace(matrix)
    matrix, free = _with_penalty(sample, matrix, slice(None) if entries is None else entries)
    diagonal = matrix.diagonal()
    free = free.ravel() & (diagonal > np.finfo(matrix.dtype).tiny) & (diagonal < xp.inf)
    scale = xp.where(free, diagonal, xp.inf) ** -0.5
    matrix *= scale
    matrix *= scale[:, None]
    return plus_diagonal(matrix if xp is np and free.all() else xp.nan_to_num(matrix), ~free), scale


def factored(
    sample: Objective, theta: Array, unit: Array, scale: Array, entries: Array | None
) -> Dense:
    xp, shape = namespace(unit), (*theta.shape[:-1], -1)
    lower, shift = cholesky(unit)
    root = invert_lower(lower)
    squares = xp.einsum("ij,ij->j", root, root) if xp is np else (root * root).sum(0)
    variances = (squares * scale**2).reshape(shape)
    diagonal = (xp.where(scale > 0, scale, xp.inf) ** -2).reshape(shape)
    if entries is not None:
        variances = set_at(sample.zeros(), (..., entries), variances)
        diagonal = set_at(sample.zeros(), (..., entries), diagonal)
    # A free entry without any curvature is as unresolved as a flat direction.
    part = slice(None) if entries is None else entries
    expected = sample.logits_per_row * sample.fitted[part].sum()
    absent = expected - (sample.classes > 2) * sample.smooth[part].sum() - (scale > 0).sum()
    # One step of the power method, from the entry of most variance, finds the weakest direction.
    weakest = matmul(root[:, squares.argmax()], root)
    weak = (_WEAK * shift * (weakest * weakest).sum() > squares.max()) | (absent > 0)
    deficiency = shift * squares.sum() + absent
    return Dense(root * scale, theta, diagonal, variances, weak, deficiency, entries)


def precise(
    sample: Objective,
    theta: Array,
    *,
    floor: Any = None,
    fixed: Array | None = None,
    stored_error: float = 0.0,
) -> Dense:
    """On the host, in float64. Weak directions are measured again, to tell them from flat ones.

    The `fixed` entries are left out. With `stored_error`, a direction is also flat if relative
    errors of that size in X's entries could explain its curvature.
    """
    sample, shape = sample.in_float64(), theta.shape
    matrix = hessian.matrix(sample, theta, floor=floor)
    data = np.nan_to_num(matrix.diagonal().reshape(shape), posinf=0)
    # For each column as it is stored, its curvature by pairs of classes.
    by_column = matrix.reshape((sample.logits_per_row, shape[-1]) * 2).diagonal(0, 1, 3)
    by_column = by_column + by_column[..., -1:] * np.append(sample.columns.shift, 0) ** 2
    matrix, free = _with_penalty(sample, matrix, slice(None), fixed)

    def measure(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stacked = directions.reshape(-1, *shape)
        product, small = map(np.asarray, hessian.measure(sample, theta, floor, stacked))
        common = stacked.mean(1, keepdims=True) * sample.smooth if len(shape) == 2 else 0
        added = np.reshape(2 * sample.l2 * (stacked - common), directions.shape)
        return product.reshape(directions.shape) + added, small + added @ directions.T

    def noise(weak: np.ndarray) -> np.ndarray:
        # An entry's rounding error enters all classes' logits, and counts if it parts them.
        by_class = weak.reshape(len(weak), -1, shape[-1])
        measuring = weak**2 @ (whitening.MEASURING_ERROR**2 * data).ravel()
        if not stored_error:
            return measuring
        stored = np.abs(np.einsum("rkj,klj,rlj->r", by_class, by_column, by_class))
        return measuring + (stored_error / 2) ** 2 * stored

    root, flat = whitening.whiten(np.asarray(matrix), np.ravel(free), measure, noise)
    if fixed is None:
        root = _shortest(root, flat, data)
    variances, diagonal = np.einsum("ij,ij->j", root, root), matrix.diagonal().reshape(shape)
    return Dense(
        root, theta, diagonal * free, variances.reshape(shape), False, len(flat), None, flat
    )


def _with_penalty(
    sample: Objective, matrix: Array, entries: Any, fixed: Array | None = None
) -> tuple[Array, Array]:
    """F's Hessian, and which entries are free to move. The loss's Hessian is overwritten.

    Only differences between K classes count, so in each column without an L1 penalty one class
    stays put: the best known. Steps are centred afterwards, and the penalty is that of such steps.
    """
    xp, classes = namespace(matrix), sample.logits_per_row
    ridge, smooth, free = 2 * sample.l2[entries], sample.smooth[entries], sample.fitted[entries]
    if classes > 1:
        best_known = matrix.diagonal().reshape(classes, -1).argmax(0)
        best_known = best_known if fixed is None else 0 * best_known
        free = free & ~(smooth & (xp.arange(classes)[:, None] == best_known))
        if xp is not np or ridge.any():
            column = xp.arange(len(ridge))
            matrix = matrix.reshape((classes, len(ridge)) * 2)
            common = matrix[:, column, :, column] - (ridge * smooth / classes)[:, None, None]
            matrix = set_at(matrix, np.s_[:, column, :, column], common).reshape(free.size, -1)
    free = free if fixed is None else free & ~fixed
    return plus_diagonal(matrix, xp.tile(ridge, classes)), free


def _shortest(root: np.ndarray, flat: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """Of steps that differ by a flat direction, take the shortest: equal columns share equally."""
    if not len(flat):
        return root
    is_column = np.resize(np.arange(diagonal.shape[-1]) < diagonal.shape[-1] - 1, diagonal.size)
    spread = np.sqrt(diagonal.ravel()) * is_column
    along = np.linalg.lstsq((flat * spread).T, (root * spread).T, rcond=None)[0]
    root = root - along.T @ flat
    # All of a constant column's part goes to the intercept; its coefficient is to stay exactly 0.
    largest = np.abs(root * spread).max(0, initial=0)
    root[:, (largest < 1e-12) & is_column & flat.any(0)] = 0
    return root

"""Parts of the Hessian, for more parameters than a dense factor could hold or repay.

`Diagonal` is the least of them. `Blocks` gives each class a dense block for the columns with the
most curvature, and the diagonal for the others. Classes share one block if more would not pay.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogreg.data import threads
from jaxlogreg.data.compiled import ask, compute, fetch, within_reach
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.maths.arrays import Array, back_project, convert, namespace, project, take_columns
from jaxlogreg.maths.backend import cholesky, invert_lower, plus_diagonal, set_at
from jaxlogreg.maths.gram import gram
from jaxlogreg.maths.sparse import Csr
from jaxlogreg.maths.sums import Block
from jaxlogreg.objective import hessian
from jaxlogreg.objective.objective import Objective, View

ROWS_PER_COLUMN = 8  # that are drawn for a block
_LEAST_CURVATURE = 1e-3  # of the mean, for every row: saturated rows may come back into play
_BATCH_BYTES = 2**31  # for the classes that compiled code works on at once


class Diagonal(NamedTuple):
    inverse: Array

    def apply(self, objective: Objective, gradient: Array) -> Array:
        return objective.centre(gradient * self.inverse)


class Blocks(NamedTuple):
    """(R diag s)^T (R diag s) inverts a class's block. One root R may serve all classes."""

    roots: Array
    scales: Array
    entries: Array | None  # of theta's last axis, that the blocks cover; None for all
    rest: Diagonal | None

    def apply(self, objective: Objective, gradient: Array) -> Array:
        part = gradient if self.entries is None else gradient[..., self.entries]
        scaled = (part.reshape(self.scales.shape) * self.scales).astype(np.float32)
        step = (ask(_solve, self.roots, scaled) * self.scales).reshape(part.shape)
        if self.rest is not None:
            step = set_at(gradient * self.rest.inverse, (..., self.entries), step)
        return objective.centre(step)


def build_diagonal(objective: Objective, theta: Array, *, floor: Any = None) -> Diagonal:
    """From all rows, since a sample would miss most of many sparse columns."""
    xp = objective.xp
    diagonal = hessian.diagonal(objective, theta, floor, _LEAST_CURVATURE) + 2 * objective.l2
    return Diagonal(1 / xp.where(objective.fitted & (diagonal > 0), diagonal, xp.inf))


def build(
    objective: Objective, sample: Objective, theta: Array, *, floor: Any, columns: int, count: int
) -> Blocks:
    """`count` blocks, one or one for each class, of so many columns."""
    xp, rows, width = objective.xp, sample.rows, objective.width
    assert isinstance(rows, ResidentRows)
    entries: Any = slice(None)
    rest, chosen = None, None
    least = xp.zeros((objective.logits_per_row, width + 1))
    if columns < width:
        rest = build_diagonal(objective, theta, floor=floor)
        least = xp.atleast_2d(1 / xp.where(rest.inverse > 0, rest.inverse, xp.inf))
        chosen = xp.sort(xp.argpartition(-least[:, :-1].sum(0), columns)[:columns])
        entries = xp.append(chosen, width)
    spread = objective.columns.spread
    metric = (xp.ones_like(spread) if rows.sparse else spread**-2).astype(sample.dtype)
    cost = sample.cost()._replace(keep_on_device=True)
    curvatures = rows.map(_curvatures, sample.view(theta), floor, metric, cost=cost)
    stored = chosen
    if objective.subset is not None:
        stored = objective.subset if chosen is None else objective.subset[chosen]
    given = _Given(
        stored,
        objective.columns.shift[slice(None) if chosen is None else chosen].astype(sample.dtype),
        xp.where(objective.fitted, 2 * objective.l2, xp.inf)[entries],
        sample.total_weight,
    )
    least = least[:, entries] if count > 1 else least[:, entries].mean(0, keepdims=True)
    roots, scales = compute(
        _blocks, getattr(rows, "placed", rows.block).X, curvatures, least, given
    )
    if xp is np:
        roots, scales = within_reach(roots), fetch(scales)
    return Blocks(roots, scales, None if chosen is None else entries, rest)


class _Given(NamedTuple):
    """What all classes' blocks have in common."""

    columns: Array | None  # of the stored X; None for all
    shift: Array
    ridge: Array  # infinite for an entry that is not fitted
    total_weight: Any


def _curvatures(block: Block, view: View, floor: Any, metric: Array) -> Array:
    """Each row's curvature for each class; and last its squared length."""
    block, xp = view.read(block), namespace(metric)
    lengths = project(hessian.squares(block), metric)[None]
    return xp.concatenate([hessian.row_variances(block, view, floor), lengths]).astype(np.float32)


def _blocks(X: Any, curvatures: Array, least: Array, given: _Given) -> tuple[Array, Array]:
    """A root for each row of `least`, the diagonals on all rows; and scales for each class."""
    xp, (n, _), side = namespace(curvatures), X.shape, len(given.ridge)
    variances, lengths = curvatures[:-1], xp.nan_to_num(curvatures[-1], posinf=0)
    lengths = 1 + lengths / xp.maximum(xp.median(lengths), 1e-30)
    size = min(ROWS_PER_COLUMN * side, n)
    if isinstance(X, Csr):  # its heavy columns, as a dense matrix
        X, given = (
            convert(X[:], given.shift.dtype).toarray(given.columns),
            given._replace(columns=None),
        )

    def block(of_class: tuple[Array, Array]) -> tuple[Array, Array]:
        """From a systematic sample, with chances in proportion to curvature times length."""
        variance, known = of_class
        chance = variance * lengths + np.finfo(np.float32).tiny
        for _ in range(3):
            chance = xp.minimum(chance / chance.sum() * size, 1)
        chance = xp.ones_like(chance) if size == n else chance
        rows = xp.searchsorted(xp.cumsum(chance, dtype=float), xp.arange(size) + 0.5)
        rows = rows[rows < n] if xp is np else rows
        weight = xp.where(rows < n, variance[rows] / chance[rows] / given.total_weight, 0)
        part = X[rows] if given.columns is None else take_columns(X[rows], given.columns)
        part = convert(part, given.shift.dtype)
        part = part - given.shift[None] if xp is not np or given.shift.any() else part
        matrix = gram(part, weight.astype(part.dtype), rough=part.dtype == np.float32)
        drawn = matrix.diagonal().astype(float)
        # Where the rows drawn have missed a column, its diagonal is that of all rows.
        diagonal = xp.where(4 * (drawn + given.ridge) < known, known, drawn + given.ridge)
        scale = xp.where(diagonal > 0, diagonal, xp.inf) ** -0.5
        matrix *= scale.astype(matrix.dtype)
        matrix *= scale.astype(matrix.dtype)[:, None]
        unit = plus_diagonal(matrix, 1 + _SHRINKAGE - matrix.diagonal())
        return invert_lower(cholesky(unit)[0]).astype(np.float32), scale

    totals = variances.sum(1, dtype=float)
    if len(least) < len(variances):
        root, scale = block((variances.mean(0), least[0]))
        return root[None], scale * xp.maximum(totals / totals.mean(), 1e-6)[:, None] ** -0.5
    if xp is not np:
        batch = min(max(_BATCH_BYTES // (12 * (size * side + n)), 1), len(least))
        return jax.lax.map(block, (variances, least), batch_size=batch)
    roots, scales = np.empty((len(least), side, side), np.float32), np.empty(least.shape)

    def fill(classes: Sequence[int]) -> None:
        for k in classes:
            roots[k], scales[k] = block((variances[k], least[k]))

    threads.in_ranges(fill, range(len(least)))
    return roots, scales


_SHRINKAGE = 1e-5  # of a block towards its diagonal, for what its few rows miss


def _solve(roots: Array, gradient: Array) -> Array:
    if len(roots) == 1:
        return back_project(project(roots[0], gradient), roots[0])
    if not isinstance(roots, np.ndarray):
        return jax.vmap(lambda root, g: back_project(project(root, g), root))(roots, gradient)

    def apply(classes: Sequence[int]) -> None:
        for k in classes:
            gradient[k] = roots[k] @ gradient[k] @ roots[k]

    threads.in_ranges(apply, range(len(roots)))
    return gradient

"""Curvature by blocks, for more parameters than a full Hessian could hold.

Each class gets a dense block for the heaviest columns, which are all of them unless X is sparse or
very wide, and a diagonal for the rest. Classes share one block if there is no room for more.

Such a matrix can overstate the curvature many times, so g^T H^-1 g says little by itself. The
descent's own history calibrates it: what F went on to lose from earlier points, against what was
promised there.
"""

from collections.abc import Sequence
from math import inf

import numpy as np
from scipy.linalg import get_lapack_funcs

from jaxlogreg.data import threads
from jaxlogreg.data.host import HostRows
from jaxlogreg.maths import binary, sums
from jaxlogreg.maths.arrays import Array, back_project, convert, entrywise
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective import budget
from jaxlogreg.objective.curvature import SAFETY, Curvature
from jaxlogreg.objective.importance import squared_lengths
from jaxlogreg.objective.objective import Objective, Point, View, pack

_SHRINKAGE = 1e-5  # of a block towards its diagonal, for what its few rows miss
_LEAST_VARIANCE = 1e-3  # of the mean, for every row: a column whose rows are all sure may wake up
_CHANGE = 0.2  # the share of the rows' curvature that must have moved to warrant a refresh
_BLOCK_DOUBT, _DIAGONAL_DOUBT = 100, 1e6  # the most that each is suspected of overstating
_LEAST_HISTORY = 8  # steps before the calibration is believed
_GRADIENT_ERROR = 0.01  # of eps; the errors of many blocks of rows average out


class BlockCurvature(Curvature):
    exact, whole = False, True

    def __init__(self, objective: Objective, rng: np.random.Generator) -> None:
        super().__init__(objective, rng)
        self.drawn = objective.rows.pilot(budget.block_sample_rows(objective), rng)
        self.sample = objective.on(self.drawn.reweighted())
        self._history: list[tuple[float, float]] = []  # F without rounding; the promised decrease
        self._last: Point | None = None

    def solve(self, gradient: Array) -> Array:
        gradient = np.atleast_2d(gradient)
        step = gradient * self._inverse_diagonal
        heavy = (gradient[:, self._heavy] * self._scales).astype(np.float32)

        def apply(classes: Sequence[int]) -> None:
            for k in classes:
                heavy[k] = self._roots[k] @ heavy[k] @ self._roots[k]

        if len(self._roots) == 1:
            heavy = heavy @ self._roots[0].T @ self._roots[0]
        else:
            threads.in_ranges(apply, range(len(heavy)))
        step[:, self._heavy] = heavy * self._scales
        return self.objective.centre(step.reshape(self.objective.shape))

    def gap(self, point: Point) -> float:
        promised = self.newton(point)[1]
        if point is not self._last:
            value = (
                self._history[-1][0] + self.objective.rise(self._last, point) if self._last else 0.0
            )
            self._history.append((value, promised))
            self._last = point
        values, promises = np.array(self._history[len(self._history) // 2 - 1 :]).T
        excess = np.nan_to_num((values - values[-1]) / promises, posinf=0).max()
        return SAFETY * max(float(excess), 1) * float(promises[-2:].max())

    def confirmed_gap(self, point: Point, enough: float, *, of_sample: bool = False) -> float:
        if not (self.objective.l2 or self.objective.l1):  # curvature can then fade away altogether
            self.refresh(point.theta)
        gap = max(self.gap(point), self._gap_by_the_penalty(point))
        return gap if len(self._history) > _LEAST_HISTORY or gap <= 1e-8 * enough else inf

    def keep_up(self, point: Point, gaps: Sequence[float], goal: float, *, of_sample: bool) -> None:
        """Refresh while the rows' curvature is still moving, as often as the steps pay for."""
        if len(gaps) <= self._wait:
            return
        now = self._row_variances(point.theta)
        if (np.abs(now - self._variances) @ self._reach).sum() > _CHANGE * (
            now @ self._reach
        ).sum():
            self.refresh(point.theta)
        else:
            self._wait *= 1.5

    def gradient_noise(self) -> float:
        return (_GRADIENT_ERROR * self.objective.eps) ** 2 * self._amplification

    def _factorise(self, theta: Array) -> None:
        objective = self.objective
        alike = objective.classes > 2 and not theta[..., :-1].any()
        columns, count, self._wait = budget.block_shape(objective, alike=alike)
        ridge = np.append(np.full(objective.rows.width, 2 * objective.l2), 0)
        self._choose_columns(theta, columns, ridge)
        if not self.version or columns < objective.rows.width:
            self._reach = self._row_sizes(theta)
        self._variances = self._row_variances(theta)
        if not np.isfinite(totals := self._variances.sum(1, dtype=float)).all():
            objective.require_finite()
        groups = self._variances if count > 1 else self._variances.mean(0, keepdims=True)
        tickets = self._rng.random(groups.shape[1], np.float32)
        self._roots, self._scales = (
            np.empty((count, columns + 1, columns + 1), np.float32),
            np.empty((count, columns + 1)),
        )

        def invert(classes: Sequence[int]) -> None:
            for k in classes:
                matrix = self._block(groups[k], tickets)
                known = self._diagonal[k] if count > 1 else self._diagonal.mean(0)
                missed = np.flatnonzero(matrix.diagonal() < known / 4)  # by the rows drawn
                matrix[missed, missed] = known[missed]
                self._roots[k], self._scales[k] = _inverse_root(
                    matrix, ridge[self._heavy], objective.fit_intercept
                )

        threads.in_ranges(invert, range(count))
        sizes = np.append(objective.columns.size, 1)[self._heavy]
        self._amplification = float(
            (np.einsum("kij,kij->kj", self._roots, self._roots) * (self._scales * sizes) ** 2).sum()
        )
        if count == 1:
            self._scales = self._scales / np.sqrt(np.maximum(totals / totals.mean(), 1e-6))[:, None]

    def _gap_by_the_penalty(self, point: Point) -> float:
        """The gap if the penalty were all the curvature there is, within reason.

        The blocks may be far above the truth in directions that the descent has not yet tried. An
        L1 penalty counts as the parabola that touches it at a typical coefficient.
        """
        objective, size = self.objective, np.abs(point.theta[..., :-1])
        least = 2 * objective.l2 + (
            objective.l1 * np.count_nonzero(size) / size.sum() if size.any() else 0
        )
        squares, heavy = np.atleast_2d(point.slope)[:, :-1] ** 2 / 2, self._heavy[:-1]
        inside = _BLOCK_DOUBT * self.newton(point)[1]
        if not least:
            return inside
        inside, squares[:, heavy] = min(inside, squares[:, heavy].sum() / least), 0
        inverse = np.minimum(_DIAGONAL_DOUBT * self._inverse_diagonal[..., :-1], 1 / least)
        return inside + float((squares * inverse).sum())

    def _choose_columns(self, theta: Array, columns: int, ridge: Array) -> None:
        objective, width = self.objective, self.objective.rows.width
        self._heavy, self._inverse_diagonal = np.arange(width + 1), np.zeros(width + 1)
        self._diagonal = np.zeros((objective.logits_per_row, columns + 1))
        if columns == width and objective.l2:
            return
        near = objective.on(objective.rows.nearby())
        diagonal = np.atleast_2d(
            pack(Params(*near.mean(_diagonal, near.view(theta), cost=near.cost())))
        )
        if not np.isfinite(weights := diagonal[:, :-1].sum(0)).all():
            objective.require_finite()
        self._heavy = np.append(
            np.sort(np.argpartition(-weights, min(columns, width - 1))[:columns]), width
        )
        self._diagonal = diagonal[:, self._heavy]
        diagonal += ridge
        self._inverse_diagonal = np.divide(1, diagonal, out=diagonal, where=diagonal > 0)

    def _block(self, variances: Array, tickets: Array) -> Array:
        """The Hessian by the heavy columns, from rows drawn in proportion to their variances."""
        heavy, sample = self._heavy[:-1], self.sample
        importance, wanted = (
            variances * self._reach,
            budget.BLOCK_ROWS_PER_COLUMN * len(self._heavy),
        )
        chance = np.minimum(importance * (wanted / importance.sum()), 1)
        chance = np.minimum(chance * (wanted / chance.sum()), 1)
        rows = np.flatnonzero(tickets < chance)
        X = self._sample_rows.block.X
        if len(heavy) == X.shape[1]:
            X = X[rows]
        else:
            X = X[rows][:, heavy] if sample.rows.sparse else X[np.ix_(rows, heavy)]
        X, shift = convert(X, sample.dtype), sample.columns.shift[heavy].astype(sample.dtype)
        weight = (variances[rows] / chance[rows] / sample.total_weight).astype(sample.dtype)
        return binary.hessian(weight, 1, X - shift if shift.any() else X)

    @property
    def _sample_rows(self) -> HostRows:
        assert isinstance(self.sample.rows, HostRows)
        return self.sample.rows

    def _row_sizes(self, theta: Array) -> Array:
        """How much each row's variance counts: a long document outweighs many short ones."""
        sample, tail = self.sample, np.atleast_2d(self._inverse_diagonal)[:, :-1].mean(0)
        metric = (tail if tail.any() else sample.columns.spread**-2).astype(sample.dtype)
        sizes = self._sample_rows.map(
            squared_lengths, sample.view(theta), metric, cost=sample.cost()
        )
        return np.nan_to_num(sizes / np.median(sizes), posinf=0).astype(np.float32) + 1

    def _row_variances(self, theta: Array) -> Array:
        return np.atleast_2d(
            self._sample_rows.map(_variances, self.sample.view(theta), cost=self.sample.cost())
        )


def _inverse_root(matrix: Array, ridge: Array, fit_intercept: bool) -> tuple[Array, Array]:
    """R and s such that (R diag s)^T (R diag s) inverts the matrix, once penalised and shrunk."""
    diagonal = matrix.diagonal().astype(float)
    variance = diagonal - matrix[-1].astype(float) ** 2 / max(diagonal[-1], 1e-300) * fit_intercept
    diagonal += ridge + _SHRINKAGE * np.maximum(variance, 0)
    diagonal[-1] *= fit_intercept
    scale = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
    matrix *= scale.astype(matrix.dtype)
    matrix *= scale.astype(matrix.dtype)[:, None]
    cholesky, invert = get_lapack_funcs(("potrf", "trtri"), [matrix])
    for damping in 10.0 ** np.arange(1, 18) * np.finfo(matrix.dtype).eps:
        np.fill_diagonal(matrix, 1 + damping)
        root, failed = cholesky(matrix.T)
        if not failed:
            break
    return invert(root, overwrite_c=True)[0].T, scale


def _variances(block: Block, view: View) -> Array:
    block = view.read(block)
    curvature = sums.curvature(view.params, block, view.trace)
    return sums.weighted(sums.family(view.params).variances(curvature), block).astype(np.float32)


def _diagonal(block: Block, view: View) -> tuple[Array, Array]:
    variances = _variances(block, view).astype(view.params.coef.dtype)
    variances += (
        _LEAST_VARIANCE * variances.mean() * (1 if block.weight is None else block.weight > 0)
    )
    return back_project(variances, entrywise(lambda x: x * x, view.read(block).X)), variances.sum(
        -1
    )

"""Curvature by blocks, for more parameters than a full Hessian could hold.

Each class gets a dense block for the heaviest columns, which are all of them unless X is sparse or
very wide, and a diagonal for the rest. Classes share one block if there is no room for more.

Such a matrix can overstate the curvature many times, so g^T H^-1 g says little by itself. The
descent's own history calibrates it: what F went on to lose from earlier points, against what was
promised there.
"""

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np

from jaxlogreg.data.compiled import compute, fetch
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, back_project, entrywise, namespace, project
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective import budget
from jaxlogreg.objective.curvature import SAFETY, Curvature
from jaxlogreg.objective.importance import squared_lengths
from jaxlogreg.objective.objective import Objective, Point, View, pack
from jaxlogreg.objective.roots import Recipe, inverse_roots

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
        self._roots: Any = None

    def solve(self, gradient: Array) -> Array:
        gradient = np.atleast_2d(gradient)
        step = self._roots.solve(gradient[:, self._heavy] if self._tail else gradient)
        if self._tail:
            heavy, step = step, gradient * self._inverse_diagonal
            step[:, self._heavy] = heavy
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
        if compute(_moved, now, self._variances, self._reach) > _CHANGE:
            del now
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
        self._variances = self._roots = None  # they can be large
        self._variances = self._row_variances(theta)
        if not np.isfinite(totals := fetch(compute(_totals, self._variances))).all():
            objective.require_finite()
        recipe = Recipe(
            self._heavy[:-1] if self._tail else None,
            objective.columns.shift[self._heavy[:-1]].astype(objective.dtype),
            ridge[self._heavy],
            self._reach,
            np.float64(self.sample.total_weight),
            np.float64(objective.fit_intercept),
        )
        known = self._diagonal if count > 1 else self._diagonal.mean(0, keepdims=True)
        X = self._sample_rows.block.X
        self._roots = inverse_roots(X, self._variances, known, recipe, self._rng)
        sizes = np.append(objective.columns.size, 1)[self._heavy]
        self._amplification = float((self._roots.variances() * sizes**2).sum())
        if count == 1:
            shares = np.maximum(totals / totals.mean(), 1e-6)[:, None]
            self._roots = self._roots._replace(scales=self._roots.scales / np.sqrt(shares))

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

    @property
    def _tail(self) -> bool:
        """Whether there are columns outside the blocks."""
        return len(self._heavy) <= self.objective.rows.width

    @property
    def _sample_rows(self) -> ResidentRows:
        assert isinstance(self.sample.rows, ResidentRows)
        return self.sample.rows

    def _row_sizes(self, theta: Array) -> Array:
        """How much each row's variance counts: a long document outweighs many short ones."""
        sample, tail = self.sample, np.atleast_2d(self._inverse_diagonal)[:, :-1].mean(0)
        metric = (tail if tail.any() else sample.columns.spread**-2).astype(sample.dtype)
        cost = sample.cost()._replace(stays=True)
        return compute(
            _relative, self._sample_rows.map(squared_lengths, sample.view(theta), metric, cost=cost)
        )

    def _row_variances(self, theta: Array) -> Array:
        cost = self.sample.cost()._replace(stays=True)
        return self._sample_rows.map(_variances, self.sample.view(theta), cost=cost)


def _relative(sizes: Array) -> Array:
    xp = namespace(sizes)
    return xp.nan_to_num(sizes / xp.median(sizes), posinf=0).astype(np.float32) + 1


def _moved(now: Array, before: Array, reach: Array) -> Array:
    return project(abs(now - before), reach).sum() / project(now, reach).sum()


def _totals(variances: Array) -> Array:
    return variances.sum(1, dtype=float)


def _variances(block: Block, view: View) -> Array:
    block = view.read(block)
    curvature = sums.curvature(view.params, block, view.trace)
    variances = sums.weighted(sums.family(view.params).variances(curvature), block)
    return variances.astype(np.float32).reshape(-1, len(block.y))


def _diagonal(block: Block, view: View) -> tuple[Array, Array]:
    variances = _variances(block, view).astype(view.params.coef.dtype)
    variances += (
        _LEAST_VARIANCE * variances.mean() * (1 if block.weight is None else block.weight > 0)
    )
    return back_project(variances, entrywise(lambda x: x * x, view.read(block).X)), variances.sum(
        -1
    )

"""A matrix that stands for the Hessian where there are too many parameters for that.

Each class gets a dense block for the heaviest columns, which are all of them unless X is sparse or
very wide, and a diagonal for the rest. Classes share one block if more would not fit or not pay.
Sparse rows that are far longer than the others are kept apart: see `stiff`.
"""

import numpy as np

from jaxlogreg.data.compiled import ask, compute
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import rounding_of
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, namespace, project
from jaxlogreg.maths.sums import Block
from jaxlogreg.objective import budget, hessian, stiff
from jaxlogreg.objective.importance import squared_lengths
from jaxlogreg.objective.objective import Objective, View
from jaxlogreg.objective.roots import Recipe, inverse_roots

_LEAST_VARIANCE = 1e-3  # of the mean, for every row: a column whose rows are all sure may wake up
_SIEVES = 6  # each keeps all of a direction that only slack holds up, and half of one held as much


class Approximation:
    def __init__(
        self,
        objective: Objective,
        sample: Objective,
        theta: Array,
        sizes: Array,
        rng: np.random.Generator,
        blocks: budget.Blocks,
        *,
        whole: bool,
    ) -> None:
        """`sizes` are the sample's `row_sizes`; a `whole` sample is all the rows, in order."""
        self._objective, self._sample = objective, sample
        columns, count, _ = blocks
        self._variances, self._reach = _row_variances(sample, theta), compute(_relative, sizes)
        apart = (
            stiff.choose(objective, sizes, self._variances)
            if whole and 0 < columns < objective.rows.width and not alike(objective, theta)
            else []
        )
        rest = objective.on(objective.rows.host_view())
        if len(apart):
            weight = (
                np.ones(rest.rows.n) if (own := _rows(rest).block.weight) is None else own.copy()
            )
            kept = np.ones(rest.rows.n, bool)
            weight[apart], kept[apart] = 0, False
            self._reach, self._variances = compute(_only, self._reach, self._variances, kept)
            rest.rows = _rows(rest).reweighted(weight)
        if not np.isfinite(totals := ask(_totals, self._variances)).all():
            objective.require_finite()
        ridge = np.append(np.full(objective.rows.width, 2 * objective.l2), 0)
        known = self._choose_columns(rest, theta, columns, ridge)
        recipe = Recipe(
            self.heavy[:-1] if self._tail else None,
            objective.columns.shift[self.heavy[:-1]].astype(objective.dtype),
            ridge[self.heavy],
            self._reach,
            np.float64(sample.total_weight),
            np.float64(objective.fit_intercept),
        )
        known = known if count > 1 else known.mean(0, keepdims=True)
        self._roots = inverse_roots(_rows(sample).block.X, self._variances, known, recipe, rng)
        magnitudes = np.append(objective.columns.size, 1)[self.heavy]
        self.amplification = float((self._roots.variances() * magnitudes**2).sum())
        if count == 1:
            self._roots = self._roots.times(np.maximum(totals / totals.mean(), 1e-6)[:, None])
        self._stiff = None
        if len(apart):
            self._apart = _rows(sample).take(apart)
            self._stiff = stiff.StiffRows(
                self._apart.X, self.heavy, self._roots, self.inverse_diagonal
            )
            self.follow(theta)

    def solve(self, gradient: Array) -> Array:
        """The inverse times one gradient for each class."""
        return self._stiff.solve(gradient, self._solve) if self._stiff else self._solve(gradient)

    def follow(self, theta: Array) -> None:
        """Keep up with the rows that are held apart, which is cheap enough for every step."""
        if self._stiff:
            view = self._sample.view(theta, float)
            curvature = sums.curvature(view.params, view.read(self._apart), view.trace)
            weight = sums.weighted(np.ones(len(self._apart.y)), self._apart)
            self._stiff.follow(curvature, weight / self._sample.total_weight)

    def change(self, theta: Array) -> float:
        """The share of the rows' curvature that has moved."""
        now = _row_variances(self._sample, theta)
        return float(compute(_moved, now, self._variances, self._reach))

    def hidden_gap(self, slope: Array, least: float) -> float:
        """The gap along the directions in which the blocks hold little but their slack.

        There the truth may be as low as the penalty's curvature, `least`, or the data's rounding.
        """
        roots, weak = self._roots, slope[:, self.heavy]
        floor = least + rounding_of(np.dtype(np.float32)) ** 2 * roots.scales**-2
        if (roots.slack <= 10 * floor).all():
            return 0.0
        for _ in range(_SIEVES):
            weak = roots.slack * roots.solve(weak)
        return float((weak**2 / floor).sum() / 2)

    @property
    def _tail(self) -> bool:
        """Whether there are columns outside the blocks."""
        return len(self.heavy) <= self._objective.rows.width

    def _solve(self, gradient: Array) -> Array:
        if not self._tail:
            return self._roots.solve(gradient)
        step = gradient * self.inverse_diagonal
        step[:, self.heavy] = self._roots.solve(gradient[:, self.heavy])
        return step

    def _choose_columns(self, rows: Objective, theta: Array, columns: int, ridge: Array) -> Array:
        """Set the heavy columns and the diagonal of the others; returns that of the heavy ones."""
        width = rows.rows.width
        self.heavy, self.inverse_diagonal = np.arange(width + 1), np.zeros(width + 1)
        if columns == width and rows.l2:
            return np.zeros((rows.logits_per_row, width + 1))
        found = hessian.diagonal(rows, theta, _LEAST_VARIANCE)
        if not np.isfinite(weights := found[:, :-1].sum(0)).all():
            rows.require_finite()
        heaviest = np.argpartition(-weights, min(columns, width - 1))[:columns]
        self.heavy = np.append(np.sort(heaviest), width)
        known = found[:, self.heavy]
        found += ridge
        self.inverse_diagonal = np.divide(1, found, out=found, where=found > 0)
        return known


def alike(objective: Objective, theta: Array) -> bool:
    """Whether K classes still have the same curvature, but for its size."""
    return objective.classes > 2 and not theta[..., :-1].any()


def row_sizes(sample: Objective) -> Array:
    """Each row's squared length, by which its variance counts."""
    spread = sample.columns.spread
    metric = (np.ones_like(spread) if sample.rows.sparse else spread**-2).astype(sample.dtype)
    cost = sample.cost()._replace(stays=True)
    return _rows(sample).map(squared_lengths, sample.view(sample.zeros()), metric, cost=cost)


def _rows(sample: Objective) -> ResidentRows:
    assert isinstance(sample.rows, ResidentRows)
    return sample.rows


def _row_variances(sample: Objective, theta: Array) -> Array:
    cost = sample.cost()._replace(stays=True)
    return _rows(sample).map(_variances, sample.view(theta), cost=cost)


def _variances(block: Block, view: View) -> Array:
    return hessian.row_variances(block, view).astype(np.float32)


def _relative(sizes: Array) -> Array:
    xp = namespace(sizes)
    return xp.nan_to_num((sizes / xp.median(sizes)).astype(np.float32), posinf=0) + 1


def _only(reach: Array, variances: Array, kept: Array) -> tuple[Array, Array]:
    return namespace(reach).where(kept, reach, 0), namespace(reach).where(kept, variances, 0)


def _moved(now: Array, before: Array, reach: Array) -> Array:
    return project(abs(now - before), reach).sum() / project(now, reach).sum()


def _totals(variances: Array) -> Array:
    return variances.sum(1, dtype=float)

"""The curvature that every solver shares: the Hessian of a sample, factored.

It preconditions the default solver, and turns any solver's gradient g into an estimate of the gap,
F - F* = g^T H^-1 g / 2. A poor sample may cost time but never the answer: `confirmed_gap` looks for
each way in which the sample could overstate the curvature, and so understate the gap.
"""

import numpy as np

from jaxlogreg.data.sampling import Sample
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, namespace
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective import budget, hessian, importance
from jaxlogreg.objective.objective import Objective, Point, View, unpack

# The gap is claimed to be at most this many times its estimate. It covers the sample's error, and
# what the curvature loses on the way to the optimum while no row flees.
SAFETY = 3
_STALE = 0.25  # the change in a logit from which a row's curvature is no longer taken as known
_ROUNDS = 8  # of rows hiding behind rows that flee
# The leverage at which one row's luck in the draw decides a direction's curvature. A draw by
# importance takes the rows that matter for certain, and evens out the leverage of the rest.
_GAMBLE_UNIFORM, _GAMBLE_BY_IMPORTANCE = 0.25, 0.7


class Curvature:
    def __init__(self, objective: Objective, pilot: Sample, rng: np.random.Generator) -> None:
        self.objective, self._rng = objective, rng
        self.drawn = pilot  # the latest sample, kept when all rows take over
        self.factor: hessian.Factor | None = None
        self._at: Array = None  # where the factor is that of the present sample
        self._known_flat = 0  # how many flat directions all rows are known to have
        self._use(pilot)

    def refresh(self, theta: Array) -> None:
        if self._at is not theta:
            self.factor, self._at = hessian.factor(self.sample, theta), theta

    def solve(self, gradient: Array) -> Array:
        assert self.factor is not None
        return self.objective.centred(self.factor.solve(gradient))

    def gap(self, point: Point) -> float:
        """A quick estimate of F - F*, from the factor as it stands."""
        if self.factor is None:
            self.refresh(point.theta)
        return SAFETY * float(np.vdot(point.gradient, self.solve(point.gradient))) / 2

    def confirmed_gap(self, point: Point, enough: float, *, of_sample: bool = False) -> float:
        """An estimate of F - F* that can be relied on, if it is at most `enough`."""
        while True:
            if self.stale(point.theta):
                self.refresh(point.theta)
            gap = self.gap(point)
            if gap > enough:
                return gap
            if of_sample or self.representative():
                return max(gap, self._gap_behind_fleeing_rows(point, enough))
            self.resample(point)
            self.refresh(point.theta)

    def stale(self, theta: Array) -> bool:
        """Whether some row's curvature at theta may be far from that in the factor."""
        if self._at is None or self._at is theta:
            return self._at is None
        moved = unpack(theta - self._at, self.sample.dtype)
        return bool(
            self.sample.mean(_moved, self.sample.view(theta), moved, cost=self.sample.cost())[0]
        )

    def representative(self) -> bool:
        """Whether the sample sees every direction, and sees none through a few lucky rows."""
        if self.whole:
            return True
        assert self.factor is not None
        if len(self.factor.flat) > self._known_flat:
            return False
        limit = _GAMBLE_BY_IMPORTANCE if self.by_importance else _GAMBLE_UNIFORM
        chance = self.drawn.chance
        return (
            importance.largest_gamble(self.sample, chance, self._at, self.factor, self._rng) < limit
        )

    def enlarge(self, point: Point) -> None:
        """Go from the pilot to a sample of full size; the factor stays, as a preconditioner."""
        size = budget.sample_rows(self.objective)
        if self.factor is None:
            self.refresh(point.theta)
        if budget.takes_all(self.objective, size):
            self._use(None)
        elif self.representative() and not self._misses_a_column():
            self._use(self.objective.rows.pilot(size, self._rng))
        else:
            self.resample(point)

    def resample(self, point: Point) -> None:
        """Draw by importance, at the cost of a pass; more rows each time, up to all of them."""
        assert self.factor is not None
        size = (
            2 * len(self.drawn.chance) if self.by_importance else budget.sample_rows(self.objective)
        )
        if budget.takes_all(self.objective, size):
            self._use(None)
            return
        sample, complete = importance.draw(
            self.objective, point.theta, point.value, self.factor, size, self._rng
        )
        self._known_flat = len(self.factor.flat) if complete else 0
        self._use(sample)
        self.by_importance = True

    def gradient_noise(self) -> float:
        """The gap that the rounding errors of a gradient would seem to show."""
        assert self.factor is not None
        if self._amplification[0] is not self.factor:
            variances = np.einsum("i...,i...->...", self.factor.basis, self.factor.basis)
            squares = np.append(self.objective.columns.size, 1) ** 2
            self._amplification = self.factor, float((variances * squares).sum())
        return float(np.finfo(self.objective.dtype).eps) ** 2 * self._amplification[1]

    _amplification: tuple[hessian.Factor | None, float] = None, 0.0

    def _use(self, sample: Sample | None) -> None:
        """Take the curvature from a sample, or with None from all rows, where they lie."""
        self.drawn = sample or self.drawn
        self.whole, self.by_importance, self._at = not sample or sample.chance is None, False, None
        self.sample = self.objective.on(
            sample.reweighted() if sample else self.objective.rows.nearby()
        )

    def _misses_a_column(self) -> bool:
        """With a penalty no direction is flat, but those the pilot never saw have little else."""
        assert self.factor is not None
        coef = self.factor.basis[..., :-1]
        return bool(
            (
                2 * self.objective.l2 * np.einsum("i...,i...->...", coef, coef) > _GAMBLE_UNIFORM
            ).any()
        )

    def _gap_behind_fleeing_rows(self, point: Point, enough: float) -> float:
        """The gap, by the curvature of the rows that stay.

        One far-out row can hold nearly all of a direction's curvature and almost none of the loss.
        Then steps look tiny until it has gone, though the other rows have far to go.
        """
        sample, step = self.sample, self.solve(point.gradient)
        steps, fled, gap = -step[None], 0.0, 0.0
        for _ in range(_ROUNDS):
            view, after = sample.view(point.theta), unpack(steps, sample.dtype)
            count, loss = sample.mean(_fled, view, after, cost=sample.cost(len(steps)))
            if count <= fled:
                return gap
            step = hessian.factor(sample, point.theta, steps).solve(point.gradient)
            gap = float(2 * loss + SAFETY * np.vdot(point.gradient, step) / 2)
            if gap > enough:
                return gap
            steps, fled = np.concatenate([steps, -step[None]]), count
        return np.inf


def _moved(block: Block, view: View, change: Params) -> tuple[Array]:
    block = view.read(block)
    changes = sums.linear(change, block)
    return (
        sums.weighted(
            (namespace(changes).abs(changes) > _STALE).astype(changes.dtype), block
        ).sum(),
    )


def _fled(block: Block, view: View, steps: Params) -> tuple[Array, Array]:
    """The weight of the rows that flee and still have loss, and the loss that they take along."""
    block, family = view.read(block), sums.family(view.params)
    residuals = family.loss_and_residual(sums.logits(view.params, block), block.y)[1]
    fleeing = hessian.fleeing(block, view, steps).astype(residuals.dtype)
    # A rival's probability is, near enough, what the row gains when that rival is ruled out.
    gains = sums.weighted(
        fleeing * namespace(residuals).abs(residuals).reshape(fleeing.shape), block
    )
    return (gains > 0).sum(), gains.sum()

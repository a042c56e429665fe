"""An upper bound on F - F*, from a feasible point of the dual problem. docs/maths.md derives it.

Give each row probabilities a_i in place of the model's p_i, and let t be the gradient of the loss
with them. Then

    F - F*  <=  sum_i s_i KL(a_i || p_i)  +  sum_j (penalty_j(w_j) + penalty_j^*(-t_j) + w_j t_j).

The second sum vanishes where -t is the penalty's own gradient, and a column without a penalty needs
t_j = 0. A Newton step v brings that about if a sample's rows move by c_i (u_i . v) / chance_i,
where c_i is the curvature from which its Hessian was made. A poor sample or factor can only make
the bound large: the moves are kept feasible, and what they leave of t is measured.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxlogreg.maths import binary, softmax, sums
from jaxlogreg.maths.arrays import Array, entrywise, namespace
from jaxlogreg.maths.backend import select, while_loop
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective.objective import Objective, Point, View, dot, pack, unpack

# The bound takes a remainder for rounding error if it is at most this many times eps, of the sum of
# its terms' sizes. In float64, eps counts as _LEAST_EPS.
_ROUNDING, _LEAST_EPS = 16, 2.0**-44
_NOISE = 2  # a gradient's error, in eps of the sum of its terms' sizes
_SURE = 0.02  # of a probability: rounding errors below this cannot hide a move of all of it
_REFINEMENTS = 4


class Factor(Protocol):
    """The inverse of a sample's Hessian, on some or all entries of theta."""

    @property
    def at(self) -> Array:
        """The theta at which it was made."""

    @property
    def variances(self) -> Array:
        """Its diagonal, in the shape of theta: 0 outside those entries."""

    @property
    def diagonal(self) -> Array:
        """The Hessian's, likewise."""

    def apply(self, objective: Objective, gradient: Array) -> Array: ...


class Bound(NamedTuple):
    gap: Any  # F - F* is at most this, which includes the allowance
    allowance: Any  # for rounding errors
    least: Any  # what the gap would be if the moves left no remainder
    interior: Any  # whether no move had to be cut short, which shows that an optimum exists
    resolved: Any  # whether rounding errors are too small to have hidden such a move
    reads: Any  # of the sample


NONE = Bound(
    np.float64(np.inf), np.float64(0), np.float64(np.inf), np.False_, np.False_, np.int32(0)
)


def bound(
    objective: Objective, sample: Objective, factor: Factor, point: Point, goal: Any
) -> Bound:
    """The bound at `point`, by a `factor` made on `sample`. It is refined if it misses the goal."""
    xp, theta, view = objective.xp, point.theta, sample.view(point.theta)
    variances = factor.variances
    covered = xp.atleast_2d(variances).any(0) & objective.smooth
    pinned, outside = (variances == 0) & covered, (variances == 0) & ~covered
    # Times the allowance, this is about the square of what rounding adds to a row's move.
    sensitivity = (variances * objective.sizes**2).sum()
    sensitivity *= (objective.rows.n / sample.rows.n) ** 2

    def refine(state: tuple[Array, Array, Any, Bound]) -> tuple[Array, Array, Any, Bound]:
        step, remainder, _, last = state
        # No refinement removes what moves cut short have left. Under L2 only the intercept's part
        # must go, and a step in the intercept alone hardly touches those rows.
        alone = (
            (last.reads > 1) & ~last.interior & (theta.ndim == 1) & (objective.l2[:-1] > 0).all()
        )
        by_intercept = remainder / xp.where(objective.unpenalised, factor.diagonal, xp.inf)
        step = step - select(alone, by_intercept, factor.apply(objective, remainder))
        given = view, unpack(factor.at, sample.dtype), unpack(step, sample.dtype)
        divergence, cut, *parts = sample.mean(_move, *given, cost=sample.cost(3))
        moved, sizes = pack(Params(*parts[:2])), pack(Params(*parts[2:]))
        gradient = (point.gradient + moved) * objective.fitted
        remainder = objective.subgradient(theta, gradient + 2 * objective.l2 * step)
        noise = _NOISE * objective.eps * sizes
        # Outside the factor, no curvature shows what an excused remainder could hide.
        limit = xp.where(outside, noise, rounding(objective) * sizes)
        if theta.ndim == 2:  # the class that the factor holds still gets all the others' errors
            limit = xp.where(pinned, limit.sum(0), limit)
        # An L2 penalty pays in full for the remainder outside the factor. So it does in float32
        # if a move was cut short, for then the factor may overstate the curvature.
        paid = (objective.l2 > 0) & (outside | ((cut > 0) & (objective.dtype == np.float32)))
        excused = xp.where(paid, 0, xp.clip(remainder, -limit, limit))
        curvature = xp.maximum(factor.diagonal, sizes**2 / xp.maximum(sizes[..., -1].mean(), 1e-30))
        # A stale factor overstates the curvature by about as much as it underrates the divergence.
        stale = 2 * divergence / abs(dot(moved, step)) * sample.rows.n / objective.rows.n
        allowance = abs(dot(excused, factor.apply(objective, excused)))
        allowance = select((stale > 1) & (stale < xp.inf), stale, 1) * allowance
        allowance += dot(noise**2, variances)
        allowance += objective.eps**2 * dot(theta**2, curvature)
        gradient += xp.where(paid, xp.copysign(noise, gradient), -excused)
        gap = penalty_gap(objective, point, gradient, divergence)
        gap = (xp.sqrt(gap) + xp.sqrt(allowance)) ** 2
        settled = ((remainder == excused) | outside).all()
        signs = cut == 0, allowance * sensitivity < _SURE**2
        found = Bound(
            xp.fmin(gap, xp.inf), allowance, divergence + allowance, *signs, last.reads + 1
        )
        return step, remainder, settled | ~(found.least <= goal), found

    def unsettled(state: tuple[Array, Array, Any, Bound]) -> Any:
        *_, settled, found = state
        return ~settled & ~(found.gap <= goal) & (found.reads < _REFINEMENTS)

    first = 0 * theta, objective.subgradient(theta, point.gradient), np.False_, NONE
    return while_loop(unsettled, refine, first)[-1]


def rounding(objective: Objective) -> float:
    """The relative size below which a sum counts as zero."""
    return _ROUNDING * max(objective.eps, _LEAST_EPS)


def penalty_gap(objective: Objective, point: Point, gradient: Array, rest: Any = 0.0) -> Any:
    """`rest` plus the penalty's part of the bound, given t plus the L2 penalty's gradient.

    Without L2 a column needs |t_j| <= l1_j. Moving every a_i a share tau of the way to its label
    shrinks t by that share, and since the dual is concave it costs at most tau * F.
    """
    xp, theta, l1, l2 = objective.xp, point.theta, objective.l1, objective.l2
    strict = objective.fitted & (l2 == 0)
    if l1 is None:
        weights = xp.where(l2 > 0, 1 / xp.where(l2 > 0, 4 * l2, 1), 0)
        gap = rest + dot(gradient * weights, gradient)
        return xp.where((strict & (gradient != 0)).any(), xp.inf, gap)[()]
    l1_subgradient = xp.clip(2 * l2 * theta - gradient, -l1, l1)
    excess = gradient + l1_subgradient
    terms = xp.where(strict, theta * excess, excess * excess / xp.where(l2 > 0, 4 * l2, xp.inf))
    gap = rest + (l1 * abs(theta) - l1_subgradient * theta + terms).sum()
    tau = xp.where(strict & (excess != 0), abs(excess) / (l1 + abs(excess)), 0).max()
    return xp.where(tau < 1, abs(gap) + tau * point.value, xp.inf)[()]


def penalty_estimate(objective: Objective, point: Point) -> Any:
    """What the bound without a Hessian will be, but for the unpenalised entries' small part."""
    return penalty_gap(objective, point, point.gradient * ~objective.unpenalised)


def relative(gap: Any, value: Any) -> Any:
    """From a bound on F - F* to one on (F - F*) / F*."""
    xp = namespace(np.float64(value) if isinstance(value, float) else value)
    return xp.where(gap < value, gap / (value - gap), xp.inf)[()]


def _move(block: Block, view: View, at: Params, step: Params) -> tuple[Array, ...]:
    """The sample's divergence, the moves cut short, their gradient, and the size of its terms.

    No probability may change by more than half of itself. Up to there a change of x times p has a
    divergence of at most p x^2 (1 + |x| / 2) / 2.
    """
    block, family = view.read(block), sums.family(view.params)
    logits, then = sums.logits(view.params, block), sums.logits(at, block)
    xp, chance = namespace(logits), 1 if block.chance is None else block.chance
    change = sums.linear(step, block)
    wanted = family.residual_change(family.curvature(then, block.y), change)
    if logits.ndim == 1:
        room = chance * binary.curvature(logits, block.y)
        move = xp.clip(wanted, -room / 2, room / 2)
        cut = move != wanted
    else:
        room = chance * softmax.probabilities(logits)
        likeliest = xp.arange(len(logits))[:, None] == logits.argmax(0)[None]
        move = xp.where(likeliest, 0, xp.clip(wanted, -room / 2, room / 2))
        cut = (move != wanted) & ~likeliest
        move -= likeliest * move.sum(0, keepdims=True)
    share = abs(move) / xp.maximum(room, np.finfo(room.dtype).tiny)
    divergences = xp.where(share < 0.51, abs(move) * share * (0.5 + share / 4), 1e30)
    sizes = abs(family.loss_and_residual(logits, block.y)[1])
    if block.y.ndim == logits.ndim:  # p - y can vanish at a fractional label, but not its rounding
        sizes += (block.y * (1 - block.y)).T
    return (
        sums.weighted(divergences, block).sum(),
        sums.weighted(cut.astype(room.dtype), block).sum(),
        *sums.pull_back(move, block),
        *sums.pull_back(sizes, block._replace(X=entrywise(abs, block.X))),
    )

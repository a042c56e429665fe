"""A sample's Hessian with an L1 penalty: Newton's method on the signed active set.

The step minimises the quadratic model plus the penalty. With the signs fixed that is a linear
system. Entries leave the set when a step takes them to zero, and enter by their gradient.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.backend import matmul, plus_diagonal, solve_within, while_loop
from jaxlogreg.objective import hessian
from jaxlogreg.objective.objective import Objective, Point
from jaxlogreg.preconditioners import dense

_HALVINGS = 8  # of a step that crosses zero, which are tried beside the step to the first crossing
_MOST_SOLVES = 100  # for one step, which is then a shorter one
_NEARLY = 0.01  # of the decrease so far: a solve that gains less ends the search


class _Search(NamedTuple):
    x: Array
    gradient: Array  # of the quadratic part
    signs: Array  # 0 for an entry that is held at zero, or has no penalty
    solved: Any  # whether x is the minimum for these signs
    decrease: Any
    count: Any


class Lasso(NamedTuple):
    unit: Array  # F's Hessian, scaled to a unit diagonal
    scale: Array
    at: Array
    factors: dict[bytes, Any]  # see `solve_within`

    def minimise(self, objective: Objective, point: Point) -> Array:
        """The step to the minimum of the model."""
        assert objective.l1 is not None
        xp, unit, scale, shape = objective.xp, self.unit, self.scale, point.theta.shape
        penalty = xp.broadcast_to(objective.l1, shape).ravel() * scale
        start = xp.where(scale > 0, point.theta.ravel() / xp.where(scale > 0, scale, 1), 0)
        # Rounding can leave the matrix indefinite, and the model would then have no minimum.
        damping = len(unit) * xp.finfo(unit.dtype).eps
        always = (penalty == 0) & (scale > 0)

        def candidates(search: _Search) -> Array:
            excess = xp.where(search.signs == 0, abs(search.gradient) - penalty * (1 + 1e-10), 0)
            return xp.where(penalty > 0, xp.maximum(excess, 0), 0)

        def running(search: _Search) -> Any:
            return (~search.solved | candidates(search).any()) & (search.count < _MOST_SOLVES)

        def solve(search: _Search) -> _Search:
            x, gradient, signs = search.x, search.gradient, search.signs
            # The set at most doubles, or it would soon have more entries than there are rows.
            excess, room = candidates(search), xp.count_nonzero(signs) + 10
            least = xp.sort(excess)[xp.maximum(len(x) - 1 - room, 0)] * (room < len(x))
            may_enter = search.solved | (search.count == 0)
            signs = xp.where(may_enter & (excess > least), -xp.sign(gradient), signs)
            pull = gradient + penalty * signs
            step = -solve_within(unit, always | (signs != 0), pull, self.factors)
            crossings = xp.where(step * signs < 0, -x / xp.where(step == 0, 1, step), xp.inf)
            lengths = xp.append(xp.minimum(crossings.min(), 1), 0.5 ** xp.arange(_HALVINGS))[
                :, None
            ]
            moves = xp.where(crossings <= lengths, -x, lengths * step)
            changes = matmul(moves, unit) + damping * moves
            gains = -((pull + changes / 2) * moves).sum(1)
            best = gains.argmax()
            solved = (crossings.min() > 1) | (
                (gains[best] > 0) & (gains[best] < _NEARLY * search.decrease) & (best == 1)
            )
            signs = xp.where(crossings <= lengths[best], 0, signs)
            count = xp.where(solved & ~(gains[best] > 0), _MOST_SOLVES, search.count + 1)
            decrease = search.decrease + gains[best]
            return _Search(
                x + moves[best], gradient + changes[best], signs, solved, decrease, count
            )

        gradient, signs = point.gradient.ravel() * scale, xp.sign(start) * (penalty > 0)
        first = _Search(start, gradient, signs, np.False_, np.float64(0), np.int32(0))
        end = while_loop(running, solve, first).x.reshape(shape)
        # An entry that reaches zero must do so exactly. One without curvature has only its penalty.
        cleared = (end == 0) & (objective.l1 > 0)
        step = (end - start.reshape(shape)) * scale.reshape(shape)
        return objective.centre(xp.where(cleared, -point.theta, step))

    def on_support(self, sample: Objective, theta: Array) -> dense.Dense:
        """The inverse on the entries that are not held at zero."""
        active = ((theta != 0) | (sample.l1 == 0)).ravel()
        unit = plus_diagonal(self.unit * active * active[:, None], ~active)
        factor = dense.factored(sample, self.at, unit, self.scale * active, None)
        return factor._replace(weak=factor.deficiency > (~active).sum() + 0.1)


def build(sample: Objective, theta: Array, *, floor: Any = None) -> Lasso:
    """In the widest float there is, since nothing makes up for errors in this matrix."""
    wide = sample.in_float64() if sample.xp is np else sample
    return Lasso(*dense.equilibrated(sample, hessian.matrix(wide, theta, floor=floor)), theta, {})

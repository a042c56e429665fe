"""First-order methods on all rows at once: gradient descent, and optax's optimizers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.data.compiled import own_mode, run
from jaxlogreg.maths.arrays import Array, namespace
from jaxlogreg.maths.sums import Params
from jaxlogreg.objective.objective import Objective, Point, pack
from jaxlogreg.solvers import scaling, schedule
from jaxlogreg.solvers.method import Settings
from jaxlogreg.solvers.rules import Plain, settled_state, with_gradient

_GROWTH = 1.05  # of the rate after each good step: the curvature falls as the fit improves
_HALVINGS = 200
_TABLE_ROWS, _TABLE_ENTRIES = 32, 2**16  # room for a whole line search, where that is small


class FirstOrder:
    """What first-order methods share: their coordinates, and their start from zero."""

    second_order = False
    remembered: tuple[str, ...] = ("_updates",)  # the attributes that go into a checkpoint

    def __init__(self, objective: Objective, settings: Settings) -> None:
        self.objective, self._settings, self._meter = objective, settings, objective.rows.meter
        batch_size = settings.batch_size or objective.rows.n
        self._scaling = (
            scaling.standardised(objective, batch_size)
            if settings.precondition
            else scaling.textbook(objective)
        )
        self._updates = 0

    def start(self, theta: Array | None) -> Point:
        return self.objective.evaluate(self.objective.zeros() if theta is None else theta)

    def _evaluate(self, params: Params) -> Point:
        theta = self._scaling.theta(params)
        theta[..., -1] *= self.objective.fit_intercept
        centred = self.objective.centre(theta) if self._settings.precondition else theta
        return self.objective.evaluate(centred)


class Accelerated(FirstOrder):
    """Gradient descent with nothing to set: Nesterov's momentum, restarted where F would rise."""

    remembered = ("_updates", "_rate", "_behind")
    _rate = 0.0
    _behind: Array = np.zeros(0)  # where the last plain step landed

    def step(self, point: Point) -> Point | None:
        here, gradient = (
            pack(self._scaling.params(point.theta)),
            pack(self._scaling.gradient(point.gradient)),
        )
        # F is not negative, so a longer first step than this is bound to overshoot.
        self._rate = self._rate or point.value / max(float(np.vdot(gradient, gradient)), 1e-300)
        for _ in range(_HALVINGS):
            landing = here - self._rate * gradient
            momentum = self._updates / (self._updates + 3)
            ahead = landing + momentum * (landing - self._behind) if momentum else landing
            new = self._evaluate(_unpacked(ahead))
            if self.objective.change(point, new) < 0:
                self._behind, self._updates, self._rate = (
                    landing,
                    self._updates + 1,
                    self._rate * _GROWTH,
                )
                return new
            if (ahead == here).all():
                break
            self._updates, self._rate = 0, self._rate / 2
        return None


class FullBatch(FirstOrder):
    """A compiled update rule, fed the gradient of all rows.

    A line search inside the rule asks for F at points of its choosing, and a pass cannot start from
    inside compiled code. So the rule is answered from the points evaluated so far; if it asks for
    another, that one is evaluated and the update is run again.
    """

    remembered = ("_updates", "_params", "_state")

    def __init__(self, objective: Objective, settings: Settings, rule: Plain) -> None:
        super().__init__(objective, settings)
        self._rule, self._update = rule, jax.jit(self._traced_update)

    def start(self, theta: Array | None) -> Point:
        point = super().start(theta)
        self._params = self._scaling.params(point.theta)
        with own_mode(), self._meter.paused():
            self._state = settled_state(self._rule, jax.tree.map(jnp.asarray, self._params))
        return point

    def step(self, point: Point) -> Point | None:
        known = [(pack(self._params), point)]
        rate = schedule.rates(self._settings.learning_rate, self._updates, 1)[0]
        gradient = self._scaling.gradient(point.gradient)
        while True:
            params, state, *rest = run(
                self._update, self._params, self._state, gradient, rate, self._table(known)
            )
            params, wanted, asked = jax.tree.map(np.asarray, (params, *rest))
            if not asked:
                break
            known.append((wanted, self._evaluate(_unpacked(wanted))))
        self._params, self._state, self._updates = params, state, self._updates + 1
        packed = pack(params)
        found = (point for where, point in reversed(known) if _same(where, packed).all())
        return next(found, None) or self._evaluate(params)

    def _table(self, known: list[tuple[Array, Point]]) -> tuple[Array, Array, Array]:
        """The points, values and gradients, newest first, repeated to fill one of few sizes."""
        size = min(_TABLE_ROWS, _TABLE_ENTRIES // known[0][0].size)
        size = max(size, 1 << (len(known) - 1).bit_length())
        rows = [
            (at, p.value, pack(self._scaling.gradient(p.gradient))) for at, p in reversed(known)
        ]
        points, values, gradients = (
            np.resize(column, (size, *np.shape(column[0]))) for column in zip(*rows, strict=True)
        )
        return points, values, gradients

    def _traced_update(
        self, params: Params, state: Any, gradient: Params, rate: Array, table: tuple[Array, ...]
    ) -> Any:
        """The update; and the first point, if any, that it asked for and the table lacks."""
        points, values, gradients = table
        wanted, asked = jax.new_ref(points[0]), jax.new_ref(jnp.zeros((), bool))

        def value_and_gradient(params: Params) -> tuple[Array, Params]:
            packed = jnp.concatenate([params.coef, params.intercept[..., None]], axis=-1)
            matches = _same(points, packed).reshape(len(points), -1).all(1)
            row, found = matches.argmax(), matches.any()
            wanted[...] = jnp.where(asked[...], wanted[...], packed)
            asked[...] |= ~found
            # A value of -1 is better than any F, and ends the search.
            return jnp.where(found, values[row], -1), _unpacked(jnp.where(found, gradients[row], 0))

        update = self._rule.update(params, state, gradient, rate, with_gradient(value_and_gradient))
        return *update, wanted[...], asked[...]


def _same(known: Array, other: Array) -> Array:
    """Entry by entry, up to rounding. A point that has overflowed is the same as itself."""
    return namespace(known).isclose(other, known, rtol=1e-15, atol=0, equal_nan=True)


def _unpacked(packed: Array) -> Params:
    return Params(packed[..., :-1], packed[..., -1])

"""First-order methods on all rows at once: gradient descent, and optax's optimizers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.data.compiled import own_mode, run
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Params
from jaxlogreg.objective.objective import Objective, Point, pack
from jaxlogreg.solvers import scaling, schedule
from jaxlogreg.solvers.method import Settings
from jaxlogreg.solvers.rules import Plain, settled_state, with_gradient

_GROWTH = 1.05  # of the rate after each good step: the curvature falls as the fit improves
_HALVINGS = 200


class FirstOrder:
    """What first-order methods share: their coordinates, and their start from zero."""

    second_order = False
    remembered: tuple[str, ...] = ("_updates",)  # the attributes that go into a checkpoint

    def __init__(self, objective: Objective, settings: Settings) -> None:
        self._objective, self._settings, self._meter = objective, settings, objective.rows.meter
        batch_size = settings.batch_size or objective.rows.n
        self._scaling = (
            scaling.standardised(objective, batch_size)
            if settings.precondition
            else scaling.textbook(objective)
        )
        self._updates = 0

    def start(self, theta: Array | None) -> Point:
        return self._objective.evaluate(self._objective.zeros() if theta is None else theta)

    def _evaluate(self, params: Params) -> Point:
        theta = self._scaling.theta(params)
        theta[..., -1] *= self._objective.fit_intercept
        return self._objective.evaluate(self._objective.centre(theta))


class Accelerated(FirstOrder):
    """Gradient descent with nothing to set: Nesterov's momentum, restarted where F would rise."""

    remembered = ("_updates", "_rate", "_behind")
    _rate = 0.0
    _behind: Array = np.zeros(0)  # where the last plain step landed

    def step(self, point: Point) -> Point | None:
        here, slope = (
            pack(self._scaling.params(point.theta)),
            pack(self._scaling.slope(point.gradient)),
        )
        # F is not negative, so a longer first step than this is bound to overshoot.
        self._rate = self._rate or point.value / max(float(np.vdot(slope, slope)), 1e-300)
        for _ in range(_HALVINGS):
            landing = here - self._rate * slope
            momentum = self._updates / (self._updates + 3)
            ahead = landing + momentum * (landing - self._behind) if momentum else landing
            new = self._evaluate(Params(ahead[..., :-1], ahead[..., -1]))
            if self._objective.rise(point, new) < 0:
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
        self._known: list[tuple[Array, Point]] = []
        self._asked: list[Params] = []

    def start(self, theta: Array | None) -> Point:
        point = super().start(theta)
        self._params = self._scaling.params(point.theta)
        with own_mode(), self._meter.paused():
            self._state = settled_state(self._rule, jax.tree.map(jnp.asarray, self._params))
        return point

    def step(self, point: Point) -> Point | None:
        self._known = [(pack(self._params), point)]
        rate = schedule.rates(self._settings.learning_rate, self._updates, 1)[0]
        slope = self._scaling.slope(point.gradient)
        while True:
            params, state = run(self._update, self._params, self._state, slope, rate)
            params = jax.tree.map(np.asarray, jax.block_until_ready((params, state))[0])
            if not self._asked:
                break
            self._known.append((pack(self._asked[0]), self._evaluate(self._asked[0])))
            self._asked.clear()
        self._params, self._state, self._updates = params, state, self._updates + 1
        return self._recall(pack(params)) or self._evaluate(params)

    def _recall(self, packed: Array) -> Point | None:
        for where, point in reversed(self._known):
            if (
                where.tobytes() == packed.tobytes()
                or (np.abs(where - packed) <= 1e-15 * np.abs(where)).all()
            ):
                return point
        return None

    def _traced_update(self, params: Params, state: Any, slope: Params, rate: Array) -> Any:
        def value_and_slope(params: Params) -> tuple[Array, Params]:
            # A callback may run in a thread without float64, so the numbers travel as raw bits.
            packed = jnp.concatenate([params.coef, params.intercept[..., None]], axis=-1)
            bits = jax.lax.bitcast_convert_type(packed.ravel(), jnp.uint32)
            reply = jax.pure_callback(
                self._answer, jax.ShapeDtypeStruct((packed.size + 1, 2), jnp.uint32), bits
            )
            numbers = jax.lax.bitcast_convert_type(reply, jnp.float64)
            slope = numbers[1:].reshape(packed.shape)
            return numbers[0], Params(slope[..., :-1], slope[..., -1])

        return self._rule.update(params, state, slope, rate, with_gradient(value_and_slope))

    def _answer(self, bits: Array) -> Array:
        packed = np.array(bits).view(np.float64).reshape(self._objective.shape)
        if (point := self._recall(packed)) is None:
            self._asked.append(Params(packed[..., :-1], packed[..., -1]))
            reply = np.append(-1.0, np.zeros(packed.size))  # better than any F: ends the search
        else:
            reply = np.append(point.value, pack(self._scaling.slope(point.gradient)))
        return reply.view(np.uint32).reshape(-1, 2)

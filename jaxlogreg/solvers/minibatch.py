"""Stochastic gradient descent, and optax's optimizers on minibatches. One step is one epoch."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.data.compiled import compute, own_mode, run
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, entrywise, namespace
from jaxlogreg.maths.steps import minibatch_gradient
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective import hessian
from jaxlogreg.objective.objective import Objective, Point, pack
from jaxlogreg.solvers import schedule
from jaxlogreg.solvers.full_batch import FirstOrder
from jaxlogreg.solvers.method import Settings
from jaxlogreg.solvers.rules import MOMENTUM, Averaged, Plain, settled_state, with_gradient

# The derived rate keeps rate * trace(H) / batch_size, which sets how far the iterates scatter, at
# this level at first. Scatter biases their mean, so it is halved after so many updates, and so on.
_SCATTER = 0.25
_DECAY_UPDATES = 3_000
_CAUTION, _MOST_CAUTION = 1.5, 30  # it is also divided by this for each epoch in which F rises
_POWER_ITERATIONS = 6


def default_batch_size(rows: int) -> int:
    return min(max(rows // 64, 16), 256, rows)


class _Problem(NamedTuple):
    """The objective in the method's coordinates, as arguments of compiled code."""

    centre: Array
    inverse_scale: Array
    l2: Array
    inverse_mean_weight: Array
    has_intercept: Array | bool


class Minibatch(FirstOrder):
    remembered = ("_updates", "_carry", "_caution", "_before", "_rng")

    def __init__(
        self,
        objective: Objective,
        settings: Settings,
        rule: Plain,
        sample: Objective,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(objective, settings)
        self._rule, self._sample, self._rng = rule, sample, rng
        self._batch_size = min(settings.batch_size or 1, objective.rows.n)
        self._caution, self._before = 1.0, np.inf
        centre, scale = self._scaling
        problem = _Problem(
            centre + objective.columns.shift,
            1 / scale,
            objective.l2[:-1] / scale**2,
            objective.rows.n / objective.total_weight,
            objective.fit_intercept,
        )
        self._problem = _Problem(*(np.asarray(part, objective.dtype) for part in problem))

    def start(self, theta: Array | None) -> Point:
        with self._meter.paused():
            point = super().start(theta)
            with own_mode():
                params = Params(
                    *(
                        jnp.asarray(part, self.objective.dtype)
                        for part in self._scaling.params(point.theta)
                    )
                )
                self._carry = params, settled_state(self._rule, params)
        return point

    def step(self, point: Point) -> Point | None:
        derived = self._derived_rate(point) if isinstance(self._rule, Averaged) else None
        size = self._batch_size
        for block, order in self.objective.rows.shuffled(size, self._rng):
            room, count = -(-len(block.y) // size), -(-len(order) // size)
            rates = schedule.rates(derived or self._settings.learning_rate, self._updates, count)
            self._carry = run(
                _run_batches,
                self._carry,
                block,
                compute(_in_batches, order, shape=(room, size)),
                np.pad(rates, (0, room - count)),
                np.asarray(count),
                self._problem,
                rule=self._rule,
            )
            jax.block_until_ready(self._carry)  # the block's memory is about to be reused
            self._updates += count
        with self._meter.paused():
            result, state = run(_end_epoch, *self._carry, rule=self._rule)
            self._carry = self._carry[0], state
            return self._evaluate(result)

    def _derived_rate(self, point: Point) -> float:
        """The rate that the sample's curvature at theta allows, for stability and for scatter."""
        theta = point.theta
        # F rises only when scatter, not slow progress, is what keeps it from the optimum.
        change = _CAUTION if point.value > self._before else _CAUTION**-0.3
        self._caution = min(max(self._caution * change, 1), _MOST_CAUTION)
        self._before = point.value

        def hvp(direction: Array) -> Array:
            direction[..., -1] *= self.objective.fit_intercept
            step = self._scaling.theta(Params(direction[..., :-1], direction[..., -1]))
            return pack(self._scaling.gradient(hessian.times(self._sample, theta, step)))

        probes = self._rng.choice([-1.0, 1.0], (8, *theta.shape))
        vectors = hvp(probes)
        trace = np.vdot(probes, vectors) / len(probes)
        vector, largest = vectors[:1], 0.0
        for _ in range(_POWER_ITERATIONS):
            vector = hvp(vector / max(np.linalg.norm(vector), 1e-300))
            largest = float(np.linalg.norm(vector))
        # Far from the optimum rows can be saturated, and the curvature there says too little.
        floor = 1e-2 * self.objective.rows.class_totals.min() / self.objective.total_weight
        scatter = _SCATTER / (1 + self._updates / _DECAY_UPDATES) / self._caution
        stable = 1 / (1 - MOMENTUM) / max(largest, floor)
        return float(min(stable, scatter * self._batch_size / max(trace, largest, floor)))


def _in_batches(order: Array, *, shape: tuple[int, int]) -> Array:
    room = shape[0] * shape[1]
    order = order.astype(np.int64 if room >= 2**31 else np.int32)
    return namespace(order).pad(order, (0, room - len(order)), constant_values=-1).reshape(shape)


@partial(jax.jit, static_argnames="rule")
def _run_batches(
    carry: tuple[Params, Any],
    data: Block,
    batches: Array,
    rates: Array,
    count: Array,
    problem: _Problem,
    *,
    rule: Plain,
) -> tuple[Params, Any]:
    """One update for each of the first `count` rows of `batches`: row indices, padded with -1."""

    def update(number: Array, carry: tuple[Params, Any]) -> tuple[Params, Any]:
        params, state = carry
        dtype, indices = params.coef.dtype, batches[number]
        batch = data.select(indices).astype(dtype)
        present = (indices >= 0).astype(dtype)
        weight = (
            sums.weighted(present * (len(indices) / present.sum()), batch)
            * problem.inverse_mean_weight
        )
        X = entrywise(
            lambda x, centre, inverse: (x - centre) * inverse,
            batch.X,
            problem.centre,
            problem.inverse_scale,
        )
        if batch.weight is not None:  # a row without weight may have overflowed
            X = entrywise(jnp.nan_to_num, X)
        batch = batch._replace(X=X, weight=weight)

        def value_and_gradient(params: Params) -> tuple[Array, Params]:
            penalty = jnp.sum(params.coef**2 * jnp.broadcast_to(problem.l2, params.coef.shape))
            gradient = minibatch_gradient(params, batch, problem.l2)
            value = sums.loss_and_gradient(batch, params)[0] / len(indices) + penalty
            return value, gradient._replace(intercept=gradient.intercept * problem.has_intercept)

        gradient = value_and_gradient(params)[1]
        params, state = rule.update(
            params, state, gradient, rates[number].astype(dtype), with_gradient(value_and_gradient)
        )
        return params._replace(intercept=params.intercept * problem.has_intercept), state

    return jax.lax.fori_loop(0, count, update, carry)


@partial(jax.jit, static_argnames="rule")
def _end_epoch(params: Params, state: Any, *, rule: Plain) -> tuple[Params, Any]:
    return rule.end_epoch(params, state)

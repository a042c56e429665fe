"""Update rules: how a first-order method turns a gradient into new parameters.

Each is a pure function of its arguments, so one rule serves full batches and minibatches alike.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.steps import descend
from jaxlogreg.maths.sums import Params

MOMENTUM = 0.9
ValueFunction = Callable[[Params], Array]


@dataclass(frozen=True)
class Plain:
    """The textbook's step, the one that `gd_step` and `sgd_step` take."""

    def init(self, params: Params) -> Any:
        return ()

    def update(
        self, params: Params, state: Any, gradient: Params, rate: Array, value_fn: ValueFunction
    ) -> tuple[Params, Any]:
        return descend(params, gradient, rate), state

    def end_epoch(self, params: Params, state: Any) -> tuple[Params, Any]:
        """The parameters to report, and the state for the next epoch."""
        return params, state


@dataclass(frozen=True)
class Averaged(Plain):
    """Momentum, and each epoch's mean iterate as its result.

    Momentum speeds up the flat directions. An epoch sees every row once, so the minibatches' noise
    all but cancels in the mean.
    """

    def init(self, params: Params) -> Any:
        total = jax.tree.map(lambda part: jnp.zeros(part.shape), params)
        return jax.tree.map(jnp.zeros_like, params), total, jnp.zeros(())

    def update(
        self, params: Params, state: Any, gradient: Params, rate: Array, value_fn: ValueFunction
    ) -> tuple[Params, Any]:
        velocity, total, count = state
        velocity = jax.tree.map(
            lambda old, new: MOMENTUM * old + (1 - MOMENTUM) * new, velocity, gradient
        )
        params = descend(params, velocity, rate)
        total = jax.tree.map(lambda old, new: old + new.astype(old.dtype), total, params)
        return params, (velocity, total, count + 1)

    def end_epoch(self, params: Params, state: Any) -> tuple[Params, Any]:
        velocity, total, count = state
        return jax.tree.map(lambda part: part / count, total), (velocity, *self.init(params)[1:])


@dataclass(frozen=True)
class Optax(Plain):
    """Any optax optimizer. Its line search, if it has one, gets the hand gradient too."""

    optimizer: Any

    def init(self, params: Params) -> Any:
        state = self.optimizer.init(params)
        if "DifferentiallyPrivate" in str(jax.tree.structure(state)):
            raise ValueError(
                "optax's differentially private aggregator needs per-example gradients, and fit "
                "would give it their mean. Write the loop with jaxlogreg.per_example_gradients."
            )
        return state

    def update(
        self, params: Params, state: Any, gradient: Params, rate: Array, value_fn: ValueFunction
    ) -> tuple[Params, Any]:
        import optax

        extras = {"value": value_fn(params), "grad": gradient, "value_fn": value_fn}
        accepted = inspect.signature(self.optimizer.update).parameters
        if all(each.kind is not each.VAR_KEYWORD for each in accepted.values()):
            extras = {name: extra for name, extra in extras.items() if name in accepted}
        updates, state = self.optimizer.update(gradient, state, params, **extras)
        return optax.apply_updates(params, updates), state


def with_gradient(value_and_gradient: Callable[[Params], tuple[Array, Params]]) -> ValueFunction:
    """A function of the parameters whose derivative, to autodiff, is the gradient given with it."""
    value_fn = jax.custom_vjp(lambda params: value_and_gradient(params)[0])
    value_fn.defvjp(
        value_and_gradient, lambda gradient, by: (jax.tree.map(lambda part: by * part, gradient),)
    )
    return value_fn


def settled_state(rule: Plain, params: Params) -> Any:
    """The rule's first state, in the dtypes that its updates return, as a compiled loop needs."""
    state = rule.init(params)
    zero = jnp.zeros((), params.coef.dtype)
    value_fn = with_gradient(lambda params: (zero, params))
    try:
        later = jax.eval_shape(lambda: rule.update(params, state, params, zero, value_fn)[1])
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise ValueError(
            f"This optimizer cannot update Params from a gradient, a value and a value_fn: {error}"
        ) from error

    def settle(now: Any, then: Any) -> Any:
        return (
            now
            if getattr(now, "dtype", None) == then.dtype and not getattr(now, "weak_type", False)
            else jnp.asarray(now, then.dtype)
        )

    return jax.tree.map(settle, state, later)

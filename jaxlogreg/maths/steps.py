"""One step of gradient descent, on all rows or on a minibatch."""

import jax
import jax.numpy as jnp

from jaxlogreg.maths import arguments, sums
from jaxlogreg.maths.arrays import Array, project
from jaxlogreg.maths.functions import add_penalty, gradient
from jaxlogreg.maths.sparse import Entries
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.maths.tensors import jit_taking_tensors


@jit_taking_tensors
def gd_step(params: Params, X: Array, y: Array, learning_rate: Array, *, l2: Array = 0.0) -> Params:
    """params - learning_rate * gradient. The rate is traced, so a new one compiles nothing."""
    params, data = arguments.read(params, X, y)
    return descend(params, gradient(params, data.X, data.y, l2=l2), learning_rate)


@jit_taking_tensors
def sgd_step(
    params: Params, X_batch: Array, y_batch: Array, learning_rate: Array, *, l2: Array = 0.0
) -> Params:
    """`gd_step` on a minibatch, as a `vmap` of the one-row gradient.

    A batch of one is the classic update, w - learning_rate * (p - y) x.
    """
    params, batch = arguments.read(params, X_batch, y_batch)
    return descend(params, minibatch_gradient(params, batch, l2), learning_rate)


@jit_taking_tensors
def per_example_gradients(params: Params, X: Array, y: Array) -> Params:
    """(p_i - y_i) (x_i, 1) for every row, along a new leading axis."""
    return _row_gradients(*arguments.read(params, X, y))


def minibatch_gradient(params: Params, batch: Block, l2: Array) -> Params:
    """The mean of the rows' gradients, each times its weight, plus the penalty's."""
    if isinstance(batch.X, Entries):  # a gradient for each row would make the batch dense
        total = sums.pull_back(sums.residuals(params, batch), batch)
    else:
        total = jax.tree.map(lambda part: part.sum(0), _row_gradients(params, batch))
    return add_penalty(jax.tree.map(lambda part: part / len(batch.y), total), params, l2)


def descend(params: Params, slope: Params, learning_rate: Array) -> Params:
    """params - learning_rate * slope."""
    rate = jnp.asarray(learning_rate).astype(params.coef.dtype)
    return jax.tree.map(lambda value, change: value - rate * change, params, slope)


def _row_gradients(params: Params, batch: Block) -> Params:
    def one_row(row: Block) -> Params:
        x, y, weight, offset = row.astype(params.coef.dtype)
        # As a one-row matrix, x would have XLA transpose the whole batch.
        logits = project(params.coef, x) + params.intercept + (0 if offset is None else offset)
        residual = sums.family(params).loss_and_residual(logits[..., None], y[None])[1][..., 0]
        if weight is not None:
            residual = jnp.where(weight > 0, weight * residual, 0)
        residual = jax.lax.optimization_barrier(residual)  # else XLA works it out for each column
        return Params(jnp.outer(residual, x).reshape(params.coef.shape), residual)

    return jax.vmap(one_row)(batch)

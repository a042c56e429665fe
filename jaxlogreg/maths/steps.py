"""Steps of gradient descent, on all rows or on a minibatch, and the gradients of single rows."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxlogreg.maths import arguments, sums
from jaxlogreg.maths.arrays import per_row, project
from jaxlogreg.maths.functions import add_penalty, gradient, row_mean
from jaxlogreg.maths.sparse import Entries
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.maths.tensors import jit_taking_tensors


@jit_taking_tensors
def gd_step(
    params: Params, X: ArrayLike, y: ArrayLike, learning_rate: ArrayLike, *, l2: ArrayLike = 0.0
) -> Params:
    """params - learning_rate * gradient. The rate is traced, so a new one compiles nothing."""
    params, data = arguments.read(params, X, y)
    return descend(params, gradient(params, data.X, data.y, l2=l2), learning_rate)


@jit_taking_tensors
def sgd_step(
    params: Params,
    X_batch: ArrayLike,
    y_batch: ArrayLike,
    learning_rate: ArrayLike,
    *,
    l2: ArrayLike = 0.0,
) -> Params:
    """`gd_step` on a minibatch, as a `vmap` of the one-row gradient.

    A batch of one is the classic update, w - learning_rate * (p - y) x.
    """
    params, batch = arguments.read(params, X_batch, y_batch)
    return descend(params, minibatch_gradient(params, batch, l2), learning_rate)


@jit_taking_tensors
def per_example_gradients(
    params: Params, X: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> Params:
    """s_i (p_i - y_i) (x_i, 1) for every row, along a new leading axis; s_i is the row's weight.

    Their sum, divided by the sum of the weights, is `gradient`.
    """
    return _row_gradients(*arguments.read(params, X, y, sample_weight))


@jit_taking_tensors
def clipped_gradient(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    clip: ArrayLike,
    sample_weight: ArrayLike | None = None,
) -> Params:
    """The weighted mean of g_i min(1, clip / |g_i|), as in DP-SGD. A negative `clip` gives NaN.

    Row i's gradient g_i is the outer product of p_i - y_i and (x_i, 1), so its norm is the product
    of theirs, and it is never formed. The weights apply after clipping.

    >>> zero = Params(jnp.zeros(2), 0.0)  # g = (1, 1, 0.5), whose norm is 1.5
    >>> clipped_gradient(zero, jnp.full((1, 2), 2.0), jnp.array([0]), clip=0.75).coef.tolist()
    [0.5, 0.5]
    """
    params, data = arguments.read(params, X, y, sample_weight)
    clip = jnp.asarray(clip).astype(params.coef.dtype)
    if clip.ndim:
        raise ValueError(f"clip must be one number, not an array of shape {clip.shape}.")
    clip = jnp.where(clip >= 0, clip, jnp.nan)

    def clipped_sum(block: Block) -> Params:
        residuals = sums.residuals(params, block)
        squares = jnp.atleast_2d(residuals**2).sum(0) * ((block.X**2).sum(1) + 1)
        # The root's derivative is infinite at 0, so a row that is kept whole must not reach it.
        whole = (squares <= clip**2) | jnp.isnan(squares)
        scale = jnp.where(whole, 1, clip / jnp.sqrt(jnp.where(whole, 1, squares)))
        return sums.pull_back(residuals * per_row(scale, residuals), block)

    return row_mean(clipped_sum, data, params)


def minibatch_gradient(params: Params, batch: Block, l2: ArrayLike) -> Params:
    """The mean of the rows' gradients, each times its weight, plus the penalty's."""
    if isinstance(batch.X, Entries):  # a gradient for each row would make the batch dense
        total = sums.pull_back(sums.residuals(params, batch), batch)
    else:
        total = jax.tree.map(lambda part: part.sum(0), _row_gradients(params, batch))
    return add_penalty(jax.tree.map(lambda part: part / len(batch.y), total), params, l2)


def descend(params: Params, gradient: Params, learning_rate: ArrayLike) -> Params:
    """params - learning_rate * gradient."""
    rate = jnp.asarray(learning_rate).astype(params.coef.dtype)
    return jax.tree.map(lambda value, change: value - rate * change, params, gradient)


def _row_gradients(params: Params, batch: Block) -> Params:
    def one_row(row: Block) -> Params:
        x, y, weight, offset, _ = row.astype(params.coef.dtype)
        # As a one-row matrix, x would have XLA transpose the whole batch.
        logits = project(params.coef, x) + params.intercept + (0 if offset is None else offset)
        residual = sums.family(params).loss_and_residual(logits[..., None], y[None])[1][..., 0]
        if weight is not None:
            residual = jnp.where(weight > 0, weight * residual, 0)
        residual = jax.lax.optimization_barrier(residual)  # else XLA works it out for each column
        return Params(jnp.outer(residual, x).reshape(params.coef.shape), residual)

    return jax.vmap(one_row)(batch)

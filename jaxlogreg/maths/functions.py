"""The objective and its derivatives as pure functions, for use under `jit`, `vmap` and `grad`.

    F(w, b) = sum_i s_i nll_i / sum_i s_i + sum_j l2_j w_j^2

No function here has a custom derivative rule, so `jax.grad(loss)` is an independent check on
`gradient`. With two classes `y` holds 0/1, -1/+1 or probabilities; with K classes, class indices.
With either, it may have a column of probabilities for each class, and rows that sum to 1. Any other
label gives NaN. `l2` is a number, or has one value for each column of X.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxlogreg.maths import arguments, binary, softmax, sums
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.loops import rows_per_block, sum_blocks
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.maths.tensors import copied, jit_taking_tensors

# `loss` takes few, large blocks, because reverse mode pays for each. This bounds the logits held.
_LOSS_LOGITS = 2**24


def sigmoid(z: ArrayLike) -> Array:
    """1 / (1 + exp(-z)), accurate in both tails.

    >>> float(sigmoid(0.0))
    0.5
    """
    return binary.probabilities(_floating(z))[1]


def logit(p: ArrayLike) -> Array:
    """ln(p / (1 - p)), the inverse of `sigmoid`.

    >>> float(logit(0.5))
    0.0
    """
    return binary.logit(_floating(p))


@jit_taking_tensors
def loss(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    l2: ArrayLike = 0.0,
) -> Array:
    """The weighted mean of -y ln p - (1 - y) ln(1 - p), plus l2 |coef|^2.

    >>> round(float(loss(Params(jnp.zeros(1), 0.0), jnp.ones((2, 1)), jnp.array([0, 1]))), 4)
    0.6931
    """
    params, data = arguments.read(params, X, y, sample_weight, offset)
    size = max(_LOSS_LOGITS // params.intercept.size, 1)
    mean = row_mean(lambda block: sums.loss_and_gradient(block, params)[0], data, params, size)
    return mean + jnp.sum(arguments.penalty(l2, params) * params.coef**2)


@jit_taking_tensors
def gradient(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    l2: ArrayLike = 0.0,
) -> Params:
    """The gradient of `loss`, by hand: the weighted mean of (p_i - y_i) (x_i, 1), plus 2 l2 coef.

    >>> gradient(Params(jnp.zeros(1), 0.0), jnp.array([[2.0]]), jnp.array([1])).coef.tolist()
    [-1.0]
    """
    params, data = arguments.read(params, X, y, sample_weight, offset)
    mean = row_mean(lambda block: Params(*sums.loss_and_gradient(block, params)[1:]), data, params)
    return add_penalty(mean, params, l2)


@jit_taking_tensors
def hvp(
    params: Params,
    v: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    l2: ArrayLike = 0.0,
) -> Params:
    """The Hessian of `loss` times `v`, by hand and without forming the Hessian."""
    params, data = arguments.read(params, X, y, sample_weight, offset)
    v = arguments.like("v", v, params)
    mean = row_mean(lambda block: sums.hessian_product(block, params, v), data, params)
    return _unless_bad_labels(add_penalty(mean, v, l2), data)


@jit_taking_tensors
def hessian(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    l2: ArrayLike = 0.0,
) -> Array:
    """The Hessian of `loss`, by hand: the weighted mean of p_i (1 - p_i) (x_i, 1) (x_i, 1)^T.

    The shape is (d + 1, d + 1), with the intercept last. K classes give K such blocks a side,
    each with its intercept last, whereas `ravel_pytree` puts all K intercepts at the end. To get
    its order, flatten the indices as it does the parameters:

    >>> from jax.flatten_util import ravel_pytree
    >>> index = jnp.arange(3 * (2 + 1)).reshape(3, 2 + 1)  # K = 3, d = 2
    >>> order = ravel_pytree(Params(index[:, :-1], index[:, -1]))[0]
    >>> order.tolist()  # H[order][:, order] is the Hessian by ravel_pytree(params)
    [0, 1, 3, 4, 6, 7, 2, 5, 8]
    """
    params, data = arguments.read(params, X, y, sample_weight, offset)
    side = params.coef.size + params.intercept.size
    (mean,) = row_mean(
        lambda block: sums.hessian(block, params), data, params, rows_per_block(side, 1024)
    )
    l2 = jnp.pad(jnp.atleast_2d(arguments.penalty(l2, params)), ((0, 0), (0, 1)))
    return _unless_bad_labels(mean + jnp.diag(2 * l2.ravel()), data)


@jit_taking_tensors
def logits(params: Params, X: ArrayLike, *, offset: ArrayLike | None = None) -> Array:
    """x.coef + intercept + offset: shape (n,), or (n, K) for K classes.

    >>> logits(Params(jnp.array([2.0]), 1.0), jnp.array([[0.0], [3.0]])).tolist()
    [1.0, 7.0]
    """
    return _logits(params, X, offset).T


@jit_taking_tensors
def predict_proba(params: Params, X: ArrayLike, *, offset: ArrayLike | None = None) -> Array:
    """P(y = 1) = sigmoid(x.w + b), shape (n,); with K classes, every probability, shape (n, K)."""
    z = _logits(params, X, offset)
    return sigmoid(z) if z.ndim == 1 else softmax.probabilities(z).T


@jit_taking_tensors
def predict(
    params: Params, X: ArrayLike, *, offset: ArrayLike | None = None, threshold: ArrayLike = 0.5
) -> Array:
    """1 where P(y = 1) > threshold, so a tie gives 0; with K classes, the likeliest one's index.

    >>> predict(Params(jnp.ones(1), 0.0), jnp.array([[-1.0], [0.0], [1e-9]])).tolist()
    [0, 0, 1]
    """
    z = _logits(params, X, offset)
    # Logits are compared, because probabilities near 0.5 or 1 round to the threshold.
    return (z > logit(threshold).astype(z.dtype)).astype(int) if z.ndim == 1 else z.argmax(0)


@jit_taking_tensors
def squared_error(params: Params, X: ArrayLike, y: ArrayLike) -> Array:
    """mean((p - y)^2), for two classes. It is not convex, and is here for comparison."""
    return jnp.mean(_errors(params, X, y)[0] ** 2)


@jit_taking_tensors
def squared_error_gradient(params: Params, X: ArrayLike, y: ArrayLike) -> Params:
    """The gradient of `squared_error`, by hand: mean(2 (p_i - y_i) p_i (1 - p_i) (x_i, 1))."""
    errors, derivatives, data = _errors(params, X, y)
    return sums.pull_back(2 * errors * derivatives / len(errors), data)


def add_penalty(grad: Params, params: Params, l2: ArrayLike) -> Params:
    """`grad` plus the gradient of l2 |coef|^2; the intercept is never penalised."""
    return grad._replace(coef=grad.coef + 2 * arguments.penalty(l2, params) * params.coef)


def row_mean(function: Callable[[Block], Any], data: Block, params: Params, size: int = 0) -> Any:
    """The weighted mean over rows, given the `function` that sums over a block of `size` rows."""
    dtype, classes = params.coef.dtype, params.intercept.size
    size = size or rows_per_block(data.X.shape[1] + classes, least=min(16 * classes, 1024))
    total = sum_blocks(lambda block: function(block.astype(dtype)), data, size)
    weight = len(data.X) if data.weight is None else data.weight.sum()
    return jax.tree.map(lambda part: part.astype(dtype) / weight, total)


def _unless_bad_labels(result: Any, data: Block) -> Any:
    """Second derivatives do not depend on the labels, but a loss that is NaN has none."""
    return jax.tree.map(lambda part: jnp.where(jnp.isnan(data.y).any(), jnp.nan, part), result)


def _logits(params: Params, X: ArrayLike, offset: ArrayLike | None) -> Array:
    params, data = arguments.read(params, X, offset=offset)
    return sums.logits(params, data.astype(params.coef.dtype))


def _errors(params: Params, X: ArrayLike, y: ArrayLike) -> tuple[Array, Array, Block]:
    params, data = arguments.read(params, X, y)
    if params.coef.ndim != 1:
        raise ValueError(f"Squared error is for two classes; coef has shape {params.coef.shape}.")
    data = data.astype(params.coef.dtype)
    z = sums.logits(params, data)
    return binary.loss_and_residual(z, data.y)[1], binary.curvature(z, data.y), data


def _floating(value: ArrayLike) -> Array:
    """`value` in float32 at least."""
    value = jnp.asarray(copied(value))
    return value if value.dtype in (jnp.float32, jnp.float64) else value.astype(jnp.float32)

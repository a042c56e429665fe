"""The loss and its hand-derived derivatives, summed over one block of rows and not normalised.

The logit is linear in the parameters, dz_i/dw = x_i and dz_i/db = 1, so by the chain rule

    gradient        = sum_i s_i (p_i - y_i) (x_i, 1)
    Hessian         = sum_i s_i p_i (1 - p_i) (x_i, 1) (x_i, 1)^T
    Hessian times v = sum_i s_i p_i (1 - p_i) (x_i . v_w + v_b) (x_i, 1)

The pure functions and every solver, on every kind of storage, add up these same sums.
"""

from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxlogreg.maths import binary, softmax
from jaxlogreg.maths.arrays import (
    Array,
    Matrix,
    MaybeNone,
    back_project,
    convert,
    namespace,
    per_row,
    project,
)


class Params(NamedTuple):
    """A model's parameters, as a pytree. Two classes: (d,) and (). K classes: (K, d) and (K,)."""

    coef: Array
    intercept: Array


class Block(NamedTuple):
    """Some rows. `y` holds probabilities of class 1, or indices of K classes."""

    X: Any  # a `Matrix`, `Csr`, `Entries` or `InPlace`; the `Rows` that holds it knows which
    y: Array | MaybeNone = None  # predictions have none
    weight: Array | None = None
    offset: Array | None = None
    chance: Array | None = None  # in a sample: the share of its weight that is a row's own

    def select(self, rows: Array | slice) -> "Block":
        """The rows at a slice or at an array of indices."""
        return Block(*(None if field is None else field[rows] for field in self))

    def beside(self, X: Matrix, rows: Array | slice) -> "Block":
        """`select`, where those rows of X are at hand already."""
        return self._replace(X=None).select(rows)._replace(X=X)

    def astype(self, dtype: DTypeLike) -> "Block":
        """The same rows in the dtype of the arithmetic."""
        return Block(*[convert(field, dtype) for field in self])


def family(params: Params) -> ModuleType:
    """The per-row functions that go with the parameters' shape."""
    return softmax if params.coef.ndim == 2 else binary


def linear(params: Params, block: Block) -> Array:
    """x_i . coef + intercept, with rows on the last axis."""
    z = project(block.X, params.coef)
    z += params.intercept[..., None]
    if block.weight is None:
        return z
    # A row of weight 0 must count for nothing even where it overflows, and 0 * inf is NaN.
    xp = namespace(z)
    if xp is not jnp and block.weight.all():
        return z
    return xp.where(per_row(block.weight == 0, z) & ~(z * z < xp.inf), 0, z)


def logits(params: Params, block: Block) -> Array:
    """x_i . coef + intercept + offset_i, with rows on the last axis."""
    z = linear(params, block)
    return z if block.offset is None else z + block.offset.T


def weighted(values: Array, block: Block) -> Array:
    """s_i * values_i."""
    return values if block.weight is None else values * per_row(block.weight, values)


def pull_back(values: Array, block: Block) -> Params:
    """sum_i s_i values_i (x_i, 1): from derivatives by the logits to those by the parameters."""
    values = weighted(values, block)
    return Params(back_project(values, block.X), values.sum(-1))


def loss_and_gradient(block: Block, params: Params) -> tuple[Array, Array, Array]:
    """The summed loss, and its gradient by the coefficients and by the intercept."""
    losses, residuals = family(params).loss_and_residual(logits(params, block), block.y)
    return weighted(losses, block).sum(), *pull_back(residuals, block)


def residuals(params: Params, block: Block) -> Array:
    """p_i - y_i: each row's derivative by its logits."""
    return family(params).loss_and_residual(logits(params, block), block.y)[1]


def curvature(params: Params, block: Block) -> Array:
    """Each row's second derivative, in the form that its family's other functions take."""
    return family(params).curvature(logits(params, block), block.y)


def hessian_product(block: Block, params: Params, v: Params) -> Params:
    """The summed loss's Hessian times v, without forming the Hessian."""
    return pull_back(
        family(params).residual_change(curvature(params, block), linear(v, block)), block
    )


def hessian(block: Block, params: Params) -> tuple[Array]:
    """The summed loss's Hessian; the intercept comes last, in each class."""
    weight = weighted(namespace(params.coef).ones(len(block.y), params.coef.dtype), block)
    return (family(params).hessian(curvature(params, block), weight, block.X),)

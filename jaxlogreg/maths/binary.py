"""Two classes: one row's loss and its derivatives with respect to the logit z = x.w + b.

With p = sigmoid(z) = 1 / (1 + exp(-z)), whose derivative is p (1 - p):

    loss      = -y ln p - (1 - y) ln(1 - p)
    residual  = d loss / dz      = p - y
    curvature = d residual / dz  = p (1 - p)

All three are worked out from the nearer class, c = 1 if z >= 0 else 0, and the odds against it,
e = exp(-|z|), which cannot overflow:

    p = c + (1 - 2c) e / (1 + e)        loss = ln(1 + e) + (c - y) z

Nothing subtracts p from 1, so the tails keep their relative accuracy. To autodiff c is a constant
and either branch is the true function, so its derivatives are right at z = 0 too, where those of
`abs` and `max` are not.
"""

from typing import Any

import numpy as np

from jaxlogreg.maths.arrays import OUT_OF_REACH, Array, Matrix, namespace, per_row
from jaxlogreg.maths.gram import gram


def _nearer_class(logits: Array) -> tuple[Array, Array, Array]:
    """c, e, and p - c."""
    nearer = (logits >= 0).astype(logits.dtype)
    away = 1 - 2 * nearer
    odds = namespace(logits).exp(away * logits)
    away *= odds  # NumPy works in place, which keeps a block's values in cache
    away /= 1 + odds
    return nearer, odds, away


def probabilities(logits: Array) -> tuple[Array, Array]:
    """P(y = 0) and P(y = 1)."""
    nearer, _, doubt = _nearer_class(logits)
    return (1 - nearer) - doubt, nearer + doubt


def logit[A: Array](p: A) -> A:
    """The inverse of the sigmoid."""
    return namespace(p).log(p / (1 - p))


def loss_and_residual(logits: Array, y: Array, log1p: Any = None) -> tuple[Array, Array]:
    """The negative log-likelihood of each row, and p - y."""
    nearer, odds, residual = _nearer_class(logits)
    error, loss = nearer - y, (log1p or _log1p)(odds)
    residual += error
    error *= logits
    loss += error
    return loss, residual


def _log1p(x: Array) -> Array:
    """For x in [0, 1]. NumPy's own is vectorised on few processors, and can be half of a pass."""
    if not isinstance(x, np.ndarray):
        return namespace(x).log1p(x)
    rounded = 1 + x
    result = np.log(rounded)
    rounded -= 1
    rounded -= x  # the error of rounding 1 + x
    result -= rounded
    return result


def curvature(logits: Array, y: Array | None = None) -> Array:
    """p (1 - p)."""
    odds = _nearer_class(logits)[1]
    return odds / (1 + odds) ** 2


def variances(curvature: Array) -> Array:
    """p (1 - p), the diagonal of each row's curvature."""
    return curvature


def residual_change(curvature: Array, logit_change: Array) -> Array:
    """To first order, how the residuals move when the logits do."""
    return per_row(curvature, logit_change) * logit_change


def hessian(curvature: Array, weight: Array, X: Matrix, rough: bool = False) -> Array:
    """sum_i weight_i p_i (1 - p_i) (x_i, 1) (x_i, 1)^T; a `rough` one is good for steering."""
    return gram(X, weight * curvature, rough)


def margins(logits: Array, y: Array) -> Array:
    """How far each row's own class leads the other: shape (..., 1, n).

    A row with a fractional label is of both classes, so any move is against one of them.
    """
    leads, shared = logits * per_row(2 * y - 1, logits), per_row((y > 0) & (y < 1), logits)
    return namespace(logits).where(shared, -abs(logits), leads)[..., None, :]


def rule_out(rivals: Array, y: Array) -> Array:
    """Offsets that take all probability from the rivals marked, in the shape of `margins`."""
    return OUT_OF_REACH * rivals[0].astype(y.dtype) * (2 * y - 1)

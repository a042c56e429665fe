"""K classes: one row's loss and its derivatives with respect to its K logits z.

With p_k = exp(z_k) / sum_j exp(z_j), and e_y the indicator of the row's class:

    loss      = -ln p_y
    residual  = d loss / dz      = p - e_y
    curvature = d residual / dz  = diag(p) - p p^T

Labels are class indices, shape (n,). For the loss and its derivatives they may be probabilities,
shape (n, K), with rows that sum to 1: the loss is then -sum_k y_k ln p_k, and y stands for e_y.

Logits have shape (K, n). Subtracting a row's largest logit changes nothing and rules out overflow.
Where p_k is near 1, 1 - p_k is the sum of the other probabilities, never a difference.
"""

import numpy as np

from jaxlogreg.maths.arrays import (
    OUT_OF_REACH,
    Array,
    Matrix,
    namespace,
    own_class,
    per_row,
    with_own_class,
)
from jaxlogreg.maths.gram import pair_grams


def probabilities[A: Array](logits: A) -> A:
    """P(y = k) for every class."""
    odds = namespace(logits).exp(logits - logits.max(0, keepdims=True))
    return odds / odds.sum(0, keepdims=True)


def loss_and_residual(logits: Array, y: Array) -> tuple[Array, Array]:
    """The negative log-likelihood of each row, and p - e_y."""
    if y.ndim == 2:
        return _cross_entropy(logits, y.T)
    xp = namespace(logits)
    shifted = logits - logits.max(0, keepdims=True)
    own_logit = own_class(shifted, y)
    rivals = with_own_class(xp.exp(shifted), y, 0)
    own_odds, rival_odds = xp.exp(own_logit), rivals.sum(0)
    loss = xp.log1p((own_odds - 1) + rival_odds) - own_logit
    return loss, with_own_class(rivals, y, -rival_odds) * (1 / (own_odds + rival_odds))[None]


def _cross_entropy(logits: Array, y: Array) -> tuple[Array, Array]:
    """`loss_and_residual` for probabilities of shape (K, n), worked out from the likeliest class c.

        loss = -ln p_c + sum_k y_k (z_c - z_k)        residual = (p - e_c) - (y - e_c)

    No term of the loss is negative, and 1 - y_c is the sum of the others, so nothing cancels.
    """
    xp, likeliest = namespace(logits), logits.argmax(0).astype(logits.dtype)
    loss, residual = loss_and_residual(logits, likeliest)
    behind = own_class(logits, likeliest)[None] - logits
    behind = xp.where((y == 0) & (behind == xp.inf), 0, behind)  # a class masked by its offset
    others = with_own_class(y.copy(), likeliest, 0)
    loss += (others * behind).sum(0)
    return loss, residual - with_own_class(others, likeliest, -others.sum(0))


def curvature(logits: Array, y: Array | None = None) -> Array:
    """p, which stands for diag(p) - p p^T."""
    return probabilities(logits)


def residual_change(p: Array, logit_change: Array) -> Array:
    """(diag(p) - p p^T) dz: to first order, how the residuals move when the logits do."""
    xp, p = namespace(p), per_row(p, logit_change)
    change = logit_change - xp.where(p > 0.5, logit_change, 0).sum(-2, keepdims=True)
    return p * (change - (p * change).sum(-2, keepdims=True))


def variances(p: Array) -> Array:
    """p (1 - p), the diagonal of each row's curvature."""
    xp = namespace(p)
    return p * xp.where(p > 0.5, xp.where(p > 0.5, 0, p).sum(0, keepdims=True), 1 - p)


def hessian(p: Array, weight: Array, X: Matrix, rough: bool = False) -> Array:
    """sum_i weight_i (diag(p_i) - p_i p_i^T) (x) (x_i, 1) (x_i, 1)^T, by pairs of classes.

    As p_k (1 - p_k) is the sum of p_k p_j over the other classes, so is a class's own block.
    """
    pairs = pair_grams(X, p, weight, rough)
    own = np.eye(len(p), dtype=bool)[:, :, None, None]
    blocks = namespace(p).where(own, pairs.sum(1, keepdims=True), -pairs)
    return blocks.transpose(0, 2, 1, 3).reshape(len(p) * blocks.shape[-1], -1)


def margins(logits: Array, y: Array) -> Array:
    """How far each row's own class leads every class: shape (..., K, n), 0 against itself.

    Of several classes that have probability, the one that is furthest behind counts as its own.
    """
    if y.ndim == 2:
        xp = namespace(logits)
        return xp.where(per_row(y.T > 0, logits), logits, xp.inf).min(-2, keepdims=True) - logits
    return own_class(logits, y)[..., None, :] - logits


def rule_out(rivals: Array, y: Array) -> Array:
    """Offsets that take all probability from the rivals marked, in the shape of `margins`."""
    return -OUT_OF_REACH * rivals.astype(y.dtype)

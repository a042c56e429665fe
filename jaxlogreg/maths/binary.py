"""Two classes: one row's loss and its derivatives with respect to the logit z = x.w + b.

With p = sigmoid(z) = 1 / (1 + exp(-z)), whose derivative is p (1 - p):

    loss      = -y ln p - (1 - y) ln(1 - p)
    residual  = d loss / dz      = p - y
    curvature = d residual / dz  = p (1 - p)

Write z = lo + hi with lo = min(z, 0) and hi = max(z, 0). Then p : (1 - p) = exp(lo) : exp(-hi), and
neither side of that ratio can overflow. Nothing below subtracts p from 1, so the tails keep their
relative accuracy.
"""

from jaxlogreg.maths.arrays import OUT_OF_REACH, Array, back_project, gram, namespace, split_by_sign


def probabilities(logits: Array) -> tuple[Array, Array]:
    """P(y = 0) and P(y = 1)."""
    xp = namespace(logits)
    lo, hi = split_by_sign(logits)
    against, towards = xp.exp(-hi), xp.exp(lo)
    total = against + towards
    return against / total, towards / total


def logit(p: Array) -> Array:
    """The inverse of the sigmoid."""
    return namespace(p).log(p / (1 - p))


def loss_and_residual(logits: Array, y: Array) -> tuple[Array, Array]:
    """The negative log-likelihood of each row, and p - y."""
    xp = namespace(logits)
    lo, hi = split_by_sign(logits)
    against, towards, not_y = xp.exp(-hi), xp.exp(lo), 1 - y
    loss = xp.log1p(against * towards) + not_y * hi - y * lo
    return loss, (not_y * towards - y * against) / (against + towards)


def curvature(logits: Array, y: Array, smoothing: float = 0.0) -> Array:
    """p (1 - p), after moving p the fraction smoothing / (1 + |z|) of the way to y."""
    q, p = probabilities(logits)
    if smoothing:
        move = ((1 - y) * p - y * q) * smoothing / (1 + abs(logits))
        q, p = q + move, p - move
    return p * q


def residual_change(curvature: Array, logit_change: Array) -> Array:
    """To first order, how the residuals move when the logits do."""
    return namespace(curvature).broadcast_to(curvature, logit_change.shape) * logit_change


def hessian(curvature: Array, weight: Array, X: Array) -> Array:
    """sum_i weight_i p_i (1 - p_i) (x_i, 1) (x_i, 1)^T."""
    xp = namespace(curvature)
    h = weight * curvature
    border = xp.concatenate([back_project(h, X), h.sum()[None]])
    return xp.concatenate([xp.concatenate([gram(X, h), border[:-1, None]], axis=1), border[None]])


def margins(logits: Array, y: Array) -> Array:
    """How far each row's own class leads the other: shape (..., 1, n)."""
    return (logits * (2 * y - 1))[..., None, :]


def rule_out(rivals: Array, y: Array) -> Array:
    """Offsets that take all probability from the rivals marked, in the shape of `margins`."""
    return OUT_OF_REACH * rivals[0].astype(y.dtype) * (2 * y - 1)

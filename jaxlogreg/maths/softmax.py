"""K classes: one row's loss and its derivatives with respect to its K logits z.

With p_k = exp(z_k) / sum_j exp(z_j), and e_y the indicator of the row's class:

    loss      = -ln p_y
    residual  = d loss / dz      = p - e_y
    curvature = d residual / dz  = diag(p) - p p^T

Logits have shape (K, n). Subtracting a row's largest logit changes nothing and rules out overflow.
Where p_k is near 1, 1 - p_k is the sum of the other probabilities, never a difference.
"""

from jaxlogreg.maths.arrays import OUT_OF_REACH, Array, gram, namespace


def indicators(y: Array, logits: Array) -> Array:
    """e_y for every row, shape (K, n); NaN where y is NaN."""
    xp = namespace(logits)
    classes = xp.arange(logits.shape[-1 - y.ndim], dtype=y.dtype).reshape(-1, *(1,) * y.ndim)
    return (classes == y[None]).astype(logits.dtype) + 0 * y[None]


def probabilities(logits: Array) -> Array:
    """P(y = k) for every class."""
    odds = namespace(logits).exp(logits - logits.max(0, keepdims=True))
    return odds / odds.sum(0, keepdims=True)


def loss_and_residual(logits: Array, y: Array) -> tuple[Array, Array]:
    """The negative log-likelihood of each row, and p - e_y."""
    xp = namespace(logits)
    own = indicators(y, logits)
    shifted = logits - logits.max(0, keepdims=True)
    own_logit = (own * shifted).sum(0)
    rivals = xp.exp(shifted) * (1 - own)
    own_odds, rival_odds = xp.exp(own_logit), rivals.sum(0)
    loss = xp.log1p((own_odds - 1) + rival_odds) - own_logit
    return loss, (rivals - own * rival_odds[None]) / (own_odds + rival_odds)[None]


def curvature(logits: Array, y: Array, smoothing: float = 0.0) -> Array:
    """p, which stands for diag(p) - p p^T, moved smoothing / (1 + max z - z_y) of the way to e_y."""
    p = probabilities(logits)
    if not smoothing:
        return p
    own = indicators(y, logits)
    return p + (own - p) * smoothing / (1 + (logits.max(0) - (own * logits).sum(0)))[None]


def residual_change(p: Array, logit_change: Array) -> Array:
    """(diag(p) - p p^T) dz: to first order, how the residuals move when the logits do."""
    xp = namespace(p)
    p = xp.broadcast_to(p, logit_change.shape)
    change = logit_change - xp.where(p > 0.5, logit_change, 0).sum(-2, keepdims=True)
    return p * (change - (p * change).sum(-2, keepdims=True))


def variances(p: Array) -> Array:
    """p (1 - p), the diagonal of each row's curvature."""
    xp = namespace(p)
    return p * xp.where(p > 0.5, xp.where(p > 0.5, 0, p).sum(0, keepdims=True), 1 - p)


def hessian(p: Array, weight: Array, X: Array) -> Array:
    """sum_i weight_i (diag(p_i) - p_i p_i^T) (x) (x_i, 1) (x_i, 1)^T, class by class."""
    xp = namespace(p)
    X = xp.concatenate([X, xp.ones_like(weight)[:, None]], axis=1)
    (n, width), classes = X.shape, len(p)
    between = gram((p.T[:, :, None] * X[:, None, :]).reshape(n, -1), weight)
    within = xp.stack([gram(X, weight * variance) for variance in variances(p)])
    same_class = xp.eye(classes, dtype=bool)[:, None, :, None]
    blocks = xp.where(same_class, within[:, :, None, :], -between.reshape((classes, width) * 2))
    return blocks.reshape(classes * width, -1)


def margins(logits: Array, y: Array) -> Array:
    """How far each row's own class leads every class: shape (..., K, n), 0 against itself."""
    return (logits * indicators(y, logits)).sum(-2, keepdims=True) - logits


def rule_out(rivals: Array, y: Array) -> Array:
    """Offsets that take all probability from the rivals marked, in the shape of `margins`."""
    return -OUT_OF_REACH * rivals.astype(y.dtype)

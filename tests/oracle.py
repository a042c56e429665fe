"""The objective and its optimum in plain float64 NumPy. Shares no code with the package."""

import numpy as np
import scipy.sparse
from scipy.special import logsumexp, softmax
from threadpoolctl import threadpool_limits


def _dense(X):
    return np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, np.float64)


def _setup(X, y, sample_weight, offset):
    """Rows that count, as K-class data; two classes have a first logit fixed at zero."""
    weight = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, np.float64)
    keep = weight > 0
    classes, y = np.unique(np.asarray(y)[keep], return_inverse=True)
    offset = 0.0 if offset is None else np.asarray(offset)[keep].reshape(len(y), -1)
    return _dense(X)[keep], y, weight[keep] / weight.sum(), offset, len(classes)


def _all_logits(z):
    return np.c_[np.zeros(len(z)), z] if z.shape[1] == 1 else z


def _mean_loss(z, y, weight):
    z = _all_logits(z)
    if z.shape[1] == 2:
        return weight @ np.logaddexp(0, (1 - 2 * y) * z[:, 1])
    return weight @ logsumexp(z - z[np.arange(len(y)), y][:, None], axis=1)


def objective(params, X, y, *, l2=0.0, l1=0.0, sample_weight=None, offset=None, **_):
    X, y, weight, offset, _ = _setup(X, y, sample_weight, offset)
    coef, centre = np.atleast_2d(params[0]), np.median(X, 0)
    at_centre = coef.astype(np.longdouble) @ centre + params[1]
    z = (X - centre) @ coef.T + at_centre.astype(np.float64) + offset
    return _mean_loss(z, y, weight) + np.sum(l2 * coef**2) + np.sum(l1 * np.abs(coef))


@threadpool_limits.wrap(1)  # BLAS threads that wait for a busy core slow it many times over
def optimum(X, y, *, l2=0.0, sample_weight=None, offset=None, fit_intercept=True):
    """F* and the parameters, by damped Newton on an orthonormal basis of the design."""
    X, y, weight, offset, classes = _setup(X, y, sample_weight, offset)
    (n, d), k = X.shape, 1 if classes == 2 else classes
    centre = np.median(X, 0) * fit_intercept
    design = np.c_[X - centre, np.full(n, float(fit_intercept))]
    ridge = np.sqrt(2 * l2 * np.ones(d))[:, None] * np.eye(d, d + 1)
    stacked = np.r_[design / np.sqrt(n), ridge]
    scale = np.linalg.norm(stacked, axis=0)
    scale[scale == 0] = 1
    _, sizes, axes = np.linalg.svd(stacked / scale, full_matrices=False)
    errors = np.finfo(float).eps * np.append(np.sqrt(np.mean(X**2, 0)), 0) / scale
    keep = sizes > 1e-14 + np.linalg.norm(axes * errors, axis=1) * (not np.all(l2))
    basis = (axes[keep] / sizes[keep, None] / scale).T
    Z, R, r = design @ basis, ridge @ basis, keep.sum()

    def value(u):
        return _mean_loss(Z @ u.T + offset, y, weight) + np.sum((u @ R.T) ** 2) / 2

    u = np.zeros((k, r))
    for _ in range(300):
        p = softmax(_all_logits(Z @ u.T + offset), axis=1)
        rest = p @ (1 - np.eye(classes))
        residual = np.where(np.eye(classes, dtype=bool)[y], -rest, p)[:, -k:]
        p, rest = p[:, -k:], rest[:, -k:]
        slope = (residual * weight[:, None]).T @ Z + u @ R.T @ R
        blocks = [
            [
                (Z.T * (weight * p[:, a] * (rest[:, a] if a == b else -p[:, b]))) @ Z
                + (a == b) * R.T @ R
                for b in range(k)
            ]
            for a in range(k)
        ]
        bends, axes = np.linalg.eigh(np.block(blocks))
        step = -(axes @ (slope.ravel() @ axes / np.maximum(bends, 1e-15 * bends[-1]))).reshape(k, r)
        now, length = value(u), 1.0
        while not value(u + length * step) <= now * (1 + 1e-15) and length > 1e-20:
            length /= 2
        while value(u + 2 * length * step) < value(u + length * step) - 1e-14 * now:
            length *= 2
        u = u + length * step
        if now - value(u) <= 1e-15 * now or now < 1e-14:
            break
    theta = (u - u.mean(0) * (k > 1)) @ basis.T
    coef, intercept = theta[:, :-1], theta[:, -1] * fit_intercept - theta[:, :-1] @ centre
    return value(u), (coef, intercept) if k > 1 else (coef[0], intercept[0])


def gap(model, X, y, **options):
    """(F - F*) / F* of a fitted model."""
    best = optimum(X, y, **options)[0]
    return (objective(model.params, X, y, **options) - best) / best


def make(n=500, d=5, *, classes=2, seed=0, dtype=np.float64, strength=1.0):
    """Normal columns, and labels drawn from a logistic model of them."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X.astype(dtype), draw_labels(X, classes, rng, strength)


def draw_labels(X, classes, rng, strength=1.0):
    logits = X @ rng.standard_normal((X.shape[1], classes)) * strength / np.sqrt(X.shape[1])
    return np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)

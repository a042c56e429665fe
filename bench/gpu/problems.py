"""Problems made on the card, and the outside objective that scores them there in float64."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.problems import Problem, class_clouds, correlating, with_c

_PARTS = 100  # so that making or scoring X needs little memory beside it; it divides every n


def two_classes(
    n: int, d: int, *, correlated: bool = False, unscaled: bool = False, dtype: str = "float32"
) -> Problem:
    """As `bench.problems.generated`. Unscaled columns go from 0.01 to 100, and are off centre."""
    rng = np.random.default_rng(0)
    mixing = correlating(d, rng) if correlated else np.eye(d)
    slopes = mixing @ rng.standard_normal(d)
    slopes *= 2 / np.linalg.norm(slopes)
    scale = np.geomspace(0.01, 100, d) if unscaled else np.ones(d)
    mean = scale * rng.standard_normal(d) * unscaled
    X, y = _in_parts(_logistic, (mixing * scale, mean, slopes), n, dtype)
    return with_c(X, y)


def embeddings(n: int, d: int, classes: int) -> Problem:
    """As `bench.problems.embeddings`."""
    means, mixing = class_clouds(d, classes, np.random.default_rng(0))
    mixing /= np.sqrt(np.mean(np.sum(mixing**2, 0)))
    return with_c(*_in_parts(_clouds, (mixing, means), n, "float32"))


def objective(problem: Problem, coef: Any, intercept: Any) -> float:
    coef, intercept = np.atleast_2d(np.asarray(coef, float)), np.ravel(np.asarray(intercept, float))
    with jax.enable_x64(True):
        total = float(_summed(_loss, problem.X, problem.y, coef, intercept))
    return total / len(problem.y) + problem.l2 * float(np.sum(coef**2))


def minimum(problem: Problem, coef: Any, intercept: Any) -> float:
    """F after a float64 Newton step from a close fit of two classes."""
    ridge = np.append(np.full(len(coef), 2 * problem.l2), 0)
    with jax.enable_x64(True):
        slope, matrix = jax.device_get(_summed(_newton, problem.X, problem.y, coef, intercept))
    theta, n = np.append(coef, intercept), len(problem.y)
    theta -= np.linalg.solve(matrix / n + np.diag(ridge), slope / n + ridge * theta)
    return objective(problem, theta[:-1], theta[-1])


def _logistic(keys: Any, n: int, mixing: Any, mean: Any, slopes: Any) -> tuple[Any, Any]:
    normal = jax.random.normal(keys[0], (n, len(slopes)))
    y = jax.random.logistic(keys[1], (n,)) < (normal * slopes[None]).sum(1) - 0.5
    return jnp.matmul(normal, mixing, precision="highest") + mean[None], y.astype(np.int32)


def _clouds(keys: Any, n: int, mixing: Any, means: Any) -> tuple[Any, Any]:
    y = jax.random.randint(keys[1], (n,), 0, len(means))
    normal = jax.random.normal(keys[0], (n, len(mixing))) + means[y]
    return jnp.matmul(normal, mixing, precision="highest"), y


@partial(jax.jit, static_argnums=(0, 2, 3))
def _in_parts(make: Callable[..., Any], args: Any, n: int, dtype: str) -> tuple[Any, Any]:
    def part(key: Any) -> tuple[Any, Any]:
        X, y = make(jax.random.split(key), n // _PARTS, *args)
        return X.astype(dtype), y

    X, y = jax.lax.map(part, jax.random.split(jax.random.key(0), _PARTS))
    return X.reshape(n, -1), y.ravel()


@partial(jax.jit, static_argnums=0)
def _summed(function: Callable[..., Any], X: Any, y: Any, *params: Any) -> Any:
    parts = X.reshape(_PARTS, -1, X.shape[1]), y.reshape(_PARTS, -1)
    results = jax.lax.map(lambda part: function(part[0].astype(float), part[1], *params), parts)
    return jax.tree.map(lambda result: result.sum(0), results)


def _loss(X: Any, y: Any, coef: Any, intercept: Any) -> Any:
    z = X @ coef.T + intercept[None]
    if len(coef) == 1:
        return jnp.logaddexp(0, (1 - 2 * y) * z[:, 0]).sum()
    return jax.nn.logsumexp(z - jnp.take_along_axis(z, y[:, None], 1), axis=1).sum()


def _newton(X: Any, y: Any, coef: Any, intercept: Any) -> Any:
    p, design = (
        jax.nn.sigmoid(X @ coef + intercept),
        jnp.pad(X, ((0, 0), (0, 1)), constant_values=1),
    )
    return (p - y) @ design, (design * (p * (1 - p))[:, None]).T @ design

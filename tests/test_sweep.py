"""Every hand derivative, the solvers' passes included, against autodiff and mpmath.

Each case is one set of rows whose logits all have about the same size, so that an error in a tail
cannot hide behind rows in the middle.
"""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.sparse

import jaxlogreg as jl
from jaxlogreg.data.device import DeviceRows
from jaxlogreg.data.host import host_rows
from jaxlogreg.maths.sums import Block
from jaxlogreg.objective import hessian
from jaxlogreg.objective.columns import Columns
from jaxlogreg.objective.objective import Objective, pack

ROWS = np.array([[1, 0.5], [-1, 0], [0.75, -0.25], [-1.5, 0.5], [1.25, 0], [-0.5, -0.25]])
SIZES = [0, 1e-6, 1, -1, 20, -20, 60, -90, 820, -820, 1e4, -1e4]


def exact(theta, y, weight, l2):
    """F, its gradient and its Hessian, from the definitions, in 120 digits."""
    with mpmath.workdps(120):
        precise = np.vectorize(lambda x: mpmath.mpf(float(x)), otypes=[object])
        logits, weight = precise(np.atleast_2d(theta)), precise(weight) / float(weight.sum())
        ridge = np.tile([l2, l2, 0], len(logits))
        value, slope, bend = (
            (ridge * logits.ravel() ** 2).sum(),
            2 * ridge * logits.ravel(),
            np.diag(2 * ridge),
        )
        for x, label, share in zip(precise(np.c_[ROWS, np.ones(6)]), y, weight, strict=True):
            odds = np.array([mpmath.exp(z) for z in [0] * (len(logits) == 1) + list(logits @ x)])
            p, own = odds / odds.sum(), np.arange(len(odds)) == label
            value += -share * mpmath.log(p[label])
            k = -len(logits)
            slope = slope + share * np.kron((p - 1 * own)[k:], x)
            bend = bend + share * np.kron((np.diag(p) - np.outer(p, p))[k:, k:], np.outer(x, x))
        return float(value), slope.astype(float), bend.astype(float)


def close(found, expected, tolerance):
    error = np.abs(np.ravel(np.asarray(found, float)) - np.ravel(expected)).max()
    return error <= tolerance * np.abs(expected).max() + 1e-36


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("weight", "l2"), [(None, 0.0), (np.array([3, 0, 0.5, 40, 1, 2]), 0.25)])
def test_sweep(dtype, classes, weight, l2):
    arithmetic = np.float64 if dtype == np.float64 else np.float32
    X, y = ROWS.astype(dtype), (ROWS[:, 0] > 0).astype(int)
    direction = (
        np.array([1, 0.25, 0.125])
        if classes == 2
        else np.array([[-1, 0, 0], [1, 0.25, 0.125], [0, 0.25, 0]])
    )
    stored = [
        Block(each, y, weight)
        for each in (X, np.asfortranarray(X), scipy.sparse.csr_array(X.astype(arithmetic)))
    ]
    storages = [host_rows(block, classes) for block in stored] + [
        DeviceRows(block, classes) for block in stored[::2]
    ]
    columns = Columns(np.zeros(2), np.ones(2), np.ones(2))
    passes = [Objective.of(rows, columns, l2=l2) for rows in storages]
    options = {"sample_weight": weight, "l2": l2}
    for size in SIZES:
        theta = (size * direction).astype(arithmetic)
        v = np.cos(np.arange(theta.size, dtype=arithmetic)).reshape(theta.shape)
        value, slope, bend = exact(theta, y, np.ones(6) if weight is None else weight, l2)
        # A logit's rounding error is a relative error of its exponential.
        tolerance = 20 * np.finfo(arithmetic).eps * (1 + min(abs(size), 100))
        params, tangent = (jl.Params(each[..., :-1], each[..., -1]) for each in (theta, v))
        with jax.enable_x64(dtype == np.float64):
            assert close(jl.loss(params, X, y, **options), value, tolerance), size
            assert close(pack(jl.gradient(params, X, y, **options)), slope, tolerance), size
            assert close(jl.hessian(params, X, y, **options), bend, tolerance), size
            assert close(
                pack(jl.hvp(params, tangent, X, y, **options)), bend @ v.ravel(), tolerance
            ), size
            automatic = pack(jax.grad(jl.loss)(params, X, y, **options))
            assert (
                close(automatic, slope, tolerance)
                or np.abs(automatic.ravel() - slope).max() < tolerance / 1e3
            ), size
            if weight is None:
                assert close(
                    pack(jl.per_example_gradients(params, X, y)).mean(0), slope, tolerance
                ), size
        for objective in passes:
            point = objective.evaluate(theta.astype(float))
            assert close(point.value, value, tolerance), size
            assert close(point.gradient, slope, tolerance), size
            assert close(
                hessian.times(objective, point.theta, v[None]), bend @ v.ravel(), tolerance
            ), size


@pytest.mark.parametrize(
    ("f", "grad_f"), [(jl.loss, jl.gradient), (jl.squared_error, jl.squared_error_gradient)]
)
@pytest.mark.parametrize("size", [0, 1, 8])
def test_the_checker_passes_our_gradients(f, grad_f, size):
    X, y = ROWS.astype(np.float32), np.array([1, 0, 0, 1, 1, 0])
    at = jl.Params(size * np.float32([1, 0.25]), np.float32(0.1 * size))
    jl.assert_gradient(lambda params: f(params, X, y), lambda params: grad_f(params, X, y), at)

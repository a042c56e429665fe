"""A right gradient passes, and the same with one entry off by 3% fails, wherever it is checked."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.special

from jaxlogreg import check_gradient

W = np.array([0.8, -0.5, 0.3, 1.2, -0.9, 0.6])


def spoiled(grad_f, entry):
    def wrong(x):
        factors = np.ones(len(x), np.float32)
        factors[entry] = 1.03
        return grad_f(x) * factors

    return wrong


def assert_tells_apart(f, grad_f, at, entry=0):
    right = check_gradient(f, grad_f, at)
    assert right.verdict == "pass", right
    wrong = check_gradient(f, spoiled(grad_f, entry), at)
    assert wrong.verdict == "fail", wrong
    assert wrong.worst.position == (entry,)
    return right


def sines(x):
    return np.sin(x).sum()


SIZES = np.array([1e-3, 1.0, 1e6, 1e6, 1e6, 1e6])
NUMPY_CASES = {
    "linear": (lambda x: np.dot(W, x), lambda x: W, W),
    "linear at zero": (lambda x: np.dot(W, x), lambda x: W, 0 * W),
    "quadratic at its minimum": (lambda x: np.square(x).sum(), lambda x: 2 * x, 0 * W),
    "quadratic beside its minimum": (lambda x: 1 + np.square(x).sum(), lambda x: 2 * x, 1e-20 * W),
    "cubic at its saddle": (lambda x: np.power(x, 3).sum(), lambda x: 3 * x**2, 0 * W),
    "rosenbrock at its minimum": (scipy.optimize.rosen, scipy.optimize.rosen_der, np.ones(4)),
    "large constant": (lambda x: 1e10 + sines(x), np.cos, W),
    "large constant, float32": (lambda x: 1e8 + sines(x), np.cos, W.astype(np.float32)),
    "far from the origin": (sines, np.cos, 1e9 + W),
    "fast oscillation": (lambda x: sines(1e4 * x), lambda x: 1e4 * np.cos(1e4 * x), W),
    "tiny values": (lambda x: np.exp(x).sum(), np.exp, W - 600),
    "small entry": (lambda x: SIZES @ np.sin(x), lambda x: SIZES * np.cos(x), W.astype("f4")),
    "log near 0": (lambda x: np.log(x).sum(), np.reciprocal, np.array([1e-12, 1.0])),
    "log near 1": (lambda x: np.log(1 - x).sum(), lambda x: 1 / (x - 1), np.array([1 - 1e-9, 0])),
    "math.sqrt": (lambda x: math.sqrt(x[0] - 1), lambda x: 0.5 / np.sqrt(x - 1), np.r_[1 + 1e-8]),
    "near a kink": (lambda x: np.fabs(x - 1).sum(), lambda x: np.sign(x - 1), np.r_[1 + 1e-8, 0]),
    "jump in curvature": (
        lambda x: (np.maximum(x - 1, 0) ** 2 + x).sum(),
        lambda x: 2 * np.maximum(x - 1, 0) + 1,
        np.array([1.0, 2.0]),
    ),
    "unused entries": (lambda x: np.sin(x[0]), lambda x: np.eye(6)[0] * np.cos(x[0]), W),
    "saturated": (lambda x: np.logaddexp(0, x).sum(), scipy.special.expit, np.r_[1, -50, 1e4]),
}


@pytest.mark.parametrize("name", NUMPY_CASES)
def test_awkward_functions(name):
    assert_tells_apart(*NUMPY_CASES[name])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [0.0, 1e-9, 1.0])
@pytest.mark.parametrize("units", [1.0, np.logspace(8, -8, 6)], ids=["plain", "wild"])
def test_any_units_and_any_precision_inside(logistic, dtype, size, units):
    assert_tells_apart(*logistic(dtype, units), size * W / units)


def test_a_float32_term_beside_a_float64_term(logistic):
    f, grad_f = logistic(np.float32)
    assert_tells_apart(lambda w: f(w) + w @ w / 100, lambda w: grad_f(w) + w / 50, W)


def test_float32_constants_near_the_optimum(rng):
    A = rng.normal(size=(30, 6)).astype(np.float32)
    gram, b = A.T @ A, A @ W
    at = W + 1e-3 * rng.normal(size=6)
    assert_tells_apart(lambda x: np.square(A @ x - b).sum(), lambda x: 2 * (gram @ x - b @ A), at)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.float32])
def test_narrow_jax_dtypes(dtype):
    report = assert_tells_apart(lambda x: jnp.sin(x).sum(), jnp.cos, jnp.asarray(W, dtype))
    assert set(report.witnesses) == {"autodiff", "differences", "taylor"}


def test_code_that_refuses_float64():
    def f(x):
        return jax.lax.scan(lambda total, v: (total + jnp.sin(v), None), jnp.float32(0), x)[0]

    assert_tells_apart(f, jnp.cos, W)


def test_random_numbers_that_change_with_64_bit_types():
    key = jax.random.key(0, impl="rbg")  # which compiles sooner than the default
    drawn = jax.random.normal(key, (6,))
    report = check_gradient(lambda x: x @ jax.random.normal(key, (6,)), lambda x: drawn, W)
    assert report.verdict == "pass"


def test_functions_that_write_to_their_argument():
    at = W.copy()
    assert_tells_apart(lambda x: np.sin(x, out=x).sum(), lambda x: np.cos(x, out=x), at)
    np.testing.assert_array_equal(at, W)


def test_slight_noise_is_seen_through(rng):
    assert_tells_apart(lambda x: sines(x) + 1e-7 * rng.normal(), np.cos, W)


def test_heavy_noise_is_named(rng):
    for grad_f in (np.cos, spoiled(np.cos, 0)):
        report = check_gradient(lambda x: sines(x) + rng.normal(), grad_f, W)
        assert (report.verdict, report.obstacle) == ("inconclusive", "noise")


def test_a_gradient_of_the_trend_under_a_ripple_is_left_open():
    report = check_gradient(lambda x: sines(x) + 1e-6 * np.sin(1e9 * x.sum()), np.cos, W)
    assert (report.verdict, report.obstacle) == ("inconclusive", "noise")


@pytest.mark.parametrize(
    ("grad_f", "verdict"),
    [
        (np.sign, "inconclusive"),
        (lambda x: np.where(x < 0, -1.0, 1.0), "inconclusive"),
        (lambda x: np.where(x == 0, 5.0, np.sign(x)), "fail"),
        (lambda x: np.sign(x) * [0.5, 1], "fail"),
        (lambda x: np.sign(x) * [1, 1.03], "fail"),
    ],
)
def test_at_a_kink(grad_f, verdict):
    report = check_gradient(lambda x: np.fabs(x).sum(), grad_f, np.array([0.0, 1.0]))
    assert report.verdict == verdict
    assert report.obstacle == ("kink" if verdict == "inconclusive" else None)


def test_a_bias_that_normalisation_cancels(rng):
    X = rng.normal(size=(500, 2)).astype(np.float32)

    def f(p):
        z = X @ p["w"] + p["b"]
        return jnp.sum(jnp.tanh((z - z.mean(0, keepdims=True)) / z.std(0, keepdims=True)) ** 3)

    at = {"w": W.reshape(2, 3), "b": np.zeros((1, 3))}
    assert check_gradient(f, jax.jit(jax.grad(f)), at).verdict == "pass"


def test_a_staircase_is_not_taken_for_its_trend():
    assert check_gradient(lambda x: np.rint(x).sum(), np.ones_like, W).verdict == "inconclusive"
    assert check_gradient(lambda x: np.rint(x).sum(), np.zeros_like, W + 0.05).verdict == "pass"


def test_on_the_boundary_of_the_domain():
    report = check_gradient(lambda x: np.sqrt(x) ** 3, lambda x: 1.5 * np.sqrt(x), 0.0)
    assert (report.verdict, report.obstacle) == ("inconclusive", "boundary")


def test_a_formula_for_symmetric_matrices_passes_at_its_optimum():
    at = np.array([[2.0, 0.5], [0.5, 1.0]])
    target = np.linalg.inv(at)
    report = check_gradient(
        lambda A: np.linalg.slogdet(A)[1] - np.sum(target * A),
        lambda A: np.linalg.inv(A) - target,
        at,
    )
    assert report.verdict == "pass"


def test_the_tolerance_is_the_callers_to_set():
    arguments = sines, lambda x: np.cos(x) * (1 + 1e-4), W
    assert check_gradient(*arguments).verdict == "fail"
    assert check_gradient(*arguments, rtol=1e-3).verdict == "pass"


@pytest.mark.parametrize("xp", [np, jnp])
def test_one_small_entry_among_many(xp, rng):
    at = rng.normal(size=10_000).astype(np.float32)
    entry = int(np.argsort(np.abs(at))[10])
    assert_tells_apart(lambda x: xp.cos(x).sum(), lambda x: -xp.sin(x), at, entry)


def test_many_entries_cost_few_calls(rng):
    calls = []

    def f(x):
        calls.append(None)
        return sines(x)

    assert check_gradient(f, np.cos, rng.normal(size=20_000)).verdict == "pass"
    assert len(calls) < 1000


@pytest.mark.parametrize("seed", range(3))
def test_a_convention_where_many_kinks_meet_does_not_fail(seed):
    rng = np.random.default_rng(seed)
    X, pulls = rng.normal(size=(100, 10)), rng.normal(size=(100, 8))
    report = check_gradient(
        lambda w: 1 + np.sum(pulls * np.maximum(X @ w, 0)),
        lambda w: X.T @ (pulls * (X @ w > 0)),
        np.zeros((10, 8)),
    )
    assert (report.verdict, report.obstacle) == ("inconclusive", "kink")

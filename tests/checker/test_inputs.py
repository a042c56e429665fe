"""Any pytree is accepted, bad input is explained, and nothing global changes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlogreg import check_gradient, check_hvp


class Layer(NamedTuple):
    w: jax.Array
    b: float


def mixed_tree():
    layer = Layer(jnp.array([0.5, -1.5], jnp.bfloat16), 0.25)
    return {"layer": layer, "gain": np.float32(2), "power": 3, "mask": None, "name": "net"}


def mixed_f(p):
    return p["gain"] * jnp.sum((p["layer"].w + p["layer"].b) ** p["power"])


def mixed_gradient(p, b_factor=1):
    z = p["layer"].w + p["layer"].b
    inner = p["gain"] * p["power"] * z ** (p["power"] - 1)
    return {"layer": Layer(inner, b_factor * inner.sum()), "gain": jnp.sum(z ** p["power"])}


def test_a_tree_of_mixed_leaves():
    x64 = jax.config.jax_enable_x64
    right = check_gradient(mixed_f, mixed_gradient, mixed_tree())
    assert right.verdict == "pass"
    assert "at['name'], at['power']" in str(right)
    wrong = check_gradient(mixed_f, lambda p: mixed_gradient(p, 1.03), mixed_tree())
    assert (wrong.verdict, wrong.worst.name) == ("fail", "at['layer'].b")
    assert jax.config.jax_enable_x64 == x64


@pytest.mark.parametrize("container", [tuple, list, np.array])
def test_one_sequence_may_stand_for_another(container):
    report = check_gradient(
        lambda p: np.sin(p[0]) * p[1], lambda p: container([p[1], 0.0]), [0.0, 2.0]
    )
    assert report.verdict == "pass"


@pytest.mark.parametrize(
    ("f", "grad_f", "at", "error", "message"),
    [
        (np.sin, np.cos, 1, TypeError, "write 1.0 for 1"),
        (np.sin, np.cos, {"z": 1j}, TypeError, r"at\['z'\] is complex"),
        (np.sum, np.ones_like, np.r_[1, np.nan], ValueError, r"at is not, at index \(1,\)"),
        (np.sin, np.cos, np.ones(3), TypeError, r"one real number, and returned shape \(3,\)"),
        (lambda x: None, np.cos, 1.0, TypeError, "returned NoneType"),
        (lambda x: (x, {"aux": x}), np.cos, 1.0, TypeError, "returned tuple"),
        (np.log, np.reciprocal, -1.0, ValueError, r"f\(at\) is nan"),
        (np.sin, np.ones(1), 1.0, TypeError, "grad_f must be a function, got ndarray"),
        (lambda x: {}["key"], np.cos, 1.0, KeyError, "key"),
    ],
)
def test_bad_input_names_its_cause(f, grad_f, at, error, message):
    with pytest.raises(error, match=message):
        check_gradient(f, grad_f, at)


def test_bad_options_and_gradients_are_refused():
    with pytest.raises(ValueError, match="rtol must be"):
        check_gradient(np.sin, np.cos, 1.0, rtol=-1)
    with pytest.raises(ValueError, match="grad_f must return a pytree like at; wrong shape"):
        check_hvp(np.sum, np.multiply, np.ones(2))


@pytest.mark.parametrize("branch", [False, True])
def test_code_that_closes_over_numpy_data_still_runs_afterwards(branch, rng):
    X, at = rng.normal(size=(20, 3)), jnp.ones(3)

    def f(w):
        total = jnp.sin(X @ w).sum()
        return 0.0 if branch and total > 100 else total

    assert check_gradient(f, lambda w: 2 * jnp.cos(X @ w) @ X, at).verdict == "fail"
    np.testing.assert_allclose(jax.grad(f)(at), np.cos(X.sum(axis=1)) @ X, rtol=1e-4)


@pytest.mark.parametrize(
    ("at", "grad_f"),
    [
        ([1, 0.5], lambda p: [999.0, p[0]]),
        ([True, 0.5], lambda p: [999.0, p[0]]),
        ((1, 0.5), lambda p: np.array([0, p[0]])),
        ({0: np.int32(1), 1: 0.5}, lambda p: {0: p[1], 1: p[0]}),
    ],
)
def test_a_derivative_for_an_integer_is_not_passed_unchecked(at, grad_f):
    with pytest.raises(TypeError, match=r"at\[0\] is an integer"):
        check_gradient(lambda p: p[0] * p[1], grad_f, at)
    assert check_gradient(lambda p: p[0] * p[1], lambda p: [None, p[0]], [at[0], at[1]])


def test_a_jax_integer_is_a_seed():
    at, seed = np.arange(1.0, 4), jnp.int32(3)
    assert check_gradient(lambda x: np.sin(x).sum(), np.cos, at, seed=seed)
    assert check_hvp(np.sin, lambda x, v: np.cos(x) * v, at, seed=seed)

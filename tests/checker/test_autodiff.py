"""Autodiff is a witness, and can be the one that is wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlogreg import check_gradient


@jax.custom_vjp
def bad_sine(x):
    return jnp.sin(x)


bad_sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, out: (1.03 * out * jnp.cos(x),))


@jax.custom_jvp
def bad_forward_sine(x):
    return jnp.sin(x)


bad_forward_sine.defjvps(lambda tangent, _, x: 1.03 * tangent * jnp.cos(x))

X = np.array([0.4, -1.1, 2.0], np.float32)
TRAPS = {
    "corner": (lambda z: jnp.maximum(z, 0) + jnp.log1p(jnp.exp(-abs(z))), jax.nn.sigmoid, 0 * X),
    "custom_vjp": (bad_sine, jnp.cos, X),
    "custom_jvp": (bad_forward_sine, jnp.cos, X),
    "stop_gradient": (lambda x: x * jax.lax.stop_gradient(x), lambda x: 2 * x, X),
}


@pytest.mark.parametrize("cause", TRAPS)
def test_the_differences_overrule_autodiff(cause):
    terms, grad_f, at = TRAPS[cause]

    def f(x):
        return terms(x).sum()

    right = check_gradient(f, grad_f, at)
    assert (right.verdict, right.autodiff_wrong) == ("pass", True)
    assert cause in str(right)
    copied = check_gradient(f, jax.jit(jax.grad(f)), at)
    assert (copied.verdict, copied.autodiff_wrong) == ("fail", True)


def drowned(terms):
    """A sum whose float32 rounding is larger than its variation."""
    return lambda x: terms(x.astype(jnp.float32)).sum() + 1e8


def test_autodiff_decides_where_noise_blinds_the_differences():
    f = drowned(jax.nn.softplus)
    assert check_gradient(f, jax.nn.sigmoid, X).verdict == "pass"
    assert check_gradient(f, lambda x: 1.03 * jax.nn.sigmoid(x), X).verdict == "fail"


@pytest.mark.parametrize("cause", ["corner", "custom_vjp", "custom_jvp"])
def test_but_not_where_it_may_be_wrong_itself(cause):
    terms, _, at = TRAPS[cause]
    f = drowned(terms)
    assert check_gradient(f, jax.jit(jax.grad(f)), at).verdict == "inconclusive"


def test_python_control_flow_keeps_autodiff():
    report = check_gradient(lambda x: x @ x if x[0] > 0 else 0.0, lambda x: 2 * x, X)
    assert (report.verdict, report.autodiff_wrong) == ("pass", False)
    assert "autodiff" in report.witnesses


def test_a_traceable_gradient_is_compiled_once_for_each_precision():
    calls = []

    def grad_f(x):
        calls.append(None)
        return 2 * jnp.cos(x)

    assert check_gradient(lambda x: jnp.sin(x).sum(), grad_f, X).verdict == "fail"
    assert len(calls) <= 4  # two plain calls, and two traces

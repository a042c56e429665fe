"""`check_vjp` and `check_jvp`: any pytree out, several arguments, and complex leaves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from bench import checker_layers
from jaxlogreg import check_jvp, check_vjp

X, W = np.array([0.4, -1.1, 2.0]), np.array([0.7, 0.2, -0.5])
NUMPY_CASES = [c for c in checker_layers.cases(0) if (c.style, c.dtype) == ("numpy", "float64")]


@pytest.mark.parametrize(
    "case", NUMPY_CASES, ids=lambda c: f"{c.family.__name__}-{c.mode}-{c.wrong}"
)
def test_layers_with_and_without_a_planted_error(case):
    f, derivative, args, _ = case.build("numpy")
    check = check_vjp if case.mode == "vjp" else check_jvp
    report = check(f, *args, **{case.mode: derivative})
    if case.wrong:
        assert (report.verdict, report.suggested_rtol) == ("fail", None), report
    else:
        assert report or (case.family is checker_layers.ode and report.suggested_rtol), report


@pytest.mark.parametrize("x", [X, 0.4], ids=["vector", "scalar"])
@pytest.mark.parametrize("misread", [np.ones_like, np.abs, np.square])
def test_a_rule_must_be_linear_in_what_it_is_given(misread, x):
    assert check_vjp(np.sin, x, vjp=lambda c, x: misread(c) * np.cos(x)).verdict == "fail"
    assert check_jvp(np.sin, x, jvp=lambda t, x: misread(t[0]) * np.cos(x)).verdict == "fail"


def test_by_default_the_rules_in_f_are_checked():
    backward, forward = jax.custom_vjp(lambda x: jnp.sin(x)), jax.custom_jvp(lambda x: jnp.sin(x))
    backward.defvjp(lambda x: (jnp.sin(x), x), lambda x, _: (jnp.cos(x),))
    forward.defjvps(lambda t, _, x: t * jnp.cos(x) * jnp.array([1, 1.03, 1]))
    x = jnp.asarray(X, jnp.float32)
    assert check_vjp(backward, x).verdict == "fail"
    assert check_jvp(forward, x).worst.name == "args[0][1]"


@pytest.mark.parametrize("check", [check_vjp, check_jvp])
def test_jax_passes_on_mixed_arguments_and_results(check):
    def f(z, power, w):
        return {"z": w * z.conj() ** power, "rank": jnp.int32(1)}, "auxiliary"

    assert check(f, jnp.array([1 + 2j, -0.5j]), 2, jnp.array([0.5, 1.5]), has_aux=True)


def test_complex_cotangents_follow_jax():
    z = X + 1j * W
    assert check_vjp(np.exp, z, vjp=lambda c, z: c * np.exp(z))
    assert check_vjp(np.exp, z, vjp=lambda c, z: c * np.exp(z).conj()).verdict == "fail"
    report = check_vjp(np.abs, z, vjp=lambda c, z: c * z / np.abs(z))
    assert report.pattern == "flipped sign in args[0].imag"


def test_argnums_choose_and_order_the_arguments():
    def f(x, settings, w):
        return settings["gain"] * x * np.sin(w)

    def vjp(c, x, settings, w):
        return settings["gain"] * c * x * np.cos(w), settings["gain"] * c * np.sin(w)

    args = X, {"gain": 2.0, "unused": np.array([-np.inf])}, W
    assert check_vjp(f, *args, argnums=(-1, 0), vjp=vjp)
    assert check_vjp(f, *args, argnums=(0, 2), vjp=vjp).verdict == "fail"
    assert check_vjp(f, *args, argnums=2, vjp=lambda *a: vjp(*a)[0])
    assert check_vjp(f, *args, argnums=2, vjp=lambda *a: vjp(*a)[:1])
    assert check_jvp(f, *args, argnums=2, jvp=lambda t, *a: vjp(*t, *a)[0])


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.03, "fail")])
def test_a_large_result_does_not_hide_a_small_one(factor, verdict):
    report = check_vjp(
        lambda x: (1e7 * np.sin(x), np.exp(x)),
        X,
        vjp=lambda c, x: 1e7 * c[0] * np.cos(x) + factor * c[1] * np.exp(x),
    )
    assert (report.verdict, report.suggested_rtol) == (verdict, None)


def test_one_wrong_entry_of_a_large_jvp_is_not_taken_for_a_solvers_error(rng):
    x, factors = rng.uniform(0.5, 1, 1000), np.where(np.arange(1000) == 7, 1.03, 1)
    assert check_jvp(np.sin, x, jvp=lambda t, x: t[0] * np.cos(x))
    report = check_jvp(np.sin, x, jvp=lambda t, x: factors * t[0] * np.cos(x))
    assert (report.worst.name, report.suggested_rtol) == ("args[0][7]", None)


def test_attentions_key_bias_has_a_derivative_that_cancels_to_rounding():
    q, k, v = np.random.default_rng(20).normal(size=(3, 5, 3))

    def vjp(c, bias, v):
        p, d = softmax(q @ (k + bias).T, axis=1), c @ v.T
        d = p * (d - (p * d).sum(axis=1, keepdims=True))
        return (d.T @ q).sum(axis=0), p.T @ c

    assert check_vjp(lambda bias, v: softmax(q @ (k + bias).T, axis=1) @ v, k[0], v, vjp=vjp)


def test_derivatives_of_the_wrong_form_fail():
    assert check_vjp(np.multiply, X, W, vjp=lambda c, x, w: c * w).pattern == "wrong structure"
    assert check_vjp(np.sin, X, vjp=lambda c, x: c @ x).pattern == "wrong shape"
    assert check_jvp(np.sin, X, jvp=lambda t, x: t[0] @ x).pattern == "wrong shape"


@pytest.mark.parametrize("check", [check_vjp, check_jvp])
@pytest.mark.parametrize(
    ("args", "options", "error", "message"),
    [
        ((np.sin,), {}, TypeError, "give the arguments of f"),
        ((X, X), {}, TypeError, "f must be a function"),
        ((np.sin, 1), {}, TypeError, "args must hold at least one floating-point"),
        ((np.argmax, X), {}, TypeError, r"f\(\*args\) must hold at least one floating-point"),
        ((lambda x: x * np.inf, X), {}, ValueError, r"f\(\*args\) must be finite"),
        ((np.sin, X), {"has_aux": True}, TypeError, "must return a pair"),
        ((np.sin, X), {}, TypeError, "To check your own, pass"),
        *[((np.add, X, W), {"argnums": a}, ValueError, "argnums") for a in (2, (0, -2), (), 0.5)],
    ],
)
def test_bad_input_names_its_cause(check, args, options, error, message):
    with pytest.raises(error, match=message):
        check(*args, **options)

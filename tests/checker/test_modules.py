"""Modules have fields that their gradients leave out, and gradients of another type."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlogreg import check_gradient, check_vjp


@jax.tree_util.register_dataclass
@dataclass
class Scale:
    w: np.ndarray
    rate: float


def test_only_a_module_may_leave_out_a_float():
    def verdict(grad_f):
        at = Scale(np.array([0.4, -1.1]), 2.0)
        return check_gradient(lambda m: m.rate * np.sin(m.w).sum(), grad_f, at).verdict

    assert verdict(lambda m: Scale(m.rate * np.cos(m.w), None)) == "pass"
    assert verdict(lambda m: {"w": m.rate * np.cos(m.w)}) == "pass"
    assert verdict(lambda m: {"w": np.cos(m.w)}) == "fail"
    assert verdict(lambda m: Scale(m.rate * np.cos(m.w), 0.0)) == "fail"
    assert verdict(lambda m: Scale(None, np.sin(m.w).sum())) == "fail"
    assert verdict(lambda m: {}) == "fail"
    for partial in ({"a": 2.0}, {"a": 2.0, "b": None}):
        at = {"a": 1.0, "b": 2.0}
        assert not check_gradient(lambda p: p["a"] * p["b"], lambda _, g=partial: g, at)


def test_equinox():
    eqx = pytest.importorskip("equinox")
    x = jnp.array([0.4, -1.1])
    model = eqx.nn.Sequential([eqx.nn.RMSNorm(2), eqx.nn.Dropout(inference=True)])

    def f(model):
        return model(x).sum()

    report = check_gradient(f, eqx.filter_grad(f), model)
    assert report.verdict == "pass"
    assert "held fixed: at.layers[1].p" in str(report)
    assert "held fixed: args[0].layers[1].p" in str(check_vjp(lambda m, x: m(x), model, x))


def test_flax():
    nnx = pytest.importorskip("flax.nnx")
    x, model = jnp.array([[0.4], [-1.1]]), nnx.BatchNorm(1, rngs=nnx.Rngs(0))

    def f(model):
        return model(x)[0, 0]

    report = check_gradient(f, nnx.grad(f), model)
    assert report.verdict == "pass"
    assert "held fixed: at.mean" in str(report)
    assert not model.mean[...].any()

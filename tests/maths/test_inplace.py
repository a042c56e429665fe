"""The products that a GPU makes by multiplying and summing."""

import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxlogreg.maths.inplace import InPlace


@pytest.mark.parametrize("classes", [(), (3,)])
@pytest.mark.parametrize("n", [5, 512, 700])
@pytest.mark.parametrize("has_layouts", [True, False])
def test_they_are_the_matrix_products(classes, n, has_layouts, x64, monkeypatch):
    if not has_layouts:
        monkeypatch.setitem(sys.modules, "jax.experimental.layout", None)
    rng = np.random.default_rng(0)
    X, coef, values = (rng.normal(size=shape) for shape in ((n, 7), (*classes, 7), (*classes, n)))
    logits, gradient = jax.jit(
        lambda X: (InPlace(X).project(coef), InPlace(X).back_project(values))
    )(X)
    assert_allclose(logits, coef @ X.T, atol=1e-12)
    assert_allclose(gradient, values @ X, atol=1e-12)

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxlogreg as jl
from jaxlogreg import Params
from tests import oracle

pytestmark = pytest.mark.usefixtures("x64")
X, Y = oracle.make(30, 3)
START = Params(np.array([0.3, -0.2, 0.5]), np.float64(0.1))


@pytest.mark.parametrize("step", [jl.gd_step, jl.sgd_step])
@pytest.mark.parametrize("rows", [1, 30])
def test_a_step_is_the_textbook_update(step, rows):
    errors = expit(X[:rows] @ START.coef + START.intercept) - Y[:rows]
    new = step(START, X[:rows], Y[:rows], 0.7, l2=0.05)
    assert_allclose(new.coef, START.coef - 0.7 * (errors @ X[:rows] / rows + 0.1 * START.coef))
    assert_allclose(new.intercept, START.intercept - 0.7 * errors.mean())


@pytest.mark.parametrize("step", [jl.gd_step, jl.sgd_step])
def test_a_new_rate_compiles_nothing(step, compiles):
    with compiles() as first:
        step(START, X[:11], Y[:11], 0.1, l2=0.1)
        assert first() > 0
    with compiles() as again:
        step(START, X[:11], Y[:11], 0.2, l2=0.3)
        assert again() == 0


@pytest.mark.parametrize("shape", [(), (3,)])
def test_per_example_gradients_equal_autodiff(shape):
    rng = np.random.default_rng(0)
    params = Params(rng.normal(size=(*shape, 3)), rng.normal(size=shape))
    expected = jax.vmap(lambda x, y: jax.grad(jl.loss)(params, x[None], y[None]))(X, Y)
    for found, wanted in zip(jl.per_example_gradients(params, X, Y), expected, strict=True):
        assert found.shape == wanted.shape
        assert_allclose(found, wanted)

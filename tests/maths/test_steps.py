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


def random_case(shape, soft):
    rng = np.random.default_rng(0)
    params = Params(rng.normal(size=(*shape, 3)), rng.normal(size=shape))
    y = rng.dirichlet(np.ones(shape or 2), len(X)) if soft else Y
    rows = jax.vmap(lambda x, y: jax.grad(jl.loss)(params, x[None], y[None]))(X, y)
    return params, y, rng.exponential(size=len(X)), jax.tree.map(np.asarray, rows)


@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize("soft", [False, True])
def test_per_example_gradients_equal_autodiff(shape, soft):
    params, y, weight, rows = random_case(shape, soft)
    plain = jl.per_example_gradients(params, X, y)
    weighted = jl.per_example_gradients(params, X, y, sample_weight=weight)
    for found, scaled, wanted in zip(plain, weighted, rows, strict=True):
        assert_allclose(found, wanted, strict=True)
        assert_allclose(scaled, (wanted.T * weight).T)


@pytest.mark.parametrize("step", [jl.gd_step, jl.sgd_step])
def test_a_step_takes_probabilities_and_a_penalty_for_each_column(step):
    (params, y, _, rows), l2 = random_case((3,), True), np.array([0.5, 0, 2])
    wanted = params.coef - 0.7 * (rows.coef.mean(0) + 2 * l2 * params.coef)
    assert_allclose(step(params, X, y, 0.7, l2=l2).coef, wanted)
    with pytest.raises(ValueError, match="one value for each column"):
        step(params, X, y, 0.7, l2=l2[:2])


@pytest.mark.parametrize(("shape", "soft"), [((), False), ((3,), False), ((3,), True)])
@pytest.mark.parametrize("clip", [0.0, 0.8, np.inf])
def test_clipped_gradient_is_the_mean_of_clipped_rows(shape, soft, clip):
    params, y, weight, rows = random_case(shape, soft)
    norms = np.linalg.norm(np.c_[*(part.reshape(len(X), -1) for part in rows)], axis=1)
    assert norms.min() < 0.8 < norms.max()
    for weights in (None, weight):
        found = jl.clipped_gradient(params, X, y, clip=clip, sample_weight=weights)
        for part, row in zip(found, rows, strict=True):
            clipped = (row.T * np.minimum(1, clip / norms)).T
            assert_allclose(part, np.average(clipped, 0, weights))


def test_clipping_rows_that_are_fitted_exactly_or_have_no_weight():
    X, y = np.array([[1.0], [-1], [1e308]]), np.array([1, 1, 7])

    def clipped(coef):
        params = Params(coef, 0.0)
        return jl.clipped_gradient(params, X, y, clip=1.0, sample_weight=[1, 1, 0]).intercept

    assert_allclose(clipped(np.array([1e3])), -(0.5**0.5) / 2)
    X = X.clip(max=1)
    assert_allclose(jax.grad(clipped)(np.array([1e3])), 0)


def test_bad_clips_and_labels():
    assert np.isnan(jl.clipped_gradient(START, X, Y, clip=-1.0).coef).all()
    assert np.isnan(jl.clipped_gradient(START, X, Y + 2, clip=1.0).coef).all()
    with pytest.raises(ValueError, match="clip must be one number"):
        jl.clipped_gradient(START, X, Y, clip=np.ones(30))


def test_clipping_forms_no_gradient_for_each_row():
    case = Params(np.zeros((50, 200)), np.zeros(50)), np.zeros((256, 200)), np.zeros(256)
    programs = jl.clipped_gradient.lower(*case, clip=1.0), jl.gradient.lower(*case)
    clipped, plain = (each.compile().memory_analysis().temp_size_in_bytes for each in programs)
    assert clipped <= 2 * plain

"""Which pass a fit takes: the kernel where it passes its trial, and else XLA's."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_array_equal

import jaxlogreg as jl
from jaxlogreg.data import placement
from jaxlogreg.maths import kernel
from jaxlogreg.objective import fused
from tests import oracle

X, Y = oracle.make(600, 7, dtype=np.float32)
L2 = 1e-3


@pytest.fixture(autouse=True)
def fresh_trials(entries, request, monkeypatch):
    monkeypatch.setattr(fused, "_verdicts", {})
    if jax.default_backend() == "cpu":
        request.getfixturevalue("interpreted")


@pytest.fixture
def replace_kernel(monkeypatch):
    """`replace_kernel(f)` puts `f(the real one, *arguments)` in the kernel's place."""
    real = kernel.loss_and_gradient

    def replace(faulty):
        jax.clear_caches()
        monkeypatch.setattr(kernel, "loss_and_gradient", lambda *args: faulty(real, *args))

    yield replace
    jax.clear_caches()


def fit_there(**options):
    return jl.fit(jnp.asarray(X), Y, l2=L2, **options)


def assert_optimal(model, *, used_kernel):
    assert (model.status, model.used_kernel) == ("converged", used_kernel)
    assert oracle.gap(model, X, Y, l2=L2) < 1e-7


def test_resident_rows_take_it_unless_it_is_turned_off(tmp_path):
    assert_optimal(model := fit_there(), used_kernel=True)
    assert_array_equal(fit_there().coef, model.coef)  # with the trial and without
    model.save(tmp_path / "model")
    assert jl.load(tmp_path / "model").used_kernel
    assert_optimal(fit_there(kernel=False), used_kernel=False)
    assert_optimal(fit_there(solver=optax.lbfgs()), used_kernel=True)
    assert_optimal(jl.fit(X, Y, l2=L2), used_kernel=False)


def test_streams_take_it_for_all_but_tiny_chunks():
    chunks = [(jnp.asarray(X[rows]), Y[rows]) for rows in (slice(590), slice(590, None))]
    assert_optimal(jl.fit(lambda: iter(chunks), l2=L2), used_kernel=True)


def test_rows_that_pass_through_the_card_take_it(monkeypatch):
    monkeypatch.setattr(placement, "free_bytes", lambda _: X.nbytes)
    assert_optimal(jl.fit(X, Y, l2=L2, devices=jax.devices()[0]), used_kernel=True)


def test_estimators_pass_the_choice_on():
    for make in (jl.LogisticRegression, lambda **given: jl.LogisticRegressionCV(cv=2, **given)):
        for choice in (True, False):
            estimator = make(l2=L2, devices=jax.devices()[0], kernel=choice)
            assert_optimal(estimator.fit(X, Y).model_, used_kernel=choice)


def test_shifted_bfloat16_rows_with_weights_and_offsets():
    rng = np.random.default_rng(0)
    rows = (X + np.float32([60, 0, 0, 0, 0, 0, 0])).astype(jnp.bfloat16)
    given = {"sample_weight": rng.poisson(1, len(Y)), "offset": rng.normal(size=len(Y)), "l2": L2}
    rows[given["sample_weight"] == 0] = 1e30
    model = jl.fit(jnp.asarray(rows), Y, **given)
    assert model.used_kernel
    assert oracle.gap(model, rows.astype(np.float32), Y, **given) < 1e-7


def cannot_compile(real, *args):
    raise NotImplementedError("a new JAX")


def loses_a_row(real, data, *args):
    return real(data.select(slice(1, None)), *args)


def rounds_the_coefficients(real, data, params, shift):
    return real(data, params._replace(coef=jax.lax.reduce_precision(params.coef, 8, 7)), shift)


@pytest.mark.parametrize("faulty", [cannot_compile, loses_a_row, rounds_the_coefficients])
def test_a_faulty_kernel_is_left_out(faulty, replace_kernel):
    replace_kernel(faulty)
    assert_optimal(fit_there(), used_kernel=False)


def test_a_failure_after_the_trial_is_no_error(replace_kernel, monkeypatch):
    monkeypatch.setattr(fused, "_TRIAL_ROWS", 200)
    replace_kernel(lambda real, data, *args: real(data, *args) if len(data.X) == 200 else 1 / 0)
    assert_optimal(fit_there(), used_kernel=False)


def test_bad_rows_are_named_and_do_not_count_against_the_kernel():
    with pytest.raises(ValueError, match="row 0, column 2"):
        jl.fit(jnp.asarray(X).at[0, 2].set(np.nan), Y)
    assert_optimal(fit_there(), used_kernel=True)

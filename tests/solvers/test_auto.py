"""The default solver against an independent optimum, on data that is hard in known ways."""

import tracemalloc
import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxlogreg import FitWarning, fit
from tests import awkward, oracle

SIZES = pytest.mark.parametrize("n", [600, 40_000])  # its own sample, and not
DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def assert_optimal(X, y, **options):
    model = fit(X, y, **options)
    assert model.status == "converged"
    assert oracle.gap(model, X, y, **options) <= 1e-7
    return model


@pytest.mark.parametrize(
    ("seed", "classes"), [(seed, 2) for seed in range(60)] + [(seed, 3) for seed in range(20)]
)
def test_awkward_problems(seed, classes):
    X, y, options, faults = awkward.problem(seed, largest=25_000, classes=classes)
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        model = fit(X, y, **options)
    assert model.status == "converged" or (model.status == "separated" and not options["l2"]), (
        faults
    )
    best = oracle.optimum(X, y, **options)[0]
    assert oracle.objective(model.params, X, y, **options) <= best * (1 + 1e-7) + 1e-10, faults


@SIZES
@DTYPES
@pytest.mark.parametrize("l2", [0, 1e-3])
def test_columns_of_any_scale(n, dtype, l2):
    X, y = oracle.make(n, 6)
    X = X * [1e4, 1, 3e6, 1e-9, 1e20, 1e-25] + [0, 1e4, 1.7e9, 0, 0, 0]
    assert_optimal(X.astype(dtype), y, l2=l2)


@SIZES
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_float64_is_honoured_with_x64_off(n, fit_intercept):
    X, y = oracle.make(n, 3)
    X = np.c_[X[:, 0] + 1e9, X[:, 1:], np.ones(n)]
    model = fit(X, y, fit_intercept=fit_intercept)
    best = oracle.optimum(X, y)[0]
    assert (model.status, model.coef.dtype) == ("converged", np.float64)
    assert oracle.objective(model.params, X, y) <= best * (1 + 1e-7)
    assert not jax.config.jax_enable_x64


@SIZES
def test_a_design_whose_gram_matrix_is_singular_to_rounding(n):
    rng = np.random.default_rng(0)
    x, hidden = rng.normal(size=(2, n))
    assert_optimal(np.c_[x, x + 1e-9 * hidden], rng.logistic(size=n) < 2 * hidden)
    t = rng.uniform(1, 2, n)
    assert_optimal(np.vander(t, 9), rng.logistic(size=n) < np.sin(15 * t))


@DTYPES
def test_row_order_does_not_matter(dtype):
    X, y = oracle.make(50_000, 4, dtype=dtype)
    group = np.random.default_rng(0).choice(4, len(y), p=[0.9, 0.09, 0.009, 0.001])
    X = np.c_[X, np.eye(4, dtype=dtype)[group]]
    for order in (
        np.arange(len(y))[::-1],
        np.argsort(y, stable=True),
        np.argsort(group, stable=True),
    ):
        assert assert_optimal(X[order], y[order]).passes <= 8


def test_one_positive_in_ten_thousand():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300_000, 4), np.float32)
    y = rng.logistic(size=len(X)) < X[:, 0] - 9.7
    narrow, wide = assert_optimal(X[:, :3], y), assert_optimal(X, y)
    assert oracle.objective(wide.params, X, y) <= oracle.objective(narrow.params, X[:, :3], y)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_million_float32_rows_in_a_few_passes_and_without_a_copy(order):
    Z, y = oracle.make(10**6, 24, dtype=np.float32)
    X = np.asarray(np.cumsum(Z, axis=1) + 300, order=order)
    tracemalloc.start()
    model = fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3
    assert model.passes <= 6
    assert oracle.gap(model, X, y) <= 1e-7


@SIZES
@pytest.mark.parametrize("label", [0, 1])
def test_an_outlier_does_not_hide_the_optimum(n, label):
    X, y = oracle.make(n, 3, strength=3)
    X[n // 3, 0], y[n // 3] = 1e12, label
    assert_optimal(X, y)


def test_an_outlier_torn_between_two_classes_hides_no_direction():
    X, y, options, _ = awkward.problem(223, classes=3)
    model = fit(X, y, seed=2, **options)
    assert model.status == "converged"
    assert oracle.gap(model, X, y, **options) <= 1e-7


def test_an_outlier_that_samples_miss_does_not_block_every_step():
    X, y, options, _ = awkward.problem(242)
    assert_optimal(X, y, **options)


@SIZES
@DTYPES
def test_collinear_columns(n, dtype):
    X, y = oracle.make(n, 3, dtype=dtype)
    one_hot = np.eye(3, dtype=dtype)[np.arange(n) % 3]
    X = np.c_[X, X[:, 0], one_hot, np.full(n, 7, dtype), X[:, 1] + X[:, 2] * (dtype == np.float64)]
    model = assert_optimal(X, y)
    assert np.abs(model.coef).max() < 10
    assert model.coef[7] == 0
    assert_allclose(model.coef[0], model.coef[3], atol=1e-6 if dtype == np.float64 else 1e-3)


@SIZES
@pytest.mark.parametrize("classes", [2, 3])
def test_float32_columns_that_differ_by_rounding_are_fitted_and_named(n, classes):
    X, y = oracle.make(n, 4, classes=classes, dtype=np.float32)
    with pytest.warns(FitWarning, match="columns 1, 2, 4 "):
        assert_optimal(np.c_[X, X[:, 1] + X[:, 2]], y)


def test_a_float32_polynomial_has_the_optimum_of_its_stored_values():
    rng = np.random.default_rng(0)
    year = rng.integers(1990, 2025, 20_000).astype(float)
    with pytest.warns(FitWarning, match="rounding of float32"):
        assert_optimal(
            (year[:, None] ** [1, 2, 3]).astype(np.float32),
            rng.logistic(size=20_000) < np.sin(year / 5),
        )


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("value", [1e200, np.finfo(float).max])
def test_a_value_too_large_to_square_is_named_wherever_it_lies(label, value):
    X, y = oracle.make(40_000, 3)
    X[777, 1], y[777] = value, label
    with pytest.raises(ValueError, match="row 777, column 1"):
        fit(X, y, l2=1e-4)


@pytest.mark.parametrize(("shape", "classes", "l2"), [((30, 50), 2, 1e-9), ((100, 120), 4, 1e-6)])
def test_separable_data_with_next_to_no_penalty(shape, classes, l2):
    X, y = np.exp(4 * np.random.default_rng(0).normal(size=shape)), np.arange(shape[0]) % classes
    model = fit(X, y, l2=l2)
    further = fit(X, y, l2=l2, init=model, tol=0, max_iter=30)
    assert model.status == "converged"
    assert model.history.objective[-1] <= further.history.objective[-1] * (1 + 1e-7)


def test_a_constant_column_is_the_bias_without_an_intercept():
    X, y = oracle.make()
    plain, biased = fit(X, y), fit(np.c_[X, np.full(len(y), 2.0)], y, fit_intercept=False)
    assert biased.intercept == 0
    assert_allclose(biased.coef, np.append(plain.coef, plain.intercept / 2), atol=1e-8)


def test_one_indicator_gives_the_log_odds_ratio():
    x, y = np.repeat([0, 0, 1, 1], [30, 10, 7, 21]), np.repeat([0, 1, 0, 1], [30, 10, 7, 21])
    model = fit(x[:, None], y)
    assert_allclose([model.coef[0], model.intercept], [np.log(9), np.log(1 / 3)], rtol=1e-7)


@SIZES
def test_weights_are_repeated_rows(n):
    X, y = oracle.make(n)
    counts = np.random.default_rng(0).integers(4, size=n)
    repeated = np.repeat(X, counts, 0), np.repeat(y, counts)
    X[counts == 0] = 1e300
    for scale in (1, 1e3, 1e-60):
        assert (
            oracle.gap(fit(X, y, l2=0.01, sample_weight=scale * counts), *repeated, l2=0.01) <= 1e-7
        )
    balanced = fit(X, y, sample_weight=counts, class_weight="balanced")
    assert (
        oracle.gap(balanced, *repeated, sample_weight=1 / np.bincount(repeated[1])[repeated[1]])
        <= 1e-7
    )


@pytest.mark.parametrize("solver", ["auto", "sgd"])
def test_one_seed_gives_the_same_bits(solver):
    X, y = oracle.make(100_000, 12, dtype=np.float32)
    first, second, other = (fit(X, y, solver=solver, seed=seed).coef for seed in (3, 3, 4))
    assert_array_equal(first, second)
    assert (first != other).any()


def test_new_shapes_compile_nothing(compiles):
    with compiles() as count:
        for n, l2 in ((100, 0), (20_001, 0.1), (50_003, 0)):
            fit(*oracle.make(n), l2=l2)
        assert count() == 0

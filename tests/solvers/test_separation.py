import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxlogreg import SeparationWarning, fit
from tests import oracle


@pytest.mark.parametrize("solver", ["auto", "gd", "sgd", optax.adam(0.1), optax.lbfgs()], ids=type)
@pytest.mark.parametrize("n", [200, 50_000])
def test_complete_separation_stops_every_solver(solver, n):
    X = np.random.default_rng(0).normal(size=(n, 2))
    y = X[:, 0] > 0.3
    with pytest.warns(SeparationWarning, match="completely separated.*l2"):
        model = fit(X, y, l2=0, solver=solver)
    assert model.status == "separated"
    assert model.iterations <= 15
    assert model.separating_columns[0] == 0
    assert np.isfinite(model.coef).all()
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_five_rows_in_a_million(dtype):
    X, y = oracle.make(10**6, 2, dtype=dtype)
    rare = np.zeros(len(y), dtype)
    rare[np.flatnonzero(y)[1000::100_000][:5]] = 1
    frame = pd.DataFrame({"a": X[:, 0], "rare": rare, "b": X[:, 1]})
    with pytest.warns(SeparationWarning, match="perfectly .by column 'rare'"):
        model = fit(frame, y, l2=0)
    infimum, (coef, _) = oracle.optimum(X[rare == 0], y[rare == 0])
    assert model.separating_columns == ("rare",)
    assert_allclose(model.coef[[0, 2]], coef, atol=1e-3)
    assert oracle.objective(model.params, frame, y) <= infimum * np.mean(rare == 0) * (1 + 1e-7)


@pytest.mark.parametrize(
    "options", [{}, {"tol": 0.1}, {"solver": "gd", "max_iter": 30}, {"solver": "sgd"}]
)
def test_a_tie_on_the_boundary(options):
    with pytest.warns(SeparationWarning, match="perfectly .by column 0"):
        assert fit([[-1], [0], [0], [1]], [0, 0, 1, 1], **options).status == "separated"


@pytest.mark.parametrize("n", [900, 60_000])
@pytest.mark.parametrize("classes", [2, 3])
def test_only_the_levels_that_lack_a_class_are_named(n, classes):
    X, y = oracle.make(n, 2, classes=classes)
    level = np.arange(n) % 3
    level[np.flatnonzero(y == 0)[5:9]], level[np.flatnonzero(y != 0)[:40]] = 3, 4
    X = np.c_[X * 1e3 + 1e5, np.eye(5)[level]]
    with pytest.warns(SeparationWarning):
        model = fit(X, y, l2=0)
    assert sorted(model.separating_columns) == [5, 6]
    assert oracle.gap(model, X, y) <= 1e-7


def test_a_combination_of_columns():
    X, y = oracle.make(30_000, 3)
    twin = X[:, 1].copy()
    twin[np.flatnonzero(y)[[7, 5000]]] += 1
    with pytest.warns(SeparationWarning):
        assert sorted(fit(np.c_[X, twin], y).separating_columns) == [1, 3]


@pytest.mark.parametrize("n", [300, 80_000])
def test_one_row_of_overlap_is_not_separation(n):
    X = np.random.default_rng(0).normal(size=(n, 2))
    y = X[:, 0] > 0
    y[np.argsort(X[:, 0])[n // 4]] = True
    model = fit(X, y)
    assert model.status == "converged"
    assert oracle.gap(model, X, y) <= 1e-7


def test_a_row_without_weight_does_not_overlap():
    with pytest.warns(SeparationWarning):
        fit([[-2], [-1], [1], [2], [3]], [0, 0, 1, 1, 0], sample_weight=[1, 1, 1, 1, 0])


def test_a_penalty_gives_an_optimum():
    X, y = np.linspace(-1, 1, 50)[:, None], np.arange(50) >= 25
    model = fit(X, y, l2=1e-9)
    assert model.status == "converged"
    assert oracle.gap(model, X, y, l2=1e-9) <= 1e-7


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("n", [300, 40_000])
def test_a_plain_optimum_is_shown_in_few_passes(n, classes):
    X, y = oracle.make(n, 5, classes=classes)
    model = fit(np.c_[X, np.eye(3)[np.arange(n) % 3]], y)
    assert model.status == "converged"
    assert model.passes < (30 if n == 300 else 10)


def test_a_fit_that_is_stopped_still_names_a_separating_column():
    X, y = oracle.make(500, 3)
    X[:, 2] = y * (np.arange(500) < 10)
    with pytest.warns(SeparationWarning, match="column 2"):
        model = fit(X, y, callback=lambda iterate: iterate.iteration == 4)
    assert (model.status, model.iterations) == ("separated", 4)

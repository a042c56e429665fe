import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from jaxlogreg import SeparationWarning, fit, load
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


def quietly(X, y=None, **options):
    with pytest.warns(SeparationWarning):
        return fit(X, y, **options)


def with_a_rare_level(n=900):
    X, y = oracle.make(n, 3, strength=2)
    return np.c_[X, y * (np.arange(n) < 12)], y


def test_by_default_the_model_is_the_optimum_under_a_weak_ridge(tmp_path):
    X, y = with_a_rare_level()
    with pytest.warns(SeparationWarning, match="Some rows.*column 3.*weak ridge"):
        model = fit(X, y)
    assert (model.status, model.l2) == ("separated", 0)
    assert 0 <= oracle.gap(model, X, y, l2=model.ridge) + 1e-14 <= model.gap + 2e-14 < 1e-7
    assert 2 < model.coef[3] < 8
    table = model.summary(X, y)
    assert (abs(model.coef - table.coef.coef) < table.std_err.coef / 10)[:3].all()
    assert not np.any(quietly(X, y, l2=0).ridge)
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").ridge, model.ridge)


def test_the_ridge_depends_on_no_unit_weight_scale_outlier_or_storage():
    X, y = with_a_rare_level()
    model, units = quietly(X, y), np.array([1e6, 1e-3, 1, 50])
    assert_allclose(quietly(X * units + 7, y).coef * units, model.coef, rtol=1e-5)
    assert_allclose(quietly(X, y, sample_weight=np.full(len(y), 1e4)).coef, model.coef, rtol=1e-6)
    assert_allclose(
        quietly(lambda: iter([(X[:400], y[:400]), (X[400:], y[400:])])).coef, model.coef, rtol=1e-3
    )
    X[500, 0] = 1e9
    assert_allclose(quietly(X, y).ridge, model.ridge, rtol=0.02)


def test_wholly_separable_data_is_told_from_a_rare_level():
    X = oracle.make(300, 3)[0]
    with pytest.warns(SeparationWarning, match="completely separated.*weak ridge"):
        model = fit(X, X[:, 0] > X[:, 1])
    assert np.abs(model.coef).max() < 30


@pytest.mark.parametrize("kind", ["dense", "diagonal"])
def test_a_base_level_that_lacks_a_class_is_found_without_a_hessian_too(kind, only):
    only(kind)
    level = np.arange(6_000) % 100
    y = (np.random.default_rng(0).random(6_000) < 0.5) & (level > 0)
    model = quietly(sp.csr_array(np.eye(100)[level][:, 1:]), y)
    assert len(model.separating_columns) == 99


@pytest.mark.parametrize("kind", ["dense", "blocks"])
def test_a_class_of_three_rows(kind, only):
    only(kind)
    X, y = oracle.make(2_000, 25, classes=3)
    y[:3] = 3
    assert quietly(X, y).gap < 1e-7


def test_a_column_that_is_left_free_of_the_penalty_can_separate():
    X, y = with_a_rare_level()
    model = quietly(X, y, l2=[0.1, 0.1, 0.1, 0])
    assert (model.separating_columns, np.any(model.ridge)) == ((3,), False)
    assert fit(X, y, l2=[0, 0, 0, 0.1]).status == "converged"

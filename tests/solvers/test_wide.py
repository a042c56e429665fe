"""Many classes, sparse and wide X, and L1: each with the full Hessian, and with blocks."""

import tracemalloc

import numpy as np
import optax
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from bench.problems import embeddings
from jaxlogreg import SeparationWarning, fit
from jaxlogreg.data import compiled, placement, rows
from tests import awkward, oracle


@pytest.fixture(params=["dense", "blocks", "small blocks"])
def preconditioner(request, only):
    only(request.param)


def sparse_problem(n=1_500, d=30, classes=2):
    """With empty rows and columns."""
    rng = np.random.default_rng(0)
    X = rng.poisson(np.geomspace(1, 0.01, d), (n, d)).astype(float)
    X[::50], X[:, 7] = 0, 0
    return X, oracle.draw_labels(X, classes, rng, 3)


def scrambled(X):
    """CSR with 64-bit indices in reverse order, and every entry stored as two halves."""
    X = sp.csr_array(X[:, ::-1])
    parts = np.repeat(X.data / 2, 2), np.repeat(X.shape[1] - 1 - X.indices.astype(np.int64), 2)
    return sp.csr_array((*parts, 2 * X.indptr.astype(np.int64)), shape=X.shape)


def violation(model, X, y, l1, l2):
    """How far the subgradient conditions are from holding, as a share of l1."""
    coef = np.atleast_2d(model.coef)
    residuals = (model.predict_proba(X) - np.eye(len(model.classes))[y])[:, -len(coef) :]
    slope = residuals.T @ X / len(y) + 2 * l2 * coef
    off = np.where(coef == 0, np.maximum(np.abs(slope) - l1, 0), np.abs(slope + l1 * np.sign(coef)))
    return max(off.max(), np.abs(residuals.mean(0)).max()) / l1


@pytest.mark.usefixtures("preconditioner")
@pytest.mark.parametrize("n", [900, 25_000])
@pytest.mark.parametrize("l2", [0, 1e-4])
def test_softmax(n, l2):
    X, y = oracle.make(n, 8, classes=4, dtype=np.float32, strength=2)
    X, labels = np.cumsum(X, 1) * np.logspace(-1, 2, 8, dtype=np.float32), np.array(list("dcba"))[y]
    model = fit(X, labels, l2=l2)
    assert model.status == "converged"
    assert oracle.gap(model, X, labels, l2=l2) <= 1e-7
    assert_allclose(np.c_[model.coef, model.intercept].sum(0), 0, atol=1e-10)
    expected = softmax(X @ model.coef.T + model.intercept, axis=1)
    assert_allclose(model.predict_proba(X), expected)
    assert_array_equal(model.predict(X), model.classes[expected.argmax(1)])


@pytest.mark.usefixtures("preconditioner")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("n", [1_500, 30_000])
def test_sparse(classes, n):
    X, y = sparse_problem(n, classes=classes)
    options = {"l2": 1e-4, "sample_weight": np.arange(n) % 3}
    model = fit(sp.csr_array(X), y, **options)
    assert oracle.gap(model, X, y, **options) <= 1e-7
    assert_allclose(model.predict_proba(sp.csr_array(X)), model.predict_proba(X))


@pytest.mark.parametrize(
    "form",
    [
        sp.csr_matrix,
        sp.csc_array,
        sp.coo_matrix,
        sp.lil_array,
        sp.dok_array,
        sp.bsr_array,
        scrambled,
        lambda X: scrambled(2 * X).astype(np.float32) / 2,
        lambda X: sp.csr_array(X.astype(np.int8)),
    ],
)
def test_any_sparse_form_is_left_as_it_was(form):
    X, y = sparse_problem()
    given = form(X)
    before = getattr(given, "indices", np.zeros(0)).copy()
    model = fit(given, y, l2=1e-3)
    assert oracle.gap(model, X, y, l2=1e-3) <= 1e-7
    assert_allclose(model.logits(given), model.logits(X))
    assert_array_equal(getattr(given, "indices", before), before)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    ("solver", "classes"),
    [("auto", 3), ("gd", 2), ("sgd", 2), ("sgd", 3), (optax.lbfgs(), 2)],
    ids=lambda s: str(s)[:8],
)
def test_sparse_with_every_solver(solver, classes, on_device, monkeypatch):
    if on_device:  # as on a GPU
        monkeypatch.setattr(placement, "_WORTH_A_TRANSFER", 0)
        monkeypatch.setattr(compiled, "HOST", None)
    X, y = sparse_problem(6_000, classes=classes)
    model = fit(scrambled(X), y, l2=1e-3, solver=solver)
    assert oracle.gap(model, X, y, l2=1e-3) <= (1e-3 if solver == "sgd" else 1e-7)
    assert_allclose(model.logits(scrambled(X)), X @ model.coef.T + model.intercept, atol=1e-12)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_first_order_solvers_are_judged_truly_by_blocks(solver, only):
    only("small blocks")
    X, y = sparse_problem(classes=3)
    model = fit(sp.csr_array(X), y, l2=1e-4, solver=solver, tol=1e-3)
    assert oracle.gap(model, X, y, l2=1e-4) <= model.gap <= 1e-3


def test_a_bad_sparse_entry_is_named():
    X, y = sparse_problem()
    X[1203, 11] = np.inf
    with pytest.raises(ValueError, match="inf in row 1203, column 11"):
        fit(sp.csc_array(X), y, l2=1e-3)


@pytest.mark.usefixtures("preconditioner")
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("classes", "l2", "n"), [(2, 0, 1_500), (2, 1e-3, 30_000), (3, 0, 30_000), (4, 1e-3, 1_500)]
)
def test_l1(form, classes, l2, n):
    X, y = sparse_problem(n, classes=classes)
    X = np.c_[X, X[:, 0]]
    model, tight = (fit(form(X), y, l1=5e-3, l2=l2, tol=tol) for tol in (None, 1e-13))
    assert violation(tight, X, y, 5e-3, l2) < 1e-4
    found, best = (oracle.objective(each.params, X, y, l1=5e-3, l2=l2) for each in (model, tight))
    assert found <= best * (1 + 1e-7)
    assert_allclose(model.history.objective[-1], found)
    assert 0.2 < np.mean(model.coef == 0) < 0.95
    assert abs(np.sum(model.intercept)) < 1e-10 or classes == 2


@pytest.mark.usefixtures("preconditioner")
def test_a_strong_l1_leaves_the_intercept_alone():
    X, y = oracle.make()
    model = fit(X, y, l1=10)
    assert (model.status, model.coef.any()) == ("converged", False)
    assert_allclose(model.intercept, np.log(y.mean() / (1 - y.mean())))


def test_first_order_solvers_refuse_l1():
    with pytest.raises(ValueError, match="l1"):
        fit(*oracle.make(), l1=0.1, solver="sgd")


@pytest.mark.parametrize("d", [200, 6_000])
def test_wide_data(d):
    X, y = oracle.make(80, d)
    # With an L2 penalty the optimum lies in the rows' span, where the oracle can find it.
    best = oracle.optimum(X @ np.linalg.qr(X.T)[0], y, l2=1e-3)[0]
    assert oracle.objective(fit(X, y, l2=1e-3).params, X, y, l2=1e-3) <= best * (1 + 1e-7)
    assert violation(fit(X, y, l1=0.02), X, y, 0.02, 0) < 1e-2
    with pytest.warns(SeparationWarning, match="completely"):
        assert_array_equal(fit(X, y).predict(X), y)


@pytest.mark.usefixtures("preconditioner")
def test_a_word_that_one_class_lacks():
    X, y = sparse_problem(8_000, 60, classes=3)
    X[y == 1, 20] = 0
    with pytest.warns(SeparationWarning):
        model = fit(sp.csr_array(X), y, l2=0)
    assert model.separating_columns == (20,)
    assert oracle.gap(model, X, y) <= 1e-7


def test_many_classes_hold_neither_all_logits_nor_a_hessian(monkeypatch):
    monkeypatch.setattr(rows, "_SPARE_BYTES", 2**23)
    X, y = oracle.make(60_000, 24, classes=250, dtype=np.float32)
    tracemalloc.start()
    model = fit(X, y, l2=1e-4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.status == "converged"
    assert peak < 60_000 * 250 * 4 / 2


def test_class_weights_multiply_row_weights():
    X, y = oracle.make(classes=3)
    model = fit(X, y, class_weight={0: 5, 2: 0.5}, sample_weight=1 + np.arange(500) % 2)
    assert (
        oracle.gap(model, X, y, sample_weight=np.array([5, 1, 0.5])[y] * (1 + np.arange(500) % 2))
        <= 1e-7
    )


@pytest.mark.parametrize("seed", [19, 33, 211, 265])
@pytest.mark.filterwarnings("ignore::jaxlogreg.FitWarning")
def test_blocks_do_not_claim_a_gap_that_they_hide(seed, only):
    """Collinear columns with large means, and outliers, with next to no penalty."""
    X, y, options, _ = awkward.problem(seed, classes=2 if seed % 5 else 3, largest=15_000)
    best = oracle.optimum(X, y, **options)[0]
    only("small blocks")
    for form in (np.asarray, sp.csr_array):
        model = fit(form(X), y, max_iter=150, **options)
        assert model.status != "converged" or (
            oracle.objective(model.params, X, y, **options) <= best * (1 + 1e-7)
        )


@pytest.mark.parametrize("classes", [2, 3])
def test_a_few_long_documents(classes, only):
    rng = np.random.default_rng(0)
    X = rng.poisson(rng.lognormal(0, 1.8, (400, 1)) * 3 / np.arange(1, 121))
    y = oracle.draw_labels(X > 0, classes, rng, 10)
    only("small blocks")
    model = fit(sp.csr_array(X), y, l2=1e-3)
    assert oracle.gap(model, X, y, l2=1e-3) <= 1e-7


@pytest.mark.parametrize("classes", [2, 3])
def test_l1_on_a_working_set_of_columns(classes):
    rng = np.random.default_rng(0)
    X = sp.csr_array(rng.poisson(3 / np.arange(3, 3_003), (600, 3_000)))
    y = oracle.draw_labels(X, classes, rng, 60)
    model = fit(X, y, l1=3e-3)
    assert model.status == "converged"
    assert model.iterations < model.passes / 3
    assert violation(model, X, y, 3e-3, 0) < 5e-3


def test_a_diagonal_is_enough_for_independent_columns(only):
    only("diagonal")
    X, y = oracle.make(1_500, 120)
    model = fit(X, y, l2=1e-6)
    assert model.status == "converged"
    assert model.iterations < 30
    assert oracle.gap(model, X, y, l2=1e-6) <= 1e-7


def test_many_classes_of_very_different_sizes():
    X, y = embeddings(30_000, 48, 100)[:2]
    kept = np.random.default_rng(0).random(len(y)) < np.maximum(3 / (3 + y), 0.02)
    model, tight = (fit(X[kept], y[kept], l2=1e-4, tol=tol) for tol in (None, 1e-10))
    assert model.status == "converged"
    assert model.passes < 100
    found, best = (
        oracle.objective(each.params, X[kept], y[kept], l2=1e-4) for each in (model, tight)
    )
    assert found <= best * (1 + model.gap)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("fault", ["", "weights and offsets", "no intercept", "a timestamp"])
def test_far_fewer_rows_than_columns(classes, fault):
    rng = np.random.default_rng(0)
    X, y = oracle.make(60, 700, classes=classes, dtype=np.float32)
    X += 3 * X[:, :1] + 5
    X[7], options = X[3], {"l2": 1e-3, "fit_intercept": fault != "no intercept"}
    if fault == "weights and offsets":
        options["sample_weight"] = np.append(0, rng.lognormal(size=59))
        options["offset"] = rng.normal(size=60 if classes == 2 else (60, classes))
        X[0] = 1e30
    if fault == "a timestamp":
        X[:, 5] = rng.uniform(1e9, 2e9, 60)
    model = fit(X, y, **options)
    assert model.status == "converged"
    # The optimum is a mixture of the rows, which spares the oracle 700 columns.
    basis = np.linalg.qr(np.delete(X, 5, 1).T.astype(float))[0]
    best = oracle.optimum(np.c_[np.delete(X, 5, 1) @ basis, X[:, 5]], y, **options)[0]
    assert oracle.objective(model.params, X, y, **options) <= best * (1 + 1e-7)


@pytest.mark.parametrize("twins", [False, True])
def test_even_sparse_columns(twins):
    rng = np.random.default_rng(0)
    X = sp.random_array((12_000, 200), density=0.02, format="csr", rng=rng)
    other = sp.random_array(X.shape, density=0.03, format="csr", rng=rng)
    X = sp.hstack([X, X + other * np.geomspace(1e-2, 1, 200) if twins else other], "csr")
    y = oracle.draw_labels(X, 2, rng, 8)
    model = fit(X, y, l2=1e-7)
    assert model.status == "converged"
    assert oracle.gap(model, X, y, l2=1e-7) <= 1e-7


def test_a_diagonal_that_an_outlier_has_left_behind_hides_no_gap(only):
    only("diagonal")
    rng = np.random.default_rng(0)
    X = sp.random_array((12_000, 400), density=0.02, format="lil", rng=rng, dtype=np.float32)
    y = oracle.draw_labels(X, 2, rng, 8) | (X[:, [0]].toarray()[:, 0] > 0.5)
    X[np.argmax(y), 0] = 1e8
    model = fit(X, y, l2=1e-4)
    assert model.status == "converged"
    assert oracle.gap(model, X, y, l2=1e-4) <= 1e-7


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.filterwarnings("ignore::jaxlogreg.ConvergenceWarning")
def test_times_of_start_and_end_hide_no_gap(preconditioner, penalty, request):
    rng = np.random.default_rng(0)
    X, y = oracle.make(1_000, 20)
    X[:, 1] = 100 * (rng.standard_normal(1_000) + y)
    known = fit(X, y, **{penalty: 1e-5})
    X[:, 0] = 1.7e12 + rng.uniform(0, 3e10, 1_000)
    X[:, 1] += X[:, 0]
    model = fit(X, y, max_iter=100, **{penalty: 1e-5})
    assert model.status == "converged" or "dense" not in request.node.name
    near = model.history.objective[-1] < 1.01 * known.history.objective[-1]
    assert near or model.status != "converged"


@pytest.mark.parametrize("shape", [(4, 1_500), (4, 0)])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_rows_that_tell_nothing(shape, penalty):
    model = fit(np.ones(shape), [0, 1, 0, 1], fit_intercept=False, **{penalty: 0.01})
    assert (model.status, model.coef.any()) == ("converged", False)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_l1_on_uncentred_correlated_columns(form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 6)) @ rng.normal(size=(6, 600)) / 2 + rng.normal(size=(150, 600))
    y = rng.logistic(size=150) < X[:, :5].sum(1)
    centred, shifted = fit(X, y, l1=1 / 150), fit(form(X + 8), y, l1=1 / 150)
    assert shifted.status == "converged"
    assert_allclose(shifted.history.objective[-1], centred.history.objective[-1], rtol=2e-7)
    assert violation(shifted, X + 8, 1 * y, 1 / 150, 0) < 1e-3


@pytest.mark.parametrize("solver", ["auto", "gd"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_penalty_for_each_column(solver, classes):
    X, y = oracle.make(400, 4, classes=classes)
    model = fit(X, y, l2=[0, 1, 0.01, 0], solver=solver)
    assert oracle.gap(model, X, y, l2=np.array([0, 1, 0.01, 0])) <= model.gap + 1e-14 < 1e-7
    assert not fit(X, y, l1=[0, 9, 0, 9]).coef[..., 1::2].any()
    with pytest.raises(ValueError, match="3 values, but X has 4 columns"):
        fit(X, y, l2=[1, 2, 3])


def test_standardize_penalises_as_if_columns_had_unit_variance():
    X, y = oracle.make(400, 3)
    X, weight = X * [1e3, 1, 1e-2] + 5, 1 + np.arange(400) % 3
    spread, penalties = (
        X.repeat(weight, 0).std(0),
        {"l2": 0.01, "l1": 0.01, "sample_weight": weight},
    )
    model = fit(X, y, standardize=True, **penalties)
    assert_allclose(model.coef * spread, fit(X / spread, y, **penalties).coef, atol=1e-6)
    assert model.summary(X, y, sample_weight=weight).deviance > 0

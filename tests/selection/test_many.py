import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jaxlogreg as jl
from jaxlogreg.data.host import HostRows
from jaxlogreg.selection import together
from tests import oracle


def targets(X, classes):
    rng = np.random.default_rng(1)
    return np.column_stack([oracle.draw_labels(X, each, rng) for each in classes])


X = oracle.make(300, 4)[0]
Y = targets(X, [2, 3, 2, 4, 3])
W = np.random.default_rng(2).poisson(1.0, Y.shape)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("n", [300, 24_000])
@pytest.mark.parametrize("l2", [None, 1e-3])
def test_each_model_is_the_proved_optimum_of_its_column(store, n, l2):
    X = oracle.make(n, 4)[0]
    Y, W = targets(X, [2, 3, 2, 2]), np.random.default_rng(0).poisson(1.0, (n, 4))
    Y[:, 3] *= np.arange(n) % 20 == 0  # a rare class
    for model, y, w in zip(jl.fit_many(store(X), Y, sample_weight=W, l2=l2), Y.T, W.T, strict=True):
        assert model.status == "converged"
        assert oracle.gap(model, X, y, l2=l2 or 0, sample_weight=w) - 1e-13 <= model.gap <= 1e-7


def test_on_a_card(entries):
    X = oracle.make(entries // 10, 10, dtype=np.float32)[0]
    Y = targets(X, [2, 2, 2])
    for model, y in zip(jl.fit_many(jnp.asarray(X), jnp.asarray(Y), l2=1e-4), Y.T, strict=True):
        assert model.status == "converged"
        assert oracle.gap(model, X, y, l2=1e-4) < 1e-7


@pytest.mark.parametrize(
    "options",
    [
        {"l1": 0.02},
        {"l2": [1, 0, 0.1, 0], "standardize": True},
        {"class_weight": "balanced", "fit_intercept": False},
        {"offset": X[:, 0] ** 2},
    ],
)
def test_a_vector_serves_all_fits_with_the_options_of_fit(options):
    by_weights = jl.fit_many(X, Y[:, 0], sample_weight=W, **options)
    by_labels = jl.fit_many(X, Y[:, [2, 0]], sample_weight=W[:, 4], **options)
    alone = jl.fit(X, Y[:, 0], sample_weight=W[:, 4], **options)
    assert (len(by_weights), len(by_labels)) == (5, 2)
    for model in (by_weights[4], by_labels[1]):
        assert_allclose(model.coef, alone.coef, atol=1e-5)
        assert_allclose(model.class_totals, alone.class_totals)


def test_frames_are_encoded_once_and_labels_keep_their_kind():
    frame = pd.DataFrame({"x": np.where(np.arange(300) % 50, X[:, 0], np.nan), "t": [*"abc"] * 100})
    labels = pd.DataFrame({"sick": np.where(Y[:, 0], "yes", "no"), "grade": Y[:, 1]})
    given = {"missing_numbers": "drop", "l2": 0.01}
    for j, model in enumerate(jl.fit_many(frame, labels, sample_weight=W[:, :2], **given)):
        alone = jl.fit(frame, labels.iloc[:, j], sample_weight=W[:, j], **given)
        assert model.encoding["target"] == alone.encoding["target"]
        assert model.classes.tolist() == alone.classes.tolist()
        assert_allclose(model.logits(frame[1:50]), alone.logits(frame[1:50]), atol=1e-5)


def test_separated_columns_get_the_ridge_and_one_warning():
    labels = pd.DataFrame({"a": X[:, 0] > 0, "b": Y[:, 0], "c": X[:, 1] > 0})
    with pytest.warns(jl.SeparationWarning, match=r"2 of 3 fits .* 'a', 'c'") as caught:
        models = jl.fit_many(X, labels)
    assert len(caught) == 1
    assert [model.status for model in models] == ["separated", "converged", "separated"]
    with pytest.warns(jl.SeparationWarning):
        assert_allclose(models[2].coef, jl.fit(X, labels["c"]).coef, rtol=1e-4)


@pytest.mark.parametrize("l2", [None, 1e-4])
def test_a_pass_serves_all_fits(l2, monkeypatch):
    X, reads, read = oracle.make(40_000, 8, dtype=np.float32)[0], [], HostRows.sum
    monkeypatch.setattr(
        HostRows, "sum", lambda rows, *a, **k: reads.append(rows.n) or read(rows, *a, **k)
    )
    models = jl.fit_many(X, targets(X, [2] * 20), l2=l2)
    assert reads.count(len(X)) <= max(model.passes for model in models) + 2 < 15


def test_memory_does_not_grow_with_the_fits(monkeypatch):
    monkeypatch.setattr(together, "MOST", 4)
    X, peaks = oracle.make(40_000, 2)[0], []
    for count in (8, 40):
        Y, W = targets(X, [2] * count), np.random.default_rng(0).random((len(X), count))
        tracemalloc.start()
        jl.fit_many(X, Y, sample_weight=W, l2=0.01)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"Y": None}, "Y is missing"),
        ({"Y": Y[:, :0]}, "Y has 0 columns"),
        ({"Y": Y[:, :, None]}, "a column for each fit"),
        ({"Y": Y.T}, "X has 300 rows"),
        ({"Y": Y * [1, 1, 0, 1, 1]}, "column 2: y has only one class"),
        ({"sample_weight": W[:, :2]}, "Y has 5 columns and sample_weight has 2"),
        ({"sample_weight": W * [1, -1, 1, 1, 1]}, "column 1: sample_weight holds -"),
        ({"X": np.where(X > 2.5, np.nan, X)}, "X holds nan in row"),
        ({"X": lambda: iter([(X, Y)])}, "everything goes into its chunks"),
        ({"X": lambda: iter([]), "Y": None}, "gave none"),
        ({"X": lambda: iter([(X, Y), (X, Y[:, :2])]), "Y": None}, "the first chunk has"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        jl.fit_many(**{"X": X, "Y": Y} | given)


def test_a_level_that_separates_one_target_is_found_as_by_fit():
    X = oracle.make(30_000, 3)[0]
    Y = targets(X, [2, 2])
    X[:, 2] = np.arange(len(X)) % 10 == 0
    Y[X[:, 2] == 1, 1] = 1
    with pytest.warns(jl.SeparationWarning):
        model, alone = jl.fit_many(X, Y)[1], jl.fit(X, Y[:, 1])
    assert model.separating_columns == (2,)
    assert_allclose(model.ridge, alone.ridge)
    assert model.passes <= alone.passes + 4

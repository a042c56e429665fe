from decimal import Decimal
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from jaxlogreg.data import compiled
from jaxlogreg.inputs import mapped
from tests import oracle
from tests.chunking import chunked

X, Y = oracle.make(300, 3)
X3, Y3 = oracle.make(300, 3, classes=3)
LEVELS = ["low", "mid", "high"]


def ordered(codes, levels=LEVELS):
    return pd.Categorical.from_codes(codes, levels, ordered=True)


@pytest.mark.parametrize(
    "labels",
    [(0.1, 0.9), (0, 0.5), (Decimal("0.1"), Decimal("0.9")), (Fraction(1, 3), 1), (1.5, 2.5)],
)
def test_fractions_are_not_classes(labels):
    y = np.array(labels)[Y.astype(int)]
    for data in (X, y), (X, y.astype(object)), (chunked(X, y),):
        with pytest.raises(ValueError, match="fractions, such as"):
            jl.fit(*data)


def test_fractions_on_an_accelerator_are_not_classes(monkeypatch):
    monkeypatch.setattr(compiled, "HOST", None)
    with pytest.raises(ValueError, match="fractions, such as"):
        jl.fit(jnp.asarray(X), jnp.asarray(0.1 + 0.8 * Y))


@pytest.mark.parametrize(
    "container",
    [
        lambda y: y,
        pd.Series,
        pd.DataFrame,
        pd.CategoricalIndex,
        pa.array,
        lambda y: pa.table({"y": pa.chunked_array([pa.array(y[:9]), pa.array(y[9:])])}),
        lambda y: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(y))),
    ],
)
def test_an_ordered_categorical_keeps_its_order(container):
    y = container(ordered(2 * Y.astype(int)))
    with pytest.warns(UserWarning, match="so 'high' is the positive class") as caught:
        model = jl.fit(X, y)
    assert (model.classes.tolist(), len(caught)) == (["low", "high"], 1)
    assert_array_equal(model.coef, jl.fit(X, Y).coef)
    assert model.evaluate(X, y).log_loss == pytest.approx(model.history.objective[-1])


def test_a_sorted_order_or_none_needs_no_note():
    y = ordered(Y3)
    for labels in y.as_unordered(), y.reorder_categories(sorted(LEVELS)):
        assert jl.fit(X3, labels).classes.tolist() == sorted(LEVELS)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("way", ["stream", "map", "path", "folds"])
def test_the_order_holds_however_the_rows_come(way, classes, tmp_path, monkeypatch):
    X, codes = oracle.make(300, 3, classes=classes)
    X, codes = X[np.argsort(codes)], np.sort(codes).astype(int)
    y, rng = ordered(codes, [30, 10, 20]), np.random.default_rng(0)
    weight, offset = rng.uniform(1, 2, 300), rng.normal(size=(300, 3) if classes == 3 else 300)
    options = {"l2": 0.01, "class_weight": "balanced"}
    extras = {"sample_weight": weight, "offset": offset}
    np.save(tmp_path / "X.npy", X)
    monkeypatch.setattr(mapped, "LEAST_BYTES", 0)
    ways = {
        "stream": lambda: jl.fit(chunked(X, y, weight, offset), **options),
        "map": lambda: jl.fit(np.load(tmp_path / "X.npy", "r"), y, **options, **extras),
        "path": lambda: jl.fit_path(X, y, **options, **extras)[0],
        "folds": lambda: jl.cross_validate(X, y, folds=2, **options, **extras).best,
    }
    with pytest.warns(UserWarning, match="not the sorted one: 30, 10"):
        model = ways[way]()
    expected = jl.fit(X, codes, **options, **extras)
    assert_allclose(model.coef, expected.coef, atol=1e-3)
    assert_allclose(model.class_weights, expected.class_weights)


def test_chunks_may_lack_categories_but_not_disagree():
    def batches(*orders):
        kept = [np.isin(Y3, [LEVELS.index(level) for level in order]) for order in orders]
        labels = [ordered(Y3[k]).set_categories(o) for k, o in zip(kept, orders, strict=True)]
        return lambda: ((X3[k], y) for k, y in zip(kept, labels, strict=True))

    with pytest.warns(UserWarning, match="ordered categorical"):
        assert jl.fit(batches(["mid", "high"], ["low", "mid"])).classes.tolist() == LEVELS
    with pytest.raises(ValueError, match="disagree on the order of 'low', 'mid'"):
        jl.fit(batches(["mid", "low"], LEVELS))


def test_a_summary_follows_the_models_order(tmp_path):
    y, text = ordered(Y3), np.array(LEVELS)[Y3]
    with pytest.warns(UserWarning, match="ordered categorical"):
        jl.fit(X3, y).save(tmp_path / "model")
    model, expected = jl.load(tmp_path / "model"), jl.fit(X3, Y3).summary(X3, Y3).estimates
    for data in (X3, y), (X3, text), (chunked(X3, text),):
        assert_allclose(model.summary(*data).estimates, expected, atol=1e-6)
    assert jl.fit(X3, text).summary(X3, y).classes.tolist() == sorted(LEVELS)


@pytest.mark.parametrize(
    "names", [[5, 2**63 + 1, 2**63 + 2], [-1, 2**64 - 2, 2**64 - 1], [0.0, 2**53, 2**53 + 1]]
)
def test_huge_integers_stay_apart(names, tmp_path):
    y, expected = [names[k] for k in Y3], jl.fit(X3, Y3)
    by_class = [(X3[k == Y3], np.array([name] * sum(k == Y3))) for k, name in enumerate(names)]
    for model in jl.fit(X3, y), jl.fit(lambda: iter(by_class)):
        model.save(tmp_path / "model")
        assert jl.load(tmp_path / "model").classes.tolist() == names
        assert_allclose(model.coef, expected.coef, atol=1e-3)
        assert_array_equal(model.evaluate(X3, y).confusion.sum(1), np.bincount(Y3))


@pytest.mark.parametrize("container", [lambda values: values, list])
@pytest.mark.parametrize("name", ["y", "sample_weight", "offset", "groups"])
def test_a_masked_entry_is_refused(name, container):
    values = container(np.ma.array(1 + Y, mask=np.arange(300) == 7))
    with pytest.raises(ValueError, match=f"{name} is masked in row 7"):
        jl.cross_validate(**{"X": X, "y": Y, name: values})


def test_a_mask_is_seen_in_chunks_lists_of_rows_and_maps(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "LEAST_BYTES", 0)
    np.save(tmp_path / "X.npy", X)
    masked = np.ma.array(np.load(tmp_path / "X.npy", "r"), mask=X[7, 1] == X)
    for data in (masked, Y), (list(masked), Y), (lambda: [(X, Y, None, masked[:, 1])],):
        with pytest.raises(ValueError, match="in row 7"):
            jl.fit(*data)


def test_a_null_in_an_arrow_dictionary_is_missing():
    column = pa.chunked_array([pa.array([5, 6, None, 5]).dictionary_encode()])
    for data in (X[:4], column), (pa.table({"a": column}), [0, 1, 0, 1]):
        with pytest.raises(ValueError, match="nan in row 2"):
            jl.fit(*data)

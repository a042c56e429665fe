from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import issparse

import jaxlogreg as jl
from jaxlogreg.inputs.features import read_features
from tests import oracle
from tests.chunking import chunked

X, Y = oracle.make(200, 3)
DUMMIES = pd.get_dummies(np.arange(200) % 9, prefix="level", sparse=True)


def test_arrow_decimals_are_numbers():
    values = pd.array([Decimal(f"{x:.2f}") for x in X[:, 0]], pd.ArrowDtype(pa.decimal128(6, 2)))
    frame = pd.DataFrame({"price": values, "size": X[:, 1]})
    expected = jl.fit(np.c_[X[:, 0].round(2), X[:, 1]], Y, offset=X[:, 0].round(2))
    assert_allclose(jl.fit(frame, Y, offset=frame["price"]).coef, expected.coef)
    frame.loc[4, "price"] = None
    with pytest.raises(ValueError, match="row 4, column 'price'"):
        jl.fit(frame, Y)


@pytest.mark.parametrize(
    "others",
    [
        {},
        {"dense": X[:, 0], "count": pd.array(np.arange(200) % 4, "Int64")},
        {"mostly 1": pd.arrays.SparseArray(np.minimum(X[:, 0], 1), fill_value=1)},
    ],
    ids=["sparse", "mixed", "other fill"],
)
def test_a_sparse_frame_stays_sparse(others):
    frame = DUMMIES.assign(**others)
    dense = np.column_stack([np.asarray(frame[name], float) for name in frame])
    matrix, _ = read_features(frame.iloc[:, ::-1], tuple(frame))
    assert issparse(matrix)
    assert_array_equal(matrix.toarray(), dense)
    for model in jl.fit(frame, Y, l2=0.01), jl.fit(chunked(frame, Y), l2=0.01):
        assert oracle.gap(model, dense, Y, l2=0.01) <= 1e-7
        assert_allclose(model.logits(frame), model.logits(dense))


def test_a_nan_left_out_of_a_sparse_column_is_not_zero():
    frame = DUMMIES.assign(gaps=pd.arrays.SparseArray(np.where(np.arange(200) == 3, np.nan, 1)))
    with pytest.raises(ValueError, match="nan in row 3, column 'gaps'"):
        jl.fit(frame, Y)


def test_names_that_are_booleans_are_no_mask():
    frame = pd.DataFrame(X[:, :2], columns=[False, True])
    model = jl.fit(frame, Y)
    assert_allclose(model.logits(frame.iloc[:, ::-1]), model.logits(X[:, :2]))


def test_a_summary_matches_an_arrow_table_by_name():
    table = pa.table(dict(zip("abc", X.T, strict=True)))
    model = jl.fit(table, Y)
    assert_allclose(model.summary(table.select([2, 0, 1]), Y).coef.coef, model.coef, atol=1e-3)


def test_matching_names_is_linear_in_their_number():
    looks = []

    class Name(str):
        def __hash__(self):
            looks.append(self)
            return str.__hash__(self)

        def __eq__(self, other):
            looks.append(self)
            return str.__eq__(self, other)

    X, y = oracle.make(20, 300)
    frame = pd.DataFrame(X, columns=pd.Index([Name(j) for j in range(300)], object))
    model, reordered = jl.fit(frame, y, l2=1), frame.iloc[:, ::-1]
    assert_allclose(model.logits(reordered), model.logits(X))
    assert jl.fit(reordered, y, l2=1, init=model).iterations == 0
    assert 300 < len(looks) < 30 * 300


def test_the_estimators_keep_a_frame_of_dummies_and_numbers_sparse():
    frame = pd.get_dummies(np.arange(1_000), prefix="level", sparse=True).assign(x=0.5)
    y = np.random.default_rng(0).integers(0, 2, 1_000)
    classifier = jl.LogisticRegression(l2=0.01).fit(frame, y)  # a dense copy would warn
    assert_allclose(classifier.predict_proba(frame), jl.fit(frame, y, l2=0.01).predict_proba(frame))
    with pytest.raises(ValueError, match="same order"):
        classifier.predict(frame.iloc[:, ::-1])

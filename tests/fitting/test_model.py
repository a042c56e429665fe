import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.make(300, 3)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
MODEL = jl.fit(FRAME, Y)


def test_probabilities_and_thresholds():
    p = expit(X @ MODEL.coef + MODEL.intercept)
    assert_allclose(MODEL.predict_proba(X), np.c_[1 - p, p])
    assert_allclose(jl.predict_proba(MODEL.params, X), p, rtol=1e-5)
    for threshold in (0, 0.3, 0.5, 1):
        assert_array_equal(MODEL.predict(X, threshold=threshold), p > threshold)
    assert MODEL.predict_proba(X[:0]).shape == (0, 2)


def test_columns_are_matched_by_name():
    shuffled = FRAME.assign(note="text")[["c", "note", "a", "b"]]
    assert_allclose(MODEL.predict_proba(shuffled), MODEL.predict_proba(X))
    assert jl.fit(FRAME[["c", "a", "b"]], Y, init=MODEL).iterations == 0
    with pytest.raises(ValueError, match=r"lacks columns.*'b'"):
        MODEL.predict(FRAME[["a", "c"]])
    with pytest.raises(ValueError, match="2 columns, but the model has 3"):
        MODEL.predict(X[:, :2])


def test_prediction_refuses_missing_values():
    with pytest.raises(ValueError, match="row 4, column 'c'"):
        MODEL.predict(FRAME.replace(X[4, 2], np.nan))


def test_offsets_are_not_forgotten():
    offset = np.linspace(-1, 1, len(Y))
    model = jl.fit(X, Y, offset=offset)
    assert_allclose(model.logits(X, offset=offset), X @ model.coef + model.intercept + offset)
    with pytest.raises(ValueError, match="fitted with offsets"):
        model.predict(X)


def test_probabilities_of_many_rows():
    rows = np.tile(X, (20_000 // len(X) + 1, 1))
    assert_allclose(MODEL.predict_proba(rows), np.exp(MODEL.predict_log_proba(rows)))

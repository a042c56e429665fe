import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.calibration import calibration_curve

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.make(400, 3, strength=2)
MODEL = jl.fit(X, np.where(Y, "yes", "no"))


@pytest.mark.parametrize("weight", [None, np.arange(400) % 4])
@pytest.mark.parametrize("classes", [2, 4])
def test_the_figures_are_scikit_learns(classes, weight):
    X, y = oracle.make(400, 3, classes=classes)
    X = X.round()  # so that scores tie
    model, given = jl.fit(X, y), {"sample_weight": weight}
    ours, p = model.evaluate(X, y, **given), model.predict_proba(X).squeeze()
    p = p[:, 1] if classes == 2 else p
    assert_allclose(ours.log_loss, metrics.log_loss(y, p, **given))
    assert_allclose(ours.accuracy, metrics.accuracy_score(y, model.predict(X), **given))
    assert_allclose(ours.roc_auc, metrics.roc_auc_score(y, p, multi_class="ovr", **given))
    assert_allclose(ours.brier, metrics.brier_score_loss(y, p, **given))
    assert_array_equal(ours.confusion, metrics.confusion_matrix(y, model.predict(X), **given))


def test_calibration_bins_are_quantiles():
    ours, p = MODEL.evaluate(X, MODEL.classes[Y], bins=8), MODEL.predict_proba(X)[:, 1]
    observed, predicted = calibration_curve(Y, p, n_bins=8, strategy="quantile")
    assert_allclose(ours.calibration, [predicted, observed, [50] * 8])
    assert_allclose(ours.calibration_error, abs(predicted - observed).mean())


@pytest.mark.parametrize("scale", [1, 0.1])
def test_calibration_counts_weights_as_repeated_rows(scale):
    weight, y = np.arange(400) % 4, MODEL.classes[Y]
    ours = MODEL.evaluate(X, y, sample_weight=scale * weight, bins=50).calibration
    repeated = MODEL.evaluate(X.repeat(weight, 0), y.repeat(weight), bins=50).calibration
    assert_allclose(ours, [*repeated[:2], scale * repeated.weight])


def test_rows_of_equal_probability_share_a_bin():
    X, y = np.c_[np.arange(400) < 20], np.arange(400) % 8 == 0
    predicted, observed, weight = jl.fit(X, y).evaluate(X, y).calibration
    assert weight.tolist() == [380, 20]
    assert_allclose(predicted, observed, atol=1e-3)


def test_a_threshold_changes_the_decisions_only():
    usual, low = (MODEL.evaluate(X, MODEL.classes[Y], threshold=t) for t in (0.5, 0.1))
    assert low.accuracy == np.mean((MODEL.predict_proba(X)[:, 1] > 0.1) == Y) < usual.accuracy
    assert (low.log_loss, low.roc_auc) == (usual.log_loss, usual.roc_auc)
    assert f"accuracy at 0.1    {low.accuracy:.4f}" in str(low)


def test_a_sure_mistake_costs_its_whole_logit():
    row = 1e4 * MODEL.coef[None]
    ours = MODEL.evaluate(row, ["no"])
    assert_allclose([ours.log_loss, -MODEL.predict_log_proba(row)[0, 0]], MODEL.logits(row)[0])
    assert np.isnan(ours.roc_auc)


def test_unknown_labels_are_named():
    with pytest.raises(
        ValueError, match="y holds 'maybe', but the model's classes are 'no', 'yes'"
    ):
        MODEL.evaluate(X[:2], ["no", "maybe"])


@pytest.mark.parametrize("weight", [None, np.arange(400) % 4])
def test_top_k_accuracy(weight):
    X, y = oracle.make(400, 3, classes=7)
    model = jl.fit(X, y)
    ours, p = model.evaluate(X, y, sample_weight=weight), model.predict_proba(X)
    for k in (1, 2, 5):
        expected = metrics.top_k_accuracy_score(y, p, k=k, sample_weight=weight)
        assert_allclose(ours.top_k_accuracy(k), expected)
    assert f"top-5 accuracy     {expected:.4f}" in str(ours)
    assert ours.top_k_accuracy(9) == 1
    tied = jl.fit(X, y, l1=10, fit_intercept=False).evaluate(X, y)
    assert tied.top_k_accuracy(1) == tied.accuracy
    with pytest.raises(ValueError, match="k must be a whole number"):
        ours.top_k_accuracy(0)

"""Classes without weight, in a fit or in a fold. scikit-learn keeps them."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import coo_matrix
from sklearn import linear_model
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import log_loss, make_scorer
from sklearn.model_selection import KFold

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.make(200, 4, classes=3)
TIGHT = {"tol": 1e-10, "max_iter": 100_000}


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_class_weight_of_zero_gives_scikit_learns_model(fit_intercept):
    options = {"class_weight": {1: 0, 2: 2}, "fit_intercept": fit_intercept}
    ours = jl.LogisticRegression(**options).fit(X, Y)
    theirs = linear_model.LogisticRegression(**options, **TIGHT).fit(X, Y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
    assert_allclose(ours.model_.predict_proba(X), ours.predict_proba(X))


def test_balancing_does_not_revive_a_class_without_weight():
    classifier = jl.LogisticRegression(class_weight="balanced").fit(X, Y, Y != 2)
    assert classifier.predict_proba(X)[:, 2].max() < 1e-9


@pytest.mark.parametrize("form", [np.asarray, coo_matrix, jnp.asarray])
def test_huge_values_in_a_class_without_weight_do_nothing(form):
    absent, offset = Y == 2, np.zeros((200, 3))
    expected = jl.LogisticRegression().fit(X, Y, ~absent).coef_
    offset[absent, 0] = 1e30
    huge = form(np.where(absent[:, None], 1e30, X))
    found = jl.LogisticRegression().fit(huge, Y, ~absent, offset=offset).coef_
    assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("common", [Y, 0 * Y], ids=["four classes", "two classes"])
def test_bags_may_miss_a_class(common):
    y = np.r_[3, common[1:]]
    ours, theirs = (
        BaggingClassifier(each, 6, random_state=0).fit(X, y)
        for each in (jl.LogisticRegression(), linear_model.LogisticRegression(**TIGHT))
    )
    assert any(0 not in rows for rows in ours.estimators_samples_)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
    assert ours.decision_function(X).shape == theirs.decision_function(X).shape


@pytest.mark.parametrize("rare", [{90: 3}, {0: 3, 199: 4}], ids=["one fold", "every fold"])
def test_folds_may_miss_a_class(rare):
    y, folds = Y.copy(), KFold(2)
    y[list(rare)] = list(rare.values())
    classifier = jl.LogisticRegressionCV(Cs=[0.1, 1], cv=folds).fit(X, y)
    for scores, (train, test) in zip(classifier.scores_, folds.split(X), strict=True):
        alone = jl.LogisticRegression().fit(X, y, np.isin(range(200), train))
        assert_allclose(-scores[0, 1], -alone.predict_log_proba(X)[test, y[test]].mean(), 1e-3)
    assert_allclose(classifier.coef_, jl.LogisticRegression(C=classifier.C_).fit(X, y).coef_, 1e-4)


def test_scorers_know_the_classes_that_a_fold_lacks():
    scorer = make_scorer(log_loss, greater_is_better=False, response_method="predict_proba")
    folds = [(np.arange(200), np.flatnonzero(Y != 2))]
    found, expected = (
        jl.LogisticRegressionCV(Cs=2, cv=folds, scoring=each).fit(X, Y) for each in (scorer, None)
    )
    assert_allclose(found.scores_, expected.scores_, 1e-6)

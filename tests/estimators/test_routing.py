"""Weights, groups and offsets on their way to scorers and splitters."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, KFold, cross_val_score

import jaxlogreg as jl
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

X, Y = oracle.make(200, 4)
WEIGHT, GROUPS = np.random.default_rng(0).uniform(0, 5, 200), np.arange(200) % 7
OFFSET = np.random.default_rng(1).normal(size=200)
OPTIONS = {"Cs": [0.01, 1], "tol": 1e-10, "max_iter": 100_000, "use_legacy_attributes": False}


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def both(**options):
    return [each.LogisticRegressionCV(**OPTIONS, **options) for each in (jl, linear_model)]


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("request_", [True, False, "other"])
def test_a_scorer_gets_the_weights_that_it_requests(request_):
    scorer = get_scorer("neg_brier_score").set_score_request(sample_weight=request_)
    given = {"other": WEIGHT[::-1]} if request_ == "other" else {}
    ours, theirs = (each.fit(X, Y, WEIGHT, **given) for each in both(scoring=scorer))
    assert_allclose(ours.scores_, theirs.scores_, 1e-5)
    given = {"sample_weight": WEIGHT} if request_ is True else given
    assert_allclose(ours.score(X, Y, **given), theirs.score(X, Y, **given), 1e-5)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "f1"])
def test_a_scorer_gets_the_class_weights_and_the_positive_class_as_in_scikit_learn(scoring):
    ours, theirs = both(scoring=scoring, class_weight={1: 1, 2: 4})
    assert_allclose(ours.fit(X, Y + 1).scores_, theirs.fit(X, Y + 1).scores_, 1e-5)


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("inner", [GroupKFold(3), 3])
def test_groups_reach_the_splitters_that_request_them(inner):
    ours, theirs = (
        cross_val_score(each, X, Y, cv=GroupKFold(2), params={"groups": GROUPS})
        for each in both(cv=inner, scoring="neg_log_loss")
    )
    assert_allclose(ours, theirs, 1e-5)


@pytest.mark.usefixtures("routing")
def test_weights_are_requested_by_default_if_scikit_learns_are():
    ours, theirs = (
        sklearn.utils.metadata_routing.get_routing_for_object(each.LogisticRegression())
        for each in (jl, linear_model)
    )
    for method in ("fit", "score"):
        assert ours.consumes(method, ["sample_weight"]) == theirs.consumes(
            method, ["sample_weight"]
        )


def test_other_metadata_needs_routing():
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        jl.LogisticRegressionCV().fit(X, Y, other=WEIGHT)


@pytest.mark.usefixtures("routing")
def test_models_with_offsets_are_scored():
    routed = jl.LogisticRegression(l2=0.1).set_fit_request(offset=True)
    routed.set_score_request(offset=True)
    expected = []
    for train, test in KFold(2).split(X):
        coef, intercept = oracle.optimum(X[train], Y[train], l2=0.1, offset=OFFSET[train])[1]
        expected.append(np.mean((X[test] @ coef + intercept + OFFSET[test] > 0) == Y[test]))
    found = cross_val_score(routed, X, Y, cv=KFold(2), params={"offset": OFFSET})
    assert_allclose(found, expected)
    search = jl.LogisticRegressionCV(l2=[0.1], cv=KFold(2), scoring="accuracy")
    assert_allclose(search.fit(X, Y, offset=OFFSET).scores_.ravel(), expected)
    assert search.score(X, Y, offset=OFFSET) == np.mean(search.predict(X, offset=OFFSET) == Y)

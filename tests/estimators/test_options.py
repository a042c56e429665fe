"""The options that scripts for scikit-learn 1.6 to 1.10 pass."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import exceptions, linear_model
from sklearn.datasets import load_digits

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.make(200, 4)
_, Y3 = oracle.make(200, 4, classes=3)
SOLVERS = "lbfgs liblinear newton-cd newton-cd-gram newton-cg newton-cholesky sag saga"


@pytest.mark.parametrize(
    ("options", "l2", "l1"),
    [
        ({}, 1 / 400, 0),
        ({"l2": 0}, 0, 0),
        ({"l1": 0.1, "l1_ratio": 0}, 0, 0.1),
        ({"C": 2, "l2": 0}, 1 / 800, 0),
        ({"penalty": None}, 0, 0),
        ({"penalty": "deprecated", "multi_class": "deprecated", "C": "deprecated"}, 1 / 400, 0),
        ({"penalty": "l2", "l1_ratio": None}, 1 / 400, 0),
        ({"penalty": "l1", "C": 0.5}, 0, 1 / 100),
        ({"penalty": "elasticnet", "l1_ratio": 0.5}, 1 / 800, 1 / 400),
        ({"multi_class": "multinomial", "l1_ratio": 0.5}, 1 / 1600, 1 / 400),
    ],
    ids=str,
)
def test_the_penalty_that_options_mean(options, l2, l1):
    model = jl.LogisticRegression(**options).fit(X, Y).model_
    assert_allclose([model.l2, model.l1], [l2, l1])


@pytest.mark.parametrize(
    ("options", "l2"), [({"penalty": None, "C": 3}, 0), ({"penalty": "l2", "l1_ratio": 1}, 1 / 400)]
)
def test_penalty_overrides_with_a_warning(options, l2):
    with pytest.warns(UserWarning, match="overrides"):
        model = jl.LogisticRegression(**options).fit(X, Y).model_
    assert_allclose([model.l2, model.l1], [l2, 0])


@pytest.mark.parametrize("solver", SOLVERS.split())
def test_every_solver_finds_the_optimum(solver):
    script = {"solver": solver, "penalty": "l2", "tol": 0.1, "max_iter": 100, "dual": True}
    script |= {"n_jobs": -1, "verbose": 1, "intercept_scaling": 3}
    expected = oracle.optimum(X, Y, l2=1 / 400)[1][0]
    for estimator in (jl.LogisticRegression(**script), jl.LogisticRegressionCV(Cs=[1], **script)):
        assert_allclose(estimator.fit(X, Y).coef_[0], expected, atol=1e-5)


def test_a_scripts_tol_and_max_iter_do_not_cut_a_long_fit_short():
    X, y = load_digits(return_X_y=True)
    lasso = jl.LogisticRegression("l1", solver="saga", tol=1e-2, max_iter=10).fit(X[:300], y[:300])
    assert lasso.n_iter_ > 10
    assert lasso.model_.gap <= 1e-7


@pytest.mark.parametrize("category", [exceptions.ConvergenceWarning, jl.ConvergenceWarning])
@pytest.mark.parametrize("kind", [jl.LogisticRegression, jl.LogisticRegressionCV])
def test_filters_on_either_convergence_warning_apply(kind, category):
    with pytest.warns(category, match="max_iter") as found:
        kind(max_iter=1).fit(X, Y)
    assert {each.filename for each in found} == {__file__}
    warnings.simplefilter("ignore", category)  # any other warning is an error
    kind(max_iter=1).fit(X, Y)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"solver": "liblinear"}, lambda k: None),
        ({"multi_class": "ovr", "class_weight": {0: 3}}, lambda k: 1.0 + 2 * (Y3 == 0)),
        ({"solver": "liblinear", "class_weight": {0: 3}}, lambda k: 1.0 + 2 * (Y3 == 0) * (k == 0)),
        (
            {"multi_class": "ovr", "class_weight": "balanced"},
            lambda k: 100 / np.where(k == Y3, (k == Y3).sum(), (k != Y3).sum()),
        ),
    ],
)
def test_one_vs_rest_is_a_binary_model_for_each_class(options, weights):
    classifier = jl.LogisticRegression(**options, warm_start=True).fit(X, Y3)
    alone = [jl.LogisticRegression().fit(X, k == Y3, weights(k)) for k in range(3)]
    each = expit(np.transpose([binary.decision_function(X) for binary in alone]))
    assert_allclose(classifier.predict_proba(X), each / each.sum(1, keepdims=True), atol=1e-6)
    assert (classifier.fit(X, Y3).n_iter_ < 2).all()
    with pytest.raises(AttributeError, match="multinomial"):
        _ = classifier.model_


def test_one_vs_rest_chooses_a_penalty_for_each_class():
    folds = [(np.arange(100), np.arange(100, 200))]
    classifier = jl.LogisticRegressionCV(cv=folds, multi_class="ovr").fit(X, Y3)
    for k in range(3):
        alone = jl.LogisticRegressionCV(cv=folds, Cs=10).fit(X, k == Y3)
        assert classifier.C_[k] == alone.C_
        assert_array_equal(classifier.coef_[k], alone.coef_[0])


def test_without_a_refit_each_folds_best_is_averaged():
    Cs = np.array([0.01, 0.3, 1, 3, 100])
    classifier = jl.LogisticRegressionCV(Cs=Cs, refit=False).fit(X, Y)
    best = classifier.scores_[:, 0].argmax(1)
    assert len(set(best)) > 1
    assert_allclose(classifier.C_, Cs[best].mean())
    expected = classifier.coefs_paths_[range(5), 0, best, 0].mean(0)
    assert_allclose(np.append(*classifier.model_.params), expected)


def test_legacy_attributes_have_an_entry_for_each_class():
    options = {"Cs": 4, "l1_ratios": [0, 0.5, 1], "cv": 2}
    new = jl.LogisticRegressionCV(**options).fit(X, Y3)
    old = jl.LogisticRegressionCV(**options, use_legacy_attributes=True).fit(X, Y3)
    assert_array_equal([old.C_, old.l1_ratio_], [[new.C_] * 3, [new.l1_ratio_] * 3])
    assert old.n_iter_.shape == (1, 2, 4, 3)
    assert_array_equal(old.scores_[2], new.scores_.swapaxes(1, 2))
    assert_array_equal(old.coefs_paths_[1], new.coefs_paths_[:, :, :, 1].swapaxes(1, 2))


def test_all_of_scikit_learns_parameters_can_be_handed_over():
    for options, C in ({}, 1), ({"C": 2}, 2):
        given = linear_model.LogisticRegression(**options).get_params()
        for classifier in (
            jl.LogisticRegression(**given),
            jl.LogisticRegression().set_params(**given),
        ):
            assert_allclose(classifier.fit(X, Y).model_.l2, 1 / (400 * C))
    for options, count in ({}, 10), ({"Cs": 3}, 3):
        given = linear_model.LogisticRegressionCV(**options).get_params()
        found = jl.LogisticRegressionCV(**given).fit(X, Y).Cs_
        assert_allclose(np.sort(found), np.logspace(-4, 4, count))

import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxlogreg as jl
from tests import oracle

# From 1.10 scikit-learn prefers alpha, which 1.9 lacks.
pytestmark = pytest.mark.filterwarnings("ignore:.?Cs?_?.? was deprecated:FutureWarning")

X, Y = oracle.make(200, 4)
WEIGHT = np.random.default_rng(0).uniform(0, 5, 200)
TIGHT = {"tol": 1e-10, "max_iter": 100_000}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0},
        {"C": 0.01},
        {"C": np.inf},
        {"C": 0.02, "l1_ratio": 1, "solver": "saga"},
        {"l1_ratio": 0.5, "solver": "saga", "fit_intercept": False},
        {"C": 0.01, "class_weight": "balanced"},
        {"C": 0.01, "class_weight": {0: 3, 1: 1, 2: 2, 3: 5}},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Setting penalty=None")
def test_c_and_l1_ratio_give_scikit_learns_optimum(options, classes):
    X, y = oracle.make(200, 4, classes=classes)
    ours = jl.LogisticRegression(**options).fit(X, y, WEIGHT)
    theirs = linear_model.LogisticRegression(**options, **TIGHT, random_state=0).fit(X, y, WEIGHT)
    for name in ("coef_", "intercept_", "classes_", "n_iter_"):
        assert getattr(ours, name).shape == getattr(theirs, name).shape
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    for method in ("predict", "predict_proba", "predict_log_proba"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (jl.LogisticRegression(C=1, l2=0.1), "one kind only"),
        (jl.LogisticRegression(l1_ratio=0.5, l1=0.1), "one kind only"),
        (jl.LogisticRegression(C=1, alpha=2), "alpha is 1 / C"),
        (jl.LogisticRegression(C=0), "C must be a number above 0"),
        (jl.LogisticRegression(l1_ratio=2), "between 0 and 1"),
        (jl.LogisticRegression(l1_ratio=[0, 1]), "must be one number"),
        (jl.LogisticRegression("l1", l2=0.1), "one kind only"),
        (jl.LogisticRegression("lasso"), "penalty must be one of"),
        (jl.LogisticRegression("elasticnet", l1_ratio=None), "needs an l1_ratio"),
        (jl.LogisticRegression(solver="lbfsg"), "solver must be one of"),
        (jl.LogisticRegression(multi_class="ovo"), "multi_class must be one of"),
        (jl.LogisticRegression(class_weight={0: 0, 1: 0}), "class_weight is zero for every row"),
        (jl.LogisticRegression(class_weight={0: 0, 1: -1}), "class_weight must be"),
        (jl.LogisticRegressionCV(solver="sgd"), "solver must be one of"),
        (jl.LogisticRegressionCV(refit="no"), "refit must be True or False"),
        (jl.LogisticRegressionCV(Cs=3, l2=[1]), "one kind only"),
        (jl.LogisticRegressionCV(Cs=[1, np.nan]), "C must be a number above 0"),
    ],
    ids=repr,
)
def test_bad_options_are_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, Y)


def test_it_works_in_scikit_learns_tools():
    def search(classifier, **options):
        grid = {"logisticregression__C": [1e-3, 0.1]}
        pipeline = make_pipeline(StandardScaler(), classifier)
        return GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2, **options).fit(X, Y)

    ours = pickle.loads(pickle.dumps(search(jl.LogisticRegression(), n_jobs=2)))
    theirs = search(linear_model.LogisticRegression(**TIGHT))
    assert_allclose(*(each.cv_results_["mean_test_score"] for each in (ours, theirs)), rtol=1e-6)
    ours, theirs = (CalibratedClassifierCV(e.best_estimator_).fit(X, Y) for e in (ours, theirs))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


def test_a_warm_start_goes_on_from_the_last_fit():
    classifier = jl.LogisticRegression(warm_start=True)
    assert classifier.fit(X, Y).n_iter_ > 2 > classifier.fit(X, Y).n_iter_
    assert classifier.fit(X[:, :2], Y).coef_.shape == (1, 2)


def test_random_state_seeds_the_shuffling():
    first, again, other = (
        jl.LogisticRegression(solver="sgd", tol=0, max_iter=1, random_state=state).fit(X, Y).coef_
        for state in (np.random.RandomState(1), np.random.RandomState(1), 2)
    )
    assert_array_equal(first, again)
    assert (first != other).all()


def test_frames_pair_by_position_and_name_the_models_columns():
    frame = pd.DataFrame(X, columns=list("abcd"), index=range(200, 0, -1))
    classifier = jl.LogisticRegression(l2=0).fit(frame, pd.Series(Y))
    assert_allclose(classifier.coef_[0], oracle.optimum(X, Y)[1][0])
    assert classifier.model_.summary(frame, Y).to_frame().index.tolist()[1:] == list("abcd")
    with pytest.raises(ValueError, match="same order"):
        classifier.predict(frame[list("dcba")])


def test_predictions_and_the_model_follow_edited_coefficients(tmp_path):
    classifier = jl.LogisticRegression().fit(jnp.asarray(X), jnp.asarray(Y))
    assert classifier.model_.status == "converged"
    classifier.coef_[0, 1:], classifier.intercept_ = 0, np.array([2.0])
    classifier.model_.coef[0] = 3
    classifier.classes_ = np.array(["no", "yes"])
    classifier.model_.save(tmp_path / "edited")
    model = jl.load(tmp_path / "edited")
    assert_allclose([classifier.decision_function(X), model.logits(X)], [3 * X[:, 0] + 2] * 2)
    assert_array_equal(model.predict(X), classifier.predict(X))
    assert (model.status, model.gap) == ("stopped", np.inf)
    with pytest.raises(AttributeError):
        classifier.model_ = model


def test_coefficients_can_be_sparse():
    X, y = oracle.make(200, 4, classes=3)
    classifier = jl.LogisticRegression(l1=0.05, warm_start=True).fit(X, y)
    coef, expected = classifier.coef_, classifier.predict_proba(X)
    assert classifier.sparsify().coef_.nnz == np.count_nonzero(coef) < coef.size
    assert_allclose(
        [classifier.predict_proba(X), classifier.model_.predict_proba(X)], [expected] * 2
    )
    assert_array_equal(classifier.densify().coef_, coef)
    assert classifier.sparsify().fit(X, y).n_iter_ < 2


def test_classes_are_sorted_whatever_a_categorical_says():
    y = pd.Series(pd.Categorical.from_codes(Y.astype(int), ["low", "high"], ordered=True))
    assert jl.LogisticRegression().fit(X, y).classes_.tolist() == ["high", "low"]


@pytest.mark.parametrize("name", ["X", "y", "sample_weight", "offset"])
@pytest.mark.parametrize("kind", [jl.LogisticRegression, jl.LogisticRegressionCV])
def test_masked_values_are_refused(kind, name):
    given = {"X": X, "y": Y, "sample_weight": WEIGHT, "offset": WEIGHT}
    given[name] = np.ma.array(given[name])
    classifier = kind(l2=0.1).fit(**given)
    given[name][7] = np.ma.masked
    for method in (classifier.score, classifier.fit):
        with pytest.raises(ValueError, match=f"{name} is masked in row 7"):
            method(**given)
        with pytest.raises(ValueError, match=f"{name} is masked in row 7"):
            method(**given | {name: list(given[name])})


def test_offsets_are_not_forgotten():
    classifier = jl.LogisticRegression(l2=0).fit(X, Y, offset=WEIGHT)
    assert_allclose(classifier.coef_[0], oracle.optimum(X, Y, offset=WEIGHT)[1][0])
    with pytest.raises(ValueError, match="fitted with offsets"):
        classifier.predict(X)


@pytest.mark.parametrize(
    ("classes", "options", "solver"),
    [
        (2, {"Cs": 4, "l1_ratios": [0], "scoring": "neg_log_loss"}, "newton-cholesky"),
        (3, {"Cs": [0.05, 0.5], "l1_ratios": [0.2, 0.8], "scoring": "neg_log_loss"}, "saga"),
        (2, {"Cs": [1e-3, 1], "l1_ratios": [0], "scoring": "roc_auc"}, "newton-cholesky"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*use_legacy_attributes")
def test_cross_validation_is_scikit_learns(classes, options, solver):
    X, y = oracle.make(200, 4, classes=classes)
    ours = jl.LogisticRegressionCV(**options, cv=3).fit(X, y, WEIGHT)
    theirs = linear_model.LogisticRegressionCV(
        **options, **TIGHT, cv=3, solver=solver, use_legacy_attributes=False, random_state=0
    ).fit(X, y, WEIGHT)
    for name in ("scores_", "Cs_", "C_", "l1_ratio_", "coef_", "intercept_"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name)), name
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-5, 1e-5, err_msg=name)
    assert ours.coefs_paths_.shape == theirs.coefs_paths_.shape
    assert_allclose(ours.coefs_paths_[..., :-1], theirs.coefs_paths_[..., :-1], atol=1e-5)
    assert_allclose(ours.score(X, y), theirs.score(X, y), 1e-5)


def test_alpha_is_the_inverse_of_c():
    by_c, by_alpha = (
        jl.LogisticRegression(**given).fit(X, Y) for given in ({"C": 0.25}, {"alpha": 4})
    )
    assert_array_equal(by_alpha.coef_, by_c.coef_)
    by_c, by_alpha = (jl.LogisticRegressionCV(**{name: 3}).fit(X, Y) for name in ("Cs", "alphas"))
    assert_allclose(by_alpha.scores_, by_c.scores_)
    assert_allclose([by_alpha.alphas_, by_c.alphas_], [[1e4, 1, 1e-4]] * 2)
    chosen = jl.LogisticRegressionCV(l1_ratios=[0, 0.5]).fit(X, Y)
    again = jl.LogisticRegression(alpha=chosen.alpha_, l1_ratio=chosen.l1_ratio_).fit(X, Y)
    assert_allclose(again.coef_, chosen.coef_, rtol=1e-6)


def test_the_default_grid_comes_from_the_data():
    ours, path = (
        jl.LogisticRegressionCV().fit(1e3 * X, Y),
        jl.cross_validate(X, Y, folds=StratifiedKFold()),
    )
    assert_allclose(ours.l2_, 1e6 * path.best.l2)
    assert_allclose(ours.scores_[:, 0], -path.fold_losses, rtol=1e-6)
    assert_allclose(jl.LogisticRegression(C=ours.C_).fit(1e3 * X, Y).coef_, ours.coef_, rtol=1e-6)


@pytest.mark.parametrize(
    "lasso",
    [
        jl.LogisticRegression(l1=0.01),
        jl.LogisticRegression("l1", C=0.5),
        jl.LogisticRegression(l1_ratio=1, C=0.5),
        jl.LogisticRegressionCV(l1=[0.01], cv=2),
    ],
    ids=repr,
)
def test_a_lasso_selects_every_column_that_it_keeps(lasso):
    selector = SelectFromModel(lasso).fit(X, Y)
    assert selector.threshold_ == 1e-5
    assert selector.estimator_.get_params() == lasso.get_params()
    assert SelectFromModel(jl.LogisticRegression(l2=0.01)).fit(X, Y).threshold_ > 0.01


@pytest.mark.parametrize("classes", [2, 3])
def test_the_manuals_onnx_export_predicts_alike(classes):
    from onnx.reference import ReferenceEvaluator

    page = (Path(__file__).parents[2] / "docs" / "scikit-learn.md").read_text()
    example = page.split("## ONNX")[1].split("```python")[1].split("```")[0]
    X, y = oracle.make(200, 4, classes=classes)
    pipeline = make_pipeline(StandardScaler(), jl.LogisticRegression()).fit(X, y)
    exec(example, names := {"X": X, "pipeline": pipeline})
    found = ReferenceEvaluator(names["exported"]).run(None, {"X": X.astype(np.float32)})[1]
    assert_allclose(found, pipeline.predict_proba(X), atol=1e-5)


def test_a_subclass_with_fewer_parameters_can_be_cloned():
    class Ridge(jl.LogisticRegression):
        def __init__(self, C=1):
            super().__init__(C=C)

    assert clone(Ridge(2)).fit(X, Y).get_params() == {"C": 2}


def test_a_pickle_of_the_first_release_keeps_its_model():
    X, y = oracle.make()
    offset = np.cos(np.arange(len(y)))
    model = jl.fit(X, y, offset=offset)
    state = {"l2": 0.0, "l1": 0.0, "C": None, "model_": model, "classes_": model.classes}
    state |= {"coef_": model.coef[None], "intercept_": model.intercept[None]}
    loaded = object.__new__(jl.LogisticRegression)
    loaded.__setstate__(state)
    assert loaded.model_.status == "converged"
    with pytest.raises(ValueError, match="fitted with offsets"):
        loaded.predict(X)
    assert_allclose(clone(loaded).fit(X, y, offset=offset).coef_[0], model.coef)  # unpenalised


def test_huge_labels_in_a_list_and_a_seed_of_jaxs():
    X, y = oracle.make()
    labels = [[-1, 2**63, 2**63 + 1][k] for k in y + (X[:, 0] > 1)]
    fitted = jl.LogisticRegression(random_state=jnp.int32(3)).fit(X, labels)
    assert fitted.classes_.tolist() == [-1, 2**63, 2**63 + 1]


class WithThreshold(jl.LogisticRegression):
    def __init__(self, threshold, C=1.0):
        super().__init__(C=C)
        self.threshold = threshold


def test_a_subclass_may_require_arguments():
    fitted = clone(WithThreshold(0.3, C=2)).fit(X, Y)
    loaded = pickle.loads(pickle.dumps(fitted))
    assert loaded.get_params() == {"threshold": 0.3, "C": 2}
    assert_array_equal(loaded.predict(X), fitted.predict(X))

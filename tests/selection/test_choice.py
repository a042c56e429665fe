import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import StratifiedKFold

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.make(300, 40, strength=2)
L2 = [1, 0.03, 1e-3]


@pytest.mark.parametrize("l1_ratio", [None, 1])
@pytest.mark.parametrize("folds", [True, False])
def test_the_default_grid_is_as_good_as_a_fine_one(l1_ratio, folds):
    def path(**grid):
        if folds:
            return jl.cross_validate(X, Y, **grid)
        return jl.fit_path(X[:200], Y[:200], validation=(X[200:], Y[200:]), **grid)

    ours, name = path(l1_ratio=l1_ratio), "l1" if l1_ratio else "l2"
    assert len(ours) == 10
    assert (np.diff(getattr(ours, name)) < 0).all()
    assert ours.losses.min() < 1.001 * path(**{name: np.geomspace(0.1, 1e-3, 30)}).losses.min()
    assert_allclose(ours.losses, path(**{name: getattr(ours, name)}).losses, rtol=1e-5)


@pytest.mark.parametrize(("sign", "edge"), [(1, 0), (-1, -1)])
def test_the_grid_is_extended_at_the_edge_that_does_best(sign, edge):
    x, plain = X[:, :3], jl.fit_path(X[:, :3], Y)
    path = jl.cross_validate(x, Y, scoring=lambda model, X, y: sign * model.l2)
    assert path.best is path[edge]
    assert_allclose(path.best.l2, plain[edge].l2 * 1000.0**sign)


def test_the_one_standard_error_choice():
    path = jl.cross_validate(X, Y, l1=np.geomspace(1e-3, 0.1, 20))
    best = np.argmin(path.losses)
    limit = path.losses[best] + path.fold_losses[:, best].std(ddof=1) / 5**0.5
    assert path.best_1se.l1 == path.l1[path.losses <= limit].max() > path.best.l1
    with pytest.raises(ValueError, match="two folds"):
        _ = jl.fit_path(X, Y, l2=L2, validation=(X, Y)).best_1se


@pytest.mark.parametrize(
    ("scoring", "classes"),
    [("accuracy", 3), ("roc_auc", 2), ("top_k_accuracy", 4), ("neg_brier_score", 2)],
)
@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize("weight", [np.ones(300), 1.0 + np.arange(300) % 3])
def test_scores_are_scikit_learns(scoring, classes, weight):
    X, y = oracle.make(300, 8, classes=classes)
    y, given = y + 1, {"l2": L2, "scoring": scoring}
    splits = list(StratifiedKFold(3).split(X, y))
    path = jl.cross_validate(X, y, folds=splits, sample_weight=weight, **given)
    for (train, test), scores in zip(splits, path.fold_scores, strict=True):
        fitted, held_out = (X[train], y[train], weight[train]), (X[test], y[test], weight[test])
        peers = (
            LogisticRegression(C=0.5 / l2 / weight[train].sum(), tol=1e-10, solver="newton-cg")
            for l2 in L2
        )
        scorer = get_scorer(scoring)
        expected = [
            scorer(p.fit(*fitted), *held_out[:2], sample_weight=weight[test]) for p in peers
        ]
        assert_allclose(scores, expected, rtol=1e-5)
    alone = jl.fit_path(*fitted[:2], sample_weight=fitted[2], validation=held_out, **given)
    assert_allclose(alone.scores, expected, rtol=1e-5)
    assert path.scores[path.index(path.best)] == path.fold_scores.mean(0).max()
    assert "score" in str(path).splitlines()[0]


@pytest.mark.filterwarnings("ignore:y is an ordered categorical")
def test_a_scorer_sees_the_offset_and_the_order_of_the_classes():
    y = pd.Series(pd.Categorical(np.where(Y, "high", "low"), ["low", "high"], ordered=True))
    given = {"l2": L2, "offset": 3 * X[:, 0]}
    by_name = jl.cross_validate(X, y, scoring="roc_auc", **given)
    own = jl.cross_validate(X, y, scoring=lambda m, X, y: m.evaluate(X, y).roc_auc, **given)
    loss = jl.cross_validate(X, y, scoring=get_scorer("neg_log_loss"), **given)
    assert_allclose(by_name.fold_scores, own.fold_scores)
    assert_allclose(loss.fold_scores, -loss.fold_losses)


def test_scoring_needs_held_out_rows():
    with pytest.raises(ValueError, match="needs held-out rows"):
        jl.fit_path(X, Y, scoring="accuracy")


@pytest.mark.parametrize("function", [jl.fit_path, jl.cross_validate])
def test_penalty_factors_and_standardizing(function):
    x, factor = X[:, :4] * [100, 1, 0.01, 1], np.array([1, 0, 2, 1])
    path = function(x, Y, penalty_factor=factor, standardize=True)
    for model in path:
        assert oracle.gap(model, x, Y, l2=model.l2 * factor * x.var(0)) < 1e-9
    scaled = function(x / x.std(0), Y, penalty_factor=factor)
    assert_allclose(path.l2, scaled.l2, rtol=1e-3)
    if path.losses is not None:
        assert_allclose(path.fold_losses, scaled.fold_losses, rtol=1e-5)

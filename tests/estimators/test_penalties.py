import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.make(200, 3)
X = X * [100, 1, 0.01]
SHAPING = {"penalty_factor": np.array([1, 0, 2]), "standardize": True}


@pytest.mark.parametrize(
    "estimator",
    [jl.LogisticRegression(C=0.1, **SHAPING), jl.LogisticRegressionCV(Cs=[0.1], **SHAPING)],
)
def test_penalty_factors_and_standardizing(estimator):
    l2 = SHAPING["penalty_factor"] * X.var(0) / (2 * 0.1 * len(X))
    assert oracle.gap(estimator.fit(X, Y).model_, X, Y, l2=l2) < 1e-9


def test_the_default_grid_is_that_of_cross_validate():
    splits = [(np.arange(200) % 3 != k, np.arange(200) % 3 == k) for k in range(3)]
    ours = jl.LogisticRegressionCV(l1_ratios=[0, 0.5], cv=splits, **SHAPING).fit(X, Y)
    path = jl.cross_validate(X, Y, l1_ratio=[0, 0.5], folds=splits, **SHAPING)
    assert_allclose(ours.scores_, -path.fold_losses.reshape(3, 2, 10))
    assert_allclose([ours.l2_, ours.l1_], [path.best.l2, path.best.l1])
    assert_allclose(ours.alphas_.ravel(), 200 * (2 * path.l2 + path.l1))


def test_a_list_of_penalties_is_refused():
    with pytest.raises(ValueError, match=r"l2 must be one number.*penalty_factor"):
        jl.LogisticRegression(l2=[1, 2, 3]).fit(X, Y)


@pytest.mark.parametrize("options", [{"C": np.inf}, {"penalty": None}, {"l2": 0}])
def test_no_penalty_means_no_ridge(options):
    with pytest.warns(jl.SeparationWarning):
        model = jl.LogisticRegression(**options).fit(X, X[:, 0] + 100 * X[:, 1] > 0).model_
    assert not np.any(model.ridge)

"""L1 on many columns, which is solved on a working set of them."""

import numpy as np
import pytest

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.make(120, 1_500, strength=10)
LARGEST = np.abs((Y - Y.mean()) @ X).max() / len(Y)  # the least l1 that keeps no column


def test_a_start_that_is_wrong_in_the_intercept_alone():
    model = jl.fit(X, Y, l1=2 * LARGEST, init=jl.Params(np.zeros(1_500), 0.3), max_iter=20)
    assert model.status == "converged"
    assert not model.coef.any()
    assert model.intercept == pytest.approx(np.log(Y.mean() / (1 - Y.mean())), abs=1e-3)


def test_each_folds_path_has_the_losses_of_separate_fits():
    penalties, held = LARGEST * np.array([0.3, 1, 0.1]), np.arange(120) % 3 == np.c_[0:3]
    path = jl.cross_validate(X, Y, l1=penalties, folds=[(~rows, rows) for rows in held])
    for rows, losses in zip(held, path.fold_losses, strict=True):
        models = [jl.fit(X[~rows], Y[~rows], l1=l1) for l1 in penalties]
        expected = [oracle.objective(model.params, X[rows], Y[rows]) for model in models]
        assert losses == pytest.approx(expected, rel=1e-3)

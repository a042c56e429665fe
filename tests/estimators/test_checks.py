"""scikit-learn's own checks of an estimator."""

import pytest
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import jaxlogreg as jl

ESTIMATORS = [
    jl.LogisticRegression(),
    jl.LogisticRegression(l2=0),
    jl.LogisticRegressionCV(Cs=[0.1, 10], cv=2),
]
# Many of the checks' small data sets are separable.
pytestmark = pytest.mark.filterwarnings("ignore::jaxlogreg.SeparationWarning")


@parametrize_with_checks(ESTIMATORS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_column_names_are_checked_as_scikit_learn_does(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)

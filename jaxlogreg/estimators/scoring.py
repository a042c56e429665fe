"""scikit-learn's scorers, applied to the folds' coefficients."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from jaxlogreg.estimators.base import Classifier
from jaxlogreg.estimators.inputs import Dataset, indexable
from jaxlogreg.estimators.logistic import LogisticRegression
from jaxlogreg.maths.tensors import to_host
from jaxlogreg.selection.folds import Split
from jaxlogreg.selection.scoring import call_scorer, knowing


def score_with(
    scorer: Any, classifier: Classifier, X: Any, y: Any, offset: Any, metadata: dict[str, Any]
) -> float:
    """A scorer predicts from X alone, so it gets a copy of the classifier that holds the offset."""
    if offset is not None:
        classifier = copy(classifier)
        classifier._offset = offset
    return call_scorer(scorer, classifier, X, y, metadata)


def held_out_scores(
    scorer: Any,
    params: np.ndarray,
    data: Dataset,
    classes: np.ndarray,
    splits: Sequence[Split],
    metadata: dict[str, Any],
) -> np.ndarray:
    """Shape (folds, penalties). A scorer needs an array, so each fold's rows are copied."""
    X, scores = indexable(data.X), np.empty(params.shape[:2])
    scorer, candidate, n = knowing(scorer, classes), LogisticRegression(), X.shape[0]
    candidate.classes_, candidate.n_features_in_ = classes, X.shape[1]
    for k, (_, test) in enumerate(splits):
        test = np.asarray(to_host(test))
        rows, y, offset = X[test], _picked(data.y, test, n), _picked(data.offset, test, n)
        given = {name: _picked(values, test, n) for name, values in metadata.items()}
        for j, each in enumerate(params[k]):
            candidate.coef_, candidate.intercept_ = each[:, :-1], each[:, -1]
            scores[k, j] = score_with(scorer, candidate, rows, y, offset, given)
    return scores


def _picked(values: Any, rows: np.ndarray, n: int) -> Any:
    """Those rows of a value for each of n rows; anything else as it is."""
    values = to_host(values)
    return np.asarray(values)[rows] if np.shape(values)[:1] == (n,) else values

"""scikit-learn's scorers, applied to fitted models. Higher scores are better."""

from contextlib import nullcontext
from copy import copy
from inspect import Parameter, signature
from typing import Any

import numpy as np

from jaxlogreg.fitting.model import Model
from jaxlogreg.inputs.filter_lock import FILTER_LOCK


def read_scorer(scoring: Any, classes: np.ndarray) -> Any:
    """None for the log loss, which needs no scorer."""
    if scoring is None or (isinstance(scoring, str) and scoring in ("log_loss", "neg_log_loss")):
        return None
    from sklearn.metrics import check_scoring, get_scorer_names

    if not (callable(scoring) or (isinstance(scoring, str) and scoring in get_scorer_names())):
        raise ValueError(
            'scoring must be "log_loss", the name of a scikit-learn scorer such as "accuracy" or '
            f'"roc_auc", or a function (model, X, y) -> score, not {scoring!r}.'
        )
    return knowing(check_scoring(None, scoring), classes)


def score_of(
    scorer: Any, model: Model, X: Any, y: np.ndarray, weight: np.ndarray | None, offset: Any
) -> float:
    """Weights are passed only if they differ."""
    given = {} if weight is None or not np.ptp(weight) else {"sample_weight": weight}
    if given and not takes_weights(scorer):
        raise ValueError("The held-out rows have weights, so scoring must take sample_weight=.")
    return float(call_scorer(scorer, _Classifier(model, offset), X, y, given))


def call_scorer(scorer: Any, classifier: Any, X: Any, y: Any, metadata: dict[str, Any]) -> Any:
    # The user's own function might wait for other threads, which might wait for the lock.
    with FILTER_LOCK if hasattr(scorer, "_score_func") else nullcontext():
        return scorer(classifier, X, y, **metadata)


def takes_weights(scorer: Any) -> bool:
    parameters = signature(getattr(scorer, "_score_func", scorer)).parameters.values()
    return any(p.name == "sample_weight" or p.kind is Parameter.VAR_KEYWORD for p in parameters)


def knowing(scorer: Any, classes: np.ndarray) -> Any:
    """A copy of the scorer whose metric knows the classes, some of which a fold may lack."""
    if not hasattr(scorer, "_score_func"):
        return scorer
    known = {"labels": np.sort(classes)} | ({"pos_label": classes[1]} if len(classes) == 2 else {})
    accepted, scorer = signature(scorer._score_func).parameters, copy(scorer)
    scorer._kwargs = {name: known[name] for name in known if name in accepted} | scorer._kwargs
    return scorer


class _Classifier:
    """A `Model` as scorers expect one: its classes are sorted, and it holds the rows' offset."""

    def __init__(self, model: Model, offset: Any) -> None:
        self._model, self._offset, self._order = model, offset, np.argsort(model.classes)
        self.classes_ = model.classes[self._order]

    def decision_function(self, X: Any) -> np.ndarray:
        logits = self._model.logits(X, offset=self._offset)
        return logits[:, self._order] if logits.ndim == 2 else logits * np.diff(self._order)

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._model.predict_proba(X, offset=self._offset)[:, self._order]

    def predict(self, X: Any, **options: Any) -> np.ndarray:
        return self._model.predict(X, offset=self._offset, **options)

    def evaluate(self, X: Any, y: Any, **options: Any) -> Any:
        return self._model.evaluate(X, y, offset=self._offset, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_model"), name)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())

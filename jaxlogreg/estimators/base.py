"""What both estimators share: scikit-learn's way of taking X, the coefficients, and prediction."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.special import log_expit
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxlogreg.estimators.devices import EstimatorWithDevices
from jaxlogreg.estimators.inputs import Dataset, finite_input, is_plain, refuse_masked
from jaxlogreg.fitting.logits import decisions, log_probabilities, probabilities
from jaxlogreg.fitting.model import Model
from jaxlogreg.fitting.prediction import logits_for
from jaxlogreg.inputs.features import read_features
from jaxlogreg.inputs.filter_lock import FILTER_LOCK
from jaxlogreg.inputs.frames import is_sparse_frame
from jaxlogreg.maths.arrays import Matrix
from jaxlogreg.maths.sums import Params
from jaxlogreg.maths.tensors import from_tensor, to_host

_SMALL = 100_000  # entries; a larger frame, sparse or of mixed dtypes, is dear to convert in vain
# Our defaults for the parameters whose default in some release of scikit-learn is a placeholder.
_DEFAULTS = {
    **dict.fromkeys(["C", "Cs", "l1_ratios", "scoring"]),
    **{"penalty": "auto", "multi_class": "auto", "use_legacy_attributes": False},
}


class Classifier(ClassifierMixin, EstimatorWithDevices):
    """Predictions and `model_` come from `coef_` and `intercept_`, which users sometimes edit."""

    class_weight: Any
    coef_: Any  # an array, or a sparse one after `sparsify`
    intercept_: np.ndarray
    _models: Sequence[Model] = ()  # as fitted: one, or one for each class against the rest
    _offset: Any = None  # for scorers, which cannot pass one
    _auto_request_sample_weight = True  # `AutoRequestMixin`, which scikit-learn has from 1.10

    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The logits: shape (n,), or (n, K) for three or more classes."""
        params = self._params()
        if (rows := self._plain(X, params.coef.shape[-1])) is None:
            rows = self._matrix(X, reset=False)
        offset = self._offset if offset is None else offset
        needs_offset = any(model.has_offset for model in self._models)
        with finite_input():
            return logits_for(params, None, rows, offset, needs_offset=needs_offset)

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The likeliest label of each row."""
        index = decisions(self.decision_function(X, offset=offset))
        return self.classes_[index]

    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Each class's probability, shape (n, K), in the order of `classes_`."""
        return probabilities(self._logits(X, offset))

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The logarithms of `predict_proba`, finite even where a probability underflows."""
        return log_probabilities(self._logits(X, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The accuracy."""
        refuse_masked(y=y, sample_weight=sample_weight)
        predicted = self.predict(X) if offset is None else self.predict(X, offset=offset)
        with FILTER_LOCK:
            return accuracy_score(to_host(y), predicted, sample_weight=to_host(sample_weight))

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse array."""
        check_is_fitted(self)
        self.coef_ = csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as a NumPy array."""
        check_is_fitted(self)
        self.coef_ = _dense(self.coef_)
        return self

    @property
    def model_(self) -> Model:
        """The `Model` with the present `coef_`, `intercept_` and `classes_`."""
        params = self._params()
        if len(self._models) != 1:
            raise AttributeError(
                "Only a binary or multinomial fit has a model_. For three or more classes, fit "
                'with multi_class="multinomial".'
            )
        fitted = self._models[0]
        if not all(map(np.array_equal, params, fitted.params)):  # it is no optimum any more
            fitted = replace(fitted, status="stopped", gap=np.inf)
        classes = np.asarray(self.classes_)
        coef, intercept = map(np.asarray, params)
        return replace(fitted, coef=coef, intercept=intercept[()], classes=classes)

    @property
    def penalty(self) -> Any:
        """As given; but "l1" for a lasso stated otherwise, since `SelectFromModel` looks for it."""
        if not (isinstance(self._penalty, str) and self._penalty == "auto"):
            return self._penalty
        l2, l1, *ratios = (
            np.asarray(vars(self).get(name), object)
            for name in ("l2", "l1", "l1_ratio", "l1_ratios")
        )
        is_lasso = (l1.any() and not l2.any()) or any((each == 1).all() for each in ratios)
        return "l1" if is_lasso else "auto"

    @penalty.setter
    def penalty(self, value: Any) -> None:
        self._penalty = value

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters as they were given."""
        params = super().get_params(deep)
        return params | {"penalty": self._penalty} if "penalty" in params else params

    def __setattr__(self, name: str, value: Any) -> None:
        """Take what scikit-learn's `get_params` returns, as scripts and saved settings pass it."""
        if name in _DEFAULTS and isinstance(value, str) and value in ("deprecated", "warn"):
            value = _DEFAULTS[name]
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of version 0.3 lacks later parameters, and holds `model_` itself."""
        # A subclass's constructor may need arguments.
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("jaxlogreg."))
        state = vars(ours()) | state
        if "model_" in state:
            state["_models"] = [state.pop("model_")]
        super().__setstate__(state)

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _params(self) -> Params:
        """`coef_` and `intercept_` in the shapes of a `Model`, and in the same memory."""
        if "coef_" not in vars(self):
            check_is_fitted(self)
        coef = np.atleast_2d(np.asarray(_dense(self.coef_), float))
        intercept = np.asarray(self.intercept_, float)
        if len(coef) == 1:
            return Params(coef[0], intercept.reshape(()))
        return Params(coef, intercept if intercept.ndim else np.full(len(coef), intercept))

    def _logits(self, X: Any, offset: Any) -> np.ndarray:
        """Binary models' probabilities are scaled to sum to 1: a softmax of their logarithms."""
        logits = self.decision_function(X, offset=offset)
        return log_expit(logits) if len(self._models) > 1 else logits

    def _plain(self, X: Any, width: int) -> Matrix | None:
        """X as an array, if it would surely pass scikit-learn's checks, which are slow."""
        if (names := vars(self).get("feature_names_in_")) is not None:
            if not (
                hasattr(X, "to_numpy") and X.shape[1:] == (width,) and len(X) * width <= _SMALL
            ):
                return None
            X = X.to_numpy() if np.array_equal(X.columns, names) else None
        return X if is_plain(X) and X.shape[1] == width else None

    def _matrix(self, X: Any, *, reset: bool) -> Matrix:
        """X in its own dtype and order. The first pass will check its entries for free."""
        refuse_masked(X=X)
        if is_plain(X) or (isinstance(X := from_tensor(X), jax.Array) and X.ndim == 2):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        with FILTER_LOCK:
            if is_sparse_frame(X):  # scikit-learn would make it dense for one dense column
                validate_data(self, X, reset=reset, skip_check_array=True)
                return read_features(X)[0]
            return validate_data(self, X, reset=reset, accept_sparse=True, ensure_all_finite=False)

    def _dataset(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Dataset:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        names = tuple(X.columns) if hasattr(X, "columns") and hasattr(X, "dtypes") else None
        names = names if names and len(set(names)) == len(names) else None
        X = self._matrix(X, reset=True)
        return Dataset.of(X, y, sample_weight, offset, self.class_weight, names)

    def _adopt(self, models: Sequence[Model], classes: np.ndarray) -> None:
        self._models, self.classes_ = models, classes
        self.coef_ = np.vstack([model.coef for model in models])
        self.intercept_ = np.hstack([model.intercept for model in models])


def _dense(coef: Any) -> np.ndarray:
    return coef.toarray() if issparse(coef) else coef

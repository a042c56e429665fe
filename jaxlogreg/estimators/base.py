"""What both estimators share: scikit-learn's ways of taking input, and prediction."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxlogreg.data.rows import NotFiniteError
from jaxlogreg.fitting.grid import Grid
from jaxlogreg.fitting.inputs import require_number
from jaxlogreg.fitting.labels import WithSpares
from jaxlogreg.fitting.logits import decisions, log_probabilities, probabilities
from jaxlogreg.fitting.model import Model
from jaxlogreg.fitting.prediction import logits_for
from jaxlogreg.fitting.problem import Problem
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Params
from jaxlogreg.maths.tensors import from_tensor, to_host

_SHORT = 1_000  # rows; a longer frame of mixed dtypes would be dear to convert in vain


@dataclass(frozen=True)
class _DeviceName:
    platform: str
    id: int

    @classmethod
    def of(cls, device: Any) -> Any:
        return cls(device.platform, device.id) if isinstance(device, jax.Device) else device

    @staticmethod
    def device(name: Any) -> Any:
        if not isinstance(name, _DeviceName):
            return name
        return {device.id: device for device in jax.local_devices(backend=name.platform)}[name.id]


class Classifier(ClassifierMixin, BaseEstimator):
    """Predictions come from `coef_` and `intercept_`, which users sometimes edit."""

    class_weight: Any
    random_state: Any
    devices: Any = None
    kernel: bool = True

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """The logits: shape (n,), or (n, K) for three or more classes."""
        if "coef_" not in vars(self):
            check_is_fitted(self)
        coef, intercept = np.asarray(self.coef_, float), np.asarray(self.intercept_, float)
        if (rows := self._plain(X, coef.shape[1])) is None:
            rows = self._matrix(X, reset=False)
        params = (
            Params(coef[0], intercept.reshape(())) if len(coef) == 1 else Params(coef, intercept)
        )
        needs_offset = "model_" in vars(self) and self.model_.has_offset
        with finite_input():
            return logits_for(params, None, rows, offset, needs_offset=needs_offset)

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The likeliest label of each row."""
        index = decisions(self.decision_function(X, offset=offset))
        return self.classes_[index]

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Each class's probability, shape (n, K), in the order of `classes_`."""
        return probabilities(self.decision_function(X, offset=offset))

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Array:
        """The logarithms of `predict_proba`, finite even where a probability underflows."""
        return log_probabilities(self.decision_function(X, offset=offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        return super().score(X, to_host(y), sample_weight=to_host(sample_weight))

    def __sklearn_clone__(self) -> Self:
        """A device cannot be copied, so a clone shares it."""
        without = copy(self).set_params(devices=None)
        return BaseEstimator.__sklearn_clone__(without).set_params(devices=self.devices)

    def __getstate__(self) -> dict[str, Any]:
        """Nor can it be pickled, so its platform and number stand for it."""
        return super().__getstate__() | {"devices": jax.tree.map(_DeviceName.of, self.devices)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Where a device is absent, the estimator chooses as it does by default."""
        super().__setstate__(state)
        try:
            self.devices = jax.tree.map(_DeviceName.device, self.devices)
        except (RuntimeError, LookupError):
            self.devices = None

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _plain(self, X: Any, width: int) -> Array:
        """X as an array, if it would surely pass scikit-learn's checks, which are slow."""
        if (names := vars(self).get("feature_names_in_")) is not None:
            if not (hasattr(X, "to_numpy") and X.shape[1:] == (width,) and len(X) <= _SHORT):
                return None
            X = X.to_numpy() if np.array_equal(X.columns, names) else None
        return X if _is_plain(X) and X.shape[1] == width else None

    def _matrix(self, X: Any, *, reset: bool) -> Array:
        """X in its own dtype and order. The first pass will check its entries for free."""
        if _is_plain(X) or (isinstance(X := from_tensor(X), jax.Array) and X.ndim == 2):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, accept_sparse=True, ensure_all_finite=False)

    def _read(
        self, read: Any, X: Any, y: Any, sample_weight: Any, offset: Any, **options: Any
    ) -> tuple[Problem, Array, Array]:
        """The problem, X and y. Rows are paired by position, whatever their index."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        names = tuple(X.columns) if hasattr(X, "columns") and hasattr(X, "dtypes") else None
        X, class_weight = self._matrix(X, reset=True), self.class_weight
        if not (_is_plain(y, 1) or (isinstance(y := from_tensor(y), jax.Array) and y.ndim == 1)):
            y = column_or_1d(to_host(y), warn=True)
        if isinstance(class_weight, Mapping):  # a fold may lack a class that the dict names
            class_weight = WithSpares(class_weight)
        if isinstance(sample_weight, Real):
            sample_weight = np.full(X.shape[0], sample_weight)
        options["devices"] = self.devices
        problem = read(
            X, y, sample_weight=sample_weight, offset=offset, class_weight=class_weight, **options
        )
        return (
            problem._replace(names=names if names and len(set(names)) == len(names) else None),
            X,
            y,
        )

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, Integral):
            return int(self.random_state or 0)
        return int(check_random_state(self.random_state).randint(2**31))

    def _adopt(self, model: Model) -> None:
        self.model_, self.classes_ = model, model.classes
        self.coef_ = np.array(model.coef, ndmin=2)
        self.intercept_ = np.array(model.intercept, ndmin=1)


def _is_plain(values: Any, rank: int = 2) -> bool:
    numbers = type(values) is np.ndarray and values.dtype.kind in "biuf"
    return numbers and values.ndim == rank and values.size > 0


def total_weight(problem: Problem) -> float:
    return float(problem.rows.class_totals.sum() * problem.weight_unit)


def alpha_of(C: Any, alpha: Any) -> float:
    """scikit-learn's strength, from whichever of its two names is given; by default 1."""
    if C is None:
        return 1.0 if alpha is None else require_number("alpha", alpha)
    if alpha is not None:
        raise ValueError("alpha is 1 / C; give one or the other.")
    if not (isinstance(C, Real) and float(C) > 0):
        raise ValueError(f"C must be a number above 0, or inf for no penalty, not {C!r}.")
    return 1 / float(C)


def penalties_of(alphas: Any, l1_ratios: Any, problem: Problem) -> Grid:
    """scikit-learn's penalty stands against the summed loss, and ours against the mean."""
    return Grid.mixing(alphas / total_weight(problem), l1_ratios)


@contextmanager
def finite_input() -> Iterator[None]:
    """Begin the error for a missing value with scikit-learn's words, which callers look for."""
    try:
        yield
    except NotFiniteError as error:
        found = "NaN" if np.isnan(error.value) else "infinity"
        raise ValueError(f"Input X contains {found}. {error}") from None

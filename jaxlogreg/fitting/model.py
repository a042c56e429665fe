"""A fitted model, in the user's units and labels."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jaxlogreg.fitting import saved
from jaxlogreg.fitting.logits import decisions, log_probabilities, probabilities
from jaxlogreg.fitting.metrics import Metrics, metrics_of
from jaxlogreg.fitting.penalties import per_column
from jaxlogreg.fitting.prediction import logits_for
from jaxlogreg.inference.summary import Summary
from jaxlogreg.inference.weights import WeightKind
from jaxlogreg.inputs.checks import require_same_index
from jaxlogreg.inputs.encoder import Encoder, of_kept
from jaxlogreg.inputs.frames import Names, as_frame
from jaxlogreg.maths.sums import Params
from jaxlogreg.solvers.driver import History, Status
from jaxlogreg.tables.encoding import Encoding


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """What `fit` returns. Coefficients are NumPy float64, in the units of the user's columns."""

    coef: np.ndarray
    intercept: np.ndarray
    classes: np.ndarray
    status: Status
    gap: float  # an upper bound on (F - F*) / F*; it may be infinite
    iterations: int
    passes: int
    history: History = field(repr=False)
    feature_names: Names = field(repr=False)
    separating_columns: tuple[Any, ...] = field(repr=False)  # names, or else indices
    l2: Any = field(repr=False)  # as given: a number, or one for each column
    l1: Any = field(repr=False)
    ridge: Any = field(default=0.0, repr=False)  # each column's L2 penalty, added for separation
    penalty_factor: np.ndarray | None = field(default=None, repr=False)  # multiplies l2 and l1
    column_scales: np.ndarray | None = field(default=None, repr=False)  # std. dev., if standardized
    gap_is_proved: bool = field(default=True, repr=False)  # releases before 0.4 saved an estimate
    fit_intercept: bool = field(repr=False)
    has_offset: bool = field(repr=False)
    has_weights: bool = field(repr=False)
    has_probabilities: bool = field(default=False, repr=False)  # as its labels
    has_trials: bool = field(default=False, repr=False)
    firth: bool = field(default=False, repr=False)
    class_totals: np.ndarray = field(repr=False)  # summed row weights, times the class weights
    class_weights: np.ndarray | None = field(default=None, repr=False)
    used_kernel: bool = field(default=False, repr=False)  # whether the fused GPU kernel made passes
    encoding: dict[str, Any] | None = field(default=None, repr=False)  # plain JSON: how X was made

    @property
    def params(self) -> Params:
        """The coefficients and the intercept, for the pure functions."""
        return Params(self.coef, self.intercept)

    @property
    def penalty(self) -> float:
        """What `l2`, `l1` and `ridge` add to the mean loss at these coefficients."""
        given = self.l2, self.l1, self.penalty_factor, self.column_scales
        l2, l1 = per_column(*given, self.coef.shape[-1])
        return float(((l2 + self.ridge) * self.coef**2 + l1 * np.abs(self.coef)).sum())

    def design_matrix(self, X: Any) -> Any:
        """A frame as the matrix of the model's terms, dense or sparse; anything else as it is."""
        encoder = self._encoder_for(X)
        return encoder.matrix(X) if encoder else X

    def logits(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """x.coef + intercept + offset: shape (n,), or (n, K) for three or more classes."""
        return logits_for(
            self.params,
            self.feature_names,
            X,
            offset,
            needs_offset=self.has_offset,
            encode=self.design_matrix,
        )

    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Each class's probability, shape (n, K), in the order of `classes`."""
        return probabilities(self.logits(X, offset=offset))

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The logarithms of `predict_proba`, finite even where a probability underflows."""
        return log_probabilities(self.logits(X, offset=offset))

    def predict(self, X: Any, *, offset: Any = None, threshold: float = 0.5) -> np.ndarray:
        """The likeliest label; of two, the second only where its probability is > threshold."""
        return self.classes[decisions(self.logits(X, offset=offset), threshold)]

    def evaluate(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        threshold: float = 0.5,
        bins: int = 10,
    ) -> Metrics:
        """Log loss, accuracy, ROC AUC and calibration on labelled rows."""
        require_same_index(X=X, y=y, sample_weight=sample_weight)
        logits = self.logits(X, offset=offset)
        if encoder := self._encoder_for(X):
            y = encoder.labels(y, self.classes)
        return metrics_of(
            logits, y, self.classes, sample_weight=sample_weight, threshold=threshold, bins=bins
        )

    def summary(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        trials: Any = None,
        weights: WeightKind | None = None,
        robust: bool = False,
        cluster: Any = None,
        level: float = 0.95,
    ) -> Summary:
        """Standard errors, p-values and intervals, given the data or the batches of the fit.

        Args:
            weights: what `sample_weight` means. With "frequency" a weight counts repeated rows.
                With "sampling", as in a survey, each row is one observation, and the errors are
                always robust. By default only whole numbers are taken for frequencies.
            robust: True gives the sandwich (HC0) errors, which hold even if the model is wrong.
            cluster: a label for each row; for batches, one array in the order of their rows. The
                errors then allow for any correlation among rows with the same label.
            level: that of the confidence intervals.
        """
        from jaxlogreg.inference.summarise import summarise  # it calls `fit`, which needs `Model`

        kept = None
        if callable(batches := X):
            X = lambda: (self._as_fitted(chunk)[0] for chunk in batches())  # noqa: E731
            if cluster is not None and self._encoder:
                kept = np.concatenate([*map(self._kept, batches())])
        else:
            require_same_index(X=X, y=y, trials=trials, cluster=cluster)
            (X, y, sample_weight, offset), kept = self._as_fitted((X, y, sample_weight, offset))
        trials, cluster = (
            of_kept(name, values, kept) if np.ndim(values) else values
            for name, values in (("trials", trials), ("cluster", cluster))
        )
        data = X, y, sample_weight, offset, trials
        return summarise(self, *data, weights=weights, robust=robust, cluster=cluster, level=level)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file of plain arrays and JSON, which `load` opens in any later release."""
        saved.write(self, path)

    def _encoder_for(self, X: Any) -> Encoder | None:
        """Arrays need none, so they can be predicted even if a later release wrote the encoding."""
        return self._encoder if self.encoding and as_frame(X) is not None else None

    @cached_property
    def _encoder(self) -> Encoder | None:
        """`encoding` may also be a LIBSVM file's, or the user's own notes."""
        if not (self.encoding and "version" in self.encoding and "columns" in self.encoding):
            return None
        encoding = Encoding.from_json(self.encoding, self.coef.shape[-1], len(self.classes))
        return Encoder(encoding) if encoding.indices is None else None

    def _as_fitted(self, chunk: Any) -> tuple[Any, np.ndarray | None]:
        """(X, y, ...) as the fit saw it; and the rows that it could use, or None for all."""
        is_chunk = isinstance(chunk, tuple | list) and 2 <= len(chunk) <= 4
        if not (is_chunk and (encoder := self._encoder_for(chunk[0]))):
            return chunk, None
        (X, y, *others), kept = encoder.rows(*chunk, drop=True)
        are_numbers = self.has_probabilities or self.has_trials
        return (X, y if are_numbers else encoder.labels(y, self.classes), *others), kept

    def _kept(self, chunk: Any) -> np.ndarray:
        kept = self._as_fitted(chunk)[1]
        return np.ones(len(chunk[1]), bool) if kept is None else kept


def load(path: str | os.PathLike[str]) -> Model:
    """The model that `Model.save` wrote. Loading runs no code from the file."""
    return Model(**saved.read(path))

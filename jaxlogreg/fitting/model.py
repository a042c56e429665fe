"""A fitted model, in the user's units and labels."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxlogreg.data.placement import place
from jaxlogreg.data.rows import Cost
from jaxlogreg.data.threads import own_threads
from jaxlogreg.fitting.features import Names, naming, read_features
from jaxlogreg.fitting.inputs import read_numbers, require_number, require_same_index
from jaxlogreg.maths import binary, softmax, sums
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.solvers.driver import History, Status


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """What `fit` returns. Coefficients are NumPy float64, in the units of the user's columns."""

    coef: Array
    intercept: Array
    classes: Array
    status: Status
    gap: float  # an estimate, on the high side, of (F - F*) / F*
    iterations: int
    passes: int
    history: History = field(repr=False)
    feature_names: Names = field(repr=False)
    separating_columns: tuple[Any, ...] = field(repr=False)  # names, or else indices
    l2: float = field(repr=False)
    l1: float = field(repr=False)
    fit_intercept: bool = field(repr=False)
    has_offset: bool = field(repr=False)
    has_weights: bool = field(repr=False)

    @property
    def params(self) -> Params:
        """The coefficients and the intercept, for the pure functions."""
        return Params(self.coef, self.intercept)

    def logits(self, X: Any, *, offset: Any = None) -> Array:
        """x.coef + intercept + offset: shape (n,), or (n, K) for three or more classes."""
        if offset is None and self.has_offset:
            raise ValueError(
                "This model was fitted with offsets: pass offset=, or zeros if there are none."
            )
        require_same_index(X=X, offset=offset)
        X, names = read_features(X, self.feature_names)
        if X.shape[1] != self.coef.shape[-1]:
            raise ValueError(
                f"X has {X.shape[1]} columns, but the model has {self.coef.shape[-1]}."
            )
        params = Params(self.coef, np.asarray(self.intercept))
        offset = read_numbers("offset", offset, (X.shape[0], *params.intercept.shape))
        rows = place(Block(X, offset=offset), len(self.classes))
        with own_threads(rows.n * self.coef.size), naming(names), np.errstate(all="ignore"):
            logits = rows.map(_logits, params, cost=Cost(params.intercept.size))
            if not np.isfinite(logits).all():
                rows.require_finite()
                raise ValueError("X holds values so large that the model's logits overflow.")
        return logits.T

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Each class's probability, shape (n, K), in the order of `classes`."""
        logits = self.logits(X, offset=offset)
        if logits.ndim == 1:
            return np.stack(binary.probabilities(logits), axis=1)
        return softmax.probabilities(logits.T).T

    def predict(self, X: Any, *, offset: Any = None, threshold: float = 0.5) -> Array:
        """The likeliest label; of two, the second only where its probability is > threshold."""
        if (threshold := require_number("threshold", threshold)) > 1:
            raise ValueError(f"threshold is a probability, so it cannot be {threshold}.")
        if threshold != 0.5 and len(self.classes) > 2:
            raise ValueError(
                f"A threshold is for two classes, and this model has {len(self.classes)}."
            )
        logits = self.logits(X, offset=offset)
        if logits.ndim == 2:
            return self.classes[logits.argmax(1)]
        with np.errstate(divide="ignore"):
            return self.classes[(logits > binary.logit(np.float64(threshold))).astype(np.intp)]


def _logits(block: Block, params: Params) -> Array:
    return sums.logits(params, block.astype(params.coef.dtype))

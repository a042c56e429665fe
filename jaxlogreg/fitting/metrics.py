"""How good a model's probabilities and decisions are on labelled rows."""

from dataclasses import dataclass
from math import nan
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.fitting.display import aligned, number, printable
from jaxlogreg.fitting.logits import decisions, labelled, log_probabilities, losses_and_residuals
from jaxlogreg.inputs.checks import require_integer
from jaxlogreg.maths import binary
from jaxlogreg.maths.arrays import Array

_MOST_SHOWN = 10  # classes, for the confusion matrix
_TOP = 5  # the k of the top-k accuracy that is printed
_EDGE_ROUNDING = 1e-10  # so that the weights' scale does not decide the bin of a row on an edge


class Calibration(NamedTuple):
    """Rows in bins of equal weight by predicted probability; empty bins are left out."""

    predicted: np.ndarray  # the mean probability
    observed: np.ndarray  # the share of rows in which the event occurred
    weight: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Metrics:
    """What `Model.evaluate` returns. It prints as a table.

    With three or more classes, `roc_auc` is the mean of each class against the rest, and
    `calibration` is that of the likeliest class.
    """

    classes: np.ndarray
    threshold: float
    log_loss: float
    accuracy: float
    roc_auc: float  # NaN if the rows hold one class only
    brier: float
    calibration: Calibration
    confusion: np.ndarray  # weights, by true class and then by predicted class
    rank_weights: np.ndarray  # of the rows whose own class is the likeliest, the second, ...

    def top_k_accuracy(self, k: int) -> float:
        """The share of rows whose own class is among the k likeliest; ties go as in `predict`."""
        within = self.rank_weights[: require_integer("k", k, least=1)]
        return float(within.sum() / self.rank_weights.sum())

    @property
    def calibration_error(self) -> float:
        """The weighted mean distance between a bin's predicted and observed shares."""
        predicted, observed, weight = self.calibration
        return float(np.average(np.abs(predicted - observed), weights=weight))

    def __repr__(self) -> str:
        many = len(self.classes) > _TOP
        figures = {
            "log loss": self.log_loss,
            "accuracy" + f" at {self.threshold:g}" * (self.threshold != 0.5): self.accuracy,
            **({f"top-{_TOP} accuracy": self.top_k_accuracy(_TOP)} if many else {}),
            "ROC AUC": self.roc_auc,
            "Brier score": self.brier,
            "calibration error": self.calibration_error,
        }
        lines = aligned([(name, number(value, ".4f")) for name, value in figures.items()])
        if len(names := [*map(printable, self.classes)]) <= _MOST_SHOWN:
            counts = [[f"{count:,.10g}" for count in row] for row in self.confusion]
            rows = [[f"true {name}", *row] for name, row in zip(names, counts, strict=True)]
            lines += ["", *aligned([["predicted", *names], *rows])]
        return "\n".join(lines)


def metrics_of(
    logits: np.ndarray,
    y: Any,
    classes: np.ndarray,
    *,
    sample_weight: Any = None,
    threshold: float = 0.5,
    bins: int = 10,
) -> Metrics:
    """Judge logits of shape (n,) or (n, K) against the user's labels."""
    count, bins = len(classes), require_integer("bins", bins, least=1)
    index, weight = labelled(y, sample_weight, len(logits), classes)
    if weight is not None:
        logits, index, weight = (part[weight > 0] for part in (logits, index, weight))
    decided = decisions(logits, threshold)
    confusion = np.bincount(index * count + decided, weight, count**2).reshape(count, count)
    weight = np.ones(len(index)) if weight is None else weight
    losses, residuals = losses_and_residuals(logits, index)
    if count == 2:
        chance, occurred = binary.probabilities(logits)[1], index
        ranked, squares = [(index, logits)], residuals**2
    else:
        scores = log_probabilities(logits)
        chance, occurred = np.exp(scores.max(1)), decided == index
        ranked = [(index == k, scores[:, k]) for k in np.unique(index)]
        squares = (residuals**2).sum(0)
    return Metrics(
        classes=classes,
        threshold=threshold,
        log_loss=float(np.average(losses, weights=weight)),
        accuracy=float(confusion.trace() / confusion.sum()),
        roc_auc=float(np.mean([_roc_auc(*pair, weight) for pair in ranked]))
        if np.ptp(index)
        else nan,
        brier=float(np.average(squares, weights=weight)),
        calibration=_calibration(chance, occurred, weight, bins),
        confusion=confusion,
        rank_weights=np.bincount(_ranks(logits, index), weight, count),
    )


def _ranks(logits: np.ndarray, index: np.ndarray) -> np.ndarray:
    """How many classes come before each row's own."""
    if logits.ndim == 1:
        return decisions(logits) != index
    own, earlier = (
        logits[np.arange(len(index)), index, None],
        np.arange(logits.shape[1]) < index[:, None],
    )
    return np.where(earlier, logits >= own, logits > own).sum(1)


def _roc_auc(positive: np.ndarray, score: np.ndarray, weight: np.ndarray) -> float:
    """The chance that a positive row outscores a negative one; a tie counts half."""
    rank = np.unique(score, return_inverse=True)[1]
    positives, negatives = (np.bincount(rank, weight * (positive == side)) for side in (1, 0))
    positives, negatives = positives / positives.sum(), negatives / negatives.sum()
    return min(float(positives @ (np.cumsum(negatives) - negatives / 2)), 1.0)


def _calibration(chance: Array, occurred: np.ndarray, weight: np.ndarray, bins: int) -> Calibration:
    """Bins of equal width would put all rows of a rare event into the first.

    Rows of equal probability stay together, in the bin that holds the middle of their weight.
    """
    rank = np.unique(chance, return_inverse=True)[1]
    tied = np.bincount(rank, weight)
    quantile = (np.cumsum(tied) - tied / 2) / tied.sum()
    edges = np.arange(1, bins) / bins - _EDGE_ROUNDING
    place = np.searchsorted(edges, quantile)[rank]
    predicted, observed, total = (np.bincount(place, weight * v) for v in (chance, occurred, 1))
    filled = total > 0
    return Calibration(
        predicted[filled] / total[filled], observed[filled] / total[filled], total[filled]
    )

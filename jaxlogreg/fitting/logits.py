"""What follows from logits of shape (n,) or (n, K): probabilities, decisions and losses."""

from typing import Any

import numpy as np
from scipy.special import log_expit, log_softmax

from jaxlogreg.inputs import labels
from jaxlogreg.inputs.checks import per_row, read_weights, require_number
from jaxlogreg.maths import binary, softmax
from jaxlogreg.quoting import listed

_AT_A_TIME = 2**13  # rows; longer temporaries would be fresh memory each time, which is slow


def probabilities(logits: np.ndarray) -> np.ndarray:
    """Shape (n, K), also for two classes."""
    if logits.ndim == 2:
        return softmax.probabilities(logits.T).T
    both = np.empty((len(logits), 2), logits.dtype)
    for start in range(0, len(logits), _AT_A_TIME):
        rows = slice(start, start + _AT_A_TIME)
        both[rows, 0], both[rows, 1] = binary.probabilities(logits[rows])
    return both


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """Their logarithms, which stay finite where a probability underflows."""
    if logits.ndim == 1:
        return log_expit(np.stack([-logits, logits], axis=1))
    return log_softmax(logits, axis=1) if len(logits) else logits


def decisions(logits: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    """The likeliest class's index; of two, 1 only where its probability is > threshold."""
    if (threshold := require_number("threshold", threshold)) > 1:
        raise ValueError(f"threshold is a probability, so it cannot be {threshold}.")
    if threshold == 0.5:
        return logits.argmax(1) if logits.ndim == 2 else (logits > 0).astype(np.intp)
    if logits.ndim == 2:
        raise ValueError(f"A threshold is for two classes, and this model has {logits.shape[1]}.")
    with np.errstate(divide="ignore"):
        return (logits > binary.logit(np.float64(threshold))).astype(np.intp)


def losses_and_residuals(logits: np.ndarray, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's negative log-likelihood, and p - y with rows on the last axis."""
    return (binary if logits.ndim == 1 else softmax).loss_and_residual(logits.T, index)


def labelled(
    y: Any, sample_weight: Any, n: int, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The index in a model's `classes` of each of n labels, and the rows' weights."""
    if not n:
        raise ValueError("X has no rows.")
    y, weight = per_row("y", y, (n,)), read_weights(sample_weight, n)
    known, found = (
        {label: k for k, label in enumerate(classes.tolist())},
        labels.find_classes(y, weight),
    )
    if unknown := [label for label in found.tolist() if label not in known]:
        raise ValueError(
            f"y holds {listed(unknown)}, but the model's classes are {listed(classes)}."
        )
    places = np.array([known[label] for label in found.tolist()], np.intp)
    return places[labels.encode(y, found).astype(np.intp)], weight

"""Labels that share a row among classes: probabilities, and successes out of trials."""

from typing import Any

import numpy as np

from jaxlogreg.data.resident import class_totals
from jaxlogreg.inputs.checks import as_array, read_numbers, read_weights
from jaxlogreg.maths.arrays import Matrix
from jaxlogreg.maths.sums import Block
from jaxlogreg.quoting import listed

_SUM_ERROR = 1e-4  # of a row of probabilities; 16-bit floats are allowed their own rounding


def read_fractions(
    X: Matrix, y: Any, weight: Any, offset: Any, trials: Any
) -> tuple[Block, np.ndarray, np.ndarray]:
    """The rows, the classes, and their summed weights. Without `trials`, y holds probabilities."""
    n, weight = X.shape[0], read_weights(weight, X.shape[0])
    if trials is None:
        y = read_probabilities(y, n)
    else:
        successes, trials = read_counts(y, trials, n)
        y, weight = successes / np.maximum(trials, 1), trials * (1 if weight is None else weight)
    count = 2 if y.ndim == 1 else y.shape[1]
    block = Block(X, y, weight, read_numbers("offset", offset, y.shape))
    totals = class_totals(block, count)
    require_every_class(totals, counts=trials is not None)
    return block, np.arange(count), totals


def require_every_class(totals: np.ndarray, *, counts: bool = False) -> None:
    if len(empty := np.flatnonzero(totals == 0)):
        lack = f"probability for class {listed(empty.tolist())}"
        lack = ("failures", "successes")[empty[-1]] if counts else lack
        raise ValueError(f"y has no {lack} in any row with weight; a fit needs every class.")


def read_counts(successes: Any, trials: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    """One number of trials may serve all rows."""
    trials = as_array("trials", trials, np.float64)
    trials = read_numbers("trials", trials if trials.ndim else np.full(n, trials), (n,), least=0)
    successes = read_numbers("y", successes, (n,), least=0)
    whole = "it must be a whole number."
    _require("trials", trials, trials % 1 == 0, whole)
    hint = " For shares of the trials, use probabilities=True and sample_weight=trials."
    _require("y", successes, successes % 1 == 0, f"as a count of successes {whole}{hint}")
    _require("y", successes, successes <= trials, "that is more successes than the row has trials.")
    return successes, trials


def read_probabilities(given: Any, n: int) -> np.ndarray:
    """Shape (n,) for two classes, and otherwise (n, K) with rows that sum to 1."""
    y = as_array("y", given, np.float64)
    shape = (n, y.shape[1]) if y.ndim == 2 and y.shape[1] > 1 else (n,)
    y = np.asarray(read_numbers("y", y, shape))
    _require("y", y, (y >= 0) & (y <= 1), "a probability must lie between 0 and 1.")
    if y.ndim == 1:
        return y
    sums, coarse = y.sum(1), str(getattr(given, "dtype", "")).endswith("float16")
    close = abs(sums - 1) <= (2**-7 if coarse else _SUM_ERROR)
    _require("y", sums, close, "that is the sum of its probabilities, and it must be 1.")
    return y[:, 1] / sums if y.shape[1] == 2 else y / sums[:, None]


def _require(name: str, values: np.ndarray, valid: np.ndarray, rule: str) -> None:
    if not valid.all():
        where = tuple(np.argwhere(~valid)[0])
        raise ValueError(
            f"{name} has {values[where]:.12g} in row {where[0]} (rows count from 0); {rule}"
        )

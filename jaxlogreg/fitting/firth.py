"""Firth's fit of two classes: the maximum of the likelihood times Jeffreys's prior.

With the information I = X^T diag(s p (1 - p)) X, and h the diagonal of its hat matrix,

    F        = sum_i s_i nll_i - ln det(I) / 2
    gradient = sum_i (s_i (p_i - y_i) + h_i (p_i - 1/2)) x_i

F has a minimum even if the classes are separated. It is a sum, so weights are frequencies. A change
of basis only adds a constant to F, so it is minimised over orthonormal combinations of the columns.
"""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from jaxlogreg.data.resident import in_order
from jaxlogreg.data.rows import rounding_of
from jaxlogreg.data.sampling import join
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.maths import binary
from jaxlogreg.maths.arrays import MaybeNone
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.solvers.driver import History, Iterate, Outcome, Status

MOST_COLUMNS, MOST_ENTRIES = 500, 10_000_000  # a step costs rows x columns^2, on dense copies
MOST_STEPS = 5_000
_DECREMENT = 1e-12  # the squared distance from the minimum, in standard errors, that ends a search
_ALIASED = 1e-11  # of a column's length, as in R: with less outside earlier columns, it is aliased
_SECANTS, _HALVINGS = 8, 40
_LONGEST = 5  # the root mean square by which one step may move the logits


class Point(NamedTuple):
    theta: np.ndarray
    value: float
    loss: float = inf  # summed, without the prior
    gradient: np.ndarray | MaybeNone = None  # these three are None where the value is infinite
    inverse: np.ndarray | MaybeNone = None  # of the information
    curvature: np.ndarray | MaybeNone = None  # of each row's loss, and the prior's at fixed h


def require_small(rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_ENTRIES:
        raise ValueError(
            f"Firth's method is limited to {MOST_COLUMNS} terms, and to {MOST_ENTRIES:,} rows "
            f"times terms; this is {rows:,} x {columns:,}. Use a penalty instead, such as l2=1e-6."
        )


class Firth:
    """F on a problem's rows. `terms @ theta` gives the coefficients, and then the intercept."""

    def __init__(self, problem: Problem, *, fit_intercept: bool) -> None:
        rows = problem.rows
        if len(problem.classes) > 2:
            raise ValueError(
                f"Firth's method is for two classes, and y has {len(problem.classes)}. Use a "
                "penalty instead, such as l2=1e-4."
            )
        require_small(rows.n, rows.width)
        rows.require_finite_once()
        block = join([_counted(part) for part in in_order(rows)])
        weight = np.ones(len(block.y)) if block.weight is None else block.weight
        self._y, self._weight = block.y, weight * problem.weight_unit
        self._offset = 0 if block.offset is None else block.offset
        self.total_weight = float(self._weight.sum())
        least = max(_ALIASED, 4 * rounding_of(rows.dtype))
        self._X, self.terms = _orthonormal(block.X, least, fit_intercept=fit_intercept)

    def at(self, theta: np.ndarray) -> Point:
        X, logits = self._X, self._X @ theta + self._offset
        losses, residuals = binary.loss_and_residual(logits, self._y)
        variances = binary.curvature(logits)
        scaled = X * np.sqrt(self._weight * variances)[:, None]
        try:
            lower = np.linalg.cholesky(scaled.T @ scaled)
        except np.linalg.LinAlgError:  # so far out that some direction has no information left
            return Point(theta, inf)
        root = np.linalg.inv(lower)
        scaled = scaled @ root.T
        hat, loss = np.einsum("ij,ij->i", scaled, scaled), float(self._weight @ losses)
        gradient = (self._weight * residuals + hat * np.tanh(logits / 2) / 2) @ X
        value, curvature = loss - np.log(lower.diagonal()).sum(), (self._weight + hat) * variances
        return Point(theta, float(value), loss, gradient, root.T @ root, curvature)

    def descend(
        self, point: Point, held: np.ndarray | None = None
    ) -> Iterator[tuple[Point, float]]:
        """Each iterate, with its Newton decrement. No step changes `held @ theta`.

        F's exact Hessian costs rows x columns^3, so BFGS updates supply what `curvature` lacks.
        """
        secants: list[tuple[np.ndarray, np.ndarray]] = []
        while point.value < inf:
            scaled = self._X * np.sqrt(point.curvature)[:, None]
            inverse = np.linalg.inv(scaled.T @ scaled)
            if held is not None:
                inverse -= np.outer(along := inverse @ held, along) / (held @ along)
            for s, y in secants[-_SECANTS:]:
                sy, moved = s @ y, inverse @ y
                inverse += np.outer(s, (1 + y @ moved / sy) * s - moved) / sy
                inverse -= np.outer(moved, s) / sy
            step = -inverse @ point.gradient
            yield point, (decrement := float(-step @ point.gradient))
            if decrement <= _DECREMENT:
                return
            step *= min(1, _LONGEST * len(self._y) ** 0.5 / np.linalg.norm(step))
            noise = 1e-12 * (1 + abs(point.value))
            for _ in range(_HALVINGS):
                new = self.at(point.theta + step)
                if new.value <= point.value + 1e-4 * (step @ point.gradient) + noise:
                    break
                step = step / 2
            else:
                return
            if step @ (change := new.gradient - point.gradient) > 0:
                secants.append((step, change))
            point = new

    def theta_of(self, params: Params) -> np.ndarray:
        """The columns may differ in scale by more than a least-squares solver allows for."""
        sizes = np.abs(self.terms).max(1, initial=np.finfo(float).tiny)
        return np.linalg.lstsq(self.terms / sizes[:, None], np.append(*params) / sizes, 0)[0]


def fit_firth(problem: Problem, *, fit_intercept: bool, max_iter: int | None) -> Outcome:
    """The history holds the mean loss without the prior. F is not convex, so no gap is proved."""
    firth, meter = Firth(problem, fit_intercept=fit_intercept), problem.rows.meter
    start, total, records = firth.at(np.zeros(firth.terms.shape[1])), firth.total_weight, []
    if not start.value < inf:
        raise ValueError("The offsets are too large for Firth's method to start. Rescale them.")
    status: Status = "stalled"
    for point, decrement in firth.descend(start):
        meter.passes += 1
        records.append((point.loss / total, abs(decrement) ** 0.5, meter.passes, meter.seconds))
        if decrement <= _DECREMENT:
            status = "converged"
        elif len(records) > (MOST_STEPS if max_iter is None else max_iter):
            status = "max_iter"
            break
    terms, gap = firth.terms @ point.theta, abs(decrement) / (2 * point.loss)
    value, norm, passes, seconds = records[-1]
    last = Iterate(
        len(records) - 1, Params(terms[:-1], terms[-1]), value, norm, gap, passes, seconds
    )
    return Outcome(last, status, History(*map(np.array, zip(*records, strict=True))), False)


def _counted(block: Block) -> Block:
    """A dense float64 copy of the rows that have weight."""
    block = block.select(np.arange(len(block.y)) if block.weight is None else block.weight > 0)
    return block._replace(X=block.X.toarray() if issparse(block.X) else block.X).astype(np.float64)


def _orthonormal(
    X: np.ndarray, least: float, *, fit_intercept: bool
) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis of the logits, and the terms that give each; aliased terms stay 0."""
    lengths = np.append(0, np.linalg.norm(X, axis=0))
    shift = X.mean(0) * fit_intercept
    X = np.column_stack([np.full(len(X), float(fit_intercept)), X - shift])
    rest, kept = np.linalg.qr(X, mode="r"), []
    for j, column in enumerate(rest.T):  # Gram-Schmidt, with the intercept first
        if (length := np.linalg.norm(column)) > least * lengths[j]:
            kept.append(j)
            rest[:, j + 1 :] -= np.outer(column / length, column / length @ rest[:, j + 1 :])
    basis, upper = np.linalg.qr(X[:, kept])
    terms = np.zeros((len(lengths), len(kept)))
    terms[kept] = np.linalg.inv(upper)
    return basis, np.vstack([terms[1:], terms[0] - shift @ terms[1:]])

"""F(theta): sums from the data, divided by the total weight, plus the penalty.

Solvers see one float64 array `theta` of shape (d + 1,), or (K, d + 1) for K classes: the
coefficients in the user's units, then the intercept at the columns' shift.
"""

from copy import copy
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.data.host import HostRows
from jaxlogreg.data.rows import Cost, Rows, arithmetic_for
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective.columns import Columns


class Point(NamedTuple):
    theta: Array
    value: float
    gradient: Array


class View(NamedTuple):
    """What a block function needs to see rows as the objective does, in the arithmetic's dtype."""

    params: Params
    shift: Array

    def read(self, block: Block) -> Block:
        block = block.astype(self.params.coef.dtype)
        return block if self.shift is None else block._replace(X=block.X - self.shift[None])


class Objective:
    def __init__(self, rows: Rows, columns: Columns, *, l2: float, fit_intercept: bool) -> None:
        self.rows, self.columns, self.l2, self.fit_intercept = rows, columns, l2, fit_intercept
        self.dtype = arithmetic_for(rows.dtype)
        self.classes = len(rows.class_totals)
        self.logits_per_row = 1 if self.classes == 2 else self.classes
        self.shape = theta_shape(rows)
        self.total_weight = float(rows.class_totals.sum())
        self._shift = columns.shift if columns.shift.any() else None
        self._unchecked: Rows | None = rows

    def on(self, rows: Rows | Block) -> "Objective":
        """The same objective on other rows, such as a sample."""
        other = copy(self)
        other.rows = HostRows(rows, self.classes) if isinstance(rows, Block) else rows
        other.total_weight = float(other.rows.class_totals.sum())
        return other

    def evaluate(self, theta: Array) -> Point:
        """F and its gradient, in one pass."""
        loss, *slopes = self.mean(_loss_and_gradient, self.view(theta), cost=self.cost())
        coef, gradient = theta[..., :-1], pack(Params(*slopes))
        if self.l2:
            loss += self.l2 * np.vdot(coef, coef)
            gradient[..., :-1] += 2 * self.l2 * coef
        # Every entry of X reaches the gradient, so checking that is checking X, at no cost.
        if not np.isfinite(gradient).all():
            self.require_finite()
            loss = np.inf
        if not self.fit_intercept:
            gradient[..., -1] = 0
        return Point(theta, float(loss), gradient)

    def mean(self, function: Any, *args: Any, cost: Cost) -> list[Array]:
        return [part / self.total_weight for part in self.rows.sum(function, *args, cost=cost)]

    def require_finite(self) -> None:
        if self._unchecked is not None:
            self._unchecked.require_finite()
            self._unchecked = None

    def view(self, theta: Array, dtype: Any = None) -> View:
        dtype = dtype or self.dtype
        return View(
            unpack(theta, dtype), None if self._shift is None else self._shift.astype(dtype)
        )

    def cost(self, directions: int = 1) -> Cost:
        """The cost of a block function that works out logits for so many directions."""
        values = self.logits_per_row * directions
        return Cost(values, least_rows=min(8 * values, 1024))

    def null_model(self) -> Array:
        """No coefficients, and the intercept that gives each class its share."""
        theta = np.zeros(self.shape)
        if self.fit_intercept:
            log_totals = np.log(self.rows.class_totals)
            theta[..., -1] = np.diff(log_totals)[0] if self.classes == 2 else log_totals
        return self.centred(theta)

    def centred(self, theta: Array) -> Array:
        """Without the part common to all of K classes, which changes no probability."""
        return theta if self.classes == 2 else theta - theta.mean(-2, keepdims=True)

    def to_params(self, theta: Array) -> Params:
        """The user's parameters."""
        coef = theta[..., :-1].copy()
        return Params(coef, np.asarray(theta[..., -1] - coef @ self.columns.shift))

    def from_params(self, params: Params) -> Array:
        intercept = params.intercept + params.coef @ self.columns.shift
        return pack(Params(params.coef, intercept * self.fit_intercept))

    def gradient_norm(self, point: Point) -> float:
        """The Euclidean norm of the gradient by the user's parameters."""
        gradient = point.gradient
        if self._shift is not None:
            gradient = gradient + gradient[..., -1:] * np.append(self._shift, 0)
        return float(np.sqrt(np.vdot(gradient, gradient)))

    def logit_noise(self, theta: Array) -> float:
        """The typical rounding error of a logit."""
        terms = theta[..., :-1] * self.columns.size
        squares = np.vdot(terms, terms) + np.vdot(theta[..., -1], theta[..., -1])
        return float(np.finfo(self.dtype).eps) * float(np.sqrt(squares))

    def value_noise(self, point: Point) -> float:
        """A generous bound on the rounding error of F."""
        own = 4 * float(np.finfo(self.dtype).eps) * point.value
        return own + self.logit_noise(point.theta) * min(point.value, 1)


def theta_shape(rows: Rows) -> tuple[int, ...]:
    classes = len(rows.class_totals)
    return (rows.width + 1,) if classes == 2 else (classes, rows.width + 1)


def pack(params: Params) -> Array:
    return np.concatenate([params.coef, np.asarray(params.intercept)[..., None]], axis=-1)


def unpack(theta: Array, dtype: Any) -> Params:
    return Params(theta[..., :-1].astype(dtype), theta[..., -1].astype(dtype))


def _loss_and_gradient(block: Block, view: View) -> tuple[Array, ...]:
    return sums.loss_and_gradient(view.read(block), view.params)

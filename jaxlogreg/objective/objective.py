"""F(theta): sums from the data, divided by the total weight, plus the penalty.

Solvers see one float64 array `theta` of shape (d + 1,), or (K, d + 1) for K classes: the
coefficients in the user's units, then the intercept at the columns' shift.
"""

from functools import cached_property
from math import sqrt
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogreg.data.placement import where_it_lies
from jaxlogreg.data.rows import BlockFunction, Cost, Rows, arithmetic_for
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.inplace import MOST_LOGITS, InPlace
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective import fused
from jaxlogreg.objective.columns import Columns

_LEAST_BEND = 1e-3  # an intercept is taken to curve by this, times F and the least share of a class
_TRACE = 1e-9  # well below any tol; an L2 penalty keeps directions from fading by itself


class Point(NamedTuple):
    theta: Array
    value: float
    gradient: Array  # of all but the L1 penalty
    slope: Array  # the shortest subgradient of F, which is zero at the optimum
    noise: float  # a generous bound on the rounding error of the value
    logit_noise: float  # the typical rounding error of a logit


class View(NamedTuple):
    """What a block function needs to see rows as the objective does, in the arithmetic's dtype."""

    params: Params
    shift: Array
    trace: Array  # see `binary.least_probability`

    def read(self, block: Block) -> Block:
        block = block.astype(self.params.coef.dtype)
        return block if self.shift is None else block._replace(X=block.X - self.shift[None])


class Objective:
    def __init__(
        self,
        rows: Rows,
        columns: Columns,
        *,
        l2: float,
        l1: float,
        fit_intercept: bool,
        kernel: bool = False,
        centred: bool = True,
    ) -> None:
        """`kernel` allows the fused kernel, and `used_kernel` tells whether a pass took it.

        Unless iterates are `centred`, they keep the part common to K classes that a method gives.
        """
        self.kernel, self.used_kernel, self.centred = kernel, False, centred
        self.rows, self.columns, self.l2, self.l1 = rows, columns, l2, l1
        self.fit_intercept, self.dtype = fit_intercept, arithmetic_for(rows.dtype)
        self.classes, self.shape = len(rows.class_totals), theta_shape(rows)
        self.logits_per_row = 1 if self.classes == 2 else self.classes
        self.total_weight = float(rows.class_totals.sum())
        self._shift = columns.shift if columns.shift.any() else None
        self.squares = np.concatenate([columns.size, [1]]) ** 2  # of each column, and the intercept
        self.variances = np.concatenate([columns.spread, [1]]) ** 2
        self.ridge: Array = l2  # may be raised, column by column, while a sample is solved
        self._unchecked: Rows | None = rows

    @property
    def eps(self) -> float:
        return 2.0**-23 if self.dtype == np.float32 else 2.0**-52

    @property
    def penalised(self) -> bool:
        """Whether there is any L2 penalty."""
        return self.ridge is not self.l2 or bool(self.l2)

    @property
    def free(self) -> Array:
        """Which entries of theta are fitted."""
        free = np.ones(self.shape, bool)
        free[..., -1] = self.fit_intercept
        return free

    @property
    def entropy(self) -> float:
        """The loss of knowing only the classes' shares."""
        shares = self.rows.class_totals / self.total_weight
        return -float(shares @ np.log(shares))

    @cached_property
    def _mean_row(self) -> float:
        """How long a weighted mean of rows may be: twice the plain mean, plus much scatter."""
        means = np.maximum(self.squares - self.variances, 0)
        return 2 * sqrt(means.sum()) + sqrt(self.squares.sum() / 10)

    def on(self, rows: Rows | Block) -> "Objective":
        """The same objective on other rows, such as a sample."""
        other = object.__new__(Objective)
        vars(other).update(vars(self))
        other.rows = where_it_lies(rows, self.classes) if isinstance(rows, Block) else rows
        other.kernel &= other.rows is self.rows  # a sample is too small to repay another trial
        other.total_weight = float(other.rows.class_totals.sum())
        return other

    def repenalised(self, l2: float, l1: float) -> "Objective":
        other = self.on(self.rows)
        other.l2, other.ridge, other.l1 = l2, l2, l1
        return other

    def evaluate(self, theta: Array) -> Point:
        """F and its gradient, in one pass."""
        function, cost = self.summand()
        totals = self.rows.sum(function, self.view(theta), cost=cost)
        loss, coef_slope, intercept_slope, kernel_rows = totals
        self.used_kernel |= bool(kernel_rows)
        gradient, squares = np.empty_like(theta), _column_squares(theta)
        np.multiply(theta[..., :-1], 2 * self.ridge * self.total_weight, out=gradient[..., :-1])
        gradient[..., :-1] += coef_slope
        gradient[..., -1] = intercept_slope
        gradient /= self.total_weight
        value = float(loss) / self.total_weight
        value += float((self.ridge * squares[:-1]).sum()) if self.penalised else 0
        # Every entry of X reaches the gradient, so checking that is checking X, at no cost.
        if not abs(gradient.sum()) < np.inf:
            self.require_finite()
            value = np.inf
        if not self.fit_intercept:
            gradient[..., -1] = 0
        slope = gradient
        if self.l1:
            coef, slope = theta[..., :-1], gradient.copy(order="K")
            value += self.l1 * float(np.abs(coef).sum())
            slope[..., :-1] += np.where(
                coef == 0, -np.clip(slope[..., :-1], -self.l1, self.l1), np.copysign(self.l1, coef)
            )
        logit_noise = self.eps * sqrt(squares @ self.squares / self.logits_per_row)
        return Point(
            theta,
            value,
            gradient,
            slope,
            (4 * self.eps + min(logit_noise, 1e-4)) * value,
            logit_noise,
        )

    def summand(self) -> tuple[BlockFunction, Cost]:
        """The block function of `evaluate`, and its cost."""
        fusable = self.kernel and self.classes == 2 and self.dtype == np.float32
        return _loss_and_gradient, self.cost()._replace(
            in_place=self.logits_per_row <= MOST_LOGITS,
            kernel=fused.start_pass if fusable else None,
        )

    def rise(self, start: Point, end: Point) -> float:
        """F(end) - F(start). Where rounding hides that, the mean of the two gradients gives it."""
        if not abs(rise := end.value - start.value) <= 10 * start.noise:
            return rise
        move = end.theta - start.theta
        return (dot(start.gradient, move) + dot(end.gradient, move)) / 2 + self.l1_rise(
            start.theta, end.theta
        )

    def least_curvature(self, theta: Array) -> float:
        """The penalty's; L1 counts as the parabola that touches it at a typical coefficient."""
        if not (self.l1 and (size := np.abs(theta[..., :-1])).any()):
            return 2 * self.l2
        return 2 * self.l2 + self.l1 * np.count_nonzero(size) / size.sum()

    def gap_bound(self, point: Point) -> float:
        """F - F* at most, since F curves at least as its L2 penalty does.

        The intercepts have no penalty, so this assumes two things, with room to spare: that they
        curve a little, and that removing their slope g adds no more to the coefficients' than
        |g| times the length of a weighted mean of rows.
        """
        if not self.l2:
            return np.inf
        intercepts = np.atleast_1d(point.slope[..., -1])
        passed_on = self._mean_row * sqrt(intercepts @ intercepts)
        bends = _LEAST_BEND * min(point.value, 1) * self.rows.class_totals.min() / self.total_weight
        length = sqrt(dot(point.slope, point.slope)) + passed_on
        return float(length**2 / (4 * self.l2) + intercepts @ intercepts / (2 * bends))

    def l1_rise(self, start: Array, end: Array) -> float:
        return self.l1 and self.l1 * float((np.abs(end) - np.abs(start))[..., :-1].sum())

    def mean(self, function: Any, *args: Any, cost: Cost) -> list[Array]:
        totals = self.rows.sum(function, *args, cost=cost)
        return [np.divide(total, self.total_weight, out=total) for total in totals]

    def require_finite(self) -> None:
        if self._unchecked is not None:
            self._unchecked.require_finite()
            self._unchecked = None

    def view(self, theta: Array, dtype: Any = None) -> View:
        dtype = dtype or self.dtype
        shift = None if self._shift is None else self._shift.astype(dtype)
        return View(unpack(theta, dtype), shift, np.asarray(0 if self.l2 else _TRACE, dtype))

    def cost(self, directions: int = 1) -> Cost:
        """The cost of a block function that works out logits for so many directions."""
        values = self.logits_per_row * directions
        return Cost(values, min(8 * values, 1024))

    def zeros(self) -> Array:
        """A theta. SciPy's sparse products want the classes of a column side by side."""
        return np.zeros(self.shape, order="F" if self.rows.sparse else "C")

    def null_model(self) -> Array:
        """No coefficients, and the intercept that gives each class its share."""
        theta = self.zeros()
        if self.fit_intercept:
            logs = np.log(self.rows.class_totals)
            theta[..., -1] = logs[1] - logs[0] if self.classes == 2 else logs
        return self.centre(theta)

    def centre(self, theta: Array) -> Array:
        """Remove, in place, the part common to all of K classes, which changes no probability.

        That part of the coefficients only adds to an L2 penalty, but can lower an L1 penalty.
        """
        if self.classes > 2:
            part = theta[..., -1:] if self.l1 else theta
            part -= np.full((1, self.classes), 1 / self.classes) @ part
        return theta

    def centred_point(self, point: Point) -> Point:
        """The point at `centre` of its theta, without a pass: only the L2 penalty changes."""
        if self.centred or self.classes == 2:
            return point
        theta, gradient = self.centre(point.theta.copy()), self.centre(point.gradient.copy())
        common = (point.theta - theta)[:, :-1]
        value = point.value - self.l2 * dot(common, common)
        return point._replace(theta=theta, value=value, gradient=gradient, slope=gradient)

    def to_params(self, theta: Array) -> Params:
        """The user's parameters."""
        coef, intercept = theta[..., :-1].copy(order="K"), theta[..., -1].copy()
        if self._shift is not None:
            intercept -= coef @ self._shift
        centre = self.centred and self.classes > 2
        return Params(coef, intercept - intercept.mean() if centre else intercept)

    def from_params(self, params: Params) -> Array:
        theta = self.zeros()
        theta[..., :-1] = params.coef
        theta[..., -1] = (params.intercept + params.coef @ self.columns.shift) * self.fit_intercept
        return self.centre(theta) if self.centred else theta

    def gradient_norm(self, point: Point) -> float:
        """The Euclidean norm of the slope by the user's parameters."""
        slope = point.slope
        if self._shift is not None:
            slope = slope + slope[..., -1:] * np.append(self._shift, 0)
        return sqrt(dot(slope, slope))


def theta_shape(rows: Rows) -> tuple[int, ...]:
    classes = len(rows.class_totals)
    return (rows.width + 1,) if classes == 2 else (classes, rows.width + 1)


def dot(a: Array, b: Array) -> float:
    """The inner product of two thetas, without a copy of those in column-major order."""
    return float(np.vdot(a, b) if a.flags.c_contiguous else np.vdot(a.T, b.T))


def pack(params: Params) -> Array:
    return np.concatenate([params.coef, np.asarray(params.intercept)[..., None]], axis=-1)


def unpack(theta: Array, dtype: Any) -> Params:
    return Params(theta[..., :-1].astype(dtype, copy=False), theta[..., -1].astype(dtype))


def _column_squares(theta: Array) -> Array:
    return theta * theta if theta.ndim == 1 else np.einsum("kj,kj->j", theta, theta)


def _loss_and_gradient(block: Block, view: View) -> tuple[Array, ...]:
    """The last sum counts the rows that the fused kernel read, which here are none."""
    block, params = view.read(block), view.params

    def sums_of(X: Array) -> tuple[Array, ...]:
        return *sums.loss_and_gradient(block._replace(X=X), params), np.float64(0)

    if not isinstance(block.X, jax.Array) or params.intercept.size > MOST_LOGITS:
        return sums_of(block.X)
    return jax.lax.platform_dependent(block.X, cuda=lambda X: sums_of(InPlace(X)), default=sums_of)

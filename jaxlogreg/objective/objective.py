"""F(theta): sums from the data, divided by the total weight, plus the penalty.

Solvers see one array `theta` of shape (d + 1,), or (K, d + 1) for K classes: the coefficients in
the user's units, then the intercept at the columns' shift. It is NumPy float64, or else traced.
"""

from dataclasses import dataclass, field, replace
from math import prod
from types import ModuleType
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.data.placement import rows_of_sample
from jaxlogreg.data.rows import LARGEST, BlockFunction, Cost, Rows, arithmetic_for
from jaxlogreg.data.sampling import Sample
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, Matrix, namespace, take_columns
from jaxlogreg.maths.backend import select
from jaxlogreg.maths.inplace import MOST_LOGITS, InPlace
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective import fused
from jaxlogreg.objective.columns import Columns, describe


class Point(NamedTuple):
    theta: Array
    value: Any
    gradient: Array  # of all but the L1 penalty
    noise: Any  # a generous bound on the rounding error of the value


class View(NamedTuple):
    """What a block function needs to see rows as the objective does, in the arithmetic's dtype."""

    params: Params
    shift: Array | None = None
    subset: Array | None = None  # the objective's columns of the stored X; None for all
    ruled_out: Params | None = None  # see `Objective.ruled_out`
    offset_factor: Array | None = None

    def read(self, block: Block) -> Block:
        if self.subset is not None:
            block = block._replace(X=take_columns(block.X, self.subset))
        block = block.astype(self.params.coef.dtype)
        if self.shift is not None:
            block = block._replace(X=block.X - self.shift[None])
        if self.offset_factor is not None and block.offset is not None:
            block = block._replace(offset=block.offset * self.offset_factor)
        if self.ruled_out is None:
            return block
        family = sums.family(self.params)
        gone = family.margins(sums.linear(self.ruled_out, block), block.y) > 1
        offset = family.rule_out(gone, block.y).T
        return block._replace(offset=offset if block.offset is None else offset + block.offset)


@dataclass(frozen=True, eq=False)
class Objective:
    rows: Rows
    columns: Columns
    l2: Array  # for each entry of theta's last axis, so the last is 0
    l1: Array | None  # likewise; None if there is no L1 penalty
    fit_intercept: bool
    dtype: np.dtype  # of the arithmetic within a block
    kernel: bool = False  # whether a pass may take the fused kernel
    subset: Array | None = None  # see `restricted`
    # A row's rival class does not count if this direction puts it behind by more than 1.
    ruled_out: Array | None = None
    ignores_offset: bool = False
    is_shifted: bool = False  # whether the rows have had the columns' shift subtracted already

    # These follow from the rest. They are not made on demand, which might be inside a traced loop.
    total_weight: Any = field(init=False)
    fitted: Array = field(init=False)  # which entries of theta's last axis are fitted
    smooth: Array = field(init=False)  # which of those have no L1 penalty
    unpenalised: Array = field(init=False)  # which have no penalty at all
    sizes: Array = field(init=False)  # of the columns, and 1 for the intercept

    def __post_init__(self) -> None:
        fitted = np.ones(self.width + 1, bool)
        fitted[-1] = self.fit_intercept
        smooth = fitted if self.l1 is None else fitted & (self.l1 == 0)
        vars(self).update(
            total_weight=self.rows.class_totals.sum(),
            fitted=fitted,
            smooth=smooth,
            unpenalised=smooth & (self.l2 == 0),
            sizes=self.xp.concatenate([self.columns.size, np.ones(1, self.columns.size.dtype)]),
        )

    @classmethod
    def of(
        cls,
        rows: Rows,
        columns: Columns | None = None,
        *,
        l2: Any = 0.0,
        l1: Any = 0.0,
        fit_intercept: bool = True,
        kernel: bool = False,
    ) -> Self:
        """On the host. Each penalty is a number, or one for each column."""
        columns = columns or describe(rows, centre=fit_intercept and not rows.sparse)
        penalties = _per_entry(l2, l1, rows.width)
        # Sparse products add term after term, which in float32 loses three digits on sorted rows.
        dtype = np.dtype(np.float64) if rows.sparse else arithmetic_for(rows.dtype)
        return cls(rows, columns, *penalties, fit_intercept, dtype, kernel)

    def penalised(self, l2: Any) -> Self:
        """The same loss, with this penalty alone."""
        return replace(self, l2=_per_entry(l2, 0.0, self.width)[0], l1=None)

    def on(self, sample: Sample) -> Self:
        """The same objective on a sample of its rows."""
        return replace(self, rows=rows_of_sample(self.rows, sample), kernel=False)

    def restricted(self, kept: Array) -> Self:
        """The objective of some columns alone. They are copied if that makes passes cheaper."""
        entries = np.append(kept, self.width)
        stored = kept if self.subset is None else self.subset[kept]
        rows = self.rows.with_columns(stored)
        return replace(
            self,
            rows=rows or self.rows,
            subset=None if rows else stored,
            columns=self.columns.select(kept),
            l2=self.l2[entries],
            l1=None if self.l1 is None or not self.l1[entries].any() else self.l1[entries],
            kernel=False,
        )

    def in_float64(self) -> Self:
        return replace(self, dtype=np.dtype(np.float64))

    @property
    def xp(self) -> ModuleType:
        return namespace(self.l2)

    @property
    def width(self) -> int:
        return len(self.columns.size)

    @property
    def classes(self) -> int:
        return len(self.rows.class_totals)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width + 1,) if self.classes == 2 else (self.classes, self.width + 1)

    @property
    def logits_per_row(self) -> int:
        return prod(self.shape[:-1])

    @property
    def eps(self) -> float:
        return 2.0**-23 if self.dtype == np.float32 else 2.0**-52

    @property
    def entropy(self) -> float:
        """The loss of knowing only the classes' shares."""
        shares = self.rows.class_totals / self.total_weight
        return -float(shares @ np.log(shares))

    def evaluate(self, theta: Array) -> Point:
        """F and its gradient, in one pass."""
        function, cost = self.summand()
        loss, *gradient, kernel_rows = self.rows.sum(function, self.view(theta), cost=cost)
        if self.xp is np:
            self.rows.meter.used_kernel |= bool(kernel_rows)
        return self.point(theta, loss, pack(Params(*gradient)))

    def point(self, theta: Array, loss: Any, gradient: Array) -> Point:
        """From the summed loss and its gradient, which is overwritten."""
        xp, pull = self.xp, 2 * self.l2 * theta
        gradient *= self.fitted / self.total_weight
        gradient += pull
        value = loss / self.total_weight + dot(pull, theta) / 2
        value += 0 if self.l1 is None else (self.l1 * abs(theta)).sum()
        # Every entry of X reaches the gradient, so checking that is checking X, at no cost.
        sound = (dot(gradient, gradient) < _largest(theta) ** 2 / self.rows.n**2) & (value < xp.inf)
        if xp is np and not sound:
            self.rows.require_finite_once()
        sized = theta * self.sizes
        logit_error = self.eps * xp.sqrt(dot(sized, sized) / self.logits_per_row)
        value = select(abs(value + gradient.sum()) < xp.inf, value, np.float64(np.inf))
        return Point(theta, value, gradient, (4 * self.eps + xp.fmin(logit_error, 1e-4)) * value)

    def summand(self) -> tuple[BlockFunction, Cost]:
        """The block function of `evaluate`, and its cost."""
        fusable = self.kernel and self.classes == 2 and self.dtype == np.float32
        kernel = fused.start_pass if self.xp is np else fused.loss_and_gradient
        return _loss_and_gradient, self.cost()._replace(
            in_place=self.logits_per_row <= MOST_LOGITS,
            kernel=kernel if fusable and self.ruled_out is None else None,
        )

    def subgradient(self, theta: Array, gradient: Array) -> Array:
        """The shortest subgradient of F, which is zero at the optimum."""
        if self.l1 is None:
            return gradient
        at_zero = -self.xp.clip(gradient, -self.l1, self.l1)
        return gradient + self.xp.where(theta == 0, at_zero, self.xp.copysign(self.l1, theta))

    def l1_change(self, start: Array, end: Array) -> Any:
        return 0 if self.l1 is None else (self.l1 * (abs(end) - abs(start))).sum()

    def change(self, start: Point, end: Point) -> Any:
        """F(end) - F(start). Where rounding hides that, the mean of the two gradients gives it."""
        if self.xp is np and not abs(end.value - start.value) <= 10 * start.noise:
            return end.value - start.value
        smooth = dot(start.gradient + end.gradient, end.theta - start.theta) / 2
        hidden = abs(end.value - start.value) <= 10 * start.noise
        by_gradients = smooth + self.l1_change(start.theta, end.theta)
        return select(hidden, by_gradients, end.value - start.value)

    def mean(self, function: BlockFunction, *args: Any, cost: Cost) -> list[Array]:
        return [total / self.total_weight for total in self.rows.sum(function, *args, cost=cost)]

    def view(self, theta: Array, dtype: Any = None) -> View:
        dtype, shift = dtype or self.dtype, self.columns.shift
        return View(
            unpack(theta, dtype),
            None if self.is_shifted or (self.xp is np and not shift.any()) else shift.astype(dtype),
            self.subset,
            None if self.ruled_out is None else unpack(self.ruled_out, dtype),
            np.zeros((), dtype) if self.ignores_offset else None,
        )

    def cost(self, directions: int = 1) -> Cost:
        """The cost of a block function that works out logits for so many directions."""
        values = self.logits_per_row * directions
        return Cost(values, min(8 * values, 1024))

    def zeros(self) -> Array:
        """A theta. SciPy's sparse products want the classes of a column side by side."""
        return self.xp.zeros(self.shape[::-1]).T

    def null_model(self) -> Array:
        """No coefficients, and the intercept that gives each class its share."""
        logs = self.xp.log(self.xp.maximum(self.rows.class_totals / self.total_weight, 1e-30))
        intercept = logs[1] - logs[0] if self.classes == 2 else logs - logs.mean()
        return pack(Params(self.zeros()[..., :-1], intercept * self.fit_intercept))

    def centre(self, theta: Array) -> Array:
        """Without the part common to all of K classes, which changes no probability.

        That part only adds to an L2 penalty. It can lower an L1 penalty, so there it stays.
        """
        if self.classes == 2:
            return theta
        means = self.xp.full(self.classes, 1 / self.classes) @ theta if self.xp is np else None
        return theta - (theta.mean(0) if means is None else means) * self.smooth

    def to_params(self, theta: Array) -> Params:
        """The user's parameters."""
        coef = theta[..., :-1]
        return Params(coef.copy(), theta[..., -1] - (coef * self.columns.shift).sum(-1))

    def from_params(self, params: Params) -> Array:
        intercept = params.intercept + (params.coef * self.columns.shift).sum(-1)
        return pack(Params(self.zeros()[..., :-1] + params.coef, intercept * self.fit_intercept))

    def gradient_norm(self, point: Point) -> Any:
        """The Euclidean norm of the subgradient by the user's parameters."""
        xp, gradient = self.xp, self.subgradient(point.theta, point.gradient)
        if xp is jnp or self.columns.shift.any():
            gradient = gradient + gradient[..., -1:] * xp.append(self.columns.shift, 0)
        return xp.sqrt(dot(gradient, gradient))


def user_params(objective: Objective, theta: Array, *, centred: bool = True) -> Params:
    """With K classes, `centred` intercepts sum to zero."""
    coef, intercept = objective.to_params(theta)
    return Params(coef, intercept - intercept.mean() if centred and theta.ndim == 2 else intercept)


def dot(a: Array, b: Array) -> Any:
    """The inner product of two thetas, without a copy of those in column-major order."""
    return np.vdot(a.T, b.T) if type(a) is type(b) is np.ndarray else (a * b).sum()


def pack(params: Params) -> Array:
    """A theta, or a stack of them. NumPy keeps the order in which `coef` lies in memory."""
    coef, intercept = params
    if not isinstance(coef, np.ndarray):
        return jnp.concatenate([coef, jnp.asarray(intercept)[..., None]], axis=-1)
    theta = np.empty_like(coef, np.float64, shape=(*coef.shape[:-1], coef.shape[-1] + 1))
    theta[..., :-1], theta[..., -1] = coef, intercept
    return theta


def unpack(theta: Array, dtype: Any) -> Params:
    return Params(theta[..., :-1].astype(dtype, copy=False), theta[..., -1].astype(dtype))


def _per_entry(l2: Any, l1: Any, width: int) -> tuple[np.ndarray, np.ndarray | None]:
    both = np.zeros((2, width + 1))
    both[0, :-1], both[1, :-1] = l2, l1
    return both[0], both[1] if both[1].any() else None


def _largest(like: Array) -> float:
    return LARGEST if like.dtype == np.float64 else 1e18


def _loss_and_gradient(block: Block, view: View) -> tuple[Array, ...]:
    """The last sum counts the rows that the fused kernel read, which here are none."""
    block, params = view.read(block), view.params

    def sums_of(X: Matrix | InPlace) -> tuple[Array, ...]:
        rows = block._replace(X=X)
        logits = sums.logits(params, rows)
        losses, residuals = sums.family(params).loss_and_residual(logits, rows.y)
        loss = sums.weighted(losses, rows).sum()
        if logits.dtype == np.float64:  # an entry out of range shows here even if it costs no loss
            weighted = sums.weighted(logits, rows).T
            loss += 0 * (dot(weighted, weighted) * (1e300 / LARGEST**2))
        return loss, *sums.pull_back(residuals, rows), np.float64(0)

    if not isinstance(block.X, jax.Array) or params.intercept.size > MOST_LOGITS:
        return sums_of(block.X)
    return jax.lax.platform_dependent(block.X, cuda=lambda X: sums_of(InPlace(X)), default=sums_of)

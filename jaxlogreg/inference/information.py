"""What the rows say about the parameters: the exact Hessian in float64, and the scores' spread."""

from functools import cache
from typing import Any, Self

import numpy as np

from jaxlogreg.data.rows import BlockFunction, Cost, Rows
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, namespace, per_row, project
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective import columns
from jaxlogreg.objective.factor import Factor, factor_at
from jaxlogreg.objective.importance import rounding_errors
from jaxlogreg.objective.objective import Objective, View, unpack
from jaxlogreg.objective.rerouted import rerouted

_MOVED = 16  # rounding errors: a flat direction that moves a parameter by more involves it


class Exact(Objective):
    """An objective in float64, without the floors that solvers put under the curvature."""

    @classmethod
    def of(cls, rows: Rows, *, l2: float, l1: float, fit_intercept: bool) -> Self:
        pilot = rows.pilot(columns.ROWS, np.random.default_rng(0)).reweighted()
        described = columns.describe(pilot, centre=fit_intercept and not rows.sparse)
        objective = cls(rows, described, l2=l2, l1=l1, fit_intercept=fit_intercept)
        objective.dtype = np.dtype(np.float64)
        return objective

    def view(self, theta: Array, dtype: Any = None) -> View:
        return super().view(theta, dtype)._replace(trace=None)

    def design(self, theta: Array = None, faint: float = 0.0) -> Factor:
        """The factor at zero, whose flat directions move no row.

        Given theta, rivals whose probability there is below `faint` rows' worth do not count.
        """
        if theta is None:
            return factor_at(self, self.zeros())
        given = self.view(theta), np.asarray(faint * self.total_weight / self.rows.n)

        def summing(function: BlockFunction, *args: Any, cost: Cost) -> tuple[Array, ...]:
            return self.rows.sum(_without_faint(function), *given, *args, cost=cost)

        return factor_at(rerouted(self, summing), self.zeros())

    def as_terms(self, thetas: Array) -> Array:
        """A stack of thetas in the user's units, each flat; K classes against the first."""
        terms = thetas.copy()
        terms[..., -1] -= terms[..., :-1] @ self.columns.shift
        terms = terms if self.classes == 2 else terms[:, 1:] - terms[:, :1]
        return terms.reshape(len(terms), (self.classes - 1) * self.shape[-1])

    def undetermined(self, factor: Factor) -> Array:
        """Which terms a flat direction changes.

        Rounding moves a flat direction's logits by some e, and so a term by at most e times the
        root of its variance.
        """
        errors = rounding_errors(self, self.columns.size, self.dtype).ravel()
        lengths = np.linalg.norm(factor.flat.reshape(-1, errors.size) * errors, axis=1)
        deviations = np.linalg.norm(self.as_terms(factor.basis), axis=0)
        return (np.abs(self.as_terms(factor.flat)) > _MOVED * np.outer(lengths, deviations)).any(0)

    def score_covariance(
        self, theta: Array, directions: Array, class_weights: Array, *, sampling: bool
    ) -> Array:
        """The mean outer product of the rows' gradients along some directions.

        A frequency repeats a row, so it counts once. A class weight or a sampling weight scales the
        row's gradient, so it counts twice: once in the mean, and once in the product.
        """
        stacked, cost = unpack(directions, float), self.cost(len(directions))
        by_class = np.ones(self.classes) if class_weights is None else class_weights
        by_class = None if sampling else by_class  # the rows' weights include their classes'
        return self.mean(_score_products, self.view(theta), stacked, by_class, cost=cost)[0]


@cache  # compiled passes know a function by its identity
def _without_faint(function: BlockFunction) -> BlockFunction:
    def on_the_rest(block: Block, view: View, faint: Array, *args: Any) -> Any:
        read = view.read(block)
        residuals = sums.weighted(sums.residuals(view.params, read), read)
        residuals = abs(residuals)[None] if residuals.ndim == 1 else residuals
        gone = (residuals >= 0) & (residuals < faint)
        if len(gone) > 1:
            gone &= namespace(faint).arange(len(gone))[:, None] != read.y[None]
        offset = sums.family(view.params).rule_out(gone, read.y).T
        return function(block._replace(offset=offset), *args)

    return on_the_rest


def _score_products(block: Block, view: View, directions: Params, by_class: Array) -> tuple[Array]:
    block = view.read(block)
    changes = sums.linear(directions, block)
    scores = changes * per_row(sums.residuals(view.params, block), changes)
    scores = scores if scores.ndim == 2 else scores.sum(1)
    if by_class is None:
        scaled = sums.weighted(scores, block)
    else:
        scaled = scores * by_class[block.y.astype(np.int32)][None]
    return (project(scores, sums.weighted(scaled, block)),)

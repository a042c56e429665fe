"""Samples by leverage, for rare columns and heavy tails, which a uniform sample misses."""

import numpy as np

from jaxlogreg.data.sampling import Sample
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, back_project, entrywise, namespace
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective import hessian
from jaxlogreg.objective.objective import Objective, Point, View, unpack
from jaxlogreg.preconditioners.dense import Dense

_PROBES = 7  # random directions, from which a row's leverage is estimated
_MOST_ERROR = 0.1  # of a column's curvature, as a uniform sample would estimate it
_IN_PLAY = 0.25  # the share of rows that hold the curvature; with fewer, a uniform sample is wasted
_SATURATED = 0.05  # of F: the least weight of a row that the model is sure of
_DEFENSIVE = 0.5  # of the mean leverage, added to every row's: so few probes can miss a row
_MOST_LEVERAGE = 30  # times that of a direction which one row of the sample has to itself


def is_needed(pilot: Objective, theta: Array, size: int) -> bool:
    """Whether a uniform sample of this size would get some column's curvature badly wrong."""
    unit = np.where(pilot.columns.size > 0, 1 / pilot.columns.spread, 1).astype(pilot.dtype)
    first, second, fourth, total, total_squares = pilot.mean(
        _moments, pilot.view(theta), unit, cost=pilot.cost()
    )
    variance = second - pilot.fit_intercept * first**2 / total
    scale = pilot.rows.n / size / pilot.total_weight
    curvature = second + 2 * pilot.l2[:-1] * unit.astype(float) ** 2
    precise = (fourth / curvature**2 * scale < _MOST_ERROR**2) & (variance > 1e-6 * second)
    in_play = total**2 / total_squares * pilot.total_weight / pilot.rows.n
    return not (precise.all() and in_play > _IN_PLAY)


def draw(
    objective: Objective, point: Point, factor: Dense, size: int, rng: np.random.Generator
) -> Sample:
    """In one pass. A direction that the factor has not seen counts as one of great leverage."""
    probes = rng.standard_normal((_PROBES, len(factor.root))) @ factor.root
    spread = np.append(objective.columns.spread, 1)
    unseen = (factor.diagonal == 0).all(0) if point.theta.ndim == 2 else factor.diagonal == 0
    missed = rng.standard_normal((_PROBES, *point.theta.shape)) * unseen * objective.fitted / spread
    probes = probes.reshape(missed.shape) + 1e6 * missed
    if factor.flat is not None and len(flat := factor.flat.reshape(-1, point.theta.size)):
        flat = (
            flat
            / np.linalg.norm(
                (flat.reshape(-1, *missed.shape[1:]) * spread).reshape(flat.shape), axis=1
            )[:, None]
        )
        probes += 1e3 * (rng.standard_normal((_PROBES, len(flat))) @ flat).reshape(missed.shape)
    # The mean of |p - y| is about F, and twice the mean curvature.
    value = float(np.clip(point.value, 1e-10, 1))
    lower = [_SATURATED * value, _DEFENSIVE * 2 * point.theta.size / value]
    limits = np.array([*lower, _MOST_LEVERAGE * size / value], objective.dtype)
    directions = unpack(np.concatenate([point.theta[None], probes / _PROBES**0.5]), objective.dtype)
    view, cost = objective.view(point.theta), objective.cost(2)
    return objective.rows.host_view().draw(
        [size], rng, _scores, view, directions, limits, cost=cost
    )


def _moments(block: Block, view: View, unit: Array) -> tuple[Array, ...]:
    block = view.read(block)
    curvature = hessian.row_variances(block, view, None).mean(0)
    X = entrywise(lambda x, by: (x * by).clip(-1e8, 1e8), block.X, unit)
    squares = entrywise(lambda x: x * x, X)
    fourth = back_project(curvature**2, entrywise(lambda x: x * x, squares))
    moments = back_project(curvature, X), back_project(curvature, squares), fourth
    return *moments, curvature.sum(), (curvature**2).sum()


def _scores(block: Block, view: View, directions: Params, limits: Array) -> Array:
    """Leverage, with |p - y| for the curvature, so that the sample estimates the gradient too."""
    block, family = view.read(block), sums.family(view.params)
    z, (least, added, most) = sums.linear(directions, block), limits
    logits = z[0] if block.offset is None else z[0] + block.offset.T
    margins, moved = family.margins(logits, block.y), family.margins(z[1:], block.y)
    weights = abs(family.loss_and_residual(logits, block.y)[1]) + least / (1 + abs(margins))
    # Where curvature has faded, leverage has no bound, and such rows must not fill the sample.
    scores = weights * (namespace(z).minimum((moved * moved).sum(0), most) + added)
    return sums.weighted(scores.sum(0, keepdims=True), block).astype(np.float32)

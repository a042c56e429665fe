"""Which rows a sample cannot do without.

A row's leverage is its share of the curvature along its own direction, h_i x_i^T H^-1 x_i. Rows
with rare categories, heavy tails, large weights or a rare class have much of it, and a sample drawn
in proportion to it has nearly the Hessian of all rows. It is estimated for every row at once from a
few random directions with covariance H^-1.
"""

import numpy as np

from jaxlogreg.data.compiled import ask, fetch
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import rounding_of
from jaxlogreg.data.sampling import Sample
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, entrywise, namespace, project
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective.factor import Factor
from jaxlogreg.objective.objective import Objective, Point, View, unpack

_PROBES = 4  # more give better leverages, and a dearer pass
_SUSPECTS = 32  # rows whose estimated leverage is worked out exactly
_ALL_AT_ONCE = 255  # directions; for so few an accelerator works out every row sooner
_CONFIDENT = 0.05  # the least concern for a row that the model is sure of, as a share of F
_DEFENSIVE = 0.5  # of the mean leverage, added to every row's: so few probes can miss a row
_LONELY = 30  # times the leverage of a direction that one row of the sample has to itself
_EXPOSING = 32  # rounding errors: a row that a "flat" direction moves by more shows that it is not


def draw(
    objective: Objective, point: Point, factor: Factor, size: int, rng: np.random.Generator
) -> tuple[Sample, bool]:
    """A sample by importance, and whether it has every row that the flat directions move."""
    directions, sizes = [point.theta[None], factor.probes(_PROBES, rng)], [size]
    if len(factor.flat):
        errors = rounding_errors(objective, objective.columns.size, objective.dtype).ravel()
        flat = factor.flat.reshape(len(factor.flat), -1)
        test = rng.standard_normal(len(flat)) / np.linalg.norm(flat * errors, axis=1) @ flat
        directions.append(
            test.reshape(1, *objective.shape) / (_EXPOSING * np.linalg.norm(test * errors))
        )
        sizes.append(size // 2)
    # The mean of |p - y| is about F, and twice the mean curvature.
    value = float(np.clip(point.value, 1e-10, 1))
    floors = np.array(
        [_CONFIDENT * value, _DEFENSIVE * 2 * len(factor.basis) / value, _LONELY * size / value],
        objective.dtype,
    )
    stacked = unpack(np.concatenate(directions), objective.dtype)
    view, cost = objective.view(point.theta), objective.cost(2)
    sample = objective.rows.host_view().draw(sizes, rng, _scores, view, stacked, floors, cost=cost)
    return sample, bool((sample.chance[sample.scores[1:].any(0)] == 1).all())


def largest_gamble(
    sample: Objective, chance: Array, theta: Array, factor: Factor, rng: np.random.Generator
) -> float:
    """The most leverage that a sampled row owes to standing in for rows that were not drawn."""
    assert isinstance(sample.rows, ResidentRows)
    view, share = sample.view(theta), (1 - chance) / sample.total_weight
    if sample.rows.accelerated and len(factor.basis) <= _ALL_AT_ONCE:
        basis, cost = unpack(fetch(factor.basis), sample.dtype), sample.cost(len(factor.basis))
        return float((share * sample.rows.map(_leverages, view, basis, cost=cost)).max())
    probes = unpack(factor.probes(_PROBES, rng), sample.dtype)
    estimates = share * sample.rows.map(_leverages, view, probes, cost=sample.cost(_PROBES))
    suspects = np.argpartition(estimates, -min(_SUSPECTS, len(share)))[-_SUSPECTS:]
    rows = sample.rows.take(suspects)
    rows = rows._replace(X=rows.X.toarray()) if sample.rows.sparse else rows
    exact = ask(_exact_leverages, factor.basis, rows, sample.view(theta, float))
    return float((share[suspects] * exact).max())


def rounding_errors(objective: Objective, size: Array, arithmetic: np.dtype) -> Array:
    """How far rounding may move a logit, per unit of each parameter, given the columns' size."""
    size = np.append(np.where(size > 0, size, objective.columns.spread), 1)
    stored = rounding_of(objective.rows.dtype) * np.hypot(
        size, np.append(objective.columns.shift, 0)
    )
    # Flat directions come out of an elimination, so they are not exact to float64's last digits.
    computed = max(float(np.finfo(arithmetic).eps), 1e-11) * size
    return np.broadcast_to(np.hypot(stored, computed), objective.shape)


def squared_lengths(block: Block, view: View, metric: Array) -> Array:
    """sum_j metric_j x_ij^2 for each row."""
    return project(entrywise(lambda x: x * x, view.read(block).X), metric)


def _per_row(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1]).sum(0)


def _leverages(block: Block, view: View, directions: Params) -> Array:
    block = view.read(block)
    changes = sums.linear(directions, block)
    curvature = sums.curvature(view.params, block, view.trace)
    pushes = sums.family(view.params).residual_change(curvature, changes)
    return sums.weighted(_per_row(changes * pushes), block)


def _exact_leverages(basis: Array, block: Block, view: View) -> Array:
    return _leverages(block, view, unpack(basis, float))


def _scores(block: Block, view: View, directions: Params, floors: Array) -> Array:
    """The importance of each row; then, if there is a direction to test, whether that moves it."""
    block, family = view.read(block), sums.family(view.params)
    z = sums.linear(directions, block)
    logits = z[0] if block.offset is None else z[0] + block.offset.T
    probes, tests = z[1 : 1 + _PROBES], z[1 + _PROBES :]
    # |p - y| is curvature plus squared slope, so the sample also estimates the gradient well.
    least, added, most = floors
    margins, moved, xp = (
        family.margins(logits, block.y),
        family.margins(probes, block.y),
        namespace(z),
    )
    concern = abs(family.loss_and_residual(logits, block.y)[1]) + least / (1 + abs(margins))
    # Where curvature has faded, leverage has no bound, and such rows must not fill the sample.
    scores = [_per_row(concern * (xp.minimum((moved * moved).sum(0), most) + added))]
    scores += [_per_row(abs(family.margins(test, block.y)) > 1).astype(z.dtype) for test in tests]
    return sums.weighted(xp.stack(scores), block).astype(np.float32)

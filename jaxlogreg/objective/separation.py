"""Separation: a direction that lowers no row's margin and raises some, so that F has no minimum.

A row with fractional labels must keep its logits level among the classes that have probability.
These are the tests that one pass over all rows settles. `solvers/separation.py` searches.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from jaxlogreg.data.sampling import Sample
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, back_project, entrywise, namespace, project
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective.objective import Objective, View, pack

TIE = 1e-12  # of the size of a margin's terms; a smaller margin counts as zero
_CLEAR = 10_000  # ties; a margin must exceed this to count as raised
_RIDGE_C = 6  # the weak ridge is scikit-learn's at this C, on columns divided by their spread
_OUTLYING = 10  # times the geometric mean of a column's deviations


class Separation(NamedTuple):
    direction: Array  # in the shape of theta
    complete: bool  # whether every margin is positive
    columns: list[int]  # those that the direction needs, the weightiest first


class Margins(NamedTuple):
    """How many pairs of a row and a rival class a direction lowers, leaves tied, and raises."""

    lowered: int
    tied: int
    raised: int


def count_margins(objective: Objective, direction: Array) -> Margins:
    typical = np.maximum(objective.columns.typical(), abs(_medians(objective)))
    tie = TIE * np.abs(direction * np.append(typical, 1)).max()
    given = objective.view(direction, float), tie / typical, np.float64(tie)
    counts = objective.rows.host_view().sum(_count, *given, cost=objective.cost(2))
    return Margins(*map(int, counts))


def verified(objective: Objective, direction: Array) -> Separation | None:
    """The separation that a direction shows, if it holds on all rows."""
    lowered, tied, raised = count_margins(objective, direction)
    if lowered or not raised:
        return None
    return Separation(direction, not tied, weightiest(objective, direction))


def moves_far(objective: Objective, step: Array, limit: float) -> bool:
    """Whether a step changes some margin that counts by more than the limit."""
    return bool(
        objective.rows.sum(_count_far, objective.view(step / limit), cost=objective.cost())[0]
    )


def weightiest(objective: Objective, direction: Array) -> list[int]:
    """The columns whose terms are more than rounding error, in order of size."""
    terms = direction[..., :-1] * objective.columns.typical()
    weights = np.abs(terms) if terms.ndim == 1 else np.ptp(terms, axis=0)
    order = np.argsort(-weights, kind="stable")
    return order[weights[order] > 1e-6 * weights.max(initial=0)].tolist()


def by_single_columns(objective: Objective) -> Separation | None:
    """Columns in which a class lies on one side of the usual value, and all others on the other.

    That is a level which lacks a class, or a word that only one class uses. A few rows go first,
    and if they rule out every column, no pass is spent.
    """
    usual, free = _usual(objective), objective.unpenalised[:-1]
    given = objective.view(objective.zeros(), float), usual, np.arange(objective.classes)
    assert objective.columns.rows is not None
    few = objective.on(Sample(objective.columns.rows, np.float64(1))).rows
    for rows in (few, objective.rows.host_view())[few.n == objective.rows.n :]:
        view = given[0]._replace(subset=None) if rows is few else given[0]
        above, below = rows.sum(_sides, view, *given[1:], cost=objective.cost(2))
        falls = (above == 0) & (below.sum(0) == below) & free
        rises = (below == 0) & (above.sum(0) == above) & free
        if not (falls | rises).any():
            return None
    coef = (1.0 * rises - falls) / objective.columns.typical()  # both hold for a constant column
    direction = pack(Params(coef, -coef @ usual))
    direction = direction[1] - direction[0] if objective.classes == 2 else direction
    columns = np.flatnonzero(coef.any(0)).tolist()
    return Separation(direction, False, columns) if columns else None


def weak_ridge(objective: Objective) -> Array:
    """An L2 penalty for each column that depends on no unit, weight or outlier. Two passes.

    A column's spread is the 4-norm of its deviations from the usual value, among the rows that
    deviate and are not outlying. That is 1 for an indicator, however rare.
    """
    view, usual = objective.view(objective.zeros(), float), _usual(objective)
    rows, cost = objective.rows.host_view(), objective.cost()
    count, deviating, logs = rows.sum(_log_deviations, view, usual, cost=cost)
    unit = np.exp(logs / np.maximum(deviating, 1))
    kept, powers = rows.sum(_fourth_powers, view, usual, unit, cost=cost)
    spread = unit * np.where(kept > 0, powers / np.maximum(kept, 1), 1) ** 0.25
    return spread**2 / (2 * _RIDGE_C * count)


def rivals(block: Block, params: Params) -> Array:
    """In the shape of `margins`: whether the row counts, and the class is not its only one."""
    xp = namespace(params.coef)
    classes = xp.arange(params.intercept.shape[-1] if params.coef.ndim == 2 else 1)[:, None]
    other = (
        ~_members(block.y, classes[:, 0]) if len(classes) > 1 else xp.ones((1, len(block.y)), bool)
    )
    if block.y.ndim == 2:
        other |= (~other).sum(0, keepdims=True) > 1
    return other if block.weight is None else other & (block.weight > 0)[None]


def _members(y: Array, classes: Array) -> Array:
    """Whether each class has any of each row's probability: shape (K, n)."""
    if len(classes) == 2:
        return namespace(y).stack([y < 1, y > 0])
    return y.T > 0 if y.ndim == 2 else classes[:, None] == y[None]


def _usual(objective: Objective) -> Array:
    """`_medians`, if an intercept allows subtracting them."""
    return _medians(objective) * objective.fit_intercept


def _medians(objective: Objective) -> Array:
    """Each column's, among a few rows and after its shift; 0 for sparse X."""
    assert objective.columns.rows is not None
    X = objective.columns.rows.X
    if issparse(X):
        return np.zeros(objective.width)
    return np.partition(X, len(X) // 2, axis=0)[len(X) // 2].astype(float) - objective.columns.shift


def _count(block: Block, view: View, tie_per_unit: Array, tie: Array) -> tuple[Array, ...]:
    block = view.read(block)
    margins = sums.family(view.params).margins(sums.linear(view.params, block), block.y)
    ties = project(entrywise(abs, block.X), tie_per_unit)[None] + tie
    counted = rivals(block, view.params)
    lowered, raised = counted & (margins < -ties), counted & (margins > _CLEAR * ties)
    return lowered.sum(), (counted & ~lowered & ~raised).sum(), raised.sum()


def _count_far(block: Block, view: View) -> tuple[Array]:
    block, family = view.read(block._replace(offset=None)), sums.family(view.params)
    far = abs(family.margins(sums.linear(view.params, block), block.y)) > 1
    if block.offset is not None:  # which only rivals that are ruled out have
        far &= family.margins(block.offset.T, block.y) < 1
    return (sums.weighted(far.astype(block.y.dtype), block).sum(),)


def _column_sums(
    block: Block, usual: Array, members: Array, function: Callable[..., Array], *more: Array
) -> Array:
    """Sums of a function of the deviations from `usual`, which is 0 where X is sparse."""
    values = entrywise(lambda x, at, *rest: function(x - at, *rest), block.X, usual, *more)
    return back_project(members, values)


def _counted(block: Block) -> Array:
    xp = namespace(block.y)
    return xp.ones(len(block.y)) if block.weight is None else 1.0 * (block.weight > 0)


def _sides(block: Block, view: View, usual: Array, classes: Array) -> tuple[Array, Array]:
    """Each class's entries above the usual value, and below it."""
    block = view.read(block)
    members = _members(block.y, classes) * _counted(block)[None]
    return (
        _column_sums(block, usual, members, lambda x: 1.0 * (x > 0)),
        _column_sums(block, usual, members, lambda x: 1.0 * (x < 0)),
    )


def _log_deviations(block: Block, view: View, usual: Array) -> tuple[Array, ...]:
    block, xp = view.read(block), namespace(usual)
    counted = _counted(block)
    return (
        counted.sum(),
        _column_sums(block, usual, counted, lambda x: 1.0 * (x != 0)),
        _column_sums(block, usual, counted, lambda x: xp.log(abs(x) + (x == 0))),
    )


def _fourth_powers(block: Block, view: View, usual: Array, unit: Array) -> tuple[Array, Array]:
    block, xp = view.read(block), namespace(usual)

    def trimmed(x: Array, unit: Array) -> Array:
        return xp.where(abs(x) <= _OUTLYING * unit, x / unit, 0) ** 2

    counted = _counted(block)
    return (
        _column_sums(block, usual, counted, lambda x, unit: 1.0 * (trimmed(x, unit) > 0), unit),
        _column_sums(block, usual, counted, lambda x, unit: trimmed(x, unit) ** 2, unit),
    )

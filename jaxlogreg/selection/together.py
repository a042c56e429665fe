"""Fits that share X, from their problems and options to their models."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.data.host import HostRows
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import Rows
from jaxlogreg.data.sampling import Sample, spread_evenly
from jaxlogreg.data.targets import TargetRows
from jaxlogreg.fitting.model import Model
from jaxlogreg.fitting.options import Options
from jaxlogreg.fitting.run import answer, solving, task_for
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.maths.arrays import Array, Matrix, MaybeNone
from jaxlogreg.objective.columns import describe
from jaxlogreg.solvers.climbing import Sharing
from jaxlogreg.solvers.lockstep import Member, solve_together
from jaxlogreg.solvers.working_set import default_solver
from jaxlogreg.warnings import FitWarning

_BYTES = 2**28  # for what the fits that run at once hold: labels, weights, factors and histories
MOST = 128  # fits; with more, a shared pass gains nothing further
_STREAM_SAMPLE = 50_000  # rows, roughly, whose labels a fit of a stream holds
_OWN_SAMPLES = 8  # kept for other fits of the same rows, such as a fold's
# A uniform sample suits a fit if its rarest class has this part of an even share, and its weights
# are worth this part of the rows.
_COMMON, _EFFECTIVE = 0.1, 0.4


class Fit(NamedTuple):
    problem: Problem  # with rows from `ResidentRows.relabelled`, or `TargetRows`
    options: Options
    like: int = 0  # fits with the same number, and as many classes, have about the same Hessian


def in_batches(fits: Iterable[Fit]) -> Iterator[list[Fit]]:
    """As many at a time as memory allows. Each list is emptied before the next is made."""
    batch, held = [], 0.0
    for fit in fits:
        batch.append(fit)
        held += (size := _bytes_for(fit))
        if held + size > _BYTES or len(batch) == MOST:
            yield batch
            batch.clear()
            held = 0
    if batch:
        yield batch


def fit_together(whole: Problem, fits: Sequence[Fit]) -> list[tuple[Model, FitWarning | None]]:
    """`whole` is a problem with the rows of any of them."""
    rows, first = whole.rows, fits[0].options
    distinct = {id(fit.problem.rows): fit.problem.rows for fit in fits}
    shared = _joined(rows, list(distinct.values()))
    counts = Counter(len(fit.problem.classes) for fit in fits)
    with solving(whole):
        columns = describe(rows, centre=first.fit_intercept and not rows.sparse)
        rng = np.random.default_rng(first.seed)
        pilot = _shared_pilot(rows, rng) if isinstance(rows, ResidentRows) else None
        sharing = {classes: Sharing(count, pilot) for classes, count in counts.items()}
        members, leaders = [], dict[tuple[int, int], Fit]()
        tasks = shared.interleaved([partial(task_for, fit.problem, fit.options) for fit in fits])
        for fit, (task, _) in zip(fits, tasks, strict=True):
            objective = task.objective(columns)
            if objective.unpenalised[:-1].any():  # the tests for separation read its own labels
                own = describe(task.rows, centre=False).rows
                objective = task.objective(columns._replace(rows=own))
            theta = (
                None if task.init is None else objective.centre(objective.from_params(task.init))
            )
            solver = default_solver(
                objective,
                task.settings.tol,
                rng,
                may_ridge=task.may_ridge,
                sharing=sharing[objective.classes].among(fit.like),
            )
            leads = leaders.setdefault((objective.classes, fit.like), fit) is fit
            members.append(Member(solver, theta, list(distinct).index(id(task.rows)), leads))
        outcomes = solve_together(shared, members, first.settings(rows.n))
    each = zip(fits, outcomes, (scales for _, scales in tasks), strict=True)
    return [answer(fit.problem, fit.options, outcome, scales) for fit, outcome, scales in each]


def _joined(rows: Rows, others: Sequence[Any]) -> Rows:
    """The rows with the labels and the weights of all the others, which are of their kind."""
    if isinstance(rows, TargetRows):
        return rows.side_by_side(others)
    assert isinstance(rows, ResidentRows)
    return rows.relabelled(
        _side_by_side([other.block.y for other in others]),
        _side_by_side([other.block.weight for other in others]),
        max(other.classes for other in others),
    )


def _side_by_side(columns: Sequence[Array | MaybeNone]) -> Array | MaybeNone:
    """One array if they are all equal; else a column for each."""
    if all(column is columns[0] or np.array_equal(column, columns[0]) for column in columns):
        return columns[0]
    n = max(len(column) for column in columns if column is not None)
    return np.stack(
        [np.ones(n, np.float32) if each is None else np.asarray(each) for each in columns]
    ).T


def _shared_pilot(whole: ResidentRows, rng: np.random.Generator) -> Callable[[Rows, int], Sample]:
    """`Rows.pilot`, where fits that a uniform sample suits get the same copy of its X."""

    @cache
    def uniform(size: int) -> tuple[Matrix, np.ndarray]:
        indices = spread_evenly(whole.n, size, 1, rng)
        return whole.take(indices).X, indices

    @lru_cache(_OWN_SAMPLES)
    def pilot(rows: Rows, size: int) -> Sample:
        if size >= rows.n or not (isinstance(rows, HostRows) and _is_even(rows)):
            return rows.pilot(size, rng)
        X, indices = uniform(size)
        return Sample(rows.block.beside(X, indices), np.full(len(indices), len(indices) / rows.n))

    return pilot


def _is_even(rows: HostRows) -> bool:
    totals, weight = rows.class_totals, rows.block.weight
    if totals.min() < _COMMON * totals.mean():
        return False
    return weight is None or bool(totals.sum() ** 2 > _EFFECTIVE * rows.n * (weight @ weight))


def _bytes_for(fit: Fit) -> float:
    """Roughly: its labels and weights, their copy, its history, its factor and its sample."""
    rows, classes = fit.problem.rows, len(fit.problem.classes)
    logits = 1 if classes == 2 else classes
    parameters = logits * (rows.width + 1)
    if 20 * parameters**2 > rows.spare_bytes:  # the Hessian is kept by blocks
        factor = (
            logits * min(rows.width, 500 if rows.sparse or np.any(fit.options.l1) else 4_000) ** 2
        )
    else:
        factor = parameters**2
    labelled = rows.n if isinstance(rows, ResidentRows) else min(rows.n, _STREAM_SAMPLE)
    held = labelled * (16 if fit.problem.has_weights else 8) + 400 * parameters + 8 * factor
    if np.all(fit.options.l2) or not isinstance(rows, HostRows) or _is_even(rows):
        return held
    return held + min(rows.n, 20 * parameters) * rows.entries_per_row * rows.dtype.itemsize

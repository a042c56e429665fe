"""Fits that share X, from their problems and options to their models."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.fitting.model import Model
from jaxlogreg.fitting.options import Options
from jaxlogreg.fitting.run import answer, solving, task_for
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective.columns import describe
from jaxlogreg.solvers.climbing import Sharing
from jaxlogreg.solvers.lockstep import Member, solve_together
from jaxlogreg.solvers.working_set import default_solver
from jaxlogreg.warnings import FitWarning

_BYTES = 2**28  # for what the fits that run at once hold: labels, weights, factors and histories
_MOST = 128  # fits; with more, a shared pass gains nothing further


class Fit(NamedTuple):
    problem: Problem  # with rows from `ResidentRows.relabelled`
    options: Options
    like: int = 0  # fits with the same number have about the same Hessian


def most_at_once(problem: Problem) -> int:
    rows = problem.rows
    parameters = (rows.width + 1) * (1 if len(problem.classes) == 2 else len(problem.classes))
    return int(
        np.clip(
            _BYTES // (8 * rows.n + 400 * parameters + 8 * min(parameters, 4_000) ** 2), 1, _MOST
        )
    )


def fit_together(whole: Problem, fits: Sequence[Fit]) -> list[tuple[Model, FitWarning | None]]:
    """All have as many classes. `whole` is a problem with the rows of any of them."""
    rows, first = whole.rows, fits[0].options
    assert isinstance(rows, ResidentRows)
    distinct = {id(fit.problem.rows): fit.problem.rows for fit in fits}
    blocks = [each.block for each in distinct.values() if isinstance(each, ResidentRows)]
    shared = rows.relabelled(
        _side_by_side([block.y for block in blocks]),
        _side_by_side([block.weight for block in blocks]),
        len(fits[0].problem.classes),
    )
    with solving(whole):
        columns = describe(rows, centre=first.fit_intercept and not rows.sparse)
        sharing, rng = Sharing(len(fits)), np.random.default_rng(first.seed)
        members, all_scales = [], []
        for fit in fits:
            task, scales = task_for(fit.problem, fit.options)
            objective = task.objective(columns)
            theta = (
                None if task.init is None else objective.centre(objective.from_params(task.init))
            )
            solver = default_solver(
                objective,
                task.settings.tol,
                rng,
                may_ridge=task.may_ridge,
                sharing=sharing.among(fit.like),
            )
            members.append(Member(solver, theta, list(distinct).index(id(task.rows))))
            all_scales.append(scales)
        outcomes = solve_together(shared, members, first.settings(rows.n))
    each = zip(fits, outcomes, all_scales, strict=True)
    return [answer(fit.problem, fit.options, outcome, scales) for fit, outcome, scales in each]


def _side_by_side(columns: Sequence[Array]) -> Array:
    """One array if they are all the same one; else a column for each."""
    if all(column is columns[0] for column in columns):
        return columns[0]
    n = max(len(column) for column in columns if column is not None)
    return np.stack(
        [np.ones(n, np.float32) if each is None else np.asarray(each) for each in columns]
    ).T

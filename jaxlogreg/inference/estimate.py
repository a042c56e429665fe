"""The maximum of the likelihood, and its covariance, from a model that is near it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxlogreg.fitting.model import Model
from jaxlogreg.inference import information
from jaxlogreg.inference.clusters import Clusters
from jaxlogreg.inference.information import as_terms
from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import separation
from jaxlogreg.objective.objective import Objective, Point, dot
from jaxlogreg.preconditioners.dense import Dense
from jaxlogreg.solvers.auto import Auto
from jaxlogreg.solvers.driver import solve_fully

# A step that moves no logit by more than this changes no standard error by more than half of it.
_NEAR = 0.01
_MOST_STEPS = 4
_WORTH_A_TRY = 1e-6  # a fit with a wider gap than this is solved further at once
_AIM = 1e-8  # the gap of the summed loss, for a fit that is solved further
_LEAST_TOL = 1e-14
_SEPARATED = 14  # the margin of a separated row at that gap, with room to spare


class Estimate(NamedTuple):
    """Each array has one entry for each term, in the order of `as_terms`."""

    terms: np.ndarray
    loss: float  # the mean, without any penalty
    covariance: np.ndarray | None  # None if there is no maximum to speak of
    collinear: np.ndarray
    separating: np.ndarray
    rank: int
    clusters: int | None = None  # how many have weight


class _Newton(NamedTuple):
    point: Point
    factor: Dense
    step: Array
    near: bool  # whether the step moves no margin far


def estimate(
    model: Model,
    objective: Objective,
    point: Point,
    *,
    robust: bool,
    sampling: bool,
    clusters: Clusters | None,
) -> Estimate:
    """Take the exact Newton step from `point`, the model's; solve further first if that is long.

    Aliased columns are left out, as in R. With `sampling`, each row is one observation whatever
    its weight, and `robust` must be True, as with `clusters`.
    """
    newton, kept, separated = None, np.ones(objective.width + 1, bool), False
    if model.status != "separated" and model.gap <= _WORTH_A_TRY:
        newton = _newton(objective, point)
    if not (newton and newton.near and not len(newton.factor.flat)):
        kept[:-1] = ~information.aliased_columns(objective)
        warm = bool(kept.all()) and model.status != "separated"
        objective = objective if kept.all() else objective.restricted(np.flatnonzero(kept[:-1]))
        objective, newton = _solved_further(objective, point, warm=warm)
        separated = objective.ruled_out is not None
    point, factor, step, near = newton
    theta, covariance, count = point.theta + step, None, None
    separating = np.zeros(as_terms(objective, theta).size, bool)
    if separated:
        separating = information.undetermined(objective, information.design(objective))
    if near:
        spread = roots = as_terms(objective, factor.root)
        if clusters and len(roots):
            products, count = clusters.score_covariance(objective, theta, factor.root)
            spread, sampling = products @ roots, True
        elif robust and len(roots):
            given = objective, theta, factor.root, model.class_weights
            spread = information.score_covariance(*given, sampling=sampling) @ roots
        # Sampling weights have no scale, so they stay in the units in which they were squared.
        covariance = (
            roots.T @ spread / (objective.total_weight if sampling else model.class_totals.sum())
        )
    kept, loss = (
        np.tile(kept, objective.classes - 1),
        point.value + near * dot(point.gradient, step) / 2,
    )
    places = np.maximum(np.cumsum(kept) - 1, 0)  # an aliased term's figures are blanked later
    return Estimate(
        as_terms(objective, theta)[0, places],
        float(loss),
        None if covariance is None else covariance[np.ix_(places, places)],
        ~kept,
        separating[places] & kept,
        len(factor.root),
        count,
    )


def _newton(objective: Objective, point: Point) -> _Newton:
    factor = information.factor_at(objective, point.theta)
    step = -factor.apply(objective, point.gradient)
    return _Newton(point, factor, step, not separation.moves_far(objective, step, _NEAR))


def _solved_further(objective: Objective, point: Point, *, warm: bool) -> tuple[Objective, _Newton]:
    """Separated rows are left out of the objective, so the other figures are their limits."""
    tol = np.clip(_AIM / (objective.rows.n * max(point.value, _AIM)), _LEAST_TOL, 1e-9)
    solver = solve_fully(
        Auto(objective, tol, np.random.default_rng(0)), point.theta if warm else None
    )
    theta = solver.point.theta
    if solver.separation:
        objective = replace(objective, ruled_out=theta / _SEPARATED)
    newton = _newton(objective, objective.evaluate(theta))
    # A far-out row's logit can be unsettled when F no longer shows it.
    for _ in range(_MOST_STEPS):
        if not newton.near:
            newton = _newton(objective, objective.evaluate(newton.point.theta + newton.step))
    return objective, newton

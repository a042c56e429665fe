"""The maximum of the likelihood, and its covariance, from a model that is near it."""

from typing import NamedTuple

import numpy as np

from jaxlogreg.fitting.fit import fit_quietly
from jaxlogreg.fitting.model import Model
from jaxlogreg.inference.information import Exact
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import fleeing
from jaxlogreg.objective.factor import Factor, factor_at
from jaxlogreg.objective.objective import Point, dot

# A step that moves no logit by more than this changes no standard error by more than half of it.
_NEAR = 0.01
# A step that moves a logit by about 1 is in the loss's tail, where more steps would never end.
_TAIL = 0.9
_MOST_STEPS = 4
_WORTH_A_TRY = 1e-6  # a fit with a wider gap than this is solved further at once
# The next gaps are of the summed loss, in which a row weighs 1 on average.
_AIM = 1e-8  # for a fit that is solved further
_TOO_FAR = 1e-2  # beyond it no figure is given
# A separated row keeps no more loss than the whole gap. So a row is taken for one if it keeps less
# than this many gaps, within these bounds.
_FAINT_GAPS, _FAINT_BOUNDS = 30, (1e-10, 1e-3)
_LEAST_TOL = 1e-14


class Estimate(NamedTuple):
    """Each array has one entry for each term, in the order of `Exact.as_terms`."""

    terms: Array
    loss: float  # the mean, without any penalty
    covariance: Array  # None if there is no maximum to speak of
    collinear: Array
    separating: Array
    rank: int


class _Newton(NamedTuple):
    point: Point
    factor: Factor
    step: Array
    reach: float  # the most that the step moves a logit


def estimate(
    model: Model, problem: Problem, objective: Exact, point: Point, *, robust: bool, sampling: bool
) -> Estimate:
    """Take the exact Newton step from `point`, the model's; solve further first if that is long.

    With `sampling`, each row is one observation whatever its weight, and `robust` must be True.
    """
    newton = None
    if model.status != "separated" and model.gap <= _WORTH_A_TRY:
        newton = _newton(objective, point)
    if not (newton and newton.reach <= _NEAR):
        model = _solved_further(model, problem, point.value)
        newton = _newton(objective, objective.evaluate(objective.from_params(model.params)))
        # A far-out row's logit can be unsettled when F no longer shows it.
        for _ in range(_MOST_STEPS):
            if not _NEAR < newton.reach < _TAIL:
                break
            newton = _newton(objective, objective.evaluate(newton.point.theta + newton.step))
    point, factor, step, reach = newton
    near, decrease = reach <= _NEAR, -dot(point.gradient, step) / 2
    gap = min(model.gap, 1) * point.value * objective.rows.n
    collinear = objective.undetermined(factor)
    separating, rank = np.zeros_like(collinear), len(factor.basis)
    if model.status == "separated" or not near:
        left = max(gap, decrease * objective.rows.n * (model.status == "separated"))
        collinear, separating, rank = _marks(objective, newton, left)
    theta, covariance = point.theta + step, None
    if near or gap <= _TOO_FAR:
        spread = roots = objective.as_terms(factor.basis)
        if robust and len(roots):
            at = theta if near else point.theta
            scores = objective.score_covariance(
                at, factor.basis, model.class_weights, sampling=sampling
            )
            spread = scores @ roots
        # Sampling weights have no scale, so they stay in the units in which they were squared.
        total = objective.total_weight if sampling else model.class_totals.sum()
        covariance = roots.T @ spread / total
    terms = objective.as_terms(theta[None])[0]
    return Estimate(terms, point.value - near * decrease, covariance, collinear, separating, rank)


def _newton(objective: Exact, point: Point) -> _Newton:
    factor = factor_at(objective, point.theta)
    step = -factor.solve(point.gradient)
    return _Newton(point, factor, step, fleeing.reach(objective, step))


def _marks(objective: Exact, newton: _Newton, gap: float) -> tuple[Array, Array, int]:
    """The terms that no rows determine, those that only separated rows do, and the rank."""
    design = objective.design()
    rest = objective.design(newton.point.theta, np.clip(_FAINT_GAPS * gap, *_FAINT_BOUNDS))
    collinear = objective.undetermined(design)
    separating = (objective.undetermined(rest) | objective.undetermined(newton.factor)) & ~collinear
    if len(rest.basis) < len(design.basis) and not separating.any():  # the same terms are both
        separating = collinear
    return collinear, separating, len(design.basis)


def _solved_further(model: Model, problem: Problem, loss: float) -> Model:
    tol = np.clip(_AIM / (problem.rows.n * max(loss, _AIM)), _LEAST_TOL, 1e-9)
    return fit_quietly(problem, fit_intercept=model.fit_intercept, init=model, tol=tol)[0]

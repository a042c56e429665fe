"""The maximum of the likelihood, and its covariance, from a model that is near it."""

import warnings
from typing import NamedTuple

import numpy as np

from jaxlogreg.fitting.fit import fit
from jaxlogreg.fitting.model import Model
from jaxlogreg.fitting.problem import Problem
from jaxlogreg.fitting.warnings import FitWarning
from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective import fleeing, hessian
from jaxlogreg.objective.information import Exact
from jaxlogreg.objective.objective import Point, dot

# A step that moves no logit by more than this changes no standard error by more than half of it.
_NEAR = 0.01
_WORTH_A_TRY = 1e-6  # a fit with a wider gap than this is solved further at once
# In rows' worth of loss: how near to the infimum a fit is taken if it must go on, and how far from
# it no figure is given. A separated row keeps no more loss than the whole gap.
_AIM, _TOO_FAR = 1e-8, 1e-2
_FAINT, _FAINTEST, _LEAST_FAINT = 30, 1e-10, 1e-3
_LEAST_TOL = 1e-14


class Estimate(NamedTuple):
    """Each array has one entry for each term, in the order of `Exact.as_terms`."""

    terms: Array
    loss: float  # the mean, without any penalty
    covariance: Array  # None if there is no maximum to speak of
    collinear: Array
    separating: Array
    rank: int


def estimate(
    model: Model, problem: Problem, objective: Exact, point: Point, *, robust: bool
) -> Estimate:
    """Take the exact Newton step from `point`, the model's; solve further first if that is long."""
    near = model.status != "separated" and model.gap <= _WORTH_A_TRY
    if near:
        factor, step, near = _newton(objective, point)
    if not near:
        model = _solved_further(model, problem, point.value)
        point = objective.evaluate(objective.from_params(model.params))
        factor, step, near = _newton(objective, point)
    gap = min(model.gap, 1) * point.value * objective.rows.n
    if near and model.status != "separated":
        collinear = objective.undetermined(factor)
        separating, rank = np.zeros_like(collinear), len(factor.basis)
    else:
        design = objective.design()
        collinear, rank = objective.undetermined(design), len(design.basis)
        rest = objective.design(point.theta, np.clip(_FAINT * gap, _FAINTEST, _LEAST_FAINT))
        separating = objective.undetermined(rest) & ~collinear
        if len(rest.basis) < rank and not separating.any():  # then the same terms are both
            separating = collinear
    theta = point.theta + step
    loss = point.value + near * dot(point.gradient, step) / 2
    covariance = None
    if near or gap <= _TOO_FAR:
        roots = objective.as_terms(factor.basis)
        spread = roots
        if robust and len(roots):
            weights = (
                np.ones(objective.classes) if model.class_weights is None else model.class_weights
            )
            at = theta if near else point.theta
            spread = objective.score_covariance(at, factor.basis, weights) @ roots
        covariance = roots.T @ spread / model.class_totals.sum()
    return Estimate(
        objective.as_terms(theta[None])[0], loss, covariance, collinear, separating, rank
    )


def _newton(objective: Exact, point: Point) -> tuple[hessian.Factor, Array, bool]:
    factor = hessian.factor(objective, point.theta)
    step = -factor.solve(point.gradient)
    return factor, step, fleeing.reach(objective, step) <= _NEAR


def _solved_further(model: Model, problem: Problem, loss: float) -> Model:
    tol = np.clip(_AIM / (problem.rows.n * max(loss, _AIM)), _LEAST_TOL, 1e-9)
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return fit(problem, None, fit_intercept=model.fit_intercept, init=model, tol=tol)

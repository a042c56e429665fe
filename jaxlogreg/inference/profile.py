"""Firth's estimates, with intervals and p-values from the profile of the penalised likelihood.

A term's profile is the least F with that term held at a value. The root of twice its rise above the
minimum is nearly a standard normal variable, also where Wald's z is not.
"""

from itertools import islice
from math import inf, nan
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from jaxlogreg.fitting.firth import MOST_STEPS, Firth, Point
from jaxlogreg.fitting.model import Model
from jaxlogreg.inference.estimate import Estimate
from jaxlogreg.inference.summary import Profile
from jaxlogreg.inputs.problem import Problem

MOST_WORK = 10**9  # rows x terms^3: each term takes tens of steps, of rows x terms^2 each
MOST_TERMS = 100
_SETTLED = 1e-9  # the decrement at which F is known well enough
_ACCURACY, _TRIES = 1e-5, 60  # of an interval's end, in standard deviations


class _Term(NamedTuple):
    """One term, which is `row @ theta`."""

    firth: Firth
    best: Point
    row: np.ndarray
    alone: np.ndarray  # the direction that changes no other term

    def held_at(self, value: float, start: Point, *, widely: bool) -> tuple[Point, float, float]:
        """The profile's point, the root of twice its rise, and F's derivative by the term.

        Near separation F has several minima. `widely` also starts from where only this term has
        left the estimate, and from the smallest logits that have this value.
        """
        starts = [(start.theta, start.inverse @ self.row)]
        if widely:
            starts += [(self.best.theta, self.alone), (0 * start.theta, self.row)]
        thetas = (at + along * (value - self.row @ at) / (self.row @ along) for at, along in starts)
        points = (_minimum(self.firth, self.firth.at(theta), self.row) for theta in thetas)
        point = min(points, key=lambda each: each.value)
        if not point.value < inf:
            return start, inf, nan
        root = max(2 * (point.value - self.best.value), 0) ** 0.5
        return point, root, float(point.gradient @ self.row / (self.row @ self.row))

    def end(self, first: float, quantile: float) -> float:
        """By Newton's method within a bracket, from `first`, the distance to Wald's end."""
        centre, point = self.row @ self.best.theta, self.best
        times, inside, outside = 1.0, 0.0, inf
        for _ in range(_TRIES):
            point, root, derivative = self.held_at(centre + times * first, point, widely=False)
            if abs(root - quantile) <= _ACCURACY:
                point, root, derivative = self.held_at(centre + times * first, point, widely=True)
                if root >= quantile - 2 * _ACCURACY:
                    return float(centre + times * first)
                outside = inf
            inside, outside = (times, outside) if root < quantile else (inside, times)
            times += (quantile - root) * root / np.float64(derivative * first)
            if not inside < times < min(outside, 4 * inside or inf):
                times = min((inside + outside) / 2, 4 * inside or inf)
        return nan

    def p_value(self) -> float:
        """By the likelihood ratio. If 0 is too far for one move, it is approached by halves."""
        point, share = self.best, 1.0
        for _ in range(_TRIES):
            point, root, _ = self.held_at(
                (1 - share) * (self.row @ point.theta), point, widely=True
            )
            if root < inf and share == 1:
                return float(2 * ndtr(-root))
            share = 1.0 if root < inf else share / 2
        return nan


def firth_estimate(model: Model, problem: Problem, level: float) -> tuple[Estimate, Profile | None]:
    """The covariance is the inverse of the information. A large problem gets no profile."""
    firth = Firth(problem, fit_intercept=model.fit_intercept)
    best = _minimum(firth, firth.at(firth.theta_of(model.params)))
    covariance, free = firth.terms @ best.inverse @ firth.terms.T, firth.terms.any(1)
    aliased, rank = np.append(~free[:-1], False), len(best.theta)
    terms, loss = firth.terms @ best.theta, best.loss / firth.total_weight
    found = Estimate(terms, loss, covariance, aliased, np.zeros_like(free), rank)
    if rank > MOST_TERMS or problem.rows.n * rank**3 > MOST_WORK:
        return found, None
    figures, quantile = np.full((3, len(free)), nan), -ndtri((1 - level) / 2)
    for j, alone in zip(np.flatnonzero(free), np.linalg.inv(firth.terms[free]).T, strict=True):
        term, margin = _Term(firth, best, firth.terms[j], alone), quantile * covariance[j, j] ** 0.5
        figures[:, j] = term.end(-margin, quantile), term.end(margin, quantile), term.p_value()
    return found, Profile(*figures)


def _minimum(firth: Firth, start: Point, held: np.ndarray | None = None) -> Point:
    """Its value is infinite if it was not reached."""
    for point, decrement in islice(firth.descend(start, held), MOST_STEPS):
        if decrement <= _SETTLED:
            return point
    return start._replace(value=inf)

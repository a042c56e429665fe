"""One outside objective, in float64, that scores every contender; and its minimum."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import logsumexp, softmax

from bench.problems import Problem

_BLOCK = 20_000
_DIRECT = 1_500  # parameters up to which Newton's system is solved exactly


def as_theta(coef: Any, intercept: Any) -> np.ndarray:
    """One row per logit: the coefficients, then the intercept."""
    return np.column_stack([np.atleast_2d(coef), np.ravel(intercept)]).astype(np.float64)


def objective(problem: Problem, theta: np.ndarray) -> float:
    total, coef = 0.0, theta[:, :-1]
    for X, y in _rows(problem):
        z = X @ coef.T + theta[:, -1]
        if len(theta) == 1:
            total += np.logaddexp(0, (1 - 2 * y) * z[:, 0]).sum()
        else:
            total += logsumexp(z - z[np.arange(len(y)), y][:, None], axis=1).sum()
    return total / len(problem.y) + problem.l2 * np.sum(coef**2) + problem.l1 * np.abs(coef).sum()


def minimum(problem: Problem, theta: np.ndarray) -> float:
    """Newton's method from theta until F stops falling; with L1, within an orthant at each step."""
    value = objective(problem, theta)
    for _ in range(30):
        slope, orthant = _slope(problem, theta)
        free = (orthant != 0) | (not problem.l1)
        free[:, -1] = True
        step, length = _newton_step(problem, theta, slope, free), 1.0
        while length > 1e-4:
            trial = theta + length * step
            trial[trial * orthant < 0] = 0
            if (new := objective(problem, trial)) <= value:
                break
            length /= 4
        if value - new <= 1e-9 * value:
            return min(value, new)
        theta, value = trial, new
    return value


def _rows(problem: Problem) -> Iterator[tuple[Any, np.ndarray]]:
    if scipy.sparse.issparse(problem.X):
        yield problem.X, problem.y
        return
    for start in range(0, len(problem.y), _BLOCK):
        yield problem.X[start : start + _BLOCK], problem.y[start : start + _BLOCK]


def _blocks(problem: Problem, theta: np.ndarray) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """Rows with a column of ones, their labels, and every class's logit."""
    for X, y in _rows(problem):
        ones = np.ones((len(y), 1))
        X = (
            scipy.sparse.hstack([X, ones], "csr")
            if scipy.sparse.issparse(X)
            else np.hstack([X, ones])
        )
        z = X @ theta.T
        yield X, y, np.hstack([0 * ones, z]) if len(theta) == 1 else z


def _slope(problem: Problem, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least subgradient, and the sign that each coefficient has or is about to take."""
    slope = _ridge(problem, theta) * theta
    for X, y, z in _blocks(problem, theta):
        residual = softmax(z, axis=1)
        residual[np.arange(len(y)), y] -= 1
        slope += (X.T @ residual[:, -len(theta) :]).T / len(problem.y)
    orthant = np.where(theta != 0, np.sign(theta), -np.sign(slope) * (np.abs(slope) > problem.l1))
    orthant[:, -1] = 0
    return slope + problem.l1 * orthant, orthant * bool(problem.l1)


def _ridge(problem: Problem, theta: np.ndarray) -> np.ndarray:
    return np.broadcast_to(np.append(np.full(theta.shape[1] - 1, 2 * problem.l2), 0), theta.shape)


def _newton_step(
    problem: Problem, theta: np.ndarray, slope: np.ndarray, free: np.ndarray
) -> np.ndarray:
    k, n = len(theta), len(problem.y)
    parts = [(X, softmax(z, axis=1)[:, -k:]) for X, _, z in _blocks(problem, theta)]
    diagonal = _ridge(problem, theta) + sum(((X * X).T @ (p * (1 - p))).T for X, p in parts) / n
    scale, step = 1 / np.sqrt(diagonal[free] + 1e-300), np.zeros_like(theta)

    def times(v: np.ndarray) -> np.ndarray:
        step[free] = v * scale
        product = _ridge(problem, theta) * step
        for X, p in parts:
            push = p * (X @ step.T)
            product += (X.T @ (push - p * push.sum(1, keepdims=True))).T / n
        return product[free] * scale

    if theta.size <= _DIRECT and not scipy.sparse.issparse(problem.X):
        blocks = [
            [sum((X.T * (p[:, a] * ((a == b) - p[:, b]))) @ X for X, p in parts) for b in range(k)]
            for a in range(k)
        ]
        matrix = (np.block(blocks) / n + np.diag(_ridge(problem, theta).ravel()))[
            np.ix_(free.ravel(), free.ravel())
        ]
        solved = np.linalg.lstsq(
            matrix * scale * scale[:, None], -slope[free] * scale, rcond=1e-14
        )[0]
    else:
        solved = cg(
            LinearOperator((len(scale),) * 2, times, dtype=float),
            -slope[free] * scale,
            rtol=1e-2,
            maxiter=40,
        )[0]
    step[free] = solved * scale
    return step

"""Seeded random problems, each fitted at default settings and judged by outside code.

python -m tests.campaign FIRST_SEED COUNT
"""

import sys
import warnings
from collections import Counter

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from bench import reference
from bench.problems import Problem
from jaxlogreg import FitWarning, fit
from tests import awkward, oracle

_ORACLE_ERROR = 1e-11  # the rounding of its own objective, on the worst of these problems
_ORACLE_PARAMETERS = 600  # with more, its solving from scratch takes minutes


def problem(seed, largest=40_000):
    """Most are `awkward`, some with K classes, L1, a polynomial or a tiny class; 1 in 25 is wide.

    One in 100 has up to 12 times as many rows, and one in 250 has up to 3,000 parameters.
    """
    if seed % 25 == 0:
        return wide(seed, 3_000 if seed % 250 == 0 and largest >= 40_000 else 900)
    rng, classes = np.random.default_rng([seed, 1]), 2 if seed % 5 else 3 + seed % 3
    largest = int(largest * (12.5 if seed % 100 == 2 else 1)) // (classes - 1)
    X, y, options, faults = awkward.problem(seed, largest=largest, classes=classes)
    if rng.random() < 0.08:
        t = rng.uniform(1, 2, len(y)) if rng.random() < 0.5 else rng.integers(1990, 2025, len(y))
        X = np.c_[X, (t[:, None] ** np.arange(1.0, rng.integers(3, 6))).astype(X.dtype)]
        faults.append("polynomial")
    if rng.random() < 0.06 and "offset" not in options:
        y[rng.choice(np.arange(2 * classes, len(y)), rng.integers(1, 5), replace=False)] = classes
        faults.append("tiny class")
    if rng.random() < 0.25 and set(options) == {"l2"}:
        options["l1"] = 10 ** rng.uniform(-5, -1.5)
        faults.append("l1")
    elif not options["l2"] and rng.random() < 0.5:
        options["l2"] = None
    return sp.csr_array(X) if seed % 7 == 0 else X, y, options, faults


def wide(seed, most):
    """Word counts, even sparse columns or dense ones, with a weak or strong penalty or none."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(["words", "even", "correlated", "independent"], p=[0.35, 0.15, 0.3, 0.2])
    classes = rng.choice([2, 3], p=[0.8, 0.2])
    n, d = int(rng.choice([400, 2_500, 5_000]) * rng.uniform(0.3, 1)), rng.integers(620, most)
    d //= 1 if classes == 2 else classes
    X = rng.standard_normal((n, d))
    if kind == "words":
        X = rng.poisson(rng.lognormal(0, 1.2, (n, 1)) * 3 / np.arange(1, d + 1))
    elif kind == "even":
        X *= rng.random((n, d)) < 0.02
    elif kind == "correlated":
        X += rng.standard_normal((n, 5)) @ rng.normal(0, 2, (5, d))
    X = X.astype(rng.choice([np.float32, np.float64]))
    y = oracle.draw_labels(X / (X.std(0) + 0.1), classes, rng, 4)
    y[:classes] = np.arange(classes)
    options = {"l2": 10 ** rng.uniform(-7, -1)}
    if rng.random() < 0.3:
        options = {"l1": 10 ** rng.uniform(-3.5, -2)}
    elif kind == "independent" and n > 3_000:
        options = {"l2": 0.0}
    elif rng.random() < 0.2:
        X[rng.integers(n), 0] = 10 ** rng.uniform(3, 9)
    return sp.csr_array(X) if kind in ("words", "even") else X, y, options, [kind]


def verdict(X, y, options):
    """The status, or a phrase in capitals if it or the gap is untrue; and the model."""
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        model = fit(X, y, **options)
    X = X.toarray() if sp.issparse(X) else X
    free = not (options.get("l2") or options.get("l1"))
    separable = free and (
        classifies_all(model, X, y) or is_separable(X, y, options.get("fit_intercept", True))
    )
    if (model.status == "separated") != separable and model.status in ("converged", "separated"):
        return f"FALSELY {model.status.upper()}", model
    options = options | {"l2": model.l2 + model.ridge}
    if not model.gap < np.inf:
        return model.status + " without a proof" * np.any(model.ridge).item(), model
    if "l1" in options or model.coef.size > _ORACLE_PARAMETERS:  # Newton's method, from the model
        centre = np.median(X, 0).astype(float)
        theta = reference.as_theta(model.coef, model.intercept + model.coef @ centre)
        best = reference.minimum(Problem(X - centre, y, options["l2"], model.l1), theta)
    else:
        best = oracle.objective(oracle.optimum(X, y, **options)[1], X, y, **options)
    gap = oracle.objective(model.params, X, y, **options) / best - 1
    if gap > model.gap + _ORACLE_ERROR or (model.status == "converged" and model.gap > 1e-7):
        return f"A GAP OF {gap:.1e}, ABOVE {model.gap:.1e}", model
    return model.status, model


def classifies_all(model, X, y):
    """Whether the model's own coefficients show separation, which spares a large program."""
    z = X.astype(np.float64) @ np.atleast_2d(model.coef).T + model.intercept
    z = np.c_[np.zeros(len(z)), z] if z.shape[1] == 1 else z
    return bool(((z[np.arange(len(y)), y][:, None] > z + 0.1).sum(1) == z.shape[1] - 1).all())


def is_separable(X, y, fit_intercept):
    """Whether some direction lowers no margin and raises one, by linear programming.

    Rows join the program as they are violated, and a direction counts if it holds on all.
    """
    X, classes = X.astype(np.float64), y.max() + 1
    X = np.c_[X - np.median(X, 0), np.ones(len(X))] if fit_intercept else X
    X = X / np.array([np.median(np.abs(x[x != 0])) if x.any() else 1 for x in X.T])
    X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-300)
    _, sizes, axes = np.linalg.svd(np.linalg.qr(X, mode="r"), full_matrices=False)
    real = sizes > 1e-13 * sizes[0]
    X = X @ (axes[real].T / sizes[real])
    X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-300)
    signs = [np.eye(classes)[y] - np.eye(classes)[(y + k) % classes] for k in range(1, classes)]
    margins = np.vstack([np.hstack([X * s[:, None] for s in sign.T[1:]]) for sign in signs])
    total, held = margins.sum(0), np.arange(0, len(margins), max(len(margins) // 500, 1))
    while True:
        found = linprog(-total, -margins[held], np.zeros(len(held)), bounds=(-1, 1))
        if found.status or -found.fun < 1e-7:
            return False
        moved = margins @ found.x
        violated = np.setdiff1d(np.flatnonzero(moved < -1e-9), held)
        if not len(violated):
            return bool(moved.max() > 1e3 * max(-moved.min(), 1e-10))
        held = np.append(held, violated[np.argsort(moved[violated])[:500]])


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    counts = Counter()
    for seed in range(first, first + count):
        X, y, options, faults = problem(seed)
        found, model = verdict(X, y, options)
        counts[found] += 1
        if found not in ("converged", "separated"):
            print(seed, X.shape, found, f"after {model.passes} passes:", *faults, flush=True)
    print(dict(counts))

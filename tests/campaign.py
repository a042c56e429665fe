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


def problem(seed, largest=40_000):
    """One in 25 has too many parameters for a full Hessian; of the rest, one in 5 has K classes."""
    if seed % 25 == 0:
        return wide(seed)
    classes = 2 if seed % 5 else 3 + seed % 3
    X, y, options, faults = awkward.problem(seed, largest=largest // (classes - 1), classes=classes)
    return sp.csr_array(X) if seed % 7 == 0 else X, y, options, faults


def wide(seed):
    """Word counts, even sparse columns or dense ones, with a weak or strong penalty or none."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(["words", "even", "correlated", "independent"], p=[0.35, 0.15, 0.3, 0.2])
    classes = rng.choice([2, 3], p=[0.8, 0.2])
    n, d = int(rng.choice([400, 2_500, 5_000]) * rng.uniform(0.3, 1)), rng.integers(620, 900)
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
    """The status, or a phrase in capitals if it is untrue; and the model."""
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        model = fit(X, y, **options)
    X = X.toarray() if sp.issparse(X) else X
    if model.status == "separated":
        true = not options["l2"] and is_separable(X, y, options.get("fit_intercept", True))
        return "separated" if true else "FALSELY SEPARATED", model
    if "l1" in options:
        theta = reference.as_theta(*model.params)
        best = reference.minimum(Problem(X, y, 0.0, options["l1"]), theta)
    else:
        best = oracle.optimum(X, y, **options)[0]
    false = oracle.objective(model.params, X, y, **options) > best * (1 + 1e-7)
    return "FALSELY CONVERGED" if false and model.status == "converged" else model.status, model


def is_separable(X, y, fit_intercept):
    """By linear programming: whether some direction lowers no margin and raises one."""
    X, classes = X.astype(np.float64), y.max() + 1
    X = np.c_[X - np.median(X, 0), np.ones(len(X))] if fit_intercept else X
    X = X / np.array([np.median(np.abs(x[x != 0])) if x.any() else 1 for x in X.T])
    X = sp.csr_array(X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-300))
    signs = [np.eye(classes)[y] - np.eye(classes)[(y + k) % classes] for k in range(1, classes)]
    margins = sp.vstack([sp.hstack([X * s[:, None] for s in sign.T[1:]]) for sign in signs])
    found = linprog(-margins.sum(0), -margins, np.zeros(margins.shape[0]), bounds=(-1, 1))
    return found.status == 0 and -found.fun > 1e-9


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

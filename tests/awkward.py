"""Seeded random problems with the faults that real data has, several at once."""

import numpy as np

from tests import oracle


def problem(seed, *, largest=60_000, classes=2):
    """X, y, options for `fit`, and the names of the faults drawn."""
    rng = np.random.default_rng(seed)
    n = int(np.exp(rng.uniform(np.log(60), np.log(largest)))) if seed % 2 else largest
    d = int(np.exp(rng.uniform(np.log(2), np.log(min(40, n / 8)))))
    faults = []

    def sometimes(name, chance=0.2):
        faults.extend([name] * (rng.random() < chance))
        return name in faults

    X = rng.standard_t(1.2, (n, d)) if sometimes("heavy tails") else rng.standard_normal((n, d))
    if sometimes("correlated", 0.4):
        axes = np.linalg.qr(rng.standard_normal((d, d)))[0]
        X = X * np.logspace(0, -rng.uniform(1, 5), d) @ axes
    if sometimes("categories", 0.35):
        levels = rng.integers(3, 15)
        shares = np.logspace(0, -rng.uniform(1, 4.5), levels)
        X = np.c_[
            X, np.eye(levels)[rng.choice(levels, n, p=shares / shares.sum())][:, rng.integers(2) :]
        ]
    y = oracle.draw_labels(X, classes, rng, 60 if sometimes("nearly separable", 0.15) else 2)
    if sometimes("rare class", 0.15):
        y[(y == 1) & (rng.random(n) > 10 ** -rng.uniform(1, 3.5))] = 0
    y[: 2 * classes] = np.arange(2 * classes) // 2
    if sometimes("outlier", 0.15):
        X[rng.integers(n, size=2), 0] = 10 ** rng.uniform(3, 9, 2) * rng.choice([-1, 1], 2)
    if sometimes("near twin", 0.1):
        X = np.c_[X, X[:, 1] + (rng.random(n) < 8 / n)]
    if sometimes("unscaled", 0.4):
        X = X * 10 ** rng.uniform(-5, 5, X.shape[1])
    if sometimes("large means", 0.25):
        X = X + np.abs(X).mean(0) * 10 ** rng.uniform(0, 3, X.shape[1])
    if sometimes("duplicate", 0.15):
        X = np.c_[X, 2 * X[:, 1], np.full(n, 3.0)]
    if sometimes("sorted"):
        order = np.argsort(y if seed % 3 else X[:, -1], kind="stable")
        X, y = X[order], y[order]
    X = X.astype(np.float32 if sometimes("float32", 0.5) else np.float64)
    X = np.asfortranarray(X) if sometimes("column-major") else X
    options = {"l2": 10 ** rng.uniform(-10, 0) if sometimes("penalty", 0.55) else 0.0}
    if sometimes("weights"):
        options["sample_weight"] = rng.lognormal(0, rng.uniform(0.5, 3), n)
    if sometimes("offset", 0.1):
        options["offset"] = rng.normal(0, 2, n if classes == 2 else (n, classes))
    if sometimes("no intercept", 0.1):
        options["fit_intercept"] = False
    return X, y, options, faults

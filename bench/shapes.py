"""Problems of many shapes and faults, from seeds of their own, to find where the fit is weakest."""

from functools import partial
from typing import Any

import numpy as np

from bench.problems import Maker, Problem, correlating, with_c


def _made(
    n: int,
    d: int,
    folders: Any,
    *,
    kind: str = "",
    classes: int = 2,
    strength: float = 2.0,
    C: float = 1.0,
) -> Problem:
    rng = np.random.default_rng([n, d, 2027])
    X = rng.standard_t(1.5, (n, d)) if kind == "heavy tails" else rng.standard_normal((n, d))
    if kind == "correlated":
        X = X @ correlating(d, rng)
    if kind == "categories":
        shares = np.geomspace(1, 1e-4, d - 10)
        X[:, 10:] = np.arange(d - 10) == rng.choice(d - 10, n, p=shares / shares.sum())[:, None]
    logits = X @ rng.standard_normal((d, classes))
    logits *= strength / np.median(np.abs(logits[:, 0] - logits[:, 1])) / 1.5
    logits[:, 1] -= 11.2 * (kind == "rare")
    y = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    if kind == "sorted":
        order = np.lexsort((X[:, 0], y))
        X, y = X[order], y[order]
    return with_c(np.asfortranarray(X) if kind == "column-major" else X, y, C)


SHAPES: dict[str, Maker] = {
    "100x2": partial(_made, 100, 2),
    "500x8-3-classes": partial(_made, 500, 8, classes=3),
    "3kx15": partial(_made, 3_000, 15),
    "30kx30": partial(_made, 30_000, 30),
    "10Mx2": partial(_made, 10_000_000, 2),
    "5kx400": partial(_made, 5_000, 400),
    "3kx5000": partial(_made, 3_000, 5_000),
    "30kx2000": partial(_made, 30_000, 2_000),
    "50kx40-5-classes": partial(_made, 50_000, 40, classes=5),
    "300kx30-heavy-tails": partial(_made, 300_000, 30, kind="heavy tails"),
    "2Mx20-1-in-10000": partial(_made, 2_000_000, 20, kind="rare"),
    "200kx50-nearly-separable": partial(_made, 200_000, 50, strength=300),
    "300kx120-rare-categories": partial(_made, 300_000, 120, kind="categories"),
    "1Mx20-sorted": partial(_made, 1_000_000, 20, kind="sorted"),
    "500kx60-column-major": partial(_made, 500_000, 60, kind="column-major"),
    "100kx200-weak-penalty": partial(_made, 100_000, 200, kind="correlated", C=1e4),
    "100kx200-strong-penalty": partial(_made, 100_000, 200, kind="correlated", C=1e-5),
}

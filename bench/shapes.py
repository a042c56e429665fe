"""Problems of many shapes and faults, from seeds of their own, to find where the fit is weakest."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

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
    l1: float = 0.0,
) -> Problem:
    rng = np.random.default_rng([n, d, 2027])
    X = rng.standard_t(1.5, (n, d)) if kind == "heavy tails" else rng.standard_normal((n, d))
    if kind == "correlated":
        X = X @ correlating(d, rng)
    if kind == "categories":
        shares = np.geomspace(1, 1e-4, d - 10)
        X[:, 10:] = np.arange(d - 10) == rng.choice(d - 10, n, p=shares / shares.sum())[:, None]
    if kind == "sparse":
        X = scipy.sparse.csr_array(X * (rng.random((n, d)) < 20 / d))
    logits = X @ rng.standard_normal((d, classes))
    logits *= strength / np.median(np.abs(logits[:, 0] - logits[:, 1])) / 1.5
    logits[:, 1] -= 11.2 * (kind == "rare")
    y = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    if kind == "sorted":
        order = np.lexsort((X[:, 0], y))
        X, y = X[order], y[order]
    problem = with_c(np.asfortranarray(X) if kind == "column-major" else X, y, C)
    return problem._replace(l2=0.0, l1=l1) if l1 else problem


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
    "2kx25-correlated-no-penalty": partial(_made, 2_000, 25, kind="correlated", C=np.inf),
    "400kx80-correlated-no-penalty": partial(_made, 400_000, 80, kind="correlated", C=np.inf),
    "25kx900-no-penalty": partial(_made, 25_000, 900, C=np.inf),
    "300x4000-correlated": partial(_made, 300, 4_000, kind="correlated"),
    "800x800-correlated-8-classes": partial(_made, 800, 800, kind="correlated", classes=8),
    "1500x400-sparse": partial(_made, 1_500, 400, kind="sparse"),
    "40kx2500-sparse": partial(_made, 40_000, 2_500, kind="sparse"),
    "600x12-l1": partial(_made, 600, 12, l1=5e-3),
    "4kx800-correlated-l1": partial(_made, 4_000, 800, kind="correlated", l1=1e-3),
}

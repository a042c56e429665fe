"""Our own solvers on one problem: the gap against passes and seconds."""

import warnings
from typing import Any

import numpy as np
import optax

from bench import reference
from bench.problems import generated
from jaxlogreg import fit

_GAPS = (1e-2, 1e-3, 1e-5, 1e-7)
_SOLVERS: dict[str, dict[str, Any]] = {
    "auto": {},
    "gd": {"solver": "gd", "max_iter": 400},
    "gd, rate 0.2": {"solver": "gd", "learning_rate": 0.2, "max_iter": 400},
    **{
        f"sgd, batch {size}": {"solver": "sgd", "batch_size": size, "max_iter": 10}
        for size in (32, 256, 4096)
    },
    "optax.adam(0.05)": {"solver": optax.adam(0.05), "max_iter": 400},
    "optax.adam(1e-3), batch 1024": {
        "solver": optax.adam(1e-3),
        "batch_size": 1024,
        "max_iter": 10,
    },
    "optax.lbfgs": {"solver": optax.lbfgs(), "max_iter": 400},
}


def main(argv: list[str]) -> None:
    problem = generated(1_000_000, 100, correlated=True)
    print(
        "\n1,000,000 x 100, correlated, float32: passes / seconds until each gap is first reached"
    )
    print(f"  {'':30}", *(f"{gap:>12.0e}" for gap in _GAPS), f"{'final gap':>10}")
    best = None
    for name, options in _SOLVERS.items():
        seen: list[Any] = []
        with warnings.catch_warnings(action="ignore"):
            fit(problem.X, problem.y, l2=problem.l2, tol=_GAPS[-1], callback=seen.append, **options)
        thetas = [reference.as_theta(*iterate.params) for iterate in seen]
        best = best or reference.minimum(problem, thetas[-1])
        # The history gives F's changes, and the outside objective its level.
        final = reference.objective(problem, thetas[-1])
        gaps = (
            np.array([each.objective for each in seen]) - seen[-1].objective + final - best
        ) / best
        firsts = (seen[np.argmax(gaps <= gap)] if gaps.min() <= gap else None for gap in _GAPS)
        cells = (f"{f'{at.passes} / {at.seconds:.2f}' if at else '-':>12}" for at in firsts)
        print(f"  {name:30}", *cells, f"{gaps[-1]:10.0e}", flush=True)

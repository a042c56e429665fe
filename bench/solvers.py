"""Our own solvers on one problem: the gap against passes and seconds."""

import numpy as np
import optax

from bench import reference
from bench.problems import generated
from jaxlogreg import compare

_GAPS = (1e-2, 1e-3, 1e-5, 1e-7)
_BATCHES = {f"sgd, batch {size}": size for size in (32, 256, 4096)}
_ADAM = "optax.adam(1e-3), batch 1024"
_SOLVERS = {  # one run each, so that no two share their seconds
    "auto": "auto",
    "gd": "gd",
    "gd, rate 0.2": "gd",
    **dict.fromkeys(_BATCHES, "sgd"),
    "optax.adam(0.05)": optax.adam(0.05),
    _ADAM: optax.adam(1e-3),
    "optax.lbfgs": optax.lbfgs(),
}


def main(argv: list[str]) -> None:
    problem, batches = generated(1_000_000, 100, correlated=True), _BATCHES | {_ADAM: 1024}
    print(
        "\n1,000,000 x 100, correlated, float32: passes / seconds until each gap is first reached"
    )
    print(f"  {'':30}", *(f"{gap:>12.0e}" for gap in _GAPS), f"{'final gap':>10}")
    comparison = compare(
        problem.X,
        problem.y,
        _SOLVERS,
        l2=problem.l2,
        learning_rates={"gd, rate 0.2": 0.2},
        batch_size=batches,
        max_iter={name: 10 if name in batches else 400 for name in _SOLVERS if name != "auto"},
    )
    best = reference.minimum(problem, reference.as_theta(*comparison.runs[0].params))
    for run in comparison.runs:
        # The run gives F's changes, and the outside objective its level.
        final = reference.objective(problem, reference.as_theta(*run.params))
        gaps = (run.objective - run.objective[-1] + final - best) / best
        firsts = (np.flatnonzero(gaps <= gap)[:1] for gap in _GAPS)
        cells = ("".join(f"{run.epochs[j]:g} / {run.seconds[j]:.2f}" for j in at) for at in firsts)
        print(f"  {run.solver:30}", *(f"{cell or '-':>12}" for cell in cells), f"{gaps[-1]:10.0e}")

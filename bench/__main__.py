"""The benchmarks. Run them while nothing else does."""

import argparse
import json
from importlib import import_module
from pathlib import Path

from bench.contenders import CONTENDERS
from bench.measure import machine

_RACES = {  # each suite's module, and its problems there
    "dense": ("problems", "DENSE"),
    "classes": ("problems", "CLASSES"),
    "sparse": ("problems", "SPARSE"),
    "l1": ("problems", "L1"),
    "shapes": ("shapes", "SHAPES"),
}
_OTHERS = {
    "details": "small data, new shapes, one pass, an SGD epoch, and memory",
    "solvers": "GD, SGD, Adam, L-BFGS and the default: gap against passes and seconds",
    "checker": "the gradient checker's verdicts on planted errors",
    "gpu": "the pass, the fit and SGD against their peers on a card; without one, at a tiny size",
    "cards": "how often a pass reads X on five cards, from programs compiled without one",
    "interfaces": "the pure functions, frames, the estimator, prediction, and ten times the rows",
    "stream": "data larger than memory",
    "model": "cross-validation, summaries and prediction",
    "solve": "solve against optax and optimistix: one fit, bootstraps, a hypergradient",
    "many": "fit_many, and linear probes, against loops of scikit-learn",
    "frames": "from a frame with categories to the coefficients, against glum",
    "research": "a sweep of Adam and a clipped gradient, beside hand-written JAX",
    "paths": "lasso paths and their cross-validation, against glmnet",
    "startup": "the import and a first small fit, against scikit-learn's",
    "cli": "the command line, as whole processes",
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        metavar="SUITE",
        help=f"{', '.join(_RACES)}: the default fit against its peers; "
        + "; ".join(f"{name}: {text}" for name, text in _OTHERS.items())
        + " (default: dense details)",
    )
    parser.add_argument(
        "--data",
        type=Path,
        action="append",
        default=[],
        help="a folder to search for real data; may be repeated",
    )
    parser.add_argument(
        "--only", help="run only the races, or cases of gpu and paths, whose name contains this"
    )
    parser.add_argument("--limit", type=float, default=60, help="seconds that a peer may take")
    parser.add_argument(
        "--json", type=Path, help="write the results of the races, paths, startup or cards here"
    )
    parser.add_argument(
        "--rematch", type=Path, help="race only the fastest peers in this file of earlier results"
    )
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        choices=CONTENDERS,
        metavar="NAME",
        help="race only this peer, or with --rematch this one too; may be repeated",
    )
    parser.add_argument(
        "--cache", type=Path, help="a folder that keeps minima and the peers' gaps between runs"
    )
    options = parser.parse_args()
    if unknown := set(options.suites) - {*_RACES, *_OTHERS}:
        parser.error(f"no such suite: {', '.join(unknown)}")
    if options.json and "cards" in options.suites and len(options.suites) > 1:
        parser.error("cards writes a file of its own kind, so with --json it must run alone")

    print(machine())
    results = {}
    data = [f"--data={folder}" for folder in options.data]
    passed_on = {
        "gpu": [options.only] if options.only else [],
        "cards": ["--json", str(options.json)] if options.json else [],
        "frames": [*data, f"--limit={options.limit}"],
        "cli": data,
        "paths": [f"--only={options.only or ''}", f"--limit={options.limit}"]
        + ([f"--cache={options.cache}"] if options.cache else []),
    }
    for suite in options.suites or ["dense", "details"]:
        if suite in _OTHERS:
            found = import_module(f"bench.{suite}").main(passed_on.get(suite, []))
            results |= found if isinstance(found, dict) else {}
            continue
        module, table = _RACES[suite]
        problems = getattr(import_module(f"bench.{module}"), table)
        chosen = {name: make for name, make in problems.items() if (options.only or "") in name}
        earlier = options.rematch and json.loads(options.rematch.read_text())["results"]
        results |= import_module("bench.race").run(
            chosen, options.data, options.limit, earlier, options.peer, options.cache
        )
    if options.json and "cards" not in options.suites:
        options.json.write_text(json.dumps({"machine": machine(), "results": results}, indent=1))


if __name__ == "__main__":
    main()

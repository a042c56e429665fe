"""The benchmarks. Run them while nothing else does."""

import argparse
import json
from importlib import import_module
from pathlib import Path

from bench import problems, race, shapes
from bench.measure import machine

_RACES = {
    "dense": problems.DENSE,
    "classes": problems.CLASSES,
    "sparse": problems.SPARSE,
    "l1": problems.L1,
    "shapes": shapes.SHAPES,
}
_OTHERS = {
    "details": "small data, new shapes, one pass, an SGD epoch, and memory",
    "solvers": "GD, SGD, Adam, L-BFGS and the default: gap against passes and seconds",
    "checker": "the gradient checker's verdicts on planted errors",
    "gpu": "the pass, the fit and SGD against their peers on a card; without one, at a tiny size",
    "interfaces": "the pure functions, frames, the estimator, prediction, and ten times the rows",
    "stream": "data larger than memory",
    "model": "cross-validation, summaries and prediction",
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
        "--only", help="run only the races, or cases of gpu, whose name contains this"
    )
    parser.add_argument("--limit", type=float, default=60, help="seconds that a peer may take")
    parser.add_argument("--json", type=Path, help="write the races' results here")
    options = parser.parse_args()
    if unknown := set(options.suites) - {*_RACES, *_OTHERS}:
        parser.error(f"no such suite: {', '.join(unknown)}")

    print(machine())
    results = {}
    passed_on = {
        "gpu": [options.only] if options.only else [],
        "cli": [word for folder in options.data for word in ("--data", str(folder))],
    }
    for suite in options.suites or ["dense", "details"]:
        if suite in _OTHERS:
            import_module(f"bench.{suite}").main(passed_on.get(suite, []))
            continue
        chosen = {
            name: make for name, make in _RACES[suite].items() if (options.only or "") in name
        }
        results |= race.run(chosen, options.data, options.limit)
    if options.json:
        options.json.write_text(json.dumps({"machine": machine(), "results": results}, indent=1))


if __name__ == "__main__":
    main()

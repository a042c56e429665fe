"""Lasso paths and their cross-validation, against glmnet on the same penalties and folds.

A path's gap is the worst of its penalties' gaps. glmnet gets the loosest tolerance that brings the
path on all rows within 1e-6, and fits the folds with that too, on all cores.
"""

import argparse
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from bench import race, reference
from bench.contenders import GLMNET_OPTIONS, OURS
from bench.measure import Fresh
from bench.problems import Problem, largest_l1

_SHAPES = {"200x10000": (200, 10_000), "2000x2000": (2_000, 2_000)}
_PENALTIES, _LEAST, _FOLDS = 50, 0.01, 5  # the least penalty is this share of the largest
Solve = Callable[[float | None], tuple[Any, Any, Any]]  # coefficients, intercepts, held-out losses


def main(argv: list[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser("python -m bench.paths", description=__doc__)
    parser.add_argument("--only", default="", help="run only the shapes whose name contains this")
    parser.add_argument("--tiny", action="store_true", help="a rehearsal, at a tiny size")
    parser.add_argument("--limit", type=float, default=60, help="seconds for a path of glmnet's")
    parser.add_argument("--cache", type=Path, help="a folder that keeps minima and gaps")
    options = parser.parse_args(argv)
    results = {}
    for name, shape in ({"60x30": (60, 30)} if options.tiny else _SHAPES).items():
        if options.only in name:
            found = _race(*_problem(*shape), options.limit, options.cache)
            results |= {f"{task}-{name}": each for task, each in found.items()}
    return results


def _problem(n: int, d: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Independent normal columns, of which twenty matter, and the penalties."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    logits = X[:, :20] @ rng.standard_normal(20)
    y = (rng.logistic(size=n) < 3 * logits / logits.std()).astype(np.int64)
    return X, y, largest_l1(X, y) * np.geomspace(1, _LEAST, _PENALTIES)


def _race(X: Any, y: Any, l1s: Any, limit: float, cache: Path | None) -> dict[str, Any]:
    from jaxlogreg import fit_path

    problems, results = [Problem(X, y, 0.0, l1) for l1 in l1s], {}
    folds = [
        (np.flatnonzero(~held), np.flatnonzero(held))
        for held in np.arange(len(y)) % _FOLDS == np.arange(_FOLDS)[:, None]
    ]
    print(f"\n{len(l1s)} penalties, {len(y):,} x {X.shape[1]:,}, {_FOLDS} folds")
    print(f"  {'':28} {'warm s':>8} {'first s':>8} {'gap':>8}  tol")
    with race.remembered(cache, (X, y, l1s)) as known:
        if "minima" not in known:
            tight = (reference.as_theta(*m.params) for m in fit_path(X, y, l1=l1s, tol=race.TIGHT))
            known["minima"] = [*map(reference.minimum, problems, tight)]

        def gap(coefs: Any, intercepts: Any) -> float:
            values = map(reference.objective, problems, map(reference.as_theta, coefs, intercepts))
            return max(np.divide([*values], known["minima"])) - 1

        sides: dict[str, Any] = {OURS: (_ours, None)}
        with race.excused("glmnet", limit), Fresh(_glmnet, X, y, l1s, []) as solve:
            tol, _ = race.loosest(solve, gap, known.setdefault("glmnet", {}), limit)
            sides["glmnet"] = _glmnet, tol

    for task, splits in (("path", []), ("cross-validation", folds)):
        found = {}
        for who, (setup, tol) in sides.items():
            found[who] = r = race.timed(Fresh(setup, X, y, l1s, splits), tol, gap)
            figures = f"{r.warm:8.3f} {r.first:8.3f} {r.gap:8.0e}"
            print(f"  {f'{task}, {who}':28} {figures}  {f'{tol:.0e}' if tol else 'default'}")
        ours, peer = found[OURS], found.get("glmnet")
        if ours.gap > race.OUR_GAP:
            print(f"  jaxlogreg MISSED a gap of {race.OUR_GAP}")
        if peer:
            print(f"  {peer.warm / ours.warm:.2f}x warm, {peer.first / ours.first:.2f}x first")
        if peer and splits:
            differ = np.abs(peer.count / ours.count - 1).max()  # a solve's third result
            print(f"  the held-out losses differ by at most {differ:.0e} of themselves")
        results[task] = {who: r._replace(count=0)._asdict() for who, r in found.items()}
    return results


def _ours(X: Any, y: Any, l1s: Any, folds: list[Any]) -> Solve:
    from jaxlogreg import cross_validate, fit_path

    def solve(_: float | None) -> tuple[Any, Any, Any]:
        path = cross_validate(X, y, l1=l1s, folds=folds) if folds else fit_path(X, y, l1=l1s)
        return [model.coef for model in path], [model.intercept for model in path], path.losses

    return solve


def _glmnet(X: Any, y: Any, l1s: Any, folds: list[Any]) -> Solve:
    """With a loop of our own, as its cross-validation takes no folds, and scores slowly."""
    from glmnet import LogitNet

    def solve(tol: float | None) -> tuple[Any, Any, Any]:
        def path(rows: Any) -> tuple[Any, Any]:
            model = LogitNet(lambda_path=l1s, tol=tol, **GLMNET_OPTIONS).fit(X[rows], y[rows])
            return model.coef_path_[0], model.intercept_path_[0]

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            (coefs, intercepts), *paths = pool.map(path, [slice(None), *(f[0] for f in folds)])
        losses = [
            np.logaddexp(0, (1 - 2 * y[held, None]) * (X[held] @ w + b)).mean(0)
            for (w, b), (_, held) in zip(paths, folds, strict=True)
        ]
        return coefs.T, intercepts, np.mean(losses, 0) if folds else None

    return solve


if __name__ == "__main__":
    main(sys.argv[1:])

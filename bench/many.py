"""Many fits in one call, against scikit-learn: `fit_many`, a linear probe, and small fits."""

import argparse
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

import jaxlogreg as jl
from bench import reference
from bench.measure import best_time, measure
from bench.problems import Problem, embeddings, generated
from bench.race import PEER_GAP, TOLERANCES

_CS = np.logspace(-4, 0, 9)
_EQUAL = 0.001  # accuracies that differ by no more count as equal
_TOLS = 1e-2, 1e-3, 1e-4, 1e-5, 1e-6  # tried in turn, until one reaches the accuracy


def main(argv: list[str]) -> None:
    parts = {"targets": _targets, "probe": _probe, "small": _small}
    parser = argparse.ArgumentParser("python -m bench many", description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--tiny", action="store_true", help="a rehearsal, at a tiny size")
    parser.add_argument(
        "--full", action="store_true", help="the probe at 50,000 rows, and the peer on all targets"
    )
    options = parser.parse_args(argv)
    for name, part in parts.items():
        if options.only in (None, name):
            part(options)


def _targets(options: argparse.Namespace) -> None:
    """Without --full, loops are timed on the first targets, and their times are scaled up."""
    n, d, count = (2_000, 8, 4) if options.tiny else (100_000, 256, 80)
    X, _, l2, _ = generated(n, d, correlated=True)
    rng, looped = np.random.default_rng(1), count if options.full else 4
    logits = X @ rng.standard_normal((d, count), np.float32)
    Y = rng.logistic(size=logits.shape) < 2 * logits / logits.std(0) - 0.5
    problems = [Problem(X, y.astype(np.int64), l2) for y in Y.T[:looped]]
    print(f"\n{count} targets, {n:,} x {d}, correlated, float32, C=1 (the target: a lead of 20x)")
    print(f"  loops and gaps are measured on {looped} targets, and the times scaled to {count}")
    print(f"  {'':46} {'seconds':>8} {'worst gap':>10}")
    ours = partial(jl.fit_many, X, Y, l2=l2)
    models, _, extra = measure(ours)
    thetas = [reference.as_theta(*model.params) for model in models[:looped]]
    minima = [*map(reference.minimum, problems, thetas)]

    def show(name: str, thetas: list[np.ndarray], seconds: float) -> float:
        gap = max(np.divide([*map(reference.objective, problems, thetas)], minima)) - 1
        print(f"  {name:46} {seconds:8.2f} {gap:10.1e}", flush=True)
        return gap

    def loop(name: str, fit: Callable[[Problem], Any]) -> tuple[float, float]:
        with warnings.catch_warnings(action="ignore"):
            params, taken, _ = measure(lambda: [*map(fit, problems)])
        taken *= count / looped
        return taken, show(name, [reference.as_theta(*each) for each in params], taken)

    seconds = min(measure(ours).seconds for _ in range(3))
    show(f"fit_many, {extra / 1e6:.0f} MB beside the data", thetas, seconds)
    loop("a loop of fit", lambda problem: jl.fit(X, problem.y, l2=l2).params)
    fastest = np.inf
    for solver in ("newton-cholesky", "lbfgs", "newton-cg"):
        for tol in TOLERANCES[2:]:  # from 1e-2
            peer = partial(_peer_params, solver=solver, tol=tol)
            taken, gap = loop(f"a loop of scikit-learn {solver}, {tol:.0e}", peer)
            fastest = min(fastest, taken) if gap <= PEER_GAP else fastest
            if taken >= fastest:
                break
    print(f"  against the fastest peer within a gap of {PEER_GAP}: {fastest / seconds:.1f}x")


def _peer_params(problem: Problem, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    peer = LogisticRegression(max_iter=10_000, **options).fit(problem.X, problem.y)
    return peer.coef_, peer.intercept_


def _probe(options: argparse.Namespace) -> None:
    n, d, classes = (500, 16, 5) if options.tiny else (50_000 if options.full else 10_000, 768, 100)
    X, y, *_ = embeddings(n + n // 5, d, classes)
    train, held_out = (X[:n], y[:n]), (X[n:], y[n:])
    print(f"\n{len(_CS)} penalties, {n:,} x {d}, {classes} classes (the target: 6x at 50,000 rows)")

    def ours(tol: float | None) -> float:
        given = {"l2": 1 / (2 * _CS * n), "validation": held_out, "tol": tol}
        return jl.fit_path(*train, scoring="accuracy", **given).scores.max()

    def theirs(tol: float) -> float:
        peer = LogisticRegression(warm_start=True, tol=tol, max_iter=10_000)
        return max(peer.set_params(C=C).fit(*train).score(*held_out) for C in _CS)

    _at_equal_accuracy(ours, theirs)


def _small(options: argparse.Namespace) -> None:
    n, d, count = (100, 16, 2) if options.tiny else (1_000, 768, 10)
    X, y, *_ = embeddings(6 * n, d, 2 * count if count > 2 else 5)
    Y = y[:, None] % (2 + np.arange(count)) == 0
    print(f"\n{count} targets, {n:,} x {d}, C=1 (the target: no slower)")

    def ours(tol: float | None) -> float:
        models = jl.fit_many(X[:n], Y[:n], l2=1 / (2 * n), tol=tol)
        return np.mean([model.predict(X[n:]) for model in models] == Y[n:].T)

    def theirs(tol: float) -> float:
        peer = LogisticRegression(tol=tol, max_iter=10_000)
        return np.mean([peer.fit(X[:n], each).predict(X[n:]) for each in Y[:n].T] == Y[n:].T)

    _at_equal_accuracy(ours, theirs)


def _at_equal_accuracy(ours: Callable[[Any], float], theirs: Callable[[float], float]) -> None:
    """Each side takes its loosest tolerance that reaches the accuracy of our default one."""
    print(f"  {'':46} {'seconds':>8} {'accuracy':>10}")

    def run(name: str, function: Callable[[Any], float], tol: Any) -> tuple[float, float]:
        with warnings.catch_warnings(action="ignore"):
            accuracy, seconds, _ = measure(partial(function, tol))
            seconds = best_time(partial(function, tol), 2) if seconds < 3 else seconds
        print(
            f"  {f'{name}, tol={tol or "default"}':46} {seconds:8.2f} {accuracy:10.4f}", flush=True
        )
        return accuracy, seconds

    goal, default = run("jaxlogreg", ours, None)
    loose, peer = (
        next(
            (taken for got, taken in map(partial(run, *side), _TOLS) if got >= goal - _EQUAL),
            np.nan,
        )
        for side in (("jaxlogreg", ours), ("scikit-learn lbfgs", theirs))
    )
    print(f"  at equal accuracy: {peer / loose:.1f}x; with our default tol: {peer / default:.1f}x")


if __name__ == "__main__":
    main(sys.argv[1:])

"""Cross-validation, fit with summary, and one-row prediction, each against its peer."""

import argparse
import sys
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn import linear_model
from sklearn.model_selection import StratifiedKFold

import jaxlogreg as jl
from bench import reference
from bench.measure import best_time, measure
from bench.problems import Problem, generated
from bench.race import PEER_GAP, TOLERANCES

_CS, _FOLDS = np.logspace(-4, 4, 10), 5  # scikit-learn's defaults


def main(argv: list[str]) -> None:
    parts = {"cv": _cross_validation, "summary": _summary, "predict": _prediction}
    parser = argparse.ArgumentParser("python -m bench.model", description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--scale", type=float, default=1, help="times the usual number of rows")
    parser.add_argument("--solvers", nargs="+", default=["newton-cholesky", "lbfgs"])
    options = parser.parse_args(argv)
    for name, part in parts.items():
        if options.only in (None, name):
            part(options)


def _cross_validation(options: argparse.Namespace) -> None:
    problem = generated(int(500_000 * options.scale), 100, correlated=True)
    X, y = problem.X, problem.y
    print(f"\n{len(_CS)} penalties x {_FOLDS} folds, {len(y):,} x 100, correlated, float32")
    print(f"  {'':42} {'seconds':>8} {'worst gap':>10} {'chosen C':>9}")
    worst_gap = _gap_of_folds(problem)

    def show(name: str, fitted: Any, seconds: float) -> float:
        gap = worst_gap(fitted.coefs_paths_[:, 0])
        print(f"  {name:42} {seconds:8.2f} {gap:10.1e} {fitted.C_:9.2g}", flush=True)
        return gap

    ours = partial(jl.LogisticRegressionCV(Cs=_CS, cv=_FOLDS).fit, X, y)
    show("jaxlogreg, first call", *measure(ours)[:2])
    show("jaxlogreg", ours(), seconds := best_time(ours, 3))
    own_grid = best_time(partial(jl.LogisticRegressionCV(cv=_FOLDS).fit, X, y), 2)
    print(f"  {'jaxlogreg, on its own grid':42} {own_grid:8.2f}")
    fastest = np.inf
    for solver in options.solvers:
        for tol in TOLERANCES[2:]:  # from 1e-2
            peer = linear_model.LogisticRegressionCV(
                Cs=_CS,
                l1_ratios=[0],
                cv=_FOLDS,
                scoring="neg_log_loss",
                solver=solver,
                tol=tol,
                max_iter=10_000,
                use_legacy_attributes=False,
            )
            with warnings.catch_warnings(action="ignore"):
                fitted, taken, _ = measure(partial(peer.fit, X, y))
            if show(f"scikit-learn {solver}, tol={tol:.0e}", fitted, taken) <= PEER_GAP:
                fastest = min(fastest, taken)
            if taken >= fastest:
                break
    print(f"  against the fastest peer within a gap of {PEER_GAP}: {fastest / seconds:.1f}x")


def _gap_of_folds(problem: Problem) -> Callable[[np.ndarray], float]:
    """A function from thetas, by fold and penalty, to the worst of their relative gaps.

    Each optimum is one exact Newton step, in float64, from a fit with `tol=1e-10`.
    """
    X, y = problem.X, problem.y
    trains = [train for train, _ in StratifiedKFold(_FOLDS).split(X, y)]
    tight = jl.LogisticRegressionCV(Cs=_CS, cv=_FOLDS, tol=1e-10).fit(X, y).coefs_paths_[:, 0, :, 0]

    def objectives(design: np.ndarray, labels: np.ndarray, thetas: np.ndarray) -> np.ndarray:
        losses = np.logaddexp(0, (1 - 2 * labels) * (thetas @ design.T)).mean(1)
        return losses + (thetas[:, :-1] ** 2).sum(1) / (2 * _CS * len(labels))

    def design_of(train: np.ndarray) -> np.ndarray:
        return np.column_stack([X[train], np.ones(len(train))])

    minima = []
    for train, thetas in zip(trains, tight, strict=True):
        design, labels, stepped = design_of(train), y[train], []
        for C, theta in zip(_CS, thetas, strict=True):
            p, ridge = expit(design @ theta), np.append(np.full(100, 1 / C), 0)
            scaled = design * np.sqrt(p * (1 - p))[:, None]
            slope = (p - labels) @ design + ridge * theta
            stepped.append(theta - np.linalg.solve(scaled.T @ scaled + np.diag(ridge), slope))
        minima.append(objectives(design, labels, np.array(stepped)))
    return lambda paths: max(
        float((objectives(design_of(train), y[train], thetas[:, 0]) / least - 1).max())
        for train, thetas, least in zip(trains, paths, minima, strict=True)
    )


def _summary(options: argparse.Namespace) -> None:
    try:
        from statsmodels.api import Logit
    except ImportError as error:
        print(f"\nfit and summary: skipped ({error})")
        return
    problem = generated(int(1_000_000 * options.scale), 100, correlated=True, dtype=np.float64)
    X, y = problem.X, problem.y
    design = np.column_stack([X, np.ones(len(y))])

    def ours(robust: bool = False) -> Any:
        summary = jl.fit(X, y).summary(X, y, robust=robust)
        return summary, str(summary)

    def theirs(**given: Any) -> Any:
        result = Logit(y, design, **given).fit(disp=0)
        return result, result.bse

    print(f"\nfit and standard errors, {len(y):,} x 100, correlated, float64")
    print(f"  {'jaxlogreg':42} {(seconds := best_time(ours, 3)):8.2f} s")
    print(f"  {'jaxlogreg, robust':42} {best_time(partial(ours, True), 2):8.2f} s")
    for name, given in (("", {}), (", check_rank=False", {"check_rank": False})):
        runs = [measure(partial(theirs, **given)) for _ in range(2)]
        taken = min(run.seconds for run in runs)
        print(
            f"  {'statsmodels Logit' + name:42} {taken:8.2f} s {taken / seconds:6.1f}x", flush=True
        )
    (result, errors), summary = runs[0].result, ours()[0]
    coef, std_err = (reference.as_theta(*each)[0] for each in (summary.coef, summary.std_err))
    print(
        f"  coefficients differ by {np.abs((coef - result.params) / errors).max():.0e} standard "
        f"errors, and standard errors by {np.abs(std_err / errors - 1).max():.0e}, at most"
    )


def _prediction(_: argparse.Namespace) -> None:
    import pandas as pd

    X, y, *_ = generated(10_000, 100, dtype=np.float64)
    print(
        f"\none row of 100 columns, microseconds\n  {'':42} {'Model':>8} {'ours':>8} {'theirs':>8}"
    )
    for kind, table in (("array", X), ("frame", pd.DataFrame(X).add_prefix("x"))):
        estimator = jl.LogisticRegression(C=1).fit(table, y)
        fitted = estimator.model_, estimator, linear_model.LogisticRegression().fit(table, y)
        for method in ("predict", "predict_proba"):
            calls = (partial(getattr(each, method), table[:1]) for each in fitted)
            times = (1e6 * min(timeit.repeat(call, number=200, repeat=5)) / 200 for call in calls)
            print(f"  {f'{method}, {kind}':42}", *(f"{each:8.0f}" for each in times))


if __name__ == "__main__":
    main(sys.argv[1:])

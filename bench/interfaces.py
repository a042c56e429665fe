"""The ways in that the races leave out, each beside the usual way to do the same."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.sparse import random_array
from sklearn.linear_model import LogisticRegression

import jaxlogreg as jl
from bench.measure import best_time, measure
from bench.problems import generated


def main(argv: list[str]) -> None:
    print(f"\n{'':44} {'ours ms':>9} {'peer ms':>9} {'warm':>6} {'first':>6}")
    with warnings.catch_warnings(action="ignore"):
        for n, d in ((200, 10), (20_000, 50), (500_000, 50)):
            _pure_functions(n, d)
            _frames_and_prediction(n, d)
        _sparse_prediction()
        _growth()


def _compare(name: str, ours: Callable[[], Any], peer: Callable[[], Any]) -> None:
    calls = [lambda f=f: jax.block_until_ready(f()) for f in (ours, peer)]
    first = [measure(call).seconds for call in calls]
    warm = [
        best_time(call, 5 if seconds > 0.3 else 20)
        for call, seconds in zip(calls, first, strict=True)
    ]
    print(
        f"{name:44} {1e3 * warm[0]:9.3f} {1e3 * warm[1]:9.3f} {warm[1] / warm[0]:5.1f}x "
        f"{first[1] / first[0]:5.1f}x",
        flush=True,
    )


def _plain_loss(params: Any, X: Any, y: Any) -> Any:
    z = X @ params.coef + params.intercept
    return (jax.nn.softplus(z) - y * z).mean()


def _pure_functions(n: int, d: int) -> None:
    """Against `jit` of the plain loss, and of its `grad`."""
    X, y = generated(n, d, seed=7)[:2]
    args = jax.device_put((jl.Params(np.full(d, 0.1, np.float32), np.float32(0)), X, y))
    for ours, peer in ((jl.loss, _plain_loss), (jl.gradient, jax.grad(_plain_loss))):
        name, peer = f"{ours.__name__}, {n:,} x {d}", jax.jit(peer)
        _compare(name, lambda f=ours: f(*args), lambda f=peer: f(*args))


def _frames_and_prediction(n: int, d: int) -> None:
    """Against scikit-learn's estimator, which stops at its default tolerance."""
    X, y = generated(n, d, seed=7, dtype=np.float64)[:2]
    frame = pd.DataFrame(X).add_prefix("x").astype({"x0": np.float32, "x1": int, "x2": bool})
    ours, peer = jl.LogisticRegression(C=1), LogisticRegression()
    for form, rows in (("mixed frame", frame), ("array", X)):
        fits = (lambda each=each, rows=rows: each.fit(rows, y) for each in (ours, peer))
        _compare(f"estimator fit, {form}, {n:,} x {d}", *fits)
    for form, rows in (("float64", X), ("float32", X.astype(np.float32))):
        peer.fit(rows, y)
        calls = (lambda each=each, rows=rows: each.predict_proba(rows) for each in (ours, peer))
        _compare(f"predict_proba, {form}, {n:,} x {d}", *calls)


def _sparse_prediction() -> None:
    rng = np.random.default_rng(7)
    X = random_array((100_000, 20_000), density=0.002, format="csr", rng=rng)
    y = rng.integers(5, size=2_000)
    ours, peer = (
        each.fit(X[:2_000], y) for each in (jl.LogisticRegression(C=1), LogisticRegression())
    )
    _compare(
        "predict, sparse, 5 classes, 100,000 rows", lambda: ours.predict(X), lambda: peer.predict(X)
    )


def _growth() -> None:
    for n in (1_000_000, 10_000_000):
        X, y, l2, _ = generated(n, 50, seed=7)
        runs = [measure(lambda X=X, y=y, l2=l2: jl.fit(X, y, l2=l2)) for _ in range(3)]
        seconds, extra = min(run.seconds for run in runs), max(run.extra_bytes for run in runs)
        print(f"fit, {n:,} x 50: {seconds:.3f} s, {extra / 1e6:.0f} MB beside X")

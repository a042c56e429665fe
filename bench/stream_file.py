"""A large file of rows, the contenders that read it, and a float64 score for any stream."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from bench.measure import _peak
from bench.reference import as_theta

Batches = Callable[[], Iterable[tuple[Any, Any]]]

WIDTH, _CHUNK, _BLOCK = 100, 80_000, 4_000


class Result(NamedTuple):
    theta: np.ndarray
    passes: float
    peak_bytes: float


def write(folder: Path, rows: int) -> None:
    """Normal columns with a correlation of 0.5, every row its own; unless they are there."""
    if (folder / "y").exists() and (folder / "y").stat().st_size >= rows:
        return
    rng = np.random.default_rng(0)
    coef = rng.standard_normal(WIDTH, np.float32) / np.float32(WIDTH / 2) ** 0.5
    with (folder / "X").open("wb") as X_file, (folder / "y").open("wb") as y_file:
        for start in range(0, rows, _CHUNK):
            X = rng.standard_normal((min(_CHUNK, rows - start), WIDTH), np.float32)
            X += rng.standard_normal((len(X), 1), np.float32)
            X *= np.float32(0.5**0.5)
            X.tofile(X_file)
            (rng.logistic(size=len(X)) < X @ coef - 0.5).tofile(y_file)
        os.fsync(X_file.fileno())


def read(folder: Path, rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    _forget(folder)
    with (folder / "X").open("rb") as X_file, (folder / "y").open("rb") as y_file:
        for start in range(0, rows, _CHUNK):
            n = min(_CHUNK, rows - start)
            X = np.fromfile(X_file, np.float32, n * WIDTH).reshape(n, WIDTH)
            _forget(folder, X_file.tell())
            yield X, np.fromfile(y_file, bool, n)


def contender(name: str, folder: Path, rows: int) -> Callable[[float | None], Result]:
    """All minimise the same objective, with C = 1; `partial_fit` gets so many seconds."""
    if name == "partial_fit":
        from sklearn.linear_model import SGDClassifier
    else:
        from jaxlogreg import fit

    def ours(_: float | None) -> Result:
        if name == "batches":
            model = fit(lambda: read(folder, rows), l2=1 / (2 * rows))
        else:
            _forget(folder)
            X = np.memmap(folder / "X", np.float32, "r", shape=(rows, WIDTH))
            y = np.memmap(folder / "y", bool, "r", shape=rows)
            model = fit(X, y, l2=1 / (2 * rows), callback=lambda _: _forget(folder))
        return Result(as_theta(*model.params), model.passes, _peak())

    def theirs(seconds: float | None) -> Result:
        # The best of eight settings tried on this data; the default ends at a gap above 1.
        model = SGDClassifier(
            "log_loss", alpha=1 / rows, learning_rate="invscaling", eta0=0.1, average=100_000
        )
        end, seen = perf_counter() + (seconds or 0), 0
        while True:
            for X, y in read(folder, rows):
                # In float32 its average goes astray after some millions of rows.
                model.partial_fit(X.astype(np.float64), y, classes=[False, True])
                seen += len(y)
                if perf_counter() > end:
                    return Result(as_theta(model.coef_, model.intercept_), seen / rows, _peak())

    return theirs if name == "partial_fit" else ours


def gaps(batches: Batches, thetas: Sequence[np.ndarray], l2: float, every: int = 1) -> np.ndarray:
    """Each theta's relative gap, in one float64 pass.

    F* is one Newton step from the first, which must be close; its Hessian is of `every` nth block.
    """
    theta = np.concatenate(thetas)
    side = theta.shape[1]
    losses, slope, hessian = np.zeros(len(theta)), np.zeros(side), np.zeros((side, side))
    n = sampled = number = 0
    for chunk, labels in batches():
        for start in range(0, len(labels), _BLOCK):
            y = labels[start : start + _BLOCK]
            X = np.ones((len(y), side))
            X[:, :-1] = chunk[start : start + _BLOCK]
            z = theta @ X.T
            losses += np.logaddexp(0, np.where(y, -z, z)).sum(1)
            p = expit(z[0])
            slope += (p - y) @ X
            if not number % every:
                X *= np.sqrt(p * (1 - p))[:, None]
                hessian, sampled = hessian + X.T @ X, sampled + len(y)
            n, number = n + len(y), number + 1
    ridge = np.append(np.full(side - 1, l2), 0)
    values, slope = losses / n + theta**2 @ ridge, slope / n + 2 * ridge * theta[0]
    decrease = slope @ np.linalg.solve(hessian / sampled + np.diag(2 * ridge), slope) / 2
    return (values - values[0] + decrease) / (values[0] - decrease)


def _forget(folder: Path, size: int = 0) -> None:
    """Drop the file's first bytes, or all, from the cache, so that a small file has no edge."""
    if hasattr(os, "posix_fadvise"):
        with (folder / "X").open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, size, os.POSIX_FADV_DONTNEED)

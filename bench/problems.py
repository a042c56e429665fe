"""The benchmark's problems: generated ones, and real ones from a folder that the user names."""

import gzip
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Problem(NamedTuple):
    X: Any
    y: np.ndarray
    l2: float
    l1: float = 0.0


def with_c(X: Any, y: np.ndarray, C: float = 1.0) -> Problem:
    """With the penalty that scikit-learn calls C."""
    return Problem(X, y, 1 / (2 * C * len(y)))


def generated(
    n: int, d: int, *, correlated: bool = False, dtype: Any = np.float32, seed: int = 0
) -> Problem:
    """Normal columns, and labels drawn from a logistic model whose logits have a deviation of 2.

    Correlated columns have a covariance of random axes whose eigenvalues fall as 1 / k^1.5.
    """
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d), dtype)
    if correlated:
        deviations = np.arange(1, d + 1) ** -0.75
        mixing = deviations[:, None] * np.linalg.qr(rng.standard_normal((d, d)))[0]
        mixing = (mixing / np.linalg.norm(mixing, axis=0)).astype(dtype)
        for start in range(0, n, 50_000):
            X[start : start + 50_000] = X[start : start + 50_000] @ mixing
    logits = X @ rng.standard_normal(d).astype(dtype)
    return with_c(X, (rng.logistic(size=n) < 2 * logits / logits.std() - 0.5).astype(np.int64))


def find(folders: list[Path], name: str) -> Path:
    for folder in folders:
        for path in folder.rglob(name):
            return path
    raise FileNotFoundError(f"no {name} under --data")


def covertype(folders: list[Path], *, standardised: bool = False) -> Problem:
    import pandas as pd

    table = pd.read_csv(find(folders, "covtype.data.gz"), header=None).to_numpy()
    X = np.ascontiguousarray(table[:, :-1], np.float64)
    return with_c(
        (X - X.mean(0)) / X.std(0) if standardised else X, (table[:, -1] == 2).astype(np.int64)
    )


def fashion(folders: list[Path]) -> Problem:
    """Pixels scaled to [0, 1]; the first five kinds of garment against the other five."""
    images, labels = (
        np.frombuffer(
            gzip.decompress(find(folders, f"train-{name}-ubyte.gz").read_bytes()),
            np.uint8,
            offset=header,
        )
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return with_c(images.reshape(-1, 784) / np.float32(255), (labels < 5).astype(np.int64))


def bank(folders: list[Path]) -> Problem:
    import pandas as pd

    table = pd.read_csv(find(folders, "bank-additional-full.csv.gz"), sep=";")
    y = (table.pop("y") == "yes").to_numpy(np.int64)
    rows = np.random.default_rng(0).integers(len(y), size=500_000)
    return with_c(np.ascontiguousarray(pd.get_dummies(table).to_numpy(np.float64)[rows]), y[rows])


def _made(n: int, d: int, folders: list[Path], **options: Any) -> Problem:
    return generated(n, d, **options)


Maker = Callable[[list[Path]], Problem]
DENSE: dict[str, Maker] = {
    "covertype-raw": covertype,
    "covertype-standardised": partial(covertype, standardised=True),
    "4Mx28": partial(_made, 4_000_000, 28),
    "1Mx100": partial(_made, 1_000_000, 100),
    "1Mx100-correlated": partial(_made, 1_000_000, 100, correlated=True),
    "100kx1000-correlated": partial(_made, 100_000, 1_000, correlated=True),
    "fashion-2-classes": fashion,
    "bank-500k": bank,
}

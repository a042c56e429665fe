"""The benchmark's problems: generated ones, and real ones from a folder that the user names."""

import gzip
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse


class Problem(NamedTuple):
    X: Any
    y: np.ndarray
    l2: float
    l1: float = 0.0


def with_c(X: Any, y: np.ndarray, C: float = 1.0) -> Problem:
    """With the penalty that scikit-learn calls C."""
    return Problem(X, y, 1 / (2 * C * len(y)))


def largest_l1(X: Any, y: np.ndarray) -> float:
    """The L1 penalty from which on all coefficients are zero, for two classes."""
    return float(np.abs(X.T @ (y - y.mean())).max() / len(y))


def generated(
    n: int, d: int, *, correlated: bool = False, dtype: Any = np.float32, seed: int = 0
) -> Problem:
    """Normal columns, and labels drawn from a logistic model whose logits have a deviation of 2.

    Correlated columns have a covariance of random axes whose eigenvalues fall as 1 / k^1.5.
    """
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d), dtype)
    if correlated:
        mixing = correlating(d, rng).astype(dtype)
        for start in range(0, n, 50_000):
            X[start : start + 50_000] = X[start : start + 50_000] @ mixing
    logits = X @ rng.standard_normal(d).astype(dtype)
    return with_c(X, (rng.logistic(size=n) < 2 * logits / logits.std() - 0.5).astype(np.int64))


def correlating(d: int, rng: np.random.Generator) -> np.ndarray:
    mixing = np.arange(1, d + 1)[:, None] ** -0.75 * np.linalg.qr(rng.standard_normal((d, d)))[0]
    return mixing / np.linalg.norm(mixing, axis=0)


def class_clouds(d: int, classes: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The classes' means, and the matrix that mixes their independent columns."""
    families = np.repeat(rng.standard_normal((classes // 5, d)), 5, 0)
    means = (3 * families + 2.5 * rng.standard_normal((classes, d))) / np.sqrt(d) + 0.1
    return means, np.arange(1, d + 1)[:, None] ** -0.5 * np.linalg.qr(rng.standard_normal((d, d)))[
        0
    ]


def embeddings(n: int, d: int, classes: int) -> Problem:
    """Normal clouds around class means, sharing a covariance whose eigenvalues fall as 1 / k.

    Classes come in families of five, whose means lie close together.
    """
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=n)
    means, mixing = class_clouds(d, classes, rng)
    X = (rng.standard_normal((n, d)) + means[y]) @ mixing
    return with_c((X / X.std()).astype(np.float32), y)


def clicks(n: int, d: int, fields: int = 20) -> Problem:
    """One-hot fields with from ten to very many levels, whose frequencies follow Zipf's law."""
    rng = np.random.default_rng(0)
    levels = np.geomspace(1, 3e4, fields)
    levels = np.maximum(levels * d / levels.sum(), 10).astype(np.int64)
    columns = (np.cumsum(levels) - levels + levels ** rng.random((n, fields)) - 1).astype(np.int32)
    starts = np.arange(n + 1, dtype=np.int32) * fields
    X = scipy.sparse.csr_array(
        (np.ones(columns.size, np.float32), columns.ravel(), starts), shape=(n, levels.sum())
    )
    logits = X @ rng.normal(0, 0.3, X.shape[1])
    return with_c(X, (rng.logistic(size=n) < logits - logits.mean() - 2.5).astype(np.int64))


def find(folders: list[Path], name: str) -> Path:
    for folder in folders:
        for path in folder.rglob(name):
            return path
    raise FileNotFoundError(f"no {name} under --data")


def covertype(folders: list[Path], *, standardised: bool = False, classes: bool = False) -> Problem:
    import pandas as pd

    table = pd.read_csv(find(folders, "covtype.data.gz"), header=None).to_numpy()
    X = np.ascontiguousarray(table[:, :-1], np.float64)
    return with_c(
        (X - X.mean(0)) / X.std(0) if standardised else X,
        table[:, -1] - 1 if classes else (table[:, -1] == 2).astype(np.int64),
    )


def fashion(folders: list[Path], *, classes: bool = False) -> Problem:
    """Pixels scaled to [0, 1]. As two classes, the first five kinds against the others."""
    images, labels = (
        np.frombuffer(
            gzip.decompress(find(folders, f"train-{name}-ubyte.gz").read_bytes()),
            np.uint8,
            offset=header,
        )
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    X = images.reshape(-1, 784) / np.float32(255)
    return (
        with_c(X, labels.astype(np.int64), 0.1)
        if classes
        else with_c(X, (labels < 5).astype(np.int64))
    )


def bank(folders: list[Path]) -> Problem:
    import pandas as pd

    table = pd.read_csv(find(folders, "bank-additional-full.csv.gz"), sep=";")
    y = (table.pop("y") == "yes").to_numpy(np.int64)
    rows = np.random.default_rng(0).integers(len(y), size=500_000)
    return with_c(np.ascontiguousarray(pd.get_dummies(table).to_numpy(np.float64)[rows]), y[rows])


def flights(folders: list[Path]) -> Problem:
    """Whether a flight from New York in 2013 was over 15 minutes late; column-major, as a frame."""
    import pandas as pd

    table = pd.read_csv(find(folders, "flights.csv*")).dropna(subset="arr_delay")
    categories = ["month", "hour", "carrier", "origin", "dest"]
    X = pd.get_dummies(table[["day", "distance", *categories]], columns=categories)
    return with_c(np.asfortranarray(X, np.float64), (table.arr_delay > 15).to_numpy(np.int64))


@cache
def _svm_files(*paths: Path) -> list[Any]:
    from sklearn.datasets import load_svmlight_files

    return load_svmlight_files([*map(str, paths)])


def news20(folders: list[Path], *, tfidf: bool = False, classes: bool = False) -> Problem:
    """Word counts. As two classes, the first ten groups against the others."""
    from sklearn.feature_extraction.text import TfidfTransformer

    parts = _svm_files(*(find(folders, f"news20_counts.{x}.svm.gz") for x in ("train", "test")))
    X, y = (
        scipy.sparse.vstack(parts[::2], "csr"),
        np.unique(np.concatenate(parts[1::2]), return_inverse=True)[1],
    )
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    X = TfidfTransformer().fit_transform(X) if tfidf else X
    return with_c(scipy.sparse.csr_array(X), y if classes else (y < 10).astype(np.int64))


def amazon(folders: list[Path]) -> Problem:
    import pandas as pd
    from sklearn.preprocessing import OneHotEncoder

    table = pd.read_csv(find(folders, "amazon_access/train.csv.gz"))
    y = table.pop("ACTION").to_numpy()
    return with_c(scipy.sparse.csr_array(OneHotEncoder().fit_transform(table)), y)


def _as_l1(problem: Problem) -> Problem:
    """The same C, as an L1 penalty."""
    return problem._replace(l2=0.0, l1=2 * problem.l2)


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
    "flights-column-major": flights,
}
CLASSES: dict[str, Maker] = {
    "fashion-10-classes": partial(fashion, classes=True),
    "covertype-7-classes": partial(covertype, classes=True),
    "embeddings-100-classes": lambda _: embeddings(100_000, 512, 100),
}
SPARSE: dict[str, Maker] = {
    "news20-counts-2-classes": news20,
    "news20-tfidf-2-classes": partial(news20, tfidf=True),
    "news20-counts-20-classes": partial(news20, classes=True),
    "news20-tfidf-20-classes": partial(news20, tfidf=True, classes=True),
    "amazon-one-hot": amazon,
    "clicks-2Mx1M": lambda _: clicks(2_000_000, 1_000_000),
}
L1: dict[str, Maker] = {
    "l1-300kx100-correlated": lambda _: generated(
        300_000, 100, correlated=True, dtype=np.float64
    )._replace(l2=0.0, l1=1e-3),
    "l1-news20-tfidf": lambda folders: _as_l1(news20(folders, tfidf=True)),
    "l1-news20-counts": lambda folders: _as_l1(news20(folders)),
}

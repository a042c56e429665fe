"""`jaxlogreg check`: the gradient checker, on the library's own hand derivatives."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.sparse import issparse

import jaxlogreg as jl
from jaxlogreg.cli.account import remarks
from jaxlogreg.cli.inputs import read_for_fit
from jaxlogreg.cli.options import Columns, Reading
from jaxlogreg.cli.process import CHECK_FAILED
from jaxlogreg.quoting import counted
from jaxlogreg.tables.dataset import Batch, Dataset

# The checker calls the loss thousands of times, so it gets a sample of this size.
_ROWS, _TERMS = 1_000, 200
_L2 = 0.01


def run(paths: list[Path], columns: Columns, reading: Reading) -> None:
    rng = np.random.default_rng(0)
    if paths:
        with read_for_fit(paths, columns, reading) as dataset:
            for line in remarks(dataset.account, "Left out"):
                print(line)
            cases = [("Your data", _sample(dataset, rng), len(dataset.classes))]
    elif columns != Columns():
        raise ValueError("Columns were named, but no file: jaxlogreg check DATA --target COLUMN.")
    else:
        cases = [("Generated data", _generated(count, rng), count) for count in (2, 3)]
    passed = True
    for title, batch, classes in cases:
        rows, terms = batch.X.shape
        print(f"{title}: {counted(rows, 'row')}, {counted(terms, 'term')}, {classes} classes")
        for name, report in _reports(batch, classes, rng):
            print(f"\n{name}: {report}")
            passed &= bool(report)
        print()
    if not passed:
        sys.exit(CHECK_FAILED)


def _generated(classes: int, rng: np.random.Generator) -> Batch:
    X = rng.normal(size=(200, 5)) * np.logspace(-2, 2, 5)
    return Batch(X, rng.integers(classes, size=200), rng.uniform(0, 3, 200))


def _sample(dataset: Dataset, rng: np.random.Generator) -> Batch:
    """Rows from all over the files, in the columns that those rows use most."""
    total = dataset.account.rows
    chosen, parts, start = np.sort(rng.choice(total, min(total, _ROWS), replace=False)), [], 0
    for batch in dataset.batches():
        rows = chosen[(start <= chosen) & (chosen < start + len(batch.y))] - start
        if dataset.trials is not None:
            batch = batch._replace(y=batch.y / dataset.trials[start : start + len(batch.y)])
        parts.append(Batch._make(None if part is None else part[rows] for part in batch))
        start += len(batch.y)
    used = np.sum([(part.X != 0).sum(0) for part in parts], axis=0)
    terms = np.sort(np.argsort(-used, kind="stable")[:_TERMS])
    narrow = [part.X[:, terms] for part in parts]
    X = np.concatenate([block.toarray() if issparse(block) else block for block in narrow])
    return Batch.joined(X.astype(np.float64), parts)


def _reports(batch: Batch, classes: int, rng: np.random.Generator) -> Iterator[tuple[str, Any]]:
    """At a random point whose logits are moderate, whatever the columns' units."""
    shape = () if classes == 2 else (classes,)
    sizes = np.abs(batch.X).max(0) * np.sqrt(batch.X.shape[1])
    coef = rng.normal(size=(*shape, len(sizes))) / np.where(sizes > 0, sizes, 1)
    at = jl.Params(coef, np.asarray(rng.normal(size=shape)))
    data = {"X": batch.X, "y": batch.y, "sample_weight": batch.weight, "offset": batch.offset}
    with jax.enable_x64(True):
        loss, gradient, hvp = (
            partial(jax.jit(f), **jax.device_put(data), l2=_L2)
            for f in (jl.loss, jl.gradient, jl.hvp)
        )
        reports = jl.check_gradient(loss, gradient, at), jl.check_hvp(gradient, hvp, at)
    return zip(("Gradient", "Hessian-vector product"), reports, strict=True)

"""Streams: from a large file, from memory, in bad orders, past 2**31 entries, and interrupted."""

import argparse
import os
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from bench import stream_file
from bench.measure import Fresh, measure
from bench.problems import generated
from bench.reference import as_theta
from bench.stream_file import Batches, gaps
from jaxlogreg import fit


def chunked(X: Any, y: Any, megabytes: int = 32) -> Batches:
    rows = megabytes * 2**20 // X[0].nbytes

    def batches() -> Iterator[tuple[Any, Any]]:
        for start in range(0, len(y), rows):
            yield X[start : start + rows], y[start : start + rows]

    return batches


def from_a_file(options: argparse.Namespace) -> None:
    print(
        f"\nA file of float32 rows, {stream_file.WIDTH} correlated columns, read from the disk on "
        "each pass.\nMemory is the peak of the whole process; a bare read does no arithmetic."
    )
    with tempfile.TemporaryDirectory() as temporary:
        folder, rows = options.folder or Path(temporary), int(options.gigabytes * 1e9 / 400)
        stream_file.write(folder, rows)
        for n in (rows // 10, rows):
            batches = partial(stream_file.read, folder, n)
            bare = measure(lambda batches=batches: sum(1 for _ in batches())).seconds
            print(f"  {n * 400 / 1e9:g} GB; a bare read takes {bare:.1f} s", flush=True)
            runs = {}
            for name in ("batches", "memory map", "partial_fit"):
                with Fresh(stream_file.contender, name, folder, n) as call:
                    runs[name] = call(runs["batches"].seconds if runs else None)
            found = gaps(
                batches, [run.result.theta for run in runs.values()], 1 / (2 * n), every=10
            )
            for (name, (result, seconds, _)), gap in zip(runs.items(), found, strict=True):
                print(
                    f"    {name:12} {seconds:6.1f} s {result.passes:5.2g} passes  gap {gap:.0e}  "
                    f"{result.peak_bytes / 1e6:5.0f} MB",
                    flush=True,
                )


def from_memory(_: argparse.Namespace) -> None:
    sizes = (1, 4, 32)
    print(f"\nChunks in memory, of {sizes} MB: time as a multiple of the resident fit's (passes)")
    for n, d, correlated in [
        (4_000_000, 28, False),
        (1_000_000, 100, True),
        (4_000_000, 100, True),
        (100_000, 1_000, True),
    ]:
        X, y, l2, _ = generated(n, d, correlated=correlated)
        fits = [partial(fit, X, y, l2=l2), *(partial(fit, chunked(X, y, m), l2=l2) for m in sizes)]
        # In turns, so that a slow spell of the machine falls on all alike.
        rounds = [[measure(each) for each in fits] for _ in range(6)]
        resident, *streamed = (
            min(runs, key=lambda r: r.seconds) for runs in zip(*rounds, strict=True)
        )
        print(
            f"  {f'{n:,} x {d:,}':18} {resident.seconds:.3f} s ({resident.result.passes})",
            *(f"{run.seconds / resident.seconds:4.2f}x ({run.result.passes})" for run in streamed),
            sep="   ",
            flush=True,
        )


def bad_orders(_: argparse.Namespace) -> None:
    print("\n2,000,000 x 50 in 32 MB chunks: status, passes, and true gap")
    X, y, l2, _ = generated(2_000_000, 50)
    drift = np.linspace(0, 1, len(y), dtype=np.float32)[:, None]
    by_label = np.argsort(y, kind="stable")
    for order, batches in {
        "shuffled": chunked(X, y),
        "sorted by label": chunked(X[by_label], y[by_label]),
        "drifting columns": chunked(X * (1 + 4 * drift) + 5 * drift, y),
    }.items():
        models = {
            solver: fit(batches, l2=l2, solver=solver, max_iter=10 if solver == "sgd" else None)
            for solver in ("auto", "gd", "sgd")
        }
        found = gaps(batches, [as_theta(*model.params) for model in models.values()], l2)
        print(
            f"  {order:18}",
            *(
                f"{solver} {model.status} {model.passes} {gap:.0e}"
                for (solver, model), gap in zip(models.items(), found, strict=True)
            ),
            sep="   ",
            flush=True,
        )


def past_two_to_the_31(_: argparse.Namespace) -> None:
    last, last_y, *_ = generated(500_000, 100)
    blank = 2**31 // 100 + 1
    X = np.zeros((blank + len(last), 100), np.float32)
    X[blank:], y = last, np.append(np.random.default_rng(1).integers(2, size=blank), last_y)
    print(f"\n{X.size:,} entries, of which the first 2**31 are zero")
    runs = {
        "resident": measure(partial(fit, X, y)),
        "batches": measure(partial(fit, chunked(X, y))),
    }
    found = gaps(chunked(X, y), [as_theta(*run.result.params) for run in runs.values()], 0)
    for (name, (model, seconds, _)), gap in zip(runs.items(), found, strict=True):
        print(f"  {name:10} {model.status} {seconds:5.1f} s {model.passes} passes  gap {gap:.0e}")


def ctrl_c(_: argparse.Namespace) -> None:
    print("\nSeconds from Ctrl-C until fit has left, the longest of 5, at 4,000,000 x 100")
    X, y, *_ = generated(4_000_000, 100)
    endless = partial(fit, tol=0, max_iter=10**6)
    for name, run in {
        "resident": partial(endless, X, y),
        "batches": partial(endless, chunked(X, y)),
        "resident, SGD": partial(endless, X, y, solver="sgd"),
        "batches, SGD": partial(endless, chunked(X, y), solver="sgd"),
    }.items():
        print(f"  {name:16} {max(_delay(run, after) for after in (0.05, 0.2, 0.4, 0.7, 1.1)):.2f}")


def _delay(run: Callable[[], Any], after: float) -> float:
    due = perf_counter() + after
    try:
        threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
        run()
    except KeyboardInterrupt:
        return perf_counter() - due
    raise AssertionError("The fit ended by itself.")


_PARTS = {
    "memory": from_memory,
    "orders": bad_orders,
    "entries": past_two_to_the_31,
    "ctrl-c": ctrl_c,
    "file": from_a_file,
}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m bench.stream", description=__doc__)
    parser.add_argument("--part", action="append", choices=_PARTS, help="default: all")
    parser.add_argument("--gigabytes", type=float, default=20, help="the size of the file")
    parser.add_argument("--folder", type=Path, help="keep the file here (default: a temporary one)")
    options = parser.parse_args(argv)
    with warnings.catch_warnings(action="ignore"):
        for part in options.part or _PARTS:
            _PARTS[part](options)


if __name__ == "__main__":
    main(sys.argv[1:])

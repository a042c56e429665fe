"""One process of the job that test_distributed.py starts: RANK PORT FOLDER."""

import functools
import os
import pickle
import signal
import sys
import warnings
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd
from scipy.sparse import csr_array, random_array

from jaxlogreg import fit
from jaxlogreg.data import compiled
from tests import oracle
from tests.chunking import chunked

SIZE = 3
X, Y = oracle.make(2_000, 4, strength=2)


def _sorted_by_label():
    data, y = oracle.make(60_000, 6, dtype=np.float32)
    data[:, 0] += 1e3
    return data[np.argsort(y, stable=True)], np.sort(y), {}


def _rare_columns():
    data, y = oracle.make(90_000, 6)
    data[:-40, 3:] = 0
    return data, y, {"l2": 1e-9}


def _classes_and_weights():
    data, y = oracle.make(30_000, 3, classes=3)
    rng = np.random.default_rng(0)
    weight, offset = rng.lognormal(size=len(y)), rng.normal(size=(len(y), 3))
    weight[:200] = 0
    labels = np.array(list("cab"), object)[np.sort(y)]
    options = {"sample_weight": weight, "offset": offset, "class_weight": "balanced"}
    return pd.DataFrame(data[np.argsort(y, stable=True)], columns=list("uvw")), labels, options


def _sparse():
    rng = np.random.default_rng(0)
    data = random_array((3_000, 4_000), density=0.004, format="csr", rng=rng)
    return data, oracle.draw_labels(data, 2, rng, 40), {"l2": 1e-3}


def probabilities(classes):
    """The first process has none of class 0."""
    shares = np.random.default_rng(0).dirichlet(np.ones(classes), 30_000)
    shares[:100] = np.eye(classes)[1]
    options = {"probabilities": True, "sample_weight": np.arange(30_000) % 3}
    return oracle.make(30_000, 3)[0] + shares[:, :1], shares, options


PROBLEMS = {
    "sorted by label": _sorted_by_label,
    "rare columns in one process": _rare_columns,
    "classes and weights": _classes_and_weights,
    "sparse": _sparse,
    "l1": lambda: (X, Y, {"l1": 0.02}),
    "gd": lambda: (X, Y, {"solver": "gd"}),
    "sgd": lambda: (X[np.argsort(Y, stable=True)], np.sort(Y), {"solver": "sgd"}),
    "separated": lambda: (X, X[:, 1] > 0, {}),
}


def fit_share(rank, data, y, options, *, shares=(0, 0.003, 0.7, 1)):
    """Uneven shares; the last process streams its own."""
    rows = slice(*(int(share * len(y)) for share in shares[rank : rank + 2]))
    options = dict(options)
    extras = [options.pop(name, None) for name in ("sample_weight", "offset")]
    data, y, weight, offset = (None if a is None else a[rows] for a in (data, y, *extras))
    if rank == SIZE - 1:
        return fit(chunked(data, y, weight, offset), distributed=True, **options)
    return fit(data, y, sample_weight=weight, offset=offset, distributed=True, **options)


def on_accelerator(rank):
    """Process 1 takes its CPU device for an accelerator."""
    data, y, options = _rare_columns()
    data, y = data[rank::SIZE], y[rank::SIZE]
    with mock.patch.object(compiled, "HOST", None if rank == 1 else compiled.HOST):
        return fit(
            data,
            y,
            devices=jax.local_devices()[:1] if rank == 1 else None,
            distributed=True,
            **options,
        )


def with_kernel(rank):
    """Process 1 does so too, and interprets the fused kernel."""
    data, y = X[rank::SIZE].astype(np.float32), Y[rank::SIZE]
    if rank != 1:
        return fit(data, y, distributed=True)
    from jaxlogreg.maths import kernel

    with mock.patch.object(compiled, "HOST", None), kernel.plgpu.force_gpu_interpret_mode():
        return fit(jax.device_put(data), y, distributed=True)


def fail_later(error):
    calls = []

    def batches():
        calls.append(1)
        yield X, Y
        if len(calls) == 3:
            raise error

    return batches


# What process 1 gives to `fit`, while the others give X and Y.
FAULTS = {
    "nan": {"X": np.where(np.arange(2_000)[:, None] == 7, np.nan, X)},
    "lengths": {"y": Y[:5]},
    "width": {"X": X[:, :3]},
    "names": {"X": pd.DataFrame(X, columns=list("abcd"))},
    "labels": {"y": Y.astype(str)},
    "weights": {"sample_weight": Y + 1},
    "bad option": {"l2": -1},
    "other option": {"l2": 1},
    "reader": {"X": fail_later(OSError("the disk has gone")), "y": None},
    "ctrl-c": {"X": fail_later(KeyboardInterrupt()), "y": None},
    "callback": {"callback": lambda _: 1 / 0},
}


def cases(rank, folder):
    own = {"X": X[rank::SIZE], "y": Y[rank::SIZE], "distributed": True}
    for name, fault in FAULTS.items():
        yield (
            name,
            lambda fault=fault: fit(**{**own, "X": X, "y": Y, **(fault if rank == 1 else {})}),
        )
    for name, make in PROBLEMS.items():
        yield name, lambda make=make: fit_share(rank, *make())
    for count in (2, 3):
        yield f"{count} probabilities", lambda count=count: fit_share(rank, *probabilities(count))
    levels = pd.Categorical.from_codes(Y.astype(int), ["low", "high"], ordered=True)
    yield "ordered", lambda: fit_share(rank, X, levels, {})
    yield "no rows", lambda: fit_share(rank, X, Y, {}, shares=(0, 0, 0.5, 1))
    yield (
        "mixed storage",
        lambda: fit(**own | {"X": [csr_array, jax.numpy.array, list][rank](own["X"])}),
    )
    # Only the first process can reach the file, and only the last has a callback.
    path = folder / ("missing/checkpoint" if rank else "checkpoint")
    stop, seen = (lambda iterate: iterate.iteration == 2) if rank == SIZE - 1 else None, []
    yield "stopped", lambda: fit(**own, checkpoint=path, callback=stop)
    yield "resumed", lambda: (fit(**own, checkpoint=path, callback=seen.append), seen[0].iteration)
    yield "other rows", lambda: fit(**own | {"X": own["X"] + (rank == 1)}, checkpoint=path)
    path = folder / "terminated"

    def kill(iterate):
        if iterate.iteration == 1:
            os.kill(os.getpid(), signal.SIGTERM)

    yield "SIGTERM", lambda: fit(**own, checkpoint=path, callback=kill if rank == 1 else None)
    seen.clear()
    yield "after SIGTERM", lambda: (fit(**own, checkpoint=path, callback=seen.append), seen[0])
    yield "kernel", lambda: with_kernel(rank)
    yield "accelerator", lambda: on_accelerator(rank)
    yield "alone", lambda: fit(own["X"], own["y"], distributed=False)
    yield "unsaid", lambda: fit(own["X"], own["y"]) if rank == 1 else None


def main(rank, port, folder):
    # Left to itself, Gloo would listen on whichever address the host's name has.
    jaxlib = jax._src.xla_bridge._jax
    jaxlib.make_gloo_tcp_collectives = functools.partial(
        jaxlib.make_gloo_tcp_collectives, hostname="127.0.0.1"
    )
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 1 + rank % 2)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, SIZE, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    results = {}
    for name, case in cases(rank, folder):
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                result = case()
            except BaseException as error:
                result = error
        results[name] = result, [str(warning.message) for warning in caught]
    (folder / str(rank)).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))

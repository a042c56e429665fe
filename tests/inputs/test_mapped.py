"""Memory maps, and the memory that large data takes."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxlogreg import fit
from jaxlogreg.data import prefetch, shuffling
from jaxlogreg.inputs import mapped
from tests import oracle

X, Y = oracle.make(30_000, 5, dtype=np.float32)


@pytest.fixture
def on_disk(tmp_path, monkeypatch):
    """Maps count as large from 10 kB, and come in slices of 100 kB."""
    monkeypatch.setattr(mapped, "LEAST_BYTES", 10_000)
    monkeypatch.setattr(mapped, "SLICE_BYTES", 100_000)
    monkeypatch.setattr(prefetch, "BYTES_PER_WORKER", 1)

    def save(array, mode="r"):
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", array)
        return np.load(path, mmap_mode=mode)

    return save


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_map_gives_the_fit_and_predictions_of_its_rows(on_disk, order):
    weight, offset = np.random.default_rng(0).random((2, len(Y)))
    data = on_disk(np.asarray(X, order=order))
    model = fit(data, on_disk(Y), sample_weight=on_disk(weight), offset=list(offset))
    assert oracle.gap(model, X, Y, sample_weight=weight, offset=offset) <= 1e-7
    assert_allclose(model.logits(data, offset=offset), model.logits(X, offset=offset), atol=1e-14)


def test_minibatches_mix_a_sorted_map(on_disk, monkeypatch):
    monkeypatch.setattr(shuffling, "_STREAM_BYTES", 100_000)
    rows = np.argsort(Y, stable=True)
    # Shuffled rows in memory take 10 to 20 epochs, and sorted ones that are not mixed diverge.
    assert oracle.gap(fit(on_disk(X[rows]), Y[rows], solver="sgd", max_iter=25), X, Y) <= 1e-3


@pytest.mark.parametrize("mode", ["c", "r+"])
def test_changes_that_are_not_on_the_disk_are_kept(on_disk, mode):
    data = on_disk(np.zeros_like(X), mode)
    data[:] = X
    assert oracle.gap(fit(data[:, 1:], Y), X[:, 1:], Y) <= 1e-7
    assert_array_equal(data, X)


def test_errors_give_the_row(on_disk):
    data = on_disk(X, "r+")
    data[12_345, 3] = np.inf
    with pytest.raises(ValueError, match=r"from row 10000: X holds inf in row 2345, column 3"):
        fit(data, Y)
    with pytest.raises(ValueError, match=r"y must have shape \(30000,\)"):
        fit(data, np.append(Y, 1))


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="reads Linux's accounts")
def test_a_maps_pages_do_not_stay_in_the_process(on_disk, monkeypatch):
    monkeypatch.setattr(mapped, "SLICE_BYTES", 2**21)
    data, held = on_disk(np.tile(X, (80, 1))), []

    def look(*arguments):
        accounts = Path("/proc/self/smaps").read_text().partition(str(data.filename))[2]
        held.append(1024 * int(re.search(r"Rss: *(\d+)", accounts)[1]))
        return select(*arguments)

    select = mapped.Slices._select
    monkeypatch.setattr(mapped.Slices, "_select", look)
    fit(data, np.tile(Y, 80), tol=0, max_iter=0)
    assert 0 < max(held) < data.nbytes / 3


def peak_bytes(function):
    tracemalloc.start()
    try:
        assert function().status == "converged"
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_array_that_fills_most_of_the_memory_is_not_copied(order):
    data = np.asarray(np.tile(oracle.make(30_000, 40, dtype=np.float32)[0], (20, 1)), order=order)
    assert peak_bytes(lambda: fit(data, np.tile(Y == 1, 20))) < data.nbytes / 2


def test_a_streams_memory_does_not_grow_with_its_length():
    def peak(chunks):
        return peak_bytes(lambda: fit(lambda: ((X.copy(), Y.copy()) for _ in range(chunks))))

    assert peak(100) < peak(25) + 10 * X.nbytes

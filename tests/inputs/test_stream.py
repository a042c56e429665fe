"""`fit(batches)`: the optimum of the same rows in memory, however they are cut and ordered."""

import sqlite3
import threading
from functools import partial
from itertools import count, repeat

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, random_array

from jaxlogreg import ConvergenceWarning, SeparationWarning, fit
from jaxlogreg.data import prefetch, shuffling
from jaxlogreg.data import verification as checksums
from tests import awkward, oracle
from tests.chunking import chunked

X, Y = oracle.make(3_000, 4)


@pytest.mark.filterwarnings("ignore::jaxlogreg.SeparationWarning")
@pytest.mark.parametrize("seed", range(12))
def test_awkward_data_reaches_the_optimum(seed):
    data, y, options, faults = awkward.problem(seed, largest=30_000, classes=2 + (seed % 4 == 3))
    rest = {name: value for name, value in options.items() if np.ndim(value) == 0}
    model = fit(chunked(data, y, options.get("sample_weight"), options.get("offset")), **rest)
    assert model.status == fit(data, y, **options).status, faults
    if model.status == "converged":
        assert oracle.gap(model, data, y, **options) <= 1e-7, faults


@pytest.mark.parametrize("order", ["by label", "drifting", "reshuffled"])
def test_a_long_stream_takes_few_passes_in_any_order(order):
    data, y = oracle.make(120_000, 8, dtype=np.float32)
    rows = np.argsort(y if order == "by label" else data[:, 0], kind="stable")
    rng, calls = np.random.default_rng(1), []

    def batches():
        calls.append(1)
        now = rng.permutation(rows) if order == "reshuffled" else rows
        return chunked(data[now], y[now], seed=len(calls))()

    model = fit(batches)
    assert oracle.gap(model, data, y) <= 1e-7
    assert model.passes == len(calls) <= 8


@pytest.mark.parametrize("labels", [["b", "c", "a"], [10, 50, -3], [0.0, 1.0], [True, False]])
def test_classes_may_be_missing_from_chunks_or_first_seen_in_the_last(labels):
    data, y = oracle.make(20_000, 3, classes=len(labels))
    rows = np.argsort(y, kind="stable")[: (y < y.max()).sum() + 40]
    data, y = data[rows], np.array(labels)[y[rows]]
    parts = [*chunked(data[:-40], y[:-40])(), (data[-40:], y[-40:])]
    model = fit(lambda: iter(parts), l2=1e-5)
    assert_array_equal(model.classes, sorted(labels))
    assert oracle.gap(model, data, y, l2=1e-5) <= 1e-7


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "gd"},
        {"solver": optax.lbfgs()},
        {"solver": "sgd"},
        {"solver": optax.adam(0.003), "batch_size": 64},
    ],
    ids=["gd", "lbfgs", "sgd", "adam"],
)
def test_every_solver_reads_a_sorted_stream(options):
    rows = np.argsort(Y, stable=True)
    model = fit(chunked(X[rows], Y[rows]), **options)
    minibatches = options["solver"] == "sgd" or "batch_size" in options
    assert model.status == "converged"
    assert oracle.gap(model, X, Y) <= (1e-3 if minibatches else 1e-7)


@pytest.mark.parametrize("storage", [np.asarray, csr_array])
def test_minibatches_use_each_row_once_within_a_bounded_buffer(storage, monkeypatch):
    monkeypatch.setattr(shuffling, "_STREAM_BYTES", 30_000)
    rate = 1e-7  # so small that an epoch is one step along the sum of its batches' gradients
    options = {"learning_rate": rate, "batch_size": 50, "precondition": False}
    model = fit(chunked(storage(X), Y), solver="sgd", tol=0, max_iter=1, **options)
    assert_allclose(model.coef, rate / 50 * (Y - 0.5) @ X, rtol=1e-4)


def test_minibatches_own_up_to_a_stream_that_their_buffer_cannot_mix(monkeypatch):
    monkeypatch.setattr(shuffling, "_STREAM_BYTES", 10_000)
    rows = np.argsort(Y, stable=True)
    with pytest.warns(ConvergenceWarning):
        model = fit(chunked(X[rows], Y[rows]), solver="sgd", learning_rate=0.5, max_iter=3)
    assert model.status != "converged"
    assert model.history.objective[-1] == pytest.approx(oracle.objective(model.params, X, Y))


@pytest.mark.parametrize("options", [{"l2": 1e-4}, {"l1": 2e-4}])
def test_wide_sparse_chunks(options):
    rng = np.random.default_rng(0)
    data = random_array((4_000, 5_000), density=0.004, format="csr", rng=rng)
    y = oracle.draw_labels(data, 2, rng, 40)
    streamed, resident = fit(chunked(data, y), **options), fit(data, y, **options)
    assert streamed.history.objective[-1] == pytest.approx(resident.history.objective[-1], rel=2e-7)


def test_chunks_may_differ_in_kind():
    data = np.round(X * 3)
    kinds = [csr_array, np.float32, np.int8, jnp.asarray, np.asfortranarray, np.ndarray.tolist]
    parts = [
        (kind(data[i::6]), Y[i::6].astype([int, float, bool][i % 3]))
        for i, kind in enumerate(kinds)
    ]
    model = fit(lambda: [(data[:0], []), *parts])
    assert oracle.gap(model, data, Y) <= 1e-7


@pytest.mark.parametrize("solver", ["auto", "sgd"])
def test_chunks_go_to_the_devices_asked_for(solver):
    model = fit(
        lambda: [(X[i::2], Y[i::2]) for i in (0, 1)], solver=solver, devices=jax.devices()[:1]
    )
    assert oracle.gap(model, X, Y) <= (1e-3 if solver == "sgd" else 1e-7)


def test_chunks_on_an_accelerator_are_used_there(entries, tmp_path):
    data, y = oracle.make(entries // 6, 6, dtype=np.float32)
    data[100:, 5] = 0  # a rare column, which takes a draw by importance
    parts = [(jnp.asarray(data[i::2]), jnp.asarray(y[i::2])) for i in (0, 1)]
    assert oracle.gap(fit(lambda: parts, checkpoint=tmp_path / "a"), data, y) <= 1e-7
    fit(chunked(data, y), checkpoint=tmp_path / "a")  # the host finds the same checksum
    fit(*parts[0], checkpoint=tmp_path / "b")
    with pytest.raises(ValueError, match="other data"):
        fit(*parts[1], checkpoint=tmp_path / "b")


def test_frames_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = fit(lambda: [(frame[:900], Y[:900]), (frame[900:][list("dcba")], Y[900:])])
    assert model.feature_names == tuple("abcd")
    assert oracle.gap(model, X, Y) <= 1e-7


def test_weights_class_weights_and_rows_without_weight():
    data, y = oracle.make(30_000, 3, classes=3)
    weight = np.random.default_rng(0).lognormal(0, 2, len(y)) * 1e60
    weight[:9_000], y[:50] = 0, 7
    model = fit(chunked(data, y, weight), class_weight="balanced")
    balanced = weight / np.bincount(y, weight).clip(1)[y]
    assert model.has_weights
    assert oracle.gap(model, data, y, sample_weight=balanced) <= 1e-7


def test_separation_in_rows_that_the_sample_lacks_is_found():
    data, y = oracle.make(80_000, 3)
    data[:, 2] = 0
    data[-3:, 2], y[-3:] = 1, 1
    with pytest.warns(SeparationWarning):
        assert fit(chunked(data, y)).separating_columns == (2,)


@pytest.mark.parametrize("buffers", [1, 2])
@pytest.mark.parametrize("solver", ["auto", "sgd"])
def test_an_iterator_may_refill_its_buffers(buffers, solver):
    data, y = oracle.make(40_000, 10)
    ring = np.empty((buffers, 4_000, 10))

    def batches():
        for number, start in enumerate(range(0, len(y), 4_000)):
            ring[number % buffers] = data[start : start + 4_000]
            yield ring[number % buffers], y[start : start + 4_000]

    assert oracle.gap(fit(batches, solver=solver), data, y) <= (1e-3 if solver == "sgd" else 1e-7)


def test_the_iterator_runs_in_the_callers_thread():
    database = sqlite3.connect(":memory:")
    database.execute("create table t (x, y)")
    database.executemany("insert into t values (?, ?)", zip(X[:, 0], Y.tolist(), strict=True))

    def batches():
        cursor = database.execute("select * from t")
        while len(rows := np.array(cursor.fetchmany(1_000))):
            yield rows[:, :1], rows[:, 1]

    model = fit(batches)
    database.close()
    assert oracle.gap(model, X[:, :1], Y) <= 1e-7


def test_one_seed_gives_the_same_bits():
    data, y = oracle.make(60_000, 5, dtype=np.float32)
    assert_array_equal(fit(chunked(data, y)).coef, fit(chunked(data, y)).coef)


def test_arithmetic_goes_on_while_the_next_chunk_is_read():
    started = threading.Event()

    def chunks():
        yield [started.set], 1
        yield [partial(bool, started.wait(10))], 1

    assert [list(results) for results in prefetch.overlapped(chunks())] == [[None], [True]]


def test_an_iterator_may_start_to_refill_its_buffer_late():
    data, y = oracle.make(30_000, 10)
    buffer = np.empty((1_000, 10))

    def batches():
        for start in range(0, len(y), 1_000):
            buffer[:] = data[start : start + 1_000]
            yield buffer if start > 20_000 else buffer.copy(), y[start : start + 1_000]

    assert oracle.gap(fit(batches), data, y) <= 1e-7


def _later(change, *, passes=1):
    """Four chunks, to which `change` is made after so many passes."""
    calls = count()

    def batches():
        parts = [[X[i::4].copy(), Y[i::4].copy(), np.ones(750)] for i in range(4)]
        if next(calls) >= passes:
            change(parts)
        return iter(parts)

    return batches


def _set(chunk, field, where, value):
    return lambda parts: parts[chunk][field].__setitem__(where, value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_set(2, 0, (7, 1), np.nextafter(X[2::4][7, 1], 9)), "chunk 2 is not as it was"),
        (_set(1, 1, 0, 1 - Y[1]), "chunk 1 is not as it was"),
        (_set(3, 2, 5, 2.0), "chunk 3 is not as it was"),
        (_set(1, 1, 0, 5), "chunk 1 .* y holds 5, which it did not"),
        (_set(2, 0, slice(None), X[2::4][::-1]), "chunk 2 is not as it was"),
        (_set(0, 0, slice(None), X[::4, ::-1]), "chunk 0 is not as it was"),
        (list.pop, "ended before chunk 3.* 3000 rows then, and has 2250"),
        (lambda parts: parts.append(parts[0]), "chunk 4 is not as it was.* has more"),
        (list.clear, "ended at chunk 0 .* fresh iterator"),
    ],
)
@pytest.mark.parametrize("passes", [1, 3])
def test_a_stream_that_changes_is_refused(change, message, passes):
    with pytest.raises(ValueError, match=message):
        fit(_later(change, passes=passes))


@pytest.mark.parametrize("chunk", [20, 21, 22])
def test_a_long_stream_is_checked_in_turns(chunk, monkeypatch):
    monkeypatch.setattr(checksums, "_ALWAYS_ENTRIES", 0)

    def stream(change):
        calls = count()
        return lambda: ((data[rows], Y[rows]) for data, rows in change(next(calls)))

    def altered(call):
        data = X.copy()
        data[100 * chunk, 0] += 1e-9 * bool(call)
        return ((data, slice(start, start + 100)) for start in range(0, 3_000, 100))

    def swapped(call):
        order = np.arange(3_000)
        order[[100 * chunk, -200]] = np.roll(order[[100 * chunk, -200]], call)
        return ((X, rows) for rows in order.reshape(30, 100))

    with pytest.raises(ValueError, match=f"chunk {chunk} is not as it was"):
        fit(stream(altered))
    assert oracle.gap(fit(stream(swapped)), X, Y) <= 1e-7


def test_a_stream_that_no_longer_ends_is_refused():
    calls = count()
    with pytest.raises(ValueError, match="changed between passes"):
        fit(lambda: repeat((X, Y)) if next(calls) else [(X, Y)])


def _replace(chunk, field, value):
    return lambda parts: parts[chunk].__setitem__(field, value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_replace(2, 0, X[:750, :3]), "chunk 2 .* X has 3 columns, but the first chunk has 4"),
        (_replace(1, 1, Y[:9]), r"chunk 1 .* y must have shape \(750,\)"),
        (_replace(1, 1, np.full(750, "a")), "chunk 1 .* labels such as 'a' beside 0, 1"),
        (_replace(3, 1, X[:750, 0]), "chunk 3 .* continuous"),
        (_replace(3, 2, None), "chunk 3 .* weights for all rows, or for none"),
        (_set(3, 0, (4, 2), np.nan), "chunk 3 .* nan in row 4, column 2"),
        (_set(1, 2, 6, -1), "chunk 1 .* -1.0 in row 6"),
        (lambda parts: parts.append(X), r"chunk 4 .* must be a tuple \(X, y\)"),
        (lambda parts: [part.append(X[:750, :3]) for part in parts], "offset must hold 1 number"),
        (lambda parts: [part[1].fill(1) for part in parts], "only one class"),
        (lambda parts: [part[2].fill(0) for part in parts], "zero for every row"),
        (list.clear, "no rows"),
    ],
)
def test_bad_chunks_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        fit(_later(change, passes=0))


def test_wrong_ways_to_give_a_stream():
    once = chunked(X, Y)()
    for arguments, message in [
        ((once,), "one-shot iterator"),
        ((lambda: once,), "fresh iterator"),
        (([(X, Y)],), "y is missing"),
        ((chunked(X, Y), Y), "y goes into each chunk"),
        ((lambda: None,), "not NoneType"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(*arguments)


@pytest.mark.parametrize("classes", [2, 3])
def test_prediction_streams(classes):
    data, y = oracle.make(classes=classes)
    offset = np.random.default_rng(0).normal(size=(len(y), 3) if classes == 3 else len(y))
    plain, shifted = fit(data, y), fit(data, y, offset=offset)
    assert_array_equal(plain.predict(chunked(data, y)), plain.predict(data))
    assert_allclose(
        plain.logits(iter([data[:9], data[:0], csr_array(data[9:])])), plain.logits(data)
    )
    assert_allclose(
        shifted.predict_proba(chunked(data, y, None, offset)),
        shifted.predict_proba(data, offset=offset),
    )
    with pytest.raises(ValueError, match=r"chunk 1 .* nan in row 0"):
        plain.predict(iter([data, data * np.nan]))
    with pytest.raises(ValueError, match="fitted with offsets"):
        shifted.predict(chunked(data, y))

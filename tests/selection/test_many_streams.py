import threading
import tracemalloc
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jaxlogreg as jl
from jaxlogreg.selection import together
from tests import oracle
from tests.chunking import chunked


def targets(X, classes):
    rng = np.random.default_rng(1)
    return np.column_stack([oracle.draw_labels(X, each, rng) for each in classes])


def fit_counting(*arrays, **options):
    """The models, and how often the stream was opened."""
    opened, batches = [], chunked(*arrays)
    return jl.fit_many(lambda: opened.append(1) or batches(), **options), len(opened)


def assert_same(model, alone, X):
    assert (model.status, model.classes.tolist()) == (alone.status, alone.classes.tolist())
    assert model.gap <= 1e-7
    assert_allclose(model.history.objective[-1], alone.history.objective[-1], rtol=2e-7)
    assert_allclose(model.predict_proba(X), alone.predict_proba(X), atol=3e-3)
    assert_allclose(model.class_totals, alone.class_totals)


X = oracle.make(30_000, 5)[0]
Y = targets(X, [2] * 12)
W = np.random.default_rng(2).poisson(1.0, Y.shape)
CASES = {
    "plain": (X, Y, None, {}),
    "weights": (X, Y, W, {"l2": 1e-4}),
    "classes": (X, targets(X, [3, 2, 4] * 4), None, {}),
    "sparse": (scipy.sparse.csr_array(X * (abs(X) > 1)), Y, W, {"l2": 1e-4}),
    "l1": (X, Y, None, {"l1": 1e-3, "standardize": True}),
    "rare": (X, Y * (W > 3), None, {"class_weight": "balanced"}),
    "short": (X[:500], Y[:500], W[:500], {"l2": 1e-3, "standardize": True}),
}


@pytest.mark.parametrize("case", CASES)
def test_fits_share_their_reads_and_equal_single_fits(case):
    X, Y, W, options = CASES[case]
    _, reads_of_one = fit_counting(X, Y[:, :1], None if W is None else W[:, :1], **options)
    models, reads = fit_counting(X, Y, W, **options)
    assert reads <= max(model.passes for model in models) + 2 < 2.5 * reads_of_one
    for j, model in enumerate(models):
        weight = None if W is None else W[:, j]
        assert_same(model, jl.fit(X, Y[:, j], sample_weight=weight, **options), X)


@pytest.mark.parametrize("n", [300, 30_000])
def test_a_separated_target_gets_the_ridge(n):
    labels = np.c_[Y[:n, 0], X[:n, 0] > 0]
    with pytest.warns(jl.SeparationWarning, match="1 of 2 fits"):
        models = jl.fit_many(chunked(X[:n], labels))
    with pytest.warns(jl.SeparationWarning):
        alone = jl.fit(X[:n], labels[:, 1])
    assert [model.status for model in models] == ["converged", "separated"]
    assert_allclose(models[1].ridge, alone.ridge, rtol=0.05)  # it rests on a sample's medians
    assert_allclose(models[1].coef[0], alone.coef[0], rtol=0.05)


@pytest.mark.parametrize("shared", ["labels", "weights"])
def test_a_vector_serves_all_fits_in_any_number_of_groups(shared, monkeypatch):
    monkeypatch.setattr(together, "MOST", 2)
    labels, weights = (Y[:, 0], W[:, :5]) if shared == "labels" else (Y[:, :5], W[:, 0])
    ours = jl.fit_many(chunked(X, labels, weights, X[:, 0] ** 2))
    reference = jl.fit_many(X, labels, sample_weight=weights, offset=X[:, 0] ** 2)
    for model, same in zip(ours, reference, strict=True):
        assert_allclose(model.coef, same.coef, atol=2e-3)


@pytest.mark.filterwarnings("ignore::jaxlogreg.SeparationWarning")
def test_separated_targets_share_their_searches():
    labels = X @ np.random.default_rng(0).normal(size=(5, 12)) > 0
    models, reads = fit_counting(X, labels)
    assert {model.status for model in models} == {"separated"}
    assert reads < 2 * max(model.passes for model in models)


@pytest.mark.parametrize("fault", [OSError, KeyboardInterrupt, None])
def test_the_iterator_stays_in_the_calling_thread_and_a_failure_leaves_no_threads(fault):
    readers, before = [], set(threading.enumerate())

    def batches():
        readers.append(threading.current_thread())
        yield X, Y, W
        if fault and len(readers) == 3:
            raise fault
        yield np.where(X > 3, np.nan, X), Y, W

    with pytest.raises(fault or ValueError, match=None if fault else "chunk 1.*X holds nan"):
        jl.fit_many(batches, l2=0.01, standardize=True)
    assert set(readers) == {threading.current_thread()}
    for thread in set(threading.enumerate()) - before:
        if thread.daemon:
            thread.join(10)
            assert not thread.is_alive()


def test_classes_may_turn_up_late_and_in_any_order():
    labels = np.array(list("cab"))[np.sort(targets(X, [3, 3]), 0)]
    weights = W[:, :2] * 1.0
    labels[:9, 0], weights[:9, 0], weights[:, 1] = "b", 0, weights[:, 1] * (labels[:, 1] != "c")
    for j, model in enumerate(jl.fit_many(chunked(X, labels, weights))):
        assert_same(model, jl.fit(X, labels[:, j], sample_weight=weights[:, j]), X)


def test_a_fit_whose_rows_the_shared_sample_misses():
    X = oracle.make(200_000, 2)[0]
    labels, weights = targets(X, [2] * 8), np.ones((len(X), 8))
    weights[20:, 0] = 0
    spans = slice(20), slice(20, None)
    model = jl.fit_many(lambda: ((X[s], labels[s], weights[s]) for s in spans), l2=0.1)[0]
    assert_same(model, jl.fit(X[:20], labels[:20, 0], l2=0.1), X[:20])


def test_frames_are_encoded_once_and_labels_keep_their_kind():
    frame = pd.DataFrame({"x": np.where(np.arange(300) % 50, X[:300, 0], np.nan)})
    frame["t"] = [*"abc"] * 100
    grade = pd.Categorical.from_codes(W[:300, 0] % 3, ["low", "mid", "high"], ordered=True)
    labels = pd.DataFrame({"sick": np.where(Y[:300, 0], "yes", "no"), "grade": grade})
    given = {"missing_numbers": "drop", "l2": 0.01}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of the classes' order
        models = jl.fit_many(chunked(frame, labels, W[:300, :2]), **given)
        for j, model in enumerate(models):
            alone = jl.fit(frame, labels.iloc[:, j], sample_weight=W[:300, j], **given)
            assert_same(model, alone, frame[1:50])


def test_chunks_on_a_device():
    labels = targets(X[:400], [2, 3])
    batches = chunked(X[:400], labels, W[:400, :2], chunks=2)
    for j, model in enumerate(jl.fit_many(batches, l2=0.01, devices=jax.local_devices()[:1])):
        assert_same(model, jl.fit(X[:400], labels[:, j], sample_weight=W[:400, j], l2=0.01), X)


def test_a_stream_may_refill_its_buffers():
    def batches():
        buffers = X[:1_000].copy(), Y[:1_000, :2].copy(), W[:1_000, :2] * 1.0
        for i in range(0, len(X), 1_000):
            for buffer, array in zip(buffers, (X, Y[:, :2], W[:, :2]), strict=True):
                buffer[:] = array[i : i + 1_000]
            yield buffers

    assert_same(jl.fit_many(batches)[1], jl.fit(X, Y[:, 1], sample_weight=W[:, 1]), X)


def test_memory_does_not_grow_with_the_rows():
    peaks = []
    for repeats in (10, 40):
        tracemalloc.start()
        jl.fit_many(lambda count=repeats: [(X[:5_000], Y[:5_000], W[:5_000])] * count, l2=0.01)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 150_000 * Y.shape[1] * 4


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        ((Y[:99, :2] * [1, 0],), None, "column 1: y has only one class"),
        ((Y[:99, :2], W[:99, :2] * [1, -1]), None, "chunk 0.*column 1: sample_weight holds -"),
        ((Y[:98, :2],), None, "X has 99 rows"),
        ((Y[:99, :2],), (Y[:99, [0, 2]],), "changed between passes"),
        ((Y[:99, :2],), (Y[:99, :2] * [1, 2],), "column 1: y holds 2, which it did not"),
        ((Y[:99, :2], W[:99, :2]), (Y[:99, :2], W[:99, :2] * [1, 2]), "changed between passes"),
    ],
)
def test_bad_chunks_are_named(first, later, message):
    passes = [first] * 2
    with pytest.raises(ValueError, match=message):
        jl.fit_many(lambda: [(X[:99], *(passes.pop() if passes else later or first))])

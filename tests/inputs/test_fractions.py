import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import softmax

import jaxlogreg as jl
from tests.chunking import chunked


def soft(n, classes):
    """A third of the rows have one class, and a third lack one."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    P = softmax(X @ rng.normal(size=(3, classes)) + rng.normal(size=(n, classes)), 1)
    P[::3] = P[::3] == P[::3].max(1, keepdims=True)
    P[1::3] *= P[1::3].min(1, keepdims=True) < P[1::3]
    return X, P / P.sum(1, keepdims=True)


def by_repeating(X, P, weight=1, **options):
    n, classes = P.shape
    y, weights = np.arange(classes).repeat(n), (P.T * weight).ravel()
    return jl.fit(np.tile(X, (classes, 1)), y, sample_weight=weights, **options)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    ("n", "storage", "options"),
    [
        (200, np.asarray, {}),
        (30_000, np.float32, {"l2": 1e-4}),
        (200, scipy.sparse.csr_array, {"l1": 0.01}),
        (200, np.asarray, {"devices": jax.local_devices()[:1]}),
    ],
)
def test_the_fit_is_that_of_repeated_rows(classes, n, storage, options):
    (X, P), weight = soft(n, classes), np.arange(n) % 4
    ours = jl.fit(storage(X), P, probabilities=True, sample_weight=weight, **options)
    reference = by_repeating(X, P, weight, **options)
    assert (ours.status, ours.classes.tolist()) == ("converged", [*range(classes)])
    assert_allclose(ours.history.objective[-1], reference.history.objective[-1], rtol=1e-6)
    assert_allclose(ours.predict_proba(X), reference.predict_proba(X), atol=2e-3)
    assert_allclose(ours.class_totals, weight @ P)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("mixed", [False, True], ids=["one column", "two columns"])
def test_a_row_that_is_shared_among_classes_is_not_separated_from_them(classes, mixed):
    X, P = soft(200, classes)
    X = np.c_[X, (np.arange(200) < 5) + mixed * X[:, 0]]
    P[:5] = np.eye(classes)[0] if classes == 2 else [0.7, 0.3, 0]
    with pytest.warns(jl.SeparationWarning, match="Some rows"):
        assert 3 in (model := jl.fit(X, P, probabilities=True)).separating_columns
    assert model.summary(X, P).marks[-2] == "separating"
    P[0] = 0.999 * P[0] + 0.001 / classes
    assert jl.fit(X, P, probabilities=True).status == "converged"


def test_smoothed_labels_of_separable_classes_have_an_optimum():
    X = soft(200, 2)[0]
    assert jl.fit(X, 0.01 + 0.98 * (X[:, 0] > 0), probabilities=True).status == "converged"


def test_a_checkpoint_tells_probabilities_apart(tmp_path):
    X, P = soft(50, 2)
    jl.fit(X, P[:, 1], probabilities=True, checkpoint=tmp_path / "state")
    with pytest.raises(ValueError, match="the rows"):
        jl.fit(X, P[:, 1] ** 2, probabilities=True, checkpoint=tmp_path / "state")


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0.2, 1.5, 0], {"probabilities": True}, "1.5 in row 1"),
        ([0.2, 0.5, np.nan], {"probabilities": True}, "nan in row 2"),
        ([[1, 0], [0.5, 0.4], [0, 1]], {"probabilities": True}, "0.9 in row 1.*sum"),
        ([[1, 0, 0], [0.5, 0, 0.5], [0, 0, 1]], {"probabilities": True}, "for class 1"),
        ([0.2, 0.5, 0.7], {}, "probabilities=True"),
        ([1, 5, 2], {"trials": 4}, "5 in row 1.*more successes"),
        ([1, 0.5, 2], {"trials": 4}, "0.5 in row 1.*whole"),
        ([1, 0, 2], {"trials": [4, -1, 4]}, "trials holds -1.0 in row 1"),
        ([4, 4, 4], {"trials": 4}, "no failures"),
        ([1, 0, 1], {"trials": 4, "probabilities": True}, "cannot be used with trials"),
        ([1, 0, 1], {"trials": 4, "class_weight": "balanced"}, "with class_weight"),
    ],
)
def test_bad_labels_are_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        jl.fit([[0], [1], [2]], y, **options)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    ("n", "storage", "weighted", "options"),
    [
        (200, np.asarray, False, {}),
        (30_000, np.float32, True, {"l2": 1e-4}),
        (30_000, np.asarray, False, {}),
        (200, scipy.sparse.csr_array, True, {"l1": 0.01}),
        (200, np.asarray, True, {"devices": jax.local_devices()[:1]}),
    ],
)
def test_a_stream_gives_the_fit_of_the_array(classes, n, storage, weighted, options):
    (X, P), weight = soft(n, classes), np.arange(n) % 4 if weighted else None
    order = np.argsort(P[:, 0])  # so that the first chunks lack a class
    X, P = storage(X[order]), P[order]
    ours = jl.fit(chunked(X, P, weight, chunks=3), probabilities=True, **options)
    reference = jl.fit(X, P, probabilities=True, sample_weight=weight, **options)
    assert (ours.status, ours.classes.tolist()) == ("converged", [*range(classes)])
    assert_allclose(ours.history.objective[-1], reference.history.objective[-1], rtol=1e-6)
    assert_allclose(ours.predict_proba(X), reference.predict_proba(X), atol=2e-3)
    assert_allclose(ours.class_totals, reference.class_totals)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_stream_of_probabilities_serves_sgd_and_summary(classes):
    (X, P), weight = soft(400, classes), np.arange(400) % 4
    batches, model = chunked(X, P, weight), jl.fit(X, P, sample_weight=weight, probabilities=True)
    assert jl.fit(batches, probabilities=True, solver="sgd").status == "converged"
    assert str(model.summary(batches)) == str(model.summary(X, P, sample_weight=weight))


def test_a_stream_may_refill_its_probabilities():
    (X, P), buffer = soft(2_000, 2), np.empty(100)

    def batches():
        for i in range(0, len(X), 100):
            buffer[:] = P[i : i + 100, 1]
            yield X[i : i + 100], buffer

    reference = jl.fit(X, P, probabilities=True)
    assert_allclose(jl.fit(batches, probabilities=True).coef, reference.coef, rtol=1e-6)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([0, 1], [0.2, 1.5], "chunk 1.*1.5 in row 1"),
        ([0, 1], [np.nan, 0], "chunk 1.*nan in row 0"),
        ([0, 1], [[1, 0], [0.5, 0.4]], "chunk 1.*0.9 in row 1.*sum"),
        ([0, 1], np.eye(3)[:2], "chunk 1.*of 3 classes, but the first chunk has 2"),
        (np.eye(3)[:2], np.eye(3)[:2], "no probability for class 2"),
    ],
)
def test_bad_probabilities_in_a_stream_are_named(first, second, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(lambda: [([[0], [1]], first), ([[2], [3]], second)], probabilities=True)


def test_a_stream_takes_no_trials():
    with pytest.raises(ValueError, match="cannot be used with batches"):
        jl.fit(lambda: [([[0], [1]], [1, 2])], trials=3)

"""PyTorch's and CuPy's arrays on a card. Without one, an imitation of CuPy's stands in."""

from contextlib import nullcontext
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from jaxlogreg.maths import tensors
from tests import oracle


class Imitation:
    """Like an array on a card, it refuses to become NumPy's, and can be shared by DLPack."""

    __module__ = "cupy"
    device, kind = nullcontext(), 1

    def __init__(self, values):
        self._values, self.shape, self.flags = values, values.shape, values.flags
        self.data = SimpleNamespace(ptr=values.ctypes.data)

    @classmethod
    def of(cls, values):
        raw = np.empty(values.nbytes + 64, np.uint8)
        aligned = raw[-raw.ctypes.data % 64 :][: values.nbytes].view(values.dtype)
        aligned[:] = values.ravel()
        return cls(aligned.reshape(values.shape))

    def __getitem__(self, rows):
        return Imitation(self._values[rows])

    def __setitem__(self, rows, other):
        self._values[rows] = other._values

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return self.kind, 0

    def __dlpack__(self, **options):
        assert self.flags.c_contiguous
        assert not self.data.ptr % 16
        return self._values.__dlpack__(**options)

    def copy(self, order):
        return Imitation.of(self._values)

    def get(self):
        return self._values.copy()


@pytest.fixture(params=["torch", "cupy"])
def tensor(request, entries, monkeypatch):
    """A function that puts an array on the card, as one of the library's."""
    on_card = jax.default_backend() == "gpu"
    if not on_card:
        monkeypatch.setattr(tensors, "_CARD", (1, "cpu"))
    if request.param == "cupy":
        return pytest.importorskip("cupy").asarray if on_card else Imitation.of
    torch = pytest.importorskip("torch")
    return lambda values: torch.tensor(values, device="cuda" if on_card else "cpu")


def test_a_tensor_is_used_in_place_and_a_slice_is_copied(tensor, entries, idle_host):
    X, y = oracle.make(entries // 5 + 1, 5, dtype=np.float32)
    on_X, on_y = tensor(X), tensor(y)
    address = on_X.data_ptr() if hasattr(on_X, "data_ptr") else on_X.data.ptr
    assert tensors.from_tensor(on_X).unsafe_buffer_pointer() == address
    assert_array_equal(tensors.from_tensor(on_X[:, ::2]), X[:, ::2])
    start = jl.Params(tensor(np.zeros(5)), 0.0)
    with idle_host():
        model = jl.fit(on_X[1:], on_y[1:], l2=1e-6, init=start)
        predicted = model.predict(on_X[1:])
    assert oracle.gap(model, X[1:], y[1:], l2=1e-6) < 1e-7
    assert_array_equal(predicted, model.predict(X[1:]))


@pytest.mark.parametrize("buffers", [1, 2])
def test_a_stream_may_refill_its_tensors(tensor, entries, buffers):
    X, y = oracle.make(entries // 4, 4, dtype=np.float32)
    size = len(X) // 12
    ring = [tensor(X[:size]) for _ in range(buffers)]

    def batches():
        for number in range(12):
            rows, buffer = slice(number * size, (number + 1) * size), ring[number % buffers]
            buffer[:] = tensor(X[rows])
            yield buffer, y[rows]

    assert oracle.gap(jl.fit(batches, l2=1e-6), X, y, l2=1e-6) < 1e-7


@pytest.mark.parametrize("tensor", ["torch"], indirect=True)
def test_a_view_with_a_pending_negation_keeps_its_signs(tensor):
    X = oracle.make(400, 3, dtype=np.float32)[0]
    for view in (tensor(-X)._neg_view(), tensor(-1j * X).conj().imag):
        assert view.is_neg()
        assert_array_equal(tensors.from_tensor(view), X)


def test_estimators_fit_and_score_tensors(tensor):
    X, y = oracle.make(400, 3)
    given = X, y, 1.0 + np.arange(400) % 3
    options = {"cv": 2, "Cs": [1.0], "scoring": "roc_auc"}
    for estimator in (
        jl.LogisticRegression(class_weight={0: 1, 1: 2, 2: 3}),
        jl.LogisticRegressionCV(**options),
    ):
        expected, coef = estimator.fit(*given).score(*given), estimator.coef_
        found = estimator.fit(*map(tensor, given)).score(*map(tensor, given))
        assert found == pytest.approx(expected)
        assert_allclose(estimator.coef_, coef, rtol=1e-5)


def test_pure_functions_take_tensors(tensor):
    X, y = oracle.make(400, 3, dtype=np.float32)
    params, weight = jl.Params(np.float32([1, 2, 3]), np.float32(0)), np.arange(400.0)
    expected = oracle.objective(params, X, y, sample_weight=weight)
    found = jl.loss(params, tensor(X), tensor(y), sample_weight=tensor(weight))
    assert float(found) == pytest.approx(expected, rel=1e-6)
    slope = jax.grad(jl.loss)(params, tensor(X), tensor(y))
    assert_allclose(slope.coef, jl.gradient(params, X, y).coef, rtol=1e-5)
    assert_array_equal(jl.predict(params._replace(coef=tensor(params.coef)), X), X @ [1, 2, 3] > 0)
    assert_allclose(jl.sigmoid(tensor(X)), 1 / (1 + np.exp(-X)), rtol=1e-6)
    assert "dot_general" in jl.gd_step.lower(params, X, y, 0.1).as_text()


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the imitation is in the host's memory")
def test_a_tensor_may_be_overwritten_as_soon_as_a_call_returns(monkeypatch):
    monkeypatch.setattr(tensors, "_CARD", (1, "cpu"))
    X, y = oracle.make(200_000, 10, dtype=np.float32)
    params = jl.Params(np.ones(10, np.float32), np.float32(0))
    for function in (jl.gradient, jax.grad(jl.loss)):
        expected, buffer = np.asarray(function(params, X, y).coef), Imitation.of(X)
        found = function(params, buffer, y)
        buffer._values[-1000:] = np.nan
        assert_allclose(found.coef, expected, rtol=1e-5)


def test_a_jax_that_cannot_use_the_card_says_how_to_get_one(monkeypatch):
    monkeypatch.setattr(tensors, "_CARD", (1, "none"))
    monkeypatch.setattr(tensors.cuda, "why_unused", lambda: "it lacks the cuda extra.")
    with pytest.raises(ValueError, match="is on a GPU, but it lacks the cuda extra"):
        jl.fit(*map(Imitation.of, oracle.make()))


def test_managed_memory_goes_by_way_of_the_host():
    X, y = oracle.make()
    managed = Imitation.of(X)
    managed.kind = 13
    assert_array_equal(jl.fit(managed, y).coef, jl.fit(X, y).coef)

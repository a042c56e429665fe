"""Fits whose rows, labels and samples stay on an accelerator."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special

import jaxlogreg as jl
from jaxlogreg import cuda
from jaxlogreg.data import compiled, placement, split
from jaxlogreg.inputs import idle_card
from tests import awkward, oracle


def there(*arrays):
    with jax.enable_x64(True):
        return jax.device_put(arrays)


def excess(model, X, y, **options):
    """How far F is above that of the host's fit, which other tests hold to the oracle."""
    best = jl.fit(X, y, tol=1e-9, **options)
    ours, theirs = (oracle.objective(each.params, X, y, **options) for each in (model, best))
    return ours / theirs - 1


@pytest.fixture(autouse=True)
def host_arrays_stay(monkeypatch):
    monkeypatch.setattr(placement, "_WORTH_A_TRANSFER", np.inf)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_the_optimum_without_the_host(entries, dtype, idle_host):
    X, y = oracle.make(entries // 8 + 3, 8)
    X = (X * np.logspace(-3, 3, 8) + [0, 0, 0, 50, 0, 0, 0, 0]).astype(dtype)
    with idle_host():
        model = jl.fit(*there(X, 10 * y - 3))
    assert (model.status, model.classes.tolist()) == ("converged", [-3, 7])
    assert oracle.gap(model, X.astype(np.float32), y) < 1e-7
    expected = X.astype(float) @ model.coef + model.intercept
    np.testing.assert_allclose(model.logits(*there(X)), expected, atol=1e-11)


@pytest.mark.parametrize(("classes", "l2"), [(2, None), (3, 1e-6)])
def test_a_warm_fit_makes_at_most_three_calls(entries, classes, l2, monkeypatch):
    data = there(*oracle.make(entries // 4, 4, classes=classes, dtype=np.float32))
    jl.fit(*data, l2=l2)
    run, calls = compiled.run, []
    monkeypatch.setattr(
        compiled, "run", lambda *args, **static: calls.append(1) or run(*args, **static)
    )
    model = jl.fit(*data, l2=l2)
    assert model.status == "converged"
    assert len(calls) <= 3


def test_weights_offsets_and_a_rare_column(entries):
    X, y = oracle.make(entries // 4, 4, dtype=np.float32)
    rng = np.random.default_rng(0)
    X[:, 3] = np.arange(len(X)) % (len(X) // 30) == 7
    weight, offset = (
        rng.lognormal(size=len(X)) * (rng.random(len(X)) > 0.1),
        rng.normal(size=len(X)),
    )
    X[weight == 0, 0] = 1e30
    *data, on_weight, on_offset = there(X, y, weight, offset)
    model = jl.fit(*data, sample_weight=on_weight, offset=on_offset, class_weight={0: 3}, l2=1e-9)
    assert model.status == "converged"
    options = {"sample_weight": weight * np.where(y, 1, 3), "offset": offset, "l2": 1e-9}
    assert oracle.gap(model, X, y, **options) < 1e-7


@pytest.mark.parametrize("watched", [False, True], ids=["one program", "from the host"])
@pytest.mark.parametrize("case", ["dense", "blocks", "l1"])
def test_many_classes(entries, case, watched, only):
    X, y = oracle.make(entries // 12, 12, classes=4, dtype=np.float32)
    only("blocks" if case == "blocks" else "dense")
    options = {"l1": 1e-3} if case == "l1" else {"l2": 1e-5}
    model = jl.fit(*there(X, y + 1.0), callback=(lambda _: None) if watched else None, **options)
    assert (model.status, model.classes.tolist()) == ("converged", [1, 2, 3, 4])
    assert model.passes < 30
    assert excess(model, X, y, **options) < 1e-7


def test_a_host_array_too_large_for_the_device_visits_it(entries, monkeypatch):
    X, y = oracle.make(entries // 6, 6, dtype=np.float32)
    X, y = X[np.argsort(y, stable=True)], np.sort(y)
    monkeypatch.setattr(placement, "_room", lambda _: 0.9 * X.nbytes)
    monkeypatch.setattr(split, "VISITOR_BYTES", X.nbytes // 5)
    model = jl.fit(X, y, l2=1e-6, devices=jax.devices()[0])
    assert model.status == "converged"
    assert oracle.gap(model, X, y, l2=1e-6) < 1e-7


def test_rows_that_prove_not_to_fit_pass_through_the_device(entries, monkeypatch):
    X, y = oracle.make(entries // 6, 6, dtype=np.float32)
    send, refused = placement.send, []

    def with_little_memory(rows, device):
        if rows.nbytes > X.nbytes / 3:
            refused.append(len(rows))
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return send(rows, device)

    monkeypatch.setattr(placement, "send", with_little_memory)
    model = jl.fit(X, y, l2=1e-6, devices=jax.devices()[0])
    assert refused == [len(X), len(X) // 2]
    assert oracle.gap(model, X, y, l2=1e-6) < 1e-7


def test_a_card_with_slow_float64_multiplies_in_float32_where_that_serves(entries, monkeypatch):
    monkeypatch.setattr(cuda, "has_slow_float64", lambda device: device is not None)
    run, functions = compiled.run, set()

    def noting(jitted, *args, **static):
        functions.add(static.get("function", jitted).__name__)
        return run(jitted, *args, **static)

    monkeypatch.setattr(compiled, "run", noting)
    X, y = oracle.make(entries // 40, 16, classes=3)
    model = jl.fit(*there(X, y), l2=1e-4, callback=lambda _: None)
    assert excess(model, X, y, l2=1e-4) < 1e-7
    X = X.astype(np.float32)
    np.testing.assert_allclose(model.logits(*there(X)), model.logits(X), atol=1e-5)
    assert functions & {"_hessian", "_rough_hessian", "_logits"} == {"_rough_hessian"}
    X[5, 0] += 1e6  # in float32 its term would be off by 0.01
    np.testing.assert_allclose(model.logits(*there(X)), model.logits(X), atol=1e-5)


def test_chunks_and_a_summary(entries, idle_host):
    X, y = oracle.make(entries // 8, 8, dtype=np.float32)
    X[:, 3] = np.arange(len(X)) % (len(X) // 30) == 7
    chunks = [there(X[part::2], y[part::2]) for part in range(2)]
    with idle_host():
        model = jl.fit(lambda: iter(chunks))
        on_card = model.summary(lambda: iter(chunks))
    assert excess(model, X, y) < 1e-7
    np.testing.assert_allclose(on_card.std_err.coef, model.summary(X, y).std_err.coef, rtol=1e-6)


def test_minibatches(entries):
    X, y = oracle.make(entries // 8 + 3, 8, dtype=np.float32)
    model = jl.fit(*there(X, y), l2=1e-4, solver="sgd")
    assert model.status == "converged"
    assert oracle.gap(model, X, y, l2=1e-4) < 1e-3


@pytest.mark.parametrize("entries", ["simulated"], indirect=True)
def test_bad_input_is_named_as_on_the_host(entries):
    X, y = oracle.make(40, 2, dtype=np.float32)
    with pytest.raises(ValueError, match="y holds nan in row 5"):
        jl.fit(*there(X, np.where(np.arange(40) == 5, np.nan, y)))
    with pytest.raises(ValueError, match=r"sample_weight holds -1.* in row 0"):
        jl.fit(*there(X, y), sample_weight=-jnp.ones(40))
    X[7, 1] = np.inf
    with pytest.raises(ValueError, match="row 7, column 1"):
        jl.fit(*there(X, y))


def test_a_card_that_jax_cannot_use_is_mentioned_once(monkeypatch, caplog):
    monkeypatch.setattr(idle_card, "_has_idle_card", lambda: True)
    monkeypatch.setattr(cuda, "why_unused", lambda: "it lacks the cuda extra.")
    monkeypatch.setattr(idle_card, "_LARGE", 1000)
    idle_card._say_once.cache_clear()
    jl.fit(*oracle.make(100, 5))
    assert not caplog.text
    for _ in range(2):
        jl.fit(*oracle.make(500, 5))
    assert caplog.text.count("cuda extra") == 1


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(0, 24, 2))
@pytest.mark.filterwarnings("ignore::jaxlogreg.SeparationWarning")
def test_awkward_problems_on_a_card(seed):
    X, y, options, _ = awkward.problem(seed, largest=300_000)
    model = jl.fit(*there(X, y), **options)
    assert model.status == jl.fit(X, y, **options).status
    assert excess(model, X, y, **options) < 1e-7


@pytest.mark.gpu
@pytest.mark.parametrize("solver", ["gd", optax.lbfgs()], ids=["gd", "lbfgs"])
def test_full_batches_on_a_card(solver):
    X, y = oracle.make(1_000_000, 20, dtype=np.float32)
    model = jl.fit(*there(X, y), l2=1e-4, solver=solver)
    assert model.status == "converged"
    assert excess(model, X, y, l2=1e-4) < 1e-7


@pytest.mark.gpu
@pytest.mark.parametrize("classes", [2, 40])
def test_pure_functions_on_a_card_keep_float32s_digits(classes):
    X, y = oracle.make(100_000, 128, classes=classes, dtype=np.float32)
    shape = () if classes == 2 else (classes,)
    coef = np.random.default_rng(1).normal(size=(*shape, 128)).astype(np.float32) / 8
    params = jl.Params(coef, np.zeros(shape, np.float32))
    found = [np.asarray(f(params, X, y).coef) for f in (jl.gradient, jax.grad(jl.loss))]
    assert float(jl.loss(params, X, y)) == pytest.approx(oracle.objective(params, X, y), rel=1e-6)
    z = X.astype(float) @ coef.T
    p = scipy.special.expit(z) if classes == 2 else scipy.special.softmax(z, axis=1)
    np.testing.assert_allclose(jl.predict_proba(params, X), p, rtol=2e-5)
    expected = (p - (y if classes == 2 else np.eye(classes)[y])).T @ X / len(X)
    for slope in found:
        np.testing.assert_allclose(slope, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.gpu
@pytest.mark.parametrize("width", [100, 101])
def test_over_two_billion_entries_with_the_signal_in_the_last_rows(width):
    n, last = 2**31 // width + 200_000, 100_000
    X, y = oracle.make(last, width, dtype=np.float32)

    @jax.jit
    def whole(X, y):
        return jnp.pad(X, ((n - last, 0), (0, 0))), jnp.append(jnp.arange(n - last) % 2, y)

    model = jl.fit(*whole(X, y), fit_intercept=False, tol=1e-10)
    np.testing.assert_allclose(model.coef, jl.fit(X, y, fit_intercept=False).coef, atol=1e-3)

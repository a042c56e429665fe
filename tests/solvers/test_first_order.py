import math
import time

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxlogreg as jl
from jaxlogreg import ConvergenceWarning, Params, fit
from jaxlogreg.data import compiled, placement, shuffling
from tests import oracle

X, Y = oracle.make(2_000, 4)
RAW = (X + 0.5 * X[:, :1]) * [1e4, 1, 1e-3, 50] + [0, 1e4, 0, 1.7e9]
ZERO = Params(np.zeros(4), np.float64(0))


@pytest.fixture(params=["device", "host"])
def storage(request, monkeypatch):
    if request.param == "host":
        monkeypatch.setattr(placement, "_FREE_TO_COPY", 0)
        monkeypatch.setattr(shuffling, "_BUFFER_BYTES", 2**15)


@pytest.mark.parametrize(
    ("solver", "batch_size", "tol"),
    [
        ("gd", None, 1e-7),
        ("sgd", None, 1e-3),
        (optax.lbfgs(), None, 1e-7),
        (optax.adam(0.05), None, 1e-7),
        (optax.adam(0.003), 64, 1e-3),
    ],
    ids=["gd", "sgd", "lbfgs", "adam", "adam-minibatch"],
)
@pytest.mark.parametrize("classes", [2, 3])
def test_every_solver_reaches_its_tol_on_raw_columns(solver, batch_size, tol, classes):
    rng = np.random.default_rng(0)
    y = oracle.draw_labels(X, classes, rng)
    offset = rng.normal(size=(len(y), classes) if classes > 2 else len(y))
    options = {"l2": 1e-4, "sample_weight": rng.exponential(5, len(y)), "offset": offset}
    model = fit(RAW, y, solver=solver, batch_size=batch_size, **options)
    assert model.status == "converged"
    assert oracle.gap(model, RAW, y, **options) <= tol
    assert_allclose(
        model.history.objective[-1], oracle.objective(model.params, RAW, y, **options), rtol=1e-8
    )


@pytest.mark.parametrize("solver", ["gd", "sgd"])
@pytest.mark.usefixtures("storage")
def test_without_an_intercept_in_float32(solver):
    data = (X * [100, 1, 0.01, 1] + 1).astype(np.float32)[:, [0, 1, 3]]
    model = fit(data, Y, solver=solver, fit_intercept=False)
    assert model.intercept == 0
    assert oracle.gap(model, data, Y, fit_intercept=False) <= (1e-7 if solver == "gd" else 1e-3)


@pytest.mark.parametrize(
    "learning_rate", [0.3, lambda t: 1 / math.sqrt(1 + t), optax.linear_schedule(1.0, 0.1, 4)]
)
@pytest.mark.usefixtures("x64")
def test_gd_takes_the_textbook_steps(learning_rate):
    data, params = X + np.array([0, 0, 0, 2]), ZERO
    for t in range(6):
        rate = learning_rate(t) if callable(learning_rate) else learning_rate
        params = jl.gd_step(params, data, Y, rate, l2=0.01)
    options = {
        "learning_rate": learning_rate,
        "l2": 0.01,
        "precondition": False,
        "tol": 0,
        "max_iter": 6,
    }
    # One batch of all rows makes SGD gradient descent.
    for model in (
        fit(data, Y, solver="gd", **options),
        fit(data, Y, solver="sgd", batch_size=10**6, **options),
    ):
        assert_allclose(np.append(*model.params), np.append(*params), rtol=1e-10)
        assert (model.status, model.iterations, len(model.history.objective)) == ("max_iter", 6, 7)


@pytest.mark.usefixtures("storage")
def test_an_epoch_uses_every_row_once():
    # Each row has a column of its own, whose coefficient records that row's updates.
    n, seen = 203, []

    def rate(t):
        seen.append(int(t))
        return 1.0

    y = np.arange(n) % 2
    model = fit(
        np.eye(n),
        y,
        solver="sgd",
        batch_size=10,
        learning_rate=rate,
        precondition=False,
        fit_intercept=False,
        l2=1e-30,
        tol=0,
        max_iter=1,
    )
    assert_allclose(np.sort(model.coef / (y - 0.5)), [1 / 10] * 200 + [1 / 3] * 3)
    assert seen == list(range(21))


@pytest.mark.parametrize("order", ["C", "F"])
def test_sgd_defaults_on_a_million_sorted_rows(order):
    data, y = oracle.make(10**6, 20, dtype=np.float32, strength=2)
    rows = np.argsort(y, stable=True)
    data, y = np.asarray(np.cumsum(data, 1)[rows] * np.float32(50) + 1000, order=order), y[rows]
    model, best = fit(data, y, solver="sgd", max_iter=10), fit(data, y)
    assert model.status == "converged"
    assert model.history.objective[-1] <= best.history.objective[-1] * (1 + 1e-3)


def test_default_gd_never_lets_the_loss_rise():
    assert (np.diff(fit(RAW, Y, solver="gd").history.objective) <= 1e-15).all()


def test_optax_gets_the_hand_gradient():
    options = {"precondition": False, "tol": 0, "max_iter": 5}
    theirs, ours = (
        fit(X, Y, solver=optax.sgd(0.5), **options),
        fit(X, Y, solver="gd", learning_rate=0.5, **options),
    )
    assert_allclose(theirs.coef, ours.coef, rtol=1e-12)


def test_weight_decay_is_no_penalty():
    with pytest.warns(ConvergenceWarning, match="max_iter=200"):
        assert (
            fit(X, Y, solver=optax.adamw(0.05, weight_decay=1), max_iter=200).status == "max_iter"
        )


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_too_large_a_rate_diverges(solver):
    with pytest.warns(ConvergenceWarning, match="Lower the learning rate"):
        model = fit(X, Y, solver=solver, learning_rate=1e3, l2=0.1)
    assert model.status == "diverged"
    assert np.isfinite(model.coef).all()


def test_private_aggregation_is_refused():
    with pytest.raises(ValueError, match="per-example gradients"):
        fit(X, Y, solver=optax.contrib.dpsgd(0.1, 1.0, 1.0, 0), batch_size=50)


@pytest.mark.parametrize("batch_size", [None, 500])
def test_unusual_optimizers(batch_size):
    options = {"batch_size": batch_size, "tol": 0, "max_iter": 5}
    for solver in (optax.noisy_sgd(0.5, key=0), optax.contrib.sam(optax.sgd(0.5), optax.sgd(0.01))):
        assert fit(X, Y, solver=solver, **options).history.objective[-1] < 0.68
    with pytest.raises(ValueError, match="cannot update Params"):
        fit(X, Y, solver=optax.lookahead(optax.sgd(0.1), 5, 0.5), **options)


@pytest.mark.parametrize("solver", ["auto", "gd", "sgd"])
def test_no_columns_give_the_class_shares(solver):
    model = fit(np.zeros((60, 0)), np.repeat([0, 1, 2], [10, 20, 30]), solver=solver)
    assert_allclose(model.predict_proba(np.zeros((1, 0))), [[1 / 6, 2 / 6, 3 / 6]], atol=0.02)


def test_a_bad_schedule_is_named():
    with pytest.raises(ValueError, match=r"learning_rate gave -1\.0 at update 2"):
        fit(X, Y, solver="gd", learning_rate=lambda t: 1.0 - t)


def test_without_preconditioning_k_classes_take_the_plain_loops_iterates(x64):
    y = oracle.draw_labels(X, 4, np.random.default_rng(0))
    adam, start = optax.adam(0.05), Params(np.full((4, 4), 0.1), np.full(4, 0.2))
    params, state = start, adam.init(start)
    for _ in range(10):
        update, state = adam.update(jl.gradient(params, X, y, l2=0.01), state)
        params = optax.apply_updates(params, update)
    plain = {"l2": 0.01, "precondition": False, "init": start}
    model = fit(X, y, solver=adam, tol=0, max_iter=10, **plain)
    assert_allclose(model.coef, params.coef, rtol=1e-8)
    assert_allclose(model.intercept, params.intercept, rtol=1e-8)
    # The part common to all classes fades slowly, and only the penalty shows it.
    model = fit(X, y, solver="gd", learning_rate=1, max_iter=2_000, **plain)
    assert model.status == "converged"
    assert oracle.gap(model, X, y, l2=0.01) <= 1e-7


def test_seconds_leave_out_all_compiling():
    """Tracing is made to take an hour, on a clock that JAX and the fit both read."""
    late, traced = [0.0], []

    def update(gradient, state, params):
        late[0] += 3_600
        traced.append(1)
        return jax.tree.map(lambda part: -0.1 * part, gradient), state

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + late[0])
        patch.setattr(compiled, "perf_counter", lambda: time.perf_counter() + late[0])
        solver = optax.GradientTransformation(lambda _: (), update)
        model = fit(X, Y, solver=solver, batch_size=100, tol=0, max_iter=3)
    assert traced
    assert 0 < model.history.seconds[-1] < 1_800

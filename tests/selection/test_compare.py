import jax
import numpy as np
import optax
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import jaxlogreg as jl
from jaxlogreg.selection import compare as module
from tests import oracle

X, Y = oracle.make(100, 3)
HELD_OUT = oracle.make(40, 3, seed=1)
SWEEP = {"l2": 0.01, "batch_size": 32, "max_iter": 4}


@pytest.fixture(autouse=True)
def no_windows():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def result():
    solvers = {"_$auto$": "auto", "SGD": "sgd"}
    return jl.compare(
        X, Y, solvers, seeds=3, learning_rates=[0.01, 0.5, 1e200], validation=HELD_OUT, **SWEEP
    )


def plain_loop(optimizer, X, y, shape, seed, batch_size, epochs):
    """The iterates of the loop that one would write, with a short last batch."""
    params = jl.Params(np.zeros((*shape, X.shape[1])), np.zeros(shape))
    rng, state = np.random.default_rng(seed), optimizer.init(params)
    yield params
    for _ in range(epochs):
        for rows in np.split(rng.permutation(len(y)), range(batch_size, len(y), batch_size)):
            gradient = jax.grad(jl.loss)(params, X[rows], y[rows], l2=0.01)
            updates, state = optimizer.update(gradient, state, params)
            params = optax.apply_updates(params, updates)
        yield jax.device_get(params)


@pytest.mark.parametrize(("classes", "batch_size"), [(2, 32), (3, 32), (3, None)])
def test_every_run_is_the_plain_loop(classes, batch_size):
    X, y = oracle.make(140, 3, classes=classes)
    names = np.array(["a", "b", "c"])[y]
    options = {"seeds": [7, 2], "learning_rates": [0.03, 0.3], "validation": (X[100:], names[100:])}
    found = jl.compare(
        X[:100], names[:100], {"Adam": optax.adam}, **options, **SWEEP | {"batch_size": batch_size}
    )
    assert [run[:3] for run in found.runs] == [("Adam", r, s) for r in (0.03, 0.3) for s in (7, 2)]
    best = oracle.optimum(X[:100], y[:100], l2=0.01)[0]
    assert best * (1 - 1e-9) < found.lower_bound <= best
    for run in found.runs:
        loop = optax.adam(run.learning_rate), X[:100], y[:100], (classes,) * (classes > 2)
        with jax.enable_x64(True):
            iterates = list(plain_loop(*loop, run.seed, batch_size or 100, 4))
        objective = [oracle.objective(each, X[:100], y[:100], l2=0.01) for each in iterates]
        assert_array_equal(run.epochs, range(5))
        assert_allclose(run.objective, objective)
        assert_allclose(run.gap, np.array(objective) / best - 1, atol=1e-8)
        assert_allclose(
            run.held_out_loss, [oracle.objective(p, X[100:], y[100:]) for p in iterates]
        )
        assert_allclose(run.params.coef, iterates[-1].coef)


def test_fifteen_runs_compile_one_program(compiles):
    def adam(rate):
        return optax.adam(rate)

    for expected, rates in ((1, [0.01, 0.1, 1]), (0, [0.02, 0.2, 2])):
        with compiles() as count:
            found = jl.compare(
                X.astype(np.float32), Y, {"Adam": adam}, seeds=5, learning_rates=rates, **SWEEP
            )
        assert (count(), len({run.objective[-1] for run in found.runs})) == (expected, 15)


def test_seconds_are_shared_and_leave_out_monitoring(monkeypatch):
    ticks, score = iter(range(10**6)), module._mean_losses
    monkeypatch.setattr(module, "perf_counter", lambda: next(ticks))
    monkeypatch.setattr(module, "_mean_losses", lambda *args: (next(ticks), score(*args))[1])
    found = jl.compare(X, Y, {"SGD": "sgd"}, seeds=3, learning_rates=[0.01, 0.5, 1], **SWEEP)
    assert_allclose(found.runs[-1].seconds, np.arange(5) / 9)


def test_the_librarys_solvers_and_line_searches():
    solvers = {"auto": "auto", "gd": "gd", "sgd": "sgd", "lbfgs": optax.lbfgs()}
    auto, gd, sgd, lbfgs = jl.compare(30 * X, Y, solvers, batch_size={"sgd": 20}, max_iter=12).runs
    assert 0 < auto.gap[-1] < 1e-7
    assert max(gd.gap[-1], lbfgs.gap[-1]) < 0.01
    alone = jl.fit(30 * X, Y, solver="sgd", batch_size=20, tol=0, max_iter=12)
    assert_allclose(sgd.objective, alone.history.objective)
    assert len(gd.gap) == len(sgd.gap) == len(lbfgs.gap) == 13
    assert_array_equal(sgd.epochs, range(13))
    assert lbfgs.epochs[-1] > 12  # the first steps overshoot on columns so large


def test_sparse_rows_take_the_same_steps():
    dense, sparse = (
        jl.compare(rows, Y, {"gd": "gd"}, learning_rates=[0.1, 1], max_iter=3, validation=(rows, Y))
        for rows in (X, csr_array(X))
    )
    for one, other in zip(dense.runs, sparse.runs, strict=True):
        assert_array_equal(other.epochs, one.epochs)
        assert_allclose(other.objective, one.objective)
        assert_allclose(other.held_out_loss, one.objective)


def test_schedules_that_branch_on_the_rate_and_states_that_hold_keys():
    def warmup(rate):
        return optax.sgd(optax.warmup_cosine_decay_schedule(0, rate, 2, 16))

    solvers = {"swept": warmup, "fixed": warmup(0.5), "noisy": optax.noisy_sgd(0.1, key=0)}
    slow, fast, fixed, noisy = jl.compare(X, Y, solvers, learning_rates=[0.1, 0.5], **SWEEP).runs
    assert_array_equal(fast.objective, fixed.objective)
    assert fast.gap[-1] < slow.gap[-1] < slow.gap[0]
    assert noisy.gap[-1] < noisy.gap[0]


def test_held_out_frames_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abc"))
    (run,) = jl.compare(frame, Y, {"auto": "auto"}, validation=(frame[list("cab")], Y)).runs
    assert_allclose(run.held_out_loss, run.objective)


def test_the_table_and_the_frame(result):
    assert result.best_rates == {"_$auto$": None, "SGD": 0.5}
    frame, lines = result.to_frame(), repr(result).splitlines()
    assert len(frame) == sum(len(run.gap) for run in result.runs)
    assert frame.learning_rate.dtype == float
    ends = frame.query("learning_rate == 0.5 and epochs == 4")
    assert ends.seed.tolist() == [0, 1, 2]
    figures = (
        f"{ends.gap.median():.1e}",
        f"{ends.gap.max():.1e}",
        f"{ends.held_out_loss.median():#.4g}",
    )
    assert lines[3].split()[-4:] == [*figures, "best"]
    assert lines[4].split()[-4:] == ["inf"] * 4  # it diverged, and harmed no other run


@pytest.mark.parametrize("all_rates", [False, True])
def test_the_figure(result, all_rates):
    figure = result.plot(all_rates=all_rates)
    figure.canvas.draw()
    names = [text.get_text() for text in figure.legends[0].get_texts()]
    assert names[:2] == ["_$auto$", "SGD, rate 0.5"]
    assert [len(ax.lines) for ax in figure.axes] == [len(names)] * 4 == [2 + 2 * all_rates] * 4
    gaps = np.array([run.gap for run in result.runs if run.learning_rate == 0.5])
    assert_allclose(figure.axes[0].lines[1].get_ydata(), np.median(gaps, 0))
    band = figure.axes[0].collections[1].get_paths()[0].vertices[:, 1]
    assert set(band) == {*gaps.min(0), *gaps.max(0)}
    assert figure.axes[0].get_ylim()[1] < 10


def test_separated_data_has_no_gap():
    with pytest.warns(jl.SeparationWarning):
        found = jl.compare(X, X[:, 0] > 0, {"gd": "gd"}, learning_rates=1, max_iter=3)
    assert found.lower_bound == 0
    assert np.isinf(found.runs[0].gap).all()
    figure, axes = pyplot.subplots(1, 2)
    assert found.plot(axes=axes) is figure
    assert "objective" in axes[0].get_ylabel()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solvers": ["gd"]}, "solvers must be a dict"),
        ({"solvers": {"a": "adam"}}, r"solvers\['a'\] must be"),
        ({"solvers": {"a": lambda rate: rate}}, r"solvers\['a'\] must be"),
        ({"seeds": 0}, "seeds must be a whole number of 1"),
        ({"seeds": [1, 1]}, "none twice"),
        ({"learning_rates": []}, "at least one value"),
        ({"learning_rates": [0.1, -1]}, "learning_rates must be a finite number above 0"),
        ({"learning_rates": {"typo": [0.1]}}, "learning_rates names 'typo'"),
        ({"batch_size": {"gd": 8}}, "batch_size names 'gd'"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"validation": X}, "validation must be a tuple"),
        ({"validation": (X[:, :2], Y)}, "In validation: X has 2 columns"),
        ({"validation": (X, Y + 5)}, "In validation: y holds"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        jl.compare(X, Y, **{"solvers": {"gd": "gd"}} | options)

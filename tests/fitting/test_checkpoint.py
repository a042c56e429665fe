"""Long fits survive: checkpoints, a kill, and Ctrl-C."""

import io
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from jaxlogreg import ConvergenceWarning, Params, SeparationWarning, fit
from jaxlogreg.data import threads
from tests import oracle
from tests.chunking import chunked

X, Y = oracle.make(2_000, 4, strength=3)
X = np.cumsum(X, axis=1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.checkpoint"


def interrupt(path, *data, at=2, **options):
    def press(iterate):
        if iterate.iteration == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(*data, checkpoint=path, callback=press, **options)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"l1": 1e-3}, {"solver": "gd"}], ids=str)
def test_a_resumed_fit_goes_on_to_the_optimum(path, classes, options):
    data, y = oracle.make(classes=classes, strength=3)
    data[:, 0] += 1e6
    interrupt(path, data, y, **options)
    seen = []
    resumed, whole = (
        fit(data, y, checkpoint=path, callback=seen.append, **options),
        fit(data, y, **options),
    )
    assert (resumed.status, seen[0].iteration) == ("converged", 2)
    assert_allclose(resumed.history.objective[:3], whole.history.objective[:3], rtol=1e-9)
    assert resumed.history.objective[-1] == pytest.approx(whole.history.objective[-1], rel=2e-7)
    assert len(resumed.history.passes) == resumed.iterations + 1
    assert (np.diff(resumed.history.passes) > 0).all()
    assert (np.diff(resumed.history.seconds) > 0).all()


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"solver": "gd"},
        lambda: {"solver": "gd", "learning_rate": lambda t: 1 / (1 + t)},
        lambda: {"solver": optax.chain(optax.add_noise(1e-4, 0.5, key=0), optax.adam(0.1))},
        lambda: {"solver": "sgd"},
    ],
    ids=["momentum", "schedule", "noisy adam", "sgd"],
)
def test_first_order_methods_take_the_steps_that_they_would_have(path, options):
    length = {"tol": 0, "max_iter": 6}
    interrupt(path, X, Y, at=3, **length, **options())
    resumed = fit(X, Y, checkpoint=path, **length, **options())
    assert_allclose(resumed.coef, fit(X, Y, **length, **options()).coef, rtol=1e-11)


def test_a_finished_fit_stays_finished_and_an_unfinished_one_may_be_given_longer(path):
    with pytest.warns(ConvergenceWarning):
        fit(X, Y, checkpoint=path, max_iter=1)
    done = fit(X, Y, checkpoint=path, solver="auto")
    again = fit(X[::-1], Y[::-1], checkpoint=path, max_iter=1)
    assert (again.status, again.iterations) == ("converged", done.iterations)
    assert_allclose(again.coef, done.coef, rtol=1e-9)


def test_the_same_rows_resume_as_a_stream_or_as_an_array(path):
    interrupt(path, chunked(X, Y))
    assert fit(X, Y, checkpoint=path).status == "converged"


def test_separation_is_found_again(path):
    for _ in range(2):
        with pytest.warns(SeparationWarning):
            assert fit(X, X[:, 0] > 0, checkpoint=path).status == "separated"


def _changed(array, where):
    array = array.copy()
    array[where] = 1 - array[where]
    return array


@pytest.mark.parametrize("storage", [np.asarray, csr_array, jnp.asarray, "stream"])
@pytest.mark.parametrize(
    "other",
    [
        (_changed(X, (1_234, 2)), Y),
        (X, _changed(Y, 5)),
        (X[1:], Y[1:]),
        (X, Y + 1),
        (X[::-1], Y),
        (-X, Y),
    ],
)
def test_a_checkpoint_of_other_data_is_refused_and_kept(path, storage, other):
    def stored(data, y):
        return (chunked(data, y),) if storage == "stream" else (storage(data), y)

    fit(*stored(X, Y), checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=r"other data or settings: the (rows|shape|classes)"):
        fit(*stored(*other), checkpoint=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"l2": 1e-3}),
        ({}, {"l1": 1e-3}),
        ({}, {"fit_intercept": False}),
        ({}, {"solver": "gd"}),
        ({}, {"seed": 1}),
        ({}, {"init": Params(np.ones(4), 0.0)}),
        ({}, {"sample_weight": np.arange(2_000)}),
        ({"offset": X[:, 0]}, {"offset": X[:, 1]}),
        ({"class_weight": {0: 2}}, {"class_weight": {0: 3}}),
        ({"solver": optax.adam(0.1)}, {"solver": optax.adam(0.1, b1=0.8)}),
        (
            {"solver": "gd", "learning_rate": lambda t: 0.1},
            {"solver": "gd", "learning_rate": lambda t: 0.1 if t < 50 else 0.01},
        ),
    ],
)
def test_a_checkpoint_of_other_settings_is_refused(path, first, second):
    interrupt(path, X, Y, at=0, **first)
    with pytest.raises(ValueError, match="other data or settings"):
        fit(X, Y, checkpoint=path, **second)


def test_a_file_that_is_no_checkpoint_is_left_alone(path):
    fit(X, Y, checkpoint=path).save(model := path.with_name("model"))
    np.savez(remembering := io.BytesIO(), **np.load(io.BytesIO(path.read_bytes())), memory=0)
    whole = path.read_bytes()
    flipped = whole.replace(np.load(io.BytesIO(whole))["coef"].tobytes(), np.ones(4).tobytes())
    damaged = [bytearray(whole), bytearray(remembering.getvalue())]
    damaged[0][whole.index(b"PK\x01\x02") + 8] ^= 1  # "the member is encrypted"
    damaged[1][damaged[1].rindex(b"records.npy") - 13] ^= 64  # a comment that covers the memory
    for content in (b"notes", whole[:-30], flipped, model.read_bytes(), *damaged):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged, or is not a checkpoint"):
            fit(X, Y, checkpoint=path)
        assert path.read_bytes() == content


def test_a_bad_path_is_refused_before_any_reading(path):
    for bad in (path / "missing", path.parent, True):
        with pytest.raises(ValueError, match="checkpoint must"):
            fit(pytest.fail, checkpoint=bad)


def test_a_failed_write_leaves_the_last_checkpoint(path, monkeypatch):
    def disk_full(file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    interrupt(path, X, Y)
    before = path.read_bytes()
    monkeypatch.setattr(np, "savez", disk_full)
    with pytest.raises(OSError, match="No space"):
        fit(X, Y, checkpoint=path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_killed_process_resumes(path):
    script = """
import os, signal, sys
from jaxlogreg import fit
from tests import oracle
from tests.chunking import chunked
def kill(iterate):
    if iterate.iteration == 1:
        os.kill(os.getpid(), signal.SIGKILL)
fit(chunked(*oracle.make(50_000)), checkpoint=sys.argv[1], callback=kill)
"""
    ended = subprocess.run([sys.executable, "-c", script, path], cwd=Path(__file__).parents[2])
    assert ended.returncode == -signal.SIGKILL
    data, seen = oracle.make(50_000), []
    model = fit(chunked(*data, seed=1), checkpoint=path, callback=seen.append)
    assert seen[0].iteration == 1
    assert oracle.gap(model, *data) <= 1e-7


def test_ctrl_c_in_a_stream_ends_the_pass_and_closes_the_iterator():
    calls, closed = [], []

    def batches():
        calls.append(1)
        try:
            yield X, Y
            if len(calls) == 3:
                signal.raise_signal(signal.SIGINT)
            yield X, Y
        finally:
            closed.append(1)

    with pytest.raises(KeyboardInterrupt):
        fit(batches)
    assert_array_equal([len(calls), len(closed)], 3)
    assert threads.workers() == 1


def test_ctrl_c_is_not_lost_where_python_ignores_exceptions():
    class Garbage:
        def __del__(self):
            raise KeyboardInterrupt

    def litter(iterate):
        if iterate.iteration == 0:
            Garbage()
        time.sleep(0.01)

    hook = sys.unraisablehook
    with pytest.raises(KeyboardInterrupt):
        fit(X, Y, tol=0, max_iter=1_000, callback=litter)
    assert sys.unraisablehook is hook


def test_ctrl_c_ends_the_other_threads_work(monkeypatch):
    monkeypatch.setattr(threads._Limit, "workers", 2)
    left, ended, done = threading.Event(), threading.Event(), []

    def work(items):
        if items[0] == 0:
            raise KeyboardInterrupt
        left.wait()
        try:
            done.extend(threads.while_wanted(items))
        except CancelledError:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        threads.in_ranges(work, range(100))
    left.set()
    assert ended.wait(10)
    assert not done

"""Three real processes on 127.0.0.1, with different numbers of threads and devices."""

import os
import pickle
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from jaxlogreg import fit
from tests import oracle
from tests.inputs.process_cases import PROBLEMS, SIZE, X, Y, probabilities


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """`job(name)` is each process's result, or exception, and its warnings."""
    folder = tmp_path_factory.mktemp("job")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    plain = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.inputs.process_cases", str(rank), str(port), folder],
            cwd=Path(__file__).parents[2],
            env=plain | {"OPENBLAS_NUM_THREADS": str(1 + rank % 2)},
        )
        for rank in range(SIZE)
    ]
    try:
        assert [process.wait(100) for process in processes] == [0] * SIZE
    finally:
        for process in processes:
            process.kill()
            process.wait()
    results = [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(SIZE)]
    return lambda name: zip(*(result[name] for result in results), strict=True)


def shared(models):
    for model in models:
        if isinstance(model, BaseException):
            raise model
        assert_array_equal(model.coef, models[0].coef)
        assert_array_equal(model.intercept, models[0].intercept)
        assert (model.status, model.passes) == (models[0].status, models[0].passes)
    return models[0]


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name != "separated"])
def test_all_get_the_model_of_one_process(job, name):
    models, warned = job(name)
    data, y, options = PROBLEMS[name]()
    joint, alone = shared(models), fit(data, y, **options)
    assert (joint.status, any(warned)) == ("converged", False)
    assert (joint.classes.tolist(), joint.feature_names) == (
        alone.classes.tolist(),
        alone.feature_names,
    )
    rel = 1e-3 if name == "sgd" else 2e-7
    assert joint.history.objective[-1] == pytest.approx(alone.history.objective[-1], rel=rel)
    assert name == "sgd" or joint.passes <= 1.5 * alone.passes + 3
    if "class_weight" not in options:
        value = oracle.objective(joint.params, data, y, **options)
        assert value == pytest.approx(oracle.objective(alone.params, data, y, **options), rel=rel)


@pytest.mark.parametrize("name", ["no rows", "mixed storage"])
def test_a_process_may_have_no_rows_or_store_them_otherwise(job, name):
    assert oracle.gap(shared(next(job(name))), X, Y) <= 1e-7


@pytest.mark.parametrize("classes", [2, 3])
def test_labels_may_be_probabilities(job, classes):
    data, shares, options = probabilities(classes)
    joint, alone = shared(next(job(f"{classes} probabilities"))), fit(data, shares, **options)
    assert joint.status == "converged"
    assert joint.history.objective[-1] == pytest.approx(alone.history.objective[-1], rel=2e-7)


def test_a_process_may_use_an_accelerator(job):
    data, y, options = PROBLEMS["rare columns in one process"]()
    assert oracle.gap(shared(next(job("accelerator"))), data, y, **options) <= 1e-7


def test_all_keep_the_order_of_an_ordered_categorical(job):
    models, warned = job("ordered")
    assert oracle.gap(shared(models), X, Y) <= 1e-7
    assert all(model.classes.tolist() == ["low", "high"] for model in models)
    assert all("'high' is the positive class" in messages[0] for messages in warned)


def test_all_are_warned_of_separation(job):
    models, warned = job("separated")
    assert shared(models).status == "separated"
    assert all("completely separated" in messages[0] for messages in warned)


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("nan", ValueError, "X holds nan in row 7, column 0"),
        ("lengths", ValueError, r"y must have shape \(2000,\)"),
        ("width", ValueError, "X has 3 columns, but process 0 has 4"),
        ("names", ValueError, "column names"),
        ("labels", ValueError, "labels such as '0', '1' beside 0, 1"),
        ("weights", ValueError, "weights for all rows, or for none"),
        ("bad option", ValueError, "l2 must be a finite number"),
        ("other option", ValueError, r"l2 \(0.0 on process 0, 1.0 on process 1\)"),
        ("reader", RuntimeError, "the disk has gone"),
        ("ctrl-c", KeyboardInterrupt, ""),
        ("callback", RuntimeError, "division by zero"),
    ],
)
def test_a_fault_on_one_process_fails_all_with_the_cause(job, name, kind, cause):
    errors = next(job(name))
    assert all(
        isinstance(error, BaseException) and re.search(cause, str(error)) for error in errors
    )
    for error in errors[::2]:
        assert isinstance(error, kind)
        assert "process 1" in str(error).lower()


def test_a_job_stops_together_and_resumes_from_the_first_processs_checkpoint(job):
    stopped = shared(next(job("stopped")))
    assert (stopped.status, stopped.iterations) == ("stopped", 2)
    models, firsts = zip(*next(job("resumed")), strict=True)
    assert firsts == (2,) * SIZE
    assert oracle.gap(shared(models), X, Y) <= 1e-7
    assert all("other data or settings" in str(error) for error in next(job("other rows")))


def test_sigterm_on_one_process_saves_the_checkpoint_and_ends_all(job):
    assert [(type(end), end.code) for end in next(job("SIGTERM"))] == [(SystemExit, 143)] * SIZE
    models, firsts = zip(*next(job("after SIGTERM")), strict=True)
    assert [first.iteration for first in firsts] == [1] * SIZE
    assert oracle.gap(shared(models), X, Y) <= 1e-7


def test_all_learn_that_one_process_used_the_kernel(job):
    models = next(job("kernel"))
    assert oracle.gap(shared(models), X.astype("float32"), Y) <= 1e-7
    assert all(model.used_kernel for model in models)


def test_a_process_fits_alone_unless_told_otherwise(job):
    models, warned = job("alone")
    assert not any(warned)
    for rank, model in enumerate(models):
        assert oracle.gap(model, X[rank::SIZE], Y[rank::SIZE]) <= 1e-7
    unsaid, warned = job("unsaid")
    assert_array_equal(unsaid[1].coef, models[1].coef)
    assert "fits its own rows alone" in warned[1][0]


def test_distributed_without_a_job_is_refused():
    with pytest.raises(ValueError, match=r"needs jax\.distributed\.initialize"):
        fit(X, Y, distributed=True)

import io
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from jaxlogreg import ConvergenceWarning, fit
from jaxlogreg.data.host import HostRows
from jaxlogreg.solvers import progress
from tests import oracle

SOLVERS = pytest.mark.parametrize("solver", ["auto", "gd", "sgd"])
X, Y = oracle.make(1_000, 4, strength=3)
X = np.cumsum(X, axis=1) + np.array([0, 0, 0, 1e4])


@SOLVERS
@pytest.mark.usefixtures("x64")
def test_history_is_that_of_the_iterates(solver):
    seen = []
    model = fit(X, Y, l2=0.01, solver=solver, callback=seen.append)
    history = model.history
    assert [iterate.iteration for iterate in seen] == list(range(model.iterations + 1))
    assert_array_equal(seen[-1].params.coef, model.coef)
    assert_allclose(
        history.objective, [oracle.objective(i.params, X, Y, l2=0.01) for i in seen], rtol=1e-9
    )
    norms = [np.linalg.norm(np.append(*jl.gradient(i.params, X, Y, l2=0.01))) for i in seen]
    assert_allclose(history.grad_norm, norms, rtol=1e-6, atol=1e-7)
    assert (np.diff(history.passes) > 0).all()
    assert (np.diff(history.seconds) > 0).all()
    assert history.passes[-1] == model.passes


@SOLVERS
def test_a_callback_stops_the_fit(solver):
    model = fit(X, Y, solver=solver, tol=1e-12, callback=lambda iterate: iterate.iteration == 1)
    assert (model.status, model.iterations) == ("stopped", 1)


@SOLVERS
def test_running_out_of_iterations_is_said(solver):
    with pytest.warns(ConvergenceWarning, match="max_iter=1 .*Raise max_iter"):
        assert fit(X, Y, solver=solver, max_iter=1).status == "max_iter"


@SOLVERS
def test_tol_zero_runs_exactly_max_iter(solver):
    assert len(fit(X, Y, solver=solver, tol=0, max_iter=40).history.objective) == 41


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-11])
@pytest.mark.parametrize("solver", ["auto", "gd"])
def test_tol_is_the_relative_gap(tol, solver):
    data, y = oracle.make(30_000, 5, dtype=np.float32)
    data = np.cumsum(data, axis=1)
    model = fit(data, y, tol=tol, solver=solver)
    assert oracle.gap(model, data, y) <= model.gap + 1e-15 <= tol + 1e-15


def test_a_tol_below_rounding_stalls():
    with pytest.warns(ConvergenceWarning, match="rounding error"):
        assert fit(X, Y, tol=1e-60).status == "stalled"


@SOLVERS
@pytest.mark.parametrize("n", [500, 30_000])
def test_a_warm_start_at_the_optimum_stays_there(solver, n):
    data, y = oracle.make(n)
    best = fit(data, y, tol=1e-12)
    for init in (best, best.params):
        model = fit(data, y, solver=solver, init=init)
        assert model.iterations <= 1
        assert_allclose(model.coef, best.coef, atol=1e-8)


@pytest.mark.parametrize("n", [500, 30_000])
def test_a_wild_warm_start_still_converges(n):
    data, y = oracle.make(n)
    assert oracle.gap(fit(data, y, init=jl.Params(np.full(5, 1e4), -1e3)), data, y) <= 1e-7


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(terminal, monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    fit(X, Y)
    assert ("iteration" in screen.getvalue()) == terminal


@pytest.mark.parametrize("solver", ["auto", "gd", "sgd"])
@pytest.mark.parametrize("max_iter", [0, 1, 3])
@pytest.mark.parametrize("l2", [0, 0.01])
def test_the_gap_is_an_upper_bound_wherever_a_fit_ends(solver, max_iter, l2):
    model = fit(X, Y, l2=l2, solver=solver, tol=0, max_iter=max_iter)
    assert oracle.gap(model, X, Y, l2=l2) <= model.gap
    assert model.gap < np.inf or (solver == "auto" and max_iter < 3) or not l2


@pytest.mark.parametrize(
    ("n", "classes", "separated"), [(3_000, 2, False), (30_000, 3, False), (500, 2, True)]
)
@pytest.mark.filterwarnings("ignore::jaxlogreg.SeparationWarning")
def test_passes_count_every_read_of_all_rows(n, classes, separated, monkeypatch):
    data, y = oracle.make(n, 6, classes=classes)
    spans, reads = HostRows._spans, []
    monkeypatch.setattr(
        HostRows,
        "_spans",
        lambda rows, *args: reads.append(rows.block.X is data) or spans(rows, *args),
    )
    assert fit(data, data[:, 0] > 0 if separated else y).passes == sum(reads)

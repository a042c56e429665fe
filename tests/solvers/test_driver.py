import io
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from jaxlogreg import ConvergenceWarning, fit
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

"""An error of the size of an inner solver's tolerance comes with the `rtol` that accepts it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlogreg import check_gradient

W = np.array([0.8, -0.5, 0.3, 1.2])


def fixed_point(w, steps):
    y = np.zeros_like(w)
    for _ in range(steps):
        y = np.cos(w + y) / 2
    return y


def implicit_gradient(w, steps):
    sine = np.sin(w + fixed_point(w, steps))
    return -sine / (2 + sine)


@pytest.mark.parametrize("steps", [8, 12, 16])
def test_the_suggested_rtol_is_the_least_power_of_ten_that_passes(steps):
    problem = lambda w: fixed_point(w, steps).sum(), lambda w: implicit_gradient(w, steps), W
    report = check_gradient(*problem)
    assert report.verdict == "fail"
    assert f"rtol={report.suggested_rtol:g}" in report.reason
    assert check_gradient(*problem, rtol=report.suggested_rtol)
    assert not check_gradient(*problem, rtol=report.suggested_rtol / 10)


def test_autodiff_is_not_blamed():
    f = jax.custom_jvp(lambda x: jnp.sin(x))
    f.defjvps(lambda t, _, x: 1.00005 * t * jnp.cos(x))
    report = check_gradient(f, jax.grad(f), 0.5)
    assert (report.suggested_rtol, report.autodiff_wrong) == (1e-4, False)
    assert "autodiff is wrong" not in str(report)


@pytest.mark.parametrize(
    "error", [lambda x: 0.03 * np.cos(x), lambda x: 1e-4 * x], ids=["3%", "missing term"]
)
def test_a_mistake_gets_no_suggestion(error):
    report = check_gradient(lambda x: np.sin(x).sum(), lambda x: np.cos(x) + error(x), W)
    assert (report.verdict, report.suggested_rtol) == ("fail", None)


def test_a_mistake_beside_a_solvers_error_is_the_one_named():
    sizes, factors = np.array([1, 1, 1, 1e-6]), np.array([1.0002, 0.9999, 1.0001, 2])
    report = check_gradient(lambda x: np.sin(x) @ sizes, lambda x: np.cos(x) * sizes * factors, W)
    assert (report.worst.name, report.suggested_rtol) == ("at[3]", None)


def test_one_slight_gap_is_not_taken_for_a_missing_term():
    at, gap = np.array([2.0, 0.1, 0.2]), np.array([5e-6, 0, 0])
    report = check_gradient(lambda x: np.sin(x).sum(), lambda x: np.cos(x) + gap, at)
    assert report.suggested_rtol == 1e-4

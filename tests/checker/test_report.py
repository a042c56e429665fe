"""What the report says: the place, the pattern, the table and the plot."""

import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

from jaxlogreg import assert_gradient, check_gradient

WEIGHTS = np.arange(1.0, 10.0).reshape(3, 3)
AT = {"b": np.array([0.3, -0.7]), "w": np.linspace(-1, 1.3, 9).reshape(3, 3)}


def f(p):
    return np.sum(WEIGHTS * np.sin(p["w"])) + np.sum(np.exp(p["b"]))


def grad_f(p):
    return {"b": np.exp(p["b"]), "w": WEIGHTS * np.cos(p["w"])}


def changed(change, leaves="w"):
    return lambda p: {k: change(g, p[k]) if k in leaves else g for k, g in grad_f(p).items()}


@pytest.mark.parametrize(
    ("wrong", "pattern"),
    [
        (changed(lambda g, x: -g, "bw"), "flipped sign"),
        (changed(lambda g, x: -g), "flipped sign in at['w']"),
        (changed(lambda g, x: 2 * g, "bw"), "constant factor 2"),
        (changed(lambda g, x: g / 2, "b"), "constant factor 1/2 in at['b']"),
        (changed(lambda g, x: 1.25 * g, "bw"), "constant factor 1.25"),
        (
            changed(lambda g, x: 500 * g, "bw"),
            "constant factor 500 (a sum for a mean, or the reverse?)",
        ),
        (changed(lambda g, x: 0 * g, "b"), "all zeros in at['b']"),
        (changed(lambda g, x: g.T), "transposed in at['w']"),
        (
            changed(lambda g, x: g - 0.2 * x),
            "a missing term, 0.2 times the parameters (a penalty?) in at['w']",
        ),
        (changed(lambda g, x: g + (WEIGHTS == 6)), "a single entry"),
        (changed(lambda g, x: g + x**2), None),
        (changed(lambda g, x: g.ravel()), "wrong shape"),
        (changed(lambda g, x: None), "wrong shape"),
        (lambda p: grad_f(p)["w"], "wrong structure"),
        (changed(lambda g, x: np.sqrt(x)), "NaN"),
        (changed(lambda g, x: g / 0), "infinity"),
    ],
)
def test_patterns(wrong, pattern):
    report = check_gradient(f, wrong, AT)
    assert (report.verdict, report.pattern) == ("fail", pattern)


def test_a_pattern_is_found_from_a_sample_of_many_entries(rng):
    report = check_gradient(lambda x: np.cos(x).sum(), np.sin, rng.normal(size=5000))
    assert report.pattern == "flipped sign"


def test_the_worst_entry_is_named_with_both_values():
    report = check_gradient(f, changed(lambda g, x: g + (WEIGHTS == 6) + (WEIGHTS == 2) / 2), AT)
    right = grad_f(AT)["w"][1, 2]
    assert (report.worst.leaf, report.worst.position) == ("at['w']", (1, 2))
    assert report.worst.claimed == pytest.approx(right + 1)
    assert abs(report.worst.measured - right) <= report.worst.error < 1e-6
    assert f"at['w'][1, 2]: given {right + 1:.7g}, differences {right:.7g}" in str(report)


def test_numpy_code_has_two_witnesses_and_the_taylor_slope_tells():
    right, wrong = (check_gradient(f, g, AT) for g in (grad_f, changed(lambda g, x: 1.03 * g)))
    assert set(right.witnesses) == {"differences", "taylor"}
    assert right.taylor.order == pytest.approx(2, abs=0.1)
    assert wrong.taylor.order == pytest.approx(1, abs=0.1)
    assert right
    assert not wrong


def test_a_gradient_that_its_dtype_ruins_is_remarked_on():
    at = np.array([18.0], np.float32)
    report = check_gradient(lambda z: np.log1p(np.exp(-z)), lambda z: 1 / (1 + np.exp(-z)) - 1, at)
    assert report.verdict == "pass"
    assert "off by 100%" in str(report)


def test_the_asserting_form_raises_unless_it_passes():
    assert assert_gradient(f, grad_f, AT).verdict == "pass"
    with pytest.raises(AssertionError, match="flipped sign"):
        assert_gradient(f, changed(lambda g, x: -g), AT)
    with pytest.raises(AssertionError, match="INCONCLUSIVE: a kink"):
        assert_gradient(np.fabs, np.sign, 0.0)


def test_the_plot_draws_the_remainders():
    report = check_gradient(f, grad_f, AT)
    ax = report.plot(Figure().subplots())
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), report.taylor.remainders)
    assert ax.get_yscale() == "log"


def test_the_plot_says_what_it_lacks(monkeypatch):
    with pytest.raises(ValueError, match="no Taylor curve to plot: wrong shape"):
        check_gradient(f, changed(lambda g, x: g.ravel()), AT).plot()
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"jaxlogreg\[plot\]"):
        check_gradient(f, grad_f, AT).plot()

import io
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.make(200, 2)
FRAME = pd.DataFrame(X, columns=[r"$\nosuch$", "_b\x1b"])
MODEL = jl.fit(FRAME, Y)


def drawn_words(figure):
    figure.savefig(io.BytesIO(), format="raw", dpi=20)  # which would fail on mathematics
    return {text.get_text() for text in figure.findobj(Text)}


def test_the_boundary_lies_at_the_threshold():
    ax = Figure().subplots()
    words = drawn_words(jl.plot_boundary(MODEL, FRAME.iloc[:, ::-1], Y, threshold=0.3, ax=ax))
    assert {r"$\nosuch$", r"_b\x1b", "probability of 1"} <= words
    _, boundary, points = ax.collections[:3]
    assert_allclose(MODEL.predict_proba(boundary.get_paths()[0].vertices)[:, 1], 0.3, atol=1e-3)
    assert_allclose(np.sort(points.get_offsets(), 0), np.sort(X, 0))
    with pytest.raises(ValueError, match="two columns, not 1"):
        jl.plot_boundary(jl.fit(X[:, :1], Y), X[:, :1], Y)


def test_boundaries_of_three_classes_lie_where_two_lead_together():
    X, y = oracle.make(200, 2, classes=3, strength=3)
    model, ax = jl.fit(X, y), Figure().subplots()
    jl.plot_boundary(model, X, y, ax=ax)
    for boundary in ax.collections[:3]:
        logits = np.sort(model.logits(boundary.get_paths()[0].vertices))
        assert_allclose(logits[:, 1], logits[:, 2], atol=0.1)


def test_convergence_shows_the_gap_against_passes_and_seconds():
    slow, axes = jl.fit(X, Y, solver="gd", tol=0, max_iter=3), Figure().subplots(1, 2)
    assert "_gd" in drawn_words(jl.plot_convergence({"auto": MODEL, "_gd": slow}, axes=axes))
    gaps = slow.history.objective / oracle.optimum(X, Y)[0] - 1
    assert_allclose(axes[0].lines[1].get_xydata().T, [slow.history.passes, gaps], rtol=1e-6)
    assert_allclose(axes[1].lines[1].get_xdata(), slow.history.seconds)


def test_a_path_shows_the_best_mixture():
    path, axes = jl.cross_validate(FRAME, Y, l1_ratio=[0.5, 1], count=3), Figure().subplots(1, 2)
    assert r"_b\x1b" in drawn_words(jl.plot_path(path, axes=axes))
    shown = np.argmin(path.losses) // 3 * 3 + np.array([2, 1, 0])
    assert_allclose(axes[1].lines[-2].get_xydata().T, [path.l1[shown], path.losses[shown]])
    assert_allclose(
        sum(line.get_ydata() for line in axes[0].lines[:2]), [path[j].coef.sum() for j in shown]
    )


def test_calibration_shows_the_bins():
    metrics, ax = MODEL.evaluate(X, Y), Figure().subplots()
    jl.plot_calibration(metrics, ax=ax)
    assert_allclose(ax.lines[1].get_xydata().T, metrics.calibration[:2])
    with pytest.raises(ValueError, match="Give a Metrics"):
        jl.plot_calibration(MODEL)


def test_calibration_of_a_rare_event_fills_the_axes():
    weight, ax = np.where(Y, 1, 1_000), Figure().subplots()
    model = jl.fit(X, Y, sample_weight=weight)
    jl.plot_calibration(model.evaluate(X, Y, sample_weight=weight), ax=ax)
    assert len(ax.lines[1].get_xdata()) == 10
    assert max(*ax.get_xlim(), *ax.get_ylim()) < 0.02


def test_the_extra_is_named_if_matplotlib_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"jaxlogreg\[plot\]"):
        jl.plot_convergence(MODEL)

import io
import sys
from dataclasses import replace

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


def test_the_forest_plot_shows_the_odds_ratios_and_their_intervals():
    summary, ax = MODEL.summary(FRAME, Y), Figure().subplots()
    assert {r"$\nosuch$", r"_b\x1b"} <= drawn_words(jl.plot_odds_ratios(summary, ax=ax))
    assert_allclose(ax.lines[1].get_xdata(), np.exp(MODEL.coef), rtol=1e-3)
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(np.log(ends).T, [summary.lower.coef, summary.upper.coef])


def test_the_forest_plot_takes_all_levels_of_a_column_for_each_class():
    frame, y = FRAME.assign(town=np.array([*"abc"])[np.arange(200) % 3]), np.arange(200) // 70
    summary, ax = jl.fit(frame, y).summary(frame, y), Figure().subplots()
    jl.plot_odds_ratios(summary, terms=["town"], ax=ax)
    assert [text.get_text() for text in ax.get_yticklabels()][1:3] == ["1: town=c", "2: town=b"]
    assert_allclose(ax.lines[1].get_xdata(), summary.odds_ratio.coef[:, 2:].ravel())
    with pytest.raises(ValueError, match="no term 'city'"):
        jl.plot_odds_ratios(summary, terms=["city"])


def test_a_paths_legend_covers_no_curve():
    ax = Figure(layout="constrained").subplots()
    jl.plot_path(jl.fit_path(FRAME, Y, count=3), axes=ax).draw_without_rendering()
    assert not ax.get_legend().get_window_extent().overlaps(ax.get_window_extent())


def test_the_ticks_of_a_short_fit_do_not_collide():
    axes = Figure((10, 4)).subplots(1, 2)
    for high in (1.2, 3, 9, 40, 1e4):
        seconds = np.geomspace(1.1e-4, 1.1e-4 * high, len(MODEL.history.seconds))
        model = replace(MODEL, history=MODEL.history._replace(seconds=seconds))
        axes[1].clear()
        jl.plot_convergence(model, axes=axes).draw_without_rendering()
        texts = [text for text in axes[1].get_xticklabels(which="both") if text.get_text()]
        boxes = [text.get_window_extent() for text in texts]
        assert len(boxes) >= 2
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)

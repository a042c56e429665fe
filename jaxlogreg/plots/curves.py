"""Convergence, penalty paths and calibration."""

from typing import Any

import numpy as np

from jaxlogreg.fitting.metrics import Metrics
from jaxlogreg.fitting.model import Model
from jaxlogreg.plots.canvas import by_name, legend, panels, plain_log_ticks
from jaxlogreg.selection.grid import Grid
from jaxlogreg.selection.path import Path

_LEAST_GAP = 1e-8  # below this, F's rounding error shows in float32
_MARKED = 40  # points; a line of more has no markers
_NAMED, _DRAWN = 8, 300  # the coefficients that get a colour and a name, and that get a line
_SHORT_NAME = 28  # characters; two such fit side by side
_PATH_PANEL = 5.6, 5.0  # inches, with room for the legend


def plot_convergence(models: Any, *, axes: Any = None) -> Any:
    """Each fit's gap against passes and against seconds; returns the figure.

    `models` is a `Model`, or a dict from names to fits of one problem. The gap is measured from the
    least objective that any of them reached, so include a fit by the default solver.
    """
    named = by_name(models, Model)
    best = min(model.history.objective.min() for model in named.values())
    by_passes, by_seconds = panels(axes, 2)
    for model in named.values():
        history = model.history
        gaps = np.maximum(history.objective / best - 1, _LEAST_GAP)
        marker = "o" if len(gaps) <= _MARKED else ""
        by_passes.loglog(history.passes, gaps, marker=marker, markersize=3)
        by_seconds.loglog(history.seconds, gaps, marker=marker, markersize=3)
    by_passes.set(xlabel="passes over the data", ylabel="relative gap, (F - F*) / F*")
    by_seconds.set(xlabel="seconds, without compiling and monitoring", ylim=by_passes.get_ylim())
    for ax in (by_passes, by_seconds):
        ax.grid(alpha=0.3)
        plain_log_ticks(ax.xaxis)
    if None not in named:
        legend(by_passes, by_passes.lines[-len(named) :], list(named))
    return by_passes.figure


def plot_path(path: Path, *, axes: Any = None) -> Any:
    """The coefficients against the penalty, and the held-out loss or score if there is one.

    `path` comes from `fit_path` or `cross_validate`. Of several L1 ratios, the best one's path is
    drawn, or else the first one's. Returns the figure.
    """
    if not isinstance(path, Path):
        raise ValueError(f"Give what fit_path or cross_validate returns, not {path!r}.")
    mixtures = Grid(path.l2, path.l1).mixtures()
    chosen = mixtures[0 if path.losses is None else path.index(path.best)]
    order = np.flatnonzero((mixtures == chosen) | (path.l2 + path.l1 == 0))
    name, penalties = ("l1", path.l1) if np.ptp(path.l1[order]) else ("l2", path.l2)
    order, first = order[np.argsort(penalties[order])], path[0]
    penalties, coefs = penalties[order], np.array([path[j].coef.ravel() for j in order])
    names = list(first.feature_names or (f"x{j}" for j in range(first.coef.shape[-1])))
    if first.coef.ndim == 2:
        names = [f"{label}: {column}" for label in first.classes for column in names]
    ranked = np.argsort(-np.abs(coefs).max(0), kind="stable")[:_DRAWN]
    axes = panels(axes, 1 if path.losses is None else 2, _PATH_PANEL)
    if len(ranked) > _NAMED:
        axes[0].plot(penalties, coefs[:, ranked[_NAMED:]], color="0.8", linewidth=0.8)
    lines = axes[0].plot(penalties, coefs[:, ranked[:_NAMED]])
    named = [names[j] for j in ranked[:_NAMED]]
    columns = 1 if max(len(str(name)) for name in named) > _SHORT_NAME else 2
    # Above the axes, since the curves may be anywhere within them.
    legend(
        axes[0], lines, named, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False
    )
    axes[0].set_ylabel("coefficient")
    if path.losses is not None:
        figure, means, folds = (
            ("log loss", path.losses, path.fold_losses)
            if path.scores is None
            else ("score", path.scores, path.fold_scores)
        )
        if folds is not None:
            axes[1].plot(penalties, folds.T[order], color="0.8", linewidth=0.8)
        axes[1].plot(penalties, means[order], marker="o", markersize=3)
        axes[1].set_ylabel(f"held-out {figure}" + " (grey: each fold)" * (folds is not None))
    for ax in axes:
        if path.losses is not None:
            ax.axvline(getattr(path.best, name), color="0.3", linestyle=":")
        if penalties.all():
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=penalties[penalties > 0].min(initial=1))
        ax.set_xlabel(name + " (dotted: the best)" * (path.losses is not None))
    return axes[0].figure


def plot_calibration(metrics: Any, *, ax: Any = None) -> Any:
    """Observed against predicted probabilities; a dot's area shows its bin's weight.

    `metrics` is what `Model.evaluate` returns, or a dict from names to such. Returns the figure.
    """
    named = by_name(metrics, Metrics)
    (ax,) = panels(ax, 1)
    # The diagonal sets the limits, and from 0 to 1 it would leave a rare event in a corner.
    shares = np.hstack([each.calibration[:2] for each in named.values()])
    ends = [shares.min(), shares.max()]
    lines = ax.plot(ends, ends, color="0.5", linestyle=":")
    for each in named.values():
        predicted, observed, weight = each.calibration
        lines += ax.plot(predicted, observed)
        ax.scatter(
            predicted, observed, 6 + 300 * weight / weight.sum(), color=lines[-1].get_color()
        )
    legend(ax, lines, ["calibrated", *("model" if name is None else name for name in named)])
    of = " of the likeliest class" * any(len(each.classes) > 2 for each in named.values())
    ax.set(xlabel=f"predicted probability{of}", ylabel="observed share", aspect="equal")
    return ax.figure

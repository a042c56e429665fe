"""A model of two columns, over the plane."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from jaxlogreg.fitting.logits import decisions, labelled, probabilities
from jaxlogreg.fitting.model import Model
from jaxlogreg.inputs.features import read_features
from jaxlogreg.plots.canvas import legend, panels, write

_STEPS = 250  # of the grid, a side
_MOST_POINTS = 3_000  # more would hide the probabilities
_MARGIN = 0.06  # of the points' range


def plot_boundary(model: Model, X: Any, y: Any, *, threshold: float = 0.5, ax: Any = None) -> Any:
    """The rows, the probabilities and the decision boundary of a model with two columns.

    Offsets are taken as zero. Of more than 3,000 rows, a sample is drawn. Returns the figure.
    """
    if model.coef.shape[-1] != 2:
        raise ValueError(f"A boundary needs a model of two columns, not {model.coef.shape[-1]}.")
    X, names = read_features(model.design_matrix(X), model.feature_names)
    X, count = np.asarray(X.toarray() if issparse(X) else X, float), len(model.classes)
    decisions(_logits(model, X), threshold)  # to refuse bad rows or options before any drawing
    index, _ = labelled(y, None, len(X), model.classes)
    margin = _MARGIN * np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1)
    grid = np.meshgrid(*np.linspace(X.min(0) - margin, X.max(0) + margin, _STEPS).T)
    logits = _logits(model, np.stack([side.ravel() for side in grid], axis=1))
    chances = probabilities(logits).T.reshape(count, _STEPS, _STEPS)

    (ax,) = panels(ax, 1)
    from matplotlib import colormaps

    if count == 2:
        colours = colormaps["RdBu_r"]([0.1, 0.9])
        shades = ax.contourf(*grid, chances[1], np.linspace(0, 1, 11), cmap="RdBu_r", alpha=0.55)
        write(
            ax.figure.colorbar(shades, ax=ax).ax.yaxis.label, f"probability of {model.classes[1]}"
        )
        leads = chances[1:] - threshold
    else:
        colours = colormaps["tab10" if count <= 10 else "tab20"](np.arange(count) % 20)
        mixed = np.tensordot(chances, colours[:, :3], (0, 0)).clip(0, 1)
        extent = grid[0].min(), grid[0].max(), grid[1].min(), grid[1].max()
        ax.imshow(mixed, origin="lower", extent=extent, aspect="auto", alpha=0.45)
        scores = logits.T.reshape(chances.shape)
        leads = np.array([scores[k] - np.delete(scores, k, 0).max(0) for k in range(count)])
    for lead in leads:
        if lead.min() < 0 < lead.max():
            ax.contour(*grid, lead, [0], colors="black", linewidths=1.2)
    shown = np.random.default_rng(0).permutation(len(X))[:_MOST_POINTS]
    ax.scatter(*X[shown].T, 14, colours[index[shown]], edgecolors="white", linewidths=0.4)
    keys = [ax.scatter([], [], 20, color=colour) for colour in colours]
    legend(ax, keys, model.classes.tolist(), loc="upper right")
    for axis, name in zip(
        (ax.xaxis, ax.yaxis), names or model.feature_names or ("x0", "x1"), strict=True
    ):
        write(axis.label, name)
    return ax.figure


def _logits(model: Model, X: np.ndarray) -> np.ndarray:
    return model.logits(X, offset=np.zeros((len(X), *model.intercept.shape)))

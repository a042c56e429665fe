"""The figure of a `Comparison`: the gap and the held-out loss, against epochs and seconds."""

from typing import Any

import numpy as np

from jaxlogreg.checker.plot import load_pyplot
from jaxlogreg.plots.canvas import legend, panels
from jaxlogreg.selection.comparison import Comparison

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers do the same in grey.
_COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
_MARKERS = "os^Dv<>P"
_DASHES = "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3))  # for rates other than the best
_WIDTH, _ROW_HEIGHT = 7.0, 2.5  # inches: the text width of a two-column page
_LABELS = {
    "epochs": "epochs",
    "seconds": "seconds per run",
    "gap": r"proved gap, $(F - F^\ast)\,/\,F^\ast$",
    "objective": "objective, $F$",
    "held_out_loss": "held-out log loss",
}


def plot_comparison(comparison: Comparison, all_rates: bool, axes: Any) -> Any:
    """See `Comparison.plot`."""
    fields = ["gap" if comparison.lower_bound else "objective"]
    fields += ["held_out_loss"] * comparison.has_validation
    if own := axes is None:
        size = _WIDTH, _ROW_HEIGHT * len(fields) + 0.4
        options = {"sharex": "col", "sharey": "row", "layout": "constrained", "dpi": 200}
        axes = load_pyplot().subplots(len(fields), 2, figsize=size, **options)[1]
    grid = np.reshape(panels(axes, 2 * len(fields)), (-1, 2))
    styles = _styles(comparison, all_rates)
    for field, row in zip(fields, grid, strict=True):
        for cost, ax in zip(("epochs", "seconds"), row, strict=True):
            lines = _draw(ax, comparison, cost, field, styles)
            if own:
                ax.label_outer()
    names = [str(name) + (f", rate {rate:g}" if rate else "") for name, rate in styles]
    figure = grid[0, 0].figure
    if own:
        columns = len(names) if len(names) <= 4 else 3 + (len(names) > 6)
        legend(figure, lines, names, loc="outside upper center", ncols=columns, frameon=False)
    else:
        legend(grid[0, 0], lines, names, frameon=False)
    return figure


def _styles(comparison: Comparison, all_rates: bool) -> dict[Any, dict[str, Any]]:
    """A colour and a marker for each solver, and a solid line for its best rate."""
    styles: dict[Any, dict[str, Any]] = {}
    settings = comparison.over_seeds("epochs")
    for j, (name, best) in enumerate(comparison.best_rates.items()):
        style = {"color": _COLOURS[j % len(_COLOURS)], "marker": _MARKERS[j % len(_MARKERS)]}
        styles[name, best] = style | {"linewidth": 1.4}
        others = [each for each in settings if all_rates and each[0] == name and each[1] != best]
        for k, setting in enumerate(others):
            styles[setting] = style | {
                "marker": "",
                "linewidth": 1,
                "ls": _DASHES[k % len(_DASHES)],
            }
    return styles


def _draw(ax: Any, comparison: Comparison, cost: str, field: str, styles: dict[Any, Any]) -> Any:
    costs, values = comparison.over_seeds(cost), comparison.over_seeds(field)
    # The axis ends near the highest start, or one diverging run would flatten the rest.
    start = max(values[setting][1, 0] for setting in styles)
    least = min(values[setting].min() for setting in styles)
    ax.set(xlabel=_LABELS[cost], ylabel=_LABELS[field])
    if field == "held_out_loss":
        # Solvers differ by little beside the first epoch's fall, so most of that is cut off.
        end = max(values[setting][1, -1] for setting in styles)
        span = np.clip(1.5 * (end - least), 0.25 * (start - least), 1.05 * (start - least)) or 1
        ax.set_ylim(least - 0.05 * span, least + span)
    else:
        ax.set(yscale="log", ylim=(least / 2, 2 * start))
    ends = [costs[setting][1, -1] for setting in styles]
    logarithmic = max(ends) > 10 * min(ends)
    lines, ceiling = [], 1e3 * ax.get_ylim()[1]
    for setting, style in styles.items():
        x, (low, median, high) = costs[setting][1], np.minimum(values[setting], ceiling)
        if logarithmic:  # such an axis has no 0
            x, low, median, high = (each[x > 0] for each in (x, low, median, high))
        ax.fill_between(x, low, high, color=style["color"], alpha=0.2, linewidth=0)
        lines += ax.plot(x, median, markersize=3.5, markevery=0.12 if len(x) > 12 else 1, **style)
    ax.set_xscale("log" if logarithmic else "linear")
    if not logarithmic:
        ax.locator_params("x", nbins=5, integer=cost == "epochs", steps=[1, 2, 5, 10])
    ax.grid(color="0.9", linewidth=0.6)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(which="both", labelsize="small")
    return lines

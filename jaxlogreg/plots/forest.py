"""A forest plot: each term's odds ratio, with its confidence interval."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlogreg.inference.summary import Summary
from jaxlogreg.plots.canvas import panels, plain_log_ticks, write, write_ticks
from jaxlogreg.quoting import listed

_MOST_ROWS = 150
_WIDTH, _ROW, _MARGINS = 8.0, 0.24, 1.1  # inches
_WIDEST = np.log(1e4)  # an interval beyond this factor would squeeze the others into dots


def plot_odds_ratios(
    summary: Summary, *, terms: Sequence[Any] | None = None, ax: Any = None
) -> Any:
    """Each term's odds ratio and its interval, on a log scale; returns the figure.

    `summary` is what `Model.summary` returns. `terms` chooses terms, or all levels of a column, by
    name. By default all are drawn but the intercept.
    """
    if not isinstance(summary, Summary):
        raise ValueError(f"Give what model.summary(X, y) returns, not a {type(summary).__name__}.")
    table = summary.to_dict()
    rows = _chosen(summary, [terms] if isinstance(terms, str) else terms)
    if not 0 < len(rows) <= _MOST_ROWS:
        raise ValueError(
            f"The plot takes 1 to {_MOST_ROWS} terms, not {len(rows):,}. Choose them with terms=."
        )
    logs = np.array([table[name] for name in ("coef", "lower", "upper")])[:, rows]
    shown = logs[np.abs(logs) <= _WIDEST]
    low, high = shown.min(initial=0), shown.max(initial=0)
    margin = 0.06 * (high - low) or 1
    ends, places = (low - margin, high + margin), np.arange(len(rows))
    ratio, lower, upper = np.exp(logs.clip(*ends))

    (ax,) = panels(ax, 1, (_WIDTH, _MARGINS + _ROW * max(len(rows), 3)))
    ax.axvline(1, color="0.4", linestyle=":")
    ax.hlines(places, lower, upper)
    within = (ends[0] < logs[0]) & (logs[0] < ends[1])
    ax.plot(ratio[within], places[within], "s", color="C0", markersize=4.5)
    for marker, end, beyond in (("<", ends[0], logs < ends[0]), (">", ends[1], logs > ends[1])):
        cut = places[beyond.any(0)]
        ax.plot(np.full(len(cut), np.exp(end)), cut, marker, color="C0", clip_on=False)
    ax.set(xscale="log", xlim=np.exp(ends), ylim=(len(rows) - 0.4, -0.6), yticks=places)
    plain_log_ticks(ax.xaxis)
    ax.grid(axis="y", alpha=0.2)

    names = [f"{table['class'][j]}: " if "class" in table else "" for j in rows]
    names = [f"{label}{table['term'][j]}" for label, j in zip(names, rows, strict=True)]
    write_ticks(ax.yaxis, names)
    (figures := ax.secondary_yaxis("right")).set_ticks(places)
    write_ticks(figures.yaxis, [_figures(table, j) for j in rows])
    figures.tick_params(length=0)
    interval = f", with {100 * summary.level:g}% interval" * (summary.covariance is not None)
    ax.set_xlabel(f"odds ratio{interval}")
    subject = "Each class" if "class" in table else summary.classes[1]
    write(ax.title, f"{subject} against {summary.classes[0]}")
    return ax.figure


def _chosen(summary: Summary, terms: Sequence[Any] | None) -> list[int]:
    """Rows of the summary's table, class by class."""
    names, first = summary.names, int(summary.fit_intercept)
    places = list(range(len(names))) if terms is None else []
    for term in () if terms is None else terms:
        found = [
            j for j, name in enumerate(names) if name == term or f"{name}".startswith(f"{term}=")
        ]
        if not found:
            raise ValueError(f"There is no term {listed([term])}, only {listed(names)}.")
        places += found
    size = len(names) + first
    return [k * size + first + j for k in range(len(summary.classes) - 1) for j in places]


def _figures(table: dict[str, list[Any]], j: int) -> str:
    values = [table[name][j] for name in ("odds_ratio", "odds_lower", "odds_upper")]
    if np.isnan(values[0]):
        return table["mark"][j]
    if np.isnan(values[1]):
        return f"{values[0]:.3g}"
    # An effect for each gram or each dollar needs more digits to differ from 1.
    digits = next((d for d in range(3, 8) if len({f"{v:.{d}g}" for v in values}) == 3), 3)
    ratio, lower, upper = (f"{value:#.{digits}g}".removesuffix(".") for value in values)
    return f"{ratio} ({lower} to {upper})"

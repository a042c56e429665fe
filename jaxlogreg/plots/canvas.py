"""Axes to draw on, and labels in which the user's text stays text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxlogreg.checker.plot import load_pyplot
from jaxlogreg.fitting.display import printable

_PANEL = 5.2, 4.0  # inches
_ROOM = 32  # digits that fit along a panel
_LONGEST = 40  # characters; a longer name would squeeze the picture out


def panels(given: Any, count: int, size: tuple[float, float] = _PANEL) -> list[Any]:
    """The caller's axes, or else so many new ones side by side, each of `size`."""
    if given is not None:
        if len(axes := list(np.ravel(given))) != count:
            raise ValueError(f"This plot needs {count} axes, not {len(axes)}.")
        return axes
    size = size[0] * count, size[1]
    _, grid = load_pyplot().subplots(1, count, figsize=size, layout="constrained", squeeze=False)
    return list(grid[0])


def write(text: Any, words: Any) -> None:
    """Set a matplotlib Text, which would read dollar signs as mathematics or as TeX."""
    text.set(text=_shortened(words), parse_math=False, usetex=False)


def write_ticks(axis: Any, names: Sequence[Any]) -> None:
    axis.set_ticklabels([*map(_shortened, names)], parse_math=False, usetex=False)


def _shortened(words: Any) -> str:
    words = printable(words)
    return words if len(words) <= _LONGEST else words[: _LONGEST - 3] + "..."


def legend(ax: Any, handles: Sequence[Any], names: Sequence[Any], **options: Any) -> None:
    """Names are set afterwards, or matplotlib would drop those that begin with an underscore."""
    box = ax.legend(handles, ["name"] * len(names), fontsize="small", **options)
    for text, name in zip(box.get_texts(), names, strict=True):
        write(text, name)


def plain_log_ticks(axis: Any) -> None:
    """Few labels, in plain digits: matplotlib's own collide on an axis of under two decades."""
    from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator, NullFormatter

    low, high = axis.get_view_interval()
    locators = [LogLocator(subs=subs, numticks=9) for subs in ((1,), (1, 3), (1, 2, 5))]
    for locator in (*locators, MaxNLocator(3)):
        ticks = [tick for tick in locator.tick_values(low, high) if low <= tick <= high]
        if len(ticks) >= 3:
            break
    while len(ticks) > 2 and len(ticks) * max(len(f"{tick:g}") + 2 for tick in ticks) > _ROOM:
        ticks = ticks[::2]
    axis.set_major_locator(FixedLocator(ticks))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def by_name(items: Any, kind: type) -> dict[Any, Any]:
    """A dict of things to compare; a single one has the name None."""
    named = dict(items) if isinstance(items, Mapping) else {None: items}
    if not (named and all(isinstance(item, kind) for item in named.values())):
        raise ValueError(f"Give a {kind.__name__}, or a dict from names to them, not {items!r}.")
    return named

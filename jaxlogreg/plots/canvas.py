"""Axes to draw on, and labels in which the user's text stays text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxlogreg.checker.plot import load_pyplot
from jaxlogreg.fitting.display import printable

_PANEL = 5.2, 4.0  # inches
_LONGEST = 40  # characters; a longer name would squeeze the picture out


def panels(given: Any, count: int) -> list[Any]:
    """The caller's axes, or else so many new ones side by side."""
    if given is not None:
        if len(axes := list(np.ravel(given))) != count:
            raise ValueError(f"This plot needs {count} axes, not {len(axes)}.")
        return axes
    size = _PANEL[0] * count, _PANEL[1]
    _, grid = load_pyplot().subplots(1, count, figsize=size, layout="constrained", squeeze=False)
    return list(grid[0])


def write(text: Any, words: Any) -> None:
    """Set a matplotlib Text, which would read dollar signs as mathematics or as TeX."""
    words = printable(words)
    words = words if len(words) <= _LONGEST else words[: _LONGEST - 3] + "..."
    text.set(text=words, parse_math=False, usetex=False)


def legend(ax: Any, handles: Sequence[Any], names: Sequence[Any], **options: Any) -> None:
    """Names are set afterwards, or matplotlib would drop those that begin with an underscore."""
    box = ax.legend(handles, ["name"] * len(names), fontsize="small", **options)
    for text, name in zip(box.get_texts(), names, strict=True):
        write(text, name)


def by_name(items: Any, kind: type) -> dict[Any, Any]:
    """A dict of things to compare; a single one has the name None."""
    named = dict(items) if isinstance(items, Mapping) else {None: items}
    if not (named and all(isinstance(item, kind) for item in named.values())):
        raise ValueError(f"Give a {kind.__name__}, or a dict from names to them, not {items!r}.")
    return named

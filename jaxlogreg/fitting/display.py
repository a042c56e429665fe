"""Tables as plain text, in which the user's names stay text."""

import textwrap
from collections.abc import Sequence
from math import isnan
from typing import Any
from unicodedata import combining, east_asian_width

WIDTH = 80  # of a terminal


def printable(name: Any) -> str:
    """A name with its control characters spelt out, so that it cannot act on a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(name))


def number(value: float, style: str = "#.4g") -> str:
    """A dash stands for a figure that is not valid."""
    return "-" if isnan(value) else format(value, style).removesuffix(".")


def aligned(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> list[str]:
    """The lines of a table, with the columns `left` flush left and the others flush right."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def cell(text: str, column: int) -> str:
        padding = " " * (widths[column] - _width(text))
        return text + padding if column in left else padding + text

    return ["  ".join(cell(text, j) for j, text in enumerate(row)).rstrip() for row in rows]


def narrow(rows: Sequence[Sequence[str]], keys: int) -> list[str]:
    """A table within `WIDTH`, whose first `keys` columns name its rows.

    A name is never cut. If it leaves no room for the figures, they go on the line below it.
    """
    names = aligned([row[:keys] for row in rows], left=range(keys))
    figures = aligned([row[keys:] for row in rows], left=())
    room = room_beside([row[keys:] for row in rows])
    side = max((width for width in map(_width, names) if width <= room), default=room)
    lines = []
    for name, rest in zip(names, figures, strict=True):
        if _width(name) > side:
            lines += textwrap.wrap(name, WIDTH)
            name = ""
        lines.append(f"{name}{' ' * (side - _width(name))}  {rest}".rstrip())
    return lines


def room_beside(rows: Sequence[Sequence[str]]) -> int:
    """How wide a column can be that is added to a table."""
    return WIDTH - sum(max(map(len, column)) + 2 for column in zip(*rows, strict=True))


def _width(text: str) -> int:
    return sum(0 if combining(char) else 1 + (east_asian_width(char) in "WF") for char in text)

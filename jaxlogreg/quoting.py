"""The user's names and values inside a message."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def listed(items: Sequence[Any] | np.ndarray, most: int = 12) -> str:
    """Quoted, so that a name cannot pass for part of the message or act on a terminal."""
    shown = ", ".join(
        repr(item.item() if isinstance(item, np.generic) else item) for item in items[:most]
    )
    return shown + (f" and {len(items) - most} more" if len(items) > most else "")


def quoted(text: object, most: int = 80) -> str:
    """One value, cut short if it is long."""
    text = str(text)
    return repr(text if len(text) <= most else text[:most] + "...")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def differences(one: Mapping[str, str], other: Mapping[str, str], here: str, there: str) -> str:
    """Where two descriptions differ; empty, if nowhere."""
    return "; ".join(
        f"{name} ({one.get(name)} {here}, {other.get(name)} {there})"
        for name in {**one, **other}
        if one.get(name) != other.get(name)
    )

"""An objective whose passes go through another function."""

from collections.abc import Callable
from copy import copy
from typing import Any, cast

from jaxlogreg.data.rows import Rows
from jaxlogreg.objective.objective import Objective


def rerouted(objective: Objective, summing: Callable[..., Any]) -> Objective:
    """A copy that calls `summing` wherever the objective would call `rows.sum`."""
    other = copy(objective)
    other.rows = cast(Rows, _Rows(objective.rows, summing))
    return other


class _Rows:
    def __init__(self, rows: Rows, summing: Callable[..., Any]) -> None:
        self._rows, self.sum = rows, summing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rows, name)

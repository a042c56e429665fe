"""What `compare` returns: every run's history, as a table, a frame or a figure."""

from dataclasses import dataclass
from math import nan
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.fitting.display import aligned, number, printable
from jaxlogreg.inputs.filter_lock import FILTER_LOCK
from jaxlogreg.maths.sums import Params

type Setting = tuple[str, float | None]  # a solver's name and its learning rate


class Run(NamedTuple):
    """One solver at one learning rate and seed. The arrays have an entry for each iterate."""

    solver: str
    learning_rate: float | None
    seed: int
    epochs: np.ndarray  # passes over the data so far
    seconds: np.ndarray  # runs under one `vmap` share its time equally
    objective: np.ndarray  # infinite once a run has overflowed
    gap: np.ndarray  # an upper bound on (F - F*) / F*
    held_out_loss: np.ndarray  # NaN without validation rows
    params: Params  # the last iterate


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` returns. It prints as a table of the last iterates' medians over seeds."""

    runs: tuple[Run, ...]
    lower_bound: float  # on F*, from which the gaps are measured; 0 if there is no optimum

    @property
    def best_rates(self) -> dict[str, float | None]:
        """For each solver, the learning rate whose runs end at the least median objective."""
        ends = {key: each[1, -1] for key, each in self.over_seeds("objective").items()}
        return {
            name: min((k for k in ends if k[0] == name), key=ends.__getitem__)[1]
            for name, _ in ends
        }

    @property
    def has_validation(self) -> bool:
        return not np.isnan(self.runs[0].held_out_loss[0])

    def over_seeds(self, field: str) -> dict[Setting, np.ndarray]:
        """A field's minimum, median and maximum, shape (3, iterates), by solver and learning rate.

        A run that ends before the others keeps its last value.
        """
        groups: dict[Setting, list[np.ndarray]] = {}
        for run in self.runs:
            groups.setdefault((run.solver, run.learning_rate), []).append(getattr(run, field))
        return {setting: _spread(curves) for setting, curves in groups.items()}

    def to_frame(self) -> Any:
        """A pandas frame with a row for each iterate of each run."""
        try:
            import pandas as pd
        except ImportError:
            raise ImportError("to_frame needs pandas. Install it, or use runs.") from None
        runs = [run._replace(learning_rate=run.learning_rate or nan) for run in self.runs]
        tables = [{name: getattr(run, name) for name in Run._fields[:-1]} for run in runs]
        with FILTER_LOCK:
            return pd.concat(map(pd.DataFrame, tables), ignore_index=True)

    def plot(self, *, all_rates: bool = False, axes: Any = None) -> Any:
        """The gap and the held-out loss against epochs and seconds; returns the figure.

        A line is the median over seeds, and its band their range. Each solver is drawn at its best
        learning rate, or with `all_rates` at every one. `axes` are two, or with validation four.
        """
        from jaxlogreg.plots.comparison import plot_comparison

        return plot_comparison(self, all_rates, axes)

    def __repr__(self) -> str:
        styles = {"epochs": "g", "seconds": ".3f", "objective": ".8g", "gap": ".1e"}
        columns = {
            field: [number(each[1, -1], style) for each in self.over_seeds(field).values()]
            for field, style in styles.items()
        }
        gaps, best = self.over_seeds("gap"), self.best_rates
        if len(self.runs) > len(gaps):
            columns["worst gap"] = [number(each[2, -1], ".1e") for each in gaps.values()]
        if self.has_validation:
            losses = self.over_seeds("held_out_loss").values()
            columns["held-out loss"] = [number(each[1, -1]) for each in losses]
        names = [name for name, _ in gaps]
        rows = [["solver", "rate", *columns, ""]]
        for (name, rate), *cells in zip(gaps, *columns.values(), strict=True):
            mark = "best" * (names.count(name) > 1 and rate == best[name])
            rows.append([printable(name), number(rate or nan, "g"), *cells, mark])
        return "\n".join(aligned(rows))


def _spread(curves: list[np.ndarray]) -> np.ndarray:
    length = max(map(len, curves))
    table = np.array([np.pad(curve, (0, length - len(curve)), "edge") for curve in curves])
    return np.stack([table.min(0), np.median(table, 0), table.max(0)])

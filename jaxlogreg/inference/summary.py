"""A model's table of coefficients, with standard errors and all that follows from them."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan, log, nan
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from jaxlogreg.fitting.display import WIDTH, narrow, number, printable, room_beside
from jaxlogreg.inference.weights import WeightKind
from jaxlogreg.inputs.filter_lock import FILTER_LOCK
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Params
from jaxlogreg.objective.objective import pack

_INTERCEPT = "(intercept)"
_LEAST_P = 1e-300  # a smaller one underflows
_SHORT_NAME = 15  # columns of figures give way to names up to this long


class Profile(NamedTuple):
    """What the profile likelihood gives, in place of Wald's figures: one for each estimate."""

    lower: np.ndarray
    upper: np.ndarray
    p_value: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Summary:
    """What `Model.summary` returns. It prints as a table; a figure that is not valid is NaN.

    `coef`, `std_err`, `z`, `p_value`, `lower`, `upper` and `odds_ratio` are each a `Params`. With K
    classes they have K - 1 rows, each of one class against `classes[0]`.
    """

    names: tuple[Any, ...]
    classes: np.ndarray
    fit_intercept: bool
    estimates: np.ndarray  # flat, class by class, each with its intercept last
    covariance: np.ndarray | None  # of the estimates; None if no part of it is valid
    marks: np.ndarray  # for each estimate: "", "collinear" or "separating"
    weights: WeightKind | None  # what the rows' weights were taken for; None if there are none
    robust: bool
    level: float
    observations: float
    log_likelihood: float
    null_deviance: float
    parameters: int | None  # those that the data determines; None if AIC would not be valid
    notes: tuple[str, ...]
    clusters: int | None = None  # their number, if the errors are clustered
    saturated_log_likelihood: float = 0.0  # of a model that fits every row's share of successes
    profile: Profile | None = None

    @property
    def coef(self) -> Params:
        return self._params(self.estimates)

    @property
    def std_err(self) -> Params:
        return self._params(self._errors)

    @property
    def z(self) -> Params:
        return self._params(self.estimates / self._errors)

    @property
    def p_value(self) -> Params:
        """Two-sided, by Wald's test; or by the likelihood ratio, if there is a `profile`."""
        if self.profile:
            return self._params(self.profile.p_value)
        return self._params(2 * ndtr(-np.abs(self.estimates / self._errors)))

    @property
    def lower(self) -> Params:
        return self._params(self.profile.lower if self.profile else self.estimates - self._margins)

    @property
    def upper(self) -> Params:
        return self._params(self.profile.upper if self.profile else self.estimates + self._margins)

    @property
    def odds_ratio(self) -> Params:
        return self._params(_exp(self.estimates))

    @property
    def deviance(self) -> float:
        return 2 * (self.saturated_log_likelihood - self.log_likelihood)

    @property
    def aic(self) -> float:
        return nan if self.parameters is None else 2 * (self.parameters - self.log_likelihood)

    @property
    def bic(self) -> float:
        if self.parameters is None:
            return nan
        return log(self.observations) * self.parameters - 2 * self.log_likelihood

    def to_dict(self) -> dict[str, list[Any]]:
        """The table's columns, as lists. With K classes the first is "class"."""
        order = [-1] * self.fit_intercept + list(range(len(self.names)))
        terms, rivals = (
            [_INTERCEPT] * self.fit_intercept + list(self.names),
            self.classes[1:].tolist(),
        )
        figures = {
            name: pack(getattr(self, name))
            for name in ("coef", "std_err", "z", "p_value", "lower", "upper", "odds_ratio")
        }
        figures |= {f"odds_{end}": _exp(figures[end]) for end in ("lower", "upper")}
        figures["mark"] = self.marks
        table = {"class": [label for label in rivals for _ in terms]} if len(rivals) > 1 else {}
        table["term"] = terms * len(rivals)
        for name, values in figures.items():
            table[name] = values.reshape(len(rivals), -1)[:, order].ravel().tolist()
        return table

    def to_frame(self) -> Any:
        """The table as a pandas frame, indexed by term, or by class and term."""
        try:
            import pandas as pd
        except ImportError:
            raise ImportError("to_frame needs pandas. Install it, or use to_dict.") from None
        with FILTER_LOCK:
            frame = pd.DataFrame(self.to_dict())
            return frame.set_index(["class", "term"] if "class" in frame else "term")

    def __repr__(self) -> str:
        return "\n".join([*self.table(), "", *self.footer()])

    def table(self, rows: int | None = None) -> list[str]:
        """The lines of the title and of the first `rows` terms, within 80 columns."""
        table = {name: values[:rows] for name, values in self.to_dict().items()}
        keys = {name: [*map(printable, table[name])] for name in ("class", "term") if name in table}
        marked, tail = zip(table["coef"], table["mark"], strict=True), 50 * (1 - self.level)
        columns = {"coef": [mark if mark and isnan(v) else number(v) for v, mark in marked]}
        if self.covariance is not None:
            columns |= {
                "robust err" if self.robust else "std err": [*map(number, table["std_err"])],
                "z": [number(z, ".2f") for z in table["z"]],
                "p": [
                    f"<{_LEAST_P}" if p < _LEAST_P else number(p, "#.2g") for p in table["p_value"]
                ],
                f"{tail:g}%": [*map(number, table["lower"])],
                f"{100 - tail:g}%": [*map(number, table["upper"])],
            }
        columns["odds ratio"] = [*map(number, table["odds_ratio"])]
        longest = sum(max(map(len, [name, *names])) + 2 for name, names in keys.items()) - 2
        # Each of these two follows from the others; and a profile's p does not come from z.
        if self.profile or room_beside(_rows(columns)) < longest:
            columns.pop("z", None)
        if room_beside(_rows(columns)) < min(longest, _SHORT_NAME):
            del columns["odds ratio"]
        subject = printable(self.classes[1]) if len(keys) == 1 else "each class"
        title = (
            f"Log odds of {subject} against {printable(self.classes[0])}, "
            f"from {self.observations:,.12g} observations"
        )
        return [*textwrap.wrap(title, WIDTH), "", *narrow(_rows(keys | columns), len(keys))]

    def footer(self) -> list[str]:
        """The lines below the table: the likelihood, and the notes."""
        likelihood = {
            "log-likelihood": self.log_likelihood,
            "deviance": self.deviance,
            "null deviance": self.null_deviance,
            "AIC": self.aic,
        }
        figures = [f"{name} {number(value, ',.2f')}" for name, value in likelihood.items()]
        lines = ["   ".join(figures)]
        if len(lines[0]) > WIDTH:
            lines = ["   ".join(figures[:2]), "   ".join(figures[2:])]
        return lines + [line for note in self.notes for line in textwrap.wrap(note, WIDTH)]

    @property
    def _errors(self) -> np.ndarray:
        if self.covariance is None:
            return np.full(len(self.estimates), nan)
        return np.sqrt(self.covariance.diagonal())

    @property
    def _margins(self) -> np.ndarray:
        return -ndtri((1 - self.level) / 2) * self._errors

    def _params(self, flat: np.ndarray) -> Params:
        table = (
            flat.copy()
            if len(self.classes) == 2
            else flat.reshape(len(self.classes) - 1, -1).copy()
        )
        return Params(table[..., :-1], table[..., -1][()])


def _rows(columns: dict[str, list[str]]) -> list[Sequence[str]]:
    return [list(columns), *zip(*columns.values(), strict=True)]


def _exp(values: Array) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(values)

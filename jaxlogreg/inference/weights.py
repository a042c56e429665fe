"""What the rows' weights mean. The fit is the same either way, but its standard errors are not.

A frequency weight of 500 is 500 observations that happen to be equal. A sampling weight of 500 is
one observation that stands for 500 members of a population.
"""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from jaxlogreg.quoting import counted, quoted

WeightKind = Literal["frequency", "sampling"]


class Weighting(NamedTuple):
    kind: WeightKind
    stated: bool  # by the user, rather than inferred from the weights
    rows: int  # whose weight is above 0
    total: float

    @classmethod
    def of(cls, chunks: Iterable[Any], kind: WeightKind | None) -> "Weighting":
        """Without a `kind`, whole numbers are frequencies and any others are sampling weights."""
        rows, total, whole = 0, 0.0, True
        for weight in chunks:
            rows += int(np.count_nonzero(weight))
            total += float(weight.sum())
            whole = whole and np.array_equal(weight, np.rint(weight))
        return cls(kind or ("frequency" if whole else "sampling"), kind is not None, rows, total)

    @property
    def observations(self) -> float:
        return self.total if self.kind == "frequency" else float(self.rows)

    def note(self) -> str:
        rows, total = counted(self.rows, "row"), f"{self.total:,.12g}"
        if self.kind == "frequency":
            meaning = f"The weights count as frequencies: {rows} stand for {total} observations."
            advice = 'For survey weights these errors are wrong: use weights="sampling".'
        else:
            meaning = (
                f"The weights count as sampling weights: each of the {rows} is one observation, so "
                "there is no likelihood or AIC, and only robust errors."
            )
            advice = 'They are not all whole; if they do count rows, use weights="frequency".'
        return meaning if self.stated else f"{meaning} {advice}"


def require_weight_kind(kind: Any) -> None:
    if not (kind is None or (isinstance(kind, str) and kind in get_args(WeightKind))):
        raise ValueError(
            f'weights must be "frequency" or "sampling", not {quoted(kind, 30)}. It says what the '
            "weights mean; the numbers themselves go in sample_weight."
        )

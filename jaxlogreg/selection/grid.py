"""The penalties along a path: the user's, or a grid chosen from the data."""

from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.fitting.options import Options
from jaxlogreg.fitting.penalties import column_moments, per_column
from jaxlogreg.fitting.run import solving
from jaxlogreg.inputs.checks import require_integer, require_number
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.inputs.tracers import require_concrete
from jaxlogreg.objective.objective import Objective

# An L2 penalty is a normal prior on the coefficients. The weakest expects logits to spread so far.
_WIDEST_LOGITS = 30
_L1_RANGE, _L1_OF_MEDIAN = 1e-3, 1e-2  # the weakest, against the largest and the median gradient
_LEAST_L1_RATIO = 0.01  # with less, the L1 part says little about where the path lies
_MOST_ROUNDS = 4  # of the search; each has its own passes, where a grid's fits share theirs


class Grid(NamedTuple):
    l2: np.ndarray
    l1: np.ndarray

    @classmethod
    def mixing(cls, strengths: Any, l1_ratio: Any) -> "Grid":
        """The elastic net's penalty, strength * (ratio |w|_1 + (1 - ratio) |w|^2 / 2)."""
        return cls(strengths * (1 - l1_ratio) / 2, strengths * l1_ratio)

    def mixtures(self) -> np.ndarray:
        """A key to each penalty's path: where several share a ratio of L1 to L2, that ratio."""
        ratios: np.ndarray = np.round(np.arctan2(self.l1, self.l2), 6)
        return ratios * (2 * len(set(ratios)) <= len(ratios))

    def strongest_first(self) -> np.ndarray:
        """The order in which each fit is a good start for the next."""
        return np.lexsort((-self.l2, -self.l1, self.mixtures()))


class Plan(NamedTuple):
    """A grid of several paths, all as long, and how many penalties a search is to add to each."""

    grid: Grid
    paths: int = 1
    rounds: int = 0


def read_ratio(l1_ratio: Any) -> float:
    if (ratio := require_number("l1_ratio", l1_ratio)) > 1:
        raise ValueError(f"l1_ratio must lie between 0 and 1, not {ratio}.")
    return ratio


def read_ratios(l1_ratios: Any) -> list[float]:
    return [read_ratio(each) for each in _listed("l1_ratio", l1_ratios)]


def read_grid(
    problem: Problem, l2: Any, l1: Any, l1_ratio: Any, count: int, options: Options, *, scored: bool
) -> Plan:
    """`l2` and `l1` paired up; or, if neither is given, `count` penalties for each `l1_ratio`.

    If the models will be `scored`, some of that count are left for the search to place.
    """
    if l2 is None and l1 is None:
        count = require_integer("count", count, least=2)
        ratios, rounds = read_ratios(l1_ratio), scored * min((count - 1) // 3, _MOST_ROUNDS)
        return Plan(_from_data(problem, ratios, count - rounds, options), len(ratios), rounds)
    if l1_ratio is not None:
        raise ValueError("l1_ratio shapes a grid chosen from the data; give it, or l2 and l1.")
    parts = [
        np.array([require_number(name, each) for each in _listed(name, values)])
        for name, values in (("l2", l2), ("l1", l1))
    ]
    if len({len(part) for part in parts} - {1}) > 1:
        raise ValueError(
            f"l2 and l1 are taken in pairs, so they cannot have {len(parts[0])} and "
            f"{len(parts[1])} values. One of them may be a single number."
        )
    return Plan(Grid(*map(np.array, np.broadcast_arrays(*parts))))


def _listed(name: str, values: Any) -> list[Any]:
    require_concrete(name, values)
    if values is None or not np.ndim(values):
        return [0.0 if values is None else values]
    if not len(values):
        raise ValueError(f"{name} is empty; give at least one value.")
    return list(values)


def _from_data(problem: Problem, ratios: list[float], count: int, options: Options) -> Grid:
    """From a penalty that leaves next to nothing of the coefficients to one that hardly shows."""
    rows = problem.rows
    with solving(problem):
        objective = Objective.of(rows, fit_intercept=options.fit_intercept).in_float64()
        means, variances = column_moments(objective)
        gradients = objective.evaluate(objective.null_model()).gradient[..., :-1]
        scales = np.sqrt(np.where(variances > 0, variances, 1)) if options.standardize else None
        # In the units in which every penalised column has the same penalty.
        by_l2, by_l1 = per_column(1.0, 1.0, options.penalty_factor, scales, rows.width)
        variances = np.where(
            by_l2 > 0, (variances + (not options.fit_intercept) * means**2) / by_l2, 0
        )
        gradients, varying = np.where(by_l1 > 0, gradients / by_l1, 0), variances > 0
    if not varying.any():
        variances, varying = np.ones(1), np.ones(1, bool)
    variances, gradients = variances[varying], np.abs(np.atleast_2d(gradients)).max(0)
    observations = max(objective.total_weight * problem.weight_unit, float(rows.n))
    # Columns on a small scale need a weak penalty, however large the others are.
    usual = min(variances.sum(), len(variances) * np.median(variances))
    l2_ends = (
        2 * variances.sum() * (1 - rows.class_totals.max() / objective.total_weight),
        usual / (observations * _WIDEST_LOGITS**2),
    )
    l1_ends = np.array([1, _L1_RANGE]) * gradients.max(initial=0)
    if l1_ends[0] and observations > len(variances):
        typical = np.median(gradients[gradients > 1e-12 * l1_ends[0]])
        l1_ends[1] = min(l1_ends[1], _L1_OF_MEDIAN * typical)

    def ends(ratio: float) -> tuple[float, float]:
        if ratio < _LEAST_L1_RATIO or not l1_ends[0]:
            return l2_ends
        high, low = l1_ends / ratio
        return high, low if ratio == 1 else min(low, l2_ends[1] / (1 - ratio))

    strengths = [np.geomspace(*ends(ratio), count) for ratio in ratios]
    return Grid.mixing(np.concatenate(strengths), np.repeat(ratios, count))

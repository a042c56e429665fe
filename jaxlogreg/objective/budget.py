"""How large samples should be, and what work on them costs.

Costs are in entries of X read by a pass, about 0.1 ns each on two cores. They decide how the time is
spent, never what the answer is.
"""

from math import prod

from jaxlogreg.data.rows import Rows
from jaxlogreg.objective.objective import Objective, theta_shape

_SMALL = 10_000  # rows; so few are their own sample
_CALL = 400_000  # what any call costs, however few its rows
_PILOT_ROWS = 4_000
_PILOT_PER_PARAMETER = 6
# A sample with r rows per parameter shrinks the gap about r times with each pass.
_LEAST_PER_PARAMETER, _MOST_PER_PARAMETER = 20, 1_000
_SAMPLE_WORK = 0.7  # in passes: more rows than this buys would not save a pass
_SAMPLE_BYTES = 2**28


def pilot_rows(rows: Rows) -> int:
    """All of them, if they are few."""
    size = max(_PILOT_ROWS, _PILOT_PER_PARAMETER * prod(theta_shape(rows)))
    return rows.n if rows.n <= max(_SMALL, 2 * size) else size


def sample_rows(objective: Objective) -> int:
    parameters = prod(objective.shape)
    # Fetching a row and solving the sample take about ten reads of it, beside two Hessians.
    reads = 10 + 2 * _hessian_per_row(objective) / _pass_per_row(objective)
    affordable = min(_SAMPLE_WORK * objective.rows.n / reads, _MOST_PER_PARAMETER * parameters)
    return int(max(affordable, _LEAST_PER_PARAMETER * parameters, 2 * _PILOT_ROWS))


def takes_all(objective: Objective, size: int) -> bool:
    """Whether all rows, read in place, are better than a copy of `size` of them."""
    row_bytes = objective.rows.width * objective.rows.dtype.itemsize
    allowed = max(_SAMPLE_BYTES, _LEAST_PER_PARAMETER * prod(objective.shape) * row_bytes)
    return 2 * size > objective.rows.n or size * row_bytes > allowed


def pass_cost(objective: Objective) -> float:
    return _CALL + objective.rows.n * _pass_per_row(objective)


def refresh_cost(sample: Objective) -> float:
    return 3 * _CALL + sample.rows.n * _hessian_per_row(sample) + prod(sample.shape) ** 3 / 5


def _pass_per_row(objective: Objective) -> float:
    logits = objective.logits_per_row
    return objective.rows.width * (1 + (logits - 1) / 6) + 30 * logits


def _hessian_per_row(objective: Objective) -> float:
    parameters = prod(objective.shape)
    return 2 * _pass_per_row(objective) + parameters + parameters**2 / 45

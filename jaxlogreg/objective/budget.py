"""How large samples and matrices may be, and what work on them costs.

Costs are in dense entries of X read by a pass on the host, about 0.1 ns each on two cores. They
decide how the time is spent, never what the answer is.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from jaxlogreg.data.compiled import free_bytes
from jaxlogreg.data.rows import Rows, arithmetic_for
from jaxlogreg.objective.objective import Objective, theta_shape

_SMALL = 10_000  # rows; so few are their own sample
_SPARSE_ENTRY = 8  # an entry reached through an index
_PILOT_ROWS, _PILOT_PER_PARAMETER = 4_000, 6
# A sample with r rows per parameter shrinks the gap about r times with each pass.
_LEAST_PER_PARAMETER, _MOST_PER_PARAMETER = 20, 1_000
_SAMPLE_WORK = 0.9  # in passes: more rows than this buys would not save a pass
_SPARE_BYTES = 2**27  # may be used however small X is
_DEVICE_BYTES = 2**33  # the same on an accelerator, unless that is over a fifth of what is free
_MATRIX_COPIES = 5  # of the Hessian, alive at once while it is factored
_SPARSE_BLOCK, _DENSE_BLOCK = 500, 4_096  # columns
BLOCK_ROWS_PER_COLUMN = 8
_BOUND_BY_PRODUCTS = 48  # parameters; with fewer, reading the rows is most of a Hessian
_ALWAYS_EXACT = 600  # parameters
# A full Hessian is worth this many passes: less for K classes, where it must be renewed more often.
_EXACT_PASSES, _EXACT_PASSES_FOR_CLASSES = 150, 20
_DEAR_HESSIAN = 8  # passes; two such cost more than a diagonal adds on independent columns
_CHEAP_HESSIAN = 2e8  # always worth it


class _Machine(NamedTuple):
    call: float  # what any call costs, however few its rows
    read: float  # an entry
    logit: float  # an entry's product with one more class's coefficient, there and back
    row: float  # the per-row functions, for one logit
    product: float  # one term of a Gram matrix
    pivot: float  # a factorisation, for each column; and then
    elimination: float  # for each of columns^3


_HOST = _Machine(400_000, 1, 1 / 6, 30, 1 / 45, 0, 1 / 5)
_ACCELERATOR = _Machine(3_000_000, 1 / 70, 1 / 1_500, 0.05, 1 / 15_000, 15_000, 1 / 1_500)


def affords_hessian(rows: Rows, *, penalised: bool) -> bool:
    """Whether to keep a full Hessian. Without a penalty it need only fit: it tests separation."""
    parameters = prod(theta_shape(rows))
    if parameters <= _ALWAYS_EXACT:
        return True
    if _MATRIX_COPIES * 8 * parameters**2 > _allowance(rows):
        return False
    cost = _hessian_cost(rows)
    passes = _EXACT_PASSES if len(rows.class_totals) == 2 else _EXACT_PASSES_FOR_CLASSES
    return not penalised or cost < max(passes * rows.n * _pass_per_row(rows), _CHEAP_HESSIAN)


def passes_without_hessian(rows: Rows) -> float:
    """For how long a mere diagonal is worth trying on independent columns; 0 if not at all."""
    if rows.sparse or len(rows.class_totals) > 2 or rows.width <= _ALWAYS_EXACT:
        return 0.0
    passes = _hessian_cost(rows) / (_of_passes(rows).call + rows.n * _pass_per_row(rows))
    return min(3 * passes, _EXACT_PASSES) if passes > _DEAR_HESSIAN else 0.0


def gains_by_float32(rows: Rows) -> bool:
    """Whether products in float32 would make a float64 Hessian much sooner."""
    if rows.sparse or rows.accelerated or arithmetic_for(rows.dtype) == np.float32:
        return False
    return prod(theta_shape(rows)) >= _BOUND_BY_PRODUCTS


def pilot_rows(rows: Rows) -> int:
    """All rows, if they are few; a whole sample, if calls are dear or that is little more."""
    size = max(_PILOT_ROWS, _PILOT_PER_PARAMETER * prod(theta_shape(rows)))
    if samples_stay(rows) or sample_rows(rows) <= 2 * size:
        size = sample_rows(rows)
    return rows.n if rows.n <= max(_SMALL, 2 * size) else size


def sample_rows(rows: Rows) -> int:
    parameters = prod(theta_shape(rows))
    # Fetching a row and solving the sample take about ten reads of it, beside two Hessians.
    reads = 10 + 2 * _hessian_per_row(rows) / _pass_per_row(rows)
    affordable = min(
        _SAMPLE_WORK * rows.n / reads,
        _MOST_PER_PARAMETER * parameters,
        min(_spare(rows), _allowance(rows) / 2) / _row_bytes(rows),
    )
    return int(max(affordable, _LEAST_PER_PARAMETER * parameters, 2 * _PILOT_ROWS))


def samples_stay(rows: Rows) -> bool:
    """Whether the work on samples is an accelerator's. With sparse rows it is SciPy's."""
    return rows.accelerated and not rows.sparse


def takes_all(rows: Rows, size: int) -> bool:
    """Whether all rows, read in place, are better than a copy of `size` of them."""
    return 2 * size > rows.n or size * _row_bytes(rows) > _allowance(rows) / 2


def block_sample_rows(objective: Objective) -> int:
    """The rows from which blocks are taken: every class's curvature is held for each."""
    rows, spare = objective.rows, _spare(objective.rows)
    if samples_stay(rows):
        return int(spare / max(4 * objective.logits_per_row, _row_bytes(rows)))
    by_logits = spare // (8 * objective.logits_per_row)
    if rows.in_memory and not rows.sparse and rows.n <= by_logits:
        return rows.n
    return int(min(by_logits, spare / 2 / _row_bytes(rows), 100_000))


def block_shape(objective: Objective, *, alike: bool) -> tuple[int, int, float]:
    """How many columns go in a block, how many blocks, and for how many passes.

    While classes are `alike`, one block serves them all. With L1 there is none: its inverse would
    count on coefficients that are held at zero.
    """
    rows, classes = objective.rows, objective.logits_per_row
    most = 0 if objective.l1 else _SPARSE_BLOCK if rows.sparse else _DENSE_BLOCK
    columns = min(
        rows.width, most, rows.n // 2, int((_allowance(rows) / (8 * _MATRIX_COPIES)) ** 0.5)
    )
    count = classes if 4 * classes * columns**2 <= _spare(rows) else 1
    machine = _of_samples(rows)
    each = columns**3 * (BLOCK_ROWS_PER_COLUMN * machine.product + machine.elimination / 2)
    passes = 3 + 2 * rows.sparse + 0.6 * count * each / pass_cost(objective)
    return (columns, 1, 3) if alike else (columns, count, passes)


def history_length(objective: Objective) -> int:
    """The steps that L-BFGS remembers: more help, until reading them rivals the pass."""
    return int(min(max(pass_cost(objective) / (12 * prod(objective.shape)), 4), 15))


def pass_cost(objective: Objective) -> float:
    rows = objective.rows
    return _of_passes(rows).call + rows.n * _pass_per_row(rows)


def refresh_cost(sample: Objective) -> float:
    rows = sample.rows
    factoring = _factor_cost(rows, prod(sample.shape))
    return 2 * _of_samples(rows).call + rows.n * _hessian_per_row(rows) + factoring


def _of_passes(rows: Rows) -> _Machine:
    return _ACCELERATOR if rows.accelerated else _HOST


def _of_samples(rows: Rows) -> _Machine:
    return _ACCELERATOR if samples_stay(rows) else _HOST


def _hessian_cost(rows: Rows) -> float:
    parameters = prod(theta_shape(rows))
    sample = min(rows.n, _LEAST_PER_PARAMETER * parameters)
    return sample * _hessian_per_row(rows) + _factor_cost(rows, parameters)


def _factor_cost(rows: Rows, side: int) -> float:
    return side * _of_samples(rows).pivot + side**3 * _of_samples(rows).elimination


def _row_bytes(rows: Rows) -> float:
    return rows.entries_per_row * (rows.dtype.itemsize + 4 * rows.sparse) + 16


def _spare(rows: Rows) -> float:
    return min(_DEVICE_BYTES, free_bytes(rows.device) / 5) if samples_stay(rows) else _SPARE_BYTES


def _allowance(rows: Rows) -> float:
    """Bytes that may be used beside X."""
    if samples_stay(rows):
        return min(_spare(rows), 8 * _SPARE_BYTES + rows.n * _row_bytes(rows) / 3)
    return 1.5 * _SPARE_BYTES + rows.in_memory * rows.n * _row_bytes(rows) / 3


def _pass_per_row(rows: Rows) -> float:
    logits, machine = prod(theta_shape(rows)[:-1]), _of_passes(rows)
    entries = rows.entries_per_row * (_SPARSE_ENTRY if rows.sparse else 1)
    return entries * (machine.read + (logits - 1) * machine.logit) + machine.row * logits


def _hessian_per_row(rows: Rows) -> float:
    entries, machine = prod(theta_shape(rows)[:-1]) * (rows.entries_per_row + 1), _of_samples(rows)
    products = entries**2 * (_SPARSE_ENTRY if rows.sparse else machine.product)
    return 2 * _pass_per_row(rows) + entries * machine.read + products

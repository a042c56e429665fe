"""How large samples and matrices may be, and what work on them costs.

Costs are in dense entries of X read by a pass on the host, about 0.1 ns each on two cores. They
decide how the time is spent, never what the answer is.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from jaxlogreg import cuda
from jaxlogreg.data.compiled import free_bytes
from jaxlogreg.data.host import HostRows
from jaxlogreg.data.resident import ResidentRows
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
BLOCK_ROWS_PER_COLUMN, _MOST_BLOCK_ROWS = 8, 100_000
_SHARED_BLOCK_AT_ONCE, _OWN_BLOCKS_AT_ONCE = 100, 20  # passes
_BOUND_BY_PRODUCTS = 48  # parameters; with fewer, reading the rows is most of a Hessian
_ALWAYS_EXACT = 600  # parameters
# A full Hessian is worth this many passes: less for K classes, where it must be renewed more often.
_EXACT_PASSES, _EXACT_PASSES_FOR_CLASSES = 150, 20
_DEAR_HESSIAN = 8  # passes; two such cost more than a diagonal adds on independent columns
_CHEAP_HESSIAN = 2e8  # always worth it
_L1_FACTORS = 12  # the steps of an L1 fit factor parts of the Hessian, on the host
_FEW_ROWS, _FEW_PER_COLUMN = 2_000, 0.7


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


class Blocks(NamedTuple):
    """How many columns go in a block, how many blocks there are, and their cost in passes."""

    columns: int
    number: int
    passes: float


class Choices(NamedTuple):
    none: Blocks
    at_once: Blocks  # dearer ones wait until the descent proves to need them
    best: Blocks


def affords_hessian(rows: Rows, *, penalised: bool, l1: bool = False) -> bool:
    """Whether to keep a full Hessian. Without a penalty it need only fit: it tests separation."""
    parameters = prod(theta_shape(rows))
    if parameters <= _ALWAYS_EXACT:
        return True
    if _MATRIX_COPIES * 8 * parameters**2 > _allowance(rows):
        return False
    cost = _hessian_cost(rows) + l1 * _L1_FACTORS * parameters**3 * _HOST.elimination
    passes = _EXACT_PASSES if len(rows.class_totals) == 2 else _EXACT_PASSES_FOR_CLASSES
    return not penalised or cost < max(passes * rows.n * _pass_per_row(rows), _CHEAP_HESSIAN)


def may_do_without_hessian(rows: Rows) -> bool:
    """Whether a Hessian is so dear, and a pass so cheap, that a diagonal is worth a try."""
    many = prod(theta_shape(rows)) > _ALWAYS_EXACT or (rows.sparse and rows.n > _SMALL)
    resident = isinstance(rows, ResidentRows)
    return many and resident and _hessian_cost(rows) > _DEAR_HESSIAN * _pass_cost(rows)


def has_few_rows(rows: Rows) -> bool:
    """Whether the products of all pairs of rows are sooner had than the passes that they save."""
    dense = isinstance(rows, HostRows) and not rows.sparse
    return dense and rows.n <= min(_FEW_ROWS, _FEW_PER_COLUMN * rows.width)


def gains_by_float32(rows: Rows) -> bool:
    """Whether products in float32 would make a float64 Hessian much sooner."""
    if arithmetic_for(rows.dtype) == np.float32:
        return False
    if rows.accelerated:
        return cuda.has_slow_float64(rows.device)
    return not rows.sparse and prod(theta_shape(rows)) >= _BOUND_BY_PRODUCTS


def pilot_rows(rows: Rows) -> int:
    """All rows, if they are few; a whole sample, if calls are dear or that is little more."""
    size = max(_PILOT_ROWS, _PILOT_PER_PARAMETER * prod(theta_shape(rows)))
    if rows.accelerated or sample_rows(rows) <= 2 * size:
        size = sample_rows(rows)
    factoring = _factor_cost(rows, prod(theta_shape(rows)))
    cheap = rows.in_memory and rows.n * _hessian_per_row(rows) < factoring
    return rows.n if cheap or rows.n <= max(_SMALL, 2 * size) else size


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


def takes_all(rows: Rows, size: int) -> bool:
    """Whether all rows, read in place, are better than a copy of `size` of them."""
    return 2 * size > rows.n or size * _row_bytes(rows) > _allowance(rows) / 2


def block_sample_rows(objective: Objective) -> int:
    """The rows from which blocks are taken: every class's curvature is held for each."""
    rows, spare = objective.rows, _spare(objective.rows)
    if rows.accelerated and not rows.sparse:
        return int(spare / max(4 * objective.logits_per_row, _row_bytes(rows)))
    by_logits = spare // (8 * objective.logits_per_row)
    if rows.in_memory and not rows.sparse and rows.n <= by_logits:
        return rows.n
    dense_part = 8 * _SPARSE_BLOCK * rows.accelerated
    return int(min(by_logits, spare / 2 / (_row_bytes(rows) + dense_part), _MOST_BLOCK_ROWS))


def block_choices(objective: Objective) -> Choices:
    """Of no block, one block for all classes, and one for each.

    With L1 there is no block: its inverse would count on coefficients that are held at zero.
    """
    rows, classes, machine = objective.rows, objective.logits_per_row, _machine(objective.rows)
    most = 0 if objective.l1 else _SPARSE_BLOCK if rows.sparse else _DENSE_BLOCK
    columns = min(rows.width, most, int((_allowance(rows) / (8 * _MATRIX_COPIES)) ** 0.5))
    if not objective.l2 or columns < rows.width:
        columns = min(columns, rows.n // 2)
    drawn, reads = min(BLOCK_ROWS_PER_COLUMN * columns, rows.n), 3 + 2 * rows.sparse
    each = columns**2 * (drawn * machine.product + columns * machine.elimination / 2)
    each *= 0.6 / pass_cost(objective)
    none, shared = Blocks(0, 1, reads), Blocks(columns, 1, reads + each)
    best = shared
    if classes > 1 and 4 * classes * columns**2 <= _spare(rows):
        best = Blocks(columns, classes, reads + classes * each)
    if best.passes <= _OWN_BLOCKS_AT_ONCE:
        return Choices(none, best, best)
    return Choices(none, shared if shared.passes <= _SHARED_BLOCK_AT_ONCE else none, best)


def history_length(objective: Objective) -> int:
    """The steps that L-BFGS remembers: more help, until reading them rivals the pass."""
    return int(min(max(pass_cost(objective) / (12 * prod(objective.shape)), 4), 15))


def pass_cost(objective: Objective) -> float:
    return _pass_cost(objective.rows)


def refresh_cost(sample: Objective) -> float:
    rows = sample.rows
    factoring = _factor_cost(rows, prod(sample.shape))
    return 2 * _machine(rows).call + rows.n * _hessian_per_row(rows) + factoring


def _machine(rows: Rows) -> _Machine:
    return _ACCELERATOR if rows.accelerated else _HOST


def _pass_cost(rows: Rows) -> float:
    return _machine(rows).call + rows.n * _pass_per_row(rows)


def _hessian_cost(rows: Rows) -> float:
    parameters = prod(theta_shape(rows))
    sample = min(rows.n, _LEAST_PER_PARAMETER * parameters)
    return sample * _hessian_per_row(rows) + _factor_cost(rows, parameters)


def _factor_cost(rows: Rows, side: int) -> float:
    return side * _machine(rows).pivot + side**3 * _machine(rows).elimination


def _row_bytes(rows: Rows) -> float:
    return rows.entries_per_row * (rows.dtype.itemsize + 4 * rows.sparse) + 16


def _spare(rows: Rows) -> float:
    return min(_DEVICE_BYTES, free_bytes(rows.device) / 5) if rows.accelerated else _SPARE_BYTES


def _allowance(rows: Rows) -> float:
    """Bytes that may be used beside X."""
    if rows.accelerated:
        return min(_spare(rows), 8 * _SPARE_BYTES + rows.n * _row_bytes(rows) / 3)
    return 1.5 * _SPARE_BYTES + rows.in_memory * rows.n * _row_bytes(rows) / 3


def _pass_per_row(rows: Rows) -> float:
    logits, machine = prod(theta_shape(rows)[:-1]), _machine(rows)
    entries = rows.entries_per_row * (_SPARSE_ENTRY if rows.sparse else 1)
    return entries * (machine.read + (logits - 1) * machine.logit) + machine.row * logits


def _hessian_per_row(rows: Rows) -> float:
    by_entries = rows.sparse and not rows.accelerated  # a card makes each block dense
    columns, machine = rows.entries_per_row if by_entries else rows.width, _machine(rows)
    entries = prod(theta_shape(rows)[:-1]) * (columns + 1)
    products = entries**2 * (_SPARSE_ENTRY if by_entries else machine.product)
    return 2 * _pass_per_row(rows) + entries * machine.read + products

"""The preconditioners that a problem can afford, from the cheapest, and the size of their samples.

Work is counted in dense entries of X read by a pass. These estimates decide how time is spent;
whether a fit has converged is decided by the bound alone.
"""

from math import ceil, log, prod
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.data.rows import Rows
from jaxlogreg.data.traced import TracedRows
from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective.objective import Objective
from jaxlogreg.preconditioners import blocks, dense, lasso

type Preconditioner = blocks.Diagonal | blocks.Blocks | dense.Dense | lasso.Lasso

SMALL = 10_000  # rows; so few are their own sample, and are solved to rounding
_AT_ONCE = 12  # passes; a dearer preconditioner waits until the steps prove slow
_SPARSE_BLOCK = 500  # columns; beyond these most entries of a block would be zero
_SPARSE_ENTRY, _ROW, _PARAMETER = 8, 30, 60  # an indexed entry; a logit's loss; a step's vectors
_LEAST_PER_PARAMETER = 20  # rows of a sample
_CONTRACTION = 1.25  # times parameters / rows: the share of the gap that a pass leaves
_SAMPLE_READS = 9  # to fetch a row of the sample, solve the sample, and work out the bound


class _Machine(NamedTuple):
    call: float  # what any pass costs, however few its rows
    product: float  # one term of a matrix product


_HOST, _ACCELERATOR = _Machine(400_000, 1 / 45), _Machine(20_000_000, 1 / 200)
_COMPILED_CPU = _Machine(20_000, 1 / 4)


class Rung(NamedTuple):
    """One kind of preconditioner."""

    cost: float  # in passes
    columns: int = 0  # in a block; none for the diagonal
    blocks: int = 0  # how many; none for the diagonal, and for the whole Hessian
    dense: bool = False


def rungs(objective: Objective, tol: float, memory: float) -> list[Rung]:
    """Those worth having, with so many bytes to spare. Each costs several times the last."""
    rows, width, classes = objective.rows, objective.width, objective.logits_per_row
    product, work = _machine(rows).product, pass_work(objective)
    found = [Rung(3.0)]
    # With L1 the inverse of a block would count on coefficients that are held at zero.
    if objective.l1 is None:
        columns = min(width, _SPARSE_BLOCK if rows.sparse else int((memory / 40) ** 0.5))
        columns = min(columns, rows.n // 2) if columns < width or width > rows.n else columns
        drawn = min(blocks.ROWS_PER_COLUMN * columns, rows.n)
        each, reads = columns**2 * (drawn + 4 * columns) * product / work, 3 + 2 * (columns < width)
        found.append(Rung(reads + each, columns, 1))
        if classes > 1 and 8 * classes * columns**2 <= memory:
            found.append(Rung(reads + classes * each, columns, classes))
    if 40 * prod(objective.shape) ** 2 <= 2 * memory:
        cost = dense_cost(objective, sample_size(objective, tol, memory))
        if objective.l1 is not None:  # each change of the active set is factored anew
            cost += _factor_work(objective) / work
        found.append(Rung(cost, dense=True))
    kept = [found[-1]]
    for rung in reversed(found[:-1]):
        if kept[-1].cost > _AT_ONCE / (1 if kept[-1].dense else 2) and (
            3 * rung.cost < kept[-1].cost or not rung.blocks
        ):
            kept.append(rung)
    return kept[::-1]


def build(
    rung: Rung,
    objective: Objective,
    sample: Objective,
    theta: Array,
    floor: Any,
    rough: bool = True,
) -> Preconditioner:
    if rung.dense and objective.l1 is not None:
        return lasso.build(sample, theta, floor=floor)
    if rung.dense:
        return dense.build(sample, theta, floor=floor, rough=rough and _is_rough(objective))
    if rung.blocks:
        sizes = {"columns": rung.columns, "count": rung.blocks}
        return blocks.build(objective, sample, theta, floor=floor, **sizes)
    return blocks.build_diagonal(objective, theta, floor=floor)


def sample_size(objective: Objective, tol: float, memory: float) -> int:
    """The rows for a dense Hessian that make a fit cheapest, which may be all of them.

    With m rows for P parameters a pass shrinks the gap about m / P times, and the bound is loose by
    n / m.
    """
    n, parameters = objective.rows.n, prod(objective.shape)
    size = max(_LEAST_PER_PARAMETER * parameters, SMALL // 2)
    if n <= 2 * size or size > (most := most_rows(objective, memory)):
        return n

    def passes(size: int) -> float:
        steps = log(max(tol, 1e-16) * size / n) / log(_CONTRACTION * parameters / size)
        # Passes come whole, but on real data they are not so predictable.
        return (
            (3 * ceil(steps) + steps) / 4 + _SAMPLE_READS * size / n + dense_cost(objective, size)
        )

    sizes = np.geomspace(size, max(min(most, n // 2), size), 24).astype(int).tolist()
    return min(sizes, key=passes)


def block_sample_size(objective: Objective, memory: float) -> int:
    """The rows from which blocks draw theirs. Every class's curvature is held for each."""
    rows, by_classes = objective.rows, int(memory / (16 * objective.logits_per_row))
    if rows.in_place and not (rows.sparse and rows.accelerated) and rows.n <= by_classes:
        return rows.n
    return min(by_classes, most_rows(objective, memory), rows.n, 10 * SMALL)


def most_rows(objective: Objective, memory: float) -> int:
    """That a sample may copy."""
    rows = objective.rows
    return int(memory / 2 / (rows.entries_per_row * (rows.dtype.itemsize + 4 * rows.sparse) + 32))


def dense_cost(objective: Objective, size: int) -> float:
    """In passes, from a sample of this size."""
    rows, parameters, machine = objective.rows, prod(objective.shape), _machine(objective.rows)
    by_entries = rows.sparse and not rows.accelerated  # a card makes each block dense
    entries = objective.logits_per_row * (_entries(objective) + 1) if by_entries else parameters
    products = min(entries**2 * _SPARSE_ENTRY, parameters**2 * machine.product + parameters)
    work = size * (2 * _row_work(objective) + products) + machine.call
    return (work + _factor_work(objective)) / pass_work(objective)


def _factor_work(objective: Objective) -> float:
    return prod(objective.shape) ** 3 * min(9 * _machine(objective.rows).product, 1 / 5)


def history_length(objective: Objective) -> int:
    """The steps that L-BFGS remembers: more help, until reading them rivals the pass."""
    return int(np.clip(pass_work(objective) / (16 * prod(objective.shape)), 4, 15))


def pass_work(objective: Objective) -> float:
    own = _machine(objective.rows).call + _PARAMETER * prod(objective.shape)
    return own + objective.rows.n * _row_work(objective)


def _row_work(objective: Objective) -> float:
    rows, logits = objective.rows, objective.logits_per_row
    entries = rows.entries_per_row * (_SPARSE_ENTRY if rows.sparse else 1)
    return entries * (1 + (logits - 1) * min(8 * _machine(rows).product, 1 / 6)) + _ROW * logits


def _entries(objective: Objective) -> float:
    return objective.rows.entries_per_row * objective.width / max(objective.rows.width, 1)


def _machine(rows: Rows) -> _Machine:
    if rows.accelerated:
        return _ACCELERATOR
    return _COMPILED_CPU if isinstance(rows, TracedRows) else _HOST


def _is_rough(objective: Objective) -> bool:
    """Whether to multiply in float32, which pays for float64 rows where products are the work."""
    if objective.dtype == np.float32:
        return True
    return objective.xp is np and objective.rows.gains_by_float32 and prod(objective.shape) >= 48

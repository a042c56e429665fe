"""Many fits on one X, each with its own labels, weights and penalties, that share every pass.

One matrix product for all their logits costs far less than a pass for each.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.data.rows import Cost, Rows
from jaxlogreg.maths import binary, softmax, sums
from jaxlogreg.maths.arrays import Array, back_project, namespace
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective.objective import Objective, View, pack
from jaxlogreg.solvers.auto import Auto
from jaxlogreg.solvers.driver import Driver, Outcome
from jaxlogreg.solvers.method import Settings

_SMALLER_BLOCKS = 2  # than for one fit: the logits, not X, must stay in cache


class Member(NamedTuple):
    """A fit, and which column of the shared rows' labels and of their weights is its own."""

    solver: Auto
    theta: Array | None
    column: int
    leads: bool = False  # whether others may borrow its preconditioner, so that it goes first


def solve_together(rows: Rows, members: Sequence[Member], settings: Settings) -> list[Outcome]:
    """`rows` may have a column of labels, or of weights, for each `Member.column`."""
    drivers = [Driver(member.solver, member.solver, settings) for member in members]
    rows.interleaved([partial(member.solver.begin, member.theta) for member in members])
    trials: list[Array] = [np.zeros(member.solver.objective.shape) for member in members]
    columns = np.array([member.column for member in members])
    leaders = {i for i, member in enumerate(members) if member.leads}

    def advance(i: int, loss: Array, gradient: Array) -> None:
        solver, driver = members[i].solver, drivers[i]
        meter = solver.objective.rows.meter
        meter.passes += meter is not rows.meter
        if solver.advance(solver.objective.point(trials[i], loss, gradient.copy())):
            driver.observe(solver.point)
            if solver.stalled and not driver.status:
                driver.status = "stalled"

    while active := [i for i, driver in enumerate(drivers) if driver.status is None]:
        groups = defaultdict(list)  # one fit's need of float64 must not slow the others
        proposed = rows.interleaved([members[i].solver.propose for i in active])
        for i, theta in zip(active, proposed, strict=True):
            objective, trials[i] = members[i].solver.objective, theta
            groups[objective.classes, objective.dtype.itemsize].append(i)
        requests, owners = [], []
        for _, alike in sorted(groups.items()):
            shape, read = trials[alike[0]].shape, alike
            if rows.device is not None:  # there, another number of fits would be compiled anew
                read = [i for i, trial in enumerate(trials) if trial.shape == shape]
            thetas = np.array([trials[i] for i in read])
            requests.append((members[alike[0]].solver.objective, thetas, columns[read]))
            owners += [i if i in alike else None for i in read]
        totals = dict(zip(owners, _evaluate(rows, requests), strict=True))
        for first in (True, False):
            wave = [i for i in active if (i in leaders) == first]
            rows.interleaved([partial(advance, i, *totals[i]) for i in wave])
        leaders.clear()
    ends = zip(drivers, members, strict=True)
    return rows.interleaved([partial(driver.outcome, each.solver.point) for driver, each in ends])


def sum_together(
    objective: Objective, rows: Rows, thetas: Array, columns: Array
) -> tuple[Array, Array]:
    """Each theta's summed loss and its gradient, in one pass."""
    losses, gradients = zip(*_evaluate(rows, [(objective, thetas, columns)]), strict=True)
    return np.array(losses), np.array(gradients)


def _evaluate(
    rows: Rows, groups: Sequence[tuple[Objective, Array, Array]]
) -> Iterator[tuple[Array, Array]]:
    """`sum_together` for groups that differ in classes or in dtype, still in one pass."""
    views = [
        (objective.view(thetas if objective.classes == 2 else thetas.swapaxes(0, 1)), columns)
        for objective, thetas, columns in groups
    ]
    logits = max(len(thetas) * objective.logits_per_row for objective, thetas, _ in groups)
    totals = rows.sum(_all_sums, tuple(views), cost=Cost(_SMALLER_BLOCKS * logits, least_rows=256))
    for losses, *gradients in batched(totals, 3):
        packed = pack(Params(*gradients))
        yield from zip(losses, packed if packed.ndim == 2 else packed.swapaxes(0, 1), strict=True)


def _all_sums(block: Block, views: Sequence[tuple[View, Array]]) -> tuple[Array, ...]:
    return tuple(total for view, columns in views for total in _sums(block, view, columns))


def _sums(block: Block, view: View, columns: Array) -> tuple[Array, ...]:
    xp, dtype = namespace(view.params.coef), view.params.coef.dtype

    def own(values: Any) -> Any:
        """Shape (fits, rows), or (1, rows) for what all fits have in common."""
        if values is None:
            return None
        return (values.T[columns] if values.ndim == 2 else values[None]).astype(dtype, copy=False)

    y, weight = own(block.y), own(block.weight)
    block = view.read(Block(block.X, offset=block.offset))
    counted = None if weight is None else weight.max(0)
    logits = sums.linear(view.params, block._replace(weight=counted))
    if block.offset is not None:
        logits = logits + block.offset.T[..., None, :]
    if logits.ndim == 3:  # the per-row functions see each fit's rows as further rows
        labels = xp.broadcast_to(y, logits.shape[1:]).ravel()
        losses, residuals = softmax.loss_and_residual(logits.reshape(len(logits), -1), labels)
        losses, residuals = losses.reshape(logits.shape[1:]), residuals.reshape(logits.shape)
    else:
        losses, residuals = binary.loss_and_residual(logits, y)
    if weight is not None:
        losses *= weight
        residuals *= weight
    return losses.sum(-1), back_project(residuals, block.X), residuals.sum(-1)

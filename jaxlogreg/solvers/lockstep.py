"""Many fits on one X, each with its own labels, weights and penalties, that share every pass.

One matrix product for all their logits costs far less than a pass for each.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.data.host import HostRows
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
    theta: Array
    column: int


def solve_together(rows: Rows, members: Sequence[Member], settings: Settings) -> list[Outcome]:
    """`rows` may have a column of labels, or of weights, for each `Member.column`."""
    drivers = [Driver(member.solver, member.solver, settings) for member in members]
    for member in members:
        member.solver.begin(member.theta)
    trials = np.zeros((len(members), *members[0].solver.objective.shape))
    columns = np.array([member.column for member in members])
    while active := [i for i, driver in enumerate(drivers) if driver.status is None]:
        by_dtype = defaultdict(list)  # one fit's need of float64 must not slow the others
        for i in active:
            by_dtype[members[i].solver.objective.dtype].append(i)
        for alike in by_dtype.values():
            thetas = {i: members[i].solver.propose() for i in alike}
            trials[alike] = list(thetas.values())
            # On a device, another number of fits would be compiled anew.
            read = alike if isinstance(rows, HostRows) else list(range(len(members)))
            totals = sum_together(
                members[alike[0]].solver.objective, rows, trials[read], columns[read]
            )
            for i, loss, gradient in zip(read, *totals, strict=True):
                if i in thetas:
                    solver, meter = members[i].solver, members[i].solver.objective.rows.meter
                    meter.passes += meter is not rows.meter
                    if solver.advance(solver.objective.point(thetas[i], loss, gradient.copy())):
                        drivers[i].observe(solver.point)
                        if solver.stalled and not drivers[i].status:
                            drivers[i].status = "stalled"
    return [
        driver.outcome(each.solver.point) for driver, each in zip(drivers, members, strict=True)
    ]


def sum_together(
    objective: Objective, rows: Rows, thetas: Array, columns: Array
) -> tuple[Array, Array]:
    """Each theta's summed loss and its gradient, in one pass."""
    by_class = thetas if objective.classes == 2 else thetas.swapaxes(0, 1)
    cost = Cost(_SMALLER_BLOCKS * len(thetas) * objective.logits_per_row, least_rows=256)
    losses, *gradients = rows.sum(_sums, objective.view(by_class), columns, cost=cost)
    packed = pack(Params(*gradients))
    return losses, packed if objective.classes == 2 else packed.swapaxes(0, 1)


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

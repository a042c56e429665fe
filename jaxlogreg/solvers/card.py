"""A whole fit of dense rows on one accelerator, as one compiled program.

A call from the host can cost as much as a pass over a GB, so the loop and its vectors stay on the
card. A fit that the program cannot prove goes on from there, driven by the host.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlogreg.data.compiled import ask
from jaxlogreg.data.device import DeviceRows
from jaxlogreg.data.rows import arithmetic_for
from jaxlogreg.data.traced import TracedRows
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective import fused
from jaxlogreg.objective.bound import relative
from jaxlogreg.objective.columns import Columns, describe_traced
from jaxlogreg.objective.objective import Objective, user_params
from jaxlogreg.solvers import loop
from jaxlogreg.solvers.driver import History, Iterate, Outcome
from jaxlogreg.solvers.method import Task

_MOST_ITERATIONS = 300  # in the program, whose history has a fixed length
_UNPENALISED_ITERATIONS = 16  # by when a fit that is not done may be separated


def suits(task: Task) -> bool:
    rows = task.rows
    resident = isinstance(rows, DeviceRows) and rows.accelerated and not rows.sparse
    return resident and task.solver == "auto" and task.settings.tol > 0 and rows.width > 0


def run(task: Task) -> Outcome | None:
    """Its status is "converged", or else "stopped"; None if F is not finite at the start."""
    rows, settings = task.rows, task.settings
    assert isinstance(rows, DeviceRows)
    shapes = task.objective(Columns(*np.ones((3, rows.width))))
    # It is rounded down, so that what else is on the card seldom changes the plan.
    memory = 4.0 ** int(np.log2(rows.spare_bytes) / 2)
    plan = loop.Plan.of(shapes, settings.tol, memory)
    free = bool(shapes.unpenalised[:-1].any())
    max_iter = min(settings.max_iter, _UNPENALISED_ITERATIONS if free else _MOST_ITERATIONS)
    given = (
        shapes.l2,
        shapes.l1,
        task.init,
        rows.class_totals,
        np.float64(settings.tol),
        np.int32(max_iter),
    )
    static = {"plan": plan, "fit_intercept": task.fit_intercept, "platform": rows.device.platform}

    def call(kernel: bool = True) -> Any:
        return ask(program, rows.placed, *given, kernel=kernel, **static)

    started, found = rows.meter.seconds, None
    if task.kernel and shapes.classes == 2:
        found = fused.if_trusted(rows.placed, np.zeros(rows.width, np.float32), call)
    rows.meter.used_kernel |= found is not None
    params, gap, proved, iterations, passes, records = found or call(kernel=False)
    values, norms, counts = np.array(records[: iterations + 1]).T
    counts[-1], before = passes, rows.meter.passes
    rows.meter.passes += int(passes)
    if not np.isfinite(values[-1]):
        return None
    # No clock runs inside the program, so its time is shared out by passes.
    seconds = started + (rows.meter.seconds - started) * counts / passes
    history = History(values, norms, before + counts.astype(int), seconds)
    last = Iterate(
        int(iterations),
        Params(*map(np.array, params)),
        values[-1],
        norms[-1],
        float(gap),
        rows.meter.passes,
        seconds[-1],
    )
    return Outcome(last, "converged" if proved else "stopped", history, rows.meter.used_kernel)


def program(
    data: Block,
    l2: Array,
    l1: Array,
    init: Params | None,
    class_totals: Array,
    tol: Array,
    max_iter: Array,
    *,
    plan: loop.Plan,
    fit_intercept: bool,
    platform: str,
    kernel: bool,
) -> tuple[Any, ...]:
    """The parameters, the gap, whether it is proved, the iterations, passes and history."""
    rows, dtype = (
        TracedRows(data, len(class_totals), platform, kernel=kernel),
        arithmetic_for(data.X.dtype),
    )
    rows.class_totals = class_totals
    columns = describe_traced(data.X, dtype, centre=fit_intercept)
    objective = Objective(rows, columns, l2, l1, fit_intercept, dtype, kernel)
    theta = None if init is None else objective.centre(objective.from_params(init))
    run = loop.minimise(
        objective, plan, theta, tol=tol, max_iter=max_iter, record=_MOST_ITERATIONS + 1, polish=True
    )
    # Without L2 on every column, whatever the factor did not resolve is left to the host.
    proved = run.done & ((l2[:-1] > 0).all() | (run.interior & (run.deficiency == 0)))
    gap = jnp.where(proved, relative(run.gap, run.point.value), jnp.inf)
    params = user_params(objective, run.point.theta)
    return params, gap, proved, run.iterations, run.passes, run.history

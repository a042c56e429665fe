"""One fit over the rows of all processes: agreeing on its classes, columns and options."""

from itertools import chain
from typing import Any

import jax

from jaxlogreg.data import processes
from jaxlogreg.data.joint import JointRows
from jaxlogreg.data.layout import weighed
from jaxlogreg.data.placement import place
from jaxlogreg.data.rows import Rows
from jaxlogreg.inputs.chunks import Batches, read_block
from jaxlogreg.inputs.class_order import declared_orders
from jaxlogreg.inputs.dataset_info import DatasetInfo
from jaxlogreg.inputs.frames import Names
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.inputs.streaming import survey_stream
from jaxlogreg.quoting import differences
from jaxlogreg.warnings import warn


def is_joint(distributed: bool | None) -> bool:
    """Whether other processes take part. They never do unless the caller says so."""
    if distributed not in (None, True, False):
        raise ValueError(f"distributed must be True or False, not {distributed!r}.")
    started = jax.distributed.is_initialized()
    if distributed and not started:
        raise ValueError(
            "distributed=True needs jax.distributed.initialize() first, on every process. Without "
            "it each would fit its own rows alone."
        )
    several = started and distributed is not False and jax.process_count() > 1
    if several and not distributed:
        warn(
            UserWarning(
                f"This is one of {jax.process_count()} processes, and it fits its own rows alone. "
                "Pass distributed=True for one model of all their rows, or False if this is meant."
            )
        )
    return several and bool(distributed)


def read_joint(
    data: Batches | tuple[Any, ...],
    class_weight: Any,
    *,
    compiled: bool,
    devices: Any,
    probabilities: bool,
) -> Problem:
    """`data` is this process's stream, or its X, y, weights and offsets."""
    if isinstance(data, Batches):
        surveyed = survey_stream(data, devices)
        own, names, orders = surveyed.info, data.names, data.orders
    else:
        block, names = read_block(*data, probabilities=probabilities)
        orders, own = declared_orders(data[1]), None
        if len(block.y):
            own, y = DatasetInfo.of(block, probabilities=probabilities)
    info, names = _of_all(own, names)
    info.check()
    info = info.arranged(chain.from_iterable(processes.gather("orders", orders)))
    factors, classes = info.factors(class_weight), info.classes
    local: Rows | None = None
    if own and len(own.classes) and isinstance(data, Batches):
        local = surveyed.rows(classes, factors)
    elif own and len(own.classes):
        block = weighed(block._replace(y=own.renumbered(y, classes)), factors)
        local = place(block, len(classes), compiled=compiled, devices=devices)
    totals = info.totals * (1 if factors is None else factors)
    return info.problem(JointRows(local, info.layout, totals), names, class_weight)


def require_same_options(identity: dict[str, str]) -> None:
    first, *others = processes.gather("options", identity)
    for number, other in enumerate(others, 1):
        if different := differences(first, other, "on process 0", f"on process {number}"):
            raise ValueError(f"All processes must give the same options, but: {different}.")


def _of_all(own: DatasetInfo | None, names: Names) -> tuple[DatasetInfo, Names]:
    sent = names and tuple(name if isinstance(name, int) else str(name) for name in names)
    messages = processes.gather("info", (own, sent))
    parts = [(number, part, found) for number, (part, found) in enumerate(messages) if part]
    if not parts:
        raise ValueError("No process has any rows.")
    first, info, wanted = parts[0]
    for number, part, found in parts[1:]:
        try:
            info.form.require_same(part.form, f"process {first}")
            if found != wanted:
                raise ValueError(
                    f"X's column names, or their order, differ from process {first}'s."
                )
            info = info.followed_by(part)
        except ValueError as error:
            raise ValueError(f"On process {number}: {error}") from None
    return info, names if own else wanted

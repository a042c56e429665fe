"""One fit over the rows of all processes: agreeing on its classes, columns and options."""

from typing import Any

import jax

from jaxlogreg.data import processes
from jaxlogreg.data.joint import JointRows
from jaxlogreg.data.layout import weighed
from jaxlogreg.data.placement import place
from jaxlogreg.data.rows import Rows
from jaxlogreg.fitting.census import Census
from jaxlogreg.fitting.chunks import Batches, read_block
from jaxlogreg.fitting.features import Names
from jaxlogreg.fitting.identity import differences
from jaxlogreg.fitting.problem import Problem
from jaxlogreg.fitting.streaming import survey_stream
from jaxlogreg.fitting.warnings import warn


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
    data: Batches | tuple[Any, ...], class_weight: Any, *, compiled: bool, devices: Any
) -> Problem:
    """`data` is this process's stream, or its X, y, weights and offsets."""
    if isinstance(data, Batches):
        surveyed = survey_stream(data, devices)
        own, names = surveyed.census, data.names
    else:
        block, names = read_block(*data)
        own, y = Census.of(block) if len(block.y) else (None, None)
    census, names = _of_all(own, names)
    census.check()
    factors, classes = census.factors(class_weight), census.classes
    local: Rows | None = None
    if own and len(own.classes) and isinstance(data, Batches):
        local = surveyed.rows(classes, factors)
    elif own and len(own.classes):
        block = weighed(block._replace(y=own.renumbered(y, classes)), factors)
        local = place(block, len(classes), compiled=compiled, devices=devices)
    totals = census.totals * (1 if factors is None else factors)
    return census.problem(JointRows(local, census.layout, totals), names, class_weight)


def require_same_options(identity: dict[str, str]) -> None:
    first, *others = processes.gather("options", identity)
    for number, other in enumerate(others, 1):
        if different := differences(first, other, "on process 0", f"on process {number}"):
            raise ValueError(f"All processes must give the same options, but: {different}.")


def _of_all(own: Census | None, names: Names) -> tuple[Census, Names]:
    sent = names and tuple(name if isinstance(name, int) else str(name) for name in names)
    messages = processes.gather("census", (own, sent))
    parts = [(number, part, found) for number, (part, found) in enumerate(messages) if part]
    if not parts:
        raise ValueError("No process has any rows.")
    first, census, wanted = parts[0]
    for number, part, found in parts[1:]:
        try:
            census.form.require_same(part.form, f"process {first}")
            if found != wanted:
                raise ValueError(
                    f"X's column names, or their order, differ from process {first}'s."
                )
            census = census.followed_by(part)
        except ValueError as error:
            raise ValueError(f"On process {number}: {error}") from None
    return census, names if own else wanted

"""One fit over the rows of all processes: agreeing on its classes, columns and options."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxlogreg.data import processes
from jaxlogreg.data.joint import JointRows
from jaxlogreg.data.layout import Layout, weighed
from jaxlogreg.data.placement import place
from jaxlogreg.data.rows import Rows
from jaxlogreg.fitting.census import Census, Form
from jaxlogreg.fitting.chunks import Batches, read_block
from jaxlogreg.fitting.features import Names
from jaxlogreg.fitting.identity import differences
from jaxlogreg.fitting.problem import Problem
from jaxlogreg.fitting.streaming import survey_stream
from jaxlogreg.maths.arrays import Array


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
        warnings.warn(
            f"This is one of {jax.process_count()} processes, and it fits its own rows alone. Pass "
            "distributed=True for one model of all their rows, or False if this is meant.",
            stacklevel=3,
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


def require_same_options(identity: Mapping[str, str]) -> None:
    first, *others = (_parsed(each) for each in processes.gather("options", _text(identity)))
    for number, other in enumerate(others, 1):
        if different := differences(first, other, "on process 0", f"on process {number}"):
            raise ValueError(f"All processes must give the same options, but: {different}.")


def from_first(content: bytes) -> bytes:
    own = np.frombuffer(b"" if jax.process_index() else content, np.uint8)
    return processes.gather("bytes", {"content": own})[0]["content"].tobytes()


def _of_all(own: Census | None, names: Names) -> tuple[Census, Names]:
    messages = processes.gather("census", _message_of(own, names) if own else {})
    parts = [(number, *_census_of(each)) for number, each in enumerate(messages) if each]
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
    return census, names if own else wanted and tuple(wanted)


def _message_of(census: Census, names: Names) -> dict[str, Array]:
    layout, classes = census.layout._replace(dtype=census.layout.dtype.name), census.classes  # type: ignore[arg-type]
    labels = classes.tolist() if classes.dtype == object else None
    if not all(isinstance(label, str | int | float | np.generic) for label in labels or ()):
        raise ValueError("With several processes, labels must be numbers or text.")
    arrays = {"totals": census.totals} | ({"classes": classes} if labels is None else {})
    return _text([layout, census.form, census.heaviest, labels, names]) | arrays


def _census_of(message: Mapping[str, Array]) -> tuple[Census, Any]:
    (n, width, dtype, *rest), form, heaviest, labels, names = _parsed(message)
    classes = message["classes"] if labels is None else np.array(labels, object)
    layout = Layout(n, width, np.dtype(dtype), *rest)
    return Census(layout, Form(*form), classes, message["totals"], heaviest), names


def _text(value: Any) -> dict[str, Array]:
    text = json.dumps(value, default=lambda x: x.item() if isinstance(x, np.generic) else str(x))
    return {"json": np.frombuffer(text.encode(), np.uint8)}


def _parsed(message: Mapping[str, Array]) -> Any:
    return json.loads(message["json"].tobytes())

"""The first pass over a stream: it finds the classes, the size and a sample all at once."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.data.first_pass import FirstPass
from jaxlogreg.data.stream import StreamRows
from jaxlogreg.data.threads import own_threads
from jaxlogreg.inputs.chunks import Batches
from jaxlogreg.inputs.dataset_info import DatasetInfo, label_keys
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.maths.sums import Block

# The sample is drawn before the number of rows is known, so it is a share of those seen so far,
# within the limits that `objective.budget` will ask for. A smaller one costs passes.
_SHARE = 1 / 20
_LEAST_ROWS, _LEAST_PER_PARAMETER, _MOST_PER_PARAMETER = 12_000, 20, 1_000
_MOST_BYTES = 2**27
_MOST_PARAMETERS, _ROWS_BEYOND = 3_000, 100_000  # with more there is no full Hessian to sample for


class Surveyed(NamedTuple):
    """A stream after its first pass. `info` is None if it has no rows."""

    batches: Batches
    first_pass: FirstPass
    info: DatasetInfo | None

    def rows(self, classes: np.ndarray, factors: np.ndarray | None) -> StreamRows:
        """Its rows, as part of a data set with these classes."""
        assert self.info
        self.batches.classes = classes
        self.first_pass.reservoir.renumber(self.info.places_among(classes), len(classes))
        return StreamRows(
            self.batches,
            self.first_pass,
            self.info.layout,
            keys=label_keys(classes),
            totals=self.info.totals_among(classes),
            factors=factors,
        )


def read_stream(
    batches: Batches, class_weight: Any, devices: Any, order: np.ndarray | None = None
) -> Problem:
    surveyed = survey_stream(batches, devices)
    if (info := surveyed.info) is None:
        raise ValueError("batches() gave no rows. It must return a fresh iterator each time.")
    info.check()
    info = info.arranged(batches.orders if order is None else [order])
    rows = surveyed.rows(info.classes, info.factors(class_weight))
    problem = info.problem(rows, batches.names, class_weight)
    if batches.encoder is None:
        return problem
    rows.meter.passes += 1  # the one that found the levels
    return problem._replace(encoding=batches.encoder.encoding)


def survey_stream(batches: Batches, devices: Any, *, reuses_buffers: bool = False) -> Surveyed:
    first_pass = FirstPass(devices, reuses_buffers=reuses_buffers)
    info: DatasetInfo | None = None

    def encoded() -> Iterator[tuple[Block, np.ndarray, int]]:
        nonlocal info
        keys = np.zeros(0, np.uint32)
        for block, latest in batches.first_blocks():
            before, info = info, latest
            if info and len(classes := info.classes) > len(keys):
                keys = label_keys(classes)
                places = before.places_among(classes) if before else np.zeros(0, np.intp)
                first_pass.reservoir.renumber(places, len(classes))
            yield block, keys, _sample_size(info, block.y[:1].nbytes) if info else 0

    with own_threads():
        intact = first_pass.take_in(encoded())
    if not intact:
        return survey_stream(batches, devices, reuses_buffers=True)
    return Surveyed(batches, first_pass, info)


def _sample_size(info: DatasetInfo, label_bytes: int) -> int:
    layout, classes = info.layout, len(info.classes)
    parameters = (layout.width + 1) * (classes if classes > 2 else 1)
    share = min(_SHARE * layout.n, _MOST_PER_PARAMETER * parameters)
    size = max(_LEAST_ROWS, _LEAST_PER_PARAMETER * parameters, share)
    return int(
        min(
            size if parameters <= _MOST_PARAMETERS else _ROWS_BEYOND,
            max(_MOST_BYTES / (layout.row_bytes + label_bytes), 64),
        )
    )

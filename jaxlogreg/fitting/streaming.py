"""The first pass over a stream: it finds the classes, the size and a sample all at once."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.data.stream import StreamRows
from jaxlogreg.data.survey import Survey
from jaxlogreg.data.threads import own_threads
from jaxlogreg.fitting.census import Census, label_keys
from jaxlogreg.fitting.chunks import Batches
from jaxlogreg.fitting.problem import Problem
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block

# The sample is drawn before the number of rows is known, so it is a share of those seen so far,
# within the limits that `objective.budget` will ask for. A smaller one costs passes.
_SHARE = 1 / 20
_LEAST_ROWS, _LEAST_PER_PARAMETER, _MOST_PER_PARAMETER = 12_000, 20, 1_000
_MOST_BYTES = 2**27
_MOST_PARAMETERS, _ROWS_BEYOND = 3_000, 100_000  # with more there is no full Hessian to sample for


class Surveyed(NamedTuple):
    """A stream after its first pass. `census` is None if it has no rows."""

    batches: Batches
    survey: Survey
    census: Census | None

    def rows(self, classes: Array, factors: Array) -> StreamRows:
        """Its rows, as part of a data set with these classes."""
        assert self.census
        self.batches.classes = classes
        self.survey.reservoir.renumber(self.census.places_among(classes), len(classes))
        return StreamRows(
            self.batches,
            self.survey,
            self.census.layout,
            keys=label_keys(classes),
            totals=self.census.totals_among(classes),
            factors=factors,
        )


def read_stream(batches: Batches, class_weight: Any, devices: Any, order: Array = None) -> Problem:
    surveyed = survey_stream(batches, devices)
    if (census := surveyed.census) is None:
        raise ValueError("batches() gave no rows. It must return a fresh iterator each time.")
    census.check()
    census = census.arranged(batches.orders if order is None else [order])
    rows = surveyed.rows(census.classes, census.factors(class_weight))
    return census.problem(rows, batches.names, class_weight)


def survey_stream(batches: Batches, devices: Any, *, reuses_buffers: bool = False) -> Surveyed:
    survey = Survey(devices, reuses_buffers=reuses_buffers)
    census: Census | None = None

    def encoded() -> Iterator[tuple[Block, Array, int]]:
        nonlocal census
        keys = np.zeros(0, np.uint32)
        for number, block in enumerate(batches.read()):
            if not len(block.y):
                yield block, keys, 0
                continue
            with batches.blaming(number):
                part, y = Census.of(block)
                before, census = census, census.followed_by(part) if census else part
            if len(classes := census.classes) > len(keys):
                keys = label_keys(classes)
                places = before.places_among(classes) if before else np.zeros(0, np.intp)
                survey.reservoir.renumber(places, len(classes))
            yield block._replace(y=part.renumbered(y, classes)), keys, _sample_size(census)

    with own_threads():
        intact = survey.take_in(encoded())
    if not intact:
        return survey_stream(batches, devices, reuses_buffers=True)
    return Surveyed(batches, survey, census)


def _sample_size(census: Census) -> int:
    layout, classes = census.layout, len(census.classes)
    parameters = (layout.width + 1) * (classes if classes > 2 else 1)
    share = min(_SHARE * layout.n, _MOST_PER_PARAMETER * parameters)
    size = max(_LEAST_ROWS, _LEAST_PER_PARAMETER * parameters, share)
    return int(
        min(
            size if parameters <= _MOST_PARAMETERS else _ROWS_BEYOND,
            max(_MOST_BYTES / layout.row_bytes, 64),
        )
    )

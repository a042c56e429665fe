"""Many fits on one stream, whose y is a table with columns for their labels and their weights."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from jaxlogreg.data import coroutine
from jaxlogreg.data.device import sent
from jaxlogreg.data.host import host_rows
from jaxlogreg.data.layout import weighed
from jaxlogreg.data.meter import Meter
from jaxlogreg.data.resident import class_totals
from jaxlogreg.data.rows import Cost, Rows
from jaxlogreg.data.sampling import Sample
from jaxlogreg.data.stream import StreamRows
from jaxlogreg.data.threads import own_threads
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block

_USEFUL = 0.25  # of the rows asked for; if fewer have weight, a fit takes the whole shared sample
_END = object()  # of a pass


class Target(NamedTuple):
    """Where one fit's labels and weights are in the table, and how to read them."""

    labels: int
    weights: int | None
    indices: np.ndarray  # the class of each label's code
    factors: np.ndarray | None  # see `weighed`

    def read(self, block: Block) -> Block:
        indices = self.indices.astype(bool if len(self.indices) == 2 else np.int32)
        y = indices.take(block.y[:, self.labels].astype(np.intp))
        weight = None if self.weights is None else block.y[:, self.weights]
        return weighed(block._replace(y=y, weight=weight), self.factors)


class TargetRows(StreamRows):
    """The stream as one fit sees it, on a meter of its own."""

    def __init__(
        self,
        stream: StreamRows,
        target: Target,
        totals: np.ndarray,
        sample: Callable[[int], Sample],
    ) -> None:
        """`sample` is the stream's `unweighted_sample`, with a cache that the fits share."""
        vars(self).update(vars(stream))
        self.class_totals = totals if target.factors is None else totals * target.factors
        self.meter, self._sample = Meter(), sample
        self.meter.passes = stream.meter.passes
        self._target, self._together = target, list[Target]()

    def side_by_side(self, others: Sequence[Self]) -> Self:
        """The stream with a column of labels, and of any weights, for each of the others."""
        joined = copy(self)
        joined._together = [other._target for other in others]
        return joined

    def pilot(self, size: int, rng: np.random.Generator) -> Sample:
        """From the shared sample. If that lacks one of the fit's classes, it costs a pass."""
        held = len(self._first_pass.reservoir)
        for wanted, least in ((min(size, held), _USEFUL * size), (held, 0)):
            shared = self._sample(wanted)
            block = self._labelled(shared.block)
            counted = len(block.y) if block.weight is None else np.count_nonzero(block.weight)
            if counted >= least and class_totals(block, len(self.class_totals)).all():
                return sent(Sample(block, shared.chance), self.device)
        by_class = (self.class_totals.min() / self.class_totals).astype(np.float32)
        return self.draw([size], rng, _balanced, by_class, cost=Cost())

    def host_view(self) -> Rows:
        """A short stream is all in the sample, so a fit's own work need not read it."""
        if self.device is not None or len(self._first_pass.reservoir) < self.n:
            return self
        rows = host_rows(self._labelled(self._sample(self.n).block), len(self.class_totals))
        rows.class_totals = self.class_totals
        return rows

    def interleaved[Result](self, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        """A job that asks for a pass waits until all have asked or ended. One read serves them."""

        def run(job: Callable[[], Result]) -> Result:
            with own_threads(self.n * self.width):  # some BLAS libraries are limited by thread
                return job()

        with ExitStack() as stack:
            started = []
            for job in jobs:
                started.append(each := coroutine.Coroutine(partial(run, job)))
                stack.callback(each.cancel)
                each.resume()
            while waiting := [each for each in started if not each.done]:
                self._serve(waiting)
        return [each.value for each in started]

    def require_finite(self) -> None:
        if job := coroutine.current.get():
            job.suspend()  # the user's iterator must run in the caller's thread
        else:
            super().require_finite()

    def _serve(self, waiting: list[coroutine.Coroutine]) -> None:
        """Each waits with the work and the cost of its pass, or with None for `require_finite`."""
        if checking := [job for job in waiting if job.value is None]:
            self.require_finite_once()
            waiting = checking
        else:
            works, costs = zip(*(job.value for job in waiting), strict=True)
            cost = max(costs, key=lambda each: each.least_rows)
            parts = self._read(lambda raw: [work(raw) for work in works], cost, None)
            with closing(parts):
                for results in parts:
                    for job, result in zip(waiting, results, strict=True):
                        job.resume(result)
        for job in waiting:
            job.resume(_END)

    def _read(
        self, work: Callable[[Block], Any], cost: Cost, rng: np.random.Generator | None
    ) -> Generator[Any, None, None]:
        if not (job := coroutine.current.get()):
            yield from super()._read(work, cost, rng)
            return
        self.meter.passes += 1
        while (result := job.suspend((work, cost))) is not _END:
            yield result

    def _labelled(self, chunk: Block) -> Block:
        if not self._together:
            return self._target.read(chunk)
        blocks = [target.read(chunk) for target in self._together]
        weight = None if blocks[0].weight is None else np.stack([b.weight for b in blocks]).T
        return chunk._replace(y=np.stack([block.y for block in blocks]).T, weight=weight)


def _balanced(block: Block, by_class: Array) -> Array:
    scores = by_class[block.y.astype(np.int32)]
    return (scores if block.weight is None else scores * block.weight).astype(np.float32)[None]

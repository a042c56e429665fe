"""Rows in consecutive parts, each on a device of its own or on its way to one.

A pass starts on all parts at once, and the host adds up their results: one reduction per pass.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np

from jaxlogreg.data.compiled import fetch, free_bytes, send
from jaxlogreg.data.device import DeviceRows, sent
from jaxlogreg.data.host import add_up, host_rows
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import BlockFunction, Cost, Rows
from jaxlogreg.data.sampling import Sample, join, join_samples
from jaxlogreg.data.shuffling import buffer_rows, one_ahead, to_device
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.loops import map_blocks, sum_blocks
from jaxlogreg.maths.sums import Block

VISITOR_BYTES = 2**29


def visitor_bytes(device: Any) -> int:
    """The size of the lots in which rows pass through a device. Three may be there at once."""
    return int(min(VISITOR_BYTES, free_bytes(device) / 8))


class SplitRows(ResidentRows):
    """The first rows are `held` on devices. Any others visit the first device in each pass."""

    def __init__(self, block: Block, held: Sequence[Block], classes: int) -> None:
        super().__init__(block, classes)
        self._edges = np.cumsum([0, *(len(part.X) for part in held)])
        self._parts = [DeviceRows(part, classes) for part in held]
        self.device = self._parts[0].device
        self.accelerated = self._parts[0].accelerated
        self.in_place = False
        self._visitor_bytes = visitor_bytes(self.device)

    def sum(self, function: BlockFunction, *args: Any, cost: Cost) -> tuple[Array, ...]:
        results = self._pass(sum_blocks, function, args, cost)
        return tuple(add_up([*map(np.array, totals)] for totals in results))

    def map(self, function: BlockFunction, *args: Any, cost: Cost) -> Array:
        return np.concatenate([*self._pass(map_blocks, function, args, cost)], axis=-1)

    def take(self, indices: np.ndarray) -> Block:
        if self.in_memory:
            return host_rows(self.block, self.classes).take(indices)
        cuts = pairwise(np.searchsorted(indices, self._edges))
        each = zip(self._parts, cuts, self._edges, strict=False)
        return join([part.take(indices[slice(*cut)] - first) for part, cut, first in each])

    def pilot(self, size: int, rng: np.random.Generator) -> Sample:
        if self.in_memory or size >= self.n:
            return sent(super().pilot(size, rng), self.device)
        for part in self._parts:
            part.class_totals = self.class_totals  # a class is rare by its share of all rows
        return join_samples(part.pilot(self._share(part, size), rng) for part in self._parts)

    def draw(
        self,
        sizes: Sequence[int],
        rng: np.random.Generator,
        score: BlockFunction,
        *args: Any,
        cost: Cost,
    ) -> Sample:
        """Each part draws its share, so that no row's score leaves its device."""
        self.meter.passes += 1
        return join_samples(
            part.draw([self._share(part, size) for size in sizes], rng, score, *args, cost=cost)
            for part in self._visited()
        )

    def shuffled(self, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Block, Array]]:
        self.meter.passes += 1
        if self.in_memory:
            return host_rows(self.block, self.classes).shuffled(batch_size, rng)
        size, order = (
            buffer_rows(self.width * self.dtype.itemsize, batch_size),
            rng.permutation(self.n),
        )

        def buffer(rows: np.ndarray) -> tuple[Block, Array]:
            filled = np.sort(np.resize(rows, min(size, self.n)))
            return to_device(self.take(filled)), np.searchsorted(filled, rows)

        return one_ahead(buffer(order[start : start + size]) for start in range(0, self.n, size))

    def relabelled(self, y: Array, weight: Array | None, classes: int) -> Self:
        other, beside = super().relabelled(y, weight, classes), fetch(Block(None, y, weight))
        other._parts = [
            part.relabelled(own.y, own.weight, classes)
            for part, span in zip(self._parts, pairwise(self._edges), strict=True)
            for own in [beside.select(slice(*span))]
        ]
        return other

    def host_view(self) -> Rows:
        if self.in_memory and not self.accelerated:
            return host_rows(self.block, self.classes, self.meter)
        return self

    def _whole(self) -> Block:
        return self.take(np.arange(self.n))

    def _share(self, part: Rows, size: int) -> int:
        return size * part.n // self.n + 1

    def _pass(self, loop: Any, function: BlockFunction, args: Any, cost: Cost) -> Iterator[Any]:
        self.meter.passes += 1
        args, cost = fetch(args), cost._replace(keep_on_device=False)
        started = [part.start(loop, function, args, cost) for part in self._parts]
        visits = [fetch(part.start(loop, function, args, cost)) for part in self._visitors()]
        return iter([*map(fetch, started), *visits])

    def _visited(self) -> Iterator[DeviceRows]:
        yield from self._parts
        yield from self._visitors()

    def _visitors(self) -> Iterator[DeviceRows]:
        """The rows that no device holds, each lot in transit while the one before it is read."""
        size = max(self._visitor_bytes // max(self.width * self.dtype.itemsize, 1), 1)
        spans = [slice(start, start + size) for start in range(self._edges[-1], self.n, size)]
        lots = (self.block.beside(send(self.block.X[span], self.device), span) for span in spans)
        return (DeviceRows(block, self.classes) for block in (one_ahead(lots) if spans else ()))

"""What the first pass over a stream keeps, and where each chunk is worked on."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from jaxlogreg.data import prefetch, threads
from jaxlogreg.data.checksum import chunk_checksum
from jaxlogreg.data.compiled import on_accelerator
from jaxlogreg.data.host import host_rows
from jaxlogreg.data.placement import device_for, place, where_it_lies
from jaxlogreg.data.reservoir import Reservoir
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import Cost
from jaxlogreg.data.verification import Checksums
from jaxlogreg.maths.sums import Block


class FirstPass:
    """A checksum, a sample, and whether the stream refills its buffers."""

    def __init__(self, devices: Any = None, *, reuses_buffers: bool = False) -> None:
        self.checksums, self.reservoir, self.reuses_buffers = (
            Checksums(),
            Reservoir(),
            reuses_buffers,
        )
        self._devices = devices
        self.device: Any = None  # the first that works on a chunk

    def take_in(self, chunks: Iterable[tuple[Block, np.ndarray, int]]) -> bool:
        """The first pass. Returns False if it is void: a chunk was overwritten while in use.

        Each chunk comes with the checksum's keys for the classes so far, and the size of sample
        that is wanted by then. Its `chance`, if any, is its rows' priority in the `Reservoir`.
        """
        watch, intact = prefetch.ReuseWatch(), True

        def task(part: Block, keys: np.ndarray) -> tuple[int, int]:
            return len(part.y), chunk_checksum(part, keys) if len(keys) else 0

        def tasks() -> Iterator[tuple[list[prefetch.Task], int]]:
            nonlocal intact
            in_use = 0  # how many earlier chunks may still be worked on
            for number, (chunk, keys, size) in enumerate(chunks):
                block = chunk._replace(chance=None)
                self.reuses_buffers = self.reuses_buffers or watch.sees_again(block)
                if in_use and self.reuses_buffers:
                    intact = False
                    return
                # Nothing overlaps until a ring of buffers would have come round.
                in_use = self.depth(block) if number >= prefetch.depth(block) else 0
                yield [partial(task, part, keys) for part in self.parts(block, Cost())], in_use
                if len(block.y) and len(keys):
                    self.device = self.device or device_for(block.X, self._devices)
                    rows = where_it_lies(block, len(keys))
                    threads.alone(partial(self.reservoir.offer, rows, size, chunk.chance))

        for results in prefetch.overlapped(tasks()):
            parts = list(results)
            self.checksums.add(sum(rows for rows, _ in parts), sum(found for _, found in parts))
        return intact

    def depth(self, block: Block) -> int:
        """How many chunks may be in use while another is read."""
        return 0 if self.reuses_buffers else prefetch.depth(block)

    def parts(self, block: Block, cost: Cost) -> list[Block]:
        """A chunk in parts that are each one thread's work."""
        if not len(block.y):
            return []
        if not self._stays(block):
            return [block]
        threads_per_chunk = -(-threads.workers() // (self.depth(block) + 1))
        return host_rows(block, 2).blocks(cost, threads_per_chunk)

    def placed(self, block: Block, classes: int) -> ResidentRows:
        if self._stays(block):
            return host_rows(block, classes)
        return place(block, classes, devices=self._devices)

    def _stays(self, block: Block) -> bool:
        """A device compiles anew for each shape, so host chunks go to one only on request."""
        return self._devices is None and not on_accelerator(block.X)

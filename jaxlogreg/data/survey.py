"""What the first pass over a stream keeps, and where each chunk is worked on."""

from typing import Any

from jaxlogreg.data.checksum import Ledger, checksum
from jaxlogreg.data.device import on_accelerator
from jaxlogreg.data.host import host_rows
from jaxlogreg.data.meter import Meter
from jaxlogreg.data.overlap import ReuseWatch
from jaxlogreg.data.placement import place
from jaxlogreg.data.reservoir import Reservoir
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import Cost
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block


class Survey:
    """A checksum, a sample, and whether the stream refills its buffers."""

    def __init__(self, devices: Any = None) -> None:
        self.ledger, self.reservoir, self.reuses_buffers = Ledger(), Reservoir(), False
        self._watch, self._devices = ReuseWatch(), devices
        self._meter = Meter()  # for single chunks, so that they share compiled code

    def add(self, block: Block, keys: Array, sample_size: int) -> None:
        """Take in a chunk; `keys` holds a uint32 for each class so far."""
        self.reuses_buffers = self.reuses_buffers or self._watch.sees_again(block)
        if not (len(block.y) and len(keys)):  # no row so far has weight
            self.ledger.add(len(block.y), 0)
            return
        rows = self.where_it_lies(block, len(keys))
        self.ledger.add(rows.n, checksum(rows, keys))
        self.reservoir.offer(rows, sample_size)

    def end(self) -> None:
        """Let go of the last chunks."""
        self._watch = ReuseWatch()

    def parts(self, block: Block, classes: int, cost: Cost) -> list[Block]:
        """A chunk in parts that are each one thread's work."""
        if not len(block.y):
            return []
        return host_rows(block, classes).blocks(cost) if self._stays(block) else [block]

    def where_it_lies(self, block: Block, classes: int) -> ResidentRows:
        if on_accelerator(block.X):
            return self.placed(block, classes)
        return host_rows(block, classes, self._meter)

    def placed(self, block: Block, classes: int) -> ResidentRows:
        if self._stays(block):
            return host_rows(block, classes, self._meter)
        rows = place(block, classes, devices=self._devices)
        rows.meter = self._meter
        return rows

    def _stays(self, block: Block) -> bool:
        """A device compiles anew for each shape, so host chunks go to one only on request."""
        return self._devices is None and not on_accelerator(block.X)

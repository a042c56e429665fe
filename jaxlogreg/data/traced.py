"""Dense rows inside a compiled program: those of `solve`, and of a whole fit on a card."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import BlockFunction, Cost
from jaxlogreg.data.sampling import Sample
from jaxlogreg.maths import inplace
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.loops import map_blocks, rows_per_block, sum_blocks
from jaxlogreg.maths.sums import Block

_ONE_BLOCK = 2**20  # entries; a loop over fewer only adds to the compiling, if the sums are float64
_HASH = np.uint32(0x9E3779B1)


class TracedRows(ResidentRows):
    """Every result is traced, and every shape is fixed. No value can raise an error."""

    def __init__(self, block: Block, classes: int, platform: str, *, kernel: bool = False) -> None:
        """With `kernel`, a `Cost.kernel` is known to work on these rows."""
        super().__init__(block, classes)
        self.platform, self.accelerated, self._kernel = platform, platform != "cpu", kernel

    @cached_property
    def class_totals(self) -> Any:  # type: ignore[override]
        """Labels may be probabilities here."""
        y = self.block.y
        if self.classes == 2:
            y = jnp.stack([1 - y, y], 1)
        elif y.ndim == 1:
            y = y[:, None] == jnp.arange(self.classes)[None]
        return (y if self.block.weight is None else y * self.block.weight[:, None]).sum(
            0, dtype=float
        )

    def sum(self, function: BlockFunction, *args: Any, cost: Cost) -> tuple[Array, ...]:
        if self._kernel and cost.kernel:
            return cost.kernel(self.block, *args)
        return sum_blocks(lambda block: function(block, *args), self.block, self._size(cost))

    def map(self, function: BlockFunction, *args: Any, cost: Cost) -> Array:
        return map_blocks(lambda block: function(block, *args), self.block, self._size(cost))

    def take(self, indices: Array) -> Block:
        return self.block.select(indices)

    def pilot(self, size: int, rng: Any = None) -> Sample:
        """One row from each of `size` equal stretches, the same in every call."""
        if size >= self.n:
            return Sample(self.block, None)
        stride, number = self.n // size, jnp.arange(size, dtype=np.uint32)
        within = (number * _HASH >> 8) % np.uint32(stride)
        indices = number.astype(int) * stride + within.astype(int)
        return Sample(self.take(indices), np.float64(size / self.n))

    def on(self, block: Block) -> "TracedRows":
        return TracedRows(block, self.classes, self.platform)

    def draw(self, sizes: Sequence[int], rng: Any, score: Any, *args: Any, cost: Cost) -> Sample:
        raise NotImplementedError("The size of such a sample is not known while tracing.")

    def shuffled(self, batch_size: int, rng: Any) -> Iterator[tuple[Block, Array]]:
        raise NotImplementedError("Minibatch solvers are driven from the host.")

    def _size(self, cost: Cost) -> int:
        values = cost.values_per_row
        if cost.in_place and self.platform == "gpu":
            return inplace.rows_per_block(self.n, self.width, values)
        if self.dtype == np.float64 and self.n * (self.width + values) <= _ONE_BLOCK:
            return self.n
        return rows_per_block(self.width + values, max(cost.least_rows, 16), self.platform)

"""Rows on a JAX device, where a pass is one compiled loop over blocks."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlogreg.data.host import host_rows
from jaxlogreg.data.meter import Meter
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import BlockFunction, Cost, Rows
from jaxlogreg.data.shuffling import shuffled_whole, to_device
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.loops import map_blocks, rows_per_block, sum_blocks
from jaxlogreg.maths.sums import Block


class DeviceRows(ResidentRows):
    """A JAX array, used where it lies, or a NumPy array, copied to the default device."""

    def __init__(self, block: Block, classes: int = 2, meter: Meter | None = None) -> None:
        super().__init__(block, classes, meter)
        self._placed = to_device(block)

    def sum(self, function: BlockFunction, *args: Any, cost: Cost) -> tuple[Array, ...]:
        return tuple(np.array(part) for part in self._pass(sum_blocks, function, args, cost))

    def map(self, function: BlockFunction, *args: Any, cost: Cost) -> Array:
        return np.asarray(self._pass(map_blocks, function, args, cost))

    def take(self, indices: Array) -> Block:
        if self.in_memory:
            return self.block.select(indices)
        # Padding to a power of two keeps the number of compiled gathers small.
        padded = np.pad(indices, (0, 2 ** len(indices).bit_length() - len(indices)))
        X = np.asarray(self.meter.run(_gather, self._placed.X, padded))[: len(indices)]
        return self.block._replace(X=None).select(indices)._replace(X=X)

    def shuffled(self, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Block, Array]]:
        self.meter.passes += 1
        yield shuffled_whole(self._placed, self.block, batch_size, rng)

    def nearby(self) -> Rows:
        if on_accelerator(self._placed.X):  # a sparse matrix's curvature is SciPy's work
            return self
        return host_rows(self.on_host(), len(self.class_totals), self.meter)

    def _pass(self, loop: Any, function: BlockFunction, args: tuple[Any, ...], cost: Cost) -> Any:
        self.meter.passes += 1
        entries, data = int(self.entries_per_row) + cost.values_per_row, self._placed
        size = rows_per_block(
            entries * (cost.values_per_row if self.sparse else 1), max(cost.least_rows, 16)
        )
        if self.sparse:
            starts = self.block.X.indptr
            data = data._replace(
                X=data.X.holding(
                    (starts[min(size, self.n) :] - starts[: max(self.n - size, 0) + 1]).max()
                )
            )
        return self.meter.run(_pass, data, args, loop=loop, function=function, size=size)


def on_accelerator(array: Array) -> bool:
    return isinstance(array, jax.Array) and any(d.platform != "cpu" for d in array.devices())


@partial(jax.jit, static_argnames=("loop", "function", "size"))
def _pass(
    data: Block, args: tuple[Any, ...], *, loop: Any, function: BlockFunction, size: int
) -> Any:
    return loop(lambda block: function(block, *args), data, size)


@jax.jit
def _gather(X: Array, indices: Array) -> Array:
    return X[indices]

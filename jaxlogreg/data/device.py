"""Rows on one JAX device, where a pass is one compiled loop over blocks.

On an accelerator a sample's X stays there too. Its rows are padded, with weight 0, to one of few
sizes, and its labels, weights and offsets come to the host.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.data.compiled import (
    accelerates,
    ask,
    compute,
    fetch,
    fetch_rows,
    on_accelerator,
    rounded_up,
    send,
    start,
)
from jaxlogreg.data.host import host_rows
from jaxlogreg.data.meter import Meter
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import BlockFunction, Cost, Rows
from jaxlogreg.data.sampling import PrioritySampler, Sample, first_true
from jaxlogreg.data.shuffling import shuffled_whole, to_device
from jaxlogreg.maths import inplace
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.loops import map_blocks, rows_per_block, sum_blocks
from jaxlogreg.maths.sparse import Entries
from jaxlogreg.maths.sums import Block

_RUN = 8  # neighbouring rows in an even sample; the host draws a number for each run
_FULLEST = 2  # times the entries for which a sparse block is sized


class DeviceRows(ResidentRows):
    """A JAX array, used where it lies, or an array of the host, copied to the default device."""

    def __init__(self, block: Block, classes: int = 2, meter: Meter | None = None) -> None:
        super().__init__(block, classes, meter)
        self._X = to_device(Block(block.X)).X if self.in_memory else block.X
        entries = self._X.values if self.sparse else self._X
        self.device, self.accelerated = entries.device, on_accelerator(entries)

    def sum(self, function: BlockFunction, *args: Any, cost: Cost) -> tuple[Array, ...]:
        totals = self.start(sum_blocks, function, args, cost)
        return totals if cost.keep_on_device else tuple(map(np.array, fetch(totals)))

    def map(self, function: BlockFunction, *args: Any, cost: Cost) -> Array:
        values = self.start(map_blocks, function, args, cost)
        return values if cost.keep_on_device else fetch(values)

    def start(self, loop: Any, function: BlockFunction, args: tuple[Any, ...], cost: Cost) -> Any:
        """Set a pass going, without waiting for it."""
        self.meter.passes += 1
        data, size = self.placed, self._block_rows(cost)
        if self.sparse:
            data = data._replace(X=data.X.holding(self._most_entries(size)))
        elif self.accelerated and cost.kernel and (started := cost.kernel(data, *args)):
            return started
        return (compute if cost.keep_on_device else start)(
            _pass, data, args, loop=loop, function=function, size=size
        )

    def take(self, indices: np.ndarray) -> Block:
        if self.in_memory:
            return self.block.select(indices)
        return fetch_rows(ask(_select, *self._selection(indices))).select(slice(len(indices)))

    def pilot(self, size: int, rng: np.random.Generator) -> Sample:
        return super().pilot(rounded_up(size) if self.accelerated else size, rng)

    def shuffled(self, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Block, Array]]:
        self.meter.passes += 1
        if self.accelerated and not self.sparse:
            yield self.placed, compute(_permutation, self.placed.y, _seed(rng))
        else:
            yield shuffled_whole(self.placed, self.block, batch_size, rng)

    def relabelled(self, y: Array, weight: Array | None, classes: int) -> Self:
        other = super().relabelled(y, weight, classes)
        vars(other).pop("placed", None)
        return other

    def host_view(self) -> Rows:
        if self.accelerated:
            return self
        return host_rows(self.on_host(), self.classes, self.meter)

    @cached_property
    def placed(self) -> Block:
        """The rows as an argument for compiled code."""
        rest = self.block._replace(X=None)
        if isinstance(rest.y, np.ndarray) and rest.y.dtype == bool:
            rest = rest._replace(y=rest.y.view(np.int8))  # which the fused kernel reads as it is
        return send(rest, self.device)._replace(X=self._X)

    def _run(self) -> int:
        return _RUN if self.accelerated else 1

    def _whole(self) -> Block:
        if self.accelerated:
            return fetch(self.block._replace(X=None))._replace(X=self._X)
        return self.on_host()

    def _sample(
        self, indices: np.ndarray, chance: np.ndarray, scores: np.ndarray | None = None
    ) -> Sample:
        if not self.accelerated:
            return super()._sample(indices, chance, scores)
        X, *rest = compute(_select, *self._selection(indices))
        return Sample.padded(Block(X, *fetch(tuple(rest))), chance, scores)

    def _selection(self, indices: np.ndarray) -> tuple[Block, np.ndarray]:
        """The arguments of `_select`."""
        data = self.placed
        if not self.sparse:
            return data, _padded(indices, indices[0] if len(indices) else 0)
        starts = self.block.X.indptr
        entries = (starts[indices + 1] - starts[indices]).sum()
        return data._replace(X=data.X.holding(entries)), _padded(indices, -1)

    def _by_priority(self, scores: Array, sizes: Sequence[int], rng: np.random.Generator) -> Sample:
        if not (self.accelerated and isinstance(scores, jax.Array)):
            return super()._by_priority(np.asarray(scores), sizes, rng)
        sizes = tuple(map(rounded_up, sizes))
        won, facts = compute(_drawn, scores, _seed(rng), sizes=sizes)
        count, thresholds, finite = fetch(facts)
        if not finite:
            self.require_finite()
        indices, scores = ask(_listed, won, scores, room=rounded_up(count))
        scores = scores[:, :count]
        return self._sample(
            indices[:count], PrioritySampler(sizes, rng, thresholds).chances(scores), scores
        )

    def _block_rows(self, cost: Cost) -> int:
        entries, values = int(self.entries_per_row), cost.values_per_row
        least, platform = max(cost.least_rows, 16), self.device.platform
        if cost.in_place and platform == "gpu" and not self.sparse:
            return inplace.rows_per_block(self.n, self.width, values)
        if not self.sparse:
            return rows_per_block(entries + values, least, platform)
        size = rows_per_block((entries + 1) * values, least, platform)
        most = _FULLEST * max(size * (entries + 1), self._longest_row)
        while self._most_entries(size) > most:  # long rows lie together
            size //= 2
        return size

    @cached_property
    def _longest_row(self) -> int:
        return int(np.diff(self.block.X.indptr).max(initial=0))

    def _most_entries(self, size: int) -> int:
        """In any block of so many rows, which are counted from the last."""
        edges = self.block.X.indptr[np.append(np.arange(self.n, 0, -size), 0)]
        return int(-np.diff(edges).min(initial=0))


def sent(sample: Sample, device: Any) -> Sample:
    """A sample of the host, with its X on the device if that is an accelerator."""
    if device is None or not accelerates(device):
        return sample
    X = to_device(Block(sample.block.X), device).X
    return sample._replace(block=sample.block._replace(X=X))


def _padded(indices: np.ndarray, filler: int) -> np.ndarray:
    padded = np.full(rounded_up(len(indices)), filler, np.int64)
    padded[: len(indices)] = indices
    return padded


def _select(data: Block, indices: Array) -> Block:
    block = data.select(indices)
    return block._replace(X=block.X.tocsr()) if isinstance(block.X, Entries) else block


def _seed(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**32, size=(), dtype=np.uint32)


def _pass(
    data: Block, args: tuple[Any, ...], *, loop: Any, function: BlockFunction, size: int
) -> Any:
    return loop(lambda block: function(block, *args), data, size)


def _permutation(y: jax.Array, seed: jax.Array) -> jax.Array:
    order = jnp.arange(len(y), dtype=np.int64 if len(y) >= 2**31 else np.int32)
    keys = jax.random.bits(jax.random.key(seed), order.shape, np.uint32)
    return jax.lax.sort_key_val(keys, order)[1]


def _drawn(scores: jax.Array, seed: jax.Array, *, sizes: tuple[int, ...]) -> tuple[jax.Array, Any]:
    """Which rows are drawn; then their count, the thresholds, and if all scores are finite."""
    uniforms = 1 - jax.random.uniform(jax.random.key(seed), scores.shape[1:], np.float32)
    priorities = PrioritySampler.bounded(scores) / uniforms
    thresholds = jnp.stack(
        [PrioritySampler.threshold(*kind) for kind in zip(priorities, sizes, strict=True)]
    )[:, None]
    won = (priorities > thresholds).any(0)
    return won, (won.sum(), thresholds, jnp.isfinite(scores).all())


def _listed(won: jax.Array, scores: jax.Array, *, room: int) -> tuple[Array, Array]:
    indices = first_true(won, room)
    return indices, PrioritySampler.bounded(scores[:, indices])

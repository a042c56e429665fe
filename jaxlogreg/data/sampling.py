"""Samples of rows, reweighted so that their sums estimate the sums over all rows."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import issparse, vstack

from jaxlogreg.data.compiled import own_mode
from jaxlogreg.maths.arrays import Array, namespace
from jaxlogreg.maths.sparse import Csr
from jaxlogreg.maths.sums import Block


class Sample(NamedTuple):
    """Rows with the weights that they had, and each one's chance of being drawn.

    All of it is on the host, except that X may be on an accelerator.
    """

    block: Block
    chance: np.ndarray | None  # None if these are all the rows
    scores: np.ndarray | None = None

    def reweighted(self, total_weight: Any = None) -> Block:
        """The rows, each standing for 1 / chance rows like it.

        Given the weight of all rows, the block has each row's own share of its new weight.
        """
        block, chance = self.block, self.chance
        if chance is None:
            return block
        xp = namespace(block.y)
        chance = xp.broadcast_to(chance, len(block.y))
        weight = 1 / chance if block.weight is None else block.weight / chance
        if total_weight is not None:
            block = block._replace(chance=chance * (weight.sum() / total_weight))
        even = block.weight is None and (xp is jnp or np.ptp(weight) == 0)
        return block._replace(weight=None if even else weight / weight.mean())

    @classmethod
    def padded(cls, block: Block, chance: np.ndarray, scores: np.ndarray | None) -> "Sample":
        """For a block that goes on beyond the rows drawn: the others get no weight."""
        drawn = len(chance)
        if not any(padding := (0, len(block.y) - drawn)):
            return cls(block, chance, scores)
        weight = np.ones(len(block.y)) if block.weight is None else block.weight.copy()
        weight[drawn:] = 0
        scores = None if scores is None else np.pad(scores, ((0, 0), padding))
        chance = np.pad(chance, padding, constant_values=1)
        return cls(block._replace(weight=weight), chance, scores)


def spread_evenly(n: int, size: int, run: int, rng: np.random.Generator) -> np.ndarray:
    """About `size` sorted row indices: a run of rows from each of equal stretches of the data."""
    edges = np.linspace(0, n, max(size // run, 1) + 1).astype(np.int64)
    starts = edges[:-1] + (rng.random(len(edges) - 1) * (np.diff(edges) - run + 1)).astype(np.int64)
    return (starts[:, None] + np.arange(run)).ravel()


class PrioritySampler:
    """Priority sampling (Duffield, Lund and Thorup): a row is drawn if score / u > threshold.

    u is uniform on (0, 1], so a row's chance is min(1, score / threshold). A row has several
    scores, each with a threshold that draws about its own number of rows; one kind of row can
    then never crowd out another. Thresholds only rise, so rows may be offered in parts.
    """

    def __init__(
        self, sizes: Sequence[int], rng: np.random.Generator, thresholds: np.ndarray | None = None
    ) -> None:
        self._sizes, self._rng = sizes, rng
        self._thresholds = (
            np.zeros((len(sizes), 1), np.float32) if thresholds is None else thresholds
        )

    @staticmethod
    def bounded(scores: Array) -> Array:
        """A score that has overflowed is merely a large one."""
        return namespace(scores).nan_to_num(scores, nan=1e30, posinf=1e30)

    @staticmethod
    def threshold(priorities: Array, size: int) -> Array | np.float32:
        """The priority that about `size` rows exceed."""
        step = max(size // 1000, 1)  # a quantile needs no more rows above it than this
        few, rank = priorities[::step], -size // step
        if len(few) < -rank:
            return np.float32(0)
        return (np.partition(few, rank) if namespace(few) is np else jnp.sort(few))[rank]

    def uniforms(self, n: int) -> np.ndarray:
        return 1 - self._rng.random(n, np.float32)

    def drawn(self, scores: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """The indices of the rows that are drawn, given scores of shape (kinds, rows)."""
        priorities = scores / uniforms
        for threshold, size, priority in zip(
            self._thresholds, self._sizes, priorities, strict=True
        ):
            if np.count_nonzero(priority > threshold) > size:
                threshold[:] = np.maximum(threshold, self.threshold(priority, size))
        return np.flatnonzero((priorities > self._thresholds).any(0))

    def chances(self, scores: np.ndarray) -> np.ndarray:
        ratios = np.where(scores > 0, scores / self._thresholds, 0)
        return np.minimum(ratios.max(0), 1).astype(np.float64)


def first_true(mask: jax.Array, room: int) -> jax.Array:
    """In compiled code, the indices of the first `room` marks; then the mask's length."""
    indices = jnp.arange(len(mask), dtype=np.int64 if len(mask) >= 2**31 else np.int32)
    places = jnp.where(mask, jnp.cumsum(mask, dtype=indices.dtype) - 1, room)
    return jnp.full(room, len(mask), indices.dtype).at[places].set(indices, mode="drop")


def join(blocks: Sequence[Block]) -> Block:
    """The rows of several blocks, one after another, where the first block's lie."""
    if any(block.weight is not None for block in blocks):
        blocks = [
            block._replace(weight=np.ones(len(block.y))) if block.weight is None else block
            for block in blocks
        ]

    def stacked(parts: Sequence[Any]) -> Any:
        if isinstance(parts[0], Csr):
            return _stacked_csr([Csr.of(part) if issparse(part) else part for part in parts])
        if isinstance(parts[0], jax.Array):
            with own_mode():
                return jnp.concatenate(jax.device_put(parts, parts[0].device))
        return vstack(parts, format="csr") if issparse(parts[0]) else np.concatenate(parts)

    return Block(
        *(None if parts[0] is None else stacked(parts) for parts in zip(*blocks, strict=True))
    )


def join_samples(samples: Iterable[Sample]) -> Sample:
    """One sample, from samples of the parts of a data set."""
    blocks, chances, scores = zip(*samples, strict=True)
    chance = np.concatenate(
        [np.ones(len(b.y)) if own is None else own for b, own in zip(blocks, chances, strict=True)]
    )
    scored = all(own is not None for own in scores)
    return Sample(join(blocks), chance, np.concatenate(scores, axis=1) if scored else None)


def _stacked_csr(parts: Sequence[Csr]) -> Csr:
    lengths = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)])
    shape, device = (len(lengths) - 1, parts[0].shape[1]), parts[0].values.device
    with own_mode():
        values = jnp.concatenate([part.values[: part.nnz] for part in parts])
        columns = jnp.concatenate([part.columns[: part.nnz] for part in parts])
        return Csr(values, columns, jax.device_put(lengths.cumsum(), device), shape, len(values))

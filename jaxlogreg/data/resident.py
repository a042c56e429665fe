"""Rows that can be read in any order: what the host's and the devices' arrays have in common."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from jaxlogreg.data.compiled import ask, compute, fetch, fetch_rows
from jaxlogreg.data.meter import Meter
from jaxlogreg.data.rows import LARGEST, BlockFunction, Cost, NotFiniteError, Rows
from jaxlogreg.data.sampling import PrioritySampler, Sample, spread_evenly
from jaxlogreg.maths.arrays import Array, entrywise, namespace, own_class, project
from jaxlogreg.maths.sparse import Csr
from jaxlogreg.maths.sums import Block

# A class with less than this part of an even share is rare, and is sampled more often.
_RARE = 0.2


class ResidentRows(Rows):
    """X is whatever the subclass reads; labels, weights and offsets lie with it or on the host."""

    def __init__(self, block: Block, classes: int = 2, meter: Meter | None = None) -> None:
        self.block, self.meter = block, meter or Meter()
        (self.n, self.width), self.dtype = block.X.shape, block.X.dtype
        self.sparse = isinstance(block.X, csr_array | Csr)
        self.entries_per_row = block.X.nnz / max(self.n, 1) if self.sparse else self.width
        self.in_memory = isinstance(block.X, csr_array | np.ndarray)
        self.classes, self.in_place = classes, True

    @cached_property
    def class_totals(self) -> np.ndarray:  # type: ignore[override]  # it can be set, as in Rows
        return class_totals(self.block, self.classes)

    @abstractmethod
    def map(self, function: BlockFunction, *args: Any, cost: Cost) -> Array:
        """`function(block, *args)` for all blocks, joined along the last axis on the host."""

    @abstractmethod
    def take(self, indices: np.ndarray) -> Block:
        """A copy, on the host, of the rows at some sorted indices."""

    def pilot(self, size: int, rng: np.random.Generator) -> Sample:
        if size >= self.n:
            return Sample(self._whole(), None)
        shares = self.class_totals / self.class_totals.sum()
        if self.block.weight is None and shares.min() * len(shares) > _RARE:
            indices = spread_evenly(self.n, size, self._run(), rng)
            return self._sample(indices, np.full(len(indices), len(indices) / self.n))
        by_class = 1 / np.where(shares > 0, shares, 1)  # one process may lack a class
        scores = compute(_by_class, self.block.y, self.block.weight, by_class.astype(np.float32))
        return self._by_priority(scores, [size], rng)

    def draw(
        self,
        sizes: Sequence[int],
        rng: np.random.Generator,
        score: BlockFunction,
        *args: Any,
        cost: Cost,
    ) -> Sample:
        return self._by_priority(
            self.map(score, *args, cost=cost._replace(keep_on_device=True)), sizes, rng
        )

    def relabelled(self, y: Array, weight: Array | None, classes: int) -> Self:
        """The same X, wherever it lies, and the same meter, with other labels and weights."""
        other = copy(self)
        other.block, other.classes = self.block._replace(y=y, weight=weight), classes
        vars(other).pop("class_totals", None)
        return other

    def require_finite(self) -> None:
        rows = np.flatnonzero(~self.map(_all_finite, np.ones(self.width, np.float32), cost=Cost()))
        if len(rows):
            row = self.take(rows[:1]).X
            values = (row.toarray() if self.sparse else row)[0].astype(np.float64)
            column = int(np.flatnonzero(~(abs(values) <= LARGEST))[0])
            raise NotFiniteError(int(rows[0]), column, values[column])

    def on_host(self) -> Block:
        return fetch_rows(self.block)

    def in_order(self) -> Iterator[Block]:
        yield self.on_host()

    def _whole(self) -> Block:
        """All rows, as a sample holds them."""
        return self.block

    def _run(self) -> int:
        """How many neighbouring rows cost no more to fetch than one."""
        return 1

    def _sample(
        self, indices: np.ndarray, chance: np.ndarray, scores: np.ndarray | None = None
    ) -> Sample:
        return Sample(self.take(indices), chance, scores)

    def _by_priority(self, given: Array, sizes: Sequence[int], rng: np.random.Generator) -> Sample:
        scores, sampler = fetch(given), PrioritySampler(sizes, rng)
        if not np.isfinite(scores.max()):
            self.require_finite()
            scores = sampler.bounded(scores)
        drawn = sampler.drawn(scores, sampler.uniforms(self.n))
        scores = scores[:, drawn]
        return self._sample(drawn, sampler.chances(scores), scores)


def in_order(rows: Any) -> Iterator[Block]:
    """One process's rows in the user's order, on the host. A block is valid until the next."""
    blocks: Iterator[Block] = rows.in_order()
    return blocks


def class_totals(block: Block, classes: int) -> np.ndarray:
    """The summed weight of each class."""
    if _is_fractional(block.y, classes):
        return ask(_totals_of_shares, block.y, block.weight)
    if not isinstance(block.y, np.ndarray):
        return ask(_totals_by_comparing, block.y, block.weight, classes=classes)
    if block.weight is None and classes == 2:
        positives = np.count_nonzero(block.y)
        return np.array([len(block.y) - positives, positives], np.float64)
    return np.bincount(block.y, block.weight, classes).astype(np.float64)


def of_class(values: Array, y: Array) -> Array:
    """Each row's value, given one for each class. Sharded labels could not serve as indices."""
    if isinstance(y, np.ndarray):
        return values[y.astype(np.int32)]
    return own_class(values[:, None], y.astype(np.int32))


def _is_fractional(y: Array, classes: int) -> bool:
    """Whether labels are probabilities, by their type."""
    return bool(y.dtype.kind == "f" and (classes == 2 or y.ndim == 2))


def _shares(y: Array) -> Array:
    """Probabilities, with shape (K, n)."""
    return y.T if y.ndim == 2 else namespace(y).stack([1 - y, y])


def _totals_of_shares(y: Array, weight: Array | None) -> Array:
    return (_shares(y) if weight is None else _shares(y) * weight[None]).sum(1, dtype=float)


def _totals_by_comparing(y: Array, weight: Array | None, *, classes: int) -> Array:
    """A device's `bincount` would add in another order each time, and queue for the few bins."""
    xp = namespace(y)
    members = xp.arange(classes, dtype=np.int32)[:, None] == y
    return xp.where(members, 1 if weight is None else weight, 0).sum(1).astype(float)


def _by_class(y: Array, weight: Array | None, score: Array) -> Array:
    scores = score @ _shares(y) if _is_fractional(y, len(score)) else score[y.astype(np.int32)]
    return (scores if weight is None else scores * weight).astype(np.float32)[None]


def _all_finite(block: Block, ones: Array) -> Array:
    """A row without weight may hold anything finite."""
    xp = namespace(ones)

    def none(test: Any) -> Array:
        return project(entrywise(lambda x: test(x).astype(ones.dtype), block.X), ones) == 0

    finite = none(lambda x: ~xp.isfinite(x))
    if block.X.dtype != np.float64:
        return finite
    weightless = block.weight is not None and block.weight.reshape(len(finite), -1).sum(1) == 0
    return finite & (none(lambda x: abs(x) > LARGEST) | weightless)

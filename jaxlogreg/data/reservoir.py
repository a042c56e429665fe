"""A sample of rows that go by once, in which every class has its say, however they are sorted.

This is priority sampling with a threshold for each class. A row's key is a uniform number divided
by its weight. It is kept while that is below the threshold: a chance of min(1, weight * threshold).
Rows whose labels are floats have no one class. They all count as class 0, and a priority takes the
place of the weight.
"""

from collections.abc import Callable

import numpy as np

from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.sampling import Sample, join
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block

_SLACK = 1.25  # times the size wanted may gather before the thresholds are lowered
_DEAD_ENTRIES = 2**24  # rows above their thresholds are left lying until they hold so many entries
_FEW = 0.05  # of the rows; so few are picked faster than all are given a uniform
_SEED = 0x5A3F1E  # unlike the seeds from which users make labels


class Reservoir:
    def __init__(self) -> None:
        self._rng, self._thresholds = np.random.default_rng(_SEED), np.zeros(0)
        self._parts: list[tuple[Block, np.ndarray]] = []  # rows, and their keys
        self._alive = self._stored = 0

    def __len__(self) -> int:
        return self._alive

    def renumber(self, places: np.ndarray, classes: int) -> None:
        """More classes have turned up, and the old ones are now at these places."""
        thresholds, self._thresholds = self._thresholds, np.full(classes, np.inf)
        self._thresholds[places] = thresholds
        for block, _ in self._parts:
            if block.y.dtype.kind != "f":
                block.y[:] = places[block.y]

    def offer(self, rows: ResidentRows, size: int, priority: Array | None = None) -> None:
        """Keep copies of some of the rows, so as to hold about `size` of all that were offered."""
        chosen, keys = self._candidates(rows.n, rows.block.weight if priority is None else priority)
        y = _classes(rows.block)[chosen].astype(np.int32)
        alive = keys < self._thresholds[y]
        self._alive += int(np.count_nonzero(alive))
        if self._alive > _SLACK * size:
            self._thresholds, self._alive = self._lowered(size, (y, keys))
            alive = keys < self._thresholds[y]
        if alive.any():
            own = {"y": y[alive]} if priority is None else {"chance": priority[chosen[alive]]}
            self._parts.append((rows.take(chosen[alive])._replace(**own), keys[alive]))
            self._stored += int(np.count_nonzero(alive))
        if (self._stored - self._alive) * rows.entries_per_row > _DEAD_ENTRIES:
            for number, part in enumerate(self._parts):  # one at a time, to save memory
                self._parts[number] = _below(*part, self._thresholds)
            self._parts = [part for part in self._parts if len(part[1])]
            self._stored = self._alive

    def sample(self, size: int, conform: Callable[[Block], Block]) -> Sample:
        """About `size` rows, or as many as there are; `conform` makes the parts fit together."""
        thresholds = self._lowered(size)[0] if size < self._alive else self._thresholds
        block = join([conform(_below(*part, thresholds)[0]) for part in self._parts])
        priority = block.weight if block.chance is None else block.chance
        chance = np.minimum(thresholds[_classes(block)] * (1 if priority is None else priority), 1)
        return Sample(block._replace(chance=None), None if np.isinf(thresholds).all() else chance)

    def _candidates(self, n: int, weight: Array | None) -> tuple[np.ndarray, np.ndarray]:
        """The indices and keys of the new rows whose keys are below the highest threshold."""
        rng, top = self._rng, float(self._thresholds.max())
        if weight is None and top < _FEW:
            chosen = np.sort(rng.choice(n, rng.binomial(n, top), replace=False, shuffle=False))
            return chosen, top * rng.random(len(chosen))
        keys = rng.random(n, np.float32)
        if weight is not None:
            keys = np.divide(keys, weight, out=np.full(n, np.inf), where=weight > 0)
        chosen = np.flatnonzero(keys < top)
        return chosen, keys[chosen]

    def _lowered(self, size: int, *more: tuple[Array, Array]) -> tuple[np.ndarray, int]:
        """Bars that leave about `size` rows, shared equally by the classes that have enough."""
        pairs = [*((_classes(block), keys) for block, keys in self._parts), *more]
        y, keys = map(np.concatenate, zip(*pairs, strict=True))
        alive = keys < self._thresholds[y]
        y, keys, thresholds = y[alive].astype(np.uint16), keys[alive], self._thresholds.copy()
        counts = np.bincount(y, minlength=len(thresholds))
        rising = np.sort(counts)
        shares = (size - np.cumsum(rising) + rising) // np.arange(len(thresholds), 0, -1)
        quota = max(int(shares.max()), 1)
        keys, ends = keys[np.argsort(y, kind="stable")], np.cumsum(counts)
        for k in np.flatnonzero(counts > quota):
            thresholds[k] = np.partition(keys[ends[k] - counts[k] : ends[k]], quota)[quota]
        return thresholds, int(np.minimum(counts, quota).sum())


def _classes(block: Block) -> Array:
    return np.zeros(len(block.y), np.int32) if block.y.dtype.kind == "f" else block.y


def _below(block: Block, keys: np.ndarray, thresholds: np.ndarray) -> tuple[Block, np.ndarray]:
    kept = np.flatnonzero(keys < thresholds[_classes(block)])
    return (block, keys) if len(kept) == len(keys) else (block.select(kept), keys[kept])

"""Rows spread over the processes of a `jax.distributed` job.

Every process runs the whole solver. Sums and samples are the same on all, so they all take the same
decisions, and a pass needs only one reduction of its result.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxlogreg.data import processes
from jaxlogreg.data.checksum import MODULUS, checksum
from jaxlogreg.data.compiled import fetch
from jaxlogreg.data.layout import Layout
from jaxlogreg.data.meter import Meter
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import BlockFunction, Cost, Rows
from jaxlogreg.data.sampling import Lottery, Sample, join
from jaxlogreg.data.shuffling import shuffled_stream
from jaxlogreg.data.stream import StreamRows
from jaxlogreg.maths.arrays import Array, csr_view
from jaxlogreg.maths.sums import Block

_LEAST_ROWS = 64  # of a process in a pilot sample
_ROUND_BYTES = 2**23  # of rows gathered at a time for minibatches


class JointRows(Rows):
    in_memory = False

    def __init__(self, local: Rows | None, layout: Layout, class_totals: Array) -> None:
        """`local` is None where a process has no rows with weight; the rest describes all rows."""
        self.n, self.width, self.dtype, self.sparse, self.entries_per_row = layout
        self.class_totals, self.meter = class_totals, Meter()
        self.meter.passes = int(processes.meet("passes", local.meter.passes if local else 0).max())
        self._local, self._layout = local, layout

    @cached_property
    def checksum(self) -> int:
        self.meter.passes += int(
            processes.meet("a pass", isinstance(self._local, ResidentRows)).any()
        )
        own = checksum(self._local) if self._local else 0
        return int(processes.meet("checksum", own).sum()) % MODULUS

    def sum(self, function: BlockFunction, *args: Any, cost: Cost) -> tuple[Array, ...]:
        self.meter.passes += 1
        args, cost = processes.agreed(function.__qualname__, args), cost._replace(stays=False)
        own = self._local.sum(function, *args, cost=cost) if self._local else ()
        return tuple(processes.total("sum", own))

    def pilot(self, size: int, rng: np.random.Generator) -> Sample:
        local, rng, sample = self._local, _own_stream(rng), None
        size = int(processes.meet("pilot", size)[0])
        if local:
            shares = local.class_totals / self.class_totals
            share = local.n if size >= self.n else max(int(size * shares.mean()), _LEAST_ROWS)
            sample = self._portable(local.pilot(share, rng)._replace(scores=None))
        joint = self._gathered(sample)
        return joint._replace(chance=None) if (joint.chance == 1).all() else joint

    def draw(
        self,
        sizes: Sequence[int],
        rng: np.random.Generator,
        score: BlockFunction,
        *args: Any,
        cost: Cost,
    ) -> Sample:
        """The rows that matter may all be in one place. So each process draws a whole sample, and
        a second lottery, for which only scores travel, decides which of the rows are sent.
        """
        self.meter.passes += 1
        args, wanted = processes.agreed(score.__qualname__, (args, np.array(sizes)))
        own, sizes = _own_stream(rng), wanted.tolist()
        scores, tickets = np.zeros((len(sizes), 0), np.float32), np.zeros(0)
        if self._local:
            sample = self._portable(self._local.draw(sizes, own, score, *args, cost=cost))
            # A row that was drawn had a ticket below its chance.
            scores, tickets = sample.scores, sample.chance * (1 - own.random(len(sample.chance)))
        offers, lottery = (
            processes.gather("scores", {"scores": scores, "tickets": tickets}),
            Lottery(sizes, own),
        )
        lottery.winners(
            *(np.concatenate([each[name] for each in offers], -1) for name in ("scores", "tickets"))
        )
        if not self._local:
            return self._gathered(None)
        won = np.flatnonzero(tickets < (chances := lottery.chances(scores)))
        chance = np.minimum(sample.chance, chances)[won]
        return self._gathered(Sample(sample.block.select(won), chance, scores[:, won]))

    def shuffled(self, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Block, Array]]:
        """Each update waits for the last, so every process takes them all, on everyone's rows."""
        self.meter.passes += 1
        return shuffled_stream(self._rounds(_own_stream(rng)), self._layout, batch_size, rng)

    def require_finite(self) -> None:
        self.meter.passes += 1
        if self._local:
            self._local.require_finite()
        processes.meet("finite")

    def nearby(self) -> Rows:
        other = copy(self)
        other._local = self._local and self._local.nearby()
        return other

    def _rounds(self, rng: np.random.Generator) -> Iterator[Block]:
        """All rows, in blocks to which each process gives in proportion to what it has."""
        count, local, sent = int(self.n * self._layout.row_bytes / _ROUND_BYTES) + 1, self._local, 0
        pieces: Iterator[Block] = iter(())
        if isinstance(local, StreamRows):
            pieces = local.pieces(rng)
        elif isinstance(local, ResidentRows):
            shares = np.array_split(rng.permutation(local.n), min(count, local.n))
            pieces = (local.take(np.sort(share)) for share in shares)
        for number in range(1, count + 1):
            parts = []
            while local and (number == count or sent * count < local.n * number):
                if (piece := next(pieces, None)) is None:
                    break
                parts.append(self._layout.conform(piece).select(np.arange(len(piece.y))))
                sent += len(piece.y)
            messages = processes.gather("rows", _arrays_of(join(parts)) if parts else {})
            yield from (self._block_of(message) for message in messages if message)

    def _portable(self, sample: Sample) -> Sample:
        """On the host, in the storage of all rows, and without rows that do not count."""
        block = self._layout.conform(fetch(sample.block))
        chance = np.ones(len(block.y)) if sample.chance is None else sample.chance
        if block.weight is None:
            return Sample(block, chance, sample.scores)
        kept = np.flatnonzero(block.weight)
        scores = None if sample.scores is None else sample.scores[:, kept]
        return Sample(block.select(kept), chance[kept], scores)

    def _gathered(self, sample: Sample | None) -> Sample:
        own = sample and _arrays_of(sample.block, chance=sample.chance, scores=sample.scores)
        messages = [message for message in processes.gather("sample", own or {}) if message]
        blocks = [self._block_of(message) for message in messages]
        chance, scores = (
            np.concatenate([each[name] for each in messages], -1) if name in messages[0] else None
            for name in ("chance", "scores")
        )
        return Sample(join(blocks), chance, scores)

    def _block_of(self, arrays: Mapping[str, Array]) -> Block:
        X = arrays["X"].view(self.dtype)
        if self.sparse:
            X = csr_view(X, arrays["columns"], arrays["starts"], self.width)
        y = arrays["y"].astype(bool if len(self.class_totals) == 2 else np.int32)
        return Block(X, y, arrays.get("weight"), arrays.get("offset"))


def _arrays_of(block: Block, **more: Array) -> dict[str, Array]:
    """X goes as bits, since NumPy's files do not know bfloat16."""
    X = block.X
    if not isinstance(X, np.ndarray):
        X, more = X.data, {"columns": X.indices, "starts": X.indptr, **more}
    arrays = {**block._replace(X=X.view(f"u{X.itemsize}"))._asdict(), **more}
    return {name: array for name, array in arrays.items() if array is not None}


def _own_stream(rng: np.random.Generator) -> np.random.Generator:
    """The shared generator must advance alike everywhere, however many rows a process has."""
    return np.random.default_rng([int(rng.integers(2**63)), jax.process_index()])

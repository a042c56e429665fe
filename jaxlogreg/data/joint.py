"""Rows spread over the processes of a `jax.distributed` job.

Only the first process runs the solver, and the others do what it asks of the rows. If all ran it,
they would sooner or later part ways: other CPUs, or other thread counts, round differently.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxlogreg.data import processes
from jaxlogreg.data.checksum import MODULUS, checksum
from jaxlogreg.data.compiled import fetch_rows
from jaxlogreg.data.device import sent
from jaxlogreg.data.layout import Layout
from jaxlogreg.data.meter import Meter
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import BlockFunction, Cost, Rows
from jaxlogreg.data.sampling import PrioritySampler, Sample, join_samples
from jaxlogreg.data.shuffling import shuffled_stream
from jaxlogreg.data.stream import StreamRows
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block

_LEAST_ROWS = 64  # of a process in a pilot sample
_ROUND_BYTES = 2**23  # of rows gathered at a time for minibatches


class JointRows(Rows):
    in_memory = False

    def __init__(self, local: Rows | None, layout: Layout, class_totals: np.ndarray) -> None:
        """`local` is None where a process has no rows with weight; the rest describes all rows."""
        self.n, self.width, self.dtype, self.sparse, self.entries_per_row = layout
        self.class_totals, self.meter = class_totals, Meter()
        self.meter.passes = int(processes.meet("passes", local.meter.passes if local else 0).max())
        self._local, self._layout, self.device = local, layout, local.device if local else None
        self._services: dict[str, Callable[..., Any]] = {}

    def lead[Result](self, work: Callable[[], Result], **services: Callable[..., Any]) -> Result:
        """On every process, what `work` returns on the first. Only `work` may use the rows.

        It may also `order` any of the `services`, of which each process has its own.
        """
        own = self._sum, self._pilot, self._draw, self._send_rows, self._finite, self._checksum
        self._services = {method.__name__: method for method in own} | services
        try:
            order = _announce() if jax.process_index() else _announce("", work(), self.meter.passes)
            while order[0]:
                self._services[order[0]](*order[1:])
                order = _announce()
            _, result, self.meter.passes = order
            return result
        finally:
            self._services = {}

    def order(self, service: str, *args: Any) -> Any:
        """Have all processes make the same call."""
        _announce(service, *args)
        return self._services[service](*args)

    @property
    def checksum(self) -> int:
        return self.order("_checksum")

    def sum(self, function: BlockFunction, *args: Any, cost: Cost) -> tuple[Array, ...]:
        return self.order("_sum", function, args, cost._replace(keep_on_device=False))

    def pilot(self, size: int, rng: np.random.Generator) -> Sample:
        return sent(self.order("_pilot", size, rng.integers(2**63)), self.device)

    def draw(
        self,
        sizes: Sequence[int],
        rng: np.random.Generator,
        score: BlockFunction,
        *args: Any,
        cost: Cost,
    ) -> Sample:
        return sent(self.order("_draw", sizes, rng.integers(2**63), score, args, cost), self.device)

    def shuffled(self, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Block, Array]]:
        """Each update waits for the last, so the first process takes them all, on all rows."""
        _announce("_send_rows", seed := int(rng.integers(2**63)))
        return shuffled_stream(self._rounds(seed), self._layout, batch_size, rng)

    def require_finite(self) -> None:
        self.order("_finite")

    def _checksum(self) -> int:
        own = checksum(self._local) if self._local else 0
        checksums, passes = zip(
            *processes.gather("checksum", (own, isinstance(self._local, ResidentRows))), strict=True
        )
        self.meter.passes += any(passes)
        return sum(checksums) % MODULUS

    def _sum(self, function: BlockFunction, args: Any, cost: Cost) -> tuple[Array, ...]:
        self.meter.passes += 1
        own = self._local.sum(function, *args, cost=cost) if self._local else ()
        return tuple(processes.total(own))

    def _pilot(self, size: int, seed: int) -> Sample:
        local, sample = self._local, None
        if local:
            shares = local.class_totals / self.class_totals
            share = local.n if size >= self.n else max(int(size * shares.mean()), _LEAST_ROWS)
            sample = self._portable(local.pilot(share, _own_generator(seed))._replace(scores=None))
        joint = _gathered(sample)
        return joint._replace(chance=None) if np.all(joint.chance == 1) else joint

    def _draw(
        self, sizes: Sequence[int], seed: int, score: BlockFunction, args: Any, cost: Cost
    ) -> Sample:
        """The rows that matter may all be in one place. So each process draws a whole sample, and
        a second draw, for which only scores travel, decides which of the rows are sent.
        """
        self.meter.passes += 1
        rng, scores, uniforms = _own_generator(seed), np.zeros((len(sizes), 0)), np.zeros(0)
        if self._local:
            sample = self._portable(self._local.draw(sizes, rng, score, *args, cost=cost))
            assert sample.scores is not None
            assert sample.chance is not None
            # A row that was drawn had a uniform below its chance.
            scores, uniforms = sample.scores, sample.chance * (1 - rng.random(len(sample.chance)))
        sampler, offers = (
            PrioritySampler(sizes, rng),
            processes.gather("scores", (scores, uniforms)),
        )
        sampler.drawn(*(np.concatenate(each, -1) for each in zip(*offers, strict=True)))
        if not self._local:
            return _gathered(None)
        won = np.flatnonzero(uniforms < (chances := sampler.chances(scores)))
        chance = np.minimum(sample.chance, chances)[won]
        return _gathered(Sample(sample.block.select(won), chance, scores[:, won]))

    def _finite(self) -> None:
        self.meter.passes += 1
        if self._local:
            self._local.require_finite()
        processes.meet("finite")

    def _send_rows(self, seed: int) -> None:
        deque(self._rounds(seed), maxlen=0)

    def _rounds(self, seed: int) -> Iterator[Block]:
        """All rows, in blocks to which each process gives in proportion to what it has."""
        self.meter.passes += 1
        rng = _own_generator(seed)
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
            yield from (block for some in processes.gather("rows", parts) for block in some)

    def _portable(self, sample: Sample) -> Sample:
        """On the host, in the storage of all rows, and without rows that do not count."""
        block = self._layout.conform(fetch_rows(sample.block))
        indices = bool if len(self.class_totals) == 2 else np.int32
        block = block._replace(y=block.y.astype(float if block.y.dtype.kind == "f" else indices))
        chance = np.ones(len(block.y)) if sample.chance is None else sample.chance
        if block.weight is None:
            return Sample(block, chance, sample.scores)
        kept = np.flatnonzero(block.weight)
        scores = None if sample.scores is None else sample.scores[:, kept]
        return Sample(block.select(kept), chance[kept], scores)


def _announce(*order: Any) -> tuple[Any, ...]:
    """The first process's order."""
    return processes.gather("an order", order)[0]


def _gathered(own: Sample | None) -> Sample:
    return join_samples(filter(None, processes.gather("sample", own)))


def _own_generator(seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, jax.process_index()])

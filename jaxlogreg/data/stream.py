"""Rows that come in chunks, from the start again for each pass."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from itertools import count
from typing import Any, Protocol

import numpy as np

from jaxlogreg.data import prefetch
from jaxlogreg.data.checksum import chunk_checksum
from jaxlogreg.data.device import sent
from jaxlogreg.data.first_pass import FirstPass
from jaxlogreg.data.host import add_up
from jaxlogreg.data.layout import Layout, weighed
from jaxlogreg.data.meter import Meter
from jaxlogreg.data.placement import where_it_lies
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import BlockFunction, Cost, Rows
from jaxlogreg.data.sampling import PrioritySampler, Sample, join
from jaxlogreg.data.shuffling import shuffled_stream
from jaxlogreg.data.verification import ChecksumCheck
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block

_SLACK = 1.5  # times the size wanted may gather in a draw before the losers are dropped


class Chunks(Protocol):
    fixed: bool  # whether these are slices of one array, which need no watching for changes

    def blocks(self, rng: np.random.Generator | None) -> Iterator[Block]:
        """One pass. With `rng`, in a random order if there is any choice."""

    def blaming(self, number: int) -> AbstractContextManager[None]:
        """A context in which errors name this chunk."""


class StreamRows(Rows):
    in_memory = False
    reordered = False  # whether a pass, up to the last `in_order`, differed from the first in order

    def __init__(
        self,
        chunks: Chunks,
        first_pass: FirstPass,
        layout: Layout,
        *,
        keys: Array,
        totals: np.ndarray,
        factors: np.ndarray | None,
    ) -> None:
        """`totals` and `factors` are by class; each row's weight is multiplied by its factor."""
        self.n, self.width, self.dtype, self.sparse, self.entries_per_row = layout
        self.class_totals = totals if factors is None else totals * factors
        self.checksum, self.meter = first_pass.checksums.total, Meter()
        self.meter.passes, self.device = 1, first_pass.device
        self._chunks, self._first_pass, self._layout = chunks, first_pass, layout
        self._keys, self._factors, self._keeps_order = keys, factors, True

    def sum(self, function: BlockFunction, *args: Any, cost: Cost) -> tuple[Array, ...]:
        cost = cost._replace(keep_on_device=False)
        with closing(self._pass(lambda rows: rows.sum(function, *args, cost=cost), cost)) as sums:
            return tuple(add_up(sums))

    def unweighted_sample(self, size: int) -> Sample:
        """About so many of the rows that the first pass kept, with the chunks' own weights."""
        return self._first_pass.reservoir.sample(size, self._layout.conform)

    def pilot(self, size: int, rng: np.random.Generator) -> Sample:
        sample = self.unweighted_sample(size)
        y, binary = sample.block.y, len(self.class_totals) == 2
        block = sample.block._replace(y=y == 1 if binary and y.dtype.kind != "f" else y)
        return sent(sample._replace(block=weighed(block, self._factors)), self.device)

    def draw(
        self,
        sizes: Sequence[int],
        rng: np.random.Generator,
        score: BlockFunction,
        *args: Any,
        cost: Cost,
    ) -> Sample:
        sampler, held, finite = PrioritySampler(sizes, rng), 0, True
        parts: list[tuple[Block, np.ndarray, np.ndarray]] = []  # rows, scores and uniforms

        def survivors() -> tuple[Block, np.ndarray, np.ndarray]:
            """The rows held so far that still win, now that the sampler's thresholds have risen."""
            blocks, *rest = zip(*parts, strict=True)
            scores, uniforms = (np.concatenate(each, axis=-1) for each in rest)
            drawn, ends = sampler.drawn(scores, uniforms), np.cumsum([len(b.y) for b in blocks])
            kept = (
                block.select(drawn[slice(*np.searchsorted(drawn, span))] - span[0])
                for block, span in zip(blocks, np.c_[np.r_[0, ends[:-1]], ends], strict=True)
            )
            return join(list(kept)), scores[:, drawn], uniforms[drawn]

        with closing(self._pass(lambda r: (r, r.map(score, *args, cost=cost)), cost)) as scored:
            for rows, scores in scored:
                if not np.isfinite(scores.max()):
                    finite, scores = False, sampler.bounded(scores)
                uniforms = sampler.uniforms(rows.n)
                drawn = sampler.drawn(scores, uniforms)
                taken = self._layout.conform(rows.take(drawn))
                parts.append((taken, scores[:, drawn], uniforms[drawn]))
                if (held := held + len(drawn)) > _SLACK * sum(sizes):
                    parts[:] = [survivors()]
                    held = len(parts[0][2])
        if not finite:
            self.require_finite()
        block, scores, _ = survivors()
        return sent(Sample(block, sampler.chances(scores), scores), self.device)

    def shuffled(self, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Block, Array]]:
        return shuffled_stream(self.pieces(rng), self._layout, batch_size, rng)

    def pieces(self, rng: np.random.Generator | None) -> Iterator[Block]:
        """One pass, in blocks on the host; each is valid until the next is asked for."""
        return self._pass(lambda rows: self._layout.conform(rows.on_host()), Cost(), rng)

    def in_order(self) -> Iterator[Block]:
        yield from self.pieces(None)
        self.reordered = not self._keeps_order

    def require_finite(self) -> None:
        self.meter.passes += 1
        for number, block in enumerate(self._chunks.blocks(None)):
            if len(block.y):
                with self._chunks.blaming(number):
                    where_it_lies(block, len(self._keys)).require_finite()

    def _labelled(self, chunk: Block) -> Block:
        """With the labels and weights that block functions are to see."""
        return weighed(chunk, self._factors)

    def _pass(
        self,
        work: Callable[[ResidentRows], Any],
        cost: Cost,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """`work` of each part of each chunk, in order."""
        place, classes = self._first_pass.placed, len(self.class_totals)
        return self._read(lambda raw: work(place(self._labelled(raw), classes)), cost, rng)

    def _read(
        self, work: Callable[[Block], Any], cost: Cost, rng: np.random.Generator | None
    ) -> Any:
        """`_pass`, on the parts as they come. Raises at the end if the rows changed."""
        self.meter.passes += 1
        first_pass, fixed = self._first_pass, self._chunks.fixed
        check = ChecksumCheck(
            first_pass.checksums, self.meter.passes if self._keeps_order else None
        )

        def task(raw: Block, trusted: bool) -> tuple[int, int | None, Any]:
            # The checksum goes first: it brings the rows into cache, at the pace of the memory.
            found = None if trusted else chunk_checksum(raw, self._keys)
            return len(raw.y), found, work(raw)

        def tasks(number: int, block: Block) -> tuple[list[prefetch.Task], int]:
            rows = len(block.y)
            trusted = fixed or check.trusts(number, rows, rows * self.entries_per_row)
            parts = first_pass.parts(block, cost)
            return [partial(task, part, trusted) for part in parts], first_pass.depth(block)

        with closing(prefetch.overlapped(map(tasks, count(), self._chunks.blocks(rng)))) as chunks:
            for results in chunks:
                rows, checksums = 0, []
                for length, found, result in results:
                    rows += length
                    checksums.append(found)
                    yield result
                if not fixed:
                    check.record(rows, None if None in checksums else sum(checksums))
                if check.rows > self.n:
                    break
        self._keeps_order &= check.in_step
        if not (fixed or check.balances):
            if check.thorough or check.rows != self.n:
                raise check.complaint()
            self._keeps_order = False  # rows may merely have moved out of a chunk that was trusted
            deque(self._read(lambda _: None, Cost(), None), maxlen=0)

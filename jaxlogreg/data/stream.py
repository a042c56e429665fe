"""Rows that come in chunks, from the start again for each pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import Any, Protocol

import numpy as np

from jaxlogreg.data import overlap
from jaxlogreg.data.checksum import Ledger, block_checksum, checksum
from jaxlogreg.data.device import on_accelerator
from jaxlogreg.data.host import add_up
from jaxlogreg.data.layout import Layout, weighed
from jaxlogreg.data.meter import Meter
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import BlockFunction, Cost, Rows
from jaxlogreg.data.sampling import Lottery, Sample, join
from jaxlogreg.data.shuffling import shuffled_stream
from jaxlogreg.data.survey import Survey
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block


class Chunks(Protocol):
    fixed: bool  # whether these are slices of one array, which need no watching for changes

    def blocks(self, rng: np.random.Generator | None) -> Iterator[Block]:
        """One pass. With `rng`, in a random order if there is any choice."""

    def blaming(self, number: int) -> AbstractContextManager[None]:
        """A context in which errors name this chunk."""


class StreamRows(Rows):
    in_memory = False

    def __init__(
        self,
        chunks: Chunks,
        survey: Survey,
        layout: Layout,
        *,
        keys: Array,
        totals: Array,
        factors: Array,
    ) -> None:
        """`totals` and `factors` are by class; each row's weight is multiplied by its factor."""
        self.n, self.width, self.dtype, self.sparse, self.entries_per_row = layout
        self.class_totals = totals if factors is None else totals * factors
        self.checksum, self.meter = survey.ledger.total, Meter()
        self.meter.passes = 1
        self._chunks, self._survey, self._layout = chunks, survey, layout
        self._keys, self._factors = keys, factors

    def sum(self, function: BlockFunction, *args: Any, cost: Cost) -> tuple[Array, ...]:
        with closing(self._pass(lambda rows: rows.sum(function, *args, cost=cost), cost)) as sums:
            return tuple(add_up(sums))

    def pilot(self, size: int, rng: np.random.Generator) -> Sample:
        sample = self._survey.reservoir.sample(size, self._layout.conform)
        block = sample.block._replace(y=sample.block.y == 1) if self._binary else sample.block
        return sample._replace(block=weighed(block, self._factors))

    def draw(
        self,
        sizes: Sequence[int],
        rng: np.random.Generator,
        score: BlockFunction,
        *args: Any,
        cost: Cost,
    ) -> Sample:
        lottery, held, finite = Lottery(sizes, rng), 0, True
        parts: list[tuple[Block, Array, Array]] = []  # rows, their scores, and their tickets

        def survivors() -> tuple[Block, Array, Array]:
            blocks, *rest = zip(*parts, strict=True)
            scores, tickets = (np.concatenate(each, axis=-1) for each in rest)
            winners, ends = lottery.winners(scores, tickets), np.cumsum([len(b.y) for b in blocks])
            kept = (
                block.select(winners[slice(*np.searchsorted(winners, span))] - span[0])
                for block, span in zip(blocks, np.c_[np.r_[0, ends[:-1]], ends], strict=True)
            )
            return join(list(kept)), scores[:, winners], tickets[winners]

        with closing(self._pass(lambda r: (r, r.map(score, *args, cost=cost)), cost)) as scored:
            for rows, scores in scored:
                if not np.isfinite(scores.max()):
                    finite, scores = False, np.nan_to_num(scores, nan=1e30, posinf=1e30)
                tickets = lottery.tickets(rows.n)
                winners = lottery.winners(scores, tickets)
                taken = self._layout.conform(rows.take(winners))
                parts.append((taken, scores[:, winners], tickets[winners]))
                if (held := held + len(winners)) > 1.5 * sum(sizes):
                    parts[:] = [survivors()]
                    held = len(parts[0][2])
        if not finite:
            self.require_finite()
        block, scores, _ = survivors()
        return Sample(block, lottery.chances(scores), scores)

    def shuffled(self, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Block, Array]]:
        return shuffled_stream(self.pieces(rng), self._layout, batch_size, rng)

    def pieces(self, rng: np.random.Generator) -> Iterator[Block]:
        """One pass, in blocks on the host; each is valid until the next is asked for."""
        return self._pass(lambda rows: self._layout.conform(rows.on_host()), Cost(), rng)

    def require_finite(self) -> None:
        self.meter.passes += 1
        for number, block in enumerate(self._chunks.blocks(None)):
            if len(block.y):
                with self._chunks.blaming(number):
                    self._survey.where_it_lies(block, len(self._keys)).require_finite()

    @property
    def _binary(self) -> bool:
        return len(self._keys) == 2

    def _pass(
        self,
        work: Callable[[ResidentRows], Any],
        cost: Cost,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """`work` of each part of each chunk, in order. Raises at the end if the rows changed."""
        self.meter.passes += 1
        survey, ledger, classes = self._survey, Ledger(), len(self._keys)

        def task(raw: Block) -> tuple[int, int, Any]:
            # The checksum goes first: it brings the rows into cache, at the pace of the memory.
            if self._chunks.fixed:
                found = 0
            elif on_accelerator(raw.X):
                found = checksum(survey.where_it_lies(raw, classes), self._keys)
            else:
                found = int(block_checksum(raw, self._keys)[0])
            return len(raw.y), found, work(survey.placed(weighed(raw, self._factors), classes))

        def tasks(block: Block) -> tuple[list[overlap.Task], int]:
            parts = survey.parts(block, classes, cost)
            most = 0 if survey.reuses_buffers else overlap.depth(block)
            return [partial(task, part) for part in parts], most

        with closing(overlap.overlapped(map(tasks, self._chunks.blocks(rng)))) as chunks:
            for results in chunks:
                rows = total = 0
                for count, found, result in results:
                    rows, total = rows + count, total + found
                    yield result
                ledger.add(rows, total)
                if ledger.rows > self.n:
                    break
        if not self._chunks.fixed:
            ledger.require_same(survey.ledger)

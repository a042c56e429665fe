"""The labels and weights of many fits: columns of an array or a frame, or of a stream's chunks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from jaxlogreg.data.targets import Target, TargetRows
from jaxlogreg.inputs.checks import as_array, per_row, read_numbers, require_same_index
from jaxlogreg.inputs.chunks import Batches, known_indices
from jaxlogreg.inputs.class_order import declared_orders, mention_order
from jaxlogreg.inputs.dataset_info import DatasetInfo
from jaxlogreg.inputs.frames import as_frame
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.inputs.streaming import survey_stream
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block
from jaxlogreg.quoting import listed
from jaxlogreg.tables.numbers import MissingNumbers

_SAMPLES = 8  # sizes of sample that are kept, so that fits share one copy of their X


class _Columns:
    """An array or a frame, a column at a time, so that it is never converted as a whole."""

    def __init__(self, name: str, values: Any) -> None:
        self._frame = as_frame(values)
        if self._frame is not None:
            self.names = self._frame.names
            return
        if issparse(values):
            values = values.tocsc() if values.ndim == 2 else values.toarray()
        elif (values is not None and not hasattr(values, "dtype")) or np.ndim(values) > 1:
            values = as_array(name, values)
        if values is not None and np.ndim(values) not in (1, 2):
            raise ValueError(
                f"{name} must have a row for each row of X and a column for each fit, not the "
                f"shape {np.shape(values)}."
            )
        self._values = values
        self.names = tuple(range(values.shape[1] if np.ndim(values) == 2 else 1))

    def __getitem__(self, j: int) -> Any:
        j %= len(self.names)
        if self._frame is not None:
            return self._frame.column(j).to_native()
        if issparse(self._values):
            return self._values[:, [j]].toarray().ravel()
        if np.ndim(self._values) < 2:
            return self._values
        return np.ascontiguousarray(self._values[:, j])


class Targets:
    """Each fit's labels and weights."""

    def __init__(self, Y: Any, weights: Any = None) -> None:
        if Y is None:
            raise ValueError("Y is missing. Give a column of labels for each fit.")
        self.labels, self.weights = _Columns("Y", Y), _Columns("sample_weight", weights)
        counts = len(self.labels.names), len(self.weights.names)
        if not min(counts) or len(set(counts) - {1}) > 1:
            raise ValueError(
                f"Y has {counts[0]} columns and sample_weight has {counts[1]}. Each needs one for "
                "every fit, or a single one for all."
            )
        self.count = max(counts)
        self.names = (self.labels if counts[0] == self.count else self.weights).names
        self.all_names = (*self.labels.names, *(self.weights.names if counts[1] > 1 else ()))

    @classmethod
    def of_chunk(cls, chunk: Any) -> Self:
        if not (isinstance(chunk, tuple | list) and 2 <= len(chunk) <= 4):
            raise ValueError(
                "batches() must give chunks (X, Y[, weights[, offset]]), and gave "
                f"{'none' if chunk is None else f'a {type(chunk).__name__} that is not one'}."
            )
        require_same_index(**dict(zip(("X", "Y", "sample_weight", "offset"), chunk, strict=False)))
        return cls(*chunk[1:3])

    @contextmanager
    def blaming(self, j: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"In the fit of column {self.names[j]!r}: {error}") from None


class TargetBatches(Batches):
    """Some fits' share of a stream of (X, Y[, weights[, offset]]), in the form of `TargetRows`.

    A label's code is its place in the order in which the classes turned up, which no later chunk
    changes.
    """

    def __init__(
        self,
        batches: Callable[[], Iterable[Any]],
        first: Targets,
        chosen: range,
        missing_numbers: MissingNumbers,
    ) -> None:
        super().__init__(batches, missing_numbers)
        self._first, self._chosen = first, chosen
        self._weighted_by = chosen if len(first.weights.names) > 1 else chosen[:1]
        self._codes: dict[int, dict[Any, int]] = {j: {} for j in chosen}
        self._declared: dict[int, dict[tuple[Any, ...], np.ndarray]] = {j: {} for j in chosen}
        self._infos: dict[int, DatasetInfo] = {}

    def problems(self, class_weight: Any, devices: Any) -> Iterator[Problem]:
        """One for each fit, from a first pass that they all share."""
        surveyed = survey_stream(self, devices)
        if surveyed.info is None:
            raise ValueError("batches() gave no rows. It must return a fresh iterator each time.")
        stream, count = surveyed.rows(surveyed.info.classes, None), len(self._chosen)
        stream.meter.passes += self.encoder is not None  # the one that found the levels
        sample = lru_cache(_SAMPLES)(stream.unweighted_sample)
        for place, j in enumerate(self._chosen):
            with self._first.blaming(j):
                self._infos[j].check()
                info = self._infos[j].arranged(self._declared[j].values())
                factors = info.factors(class_weight)
            mention_order(info.classes)
            weights = count + place % len(self._weighted_by) if info.form.weighted else None
            target = Target(place, weights, np.argsort(self._coded(j, info.classes)), factors)
            rows = TargetRows(stream, target, info.totals, sample)
            problem = info.problem(rows, self.names, class_weight)
            yield problem._replace(encoding=self.encoder.encoding if self.encoder else None)

    def chunks(self, rng: np.random.Generator | None = None) -> Iterator[Any]:
        """With row numbers for y, which tell the rows that were kept; and 1 for any weight."""
        for number, chunk in enumerate(super().chunks(rng)):
            with self.blaming(number):
                self._latest = targets = Targets.of_chunk(chunk)
                if (names := targets.all_names) != self._first.all_names:
                    raise ValueError(
                        f"Y and the weights have the columns {listed(names)}, but the first chunk "
                        f"has {listed(self._first.all_names)}."
                    )
                self._n, self._weights = len(targets.labels[0]), list[Any]()
                for j in self._weighted_by if targets.weights[0] is not None else ():
                    with targets.blaming(j):
                        weight = targets.weights[j]
                        self._weights += [
                            read_numbers("sample_weight", weight, (self._n,), least=0)
                        ]
            used = np.any(self._weights, 0) if self._weights else None
            yield chunk[0], np.arange(self._n), used, *chunk[3:]

    def first_blocks(self) -> Iterator[tuple[Block, DatasetInfo | None]]:
        """The sample is shared, so a row's priority is the sum of those that the fits give it."""
        infos, whole = self._infos, None
        infos.clear()
        for number, block in enumerate(self.read()):
            if not len(block.y):
                yield block, whole
                continue
            priorities, table = np.zeros(len(block.y)), self._table(block)
            with self.blaming(number):
                for place, j in enumerate(self._chosen):
                    with self._first.blaming(j):
                        part, y = DatasetInfo.of(own := self._own(block, j))
                        infos[j] = info = infos[j].followed_by(part) if j in infos else part
                    for order in declared_orders(self._latest.labels[j]):
                        self._declared[j][tuple(order.tolist())] = order
                    if len(part.classes):
                        y = part.renumbered(y, info.classes)
                        priorities += info.priorities(y, own.weight)
                        table[:, place] = self._row_codes(j, y, own.weight)
            classes = np.arange(max(2, *(len(each.classes) for each in infos.values())))
            whole = info._replace(classes=classes, totals=np.ones(len(classes)))
            yield block._replace(y=table, chance=priorities), whole

    def _encoded(self, block: Block) -> Array:
        table = self._table(block)
        for place, j in enumerate(self._chosen):
            with self._first.blaming(j):
                y = known_indices(own := self._own(block, j), self._infos[j].classes)
            table[:, place] = self._row_codes(j, y, own.weight)
        return table

    def _table(self, block: Block) -> Array:
        """The latest chunk's y, with its weights filled in."""
        count, dtype = len(self._chosen), np.float64 if self._weights else np.float32
        table = np.zeros((len(block.y), count + len(self._weights)), dtype, order="F")
        for place, weight in enumerate(self._weights, count):
            table[:, place] = weight[self._kept(block)]
        return table

    def _own(self, block: Block, j: int) -> Block:
        """The latest chunk, with one fit's labels and weights."""
        kept, weights = self._kept(block), self._weights
        weight = weights[(j - self._chosen[0]) % len(weights)][kept] if weights else None
        return block._replace(
            y=per_row("y", self._latest.labels[j], (self._n,))[kept], weight=weight
        )

    def _kept(self, block: Block) -> Any:
        return slice(None) if len(block.y) == self._n else block.y

    def _coded(self, j: int, classes: np.ndarray) -> np.ndarray:
        codes = self._codes[j]
        return np.array([codes.setdefault(label, len(codes)) for label in classes.tolist()])

    def _row_codes(self, j: int, y: np.ndarray, weight: Array | None) -> Array:
        """From indices in the sorted classes; 0 for a row without weight, whatever its label."""
        codes = self._coded(j, self._infos[j].classes).take(y)
        return codes if weight is None else codes * (weight > 0)

"""The user's `batches`, read and checked a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import jax
import numpy as np

from jaxlogreg.data.compiled import on_accelerator
from jaxlogreg.inputs import labels
from jaxlogreg.inputs.checks import as_array, per_row, read_numbers, require_same_index
from jaxlogreg.inputs.class_order import declared_orders
from jaxlogreg.inputs.columns import ColumnScan, needs_encoding
from jaxlogreg.inputs.dataset_info import DatasetInfo, Form
from jaxlogreg.inputs.encoder import Encoder
from jaxlogreg.inputs.features import naming, read_features
from jaxlogreg.inputs.fractions import read_probabilities
from jaxlogreg.inputs.frames import Names, as_frame
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block
from jaxlogreg.quoting import listed
from jaxlogreg.tables.numbers import MissingNumbers


class Batches:
    """A function that returns a fresh iterator of (X, y[, weight[, offset]]).

    With `missing_numbers`, frames are encoded where they need it. With `probabilities`, y holds
    those, and is never encoded.
    """

    fixed = False
    classes: np.ndarray  # set once the first pass has found them

    def __init__(
        self,
        batches: Callable[[], Iterable[Any]],
        missing_numbers: MissingNumbers | None = None,
        *,
        probabilities: bool = False,
    ) -> None:
        self._probabilities = probabilities
        self.names: Names = None
        self.encoder: Encoder | None = None
        self._missing_numbers = missing_numbers
        self._batches = batches
        self._orders: dict[tuple[Any, ...], np.ndarray] = {}
        self._form: Form | None = None

    @property
    def orders(self) -> list[np.ndarray]:
        """Each distinct order of classes that the chunks' labels have declared so far."""
        return list(self._orders.values())

    def read(self, rng: np.random.Generator | None = None) -> Iterator[Block]:
        """One pass, with the user's own labels."""
        chunks = enumerate(self.chunks(rng))
        for number, chunk in chunks:
            if self._find_encoder(number, chunk, chunks):
                yield from self.read(rng)
                return
            with self.blaming(number):
                block = self._checked(chunk)
            yield block

    def first_blocks(self) -> Iterator[tuple[Block, DatasetInfo | None]]:
        """The first pass: what is known after each chunk, and its labels in the classes so far."""
        info: DatasetInfo | None = None
        for number, block in enumerate(self.read()):
            if not len(block.y):
                yield block, info
                continue
            with self.blaming(number):
                part, y = DatasetInfo.of(block, probabilities=self._probabilities)
                info = info.followed_by(part) if info else part
            priorities = info.priorities(y, block.weight) if self._probabilities else None
            yield block._replace(y=part.renumbered(y, info.classes), chance=priorities), info

    def blocks(self, rng: np.random.Generator | None) -> Iterator[Block]:
        """A later pass, with class indices for labels."""
        for number, block in enumerate(self.read(rng)):
            with self.blaming(number):
                y = self._encoded(block) if len(block.y) else block.y
            yield block._replace(y=y)

    def _encoded(self, block: Block) -> Array:
        if self._probabilities:
            return block.y
        return (
            labels.encode(block.y, self.classes)
            if self.fixed
            else known_indices(block, self.classes)
        )

    @contextmanager
    def blaming(self, number: int) -> Iterator[None]:
        try:
            with naming(self.names):
                yield
        except ValueError as error:
            raise ValueError(f"{self._place(number)}: {error}") from None

    def _place(self, number: int) -> str:
        return f"In chunk {number} (chunks count from 0)"

    def chunks(self, rng: np.random.Generator | None = None) -> Iterable[Any]:
        """One pass, as the user gives it."""
        chunks = self._batches()
        if not (isinstance(chunks, Iterable) or hasattr(chunks, "__getitem__")):
            raise ValueError(
                f"batches() must return an iterator of chunks, not {type(chunks).__name__}."
            )
        return chunks

    def _note_orders(self, y: Any) -> None:
        self._orders |= {tuple(order.tolist()): order for order in declared_orders(y)}

    def _find_encoder(self, number: int, chunk: Any, rest: Iterator[tuple[int, Any]]) -> bool:
        """If the first rows need one. That takes the whole pass, as any chunk may add a level."""
        if self._missing_numbers is None or self._form or self.encoder:
            return False
        with self.blaming(number):
            first = needs_encoding(_parts(chunk)[0], self._missing_numbers)
            if first is None or not len(first):
                return False
            scan = ColumnScan(first, self._missing_numbers)
        for number, chunk in chain([(number, chunk)], rest):  # noqa: B020
            with self.blaming(number):
                if (frame := as_frame(_parts(chunk)[0])) is None:
                    raise ValueError("X must be a frame, as it is in the first chunk.")
                scan.add(frame, *chunk[2:3])
        self.encoder = scan.encoder()
        self.names = self.encoder.terms
        return True

    def _checked(self, chunk: Any) -> Block:
        parts, frame = _parts(chunk), as_frame(chunk[0])
        if frame is not None and not len(frame):  # its columns may be of any type
            parts = (np.zeros((0, len(self.names or frame.names))), *parts[1:])
        elif self.encoder:
            parts, _ = self.encoder.rows(*parts, drop=self._missing_numbers == "drop")
        elif self._form and frame is not None:  # matching by name would drop extra columns
            self._form.require_width(len(frame.names), "the first chunk")
        block, names = read_block(*parts, wanted=self.names, probabilities=self._probabilities)
        if len(block.y):
            self._note_orders(chunk[1])
            if self._form is None:
                self._form, self.names = Form.of(block), self.names or names
            self._form.require_same(Form.of(block), "the first chunk")
        X = block.X
        in_place = isinstance(X, jax.Array) and not on_accelerator(X)
        return block._replace(X=np.asarray(X)) if in_place else block


def _parts(chunk: Any) -> tuple[Any, ...]:
    if not (isinstance(chunk, tuple | list) and 2 <= len(chunk) <= 4):
        size = f" of length {len(chunk)}" if isinstance(chunk, tuple | list) else ""
        raise ValueError(
            "a chunk must be a tuple (X, y), (X, y, weight) or (X, y, weight, offset), not a "
            f"{type(chunk).__name__}{size}."
        )
    return tuple(chunk)


def read_block(
    X: Any,
    y: Any,
    weight: Any = None,
    offset: Any = None,
    *,
    wanted: Names = None,
    probabilities: bool = False,
) -> tuple[Block, Names]:
    """Some of a data set's rows, which may be none, or lack a class."""
    require_same_index(X=X, y=y, sample_weight=weight, offset=offset)
    X, names = read_features(X, wanted)
    n = X.shape[0]
    offset = None if offset is None else as_array("offset", offset, np.float64)
    logits = () if offset is None or offset.shape[1:] == (1,) else offset.shape[1:2]
    return Block(
        X,
        # A copy, as encoded labels are, since a stream may refill its buffers.
        read_probabilities(y, n).copy() if probabilities else per_row("y", y, (n,)),
        read_numbers("sample_weight", weight, (n,), least=0),
        read_numbers("offset", offset, (n, *logits)),
    ), names


def known_indices(block: Block, classes: np.ndarray) -> np.ndarray:
    """Each label's index among the classes of the first pass."""
    y, encoded = np.asarray(block.y), labels.encode(block.y, classes)
    known = encoded | (y == classes[0]) if len(classes) == 2 else classes[encoded] == y
    if not known.all() and (new := ~known & (block.weight is None or block.weight > 0)).any():
        raise ValueError(
            f"y holds {listed(y[new][:1])}, which it did not on the first pass. The stream changed "
            "between passes; batches() must give the same rows each time, in any order."
        )
    return encoded

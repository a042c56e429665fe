"""What the layers above may ask of a data set."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg import cuda
from jaxlogreg.data.compiled import free_bytes
from jaxlogreg.data.meter import Meter
from jaxlogreg.data.sampling import Sample
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block

BlockFunction = Callable[..., Any]

LARGEST = 1e140  # squares of entries, and of their inverses, must stay well within float64
_SPARE_BYTES, _DEVICE_BYTES = 2**28, 2**33


class Cost(NamedTuple):
    """What a block function needs, so that blocks can be sized for it."""

    values_per_row: int = 1  # logits, or the like, held for each row
    least_rows: int = 1  # fewer, and adding up the blocks' results outweighs making them
    keep_on_device: bool = (
        False  # whether the caller can take the result on the device that made it
    )
    in_place: bool = False  # whether a GPU reads dense rows as `InPlace`, with no copy of a block
    # Given all of an accelerator's dense rows, it starts the same sums, or declines with None.
    kernel: BlockFunction | None = None


class NotFiniteError(ValueError):
    """X holds a NaN, an infinity, or a value too large to square."""

    def __init__(self, row: int, column: Any, value: float) -> None:
        remedy = (
            f"rescale it to lie within {LARGEST:.0e}"
            if np.isfinite(value)
            else "fill in the values"
        )
        super().__init__(
            f"X holds {value} in row {row}, column {column!r} (rows count from 0). "
            f"Drop such rows, or {remedy}."
        )
        self.row, self.column, self.value = row, column, value

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), (self.row, self.column, self.value)


class Rows(ABC):
    """A data set, whose labels are class indices."""

    n: int
    width: int
    dtype: np.dtype  # of X as it is stored
    sparse: bool
    entries_per_row: float  # that are stored
    in_memory: bool  # the host's, so that a sample may be all rows at no cost
    class_totals: np.ndarray  # the summed weight of each class
    meter: Meter
    device: Any = None  # the JAX device on which passes run, or the first of them
    in_place = False  # whether a sample of all rows is these very rows, and no copy
    _checked = False
    accelerated = False  # whether that is an accelerator, and holds the rows

    @abstractmethod
    def sum(self, function: BlockFunction, *args: Any, cost: Cost) -> tuple[Array, ...]:
        """`function(block, *args)`, a tuple of arrays, summed over all blocks in float64.

        The function must work on NumPy and on JAX arrays.
        """

    @abstractmethod
    def pilot(self, size: int, rng: Any) -> Sample:
        """About `size` rows, chosen without a pass, among which every class has its say."""

    @abstractmethod
    def draw(
        self,
        sizes: Sequence[int],
        rng: np.random.Generator,
        score: BlockFunction,
        *args: Any,
        cost: Cost,
    ) -> Sample:
        """Rows drawn in one pass, by a `PrioritySampler` over the scores `score(block, *args)`."""

    @abstractmethod
    def shuffled(self, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Block, Array]]:
        """One epoch: blocks of one shape, each with the order in which to visit its rows.

        Every order but the last holds a whole number of batches.
        """

    @abstractmethod
    def require_finite(self) -> None:
        """Raise `NotFiniteError` for the first such entry. It costs a pass."""

    def require_finite_once(self) -> None:
        if not self._checked:
            self.require_finite()
            self._checked = True

    @property
    def spare_bytes(self) -> float:
        """What a solver may use beside X."""
        if self.accelerated:
            return min(_DEVICE_BYTES, free_bytes(self.device) / 5)
        stored = self.n * self.entries_per_row * (self.dtype.itemsize + 4 * self.sparse)
        return _SPARE_BYTES + self.in_memory * stored / 3

    @property
    def gains_by_float32(self) -> bool:
        """Whether products of float64 rows are made much sooner in float32."""
        return cuda.has_slow_float64(self.device) if self.accelerated else not self.sparse

    def with_columns(self, columns: Array) -> "Rows | None":
        """A copy of some columns, on the same meter, if there is room for one."""
        return None

    def interleaved[Result](self, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        """The results of jobs of several fits on this X. Where reads are dear, they share them."""
        return [job() for job in jobs]

    def host_view(self) -> "Rows":
        """The same rows, where occasional work on them is cheapest."""
        return self


def arithmetic_for(storage: np.dtype) -> np.dtype:
    """float32 if it holds every stored value exactly, else float64."""
    return np.dtype(np.float32 if storage.itemsize < 4 or storage == np.float32 else np.float64)


def rounding_of(storage: np.dtype) -> float:
    """The relative error that stored values may carry from the arithmetic that made them."""
    return float(np.finfo(np.float32 if storage == np.float32 else np.float64).eps)

"""Sparse rows for compiled code, where every array has a shape that is known in advance."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

_SHORT = 4_096  # rows; a scatter adds naively, so over more a sum in float32 would lose digits
# On a GPU the terms of a common column queue for its sum. So there are several sums for each
# column, as long as those are far fewer than the terms.
_MOST_QUEUES, _TERMS_PER_SUM = 256, 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Entries:
    """A block of rows as a list of entries, row after row.

    Padding lies beyond the last row and the last column, where a scatter drops it.
    """

    values: jax.Array
    rows: jax.Array
    columns: jax.Array
    shape: tuple[int, int] = field(metadata={"static": True})

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def project(self, coef: jax.Array | np.ndarray) -> jax.Array:
        terms = coef[..., self.columns] * self.values
        logits = jnp.zeros((*terms.shape[:-1], self.shape[0]), terms.dtype)
        return logits.at[..., self.rows].add(terms)

    def back_project(self, values: jax.Array | np.ndarray) -> jax.Array:
        terms, (n, width) = values[..., self.rows] * self.values, self.shape
        if n <= _SHORT:
            sums = jnp.zeros((*terms.shape[:-1], width), terms.dtype)
            return sums.at[..., self.columns].add(terms)
        queues = int(np.clip(len(self.rows) // (_TERMS_PER_SUM * width), 1, _MOST_QUEUES))
        sums = jnp.zeros((*terms.shape[:-1], queues, width), float)
        sums = sums.at[..., self.rows % queues, self.columns].add(terms.astype(float))
        return sums.sum(-2).astype(terms.dtype)

    def take_columns(self, columns: jax.Array | np.ndarray) -> Self:
        """The other entries become padding."""
        table = jnp.full(self.shape[1] + 1, len(columns)).at[columns].set(jnp.arange(len(columns)))
        places = table[self.columns]
        values = jnp.where(places < len(columns), self.values, jnp.zeros((), self.dtype))
        return replace(self, values=values, columns=places, shape=(self.shape[0], len(columns)))

    def toarray(self, columns: Any = None) -> Any:
        """As a dense matrix, of all columns or of some."""
        if columns is not None:
            return self.take_columns(columns).toarray()
        return jnp.zeros(self.shape, self.dtype).at[self.rows, self.columns].add(self.values)

    def tocsr(self) -> "Csr":
        starts = jnp.searchsorted(self.rows, jnp.arange(self.shape[0] + 1, dtype=self.rows.dtype))
        return Csr(self.values, self.columns, starts, self.shape, len(self.values))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Csr:
    """A whole matrix. Indexing by rows gives `Entries`, `capacity` of them at most.

    The row -1 has no entries.
    """

    values: jax.Array
    columns: jax.Array
    starts: jax.Array
    shape: tuple[int, int] = field(metadata={"static": True})
    capacity: int = field(metadata={"static": True})

    @classmethod
    def of(cls, matrix: Any, *, padded: bool = False) -> Self:
        """`padded` lets matrices of like size share compiled code, at the cost of a copy."""
        values, columns = matrix.data, matrix.indices
        if padded or not matrix.nnz:
            room = 0, _room_for(len(values)) - len(values)
            values, columns = np.pad(values, room), np.pad(columns, room)
        return cls(values, columns, matrix.indptr, matrix.shape, len(values))

    def __getitem__(self, rows: Any) -> Entries:
        rows = jnp.arange(self.shape[0])[rows] if isinstance(rows, slice) else rows
        index = np.int32 if max(self.capacity, len(self.values), len(rows)) < 2**31 else np.int64
        starts = self.starts[rows].astype(index)
        lengths = jnp.where(rows < 0, 0, self.starts[rows + 1].astype(index) - starts)
        ends, slots = jnp.cumsum(lengths, dtype=index), jnp.arange(self.capacity, dtype=index)
        owners = jnp.cumsum(jnp.zeros_like(slots).at[ends].add(1), dtype=index)
        sources, real = slots + (starts + lengths - ends)[owners], slots < ends[-1]
        values = jnp.where(real, self.values[sources], jnp.zeros((), self.dtype))
        columns = jnp.where(real, self.columns[sources], self.shape[1])
        return Entries(values, owners, columns, (len(rows), self.shape[1]))

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def indptr(self) -> np.ndarray:
        """`starts` on the host."""
        return np.asarray(self.starts)

    @property
    def nnz(self) -> int:
        return int(self.indptr[-1])

    def holding(self, entries: int) -> Self:
        return replace(self, capacity=_room_for(entries))

    def on_host(self) -> csr_array:
        values, columns = (np.asarray(part)[: self.nnz] for part in (self.values, self.columns))
        return csr_array((values, columns, self.indptr), shape=self.shape, copy=True)


def _room_for(entries: int) -> int:
    """Few capacities occur, so little is compiled."""
    step = 1 << max(int(entries).bit_length() - 2, 3)
    return (int(entries) // step + 1) * step

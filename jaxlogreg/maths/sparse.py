"""Sparse rows for compiled code, where every array has a shape that is known in advance."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Entries:
    """A block of rows as a list of entries, padded with zeros."""

    values: Any
    rows: Any
    columns: Any
    shape: tuple[int, int] = field(metadata={"static": True})

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    def project(self, coef: Any) -> Any:
        return _scatter(coef[..., self.columns] * self.values, self.rows, self.shape[0])

    def back_project(self, values: Any) -> Any:
        return _scatter(values[..., self.rows] * self.values, self.columns, self.shape[1])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Csr:
    """A whole matrix. Indexing by rows gives `Entries`, `capacity` of them at most."""

    values: Any
    columns: Any
    starts: Any
    shape: tuple[int, int] = field(metadata={"static": True})
    capacity: int = field(metadata={"static": True})

    def __getitem__(self, rows: Any) -> Entries:
        rows = jnp.arange(self.shape[0])[rows] if isinstance(rows, slice) else rows
        starts = self.starts[rows]
        lengths = jnp.where(rows < 0, 0, self.starts[rows + 1] - starts)
        ends, slots = jnp.cumsum(lengths), jnp.arange(self.capacity)
        owners = jnp.repeat(jnp.arange(len(rows)), lengths, total_repeat_length=self.capacity)
        sources = jnp.where(slots < ends[-1], slots + (starts - ends + lengths)[owners], 0)
        values = jnp.where(slots < ends[-1], self.values[sources], 0)
        return Entries(values, owners, self.columns[sources], (len(rows), self.shape[1]))

    def holding(self, entries: int) -> Self:
        """With room for so many entries; few capacities occur, so little is compiled."""
        step = 1 << max(int(entries).bit_length() - 2, 3)
        return replace(self, capacity=(int(entries) // step + 1) * step)

    @classmethod
    def of(cls, matrix: Any) -> Self:
        values, columns = (
            (matrix.data, matrix.indices) if matrix.nnz else (np.zeros(1), np.zeros(1, int))
        )
        return cls(values, columns, matrix.indptr, matrix.shape, 0)


def _scatter(terms: Any, places: Any, size: int) -> Any:
    return jnp.zeros((*terms.shape[:-1], size), terms.dtype).at[..., places].add(terms)

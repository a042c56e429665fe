"""What parts of a data set must have in common before their rows can be put together."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from jaxlogreg.data.rows import arithmetic_for
from jaxlogreg.maths.arrays import Matrix, convert
from jaxlogreg.maths.sums import Block


class Layout(NamedTuple):
    """The size and storage of X, as `Rows` states them."""

    n: int
    width: int
    dtype: np.dtype
    sparse: bool
    entries_per_row: float

    @classmethod
    def of(cls, X: Matrix) -> "Layout":
        n, width = X.shape
        return cls(n, width, X.dtype, issparse(X), X.nnz / max(n, 1) if issparse(X) else width)

    @property
    def row_bytes(self) -> float:
        """With room for a label, a weight and an index."""
        return self.entries_per_row * (self.dtype.itemsize + 4 * self.sparse) + 16

    def followed_by(self, other: "Layout") -> "Layout":
        """Storage that holds both: sparse if either is, in a float if their dtypes differ."""
        n, dtype = self.n + other.n, self.dtype
        if other.dtype != dtype:
            dtype = np.result_type(arithmetic_for(dtype), arithmetic_for(other.dtype))
        entries = self.n * self.entries_per_row + other.n * other.entries_per_row
        return Layout(n, self.width, dtype, self.sparse or other.sparse, entries / n)

    def conform(self, block: Block) -> Block:
        """Rows on the host, in this storage."""
        X = convert(block.X, self.dtype)
        return block._replace(X=csr_array(X) if self.sparse and not issparse(X) else X)


def weighed(block: Block, factors: np.ndarray | None) -> Block:
    """The rows, with each one's weight multiplied by its class's factor; None changes nothing.

    Probabilities take no class weights, so their factors are all equal.
    """
    if factors is None:
        return block
    y = np.zeros(len(block.y), bool) if block.y.dtype.kind == "f" else block.y
    weight = factors[y.astype(np.intp)]
    return block._replace(weight=weight if block.weight is None else weight * block.weight)

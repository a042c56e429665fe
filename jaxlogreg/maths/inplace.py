"""Dense rows whose products a GPU makes by multiplying and summing, for a few logits per row.

cuBLAS takes only an array that lies in memory, so before a matrix product XLA writes out each block
of X: sliced, converted and shifted. All that is fused into a sum, which reads X where it lies.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

# Each class reads a tile again, from cache. With more, that is estimated to cost more than a copy.
MOST_LOGITS = 10
_TILE_ROWS = 256  # all classes take their turn at a tile while it is in cache
_BLOCK_VALUES = 2**26  # logits and tiles' sums that a block may hold


def rows_per_block(n: int, width: int, logits: int) -> int:
    """Few blocks, all large: XLA does copy one that it expects to stay in the L2 cache."""
    values = n * logits * (1 + width / _TILE_ROWS)
    return max(n // int(values // _BLOCK_VALUES + 1), 1)


@dataclass(frozen=True)
class InPlace:
    X: Any

    def project(self, coef: Any) -> Any:
        if coef.ndim == 1:
            logits = (self.X * coef[None]).sum(1)
        else:
            terms = _row_major(coef[None, :, None] * _in_tiles(self.X)[:, None])
            logits = _row_major(terms.sum(-1)).swapaxes(0, 1).reshape(len(coef), -1)
        # Or XLA would work out the logits of narrow rows again, from X, for each use of them.
        return jax.lax.optimization_barrier(logits)[..., : len(self.X)]

    def back_project(self, values: Any) -> Any:
        if values.ndim == 1:
            return (values[:, None] * self.X).sum(0)
        terms = (
            _row_major(_in_tiles(values.T).swapaxes(1, 2))[..., None] * _in_tiles(self.X)[:, None]
        )
        return _row_major(terms.sum(2)).sum(0, dtype=float).astype(values.dtype)


def _in_tiles(rows: Any) -> Any:
    """Shape (tiles, rows, columns); zeros fill the last tile."""
    padded = jnp.pad(rows, ((0, -len(rows) % _TILE_ROWS), (0, 0)))
    return padded.reshape(len(padded) // _TILE_ROWS, _TILE_ROWS, rows.shape[1])


def _row_major(values: Any) -> Any:
    """Left to choose this array's layout, XLA would transpose X to match."""
    try:
        from jax.experimental.layout import Layout, with_layout_constraint
    except ImportError:  # a later JAX may move these; the sums are right without them
        return values
    return with_layout_constraint(values, Layout(tuple(range(values.ndim))))

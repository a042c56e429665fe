"""Dense rows whose products a GPU makes by multiplying and summing, for a few logits per row.

cuBLAS takes only an array that lies in memory, so before a matrix product XLA writes out each block
of X: sliced, converted and shifted. All that is fused into a sum, which reads X where it lies.
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint

MOST_LOGITS = 16  # with more, a matrix product is faster in spite of its copy
_TILE_ROWS = 256  # all classes take their turn at a tile while it is in cache


@dataclass(frozen=True)
class InPlace:
    X: Any

    def project(self, coef: Any) -> Any:
        if coef.ndim == 1:
            return (self.X * coef[None]).sum(1)
        parts = [
            _row_major(_row_major(coef[None, :, None] * X[:, None]).sum(-1))
            for X in _in_tiles(self.X)
        ]
        return jnp.concatenate([part.swapaxes(0, 1).reshape(len(coef), -1) for part in parts], 1)

    def back_project(self, values: Any) -> Any:
        if values.ndim == 1:
            return (values[:, None] * self.X).sum(0)
        pairs = zip(_in_tiles(values.T), _in_tiles(self.X), strict=True)
        parts = [
            (_row_major(each.swapaxes(1, 2))[..., None] * X[:, None]).sum(2) for each, X in pairs
        ]
        return sum(part.sum(0, dtype=float) for part in parts)


def _in_tiles(rows: Any) -> list[Any]:
    """A stack of whole tiles, and a stack of one for any rows that are left."""
    whole = len(rows) - len(rows) % _TILE_ROWS
    stacks = rows[:whole].reshape(-1, _TILE_ROWS, rows.shape[1]), rows[None, whole:]
    return [stack for stack in stacks if stack.size]


def _row_major(values: Any) -> Any:
    """Left to choose this array's layout, XLA would transpose X to match."""
    return with_layout_constraint(values, Layout(tuple(range(values.ndim))))

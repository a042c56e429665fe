"""Compiled loops over the row blocks of JAX arrays.

Working by blocks keeps rows in cache between the two products of a gradient, converts X a block at
a time, and keeps float32 sums short: XLA adds up a long product naively.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sparse import Csr
from jaxlogreg.maths.sums import Block

# Entries per block. A CPU wants a block in its L2 cache; a GPU wants few, large kernels.
_CPU_ENTRIES = 2**17
_CPU_ROWS = 4_096  # a longer sum in float32 would lose digits
_ACCELERATOR_ENTRIES = 2**26


def rows_per_block(entries_per_row: int, least: int = 16, platform: str | None = None) -> int:
    """How many rows to take at once; a power of two, since a GPU pads other sizes by copying."""
    chosen = platform or jax.config.jax_default_device or jax.default_backend()
    if getattr(chosen, "platform", chosen) == "cpu":
        rows = min(_CPU_ENTRIES // max(entries_per_row, 1), _CPU_ROWS)
    else:
        rows = _ACCELERATOR_ENTRIES // max(entries_per_row, 8)
    return 1 << (max(rows, least).bit_length() - 1)


def sum_blocks(function: Callable[[Block], Any], data: Block, size: int) -> Any:
    """The sum of `function` over blocks of `size` rows, in the widest float that is enabled."""

    def widened(block: Block) -> Any:
        return jax.tree.map(lambda part: part.astype(float), function(block))

    def add(total: Any, start: jax.Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, widened(_window(data, start, size))), None

    # The first block takes the odd rows, so that the loop's blocks all have one shape.
    first, starts = _layout(data, size)
    total = widened(data.select(slice(first)))
    return jax.lax.scan(jax.checkpoint(add), total, starts)[0] if len(starts) else total


def map_blocks(function: Callable[[Block], jax.Array], data: Block, size: int) -> jax.Array:
    """`function` of blocks of `size` rows, joined along the last axis."""
    first, starts = _layout(data, size)
    head = function(data.select(slice(first)))
    whole = jnp.pad(head, [(0, 0)] * (head.ndim - 1) + [(0, len(starts) * size)])

    def fill(whole: jax.Array, start: jax.Array) -> tuple[jax.Array, None]:
        values = function(_window(data, start, size))
        return jax.lax.dynamic_update_slice_in_dim(whole, values, start, -1), None

    return jax.lax.scan(fill, whole, starts)[0] if len(starts) else whole


def _layout(data: Block, size: int) -> tuple[int, jax.Array]:
    n = data.X.shape[0]
    first = min(n, (n - 1) % size + 1)
    return first, jnp.arange(first, n, size)


def _window(data: Block, start: jax.Array, size: int) -> Block:
    def rows_of(field: Array | Csr) -> Any:
        if isinstance(field, Csr):
            return field[start + jnp.arange(size)]
        return jax.lax.dynamic_slice_in_dim(field, start, size, allow_negative_indices=False)

    return Block(*(None if field is None else rows_of(field) for field in data))

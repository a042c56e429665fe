"""The two-class loss and gradient as one Mosaic GPU kernel, which reads each row once.

XLA reads X for the logits and again for the gradient. Here a block of 128 threads loads a tile of
rows into registers, and holds it there from the first product to the second. It uses plain loads,
which every card has. The division of the work depends on X's shape alone, never on the card.
"""

from functools import partial
from math import gcd
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.mosaic.gpu import TiledLayout
from jax.experimental.pallas import mosaic_gpu as plgpu

from jaxlogreg.maths import binary
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block, Params

_THREADS, _LANES = 128, 32  # of a block, and of each of its four warps
_VECTOR = 4  # entries in one load: 16 bytes of float32. Mosaic cannot add longer ones across warps
_PER_THREAD = 16  # entries of a row; each takes registers for a coefficient, a shift and a sum too
_TILES = 2  # loaded at once, so that enough loads are in flight
_BLOCKS = 2_048  # enough to fill any card several times over
_MOST_STEPS = 256  # for one block, which keeps its float32 sums short
_PER_ROW = ("y", "weight", "offset")


class _Tile(NamedTuple):
    """Some whole rows. `sharing` neighbouring threads take turns along each, `vector` at a time."""

    width: int
    sharing: int
    vector: int

    @classmethod
    def of(cls, X: jax.Array) -> "_Tile":
        width = X.shape[1]
        sharing = min(1 << (-(-width // _PER_THREAD) - 1).bit_length(), _THREADS)
        return cls(width, sharing, gcd(width, _VECTOR))

    @property
    def rows(self) -> int:
        return _THREADS // self.sharing

    @property
    def spans(self) -> list[range]:
        """The columns, in ranges that the threads can share evenly.

        If some are left over, a second range ends at the last column and overlaps the first.
        """
        turn = self.sharing * self.vector
        even = self.width - self.width % turn
        return [range(even)] + [range(self.width - turn, self.width)] * (even < self.width)

    @property
    def layout(self) -> Any:
        """Which thread holds which entry."""
        lanes = min(self.sharing, _LANES)
        block, warp = (
            (self.rows, self.sharing * self.vector),
            (_LANES // lanes, lanes * self.vector),
        )
        tiling = plgpu.Tiling((block, warp, (self.vector,)))
        # Mosaic wants the layout without its dimensions of size 1.
        full = TiledLayout(tiling, (-5, -4), (-3, -2), -1, _check_canonical=False).canonicalize()
        return plgpu.Layout.TILED(full.tiling, full.warp_dims, full.lane_dims, full.vector_dim)


def loss_and_gradient(
    data: Block, params: Params, shift: Array | None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`sums.loss_and_gradient` of the rows less `shift`, in float32. There must be 128 or more."""
    tile = _Tile.of(data.X)
    all_steps = -(-len(data.X) // (_TILES * tile.rows))
    steps = min(-(-all_steps // _BLOCKS), _MOST_STEPS)
    blocks = -(-all_steps // steps)
    # A column that is in both spans has its coefficient, and its gradient, in the first.
    columns = np.concatenate(tile.spans)
    places = np.unique(columns, return_index=True)[1]
    coef = jnp.where(np.isin(np.arange(len(columns)), places), params.coef[columns], 0)
    inputs = {"X": data.X, "coef": coef, "intercept": params.intercept[None]}
    inputs |= {} if shift is None else {"shift": shift}
    for name in _PER_ROW:
        if (values := getattr(data, name)) is not None:
            inputs[name] = values.astype(jnp.int8 if values.itemsize == 1 else jnp.float32)
    shapes = (blocks,), (blocks, len(columns)), (blocks,)
    with jax.enable_x64(False):
        loss, gradient, residual = plgpu.kernel(
            partial(_kernel, tile=tile, steps=steps),
            out_type=tuple(jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes),
            grid=(blocks,),
            grid_names=("block",),
            compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
        )(inputs)
    return loss.sum(dtype=float), gradient.sum(0, dtype=float)[places], residual.sum(dtype=float)


def _kernel(refs: dict[str, Any], *outputs: Any, tile: _Tile, steps: int) -> None:
    """One block's sums. Lists of arrays have an item for each of the tile's spans."""
    block, last_start = jax.lax.axis_index("block"), refs["X"].shape[0] - tile.rows
    entries, rows, columns = tile.layout, tile.layout.reduce(1), tile.layout.reduce(0)
    spans = [pl.ds(span.start, len(span)) for span in tile.spans]
    end_to_end = [pl.ds(i * len(tile.spans[0]), len(span)) for i, span in enumerate(tile.spans)]

    def load(name: str, where: Any, layout: Any) -> jax.Array:
        return plgpu.load(refs[name].at[where], layout=layout, optimized=False).astype(jnp.float32)

    def broadcast(values: Array, axis: int, width: int) -> jax.Array:
        whole = jax.lax.broadcast_in_dim(values, (tile.rows, width), (axis,))
        return plgpu.layout_cast(whole, entries)

    def per_column(name: str, spans: list[Any]) -> list[jax.Array]:
        return [broadcast(load(name, span, columns), 1, span.size) for span in spans]

    coef, intercept = per_column("coef", end_to_end), refs["intercept"][0]
    shift = per_column("shift", spans) if "shift" in refs else None
    row_numbers = plgpu.broadcasted_iota(jnp.int32, (tile.rows,), 0, layout=rows)

    def fetch(start: jax.Array) -> Block:
        """A tile that would end beyond X is moved back, and the rows that it gains weigh 0."""
        here = pl.ds(jnp.minimum(start, last_start), tile.rows)
        X = [load("X", (here, span), entries) for span in spans]
        y, weight, offset = (load(name, here, rows) if name in refs else None for name in _PER_ROW)
        own = (row_numbers >= start - last_start).astype(jnp.float32)
        return Block(X, y, own if weight is None else own * weight, offset)

    def sums_of(data: Block) -> Any:
        X = [x - by for x, by in zip(data.X, shift, strict=True)] if shift else data.X
        logits = sum((x * w).sum(1) for x, w in zip(X, coef, strict=True)) + intercept
        logits = jnp.where(data.weight == 0, 0, logits)  # such a row may have overflowed
        logits = logits if data.offset is None else logits + data.offset
        loss, residual = binary.loss_and_residual(logits, data.y, _log1p)
        assert data.weight is not None
        loss, residual = data.weight * loss, data.weight * residual
        return loss, [broadcast(residual, 0, x.shape[1]) * x for x in X], residual

    def add_tiles(step: jax.Array, totals: Any) -> Any:
        first = (block * steps + step) * _TILES
        for data in [fetch((first + i) * tile.rows) for i in range(_TILES)]:
            totals = jax.tree.map(jnp.add, totals, sums_of(data))
        return totals

    zero = plgpu.layout_cast(jnp.zeros(tile.rows, jnp.float32), rows)
    zeros = [plgpu.layout_cast(jnp.zeros(w.shape, jnp.float32), entries) for w in coef]
    loss, gradient, residual = jax.lax.fori_loop(0, steps, add_tiles, (zero, zeros, zero))
    loss_out, gradient_out, residual_out = outputs
    loss_out[block], residual_out[block] = loss.sum(), residual.sum()
    for span, part in zip(end_to_end, gradient, strict=True):
        if tile.width == 1:  # Mosaic stores no array of one entry
            gradient_out[block, 0] = part.sum(1).sum()
        else:
            _store(gradient_out.at[block, span], part.sum(0))


def _store(ref: Any, values: jax.Array) -> None:
    if hasattr(plgpu, "store"):  # from JAX 0.12, assignment takes whole memory sectors only
        plgpu.store(ref, values, optimized=False)
    else:
        ref[...] = values


def _log1p(x: jax.Array) -> jax.Array:
    """Mosaic has none. The second term puts back what rounding took from 1 + x."""
    return jnp.log(1 + x) - (((1 + x) - 1) - x) / (1 + x)

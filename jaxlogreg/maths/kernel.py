"""The two-class loss and gradient as one Mosaic GPU kernel, which reads each row once.

XLA reads X for the logits and again for the gradient. Here each block of 128 threads has the copy
engine fetch tiles of rows into shared memory, a few ahead, and holds a tile in registers from the
first product to the second. The engine fills with zeros what lies beyond X's last column, so any
width serves whose rows are a multiple of 16 bytes.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.mosaic.gpu import TiledLayout
from jax.experimental.pallas import mosaic_gpu as plgpu

from jaxlogreg.maths import binary
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block, Params

_THREADS, _LANES = 128, 32  # of a block, and of each of its four warps
_PER_THREAD = 32  # entries; with as many coefficients, shifts and sums they fill its registers
_COPY_COLUMNS = 256  # the most that one copy can fetch
_STAGES = 4  # tiles in flight for each block
_BLOCKS = 132 * 3  # as many as an H100 runs at once


_load: Any = plgpu.load  # its signature is another in releases that do not run this kernel


class _Tile(NamedTuple):
    """`rows` rows, as `parts` ranges of `columns` columns; a thread loads `vector` at a time."""

    rows: int
    parts: int
    columns: int
    vector: int

    @classmethod
    def of(cls, X: Array) -> "_Tile":
        width, vector = X.shape[1], 16 // X.dtype.itemsize
        sharing = 1 << (-(-width // _PER_THREAD) - 1).bit_length()  # threads to a row
        vector = min(vector, _COPY_COLUMNS // sharing)
        parts = -(-width // _COPY_COLUMNS)
        columns = -(-width // (parts * sharing * vector)) * sharing * vector
        return cls(_THREADS // sharing, parts, columns, vector)

    @property
    def layout(self) -> Any:
        """Which thread holds which entry: neighbouring threads share a row."""
        sharing = _THREADS // self.rows
        lanes = min(sharing, _LANES)
        warp = _LANES // lanes, lanes * self.vector
        tiling = plgpu.Tiling(((self.rows, sharing * self.vector), warp, (self.vector,)))
        # Mosaic wants the layout without its dimensions of size 1.
        full = TiledLayout(tiling, (-5, -4), (-3, -2), -1, _check_canonical=False).canonicalize()
        return plgpu.Layout.TILED(full.tiling, full.warp_dims, full.lane_dims, full.vector_dim)


def loss_and_gradient(
    data: Block, params: Params, shift: Array, *, interpret: Any = None
) -> tuple[int, tuple[Array, ...]]:
    """How many leading rows were taken, and `sums.loss_and_gradient` of those, less `shift`."""
    (n, width), tile = data.X.shape, _Tile.of(data.X)
    tiles = n // tile.rows
    blocks = min(_BLOCKS, tiles)

    def in_parts(values: Array) -> Array:
        padded = jnp.pad(values, (0, tile.parts * tile.columns - width))
        return padded.reshape(tile.parts, tile.columns)

    inputs = {"X": data.X, "coef": in_parts(params.coef), "intercept": params.intercept[None]}
    inputs |= {} if shift is None else {"shift": in_parts(shift)}
    for name in ("y", "weight", "offset"):
        if (values := getattr(data, name)) is not None:
            inputs[name] = values.astype(jnp.int8 if values.itemsize == 1 else jnp.float32)
    per_row = jax.ShapeDtypeStruct((blocks, tile.rows), jnp.float32)
    per_entry = jax.ShapeDtypeStruct((blocks, tile.parts, tile.rows, tile.columns), jnp.float32)
    with jax.enable_x64(False):
        loss, slope, residual = plgpu.kernel(
            partial(_kernel, tile=tile, tiles=tiles, blocks=blocks),
            out_type=(per_row, per_entry, per_row),
            scratch_types=(
                plgpu.SMEM((_STAGES, tile.parts, tile.rows, tile.columns), data.X.dtype),
                plgpu.Barrier(num_arrivals=tile.parts, num_barriers=_STAGES),
            ),
            grid=(blocks,),
            grid_names=("block",),
            interpret=interpret,
            compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
        )(inputs)
    slope = slope.sum((0, 2), dtype=float).ravel()[:width]
    return tiles * tile.rows, (loss.sum(dtype=float), slope, residual.sum(dtype=float))


def _kernel(refs: dict[str, Any], *others: Any, tile: _Tile, tiles: int, blocks: int) -> None:
    loss_out, slope_out, residual_out, buffers, arrivals = others
    block, parts, shape = jax.lax.axis_index("block"), range(tile.parts), (tile.rows, tile.columns)
    steps = jax.lax.div(tiles - block + blocks - 1, blocks)
    entries, rows, columns = tile.layout, tile.layout.reduce(1), tile.layout.reduce(0)

    def load(ref: Any, layout: Any) -> Array:
        return _load(ref, layout=layout, optimized=False).astype(jnp.float32)

    def spread(values: Array, axis: int) -> Array:
        return plgpu.layout_cast(jax.lax.broadcast_in_dim(values, shape, (axis,)), entries)

    def span(step: Array) -> Any:
        return pl.ds((step * blocks + block) * tile.rows, tile.rows)

    def fetch(step: Array, stage: Array) -> None:
        @pl.when(step < steps)
        def _() -> None:
            for part in parts:
                # A start that is not a constant lets the range end beyond the last column.
                source = refs["X"].at[span(step), pl.ds(part * tile.columns + 0 * block, shape[1])]
                plgpu.copy_gmem_to_smem(source, buffers.at[stage, part], arrivals.at[stage])

    for stage in range(_STAGES):
        fetch(stage + 0 * block, stage)
    coef, shift = (
        [spread(load(refs[name].at[part], columns), 1) for part in parts] if name in refs else []
        for name in ("coef", "shift")
    )
    intercept = refs["intercept"][0]

    def add_tile(step: Array, totals: Any) -> Any:
        y, weight, offset = (
            load(refs[name].at[span(step)], rows) if name in refs else None
            for name in ("y", "weight", "offset")
        )
        stage = jax.lax.rem(step, _STAGES)
        plgpu.barrier_wait(arrivals.at[stage])
        X = [load(buffers.at[stage, part], entries) for part in parts]
        X = [x - by for x, by in zip(X, shift, strict=True)] if shift else X
        first, *rest = (x * w for x, w in zip(X, coef, strict=True))
        logits = sum(rest, first).sum(1) + intercept
        plgpu.commit_smem()  # every thread has its entries, so the buffer may be filled again
        fetch(step + _STAGES, stage)
        if weight is not None:  # a row without weight may have overflowed
            logits = jnp.where(weight == 0, 0, logits)
        logits = logits if offset is None else logits + offset
        loss, residual = binary.loss_and_residual(logits, y, _log1p)
        if weight is not None:
            loss, residual = weight * loss, weight * residual
        slope = [spread(residual, 0) * x for x in X]
        return jax.tree.map(jnp.add, totals, (loss, slope, residual))

    zero = plgpu.layout_cast(jnp.zeros(tile.rows, jnp.float32), rows)
    zeros = [plgpu.layout_cast(jnp.zeros(shape, jnp.float32), entries) for _ in parts]
    loss, slope, residual = jax.lax.fori_loop(0, steps, add_tile, (zero, zeros, zero))
    loss_out[block], residual_out[block] = loss, residual
    for part in parts:
        slope_out[block, part] = slope[part]


def _log1p(x: Array) -> Array:
    """Mosaic has none. The second term puts back what rounding took from 1 + x."""
    return jnp.log(1 + x) - (((1 + x) - 1) - x) / (1 + x)

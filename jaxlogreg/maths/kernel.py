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
_PER_THREAD = 32
_UNROLL = 1
_BLOCKS = 2048
_AHEAD = False
_MOST_STEPS = 256


class _Tile(NamedTuple):
    """Some whole rows. `sharing` neighbouring threads take turns along each, `vector` at a time."""

    width: int
    sharing: int
    vector: int

    @classmethod
    def of(cls, X: Array) -> "_Tile":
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


def loss_and_gradient(data: Block, params: Params, shift: Array) -> tuple[Array, Array, Array]:
    """`sums.loss_and_gradient` of the rows less `shift`, in float32. There must be 128 or more."""
    tile = _Tile.of(data.X)
    tiles = -(-len(data.X) // (tile.rows * _UNROLL))
    steps = min(-(-tiles // _BLOCKS), _MOST_STEPS)
    blocks = -(-tiles // steps)
    columns = np.concatenate(tile.spans)
    first_places = np.unique(columns, return_index=True)[1]
    coef = jnp.where(np.isin(np.arange(len(columns)), first_places), params.coef[columns], 0)
    inputs = {"X": data.X, "coef": coef, "intercept": params.intercept[None]}
    inputs |= {} if shift is None else {"shift": shift}
    for name in ("y", "weight", "offset"):
        if (values := getattr(data, name)) is not None:
            inputs[name] = values.astype(jnp.int8 if values.itemsize == 1 else jnp.float32)
    shapes = (blocks,), (blocks, len(columns)), (blocks,)
    with jax.enable_x64(False):
        loss, gradient, residual = plgpu.kernel(
            partial(_kernel, tile=tile, steps=steps),
            out_type=tuple(jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes),
            grid=(blocks,),
            grid_names=("block",),
            compiler_params=plgpu.CompilerParams(
                lowering_semantics=plgpu.LoweringSemantics.Lane,
                reduction_scratch_bytes=_THREADS * _VECTOR * 4,
            ),
        )(inputs)
    gradient = gradient.sum(0, dtype=float)[first_places]
    return loss.sum(dtype=float), gradient, residual.sum(dtype=float)


def _kernel(refs: dict[str, Any], *outputs: Any, tile: _Tile, steps: int) -> None:
    block, n = jax.lax.axis_index("block"), refs["X"].shape[0]
    entries, rows, columns = tile.layout, tile.layout.reduce(1), tile.layout.reduce(0)
    in_X = [pl.ds(span.start, len(span)) for span in tile.spans]
    in_turn = [pl.ds(i * len(tile.spans[0]), len(span)) for i, span in enumerate(tile.spans)]

    def raw(ref: Any, layout: Any) -> Array:
        return plgpu.load(ref, layout=layout, optimized=False)

    def broadcast(values: Array, axis: int, width: int) -> Array:
        return plgpu.layout_cast(
            jax.lax.broadcast_in_dim(values, (tile.rows, width), (axis,)), entries
        )

    def per_column(name: str, spans: list[Any]) -> list[Array]:
        return [broadcast(raw(refs[name].at[s], columns), 1, s.size) for s in spans]

    coef, intercept = per_column("coef", in_turn), refs["intercept"][0]
    shift = per_column("shift", in_X) if "shift" in refs else None
    place = plgpu.broadcasted_iota(jnp.int32, (tile.rows,), 0, layout=rows)

    def fetch(first: Array) -> Any:
        here = pl.ds(jnp.minimum(first, n - tile.rows), tile.rows)
        X = [raw(refs["X"].at[here, span], entries) for span in in_X]
        return X, *(
            raw(refs[name].at[here], rows) if name in refs else None
            for name in ("y", "weight", "offset")
        )

    def sums(first: Array, fetched: Any) -> Any:
        X, y, weight, offset = jax.tree.map(lambda a: a.astype(jnp.float32), fetched)
        X = [x - by for x, by in zip(X, shift, strict=True)] if shift else X
        logits = sum((x * w).sum(1) for x, w in zip(X, coef, strict=True)) + intercept
        new = (place >= first - (n - tile.rows)).astype(jnp.float32)
        weight = new if weight is None else weight * new
        logits = jnp.where(weight == 0, 0, logits)
        logits = logits if offset is None else logits + offset
        loss, residual = (weight * each for each in binary.loss_and_residual(logits, y, _log1p))
        return loss, [broadcast(residual, 0, x.shape[1]) * x for x in X], residual

    def firsts(step: Array) -> list[Array]:
        return [((block * steps + step) * _UNROLL + i) * tile.rows for i in range(_UNROLL)]

    def add_tiles(step: Array, state: Any) -> Any:
        totals, fetched = state
        ahead = [*map(fetch, firsts(jnp.minimum(step + 1, steps - 1)))] if _AHEAD else None
        for first, each in zip(firsts(step), fetched or [*map(fetch, firsts(step))]):
            totals = jax.tree.map(jnp.add, totals, sums(first, each))
        return totals, ahead

    zero = plgpu.layout_cast(jnp.zeros(tile.rows, jnp.float32), rows)
    zeros = [plgpu.layout_cast(jnp.zeros(w.shape, jnp.float32), entries) for w in coef]
    start = (zero, zeros, zero), [*map(fetch, firsts(0))] if _AHEAD else None
    loss, gradient, residual = jax.lax.fori_loop(0, steps, add_tiles, start)[0]
    outputs[0][block], outputs[2][block] = loss.sum(), residual.sum()
    for span, part in zip(in_turn, gradient, strict=True):
        if tile.width == 1:  # Mosaic stores no array of one entry
            outputs[1][block, 0] = part.sum(1).sum()
        else:
            _store(outputs[1].at[block, span], part.sum(0))


def _store(ref: Any, values: Array) -> None:
    if hasattr(plgpu, "store"):  # from JAX 0.12, assignment takes whole memory sectors only
        plgpu.store(ref, values, optimized=False)
    else:
        ref[...] = values


def _log1p(x: Array) -> Array:
    """Mosaic has none. The second term puts back what rounding took from 1 + x."""
    return jnp.log(1 + x) - (((1 + x) - 1) - x) / (1 + x)

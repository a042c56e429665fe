"""A checksum of rows that ignores their order, and how they are cut into chunks.

Each row is hashed from its bits, and the hashes are added up modulo 2**32. Integers make it exact:
a sum of floats would change with the order. It is there to catch accidents, and is no signature.
"""

from functools import lru_cache
from typing import Any

import jax
import numpy as np
from scipy.sparse import issparse

from jaxlogreg.data.device import DeviceRows
from jaxlogreg.data.host import host_rows
from jaxlogreg.data.placement import where_it_lies
from jaxlogreg.data.rows import Cost, Rows
from jaxlogreg.maths.arrays import Array, Matrix, csr_view, namespace
from jaxlogreg.maths.sums import Block

MODULUS = 2**32
_STIR = np.uint32(0x9E3779B1)  # any odd number with its bits well mixed


def chunk_checksum(block: Block, keys: Array) -> int:
    if isinstance(block.X, jax.Array):
        return int(where_it_lies(block, len(keys)).sum(_of_block, keys, cost=Cost())[0])
    return int(_of_block(block, keys)[0])


def checksum(rows: Rows, keys: Array | None = None) -> int:
    """The checksum that the rows know, or else one from a pass, with these keys for the classes."""
    if (known := getattr(rows, "checksum", None)) is not None:
        return known
    keys = _multipliers(len(rows.class_totals), 4) if keys is None else keys
    if isinstance(rows, DeviceRows) and rows.sparse:  # the matrix is on the host as well
        rows = host_rows(rows.on_host(), len(keys), rows.meter)
    return int(rows.host_view().sum(_of_block, keys, cost=Cost())[0]) % MODULUS


def _of_block(block: Block, keys: Array) -> tuple[Array]:
    """Of the rows that have weight. `keys` holds a uint32 for each class."""
    xp, hashes = namespace(keys), _row_hashes(block.X)
    if block.y.dtype.kind == "f":  # probabilities
        hashes = _stirred(hashes) + _row_hashes(block.y.reshape(len(hashes), -1))
    elif len(keys) == 2:  # several times faster than a gather
        hashes += block.y.astype(np.uint32) * xp.diff(keys) + keys[:1]
    else:
        hashes += keys[block.y.astype(np.int32)]
    for extra in (block.weight, block.offset):
        if extra is not None:
            hashes = _stirred(hashes) + _row_hashes(extra.reshape(len(hashes), -1))
    hashes = _stirred(hashes)
    if block.weight is not None:
        hashes = xp.where(block.weight > 0, hashes, 0)
    return (hashes.sum(dtype=np.uint32),)


def _row_hashes(X: Matrix) -> Array:
    size = X.dtype.itemsize
    multipliers = _multipliers(X.shape[1], max(size, 4))
    bits: Any = (X.data if issparse(X) else X).view(f"u{size}")
    if size >= 4:  # a product keeps nothing of the top bit but itself, so two signs would cancel
        folded = bits >> 4 * size
        folded ^= bits
        bits = folded
    if issparse(X):
        hashes = csr_view(bits, X.indices, X.indptr, X.shape[1]) @ multipliers
    elif isinstance(X, np.ndarray):
        hashes = np.einsum("ij,j->i", bits, multipliers)
    else:
        hashes = (bits * multipliers[None]).sum(1, dtype=multipliers.dtype)
    return (hashes ^ (hashes >> 32)).astype(np.uint32) if size == 8 else hashes


def _stirred(hashes: Array) -> Array:
    """Not linear, so that the sum tells which values share a row."""
    hashes ^= hashes >> 16
    hashes *= _STIR
    hashes ^= hashes >> 15
    return hashes


@lru_cache(8)
def _multipliers(count: int, size: int) -> Array:
    """Odd, so that a change in any one value changes its row's hash."""
    return np.random.PCG64(0).random_raw(count).astype(f"u{size}") | 1

"""Where the fused kernel makes the pass: only where it has been seen to be right, and faster."""

import jax

from jaxlogreg.data.compiled import TRIED_JAX
from jaxlogreg.data.rows import Rows

_CARDS = ("NVIDIA H100", "NVIDIA H200")
_DTYPES = ("float32", "bfloat16")
_WIDEST = 2_048
_LEAST_ENTRIES = 2**24  # fewer stay in cache for XLA's second read, which saves compiling


def serves(rows: Rows) -> bool:
    return (
        rows.accelerated
        and not rows.sparse
        and rows.n * rows.width >= _LEAST_ENTRIES
        and rows.device.device_kind.startswith(_CARDS)
        and jax.__version_info__ == TRIED_JAX
        and rows.dtype.name in _DTYPES
        and rows.width <= _WIDEST
        and rows.width * rows.dtype.itemsize % 16 == 0
    )

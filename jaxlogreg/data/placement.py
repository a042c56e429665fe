"""Where the rows of a fit or a prediction are read: on a JAX device, or on the host."""

from typing import Any

import jax
import numpy as np
from scipy.sparse import issparse

from jaxlogreg.data.device import DeviceRows, on_accelerator
from jaxlogreg.data.host import host_rows
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.maths.sums import Block

_WORTH_A_TRANSFER = 2**25  # bytes; with fewer the host is done before an accelerator has compiled
_FREE_TO_COPY = 2**26  # bytes; XLA on a CPU needs its own aligned, row-major copy
_DEVICE_SHARE = 0.8  # of an accelerator's free memory; the rest is for the blocks' temporaries


def place(
    block: Block, classes: int, *, compiled: bool = False, devices: Any = None
) -> ResidentRows:
    """An accelerator if X is on one, or is large and fits; else the host.

    `compiled` asks for compiled passes even where they save no time, unless that takes a large copy
    or X is sparse, where SciPy is several times faster on a CPU.
    """
    X, sparse = block.X, issparse(block.X)
    size = X.data.nbytes + X.indices.nbytes if sparse else X.nbytes
    if on_accelerator(X) or (
        compiled and not sparse and (isinstance(X, jax.Array) or size <= _FREE_TO_COPY)
    ):
        return DeviceRows(block, classes)
    if size >= _WORTH_A_TRANSFER and size <= _DEVICE_SHARE * _free_device_bytes():
        return DeviceRows(block, classes)
    return host_rows(block if sparse else block._replace(X=np.asarray(X)), classes)


def _free_device_bytes() -> int:
    statistics = jax.local_devices()[0].memory_stats()  # None on a CPU
    return statistics["bytes_limit"] - statistics["bytes_in_use"] if statistics else 0

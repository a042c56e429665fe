"""Where the rows of a fit or a prediction are read: on one device, on several, or on the host."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from scipy.sparse import issparse

from jaxlogreg.data.compiled import accelerators, fetch, free_bytes, on_accelerator, send
from jaxlogreg.data.device import DeviceRows
from jaxlogreg.data.host import host_rows
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import Rows
from jaxlogreg.data.sampling import Sample
from jaxlogreg.data.split import SplitRows, visitor_bytes
from jaxlogreg.data.traced import TracedRows
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sparse import Csr
from jaxlogreg.maths.sums import Block

_WORTH_A_TRANSFER = 2**25  # bytes; with fewer the host is done before an accelerator has compiled
_WORTH_A_DEVICE = 2**30  # bytes for each; a smaller share is read before the next device is told to
_FREE_TO_COPY = 2**26  # bytes; XLA on a CPU needs its own aligned, row-major copy
_DEVICE_SHARE = 0.8  # of an accelerator's free memory; the rest is for the blocks' temporaries


def place(
    block: Block, classes: int, *, compiled: bool = False, devices: Any = None
) -> ResidentRows:
    """The `devices` asked for; else where X lies; else accelerators, if X is large; else the host.

    `compiled` asks for compiled passes even where they save no time, unless that takes a large copy
    or X is sparse, where SciPy is several times faster on a CPU.
    """
    X, devices = block.X, _chosen(devices)
    if issparse(X):
        return _place_sparse(block, classes, devices)
    if isinstance(X, jax.Array) and (devices is None or set(devices) == X.devices()):
        if len(X.devices()) > 1:
            return _sharded(block, classes)
        if compiled or on_accelerator(X):
            return DeviceRows(block, classes)
    elif devices is None and block.y is not None and X.nbytes >= _WORTH_A_TRANSFER:
        # A prediction has no y. It is one pass, which the host ends before a transfer would.
        devices = accelerators()[: -(-X.nbytes // _WORTH_A_DEVICE)]
    if devices:
        return _spread(fetch(block), classes, devices)
    if compiled and X.nbytes <= _FREE_TO_COPY:
        return DeviceRows(block, classes)
    return host_rows(fetch(block), classes)


def where_it_lies(block: Block, classes: int) -> ResidentRows:
    """Rows, such as a sample's, that are not to be moved."""
    if isinstance(block.X, jax.Array) and len(block.X.devices()) > 1:
        return _sharded(block, classes)
    return (DeviceRows if isinstance(block.X, jax.Array | Csr) else host_rows)(block, classes)


def rows_of_sample(rows: Rows, sample: Sample) -> Rows:
    """A sample's rows, weighted to stand for all. Reading them is a pass only if they are all."""
    if sample.chance is None and rows.in_place:
        return rows.host_view()
    block, classes = sample.reweighted(rows.class_totals.sum()), len(rows.class_totals)
    return rows.on(block) if isinstance(rows, TracedRows) else where_it_lies(block, classes)


def device_for(X: Any, devices: Any) -> Any:
    """The first of the `devices` asked for; else the accelerator on which X lies; else None."""
    if chosen := _chosen(devices):
        return chosen[0]
    return X.addressable_shards[0].device if on_accelerator(X) else None


def _chosen(devices: Any) -> list[Any] | None:
    if devices is None:
        return None
    chosen = list(devices) if isinstance(devices, Sequence) else [devices]
    local = all(
        isinstance(device, jax.Device) and device.process_index == jax.process_index()
        for device in chosen
    )
    if not (chosen and local and len(set(chosen)) == len(chosen)):
        raise ValueError(
            f"devices must be different ones out of jax.local_devices(), not {devices!r}."
        )
    return chosen


def _place_sparse(block: Block, classes: int, devices: list[Any] | None) -> ResidentRows:
    block, size = fetch(block), block.X.data.nbytes + block.X.indices.nbytes
    if devices and len(devices) > 1:
        raise ValueError(f"A sparse X goes on one device, and devices names {len(devices)}.")
    worth = block.y is not None and size >= _WORTH_A_TRANSFER
    for device in devices or (accelerators()[:1] if worth else []):
        if size < _room(device):
            with _if_memory_allows(), jax.default_device(device):
                return DeviceRows(block, classes)
        if devices:
            raise ValueError(f"This sparse X takes {size / 1e9:.1f} GB, too much for {device}.")
    return host_rows(block, classes)


def _spread(block: Block, classes: int, devices: list[Any]) -> ResidentRows:
    """An equal share of the rows on each device, or as many as fit."""
    n = len(block.X)
    row_bytes = sum(field.nbytes for field in block if field is not None) / max(n, 1)
    devices = devices[: max(n, 1)]
    if (room := min(map(_room, devices))) * len(devices) < n * row_bytes:
        room -= 3 * visitor_bytes(devices[0])
    most = int(np.clip(room / row_bytes, 1, n))
    # The free memory may be in pieces, or another process may take it first.
    while most > 1:
        with _if_memory_allows():
            return _holding(block, classes, devices, most)
        most //= 2
    return _holding(block, classes, devices, most)


def _holding(block: Block, classes: int, devices: list[Any], most: int) -> ResidentRows:
    """At `most` so many rows on each device."""
    X, n = block.X, len(block.X)
    edges = np.arange(len(devices) + 1) * min(n, most * len(devices)) // len(devices)
    held = [send(X[a:b], device) for (a, b), device in zip(pairwise(edges), devices, strict=True)]
    jax.block_until_ready(held)  # a failure to allocate may show only now
    if len(held[0]) == n:
        return DeviceRows(block._replace(X=held[0]), classes)
    parts = [block.beside(X, slice(*span)) for X, span in zip(held, pairwise(edges), strict=True)]
    return SplitRows(block, parts, classes)


@contextmanager
def _if_memory_allows() -> Iterator[None]:
    """Go on after the block if a device runs out of memory in it."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise


def _sharded(block: Block, classes: int) -> SplitRows:
    """One copy of each range of rows, in order."""
    X = block.X
    if not X.is_fully_addressable:
        raise ValueError("X spans several processes. Give each process its own rows instead.")
    if X.sharding.shard_shape(X.shape)[1] != X.shape[1]:
        raise ValueError("X is sharded by columns. Shard it by rows, or put it on one device.")
    shards = {shard.index[0].start or 0: shard for shard in X.addressable_shards}

    def beside(shard: Any, field: Array) -> Array:
        """The field's own shard for these rows, or else those rows by way of the host."""
        for own in field.addressable_shards if isinstance(field, jax.Array) else ():
            same = (own.device, own.index[0]) == (shard.device, shard.index[0])
            if same and own.data.shape[1:] == field.shape[1:]:
                return own.data
        return fetch(field)[shard.index[0]]

    parts = [jax.tree.map(partial(beside, shards[start]), block) for start in sorted(shards)]
    return SplitRows(block, parts, classes)


def _room(device: Any) -> float:
    return _DEVICE_SHARE * free_bytes(device)

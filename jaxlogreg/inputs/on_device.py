"""Labels, weights and offsets that are on an accelerator, checked and encoded there.

This is the way of good input only. Anything else is left to the host, which names the fault.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.data.compiled import compute, fetch, on_accelerator
from jaxlogreg.data.parcel import Parcel
from jaxlogreg.data.resident import class_totals
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block
from jaxlogreg.maths.tensors import from_tensor

_MOST_CLASSES = 4_096  # each is compared with every label


def read_targets(
    X: Any, y: Any, weight: Any, offset: Any
) -> tuple[Block, np.ndarray, np.ndarray] | None:
    """The rows, the classes, and their summed weights; or None."""
    y, weight, offset = map(from_tensor, (y, weight, offset))
    given, n = [part for part in (y, weight, offset) if part is not None], X.shape[0]
    if any(isinstance(part, jax.core.Tracer) for part in given):
        return None
    if not all(on_accelerator(part) for part in (X, *given)):
        return None
    if not all(part.devices() == X.devices() and part.is_fully_addressable for part in given):
        return None
    if len(X.devices()) > 1 and any(part.sharding != y.sharding for part in given):
        return None
    if any(part.dtype.kind not in "biuf" for part in given):
        return None
    if any(part.shape != (n,) for part in (y, weight) if part is not None):
        return None
    block, facts = compute(_first_pass, y, weight, offset)
    ends, totals, sound, two, whole = fetch(facts)
    classes = np.asarray(ends)
    if not (sound and whole and ends[0] < ends[1]):
        return None
    if not two:
        count = int(ends[1]) - int(ends[0]) + 1
        if count > _MOST_CLASSES:
            return None
        index, totals = compute(_counted_from, y, block.weight, classes[0], count=count)
        block, totals = block._replace(y=index), fetch(totals)
        classes = np.array(range(int(ends[0]), int(ends[1]) + 1), y.dtype)
    if not totals.all() or (
        offset is not None and offset.shape != (n, len(classes))[: 2 - int(two)]
    ):
        return None
    return block._replace(X=X), classes, totals


def _first_pass(
    y: jax.Array, weight: jax.Array | None, offset: jax.Array | None
) -> tuple[Block, Any]:
    """The rows as if of two classes; the extreme labels, their weights, and what else holds."""
    weight, offset = jax.tree.map(lambda part: part.astype(float), (weight, offset))
    low, high = y.min(), y.max()
    sound = jnp.all(
        jnp.array([jnp.isfinite(a).all() for a in jax.tree.leaves((y, weight, offset))])
    )
    sound &= weight is None or (weight >= 0).all()
    totals = jnp.stack(
        [jnp.where(y == end, 1 if weight is None else weight, 0).sum() for end in (low, high)]
    )
    two, whole = ((y == low) | (y == high)).all(), y.dtype.kind != "f" or (y % 1 == 0).all()
    facts = Parcel.of((jnp.stack([low, high]), totals.astype(float), sound, two, whole), jax.Array)
    return Block(None, (y == high).astype(np.int8), weight, offset), facts


def _counted_from(
    y: jax.Array, weight: jax.Array | None, low: jax.Array, *, count: int
) -> tuple[Array, Array]:
    index = (y.astype(np.int64) - low.astype(np.int64)).astype(np.int32)
    return index, class_totals(Block(None, index, weight), count)

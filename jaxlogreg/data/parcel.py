"""Many small arrays as one, because each transfer to or from a GPU has a fixed cost."""

from dataclasses import dataclass, field
from math import prod
from typing import Any, Self

import jax
import numpy as np

from jaxlogreg.maths.arrays import Array, MaybeNone, namespace

_SMALL = 2**14  # entries
_EXACT_IN_FLOAT64 = tuple(map(np.dtype, ("f8", "f4", "i4", "u4", "i1", "?")))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Parcel:
    """A pytree whose small arrays lie one after another in `flat`."""

    flat: Array | MaybeNone
    others: list[Array]
    structure: Any = field(metadata={"static": True})
    layout: tuple[Any, ...] = field(metadata={"static": True})  # a shape and dtype; or None

    @classmethod
    def of(cls, tree: Any, kind: Any) -> Self:
        """Only arrays of this `kind` are wrapped: the host's, or those of compiled code."""
        leaves, structure = jax.tree.flatten(tree)
        small, others, layout = [], [], []
        for leaf in leaves:
            fits = (
                isinstance(leaf, kind) and leaf.size <= _SMALL and leaf.dtype in _EXACT_IN_FLOAT64
            )
            small.append(leaf.ravel()) if fits else others.append(leaf)
            layout.append((leaf.shape, leaf.dtype) if fits else None)
        flat = namespace(small[0]).concatenate(small, dtype=np.float64) if small else None
        return cls(flat, others, structure, tuple(layout))

    def opened(self) -> Any:
        leaves, others, start = [], iter(self.others), 0
        for slot in self.layout:
            if slot is None:
                leaves.append(next(others))
                continue
            end = start + prod(slot[0])
            leaves.append(self.flat[start:end].reshape(slot[0]).astype(slot[1]))
            start = end
        return self.structure.unflatten(leaves)

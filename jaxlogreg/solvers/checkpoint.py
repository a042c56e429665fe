"""What it takes to go on with a fit: where it was, and what its method remembers.

The curvature is left out. It comes from a sample, and is quickly made again.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.maths.sums import Params
from jaxlogreg.solvers.method import Method


class Snapshot(NamedTuple):
    params: Params
    records: np.ndarray  # the history so far, a row for each iterate
    memory: Mapping[str, np.ndarray]  # see `memory_of`

    def to_arrays(self) -> dict[str, np.ndarray]:
        memory = {f"memory{name}": value for name, value in self.memory.items()}
        return {**self.params._asdict(), "records": self.records, **memory}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Snapshot":
        memory = {
            name.removeprefix("memory"): arrays[name]
            for name in arrays
            if name.startswith("memory")
        }
        return cls(Params(arrays["coef"], arrays["intercept"]), arrays["records"], memory)


class Checkpoint(Protocol):
    saved: Snapshot | None  # by an earlier run of the same fit

    def due(self) -> bool:
        """Whether saving now would take a small enough share of the time."""

    def save(self, snapshot: Snapshot) -> None: ...


def memory_of(method: Method) -> dict[str, np.ndarray]:
    """The leaves of the attributes that the method lists as `remembered`."""

    def stored(leaf: Any) -> np.ndarray:
        if isinstance(leaf, np.random.Generator):
            return np.array(json.dumps(leaf.bit_generator.state))
        if _is_key(leaf):
            return np.asarray(jax.random.key_data(leaf))
        leaf = np.asarray(leaf)
        return leaf.astype(np.float64) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return {
        f"{name}.{number}": stored(leaf)
        for name in getattr(method, "remembered", ())
        for number, leaf in enumerate(jax.tree.leaves(getattr(method, name)))
    }


def remind(method: Method, memory: Mapping[str, np.ndarray]) -> None:
    """Put back what `memory_of` took, into a method that has been started."""

    def restored(leaf: Any, stored: Any) -> Any:
        if isinstance(leaf, np.random.Generator):
            leaf.bit_generator.state = json.loads(stored.item())
            return leaf
        if _is_key(leaf):
            return jax.random.wrap_key_data(stored, impl=jax.random.key_impl(leaf))
        return stored.astype(leaf.dtype) if hasattr(leaf, "dtype") else stored.item()

    for name in getattr(method, "remembered", ()):
        leaves, structure = jax.tree.flatten(getattr(method, name))
        leaves = [restored(leaf, memory[f"{name}.{number}"]) for number, leaf in enumerate(leaves)]
        setattr(method, name, jax.tree.unflatten(structure, leaves))


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)

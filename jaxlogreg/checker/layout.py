"""A pytree of parameters as one float64 vector, and back."""

import contextlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class MismatchError(ValueError):
    """A gradient does not have the structure or the shapes of the parameters."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


class Leaf(NamedTuple):
    """A floating-point leaf, and where its entries lie in the vector."""

    name: str
    position: int  # among all leaves, fixed ones included
    shape: tuple[int, ...]
    span: slice


def dtype_of(value: Any) -> np.dtype:
    return value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype


def epsilon(value: Any) -> float:
    """The relative rounding of a value's dtype; that of float64 for an exact type."""
    dtype = dtype_of(value)
    return float(jnp.finfo(dtype if jnp.issubdtype(dtype, jnp.floating) else np.float64).eps)


def _is_none(value: Any) -> bool:
    return value is None


def _named_leaves(tree: Any) -> list[tuple[str, Any]]:
    paths, _ = jax.tree.flatten_with_path(tree, is_leaf=_is_none)
    return [("at" + jax.tree_util.keystr(path), value) for path, value in paths]


def real_shape(part: Any) -> tuple[int, ...] | str:
    """The shape of an array of real numbers, or else what `part` is instead."""
    with contextlib.suppress(ValueError):  # a ragged sequence
        if dtype_of(part).kind not in "cOSU":
            return np.shape(part)
    return f"{type(part).__name__}, not an array of real numbers"


class Layout:
    """The floating-point leaves of `at`, laid end to end. Other leaves are held fixed."""

    def __init__(self, at: Any) -> None:
        self._tree: Any
        self._originals, self._tree = jax.tree.flatten(at, is_leaf=_is_none)
        self._sequence = isinstance(at, tuple | list)
        self._named = _named_leaves(at)
        self.leaves: list[Leaf] = []
        self.fixed: list[str] = []
        self.size = 0
        for position, (name, value) in enumerate(self._named):
            if jnp.issubdtype(dtype_of(value), jnp.complexfloating):
                raise TypeError(f"{name} is complex; pass its real and imaginary parts as leaves")
            if jnp.issubdtype(dtype_of(value), jnp.floating):
                span = slice(self.size, self.size + np.size(value))
                self.leaves.append(Leaf(name, position, np.shape(value), span))
                self.size = span.stop
            elif value is not None:
                self.fixed.append(name)
        if self.size == 0:
            raise TypeError(
                "at must hold at least one floating-point number, and has none; "
                "integers are held fixed, so write 1.0 for 1"
            )

    def select(self, tree: Any) -> list[Any]:
        """The parts of `tree` that stand where `at` has its floating-point leaves."""
        try:
            whole = self._tree.flatten_up_to(tree)
            parts = [whole[leaf.position] for leaf in self.leaves]
        except (TypeError, ValueError):
            parts = self._select_loosely(tree)
        for leaf, part in zip(self.leaves, parts, strict=True):
            if (found := real_shape(part)) != leaf.shape:
                raise MismatchError("wrong shape", f"{leaf.name} has {leaf.shape}, but got {found}")
        return parts

    def _select_loosely(self, tree: Any) -> list[Any]:
        """Let a tree leave out the fixed leaves, and one kind of sequence stand for another."""
        if isinstance(tree, np.ndarray | jax.Array) and tree.ndim == 1:
            tree = list(tree)
        named = _named_leaves(tree)
        if self._sequence and isinstance(tree, tuple | list) and len(named) == len(self._originals):
            return [named[leaf.position][1] for leaf in self.leaves]
        if {name for name, _ in named} == {leaf.name for leaf in self.leaves}:
            return [dict(named)[leaf.name] for leaf in self.leaves]
        found = jax.tree.structure(tree)
        raise MismatchError("wrong structure", f"expected {self._tree}, got {found}")

    def require_no_claims_for_integers(self, gradient: Any) -> None:
        """An integer is held fixed, so a derivative that is given for one would go unchecked."""
        try:
            parts = self._tree.flatten_up_to(gradient)
        except (TypeError, ValueError):
            loose = list(gradient) if getattr(gradient, "ndim", 0) == 1 else gradient
            parts = [part for _, part in _named_leaves(loose)]
        if len(parts) != len(self._originals):
            return
        for (name, value), part in zip(self._named, parts, strict=True):
            given = part is not None and dtype_of(part) != jax.dtypes.float0
            if given and dtype_of(value).kind in "biu":
                raise TypeError(
                    f"{name} is an integer, so its derivative cannot be checked, yet grad_f gives "
                    "one. To check it, write 1.0 for 1; to hold it fixed, return None in its place"
                )

    def flatten(self, tree: Any) -> np.ndarray:
        """Copy the floating-point leaves of a tree like `at` into a vector."""
        return np.concatenate([np.asarray(part, np.float64).ravel() for part in self.select(tree)])

    def unflatten(self, x: Any, *, wide: bool = False) -> Any:
        """A fresh tree like `at` that holds `x`, in float64 if `wide`, else in at's own dtypes.

        Each leaf keeps its kind (JAX, NumPy or Python), and no floating-point leaf shares memory
        with `x` or `at`, so a function may write to its argument.
        """
        values = list(self._originals)
        for leaf in self.leaves:
            original = values[leaf.position]
            part = x[leaf.span].reshape(leaf.shape)
            dtype = np.float64 if wide else dtype_of(original)
            if isinstance(x, jax.Array):
                values[leaf.position] = part.astype(jax.dtypes.canonicalize_dtype(dtype))
            elif isinstance(original, jax.Array):
                values[leaf.position] = jnp.asarray(part.astype(dtype))
            elif isinstance(original, np.ndarray):
                values[leaf.position] = part.astype(dtype)
            else:
                number = part.astype(dtype)[()]
                values[leaf.position] = number if hasattr(original, "dtype") else float(number)
        return self._tree.unflatten(values)

    def locate(self, entry: int) -> tuple[Leaf, tuple[int, ...]]:
        """The leaf that holds an entry of the vector, and the entry's index there."""
        leaf = next(leaf for leaf in self.leaves if entry < leaf.span.stop)
        return leaf, tuple(int(i) for i in np.unravel_index(entry - leaf.span.start, leaf.shape))


def scale_of(x: np.ndarray) -> np.ndarray:
    """A first guess at each entry's unit: its magnitude, or 1 at zero, as a power of two.

    A step that is a power of two adds to the entry without rounding, in any binary format.
    """
    return np.ldexp(0.5, np.frexp(np.where(x == 0, 1.0, x))[1])

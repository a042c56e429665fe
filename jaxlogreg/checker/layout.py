"""A pytree of parameters as one real float64 vector, and back."""

import contextlib
import copy
from collections.abc import Collection, Mapping
from operator import index
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.checker.report import GradientReport

_ABSENT = object()


class MismatchError(ValueError):
    """A derivative does not have the structure or the shapes that it should."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(f"{kind}: {detail}")
        self.kind = kind

    def report(self) -> GradientReport:
        return GradientReport("fail", str(self), pattern=self.kind)


class Leaf(NamedTuple):
    """A real leaf, or one part of a complex leaf, and where its entries lie in the vector."""

    name: str
    position: int  # among all leaves, fixed ones included
    shape: tuple[int, ...]
    span: slice
    part: str  # "", ".real" or ".imag"


def _dtype(value: Any) -> np.dtype:
    return value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype


def _is(value: Any, *kinds: Any) -> bool:
    return any(jnp.issubdtype(_dtype(value), kind) for kind in kinds)


def _inexact_dtype(value: Any) -> np.dtype:
    return _dtype(value) if _is(value, jnp.inexact) else np.dtype(np.float64)


def _wide_dtype(value: Any) -> type:
    return np.complex128 if _is(value, jnp.complexfloating) else np.float64


def epsilon(value: Any) -> float:
    """The machine epsilon of a value's dtype; that of float64 for an exact type."""
    return float(jnp.finfo(_inexact_dtype(value)).eps)


def _is_none(value: Any) -> bool:
    return value is None


def _by_key(tree: Any, is_leaf: Any = _is_none) -> dict[str, Any]:
    """Leaves by path, with `.w` and `['w']` alike: Flax's gradient of a module is a mapping."""
    paths, _ = jax.tree.flatten_with_path(tree, is_leaf=is_leaf)
    return {jax.tree_util.keystr(path, simple=True, separator="\0"): leaf for path, leaf in paths}


def array_shape(part: Any, *, real: bool = True) -> tuple[int, ...] | str:
    """The shape of an array of numbers, or else what `part` is instead."""
    with contextlib.suppress(ValueError):  # a ragged sequence
        if _dtype(part).kind not in "OSU" + "c" * real:
            return np.shape(part)
    return f"{type(part).__name__}, not an array of {'real ' * real}numbers"


def concatenate(parts: list[Any]) -> np.ndarray:
    """Copy real arrays into one float64 vector."""
    return np.concatenate([np.asarray(part, np.float64).ravel() for part in parts])


class Layout:
    """The floating-point leaves of a tree, end to end. Others, and those at `held`, are fixed.

    Attributes:
        x: the tree's own vector.
        fixed: the names of the fixed leaves.
        fields: by position, the leaves inside a module: a node other than a tuple, list or mapping.
    """

    def __init__(self, tree: Any, name: str = "at", held: Collection[int] = ()) -> None:
        self._tree: Any
        paths, self._tree = jax.tree.flatten_with_path(tree, is_leaf=_is_none)
        self._originals = [value for _, value in paths]
        self._names = [name + jax.tree_util.keystr(path) for path, _ in paths]
        self._keys = list(_by_key(tree))
        self._sequence = isinstance(tree, tuple | list)
        plain = _by_key(tree, lambda node: not isinstance(node, tuple | list | Mapping))
        self.fields = {i: self._originals[i] for i, k in enumerate(self._keys) if k not in plain}
        self.leaves: list[Leaf] = []
        self.fixed: list[str] = []
        size = 0
        for i, value in enumerate(self._originals):
            if _is(value, jnp.inexact) and i not in held:
                for part in (".real", ".imag") if _is(value, jnp.complexfloating) else ("",):
                    span = slice(size, size := size + np.size(value))
                    self.leaves.append(Leaf(self._names[i] + part, i, np.shape(value), span, part))
            elif value is not None:
                self.fixed.append(self._names[i])
        if size == 0:
            raise TypeError(
                f"{name} must hold at least one floating-point number, and has none; "
                "integers are held fixed, so write 1.0 for 1"
            )
        self.x = concatenate(parts := self.select(tree))
        self.epsilon = max(map(epsilon, parts))
        if not np.isfinite(self.x).all():
            leaf, where = self.locate(int(np.argmin(np.isfinite(self.x))))
            raise ValueError(f"{name} must be finite, and {leaf.name} is not, at index {where}")

    def _align(self, tree: Any) -> list[Any]:
        """What `tree` has at each position. It may use other containers, and omit fixed leaves."""
        with contextlib.suppress(TypeError, ValueError):
            return self._tree.flatten_up_to(tree)
        if isinstance(tree, np.ndarray | jax.Array) and tree.ndim == 1:
            tree = list(tree)
        given = _by_key(tree)
        present = {key for key, part in given.items() if part is not None}
        needed = {self._keys[f.position] for f in self.leaves if f.position not in self.fields}
        if present and needed <= present <= set(self._keys):
            return [given.get(key, _ABSENT) for key in self._keys]
        if self._sequence and isinstance(tree, tuple | list) and len(given) == len(self._keys):
            return list(given.values())
        found = jax.tree.structure(tree)
        raise MismatchError("wrong structure", f"expected {self._tree}, got {found}")

    def omitted(self, gradient: Any) -> list[int]:
        """The fields of modules that a gradient treats as constants.

        Equinox gives None for a Python float, and Flax has no entry for a batch statistic.
        """
        try:
            parts = self._align(gradient)
        except MismatchError:
            return []  # the check reports it
        omitted = [
            i
            for i, value in self.fields.items()
            if parts[i] is _ABSENT or (parts[i] is None and type(value) is float)
        ]
        return omitted if any(leaf.position not in omitted for leaf in self.leaves) else []

    def select(self, tree: Any, *, conjugate: bool = False) -> list[Any]:
        """The real arrays of `tree`, one for each of `leaves`."""
        aligned, parts = self._align(tree), []
        for leaf in self.leaves:
            part = aligned[leaf.position]
            if (found := array_shape(part, real=not leaf.part)) != leaf.shape:
                raise MismatchError("wrong shape", f"{leaf.name} has {leaf.shape}, but got {found}")
            if leaf.part == ".imag":
                part = -np.imag(part) if conjugate else np.imag(part)
            parts.append(np.real(part) if leaf.part == ".real" else part)
        return parts

    def partials(self, gradient: Any) -> list[Any]:
        """The partial derivatives in a gradient, which by JAX's convention is df/dx - i df/dy."""
        parts = self.select(gradient, conjugate=True)
        for name, value, part in zip(
            self._names, self._originals, self._align(gradient), strict=True
        ):
            given = part is not None and part is not _ABSENT and _dtype(part) != jax.dtypes.float0
            if given and _is(value, jnp.integer, jnp.bool_):
                raise TypeError(
                    f"{name} is an integer, so its derivative cannot be checked, yet one is given. "
                    "To check it, write 1.0 for 1; to hold it fixed, return None in its place"
                )
        return parts

    def dot(self, tree: Any, v: np.ndarray) -> Any:
        """The inner product of a tree's vector with `v`, in the tree's dtypes. JAX can trace it."""
        return sum(
            np.sum(part * v[leaf.span].reshape(leaf.shape).astype(_inexact_dtype(part)))
            for leaf, part in zip(self.leaves, self.select(tree), strict=True)
        )

    def unflatten(self, x: Any, *, wide: bool = False) -> Any:
        """A fresh tree that holds `x`, in float64 if `wide`, else in the original dtypes.

        Each leaf keeps its kind (JAX, NumPy or Python), and none of `leaves` shares memory with
        `x` or the original, so a function may write to its argument.
        """
        values, filled = list(self._originals), self._fill(x, wide)
        for i, value in enumerate(values):
            if i in filled:
                values[i] = filled[i]
            elif wide and hasattr(value, "dtype") and _is(value, jnp.inexact):
                values[i] = value.astype(_wide_dtype(value))  # lax refuses to mix dtypes
        return self._tree.unflatten(values)

    def tangent(self, v: Any, *, wide: bool, conjugate: bool = False) -> Any:
        """`unflatten` for a tangent or cotangent: fixed arrays get `float0`, and the rest None."""
        values: list[Any] = [None] * len(self._originals)
        for i, value in enumerate(self._originals):
            if hasattr(value, "dtype") or (isinstance(value, int) and i not in self.fields):
                values[i] = np.zeros(np.shape(value), jax.dtypes.float0)
        for i, value in self._fill(v, wide, -1j if conjugate else 1j).items():
            values[i] = value
        return self._tree.unflatten(values)

    def _fill(self, x: Any, wide: bool, imaginary_unit: complex = 1j) -> dict[int, Any]:
        values: dict[int, Any] = {}
        for leaf in self.leaves:
            part, i = x[leaf.span].reshape(leaf.shape), leaf.position
            values[i] = values[i] + imaginary_unit * part if leaf.part == ".imag" else part
        for i, value in values.items():
            original = self._originals[i]
            dtype = _wide_dtype(original) if wide else _dtype(original)
            if isinstance(x, jax.Array):
                values[i] = value.astype(jax.dtypes.canonicalize_dtype(dtype))
            elif isinstance(original, jax.Array):
                values[i] = jnp.asarray(value.astype(dtype))
            elif isinstance(original, np.ndarray):
                values[i] = np.array(value, dtype)
            else:
                number = value.astype(dtype)[()]
                values[i] = number if hasattr(original, "dtype") else number.item()
        return values

    def locate(self, entry: int) -> tuple[Leaf, tuple[int, ...]]:
        """The leaf that holds an entry of the vector, and the entry's index there."""
        leaf = next(leaf for leaf in self.leaves if entry < leaf.span.stop)
        return leaf, tuple(int(i) for i in np.unravel_index(entry - leaf.span.start, leaf.shape))

    def coarsened(self) -> "Layout":
        """Names for a vector of ones that has one entry for each leaf. It cannot hold trees."""
        coarse = copy.copy(self)
        coarse.x = np.ones(len(self.leaves))
        coarse.leaves = [
            leaf._replace(shape=(), span=slice(i, i + 1)) for i, leaf in enumerate(self.leaves)
        ]
        return coarse


def scale_of(x: np.ndarray) -> np.ndarray:
    """A first guess at each entry's unit: its magnitude, or 1 at zero, as a power of two.

    A step that is a power of two adds to the entry without rounding, in any binary format.
    """
    return np.ldexp(0.5, np.frexp(np.where(x == 0, 1.0, x))[1])


def random_weights(size: int, seed: int) -> np.ndarray:
    """Numbers of magnitude 1/2 to 1, with 8 bits so that they are the same in every format.

    The first is negative, and up to 128 differ in magnitude. So even for a scalar or two, a rule
    that ignores, rectifies or swaps its cotangents gives another result.
    """
    rng = np.random.default_rng(index(seed))
    signs = np.r_[-1, rng.choice([-1, 1], size - 1)]
    return signs * (128 + rng.permutation(max(size, 128))[:size] % 128) / 256

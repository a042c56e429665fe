"""The few array operations that depend on how X is stored.

Everything else in `maths` is written once and runs on any storage: traced and compiled for JAX
arrays, eagerly for those of NumPy and SciPy. Per-row values keep rows on their last axis, so that
two classes, shape (n,), and K classes, shape (K, n), go through the same products.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from operator import matmul
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from scipy.sparse import csr_array

from jaxlogreg.maths.inplace import InPlace
from jaxlogreg.maths.sparse import Entries

type Array = np.ndarray | jax.Array
type Matrix = Array | csr_array  # X, dense or sparse
# As in typeshed: `T | MaybeNone` is checked as T. It is for a field that is None only where the
# code that reads it is never run.
type MaybeNone = Any

OUT_OF_REACH = 1e30  # a logit that outweighs any other, yet is finite in float32

# BLAS copies X before it multiplies, unless the product is this small. For a few logits per row the
# copy is half of the time, so such products are made in tiles.
_TILE_PRODUCTS, _TILE_ROWS, _FEW = 2**19, 256, 24


def namespace(array: Array | np.generic) -> ModuleType:
    """`numpy` or `jax.numpy`, whichever the array belongs to."""
    return np if isinstance(array, (np.ndarray, np.generic)) else jnp


def per_row(values: Array, like: Array) -> Array:
    """`values` with the rank of `like`, for callers that forbid implicit broadcasting."""
    return values[(None,) * (like.ndim - values.ndim)]


def project(X: Any, coef: Array) -> Array:
    """x_i . coef for every row: (n, d) and (..., d) give (..., n)."""
    if namespace(coef) is jnp:
        if isinstance(X, Entries | InPlace):
            return X.project(coef)
        if coef.ndim == 1:
            return _precisely(jnp.matmul, X, coef)
        return _precisely(partial(jnp.tensordot, axes=(-1, -1)), coef, X)
    if coef.ndim == 1:
        return X @ coef
    flat = coef.reshape(prod(coef.shape[:-1]), coef.shape[-1]) if coef.ndim > 2 else coef
    if len(tiles := _tiles(X, len(flat))):
        columns, done = np.ascontiguousarray(flat.T), tiles.size // X.shape[1]
        product: Array = np.empty((len(flat), len(X)), coef.dtype)
        product[:, :done], product[:, done:] = (
            (tiles @ columns).reshape(done, -1).T,
            flat @ X[done:].T,
        )
    else:
        product = flat @ X.T if isinstance(X, np.ndarray) else np.ascontiguousarray((X @ flat.T).T)
    return product.reshape(*coef.shape[:-1], X.shape[0])


def back_project(values: Array, X: Any) -> Array:
    """sum_i values_i x_i: (..., n) and (n, d) give (..., d). It never copies X."""
    on_cpu = _by_short_sums if values.ndim == 1 and values.dtype == np.float32 else matmul
    if namespace(values) is jnp:
        if isinstance(X, Entries | InPlace):
            return X.back_project(values)
        return _precisely(jnp.matmul, values, X, on_cpu)
    if values.ndim == 1:
        return on_cpu(values, X)
    flat = values.reshape(-1, values.shape[-1])
    if len(tiles := _tiles(X, len(flat))):
        done = tiles.size // X.shape[1]
        tiled = flat[:, :done].reshape(len(flat), len(tiles), -1).transpose(1, 0, 2)
        product = (tiled @ tiles).sum(0) + flat[:, done:] @ X[done:]
    else:
        product = flat @ X
    return product.reshape(*values.shape[:-1], X.shape[1])


def entrywise(function: Callable[..., Any], X: Matrix | Entries, *per_column: Array) -> Any:
    """`function` of each entry and of its column's values; it must leave zeros as they are."""
    if isinstance(X, Entries):
        return replace(X, values=function(X.values, *(each[X.columns] for each in per_column)))
    if isinstance(X, csr_array):
        return _like(X, function(X.data, *(each[X.indices] for each in per_column)))
    return function(X, *(each[None] for each in per_column))


def take_columns(X: Matrix | Entries, columns: Array) -> Any:
    if isinstance(X, Entries):
        return X.take_columns(columns)
    return X[:, columns]


def own_class(values: Array, y: Array) -> Array:
    """Each row's value at its own class: (..., K, n) gives (..., n). NaN where y is."""
    if namespace(values) is np:
        return values[..., y.astype(np.intp), np.arange(len(y))]
    return jnp.where(_is_own(values, y), values, 0).sum(-2) + per_row(0 * y, values[..., 0, :])


def with_own_class(values: Array, y: Array, new: Array | float) -> Array:
    """`values`, of shape (K, n), with `new` at each row's own class. It may be overwritten."""
    if namespace(values) is np:
        values[y.astype(np.intp), np.arange(len(y))] = new
        return values
    return jnp.where(_is_own(values, y), per_row(jnp.asarray(new, values.dtype), values), values)


def csr_view(values: np.ndarray, columns: np.ndarray, starts: np.ndarray, width: int) -> csr_array:
    """A CSR array on these very buffers.

    SciPy copies a slice if it can see that it is a small part of a larger array; through a
    memoryview it cannot.
    """
    parts = np.asarray(values.data), np.asarray(columns.data), starts
    return csr_array(parts, shape=(len(starts) - 1, width))


def convert(values: Matrix | Entries | None, dtype: DTypeLike) -> Any:
    """`values` in `dtype`, copied only if it must be."""
    if values is None or values.dtype == dtype:
        return values
    if isinstance(values, csr_array | Entries):  # SciPy's own way would sort the user's array
        return entrywise(lambda entries: entries.astype(dtype), values)
    return values.astype(dtype)


def _precisely(
    product: Callable[..., Array], a: Array, b: Array, on_cpu: Callable[..., Array] | None = None
) -> Array:
    """By default a GPU multiplies float32 in TF32, which keeps about three digits.

    A CPU never does, and asking it for the highest precision can make it ten times as slow.
    """
    return jax.lax.platform_dependent(
        a, b, cpu=on_cpu or product, default=partial(product, precision="highest")
    )


def _by_short_sums(values: Array, X: Array) -> Array:
    """values @ X. A CPU adds row after row, which in float32 loses three digits on sorted rows."""
    if isinstance(X, csr_array) or not (done := len(X) // _TILE_ROWS * _TILE_ROWS):
        return values @ X
    tiles = X[:done].reshape(done // _TILE_ROWS, _TILE_ROWS, X.shape[1])
    parts = values[:done].reshape(-1, 1, _TILE_ROWS) @ tiles
    return parts.sum(0, float)[0].astype(np.float32) + values[done:] @ X[done:]


def _is_own(values: Array, y: Array) -> Array:
    return per_row(jnp.arange(values.shape[-2], dtype=y.dtype)[:, None] == y[None], values)


def _like(X: csr_array, values: np.ndarray) -> csr_array:
    return csr_view(values, X.indices, X.indptr, X.shape[1])


def _tiles(X: Matrix, logits: int) -> Any:
    """Most of X's rows as a stack of small matrices; none, if that would not be faster."""
    rows = min(_TILE_PRODUCTS // max(logits * X.shape[1], 1), _TILE_ROWS)
    if (
        not (isinstance(X, np.ndarray) and X.flags.c_contiguous and X.size)
        or logits > _FEW
        or rows < 2 * logits
    ):
        return ()
    return X[: len(X) // rows * rows].reshape(-1, rows, X.shape[1]) if len(X) >= 4 * rows else ()

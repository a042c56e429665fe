"""Weighted Gram matrices of the rows (x_i, 1), from which every Hessian is made.

Weights are never negative. A `rough` matrix may be made in float32, or on a GPU in TF32: its rows
then differ from X's in the last digits, which is good enough to steer by.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from jaxlogreg.maths.arrays import Array, Matrix, back_project, csr_view, namespace
from jaxlogreg.maths.backend import matmul
from jaxlogreg.maths.sparse import Entries

# BLAS makes a Gram matrix faster than SciPy from a small block in which 1 entry in so many is set.
CROWDED, _SMALL = 30, 2**22
_NARROW = 32  # columns; for fewer, one large product beats a small one for each pair of classes


def gram(X: Matrix, weight: Array, rough: bool = False) -> Array:
    """sum_i weight_i (x_i, 1) (x_i, 1)^T."""
    xp, X = namespace(weight), _dense_if_crowded(X)
    if xp is jnp and rough:
        ones = jnp.ones((len(X), 1), X.dtype)
        return _in_tf32(jnp.concatenate([X, ones], 1) * jnp.sqrt(weight)[:, None])
    if xp is jnp:
        inner, edge = back_project((X * weight[:, None]).T, X), back_project(weight, X)
    elif isinstance(X, csr_array):
        values = X.data * np.repeat(weight, np.diff(X.indptr))
        inner = (X.T.tocsr() @ csr_view(values, X.indices, X.indptr, X.shape[1])).toarray()
        edge = weight @ X
    else:  # BLAS sees the symmetry and does half the work
        root = np.sqrt(weight).astype(np.float32 if rough else weight.dtype)
        scaled = np.multiply(X, root[:, None], dtype=root.dtype)
        inner, edge = scaled.T @ scaled, root @ scaled
    edge = xp.concatenate([edge, weight.sum(keepdims=True).astype(edge.dtype)])
    return xp.concatenate([xp.concatenate([inner, edge[:-1, None]], axis=1), edge[None]])


def pair_grams(X: Matrix, p: Array, weight: Array, rough: bool = False) -> Array:
    """`gram` with the weights weight_i p_ji p_ki at [j, k], and zero where j = k."""
    xp, classes, side = namespace(p), len(p), X.shape[1] + 1
    apart = ~np.eye(classes, dtype=bool)[:, :, None, None]
    X = _dense_if_crowded(X)
    if xp is jnp or (isinstance(X, np.ndarray) and side <= _NARROW):
        dtype = np.float32 if rough else p.dtype
        columns = xp.concatenate([X.T, xp.ones((1, len(X)), dtype)], dtype=dtype)
        factors = (p * xp.sqrt(weight)[None]).astype(dtype)
        scaled = (factors[:, None] * columns[None]).reshape(classes * side, len(X))
        found = _in_tf32(scaled.T) if rough and xp is jnp else matmul(scaled, scaled.T)
        return xp.where(apart, found.reshape((classes, side) * 2).transpose(0, 2, 1, 3), 0)

    def of_pair(pair: Array) -> Array:
        return gram(X, weight * p[pair[0]] * p[pair[1]], rough)

    pairs, place = np.argwhere(np.tri(classes, k=-1)), np.zeros((classes, classes), int)
    place[*pairs.T] = np.arange(len(pairs))
    found = np.stack([*map(of_pair, pairs)])
    return xp.where(apart, found[place + place.T], 0)


def _dense_if_crowded(X: Matrix | Entries) -> Any:
    if isinstance(X, Entries):  # a card multiplies zeros sooner than it finds pairs of entries
        return X.toarray()
    if isinstance(X, csr_array) and X.shape[0] * X.shape[1] < min(CROWDED * X.nnz, _SMALL):
        return X.toarray()
    return X


def _in_tf32(scaled: Array) -> Array:
    """scaled^T scaled. Both are the same rounded numbers, so the error is of the second order.

    Tensor cores round sums down, so those are kept short.
    """
    n, side = scaled.shape
    size = min(max(1024, 8 << side.bit_length()), n)
    scaled = jnp.pad(scaled.astype(np.float32), ((0, -n % size), (0, -side % 8)))
    scaled = scaled.reshape(-1, size, scaled.shape[1])
    parts = jnp.einsum("bij,bik->bjk", scaled, scaled, precision="tensorfloat32")
    return parts.sum(0)[:side, :side]

"""Large float32 products on tensor cores, with float32's accuracy.

A float32 is exactly the sum of three bfloat16 pieces. Of the nine products of pieces, the six
largest carry all but 2^-24 of the whole, and each is exact. An H100 makes the six sooner than one
product in float32.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

# The pieces to pair, 0 being the largest. The small products go first, before the sums are large.
_OF_X, _OF_OTHER = (2, 0, 1, 1, 0, 0), (0, 2, 1, 0, 1, 0)
_ROWS = 256  # in one sum, which tensor cores round down at each step
_LEAST = 256  # logits and columns; with fewer, making the pieces takes longer than they save
CARDS = ("NVIDIA H100", "NVIDIA H200")  # on which this, and the fused kernel, have been run


def pays(other: Any, X: Any) -> bool:
    """Whether to make `project` or `back_project` of X and the other factor from pieces."""
    return (
        other.ndim == X.ndim == 2
        and other.dtype == X.dtype == jnp.float32
        and min(len(other), X.shape[1], len(X) // 8) >= _LEAST
        and jax.local_devices()[0].device_kind.startswith(CARDS)
    )


def _with_slope_of(plain: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    """Autodiff would round derivatives to the pieces' dtype, so it is given the plain product."""

    def decorated(function: Any) -> Any:
        product = jax.custom_jvp(function)
        product.defjvps(lambda d, _, a, b: plain(d, b), lambda d, _, a, b: plain(a, d))
        return product

    return decorated


@_with_slope_of(lambda X, coef: jnp.matmul(coef, X.T, precision="highest"))
def project(X: Any, coef: Any) -> Any:
    return _product("kpd,npd->kn", _pieces(coef, _OF_OTHER), _pieces(X, _OF_X))


@_with_slope_of(lambda values, X: jnp.matmul(values, X, precision="highest"))
def back_project(values: Any, X: Any) -> Any:
    def in_runs(pieces: Any) -> Any:
        padded = jnp.pad(pieces, ((0, -len(X) % _ROWS), (0, 0), (0, 0)))
        return padded.reshape(-1, _ROWS * len(_OF_X), pieces.shape[-1])

    factors = _pieces(values.T, _OF_OTHER), _pieces(X, _OF_X)
    return _product("rnk,rnd->rkd", *map(in_runs, factors)).sum(0)


def _pieces(matrix: Any, which: tuple[int, ...]) -> Any:
    """(rows, pieces, columns). XLA would drop a cast there and back, but not this rounding."""
    first = jax.lax.reduce_precision(matrix, 8, 7)
    second = jax.lax.reduce_precision(matrix - first, 8, 7)
    pieces = first, second, matrix - first - second
    return jnp.stack([pieces[each].astype(jnp.bfloat16) for each in which], axis=1)


def _product(pattern: str, a: Any, b: Any) -> Any:
    return jnp.einsum(pattern, a, b, precision="default", preferred_element_type=jnp.float32)

"""Control flow and linear algebra that run at once on NumPy values, and are traced on JAX's.

With these the solver is written once. Host arrays and streams run it eagerly, since compiling would
cost more than most fits; `solve`, and fits on a card, compile it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import get_lapack_funcs

from jaxlogreg.maths.arrays import Array, namespace

_CONCRETE = np.generic, bool, np.ndarray


def select[Value](condition: Any, if_true: Value, if_false: Value) -> Value:
    """One of two pytrees of the same structure."""
    if isinstance(condition, _CONCRETE):
        return if_true if condition else if_false
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def cond[Value](condition: Any, if_true: Callable[[], Value], if_false: Value) -> Value:
    """`select`, where NumPy works out the first value only if it is wanted."""
    if isinstance(condition, _CONCRETE):
        return if_true() if condition else if_false
    return select(condition, if_true(), if_false)


def while_loop[State](
    running: Callable[[State], Any], body: Callable[[State], State], state: State
) -> State:
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(state)):
        return jax.lax.while_loop(running, lambda old: _like(body(old), old), _like(state, state))
    while running(state):
        state = body(state)
    return state


def set_at(array: Array, index: Any, values: Array) -> Array:
    """`array` with `values` at `index`. A NumPy array is overwritten."""
    if isinstance(array, jax.Array):
        return array.at[index].set(jnp.asarray(values, array.dtype))
    array[index] = values
    return array


def plus_diagonal(matrix: Array, diagonal: Array) -> Array:
    """A NumPy matrix is overwritten."""
    if isinstance(matrix, jax.Array):
        return matrix + jnp.eye(len(matrix), dtype=matrix.dtype) * diagonal.astype(matrix.dtype)
    matrix.flat[:: len(matrix) + 1] += diagonal
    return matrix


def cholesky(matrix: Array) -> tuple[Array, Array]:
    """The lower factor of a unit-diagonal matrix plus a multiple of I; and that multiple.

    The multiple starts at the level of rounding, and grows until the sum is positive definite.
    """
    xp = namespace(matrix)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        shift = 10 * state[1]
        shifted = plus_diagonal(matrix.copy(), shift)
        if isinstance(shifted, jax.Array):
            return jax.lax.linalg.cholesky(shifted, symmetrize_input=False), shift
        upper, failed = get_lapack_funcs("potrf", [shifted])(shifted.T, overwrite_a=True)
        return np.full_like(matrix, np.nan) if failed else upper.T, shift

    def failed(state: tuple[Array, Array]) -> Array:
        return ~xp.isfinite(state[0][-1, -1]) & (state[1] < 1)

    least = xp.finfo(matrix.dtype).eps * xp.ones((), matrix.dtype)
    return while_loop(failed, attempt, (xp.broadcast_to(least * xp.nan, matrix.shape), least))


def invert_lower(lower: Array) -> Array:
    """The inverse of a lower triangular matrix. A NumPy matrix is overwritten."""
    if isinstance(lower, jax.Array):
        identity = jnp.eye(len(lower), dtype=lower.dtype)
        return jax.lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)
    return get_lapack_funcs("trtri", [lower])(lower.T, overwrite_c=True)[0].T


def solve_within(matrix: Array, active: Array, vector: Array, factors: dict[bytes, Any]) -> Array:
    """Solve the equations marked `active`, of a unit-diagonal matrix; other entries are 0.

    NumPy keeps the last factor in `factors`, for the next call with this matrix.
    """
    if isinstance(matrix, jax.Array):
        lower = cholesky(plus_diagonal(matrix * active * active[:, None], ~active))[0]
        return jax.scipy.linalg.cho_solve((lower, True), vector * active)
    solution, places, key = np.zeros(len(vector)), np.flatnonzero(active), active.tobytes()
    if len(places):
        if key not in factors:
            factors.clear()
            factors[key] = cholesky(matrix.take(places, 0).take(places, 1))[0].T
        solution[places] = get_lapack_funcs("potrs", [matrix])(factors[key], vector[places])[0]
    return solution


def matmul(a: Array, b: Array) -> Array:
    """a @ b, which a GPU would otherwise work out in TF32."""
    return a @ b if type(a) is np.ndarray else jnp.matmul(a, b, precision="highest")


def _like(new: Any, old: Any) -> Any:
    """With the dtypes of `old`. Under `shard_map`, every leaf also varies over the mesh."""
    axes = jax.sharding.get_abstract_mesh().manual_axes

    def conformed(leaf: Any, other: Any) -> Any:
        leaf = jnp.asarray(leaf).astype(jnp.result_type(other))
        missing = tuple(
            axis for axis in axes if axis not in jax.typeof(leaf).manual_axis_type.varying
        )
        return jax.lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(conformed, new, old)

"""Each class's block of the Hessian, from rows drawn for that class, kept as its inverse's root.

On the host the classes are shared out among threads and factored by LAPACK. On an accelerator they
go through one compiled function, several at a time, and large roots stay there.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import issparse

from jaxlogreg.data import threads
from jaxlogreg.data.compiled import ask, compute, fetch, within_reach
from jaxlogreg.data.sampling import first_true
from jaxlogreg.maths import binary
from jaxlogreg.maths.arrays import Array, back_project, convert, namespace, project
from jaxlogreg.maths.sparse import Csr
from jaxlogreg.objective.budget import BLOCK_ROWS_PER_COLUMN
from jaxlogreg.objective.whitening import inverse_cholesky

_SHRINKAGE = 1e-5  # of a block towards its diagonal, for what its few rows miss
_DAMPINGS = 17  # tries, from ten rounding errors up and tenfold each, until a block is definite
_BATCH_BYTES = 2**31  # for the classes that an accelerator works on at once


class Recipe(NamedTuple):
    """What all classes' blocks have in common."""

    columns: Array  # None for all of them
    shift: Array
    ridge: Array
    reach: Array  # how much each row's variance counts
    total_weight: Array
    fit_intercept: Array


class Roots(NamedTuple):
    """(R diag s)^T (R diag s) inverts a class's block. One R may serve all classes."""

    roots: Array
    scales: Array
    slack: Array  # what shrinking and damping have added to each block's diagonal

    def times(self, factors: Array) -> "Roots":
        """Each class's block, multiplied by its factor."""
        return Roots(self.roots, self.scales / np.sqrt(factors), self.slack * factors)

    def solve(self, gradient: Array) -> Array:
        scaled = (gradient * self.scales).astype(np.float32)
        if len(self.roots) == 1 or not isinstance(self.roots, np.ndarray):
            return ask(_solve, self.roots, scaled) * self.scales

        def apply(classes: Sequence[int]) -> None:
            for k in classes:
                scaled[k] = self.roots[k] @ scaled[k] @ self.roots[k]

        threads.in_ranges(apply, range(len(scaled)))
        return scaled * self.scales

    def variances(self) -> Array:
        """The diagonals of the inverses."""
        return ask(_column_squares, self.roots) * self.scales**2


def inverse_roots(
    X: Array, variances: Array, known: Array, recipe: Recipe, rng: np.random.Generator
) -> Roots:
    """A block for each row of `known`, the diagonals on all rows; if only one, for all classes."""
    tickets = rng.random(X.shape[0], np.float32)
    if isinstance(X, jax.Array | Csr):
        roots, *rest = compute(_on_device, X, variances, known, tickets, recipe)
        return Roots(within_reach(roots), *fetch(tuple(rest)))
    groups, side = _grouped(variances, known), len(recipe.ridge)
    found = Roots(np.empty((len(known), side, side), np.float32), *np.empty((2, len(known), side)))

    def invert(classes: Sequence[int]) -> None:
        for k in classes:
            chance = _chances(groups[k], recipe)
            rows = np.flatnonzero(tickets < chance)
            unit, found.scales[k], added, diagonal = _block(
                X, rows, groups[k][rows] / chance[rows], known[k], recipe
            )
            for damping in 10.0 ** np.arange(1, 1 + _DAMPINGS) * np.finfo(unit.dtype).eps:
                np.fill_diagonal(unit, 1 + damping)
                found.roots[k] = inverse_cholesky(unit)
                if np.isfinite(found.roots[k, -1]).all():
                    break
            found.slack[k] = added + damping * diagonal

    threads.in_ranges(invert, range(len(known)))
    return found


def _on_device(X: Array, variances: Array, known: Array, tickets: Array, recipe: Recipe) -> Any:
    side, n = len(recipe.ridge), len(tickets)
    wanted = BLOCK_ROWS_PER_COLUMN * side
    room = min(wanted + 4 * int(wanted**0.5), n)
    if isinstance(X, Csr):
        X = convert(X[:], recipe.shift.dtype).toarray(recipe.columns)
        recipe = recipe._replace(columns=None)

    def invert(of_class: tuple[Array, Array]) -> tuple[Array, ...]:
        variance, known = of_class
        chance = _chances(variance, recipe)
        rows = first_true(tickets < chance, room)
        weight = jnp.where(rows < n, variance[rows] / chance[rows], 0)
        unit, scale, added, diagonal = _block(
            X, jnp.where(rows < n, rows, rows[0]), weight, known, recipe
        )

        def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
            damping = (10.0 ** state[0] * jnp.finfo(unit.dtype).eps).astype(unit.dtype)
            damped = jnp.where(jnp.eye(side, dtype=bool), 1 + damping, unit)
            return state[0] + 1, inverse_cholesky(damped)

        def failed(state: tuple[Array, Array]) -> Array:
            return (state[0] <= _DAMPINGS) & ~jnp.isfinite(state[1][-1]).all()

        tries, root = jax.lax.while_loop(failed, attempt, (1, jnp.full_like(unit, jnp.nan)))
        damping = 10.0 ** (tries - 1) * jnp.finfo(unit.dtype).eps
        return root.astype(np.float32), scale, added + damping * diagonal

    groups, most = _grouped(variances, known), _BATCH_BYTES // (12 * (room * side + n))
    # A size that divides the classes leaves no remainder, which would be compiled apart and joined.
    size = max(size for size in range(1, max(most, 1) + 1) if len(known) % size == 0)
    return jax.lax.map(
        invert,
        (groups, known),
        batch_size=size if 4 * size > most else min(max(most, 1), len(known)),
    )


def _grouped(variances: Array, known: Array) -> Array:
    return variances if len(known) == len(variances) else variances.mean(0, keepdims=True)


def _chances(variances: Array, recipe: Recipe) -> Array:
    """Of each row to be drawn: in proportion to its variance, as far as a chance can be."""
    xp, wanted = namespace(variances), BLOCK_ROWS_PER_COLUMN * len(recipe.ridge)
    chance = variances * recipe.reach
    for _ in range(2):
        chance = xp.minimum(chance * (wanted / chance.sum()), 1)
    return chance


def _block(X: Array, rows: Array, weight: Array, known: Array, recipe: Recipe) -> Any:
    """The block of these rows, penalised, shrunk and scaled but for its diagonal.

    Also returns the scale, what shrinking added to the diagonal, and the diagonal.
    """
    xp, dtype = namespace(weight), recipe.shift.dtype
    if recipe.columns is None:
        X = X[rows]
    else:
        X = X[rows][:, recipe.columns] if issparse(X) else X[xp.ix_(rows, recipe.columns)]
    X = convert(X, dtype)
    X = X - recipe.shift if xp is jnp or recipe.shift.any() else X
    matrix = binary.hessian((weight / recipe.total_weight).astype(dtype), 1, X, dtype == np.float32)
    drawn = matrix.diagonal().astype(float)
    diagonal = xp.where(drawn < known / 4, known, drawn)  # the rows drawn missed that column
    centred = matrix[-1].astype(float) ** 2 / xp.maximum(diagonal[-1], 1e-300)
    shrinkage = _SHRINKAGE * xp.maximum(diagonal - centred * recipe.fit_intercept, 0)
    diagonal += recipe.ridge + shrinkage
    diagonal *= xp.append(xp.ones(len(diagonal) - 1), recipe.fit_intercept)
    scale = xp.where(diagonal > 0, diagonal, np.inf) ** -0.5
    matrix *= scale.astype(dtype)
    matrix *= scale.astype(dtype)[:, None]
    return matrix, scale, shrinkage, diagonal


def _solve(roots: Array, gradient: Array) -> Array:
    if len(roots) == 1:
        return back_project(project(roots[0], gradient), roots[0])
    return jax.vmap(lambda root, slope: back_project(project(root, slope), root))(roots, gradient)


def _column_squares(roots: Array) -> Array:
    return namespace(roots).einsum("kij,kij->kj", roots, roots)

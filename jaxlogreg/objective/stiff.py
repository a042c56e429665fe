"""A few sparse rows that are far longer than the rest, such as the longest documents of a corpus.

A small step takes such a row from no curvature to more than all other rows have, so a Hessian that
holds it is out of date at once. These rows are therefore kept apart, H = M + A^T D A, where only
the small diagonal D follows the descent. Woodbury's identity gives the inverse:

    H^-1 = M^-1 - M^-1 A^T (D^-1 + A M^-1 A^T)^-1 A M^-1
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array, hstack

from jaxlogreg.data import threads
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.maths.arrays import Array, back_project, entrywise
from jaxlogreg.objective.objective import Objective
from jaxlogreg.objective.roots import Roots

_MOST = 300  # rows; more save passes, but each step factors a matrix of this side
_MOST_CLASSES = 100  # each has such a matrix
_LONG = 4  # times the median row's squared length
_STIFF = 10  # times the penalty's curvature, when the row is undecided
_STIFFEST = 1e9  # times the curvature of the rest; beyond, the identity would cancel to noise
_SURE = 0.25  # the power of its variance by which a row counts: one that is sure now may wake up
_MOVED = 1.2  # the factor by which some row's curvature must change to be followed


def choose(objective: Objective, sample: Objective, sizes: Array, variances: Array) -> Array:
    """The rows to keep apart, given each one's squared length and its variances."""
    rows = objective.rows
    whole = isinstance(rows, ResidentRows) and sample.rows.n == rows.n
    if not (rows.sparse and whole and objective.l2 and objective.classes <= _MOST_CLASSES):
        return np.zeros(0, np.intp)
    outweighs = 8 * _STIFF * objective.l2 * rows.n
    long = np.flatnonzero(sizes > max(_LONG * np.median(sizes), outweighs))
    claims = sizes[long] * variances[:, long].sum(0) ** _SURE
    return np.sort(long[np.argsort(-claims)[:_MOST]])


class StiffRows:
    def __init__(self, X: csr_array, heavy: Array, roots: Roots, inverse_diagonal: Array) -> None:
        """M^-1 is `roots` on the `heavy` columns, and `inverse_diagonal` on the others."""
        self._rows = A = hstack([X, np.ones((X.shape[0], 1))], "csr", np.float64)
        inside, light = A[:, heavy].toarray(), np.ones(A.shape[1])
        light[heavy] = 0
        outside = entrywise(np.multiply, A, light).copy()
        outside.eliminate_zeros()
        across = outside.T.tocsr()
        self._grams = np.empty((len(inverse_diagonal), A.shape[0], A.shape[0]))
        self._stiffness: Array = None

        def fill(classes: Sequence[int]) -> None:
            for k in classes:
                whitened = (inside * roots.scales[k]) @ roots.roots[k % len(roots.roots)].T
                scaled = entrywise(np.multiply, outside, inverse_diagonal[k])
                self._grams[k] = (scaled @ across).toarray() + whitened @ whitened.T

        threads.in_ranges(fill, range(len(self._grams)))

    def follow(self, variances: Array) -> None:
        """Take these rows' curvature, for each class."""
        lengths = self._grams.diagonal(axis1=1, axis2=2)
        variances = np.minimum(variances, _STIFFEST / lengths)
        stiffness = 1 + variances * lengths
        if self._stiffness is not None and np.abs(
            np.log(stiffness / self._stiffness)
        ).max() < np.log(_MOVED):
            return
        self._stiffness, self._roots = stiffness, np.sqrt(variances)

        def factored(classes: Sequence[int]) -> list[Array]:
            found = []
            for k in classes:
                matrix = self._grams[k] * self._roots[k] * self._roots[k, :, None]
                np.fill_diagonal(matrix, stiffness[k] * (1 + 1e-10))
                found.append(cho_factor(matrix.T, overwrite_a=True, check_finite=False))
            return found

        parts = threads.in_ranges(factored, range(len(variances)))
        self._factors = [factor for part in parts for factor in part]

    def solve(self, gradient: Array, rest: Callable[[Array], Array]) -> Array:
        """H^-1 gradient, where `rest` applies M^-1."""
        step = rest(gradient)
        pushes = self._roots * (self._rows @ step.T).T
        for factor, push in zip(self._factors, pushes, strict=True):
            push[:] = cho_solve(factor, push, check_finite=False)
        step -= rest(back_project(self._roots * pushes, self._rows))
        return step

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
from jaxlogreg.data.compiled import ask, fetch
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.maths.arrays import Array, back_project, entrywise
from jaxlogreg.objective.objective import Objective
from jaxlogreg.objective.roots import Roots

_MOST, _CONTESTS = 300, 1_000  # rows, and terms of D; more save passes, but each step factors them
_MOST_CLASSES = 50  # each has a matrix over these rows
_LONG = 4  # times the median row's squared length
_STIFF = 10  # times the penalty's curvature, when the row is undecided
_STIFFEST = 1e9  # times the curvature of the rest; beyond, the identity would cancel to noise
_SURE = 0.25  # the power of its variance by which a row counts: one that is sure now may wake up
_AWAKE = 1e-3  # of the mean variance: the least by which any row counts
_SLACK = 0.05  # times the curvature of the rest; a term with less is left out


def choose(objective: Objective, sizes: Array, variances: Array) -> Array:
    """The rows to keep apart, given the squared length and the variances of every row."""
    rows = objective.rows
    resident = isinstance(rows, ResidentRows)
    if not (rows.sparse and resident and objective.l2 and objective.classes <= _MOST_CLASSES):
        return np.zeros(0, np.intp)
    sizes, variances = fetch(sizes), ask(_by_row, variances)
    outweighs = 8 * _STIFF * objective.l2 * rows.n
    long = np.flatnonzero(sizes > max(_LONG * np.median(sizes), outweighs))
    claims = sizes[long] * variances[long] ** _SURE
    return np.sort(long[np.argsort(-claims)[:_MOST]])


def _by_row(variances: Array) -> Array:
    return variances.sum(0) + _AWAKE * variances.mean()


class StiffRows:
    def __init__(self, X: csr_array, heavy: Array, roots: Roots, inverse_diagonal: Array) -> None:
        """M^-1 is `roots` on the `heavy` columns, and `inverse_diagonal` on the others."""
        self._rows = A = hstack([X, np.ones((X.shape[0], 1))], "csr", np.float64)
        roots = fetch(roots)
        inside, light = A[:, heavy].toarray(), np.ones(A.shape[1])
        light[heavy] = 0
        outside = entrywise(np.multiply, A, light).copy()
        outside.eliminate_zeros()
        across = outside.T.tocsr()
        self._grams = np.empty((len(inverse_diagonal), A.shape[0], A.shape[0]))

        def fill(classes: Sequence[int]) -> None:
            for k in classes:
                whitened = (inside * roots.scales[k]) @ roots.roots[k % len(roots.roots)].T
                scaled = entrywise(np.multiply, outside, inverse_diagonal[k])
                self._grams[k] = (scaled @ across).toarray() + whitened @ whitened.T

        threads.in_ranges(fill, range(len(self._grams)))

    def follow(self, curvature: Array, weight: Array) -> None:
        """Take these rows' curvature, as `sums.curvature` gives it."""
        lengths = self._grams.diagonal(axis1=1, axis2=2)
        rows, signs, bends = _contests(np.atleast_2d(curvature), weight, lengths)
        reach = (np.abs(signs) * lengths[:, rows]).sum(0)
        bends = np.minimum(bends, _STIFFEST / reach)
        kept = np.argsort(-bends * reach)[
            : min(np.count_nonzero(bends * reach > _SLACK), _CONTESTS)
        ]
        self._which, self._signs = rows[kept], signs[:, kept] * np.sqrt(bends[kept])
        matrix = np.zeros((len(kept), len(kept)))
        for gram, signs in zip(self._grams, self._signs, strict=True):
            party = np.flatnonzero(signs)
            part = gram[np.ix_(self._which[party], self._which[party])]
            matrix[np.ix_(party, party)] += part * signs[party] * signs[party, None]
        np.fill_diagonal(matrix, (1 + matrix.diagonal()) * (1 + 1e-10))
        self._factor = cho_factor(matrix.T, overwrite_a=True, check_finite=False)

    def solve(self, gradient: Array, rest: Callable[[Array], Array]) -> Array:
        """H^-1 gradient, where `rest` applies M^-1."""
        step = rest(gradient)
        moved = (self._signs * (self._rows @ step.T).T[:, self._which]).sum(0)
        pushes = np.zeros((len(step), self._rows.shape[0]))
        np.add.at(
            pushes.T,
            self._which,
            (self._signs * cho_solve(self._factor, moved, check_finite=False)).T,
        )
        step -= rest(back_project(pushes, self._rows))
        return step


def _contests(curvature: Array, weight: Array, lengths: Array) -> tuple[Array, Array, Array]:
    """The terms of D: each one's row, its sign for each class, and its curvature.

    With K classes a row resists only moves that part its likeliest class from a rival.
    """
    classes, count = lengths.shape
    if classes == 1:
        return np.arange(count), np.ones((1, count)), curvature[0] * weight
    leaders = curvature.argmax(0)
    rivals, rows = np.nonzero(np.arange(classes)[:, None] != leaders)
    bends = (curvature * curvature.max(0) * weight)[rivals, rows]
    return rows, (np.eye(classes)[:, leaders[rows]] - np.eye(classes)[:, rivals]), bends

"""Errors for rows that come in clusters, within which they may be correlated in any way."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack, issparse

from jaxlogreg.data.resident import in_order
from jaxlogreg.inputs import labels
from jaxlogreg.inputs.checks import per_row
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, Matrix
from jaxlogreg.maths.sums import Block
from jaxlogreg.objective.objective import Objective

_VALUES = 2**22  # that are worked on at once


class Clusters(NamedTuple):
    codes: np.ndarray  # each row's cluster, numbered from 0
    scale: Any = 1.0  # multiplies each row's score

    @classmethod
    def of(cls, cluster: Any, n: int) -> "Clusters":
        given = per_row("cluster", cluster, (n,))
        try:
            names = labels.find_classes(given)
        except ValueError as error:  # a missing label, or labels of mixed kinds
            raise ValueError("cluster" + str(error).removeprefix("y")) from None
        return cls(labels.encode(given, names).astype(np.intp))

    def score_covariance(
        self, objective: Objective, theta: Array, root: Array
    ) -> tuple[np.ndarray, int]:
        """As `information.score_covariance`, of the clusters' gradients; and their number."""
        size, view = int(self.codes.max()) + 1, objective.view(theta)
        counts, sparse = np.zeros(size, bool), objective.rows.sparse
        totals: Any = (csr_array if sparse else np.zeros)((size, theta.size))
        scale = np.broadcast_to(self.scale, len(self.codes))
        for span, stored in _blocks(
            objective, len(self.codes) if sparse else _VALUES // theta.size
        ):
            block, codes = view.read(stored), self.codes[span]
            counts[codes if block.weight is None else codes[block.weight > 0]] = True
            residuals = sums.weighted(sums.residuals(view.params, block), block) * scale[span]
            if sparse:
                totals += hstack(_sums(residuals, block.X, codes, size), format="csr")
            else:
                present, local = np.unique(codes, return_inverse=True)
                totals[present] += np.hstack(_sums(residuals, block.X, local, len(present)))
        if getattr(objective.rows, "reordered", False):
            raise ValueError(
                "cluster is matched to the rows by position, and these batches change their order "
                "between passes. Give summary batches that do not shuffle."
            )
        step = max(_VALUES // theta.size, 1)
        parts = (totals[start : start + step] @ root.T for start in range(0, size, step))
        return sum(part.T @ part for part in parts) / objective.total_weight, int(counts.sum())


def correction(clusters: int, observations: float, parameters: int) -> float:
    """For small samples, as in statsmodels."""
    if clusters < 2:
        raise ValueError("cluster has only one value among the rows with weight; it needs many.")
    spare = observations - parameters
    return clusters / (clusters - 1) * ((observations - 1) / spare if spare > 0 else 1)


def _blocks(objective: Objective, size: int) -> Iterator[tuple[slice, Block]]:
    done, size = 0, max(size, 1)
    for piece in in_order(objective.rows):
        for start in range(0, len(piece.y), size):
            block = piece if len(piece.y) <= size else piece.select(slice(start, start + size))
            if (done := done + len(block.y)) <= objective.rows.n:  # else the stream will complain
                yield slice(done - len(block.y), done), block


def _sums(residuals: Array, X: Matrix, codes: np.ndarray, size: int) -> list[Matrix]:
    """Each cluster's gradient, in parts that stand side by side as the entries of theta do."""
    parts: list[Matrix] = []
    for values in np.atleast_2d(residuals):
        members = csr_array((values, (codes, np.arange(len(codes)))), shape=(size, len(codes)))
        intercept = members.sum(1)[:, None]
        parts += [members @ X, csr_array(intercept) if issparse(X) else intercept]
    return parts

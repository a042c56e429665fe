"""Numbers and levels, side by side, as the matrix that a model sees."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from jaxlogreg.tables.encoding import Encoding

# A dense row is read about this many times as fast as a sparse one, entry for entry.
_SPARSE_RATIO, _SPARSE_TERMS = 4, 200


class Design:
    def __init__(self, encoding: Encoding) -> None:
        sizes = encoding.sizes()
        self._starts = np.cumsum(sizes) - sizes
        self._is_number = np.array([isinstance(column, str) for column in encoding.columns], bool)
        self.terms = int(sizes.sum())
        self.is_sparse = self.terms > max(_SPARSE_TERMS, _SPARSE_RATIO * len(sizes))
        self.row_bytes = 12 * len(sizes) if self.is_sparse else 8 * self.terms

    def matrix(self, numbers: np.ndarray, levels: Sequence[np.ndarray]) -> Any:
        """`levels` holds each category's level in each row. The first, or -1, sets no term."""
        if not levels:
            return numbers
        if self.is_sparse:
            return self._sparse(numbers, levels)
        X = np.zeros((len(numbers), self.terms), order="F")
        X[:, self._starts[self._is_number]] = numbers
        for start, level in zip(self._starts[~self._is_number], levels, strict=True):
            rows = np.flatnonzero(level > 0)
            X[rows, start + level[rows] - 1] = 1
        return X

    def _sparse(self, numbers: np.ndarray, levels: Sequence[np.ndarray]) -> csr_array:
        rows, level = len(numbers), np.stack(levels, axis=1)
        values = np.empty((rows, len(self._starts)))
        values[:, self._is_number], values[:, ~self._is_number] = numbers, level > 0
        terms = np.tile(self._starts.astype(np.int32), (rows, 1))
        terms[:, ~self._is_number] += level - 1
        stored = values != 0
        ends = np.append(0, np.cumsum(stored.sum(1))).astype(np.int32)
        return csr_array((values[stored], terms[stored], ends), shape=(rows, self.terms))

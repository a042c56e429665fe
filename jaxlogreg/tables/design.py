"""The encoder of frames and files: a table's numbers and texts as the matrix that a model sees."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from jaxlogreg.tables.dataset import Unseen
from jaxlogreg.tables.encoding import Encoding, name_of
from jaxlogreg.tables.source import Texts
from jaxlogreg.tables.spelling import tidy

# With more terms than this for each column, CSR is smaller, and about as quick to read.
_SPARSE_RATIO = 2
_BLOCK_CELLS = 2**16  # are written at a time, so that they stay in the cache


class Design:
    def __init__(self, encoding: Encoding) -> None:
        columns, sizes = encoding.with_indicators(), encoding.sizes()
        self._categories, self._spelling = encoding.categories, encoding.spelling
        self._starts = np.cumsum(sizes) - sizes
        self._is_number = np.array([isinstance(column, str) for column in columns], bool)
        self._fills = np.array([encoding.fills.get(name, np.nan) for name in encoding.numbers])
        filled = {name: k for k, name in enumerate(encoding.numbers) if name in encoding.fills}
        # For each column of levels: the number that it is the indicator of, if it is one.
        self._indicated = [filled.get(name_of(c)) for c in columns if not isinstance(c, str)]
        self.terms = int(sizes.sum())
        self.is_sparse = self.terms > _SPARSE_RATIO * len(sizes)
        self.row_bytes = 12 * len(sizes) if self.is_sparse else 8 * self.terms

    def absent(self, numbers: np.ndarray) -> np.ndarray:
        """The missing numbers that no indicator stands for."""
        return np.isnan(numbers) & np.isnan(self._fills)[None]

    def levels(
        self, texts: Sequence[Texts], usable: np.ndarray, unseen: dict[str, Unseen], mark: str = "."
    ) -> list[np.ndarray]:
        """Each category's level in the usable rows: -1 for a new one, which `unseen` counts."""
        levels, rows = [], slice(None) if usable.all() else usable
        for category, (spellings, of_row) in zip(self._categories, texts, strict=True):
            of_row, level = of_row[rows], category.find(spellings, self._spelling, mark)
            levels.append(level[of_row])
            if levels[-1].min(initial=0) < 0:
                counts = np.bincount(of_row, minlength=len(level))
                new = unseen.setdefault(category.name, Unseen())
                for k in np.flatnonzero((level < 0) & (counts > 0)):
                    key = category.key(spellings[k], self._spelling, mark)
                    new.rows += int(counts[k])
                    new.add(key, tidy(spellings[k]) if key else "(missing)", int(counts[k]))
        return levels

    def matrix(self, numbers: np.ndarray, levels: Sequence[np.ndarray]) -> Any:
        """`levels` holds each category's level in each row. The first, or -1, sets no term."""
        if len(levels) < len(self._indicated):
            missing, given = np.isnan(numbers), iter(levels)
            numbers = np.where(missing, self._fills[None], numbers)
            levels = [next(given) if k is None else missing[:, k] * 1 for k in self._indicated]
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
        """One entry for each cell of the table, and then the zeros taken out."""
        n, width, is_number = len(numbers), len(self._starts), self._is_number
        index = np.int32 if n * width < 2**31 else np.int64
        values, terms = np.empty((n, width)), np.empty((n, width), index)
        for start in range(0, n, step := max(_BLOCK_CELLS // width, 256)):
            rows = slice(start, start + step)
            level: Any = np.ones(values[rows].T.shape, index)
            level[~is_number] = [each[rows] for each in levels]
            block = (level > 0).astype(float)
            block[is_number] = numbers[rows].T
            level = np.maximum(level, 1) + (self._starts[:, None] - 1).astype(index)
            values[rows], terms[rows] = block.T, level.T
        ends = np.arange(n + 1, dtype=index) * width
        X = csr_array((values.ravel(), terms.ravel(), ends), shape=(n, self.terms))
        X.eliminate_zeros()
        return X

"""The rough centre and spread of each column, from a few rows."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from jaxlogreg.data.placement import where_it_lies
from jaxlogreg.data.rows import arithmetic_for
from jaxlogreg.maths.arrays import Array, convert, entrywise
from jaxlogreg.maths.sums import Block

ROWS = 512  # enough to tell a column's order of magnitude
_ENTRIES = 2**16  # fewer rows are taken if they are so wide
_PAIRED = 128  # rows; their products tell the trace of C^2 to within some percent
_EVEN = 4  # times the chance that two entries share a column, were all columns equally common
_FULL = 0.25  # of the entries; with more, sparse columns overlap too much for that to tell
_INDEPENDENT = 1.3  # times the width; a diagonal then steers as well as a Hessian would
_CANCELLED = 1e-5  # of the mean; a smaller spread is lost in the difference of two squares
_LARGEST = 1e140  # squares of values, and of their inverses, must stay well within float64


class Columns(NamedTuple):
    shift: Array  # subtracted from X inside each block; zero for most columns
    spread: Array  # the standard deviation; 1 for a column that looks constant
    size: Array  # the root mean square, after the shift
    rows: Block | None = None  # those described

    def typical(self) -> Array:
        """The size of an entry that is not zero, or not the first row's; 1 if none was seen.

        It is a mean of so low a power that outliers hardly count.
        """
        if self.rows is None:
            return self.size
        X, weight = convert(self.rows.X, np.float64), self.rows.weight
        X = X if issparse(X) else X - X[0]
        present = weight @ entrywise(lambda x: 1.0 * (x != 0), X)
        roots = weight @ entrywise(lambda x: np.sqrt(np.sqrt(np.abs(x))), X)
        return np.divide(roots, present, out=np.ones_like(roots), where=present > 0) ** 4

    def look_independent(self) -> bool:
        """Whether the correlation matrix C of the columns is near the identity.

        For two scaled rows the mean of (x.x')^2 is the trace of C^2, which is at least the width.
        A few sparse rows can only show whether some columns are far more common than the rest.
        """
        assert self.rows is not None
        if issparse(X := self.rows.X):
            counts = np.bincount(X.indices)
            even = X.shape[1] * (counts @ (counts - 1)) < _EVEN * X.nnz**2
            return bool(even and X.nnz < _FULL * X.shape[0] * X.shape[1])
        X = (X[:: -(-len(X) // _PAIRED)] - self.shift) / np.where(self.size > 0, self.size, 1)
        products = X[::2] @ X[1::2].T
        most = _INDEPENDENT * np.count_nonzero(self.size) * products.size
        return bool(np.vdot(products, products) < most)


def describe(block: Block, *, centre: bool) -> Columns:
    """Describe the columns, and with `centre` shift those whose mean would swamp their spread."""
    counted = np.arange(len(block.y)) if block.weight is None else np.flatnonzero(block.weight)
    rows = where_it_lies(block, 2)
    most = ROWS if rows.sparse else min(ROWS, max(_ENTRIES // max(rows.width, 1), _PAIRED))
    if len(counted) > most or block.weight is not None or rows.accelerated:
        block = rows.take(counted[:: -(-len(counted) // most)])
    weight = np.ones(len(block.y)) if block.weight is None else block.weight
    weight = weight / weight.sum()
    if issparse(block.X):
        X = convert(block.X, np.float64)
        mean, square = weight @ X, weight @ entrywise(np.square, X)
        spread = np.sqrt(np.maximum(square - mean**2, 0))
        if len(steady := np.flatnonzero(spread < _CANCELLED * np.abs(mean))):
            mean[steady], spread[steady] = _dense_moments(X[:, steady].toarray(), weight)
    else:
        _require_in_range(block.X)
        mean, spread = _dense_moments(block.X, weight)
    # A shift costs a copy of each block, so it waits until a fifth of the digits are at stake.
    dtype = arithmetic_for(block.X.dtype)
    swamped = np.abs(mean) * float(np.finfo(dtype).eps) ** 0.2 > spread
    if dtype == np.float64:  # a small negative "constant" is a rare indicator, standardised
        swamped &= ~((spread == 0) & (mean < 0) & (mean > -0.2))
    shift = np.where(swamped & centre, mean, 0).astype(dtype).astype(np.float64)
    return Columns(
        shift,
        np.where(spread > 0, spread, 1),
        np.hypot(spread, mean - shift),
        block._replace(weight=weight),
    )


def _dense_moments(X: Array, weight: Array) -> tuple[Array, Array]:
    # Measured from the first row, a constant column has a mean that is exact and a spread of zero.
    first = X[0].astype(np.float64)
    X = X - first
    mean = weight @ X
    X -= mean
    return mean + first, np.sqrt(weight @ np.square(X, out=X))


def _require_in_range(X: Array) -> None:
    if X.dtype.itemsize < 8:
        return
    reach = np.abs(X).max(0)
    for column in np.flatnonzero(
        ((reach > _LARGEST) | (reach < 1 / _LARGEST)) & (reach > 0) & (reach < np.inf)
    ):
        raise ValueError(
            f"Column {column} of X has values of about {reach[column]:.0e}. Rescale it to lie "
            f"between {1 / _LARGEST:.0e} and {_LARGEST:.0e}."
        )

"""The rough centre and spread of each column, from a few rows."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import jax.numpy as jnp
import numpy as np
from scipy.sparse import issparse

from jaxlogreg.data.placement import where_it_lies
from jaxlogreg.data.rows import LARGEST, Rows, arithmetic_for
from jaxlogreg.maths.arrays import Array, convert, entrywise
from jaxlogreg.maths.sums import Block

ROWS = 512  # enough to tell a column's order of magnitude
_ENTRIES = 2**16  # fewer rows are taken if they are so wide, down to a quarter
_TRACED_ROWS = 15  # that compiled code sorts
_CANCELLED = 1e-5  # of the mean; a smaller spread is lost in the difference of two squares


class Columns(NamedTuple):
    shift: Array  # subtracted from X inside each block; zero for most columns
    spread: Array  # the standard deviation; 1 for a column that looks constant
    size: Array  # the root mean square, after the shift
    rows: Block | None = None  # those described

    def typical(self) -> Array:
        """The size of a non-zero entry, or for dense X of a deviation from the median; else 1.

        It is a mean of so low a power that outliers hardly count.
        """
        if self.rows is None:
            return self.size
        X, weight = convert(self.rows.X, np.float64), self.rows.weight
        X = X if issparse(X) else X - np.partition(X, len(X) // 2, axis=0)[len(X) // 2]
        present = weight @ entrywise(lambda x: 1.0 * (x != 0), X)
        roots = weight @ entrywise(lambda x: np.sqrt(np.sqrt(np.abs(x))), X)
        return np.divide(roots, present, out=np.ones_like(roots), where=present > 0) ** 4

    def select(self, columns: Array) -> "Columns":
        rows = None if self.rows is None else self.rows._replace(X=self.rows.X[:, columns])
        return Columns(self.shift[columns], self.spread[columns], self.size[columns], rows)


def describe_traced(X: Array, dtype: np.dtype, *, centre: bool) -> Columns:
    """By medians of a few rows. Weights play no part, so fits that share X share its shift."""
    few = jnp.sort(X[:: -(-len(X) // _TRACED_ROWS)].astype(dtype), axis=0)
    low, middle, high = (few[(len(few) - 1) * i // 4] for i in (1, 2, 3))
    shift = jnp.where(centre & (abs(middle) > high - low), middle, 0)
    spread = jnp.where(high > low, high - low, jnp.where(few[-1] > few[0], few[-1] - few[0], 1))
    return Columns(shift, spread, jnp.hypot(spread, middle - shift))


_described: WeakKeyDictionary[Rows, tuple[bool, Columns]] = WeakKeyDictionary()


def describe(rows: Rows, *, centre: bool) -> Columns:
    """Describe the columns, and with `centre` shift those whose mean would swamp their spread.

    The result is kept as long as the rows are, for the other fits of a path.
    """
    if rows not in _described or _described[rows][0] != centre:
        _described[rows] = centre, _describe(rows, centre)
    return _described[rows][1]


def _describe(rows: Rows, centre: bool) -> Columns:
    most = ROWS if rows.sparse else min(ROWS, max(_ENTRIES // max(rows.width, 1), ROWS // 4))
    block = rows.pilot(
        rows.n if rows.in_memory and rows.n < 20 * most else most, np.random.default_rng(0)
    ).reweighted()
    counted = np.arange(len(block.y)) if block.weight is None else np.flatnonzero(block.weight)
    few = where_it_lies(block, 2)
    if len(counted) > most or block.weight is not None or few.accelerated:
        block = few.take(counted[:: -(-len(counted) // most)])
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


def _dense_moments(X: np.ndarray, weight: Array) -> tuple[Array, Array]:
    # Measured from the first row, a constant column has a mean that is exact and a spread of zero.
    first = X[0].astype(np.float64)
    X = X - first
    mean = weight @ X
    X -= mean
    return mean + first, np.sqrt(weight @ np.square(X, out=X))


def _require_in_range(X: Array) -> None:
    if X.dtype.itemsize < 8:
        return
    largest = np.abs(X).max(0)
    for column in np.flatnonzero(
        ((largest > LARGEST) | (largest < 1 / LARGEST)) & (largest > 0) & (largest < np.inf)
    ):
        raise ValueError(
            f"Column {column} of X has values of about {largest[column]:.0e}. Rescale it to lie "
            f"between {1 / LARGEST:.0e} and {LARGEST:.0e}."
        )

"""The user's X as a matrix, without a copy wherever that can be done."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import issparse

from jaxlogreg.data.rows import NotFiniteError
from jaxlogreg.inputs.checks import with_mask
from jaxlogreg.inputs.frames import Names, as_frame
from jaxlogreg.inputs.tracers import require_concrete
from jaxlogreg.maths.arrays import Matrix, convert, csr_view
from jaxlogreg.maths.tensors import from_tensor


def read_features(X: Any, wanted: Names = None) -> tuple[Matrix, Names]:
    """The matrix, and its column names if it has any. A frame is matched to the names `wanted`."""
    require_concrete("X", X)
    if hasattr(type(X), "collect") or (hasattr(X, "todense") and not issparse(X)):
        raise ValueError(
            f"X is a {type(X).__name__}. Give an array, a SciPy sparse matrix, or a frame that has "
            "been collected."
        )
    if (frame := as_frame(X := from_tensor(X))) is None:
        X, names = with_mask(X), None
    else:
        frame = frame.matched(wanted)
        X, names = frame.matrix(), frame.names
    if issparse(X):
        X = _from_sparse(X) if all(X.shape) else X.toarray()
    elif np.ma.isMaskedArray(X) and np.ma.is_masked(X):
        X = np.ma.filled(X.astype(float), np.nan)
    elif not isinstance(X, jax.Array):
        try:
            X = np.asarray(X)
        except ValueError:
            raise ValueError("X must be a table: its rows differ in length.") from None
    if X.ndim != 2:
        hint = " For one column use X.reshape(-1, 1); for one row, X.reshape(1, -1)." * (
            X.ndim == 1
        )
        raise ValueError(f"X must have shape (rows, columns), not {X.shape}.{hint}")
    return _numeric(X, names), names


@contextmanager
def naming(names: Names) -> Iterator[None]:
    """Have errors from the layers below name the column, where it has a name."""
    try:
        yield
    except NotFiniteError as error:
        if names is None:
            raise
        raise not_finite(error.row, names[error.column], error.value) from None


def not_finite(row: int, name: Any, value: float) -> NotFiniteError:
    """For a frame, which has a remedy that an array lacks."""
    error = NotFiniteError(row, name, value)
    if np.isnan(value):
        error.args = (
            f'{error} A fit with missing_numbers="indicator" takes such rows, and so do its '
            'predictions; "drop" leaves them out of the fit only.',
        )
    return error


def _from_sparse(X: Any) -> Matrix:
    """CSR is used as it is; any other format is converted, which copies its entries."""
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        return X
    X = X.tocsr()
    columns, starts = X.indices[: X.nnz], X.indptr.astype(X.indices.dtype, copy=False)
    return csr_view(X.data[: X.nnz], columns, starts, X.shape[1])


def _numeric(X: Matrix, names: Names) -> Matrix:
    if X.dtype.kind in "biuf" or X.dtype == jnp.bfloat16:
        return X if X.dtype.isnative and X.dtype.itemsize <= 8 else convert(X, np.float64)
    if X.dtype.kind != "O":
        kind = "text" if X.dtype.kind in "SUT" else X.dtype
        raise ValueError(f"X must hold real numbers, not {kind}.")
    try:
        return X.astype(np.float64)
    except (TypeError, ValueError):
        for (row, column), value in np.ndenumerate(X):
            try:
                np.float64(value).item()
            except (TypeError, ValueError):
                name = names[column] if names else column
                raise ValueError(
                    f"X holds {value!r} in row {row}, column {name!r}, "
                    "which is not a number." + (names is None) * " Give categories in a frame."
                ) from None
        raise

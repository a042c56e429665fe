"""The user's X as a matrix, without a copy wherever that can be done."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import issparse

from jaxlogreg.data.rows import NotFiniteError
from jaxlogreg.fitting.tracers import require_concrete
from jaxlogreg.maths.arrays import Array, convert, csr_view
from jaxlogreg.maths.tensors import from_tensor
from jaxlogreg.quoting import listed

Names = tuple[Any, ...] | None


def read_features(X: Any, wanted: Names = None) -> tuple[Array, Names]:
    """The matrix, and its column names if it has any. A frame is matched to the names `wanted`."""
    require_concrete("X", X)
    if hasattr(type(X), "collect") or (hasattr(X, "todense") and not issparse(X)):
        raise ValueError(
            f"X is a {type(X).__name__}. Give an array, a SciPy sparse matrix, or a frame that has "
            "been collected."
        )
    X, names = from_tensor(X), None
    is_arrow = hasattr(X, "column_names") and hasattr(X, "schema")
    if is_arrow or (hasattr(X, "columns") and hasattr(X, "dtypes")):
        names = tuple(X.column_names if is_arrow else X.columns)
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"X has several columns named {listed(repeated)}; rename them.")
        if wanted is not None and names != wanted:
            if missing := [name for name in wanted if name not in set(names)]:
                raise ValueError(
                    f"X lacks columns that the model was fitted on: {listed(missing)}."
                )
            X, names = X.select(list(wanted)) if is_arrow else X[list(wanted)], wanted
        X = np.asarray(X) if is_arrow else _from_frame(X, names)
    elif issparse(X):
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
        column = error.column if names is None else names[error.column]
        raise NotFiniteError(error.row, column, error.value) from None


def _from_sparse(X: Any) -> Array:
    """CSR is used as it is; any other format is converted, which copies its entries."""
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        return X
    X = X.tocsr()
    columns, starts = X.indices[: X.nnz], X.indptr.astype(X.indices.dtype, copy=False)
    return csr_view(X.data[: X.nnz], columns, starts, X.shape[1])


def _from_frame(frame: Any, names: tuple[Any, ...]) -> Array:
    kinds = set(frame.dtypes)
    if not hasattr(frame, "iloc"):  # polars
        numeric = {kind: kind.is_numeric() or str(kind) == "Boolean" for kind in kinds}
    else:
        numeric = {kind: kind.kind in "biuf" or str(kind) == "object" for kind in kinds}
    for name, kind in zip(names, frame.dtypes, strict=True):
        if not numeric[kind]:
            raise ValueError(
                f"Column {name!r} of X holds {kind}, not numbers. Encode it first, for example "
                "with pandas.get_dummies."
            )
    plain = all(isinstance(kind, np.dtype) for kind in kinds)
    if not hasattr(frame, "iloc") or (plain and len(kinds) == 1):
        return frame.to_numpy()
    if np.dtype(object) in kinds:
        return frame.to_numpy(object, na_value=np.nan)
    return frame.to_numpy(
        np.result_type(np.float32, *kinds) if plain else np.float64, na_value=np.nan
    )


def _numeric(X: Array, names: Names) -> Array:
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
                    "which is not a number. Encode text first, for example with pandas.get_dummies."
                ) from None
        raise

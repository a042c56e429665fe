"""pandas, Polars and Arrow tables as matrices, and their columns by name."""

from collections import Counter
from contextlib import nullcontext
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from jaxlogreg.inputs.filter_lock import FILTER_LOCK
from jaxlogreg.maths.arrays import Array
from jaxlogreg.quoting import listed

Names = tuple[Any, ...] | None


def column_names(X: Any) -> Names:
    """None for anything but a table."""
    if _is_arrow(X):
        return tuple(X.column_names)
    return tuple(X.columns) if hasattr(type(X), "columns") and hasattr(type(X), "dtypes") else None


def match_columns(X: Any, wanted: Names) -> tuple[Any, Names]:
    """A table with the columns `wanted` in that order, and its names; anything else as it is."""
    if (names := column_names(X)) is None:
        return X, None
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X has several columns named {listed(repeated)}; rename them.")
    if wanted is None or names == wanted:
        return X, names
    place = {name: j for j, name in enumerate(names)}
    if missing := [name for name in wanted if name not in place]:
        raise ValueError(f"X lacks columns that the model was fitted on: {listed(missing)}.")
    places = [place[name] for name in wanted]  # pandas would take the names True, False for a mask
    if _is_arrow(X):
        return X.select(places), wanted
    with FILTER_LOCK:
        return getattr(X, "iloc", X)[:, places], wanted


def as_matrix(table: Any, names: tuple[Any, ...]) -> Array:
    """An array, or a SciPy matrix if at least half of the columns are sparse."""
    if _is_arrow(table):
        return to_numpy(table)
    with FILTER_LOCK:
        dtypes = list(table.dtypes)
        kinds = set(dtypes)
        if others := {kind for kind in kinds if not _holds_numbers(kind)}:
            name, kind = next(pair for pair in zip(names, dtypes, strict=True) if pair[1] in others)
            raise ValueError(
                f"Column {name!r} of X holds {kind}, not numbers. Encode it first, for example "
                "with pandas.get_dummies."
            )
        return _from_pandas(table, dtypes, kinds) if hasattr(table, "iloc") else table.to_numpy()


def to_numpy(values: Any, dtype: Any = None) -> Array:
    """`numpy.asarray`, made safe for the columns of pandas and Arrow."""
    with FILTER_LOCK if type(values).__module__.startswith("pandas") else nullcontext():
        return np.asarray(_decoded(values), dtype)


def _decoded(values: Any) -> Any:
    """Arrow data without dictionaries, in which NumPy would read a null as some other value."""
    if _is_arrow(values):
        for j, kind in enumerate(values.schema.types):
            if hasattr(kind, "index_type"):
                values = values.set_column(j, values.field(j).name, _decoded(values.column(j)))
    elif hasattr(arrow_type(values), "index_type"):
        return values.cast(values.type.value_type)
    return values


def arrow_type(values: Any) -> Any:
    """None for anything but an Arrow column."""
    return values.type if hasattr(type(values), "type") else None


def _is_arrow(X: Any) -> bool:
    return hasattr(type(X), "column_names") and hasattr(type(X), "schema")


def _holds_numbers(dtype: Any) -> bool:
    """Python objects may be numbers; they are checked one by one."""
    if hasattr(dtype, "is_numeric"):  # Polars
        return dtype.is_numeric() or str(dtype) == "Boolean"
    return dtype.kind in "biuf" or str(dtype) == "object" or str(dtype).startswith("decimal")


def _from_pandas(frame: Any, dtypes: list[Any], kinds: set[Any]) -> Array:
    stored = [getattr(kind, "subtype", kind) for kind in kinds]
    plain = all(isinstance(kind, np.dtype) for kind in stored)
    dtype = np.result_type(np.float32, *stored) if plain else np.dtype(np.float64)
    if np.dtype(object) in stored:
        return frame.to_numpy(object, na_value=np.nan)
    if _are_mostly_sparse(dtypes):
        return _sparse_matrix(frame, dtype)
    if len(kinds) == 1 and isinstance(dtypes[0], np.dtype):
        return frame.to_numpy()
    return frame.to_numpy(dtype, na_value=np.nan)


def is_sparse_frame(X: Any) -> bool:
    """Whether `as_matrix` keeps it sparse."""
    if not (hasattr(type(X), "sparse") and X.ndim == 2):
        return False
    with FILTER_LOCK:
        return _are_mostly_sparse(list(X.dtypes))


def _are_mostly_sparse(dtypes: list[Any]) -> bool:
    return any(map(_is_sparse, set(dtypes))) and 2 * sum(map(_is_sparse, dtypes)) >= len(dtypes)


def _is_sparse(dtype: Any) -> bool:
    """pandas can also leave out another value than 0, such as NaN, which SciPy cannot."""
    fill = getattr(dtype, "fill_value", None)
    return isinstance(fill, Real | np.bool_) and bool(fill == 0)


def _sparse_matrix(frame: Any, dtype: np.dtype) -> csc_array:
    rows, values = [], []
    for _, column in frame.items():
        if _is_sparse(column.dtype):
            rows.append(column.array.sp_index.indices)
            values.append(column.array.sp_values)
        else:
            dense = column.to_numpy(dtype, na_value=np.nan)
            rows.append(np.flatnonzero(dense))
            values.append(dense[rows[-1]])
    starts = np.cumsum([0, *map(len, rows)])
    index = np.int32 if max(starts[-1], len(frame)) < 2**31 else np.int64
    entries = np.concatenate(values, dtype=dtype), np.concatenate(rows, dtype=index)
    return csc_array((*entries, starts.astype(index)), shape=frame.shape)

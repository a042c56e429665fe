"""pandas, Polars and Arrow tables, through narwhals: their columns as numbers or as text."""

from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import jax
import numpy as np
from scipy.sparse import csc_array, issparse

from jaxlogreg.inputs.filter_lock import FILTER_LOCK
from jaxlogreg.quoting import listed, quoted
from jaxlogreg.tables.levels import text_of
from jaxlogreg.tables.source import Texts

Names = tuple[Any, ...] | None
# "levels" is a categorical that puts its levels in order, and "category" one that does not.
Kind = Literal["number", "text", "category", "levels", "date", "other"]


class Frame:
    """A table in memory. Columns go by position, as pandas allows any object for a name."""

    def __init__(self, table: Any) -> None:
        self._table, self.native = table, table.to_native()
        self._is_pandas = table.implementation.is_pandas_like()
        self.names: tuple[Any, ...] = tuple(table.columns)
        self._texts: dict[int, Texts] = {}

    def __len__(self) -> int:
        return len(self._table)

    @cached_property
    def kinds(self) -> list[Kind]:
        with FILTER_LOCK:
            if self._is_pandas and all(dtype.kind in "biuf" for dtype in set(self._dtypes)):
                return ["number"] * len(self.names)  # a schema is slow for thousands of columns
            dtypes = enumerate(self._table.schema.dtypes())
            return ["number" if dtype.is_numeric() else self._kind(j, dtype) for j, dtype in dtypes]

    @cached_property
    def _dtypes(self) -> list[Any]:
        return self.native.dtypes.tolist()

    def column(self, j: int) -> Any:
        """As a narwhals Series."""
        with FILTER_LOCK:
            return self._table[:, j]

    def select(self, places: Sequence[int]) -> "Frame":
        if list(places) == list(range(len(self.names))):
            return self
        with FILTER_LOCK:
            return Frame(self._table[:, list(places)])

    def matched(self, wanted: Names) -> "Frame":
        """The columns `wanted`, in that order."""
        if wanted is None or self.names == wanted:
            return self
        return self.select(places_of(wanted, self.names))

    def matrix(self) -> np.ndarray | csc_array:
        """An array, or a SciPy matrix if at least half of the columns are sparse."""
        with FILTER_LOCK:
            if self._is_pandas and (X := _from_pandas(self.native, self._dtypes)) is not None:
                return X
            for j, kind in enumerate(self.kinds):
                if kind != "number":
                    raise ValueError(f"{self.described(j)}, but must hold numbers.")
            if self._is_pandas:
                return self.native.to_numpy(np.float64, na_value=np.nan)
            if self._table.implementation.is_pyarrow():
                return np.array([to_numpy(column) for column in self.native.columns]).T
            return self._table.to_numpy()

    def texts(self, j: int) -> Texts:
        """The first spelling, "", is that of a missing value. A categorical's keep their order."""
        if j not in self._texts:
            values, codes = self.factorized(j)
            self._texts[j] = Texts(["", *map(text_of, values)], np.add(codes, 1, dtype=np.intp))
        return self._texts[j]

    def factorized(self, j: int) -> tuple[list[Any], np.ndarray]:
        """The distinct values, and each row's index among them: -1 where it is missing."""
        with FILTER_LOCK:
            column = self.column(j).to_native()
            if self._is_pandas and column.dtype == "category":
                return column.cat.categories.tolist(), column.array.codes
            if self.kinds[j] == "other":
                raise ValueError(f"{self.described(j)}. Give numbers or text, or drop it.")
            if self._is_pandas and self.kinds[j] != "levels":
                codes, values = column.factorize()
                return values.tolist(), codes
            coded = self.column(j).to_arrow().dictionary_encode()
            coded = coded.combine_chunks() if hasattr(coded, "chunks") else coded
            return coded.dictionary.to_pylist(), coded.indices.cast("int32").fill_null(
                -1
            ).to_numpy()

    def described(self, j: int) -> str:
        """The start of a message about a column of the wrong kind."""
        column = self.column(j)
        example = next(iter(column.drop_nulls()[:1].to_list()), None)
        held = f"{column.dtype!s:.40} values, such as {quoted(example)}"
        return f"Column {self.names[j]!r} of X holds {held}"

    def _kind(self, j: int, dtype: Any) -> Kind:
        import narwhals as nw

        if dtype == nw.Categorical and self._table.implementation.is_pyarrow():
            from jaxlogreg.tables.binary import is_categorical

            return "levels" if is_categorical(self.native.schema, j) else "number"
        if dtype == nw.Categorical:  # the order of Polars' is that in which a process met them
            return "category" if self._table.implementation.is_polars() else "levels"
        if dtype == nw.Enum:
            return "levels"
        if dtype.is_temporal():
            return "date"
        if dtype.is_nested() or dtype == nw.Binary:
            return "other"
        if dtype == nw.Boolean or not self._is_pandas:
            return "text" if dtype == nw.String else "number"
        column = self.native.iloc[:, j]
        if column.dtype.kind in "biuf":  # sparse, which narwhals does not know
            return "number"
        if column.dtype == object:
            with suppress(TypeError, ValueError):
                column.to_numpy(np.float64, na_value=np.nan)
                return "number"
            if not all(issubclass(kind, Hashable) for kind in set(map(type, column.tolist()))):
                return "other"
        return "other" if column.dtype.kind == "c" else "text"


def as_frame(X: Any) -> Frame | None:
    """None for anything but a table in memory."""
    if isinstance(X, Frame):
        return X
    if isinstance(X, np.ndarray | jax.Array | list | tuple | None) or issparse(X):
        return None  # without the time that narwhals takes to load
    import narwhals as nw

    if (pa := nw.dependencies.get_pyarrow()) and isinstance(X, pa.RecordBatch):
        X = pa.Table.from_batches([X])
    if not nw.dependencies.is_into_dataframe(X):
        return None
    try:
        with FILTER_LOCK:
            return Frame(nw.from_native(X, eager_only=True))
    except nw.exceptions.DuplicateError:
        counts = Counter(X.column_names if nw.dependencies.is_pyarrow_table(X) else X.columns)
        repeated = [name for name, count in counts.items() if count > 1]
        raise ValueError(f"X has several columns named {listed(repeated)}; rename them.") from None


def places_of(wanted: Sequence[Any], names: Sequence[Any]) -> list[int]:
    place = {name: j for j, name in enumerate(names)}
    if missing := [name for name in wanted if name not in place]:
        raise ValueError(f"X lacks columns that the model was fitted on: {listed(missing)}.")
    return [place[name] for name in wanted]


def match_columns(X: Any, wanted: Names) -> tuple[Any, Names]:
    """A table with the columns `wanted` in that order, and its names; anything else as it is."""
    if (frame := as_frame(X)) is None:
        return X, None
    frame = frame.matched(wanted)
    return frame.native, frame.names


def to_numpy(values: Any, dtype: Any = None) -> np.ndarray:
    """`numpy.asarray`, made safe for the columns of pandas and Arrow."""
    if type(values).__module__.startswith("pyarrow"):
        if (frame := as_frame(values)) is not None:
            return np.array([to_numpy(column, dtype) for column in frame.native.columns]).T
        if hasattr(values.type, "index_type"):  # NumPy would read a dictionary's null as a value
            values = values.cast(values.type.value_type)
    with FILTER_LOCK if type(values).__module__.startswith("pandas") else nullcontext():
        return np.asarray(values, dtype)


def is_sparse_frame(X: Any) -> bool:
    """Whether `Frame.matrix` keeps it sparse."""
    if not (hasattr(type(X), "sparse") and X.ndim == 2):
        return False
    with FILTER_LOCK:
        return _are_mostly_sparse(list(X.dtypes))


def _from_pandas(frame: Any, dtypes: list[Any]) -> np.ndarray | csc_array | None:
    """In the narrowest dtype, and with no copy if there is just one. None unless all is numbers."""
    kinds = set(dtypes)
    if not all(kind.kind in "biuf" or kind == np.dtype(object) for kind in kinds):
        return None
    stored = [getattr(kind, "subtype", kind) for kind in kinds]
    plain = all(isinstance(kind, np.dtype) for kind in stored)
    dtype = np.result_type(np.float32, *stored) if plain else np.dtype(np.float64)
    if np.dtype(object) in stored:  # they may be numbers, and are checked one by one
        return frame.to_numpy(object, na_value=np.nan)
    if _are_mostly_sparse(dtypes):
        return _sparse_matrix(frame, dtype)
    if len(kinds) == 1 and isinstance(dtypes[0], np.dtype):
        return frame.to_numpy()
    return frame.to_numpy(dtype, na_value=np.nan)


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

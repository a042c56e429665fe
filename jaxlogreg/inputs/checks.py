"""Checks on everything that goes with X: labels, weights, offsets and options."""

import operator
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from jaxlogreg.inputs.frames import to_numpy
from jaxlogreg.inputs.tracers import require_concrete
from jaxlogreg.maths.tensors import from_tensor


def require_same_index(**tables: Any) -> None:
    """Rows are paired by position, which is not what a pandas user means if the indexes differ."""
    indexed = [(name, table.index) for name, table in tables.items() if hasattr(table, "iloc")]
    for name, index in indexed[1:]:
        if len(index) == len(indexed[0][1]) and not index.equals(indexed[0][1]):
            raise ValueError(
                f"{indexed[0][0]} and {name} have different indexes, so their rows may not match. "
                f"Align them, or pass {name}.to_numpy() to pair rows by position."
            )


def with_mask(values: Any) -> Any:
    """A list of masked rows or entries as one masked array: NumPy would drop their masks."""
    kinds = set(map(type, values)) if isinstance(values, list | tuple) else ()
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return np.ma.stack(values)
    return values


def as_array(name: str, values: Any, dtype: Any = None) -> np.ndarray:
    """`values` as a NumPy array. Without a dtype they are labels, and none changes its value."""
    require_concrete(name, values)
    if np.ma.isMaskedArray(values := with_mask(values)) and np.ma.is_masked(values):
        row = np.argwhere(np.atleast_1d(values.mask))[0, 0]
        raise ValueError(f"{name} is masked in row {row}. Drop such rows.")
    try:
        array = to_numpy(from_tensor(values), dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} cannot be read as an array of {'numbers' if dtype else 'labels'}: {error}"
        ) from None
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if dtype is None and isinstance(values, list | tuple):
        # To give a list one dtype, NumPy turns numbers into text, and rounds huge integers.
        if array.dtype.kind == "U":
            objects = np.array(values, object)
            return array if all(isinstance(value, str) for value in objects.flat) else objects
        if may_be_rounded(array):
            return np.array(values, object)
    return array


def may_be_rounded(array: np.ndarray) -> bool:
    """Whether it holds floats so large that several integers share one."""
    return array.dtype.kind == "f" and 2**53 <= float(np.abs(array).max(initial=0)) < np.inf


def per_row(name: str, values: Any, shape: tuple[int, ...], dtype: Any = None) -> np.ndarray:
    """`values` as an array of `shape`; a single column counts as a vector."""
    array = as_array(name, values, dtype)
    if array.shape not in (shape, (*shape, 1)):
        raise ValueError(
            f"X has {shape[0]} rows, so {name} must have shape {shape}, not {array.shape}."
        )
    return array.reshape(shape)


def read_numbers(
    name: str, values: Any, shape: tuple[int, ...], *, least: float = -np.inf
) -> np.ndarray | None:
    """Finite numbers, one for each row; None stays None."""
    if values is None:
        return None
    array = per_row(name, values, shape, np.float64)
    if not (valid := np.isfinite(array) & (array >= least)).all():
        where = tuple(np.argwhere(~valid)[0])
        raise ValueError(
            f"{name} holds {array[where]} in row {where[0]} (rows count from 0); it must be finite"
            + (" and not negative." if least == 0 else ".")
        )
    return array


def read_weights(values: Any, n: int) -> np.ndarray | None:
    weight = read_numbers("sample_weight", values, (n,), least=0)
    if weight is not None and not weight.any():
        raise ValueError("sample_weight is zero for every row.")
    return weight


def require_number(name: str, value: Any, *, positive: bool = False) -> float:
    require_concrete(name, value)
    number = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(number, Real) or not 0 <= float(number) < np.inf or (positive and not number):
        kind = "above 0" if positive else "of 0 or more"
        raise ValueError(f"{name} must be a finite number {kind}, not {value!r}.")
    return float(number)


def require_integer(name: str, value: Any, *, least: int) -> int:
    """Python's, NumPy's and JAX's integers all count."""
    require_concrete(name, value)
    with suppress(TypeError):
        if (integer := operator.index(value)) >= least:
            return int(integer)
    raise ValueError(f"{name} must be a whole number of {least} or more, not {value!r}.")


def refuse_with(name: str, others: dict[str, Any]) -> None:
    """`others` says of each option that does not go with this one whether it was given."""
    for other in filter(others.get, others):
        raise ValueError(f"{name} cannot be used with {other}.")


def require_flag(name: str, value: Any) -> bool:
    require_concrete(name, value)
    if np.ndim(value) or value not in (True, False):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)

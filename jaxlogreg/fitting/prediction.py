"""A model's logits for the user's rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxlogreg import cuda
from jaxlogreg.data.placement import place
from jaxlogreg.data.rows import Cost, arithmetic_for
from jaxlogreg.data.threads import own_threads
from jaxlogreg.inputs.checks import read_numbers, require_same_index
from jaxlogreg.inputs.chunks import Batches
from jaxlogreg.inputs.features import Names, naming, read_features
from jaxlogreg.inputs.frames import as_frame
from jaxlogreg.inputs.mapped import Slices, is_large_map
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, namespace, per_row, project
from jaxlogreg.maths.sums import Block, Params

_FLOAT32_ERROR = 1e-4  # in a logit: the most that rounding each of its terms may add up to


def logits_for(
    params: Params,
    names: Names,
    X: Any,
    offset: Any,
    *,
    needs_offset: bool,
    encode: Callable[[Any], Any] = lambda X: X,
) -> np.ndarray:
    """Shape (n,), or (n, K) for three or more classes. `encode` gives the terms `names`.

    X may be a stream: an iterator, or a function that returns one, of X's or of a fit's chunks.
    """
    params = Params(params.coef, np.asarray(params.intercept))
    if callable(X) or isinstance(X, Iterator):
        if offset is not None:
            raise ValueError("With batches, offset goes into each chunk: (X, y, weight, offset).")
        batches = Batches(X if callable(X) else lambda: X)
    elif is_large_map(X):
        batches = Slices(X, offset=offset)
    else:
        require_same_index(X=X, offset=offset)
        return _of_rows(params, names, encode(X), offset, needs_offset)
    parts = [np.zeros((0, *params.intercept.shape))]
    for number, chunk in enumerate(batches.chunks()):
        whole = isinstance(chunk, tuple | list) and len(chunk) and _is_table(chunk[0])
        rows, _, _, offset = (*chunk, None, None, None)[:4] if whole else (chunk, None, None, None)
        with batches.blaming(number):
            require_same_index(X=rows, offset=offset)
            parts.append(_of_rows(params, names, encode(rows), offset, needs_offset))
    return np.concatenate(parts)


def _is_table(X: Any) -> bool:
    return as_frame(X) is not None or np.ndim(X) == 2


def _of_rows(params: Params, names: Names, X: Any, offset: Any, needs_offset: bool) -> np.ndarray:
    if offset is None and needs_offset:
        raise ValueError(
            "This model was fitted with offsets: pass offset=, or zeros if there are none."
        )
    X, names = read_features(X, names)
    if X.shape[1] != params.coef.shape[-1]:
        raise ValueError(f"X has {X.shape[1]} columns, but the model has {params.coef.shape[-1]}.")
    offset = read_numbers("offset", offset, (X.shape[0], *params.intercept.shape))
    rows = place(Block(X, offset=offset), max(params.intercept.size, 2))
    widened = 0 if rows.dtype == np.float64 else int(rows.entries_per_row / 3)  # a copy of a block
    with own_threads(rows.n * params.coef.size), naming(names), np.errstate(all="ignore"):
        cost = Cost(params.intercept.size + widened)
        if cuda.has_slow_float64(rows.device) and arithmetic_for(rows.dtype) == np.float32:
            logits = rows.map(_logits_by_float32, params, cost=cost)
            if np.isfinite(logits).all():
                return np.asarray(logits).T
        logits = rows.map(_logits, params, cost=cost)
        if not np.isfinite(logits).all():
            rows.require_finite()
            raise ValueError("X holds values so large that the model's logits overflow.")
    return np.asarray(logits).T


def _logits(block: Block, params: Params) -> Array:
    return sums.logits(params, block.astype(params.coef.dtype))


def _logits_by_float32(block: Block, params: Params) -> Array:
    """With products in float32; NaN for a row whose terms are too large for that."""
    xp, X, coef = namespace(block.X), block.X.astype(np.float32), params.coef.astype(np.float32)
    logits = project(X, coef) + params.intercept[..., None]
    logits = logits if block.offset is None else logits + block.offset.T
    error = 2.0**-24 * project(abs(X), xp.atleast_2d(abs(coef)).max(0))
    return xp.where(per_row(error <= _FLOAT32_ERROR, logits), logits, np.nan)

"""A model's logits for the user's rows, in float64."""

from typing import Any

import numpy as np

from jaxlogreg.data.placement import place
from jaxlogreg.data.rows import Cost
from jaxlogreg.data.threads import own_threads
from jaxlogreg.fitting.features import Names, naming, read_features
from jaxlogreg.fitting.inputs import read_numbers, require_same_index
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block, Params


def logits_for(params: Params, names: Names, X: Any, offset: Any, *, needs_offset: bool) -> Array:
    """Shape (n,), or (n, K) for three or more classes. A frame is matched to `names`."""
    if offset is None and needs_offset:
        raise ValueError(
            "This model was fitted with offsets: pass offset=, or zeros if there are none."
        )
    require_same_index(X=X, offset=offset)
    X, names = read_features(X, names)
    if X.shape[1] != params.coef.shape[-1]:
        raise ValueError(f"X has {X.shape[1]} columns, but the model has {params.coef.shape[-1]}.")
    params = Params(params.coef, np.asarray(params.intercept))
    offset = read_numbers("offset", offset, (X.shape[0], *params.intercept.shape))
    rows = place(Block(X, offset=offset), max(params.intercept.size, 2))
    with own_threads(rows.n * params.coef.size), naming(names), np.errstate(all="ignore"):
        logits = rows.map(_logits, params, cost=Cost(params.intercept.size))
        if not np.isfinite(logits).all():
            rows.require_finite()
            raise ValueError("X holds values so large that the model's logits overflow.")
    return logits.T


def _logits(block: Block, params: Params) -> Array:
    return sums.logits(params, block.astype(params.coef.dtype))

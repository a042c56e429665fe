"""Large columns that nearly cancel each other, such as the start and end times of events.

Along their difference F can curve 1e20 times less than a diagonal or a Gram matrix says, and a gap
there would go unseen. A few rows show how nearly the largest columns are dependent.
"""

import numpy as np
from scipy.sparse import issparse

from jaxlogreg.maths.arrays import Array
from jaxlogreg.objective.objective import Objective, Point

_MOST = 32  # columns
_LARGE = 1e6  # times the penalty's curvature; the usual doubt covers smaller columns


def gap_between(objective: Objective, point: Point, bends: Array) -> float:
    """The gap along mixtures of the largest columns, given the Hessian's diagonal by class."""
    slope, least = np.atleast_2d(point.slope), objective.least_curvature(point.theta)
    rows, sizes = objective.columns.rows, bends[:, :-1].mean(0) * (objective.columns.size > 0)
    large = np.flatnonzero(sizes > _LARGE * least)
    if rows is None or len(large) < 2 or not least:
        return 0.0
    large = large[np.argsort(-sizes[large])[: min(_MOST, len(rows.y) // 2)]]
    X = rows.X[:, large].toarray() if issparse(rows.X) else rows.X[:, large]
    X = X - objective.columns.shift[large]
    # In the units of each column's own curvature, the Hessian is R^T R with the penalty beside it.
    shape: Array = np.linalg.qr(X / np.linalg.norm(X, axis=0), mode="r")
    bends, shapes = bends[:, large], np.broadcast_to(shape, (len(bends), *shape.shape))
    floors = np.sqrt(least / bends + (16 * objective.eps) ** 2)[:, None] * np.eye(len(large))
    roots: Array = np.linalg.qr(np.concatenate([shapes, floors], axis=1), mode="r")
    whitened = np.linalg.solve(roots.mT, (slope[:, large] / np.sqrt(bends))[..., None])
    return float(np.vdot(whitened, whitened)) / 2

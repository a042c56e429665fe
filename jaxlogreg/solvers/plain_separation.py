"""The kinds of separation that can be found without a full Hessian, in one pass.

Either the iterate itself classifies every row rightly, or one column does it alone for its rows:
a word that occurs in one class only, or never in some class.
"""

import numpy as np

from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, back_project, entrywise, namespace
from jaxlogreg.maths.sums import Block
from jaxlogreg.objective.objective import Objective, View
from jaxlogreg.solvers.separation import Separation, rivals_of, weightiest


def find_plain_separation(objective: Objective, theta: Array) -> Separation | None:
    """A few rows go first: if every column occurs there and none separates them, none will."""
    few = objective.columns.rows
    if few is not None and objective.columns.size.all() and not _find(objective.on(few), theta):
        return None
    return _find(objective, theta)


def _find(objective: Objective, theta: Array) -> Separation | None:
    view, classes = objective.view(theta, float), np.arange(objective.classes)
    wrong, above, below = objective.rows.host_view().sum(
        _signs, view, classes, cost=objective.cost(2)
    )
    if not wrong:
        return Separation(theta, True, weightiest(theta[..., :-1] * objective.columns.spread))
    # A class's coefficient can fall for ever if none of the class's own rows lose by it, and none
    # of the other rows do; and likewise rise.
    others_above, others_below = above.sum(0) - above, below.sum(0) - below
    one_sided = ((above == 0) & (others_below == 0)) | ((below == 0) & (others_above == 0))
    occurs = (above + below).any(0)
    columns = np.flatnonzero(one_sided.any(0) & occurs)
    return Separation(None, False, columns.tolist()) if len(columns) else None


def _signs(block: Block, view: View, classes: Array) -> tuple[Array, Array, Array]:
    """The margins that are not positive; each class's positive and negative entries, by column."""
    read, xp = view.read(block), namespace(classes)
    margins = sums.family(view.params).margins(sums.linear(view.params, read), read.y)
    rivals = rivals_of(read, view)
    members = ((classes[:, None] == read.y[None]) & rivals.any(0)[None]).astype(np.float32)
    signs = (
        entrywise(lambda x, side=side: (x * side > 0).astype(xp.float32), block.X)
        for side in (1.0, -1.0)
    )
    return (rivals & ~(margins > 0)).sum(), *(back_project(members, each) for each in signs)

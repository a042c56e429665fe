"""What the rows say about the parameters: which they determine, and the spread of their scores."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogreg.data.rows import rounding_of
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, per_row, project
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective.objective import Objective, View, unpack
from jaxlogreg.preconditioners import dense
from jaxlogreg.preconditioners.dense import Dense

_MOVED = 16  # rounding errors: a flat direction that moves a parameter by more involves it
_ELIMINATED = 1e-5  # of a flat direction's largest term; a smaller one is left by rounding


def factor_at(objective: Objective, theta: Array) -> Dense:
    """The exact Hessian's. Directions that the rounding of X could explain count as flat."""
    return dense.precise(objective, theta, stored_error=rounding_of(objective.rows.dtype))


def design(objective: Objective) -> Dense:
    """The factor at zero, whose flat directions move no row."""
    return factor_at(replace(objective, ignores_offset=True), objective.zeros())


def as_terms(objective: Objective, thetas: Array) -> np.ndarray:
    """A stack of thetas in the user's units, each flat; K classes against the first."""
    terms = np.array(thetas.reshape(-1, *objective.shape), order="C")
    terms[..., -1] -= terms[..., :-1] @ objective.columns.shift
    terms = terms if objective.classes == 2 else terms[:, 1:] - terms[:, :1]
    return terms.reshape(len(terms), (objective.classes - 1) * objective.shape[-1])


def undetermined(objective: Objective, factor: Dense) -> np.ndarray:
    """Which terms a flat direction changes.

    Rounding moves a flat direction's logits by some e, and so a term by at most e times the root
    of its variance.
    """
    columns = objective.columns
    size = np.append(np.where(columns.size > 0, columns.size, columns.spread), 1)
    stored = rounding_of(objective.rows.dtype) * np.hypot(size, np.append(columns.shift, 0))
    # Flat directions come out of an elimination, so they are not exact to float64's last digits.
    errors = np.broadcast_to(np.hypot(stored, 1e-11 * size), objective.shape).ravel()
    lengths = np.linalg.norm(factor.flat * errors, axis=1)
    deviations = np.linalg.norm(as_terms(objective, factor.root), axis=0)
    moved = np.abs(as_terms(objective, factor.flat))
    return (moved > _MOVED * np.outer(lengths, deviations)).any(0)


def aliased_columns(objective: Objective) -> np.ndarray:
    """Which columns are combinations of the intercept and of earlier columns, as R finds them."""
    factor, side = design(objective), objective.width + 1
    flat = as_terms(objective, factor.flat) * undetermined(objective, factor)
    flat = (
        flat.reshape(len(flat), objective.classes - 1, side)[..., :-1] * objective.columns.typical()
    )
    aliased = np.zeros(objective.width, bool)
    flat = flat[flat.any((1, 2))]
    # A direction is scaled whole: one class's part of it may be nothing but rounding error.
    flat /= np.abs(flat).max((1, 2), keepdims=True, initial=0)
    flat = flat.reshape(len(flat) * (objective.classes - 1), objective.width)
    for j in reversed(np.flatnonzero(flat.any(0))):
        if abs(pivot := flat[np.abs(flat[:, j]).argmax()])[j] > _ELIMINATED:
            aliased[j], flat = True, flat - np.outer(flat[:, j], pivot / pivot[j])
    return aliased


def score_covariance(
    objective: Objective,
    theta: Array,
    root: Array,
    class_weights: np.ndarray | None,
    *,
    sampling: bool,
) -> np.ndarray:
    """The mean outer product of the rows' gradients along the directions of a factor's root.

    A frequency repeats a row, so it counts once. A class weight or a sampling weight scales the
    row's gradient, so it counts twice: once in the mean, and once in the product.
    """
    stacked, cost = unpack(root.reshape(-1, *theta.shape), float), objective.cost(len(root))
    function = _squared_weights if sampling else _score_products  # those include the classes'
    by_class = None if sampling else class_weights
    (mean,) = objective.mean(function, objective.view(theta), stacked, by_class, cost=cost)
    return np.asarray(mean)


def _squared_weights(block: Block, *args: Any) -> tuple[Array]:
    return _score_products(
        block._replace(weight=None if block.weight is None else block.weight**2), *args
    )


def _score_products(
    block: Block, view: View, directions: Params, by_class: Array | None
) -> tuple[Array]:
    block = view.read(block)
    changes = sums.linear(directions, block)
    scores = changes * per_row(sums.residuals(view.params, block), changes)
    scores = scores if scores.ndim == 2 else scores.sum(1)
    scaled = scores if by_class is None else scores * by_class[block.y.astype(np.int32)][None]
    return (project(scores, sums.weighted(scaled, block)),)

"""From the penalties that the user states to one for each column, in the units of X."""

from typing import Any

import numpy as np

from jaxlogreg.data.rows import Rows
from jaxlogreg.inputs.checks import require_number
from jaxlogreg.inputs.tracers import require_concrete
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, back_project, namespace
from jaxlogreg.maths.sums import Block
from jaxlogreg.maths.tensors import to_host
from jaxlogreg.objective import hessian
from jaxlogreg.objective.objective import Objective, View


def read_penalty(name: str, value: Any) -> Any:
    """A number, or an array with one for each column."""
    require_concrete(name, value)
    if not (isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0):
        return require_number(name, value)
    values = np.asarray(to_host(value))
    if values.ndim != 1 or values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a number, or a list with one number for each column.")
    for j in np.flatnonzero(~((values >= 0) & (values < np.inf))):
        raise ValueError(
            f"{name} must be finite and not negative, but is {values[j]} at column {j}."
        )
    return values.astype(np.float64)


def per_column(
    l2: Any, l1: Any, factor: np.ndarray | None, scales: np.ndarray | None, width: int
) -> tuple[Any, Any]:
    """Each is multiplied by `factor`, and applies to the coefficients times `scales`."""
    for name, value in (("l2", l2), ("l1", l1), ("penalty_factor", factor)):
        if value is not None and np.ndim(value) and len(value) != width:
            hint = " To try several penalties, use fit_path." * (name != "penalty_factor")
            raise ValueError(f"{name} has {len(value)} values, but X has {width} columns.{hint}")
    times, unit = (1.0 if each is None else each for each in (factor, scales))
    return (0.0 if l2 is None else l2) * times * unit**2, l1 * times * unit


def column_scales(rows: Rows) -> np.ndarray:
    """The columns' weighted standard deviations, in one pass; 1 for a constant column."""
    variances = column_moments(Objective.of(rows).in_float64())[1]
    return np.sqrt(np.where(variances > 0, variances, 1))


def column_moments(objective: Objective) -> tuple[Array, Array]:
    """Each column's mean, after its shift, and its variance, which is 0 if it is rounding error."""
    view = objective.view(objective.zeros())
    means, squares = objective.mean(_moments, view, cost=objective.cost())
    if not np.isfinite(squares).all():
        objective.rows.require_finite_once()
    variances = squares - means**2
    return means, np.where(variances > 1e-12 * squares, variances, 0)


def _moments(block: Block, view: View) -> tuple[Array, Array]:
    block = view.read(block)
    weight = sums.weighted(namespace(block.y).ones(len(block.y)), block)
    return back_project(weight, block.X), back_project(weight, hessian.squares(block))

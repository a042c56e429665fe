"""The search for a separating direction, from an iterate that has gone some way along it.

A row that still has loss near the infimum is not separated, so the direction must leave its margin
as it is. What the iterate has in the null space of those rows is therefore the candidate.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxlogreg.data.compiled import fetch_rows
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, entrywise, namespace, project
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective import hessian, separation
from jaxlogreg.objective.objective import Objective, View, dot, unpack
from jaxlogreg.objective.separation import TIE, Separation
from jaxlogreg.preconditioners import dense
from jaxlogreg.preconditioners.blocks import Blocks, Diagonal

_DAMPING = 1e-9  # of a column's typical square, so that the preconditioner has no flat direction
_CG_STEPS = 20, 300  # with a dense preconditioner, and with another
_BLOWN_UP = 1e3  # times the least residual so far
_VANISHED = 1e-4  # of the iterate: with less in the null space, nothing is there
_MOSTLY = 0.1  # of a direction: if so much of it moves rows, its ties are narrow enough
_LP_ROWS, _LP_DIRECTIONS = 5_000, 200

type Build = Callable[[Objective], dense.Dense | Blocks | Diagonal]


def by_projection(
    objective: Objective, theta: Array, margin: float, build: Build
) -> Separation | None:
    """Pairs of a row and a rival count as separated if theta gives them more than this margin.

    `build` makes a preconditioner for an objective's Hessian at zero.
    """
    theta = theta * objective.unpenalised
    direction = _null_part(_design(objective, theta / margin), theta, build)
    return _verified(objective, direction, build) if direction.any() else None


def by_linear_program(
    objective: Objective, theta: Array, margin: float, build: Build
) -> Separation | None:
    """Within the same null space, for a direction that the iterate had no reason to take."""
    from scipy.optimize import linprog

    design, typical = _design(objective, theta / margin), np.append(objective.columns.typical(), 1)
    fixed = np.broadcast_to(~objective.unpenalised, theta.shape)
    flat = dense.precise(design, design.zeros(), fixed=fixed).flat.reshape(-1, *theta.shape)
    if not 0 < len(flat) <= _LP_DIRECTIONS:
        return None
    basis = (
        np.linalg.qr((flat * typical).reshape(len(flat), -1).T)[0].T.reshape(flat.shape) / typical
    )
    given = objective.view(theta, float), unpack(basis, float), 1 / typical[:-1]
    rows, rng = objective.rows.host_view(), np.random.default_rng(0)
    sample = rows.draw([_LP_ROWS], rng, _is_moved, *given, cost=objective.cost(len(basis)))
    margins = _margins(fetch_rows(sample.block), *given).reshape(len(basis), -1).T
    margins = margins[(lengths := np.linalg.norm(margins, axis=1)) > 0] / lengths[lengths > 0, None]
    if not len(margins):
        return None
    best = linprog(-margins.sum(0), -margins, np.zeros(len(margins)), bounds=(-1, 1))
    if best.status or not best.fun < -1e-6:
        return None
    return _verified(objective, np.tensordot(best.x, basis, 1), build)


def _verified(objective: Objective, direction: Array, build: Build) -> Separation | None:
    """Its part that moves no row is taken out, for that would name columns and widen the ties."""
    if not (found := separation.verified(objective, direction)):
        return None
    rest = direction - _null_part(_design(objective, None), direction, build)
    if cleaner := separation.verified(objective, rest):
        return cleaner
    # With nearly collinear columns, taking it out can add more error than the ties allow.
    typical, needed = (
        np.append(objective.columns.typical(), 1),
        separation.weightiest(objective, rest),
    )
    if np.abs(rest * typical).max() < _MOSTLY * np.abs(direction * typical).max():
        return None
    return found._replace(columns=[j for j in found.columns if j in needed])


def _design(objective: Objective, ruled_out: Array | None) -> Objective:
    return replace(objective.in_float64().penalised(0), ruled_out=ruled_out, ignores_offset=True)


def _null_part(design: Objective, theta: Array, build: Build) -> Array:
    """theta's part that moves no margin of the design, by conjugate gradients; or zero."""
    typical, zero = np.append(design.columns.typical(), 1), design.zeros()
    preconditioner = build(design.penalised(_DAMPING * typical[:-1] ** 2))
    size = np.abs(theta * typical).max()
    movable = np.atleast_2d(theta != 0).any(0) | (np.arange(len(typical)) == design.width)
    direction, search, last, best = theta, zero, 1.0, (np.inf, theta)
    residual = hessian.times(design, zero, theta[None])[0] * movable
    for _ in range(_CG_STEPS[not isinstance(preconditioner, dense.Dense)]):
        solved = preconditioner.apply(design, residual) * movable
        left = np.abs(direction * typical).max()
        if left < _VANISHED * size:
            return zero
        product = dot(residual, solved)
        best = min(best, (product, direction), key=lambda each: each[0])
        # Past the level of rounding, the iteration would blow up along the flat directions.
        if not (0.01 * TIE * left) ** 2 / design.rows.n < product < _BLOWN_UP * best[0]:
            break
        search, last = solved + product / last * search, product
        change = hessian.times(design, zero, search[None])[0] * movable
        if not (curvature := dot(search, change)) > 0:
            break
        length = product / curvature
        direction, residual = direction - length * search, residual - length * change
    return best[1]


def _margins(block: Block, view: View, basis: Params, inverse_typical: Array) -> Array:
    """Along each direction of the basis, with those that are mere rounding error set to zero."""
    block, xp = view.read(block), namespace(inverse_typical)
    margins = sums.family(view.params).margins(sums.linear(basis, block), block.y)
    ties = TIE * (1 + project(entrywise(abs, block.X), inverse_typical))
    moved = separation.rivals(block, view.params) & (abs(margins).max(0) > ties[None])
    return xp.where(moved[None], margins, 0)


def _is_moved(block: Block, view: View, basis: Params, inverse_typical: Array) -> Array:
    moved = _margins(block, view, basis, inverse_typical).any((0, 1))
    return moved[None].astype(np.float32)

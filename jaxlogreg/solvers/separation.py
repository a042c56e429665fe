"""Whether the likelihood has no maximum: a direction that lowers no row's margin and raises some.

The search runs on a sample. Rows that contradict what it finds join the sample, until the finding
holds on all rows. A sample that is not separable, and that sees every direction, settles the
question without a pass.

Within the sample, logistic regression is its own test. Near the infimum a row that still has loss
cannot be separated, or the direction would remove that loss. So the direction must leave all such
rows where they are; that confines it to a subspace, where the same test is made on the other rows.
"""

from typing import NamedTuple

import numpy as np

from jaxlogreg.data.compiled import fetch_rows
from jaxlogreg.data.host import HostRows
from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.sampling import Sample, join
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, back_project, entrywise, namespace
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective.columns import Columns
from jaxlogreg.objective.curvature import Curvature
from jaxlogreg.objective.factor import ARITHMETIC, Factor, factor_at
from jaxlogreg.objective.importance import rounding_errors, squared_lengths
from jaxlogreg.objective.objective import Objective, Point, View, unpack
from jaxlogreg.objective.sampled import SampledCurvature
from jaxlogreg.solvers.descent import descend

_GAP = 1e-4  # in rows' worth of loss: how near to the infimum each test is solved
_OVERLAP = 100 * _GAP  # a row with more loss than this is not separated
_STEPS = 300
_ROUNDS = 50
_PROBES = 8  # random directions, from which a row's leverage is estimated
_TIE = 16  # a margin within so many rounding errors of zero is zero


class Separation(NamedTuple):
    direction: Array  # in the shape of theta; known at least where separation is complete
    complete: bool  # every margin is positive
    columns: list[int]  # those that the direction needs, the weightiest first


class _Finding(NamedTuple):
    direction: Array  # or None
    complete: bool
    unseen: Array  # directions that move no row of the sample, one rounding error long
    errors: Array


def find_separation(curvature: Curvature, theta: Array) -> Separation | None:
    """Any separation that there is; needs a curvature that is `exact`."""
    objective, rng = curvature.objective, np.random.default_rng(0)
    sample = objective.on(curvature.drawn.reweighted())
    for _ in range(_ROUNDS):
        found = _search(sample, theta)
        if found.direction is None and not len(found.unseen):
            return None
        if curvature.drawn.chance is None or not (
            extra := _objections(objective, found, sample, rng)
        ):
            break
        block = _block(sample)
        if block.weight is not None:
            extra = extra._replace(
                weight=np.full(len(extra.y), np.median(block.weight[block.weight > 0]))
            )
        sample = objective.on(join([block, extra]))
    else:
        return None
    if found.direction is None:
        return None
    return Separation(found.direction, found.complete, _columns(objective, found))


def _search(sample: Objective, theta: Array) -> _Finding:
    sample, block = sample.on(sample.rows), _block(sample)
    sample.dtype = np.dtype(np.float64)
    theta, overlap, flat = _solve(sample, theta)
    nothing = np.zeros((0, *sample.shape))
    if overlap is None:
        return _Finding(theta, True, nothing, np.zeros(sample.shape))
    suspects = ~overlap & _rivals(sample)
    if suspects.any():
        offset = sums.family(unpack(theta, float)).rule_out(suspects, block.y.astype(float)).T
        tied = sample.on(
            block._replace(
                offset=offset, weight=None if block.weight is None else 1.0 * (block.weight > 0)
            )
        )
        factor = factor_at(tied, np.zeros(sample.shape), stays=True, as_stored=True)
        flat = factor.flat
    if not len(flat):
        return _Finding(None, False, nothing, np.zeros(sample.shape))

    (squares,) = sample.mean(_squares, sample.view(theta), cost=sample.cost())
    errors = rounding_errors(sample, np.sqrt(squares), sample.dtype)
    scaled = (sample.centre(flat.copy()) * errors).reshape(len(flat), -1)
    basis = np.linalg.qr(scaled.T)[0].T.reshape(flat.shape) / errors
    if not suspects.any():
        return _Finding(None, False, basis, errors)
    rows = np.flatnonzero(suspects.any(0))
    doubtful = sample.on(_rows(sample).take(rows))
    overlapping = sample.on(block._replace(weight=1.0 * overlap.any(0)))
    beyond = _how_far_out(doubtful, overlapping, factor, errors.flat[-1])
    margins = (_margins(doubtful, basis) / beyond)[:, suspects[:, rows]].T
    seen, unseen = _split(margins)
    mixture = _separate(margins @ seen.T)
    direction = None if mixture is None else np.tensordot(mixture @ seen, basis, 1)
    return _Finding(direction, False, np.tensordot(unseen, basis, 1), errors)


def _how_far_out(doubtful: Objective, overlapping: Objective, factor: Factor, unit: float) -> Array:
    """A direction is flat to within rounding on the rows that overlap, not on a row far beyond.

    A row's rounding errors, each of about `unit`, grow with its entries. Those of the elimination
    that found the direction grow with its leverage, by the `factor` of the rows that overlap.
    """
    view, cost = doubtful.view(doubtful.zeros()), doubtful.cost()
    (usual,) = overlapping.mean(_squares, view, cost=cost)
    metric = np.divide(1 / len(usual), usual, out=np.zeros_like(usual), where=usual > 0)
    moved = _margins(doubtful, factor.probes(_PROBES, np.random.default_rng(0)))
    leaked = (ARITHMETIC / unit) ** 2 * (moved**2).sum(0)
    return np.sqrt(1 + _rows(doubtful).map(squared_lengths, view, metric, cost=cost) + leaked)


def _separate(margins: Array) -> Array | None:
    """A mixture of the columns that leaves no margin negative, and as many positive as can be."""
    basis = np.eye(margins.shape[1])
    while len(basis):
        moved = margins @ basis.T
        lengths = np.linalg.norm(moved, axis=1)
        real = lengths > _TIE * np.sqrt(len(basis))
        if not real.any():
            break
        moved, width = moved[real], len(basis)
        rows = HostRows(Block(moved / lengths[real, None], np.ones(len(moved), bool)))
        columns = Columns(np.zeros(width), np.ones(width), np.ones(width))
        theta, overlap, _ = _solve(
            Objective(rows, columns, l2=0, l1=0, fit_intercept=False), np.zeros(width + 1)
        )
        if overlap is None:
            return theta[:-1] @ basis
        seen, unseen = _split(moved[overlap[0]])
        if not len(seen):
            break
        basis = unseen @ basis
    return None


def _solve(sample: Objective, theta: Array) -> tuple[Array, Array, Array]:
    """theta near the infimum, the rivals that overlap (None if none does), and flat directions."""
    rivals, rows = _rivals(sample), _rows(sample)

    def separates(theta: Array) -> bool:
        return bool((_margins(sample, theta)[rivals] > 0).all())

    def goal(point: Point) -> float:
        return np.inf if separates(point.theta) else _GAP / rows.n

    curvature = SampledCurvature(sample, Sample(rows.block, None), np.random.default_rng(0))
    theta = descend(curvature, theta, goal, _STEPS, confirm=True, of_sample=True).theta
    if separates(theta):
        return theta, None, None
    slopes = rows.map(_slopes, sample.view(theta), cost=sample.cost())
    return theta, rivals & (slopes * rows.n / sample.total_weight > _OVERLAP), curvature.factor.flat


def _split(margins: Array) -> tuple[Array, Array]:
    """Orthonormal mixtures that move these margins by more than rounding, and those that do not."""
    rows, width = margins.shape
    _, sizes, mixtures = np.linalg.svd(np.linalg.qr(margins, mode="r") if rows else margins)
    rank = np.count_nonzero(sizes > 4 * np.sqrt(rows + width))
    return mixtures[:rank], mixtures[rank:]


def _objections(
    objective: Objective, found: _Finding, sample: Objective, rng: np.random.Generator
) -> Block | None:
    """Rows that contradict a finding, with others near its boundary; None if it holds."""
    direction = np.zeros(objective.shape) if found.direction is None else found.direction
    tie = _TIE * np.linalg.norm(direction * found.errors)
    unseen = np.tensordot(rng.standard_normal(len(found.unseen)), found.unseen, 1)
    unseen /= _TIE * np.sqrt(max(len(found.unseen), 1))
    least = np.asarray(np.finfo(float).tiny if found.complete else -tie)
    size = max(sample.rows.n // 4, 1000)
    directions = unpack(np.stack([direction, unseen]), float)
    view = objective.view(direction, float)
    drawn = objective.rows.host_view().draw(
        [size, size], rng, _scores, view, directions, least, cost=objective.cost(2)
    )
    if not drawn.scores[0].any():
        return None
    return fetch_rows(drawn.block).select(np.flatnonzero(drawn.scores.any(0)))._replace(weight=None)


def _columns(objective: Objective, found: _Finding) -> list[int]:
    scale = found.errors if not found.complete else np.append(objective.columns.spread, 0)
    terms = (found.direction * scale)[..., :-1]
    if len(found.unseen):
        # Collinear columns can spell one direction in many ways. The least absolute sum is sparse.
        from scipy.optimize import linprog

        free = (found.unseen * scale)[..., :-1].reshape(len(found.unseen), -1)
        target = terms.ravel() / np.abs(terms).max()
        dual = linprog(-target, A_eq=free, b_eq=np.zeros(len(free)), bounds=(-1, 1))
        terms = (target + dual.eqlin.marginals @ free).reshape(terms.shape)
    return weightiest(terms)


def weightiest(terms: Array) -> list[int]:
    """The columns whose terms are more than rounding error, in order of size."""
    weights = np.abs(terms) if terms.ndim == 1 else np.ptp(terms, axis=0)
    order = np.argsort(-weights, kind="stable")
    return order[weights[order] > 1e-6 * weights.max(initial=0)].tolist()


def _rows(sample: Objective) -> ResidentRows:
    assert isinstance(sample.rows, ResidentRows)
    return sample.rows


def _block(sample: Objective) -> Block:
    return _rows(sample).block


def _rivals(sample: Objective) -> Array:
    return _rows(sample).map(rivals_of, sample.view(np.zeros(sample.shape)), cost=sample.cost())


def _margins(sample: Objective, directions: Array) -> Array:
    cost = sample.cost(directions.size // int(np.prod(sample.shape)))
    view = sample.view(np.zeros(sample.shape))
    return _rows(sample).map(_block_margins, view, unpack(directions, float), cost=cost)


def rivals_of(block: Block, view: View) -> Array:
    """For each class and row, whether the row counts and the class is not its own."""
    xp = namespace(view.params.coef)
    classes = xp.arange(view.params.intercept.size)[:, None]
    other = classes != block.y[None] if len(classes) > 1 else xp.ones((1, len(block.y)), bool)
    return other if block.weight is None else other & (block.weight > 0)[None]


def _block_margins(block: Block, view: View, directions: Params) -> Array:
    block = view.read(block)
    return sums.family(view.params).margins(sums.linear(directions, block), block.y)


def _slopes(block: Block, view: View) -> Array:
    block = view.read(block)
    return namespace(block.y).atleast_2d(
        sums.weighted(abs(sums.residuals(view.params, block)), block)
    )


def _squares(block: Block, view: View) -> tuple[Array]:
    block = view.read(block)
    return (
        back_project(sums.weighted(0 * block.y + 1, block), entrywise(lambda x: x * x, block.X)),
    )


def _scores(block: Block, view: View, directions: Params, least: Array) -> Array:
    margins, unseen = _block_margins(block, view, directions)
    xp, rivals = namespace(margins), rivals_of(block, view)
    objects = (rivals & ((margins < least) | (xp.abs(unseen) > 1))).any(0)
    near = xp.where(rivals & (margins > xp.abs(least)), 1 / (margins + 1e-6) ** 2, 0).max(0)
    return xp.stack([objects.astype(np.float32), near.astype(np.float32)])

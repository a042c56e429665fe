"""Proof, from a fit that has converged, that no direction separates the classes.

Let v have length 1 by the Hessian H, and lower no margin m_i. Row i has the slope q_i, the
curvature h_i, and the length R_i by H^-1, so m_i <= R_i. F then falls along v at the rate

    sum_i q_i m_i  >=  sum_i (q_i / (h_i R_i)) h_i m_i^2,      where sum_i h_i m_i^2 = 1

and that rate is at most the gradient's length by H^-1, the Newton decrement. So there is no such v,
unless rows whose q_i / (h_i R_i) is as small as the decrement have leverage enough to hold a
direction by themselves. With K classes, each rival of a row counts as a row.
"""

import numpy as np

from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array, namespace
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.objective.factor import Factor
from jaxlogreg.objective.objective import Objective, View, unpack

# So many random directions put R^2 at under a fiftieth of the truth about once in a million times.
_PROBES, _DOUBT = 8, 50


def overlaps(sample: Objective, theta: Array, decrement: float, factor: Factor, at: Array) -> bool:
    """`factor` is that of the sample's plain Hessian at `at`; the decrement is that at theta."""
    probes = unpack(factor.probes(_PROBES, np.random.default_rng(0)), sample.dtype)
    given = unpack(at, sample.dtype), probes, np.asarray(2 * _DOUBT**0.5 * decrement, sample.dtype)
    (leverage,) = sample.mean(_in_doubt, sample.view(theta), *given, cost=sample.cost(_PROBES))
    return bool(leverage < 0.5 / _DOUBT)


def _in_doubt(block: Block, view: View, at: Params, probes: Params, least: Array) -> tuple[Array]:
    block, xp = view.read(block), namespace(least)
    margins = sums.family(at).margins(sums.linear(probes, block), block.y)
    squares = (margins * margins).sum(0)
    bends = sums.curvature(at, block, view.trace).reshape(squares.shape)
    slopes = abs(sums.residuals(view.params, block)).reshape(squares.shape)
    doubtful = xp.where(slopes > least * bends * xp.sqrt(squares), 0, bends * squares)
    return (sums.weighted(doubtful, block).sum(),)

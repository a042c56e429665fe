import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxlogreg.solvers.lbfgs import Memory


def updated_inverse_times(pairs, slope, diagonal):
    """BFGS's update of the inverse, from its definition."""
    if not pairs:
        return diagonal * slope
    move, change = pairs[-1]
    along = np.vdot(move, slope) / np.vdot(move, change)
    rest = updated_inverse_times(pairs[:-1], slope - along * change, diagonal)
    return rest + move * (along - np.vdot(change, rest) / np.vdot(move, change))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("width", "error"), [(7, 1e-12), (50_001, 1e-4)])
def test_the_direction_is_that_of_bfgs_on_the_last_pairs(width, error, order):
    rng, history = np.random.default_rng(0), []
    slope, diagonal, curvature = (
        np.array(rng.uniform(1, 3, (3, width)), order=order) for _ in "abc"
    )
    memory = Memory.empty(slope, 4)
    for number in range(9):
        if number == 6:
            memory, history = memory.cleared(), []
        move = rng.standard_normal(slope.shape)
        history.append((move, curvature * move))
        memory = memory.add(*history[-1], np.vdot(*history[-1]))
        expected = updated_inverse_times(history[-4:], slope, diagonal)
        assert_allclose(memory.apply(slope, lambda g: diagonal * g), expected, atol=error)

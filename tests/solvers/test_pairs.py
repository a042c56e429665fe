import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxlogreg.data.threads import own_threads
from jaxlogreg.solvers.pairs import Pairs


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
    slope, diagonal, bends = (np.array(rng.uniform(1, 3, (3, width)), order=order) for _ in "abc")
    pairs, free = Pairs(slope, 4), rng.random(slope.shape) < 0.7
    with own_threads():
        for _ in range(6):
            move = rng.standard_normal(slope.shape)
            history.append((move, bends * move))
            pairs.add(*history[-1], np.vdot(*history[-1]))
            found = pairs.direction(slope, lambda g: diagonal * g, 0.5)
            expected = -updated_inverse_times(history[-4:], slope, diagonal / 2)
            assert_allclose(found, expected, atol=error)
        found = pairs.direction_within(free, slope, lambda g: diagonal * g)
    parts = [(move[free], change[free]) for move, change in history[-4:]]
    scale = np.vdot(*parts[-1]) / (parts[-1][1] ** 2 @ diagonal[free])
    expected = -updated_inverse_times(parts, slope[free], scale * diagonal[free])
    assert_allclose(found[free], expected, atol=error)
    assert not found[~free].any()


def test_newton_steps_stand_in_for_the_initial_matrix():
    rng = np.random.default_rng(0)
    slope, diagonal, bends = rng.uniform(1, 3, (3, 2, 7))
    plain, given = Pairs(slope, 4), Pairs(slope, 4, turns=True)
    for move in rng.standard_normal((6, 2, 7)):
        pair = move, bends * move, np.vdot(move, bends * move)
        plain.add(*pair)
        given.add(*pair, -diagonal * pair[1])
        assert given.scale(None) == pytest.approx(plain.scale(lambda g: diagonal * g))
        expected = plain.direction(slope, lambda g: diagonal * g, 0.5)
        assert_allclose(given.direction(slope, None, 0.5, -diagonal * slope), expected)

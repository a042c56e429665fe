"""The checker on the library's own loss, where other libraries' losses and checkers go wrong."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest

from jaxlogreg import Params, check_gradient, check_hvp, gradient, hvp, loss

RNG = np.random.default_rng(0)
X = jnp.asarray(RNG.normal(size=(200, 5)), jnp.float32)
Y = jnp.asarray(RNG.integers(0, 2, 200), jnp.float32)
AT = Params(jnp.asarray(RNG.normal(size=5), jnp.float32), jnp.float32(0.3))


def scaled(factor, function):
    return lambda params: Params(*(factor * part for part in function(params, X, Y)))


@pytest.mark.parametrize("logit", [0, 90, -90, 820, -820, 1e4, -1e4])
def test_zero_and_extreme_logits(logit):
    data = {"X": jnp.array([[1.0], [1.0], [1.0]]), "y": jnp.array([0.0, 1.0, 1.0])}
    at = Params(jnp.array([logit], jnp.float32), jnp.float32(0))
    first = check_gradient(partial(loss, **data), partial(gradient, **data), at)
    assert (first.verdict, first.autodiff_wrong) == ("pass", False), first
    second = check_hvp(partial(gradient, **data), partial(hvp, **data), at)
    assert second.verdict == "pass", second


def test_float32_passes_and_one_entry_off_by_three_percent_is_named():
    def wrong(params):
        right = gradient(params, X, Y)
        return right._replace(coef=right.coef.at[3].multiply(1.03))

    f = partial(loss, X=X, y=Y)
    assert check_gradient(f, scaled(1, gradient), AT).verdict == "pass"
    report = check_gradient(f, wrong, AT)
    assert (report.verdict, report.worst.name) == ("fail", "at.coef[3]")


def test_the_scale_of_the_loss_does_not_matter():
    tiny = check_gradient(lambda p: 1e-8 * loss(p, X, Y), scaled(-1e-8, gradient), AT)
    assert (tiny.verdict, tiny.pattern) == ("fail", "flipped sign")
    huge = check_gradient(lambda p: 1e8 * loss(p, X, Y), scaled(1e8, gradient), AT)
    assert huge.verdict == "pass"

"""The fused kernel's sums, interpreted and on a card, against plain float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_less
from scipy.special import expit

from jaxlogreg.maths import kernel
from jaxlogreg.maths.sums import Block, Params


def check(n, d, dtype, extras):
    """With `extras`: a shift, offsets, and weights, of which some are 0 on rows that overflow."""
    rng = np.random.default_rng(d)
    X, y = rng.standard_normal((n, d), np.float32), rng.random(n) < 0.4
    params = Params(np.float32(3 * rng.normal(size=d) / d**0.5), np.float32(0.3))
    shift = weight = offset = None
    if extras:
        shift, weight, offset = np.float32(rng.normal(size=d)), rng.random(n), rng.random(n)
        X += shift
        weight[::7], X[::7] = 0, 1e38
    X = X.astype(dtype)
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        found = jax.jit(kernel.loss_and_gradient)(Block(X, y, weight, offset), params, shift)

    shift, weight, offset = (shift, weight, offset) if extras else (0, np.ones(n), 0)
    X = np.where(weight[:, None] > 0, X.astype(float) - shift, 0)
    z = X @ params.coef + params.intercept + offset
    residual = weight * (expit(z) - y)
    expected = weight @ np.logaddexp(0, (1 - 2 * y) * z), residual @ X, residual.sum()
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_less(np.abs(np.asarray(ours) - theirs), 2.5e-7 * n)


@pytest.mark.parametrize(
    "case",
    [
        (300, 1, np.float32, True),
        (1_501, 28, np.float32, False),
        (201, 54, np.float32, True),
        (130, 101, jnp.bfloat16, True),
        (129, 520, np.float32, False),
        (128, 2_047, jnp.bfloat16, False),
    ],
    ids=str,
)
def test_interpreted(case, interpreted):
    check(*case)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("width", "dtype"),
    [(d, np.float32) for d in (1, 3, 28, 54, 100, 101, 260, 768, 1_025, 2_048)]
    + [(d, jnp.bfloat16) for d in (1, 8, 101, 522, 2_047, 2_048)],
)
def test_on_a_card(width, dtype):
    for extras in (False, True):
        check(12_000_001 // width, width, dtype, extras)

"""Where the fused kernel makes the pass: wherever it has passed a trial on the user's own rows.

The kernel rests on an experimental part of JAX, so neither a card nor a release is taken on trust.
Timing plays no part in the trial, and so the choice is the same in every run.
"""

import logging
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg.data.compiled import ask, start
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.sums import Block, Params

_DTYPES = ("float32", "bfloat16")
_WIDEST = 2_048  # columns; more would not fit in a block's registers
_LEAST_ROWS, _MOST_ROWS = 128, 2**30  # one tile; row numbers are 32-bit, with room to spare
_TRIAL_ROWS = 1_001  # several tiles, and a part of one
_TOLERANCE = 1e-5  # of the size of a sum's terms: some tens of float32's rounding errors

_verdicts: dict[tuple[Any, ...], bool] = {}
_first_card: dict[str, Any] = {}


def suits(X: Array) -> bool:
    """Whether the kernel is written for dense rows of this shape and dtype."""
    n, width = X.shape
    return X.dtype.name in _DTYPES and 0 < width <= _WIDEST and _LEAST_ROWS <= n <= _MOST_ROWS


def start_pass(data: Block, view: Any) -> Any:
    """Start the kernel on an accelerator's dense rows; None if XLA's pass must serve instead."""
    return if_trusted(data, view.shift, lambda: start(loss_and_gradient, data, view))


def if_trusted(data: Block, shift: Array | None, work: Callable[[], Any]) -> Any:
    """The result of `work`, which uses the kernel on these rows; or None, if the kernel fails."""
    X, card = data.X, data.X.device
    # Mosaic keeps the instruction set of the first card, and would abort the process on another.
    capability = getattr(card, "compute_capability", None)
    if not suits(X) or _first_card.setdefault("capability", capability) != capability:
        return None
    optional = data.weight, data.offset, shift  # each changes the kernel's code
    key = card.device_kind, X.shape[1], X.dtype, *(part is None for part in optional)
    try:
        with jax.default_device(card):  # for which Mosaic compiles, wherever X lies
            if key not in _verdicts:
                conclusive, agrees = ask(_trial, data, shift)
                if conclusive:
                    _verdicts[key] = bool(agrees)
            if _verdicts.get(key):
                return work()
    except Exception:  # another release of JAX may fail in any way
        logging.getLogger("jaxlogreg").info("The fused kernel failed for %s.", key, exc_info=True)
        _verdicts[key] = False
    return None


def loss_and_gradient(data: Block, view: Any) -> tuple[Array, ...]:
    """The kernel's sums, and the number of rows that it read."""
    from jaxlogreg.maths import kernel  # Pallas is slow to import

    return *kernel.loss_and_gradient(data, view.params, view.shift), jnp.asarray(len(data.X), float)


def _trial(data: Block, shift: Array | None) -> tuple[Array, Array]:
    """On rows from all over X: whether they can tell, and whether the kernel agrees with XLA."""
    n, width = data.X.shape
    stored = data.select(np.linspace(0, n - 1, min(n, _TRIAL_ROWS), dtype=np.int64))
    block = stored.astype(np.float32)
    block = block if shift is None else block._replace(X=block.X - shift)
    weight = jnp.ones_like(block.y) if block.weight is None else block.weight
    sizes = jnp.where(weight[:, None] > 0, abs(block.X), 0)
    # A fit starts with coefficients of 0, which would leave the first product untried.
    largest = jnp.where(sizes.any(0), sizes.max(0), 1)
    coef = np.cos(np.arange(width), dtype=np.float32) / (largest * width**0.5)
    params = Params(coef, jnp.float32(0.5))
    expected = jnp.hstack(sums.loss_and_gradient(block, params))
    found = jnp.hstack(loss_and_gradient(stored, SimpleNamespace(params=params, shift=shift))[:3])
    terms = jnp.hstack([expected[0] + weight.sum(), (weight[:, None] * sizes).sum(0), weight.sum()])
    conclusive = jnp.isfinite(expected).all() & sizes.any()
    return conclusive, (abs(found - expected) <= _TOLERANCE * terms).all()

"""The user's learning rate, as an array of rates that compiled code takes as an argument."""

import jax
import numpy as np

from jaxlogreg.solvers.method import Schedule

_WORTH_TRACING = 32  # updates


def rates(learning_rate: float | Schedule | None, first: int, count: int) -> np.ndarray:
    """The rates of `count` updates from number `first`."""
    if not callable(learning_rate):
        return np.full(count, learning_rate or 0.0, np.float64)
    updates = np.arange(first, first + count)
    with jax.enable_x64(True):
        try:
            found = jax.vmap(learning_rate)(updates) if count >= _WORTH_TRACING else None
        except TypeError:  # plain Python, such as `math.sqrt` or an `if`, cannot be traced
            found = None
        values = np.array(
            [learning_rate(int(t)) for t in updates] if found is None else found, np.float64
        )
    for bad in np.flatnonzero(~((values >= 0) & (values < np.inf))):
        raise ValueError(
            f"learning_rate gave {values[bad]} at update {first + bad}; a rate must be finite and "
            "not negative. Updates count from 0."
        )
    return values

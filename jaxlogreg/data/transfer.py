"""From the host's memory to a device's."""

from typing import Any

import jax

from jaxlogreg.maths.arrays import Array


def send(X: Array, device: Any) -> Array:
    with jax.enable_x64(True):
        return jax.device_put(X, device)

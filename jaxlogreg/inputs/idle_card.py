"""What to tell a user whose machine has an NVIDIA card that JAX cannot use."""

import logging
import os
from functools import cache
from typing import Any

import jax

from jaxlogreg import cuda
from jaxlogreg.data.compiled import accelerators

_LARGE = 2**23  # entries


def mention_idle_card(X: Any) -> None:
    """Say, once, that there is an NVIDIA card which JAX cannot use, if X is large enough for it."""
    if X.size >= _LARGE and _has_idle_card():
        _say_once()


def _has_idle_card() -> bool:
    """The user has not chosen to leave it idle."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    chosen = jax.config.values["jax_platforms"] or jax.config.jax_default_device
    return not (hidden or chosen) and cuda.has_card() and not accelerators()


@cache
def _say_once() -> None:
    logging.getLogger("jaxlogreg").warning(
        "This machine has an NVIDIA card, but %s", cuda.why_unused()
    )

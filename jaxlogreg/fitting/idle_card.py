"""What to tell a user whose machine has an NVIDIA card that JAX cannot use."""

import logging
import os
from functools import cache
from typing import Any

import jax

from jaxlogreg.data.compiled import accelerates
from jaxlogreg.maths.tensors import INSTALL_CUDA

_CARD_FILES = ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1")
_LARGE = 2**23  # entries


def mention_idle_card(X: Any) -> None:
    """Say, once, that there is an NVIDIA card which JAX cannot use, if X is large enough for it."""
    if X.size >= _LARGE and _has_idle_card():
        _say_once()


def _has_idle_card() -> bool:
    chosen = jax.config.values["jax_platforms"] or os.environ.get("CUDA_VISIBLE_DEVICES") in (
        "",
        "-1",
    )
    return (
        not chosen and any(map(os.path.exists, _CARD_FILES)) and not accelerates(jax.devices()[0])
    )


@cache
def _say_once() -> None:
    logging.getLogger("jaxlogreg").warning("This machine has an NVIDIA card, but %s", INSTALL_CUDA)

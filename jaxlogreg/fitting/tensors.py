"""PyTorch's and CuPy's arrays as JAX's, in the same memory; and what to do if JAX has no GPU."""

import logging
import os
from functools import cache
from typing import Any

import jax
import numpy as np

from jaxlogreg.data.compiled import accelerates

_CUDA = 2  # DLPack's number for the kind of device
_CARD_FILES = ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1")
_LARGE = 2**23  # entries
INSTALL_CUDA = (
    "this JAX runs on the CPU only. To use the card, install jaxlogreg with its cuda extra: "
    'pip install ".[cuda]" in a clone, or pip install "jax[cuda13]".'
)


def from_tensor(values: Any) -> Any:
    """A JAX array for a tensor of another library; anything else as it is."""
    library = type(values).__module__.partition(".")[0]
    if library not in ("torch", "cupy") or not hasattr(values, "__dlpack__"):
        return values
    if library == "torch":
        values = values.detach().contiguous()
    elif not values.flags.c_contiguous:
        values = values.copy(order="C")
    if values.__dlpack_device__()[0] != _CUDA:
        return _on_host(values)
    if not accelerates(jax.devices()[0]):
        raise ValueError(f"This {library} array is on a GPU, but {INSTALL_CUDA}")
    with jax.enable_x64(True):
        return jax.dlpack.from_dlpack(values)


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


def _on_host(tensor: Any) -> Any:
    if str(tensor.dtype) != "torch.bfloat16":
        return tensor.numpy()
    import torch

    return tensor.view(torch.int16).numpy().view(np.dtype(jax.numpy.bfloat16))

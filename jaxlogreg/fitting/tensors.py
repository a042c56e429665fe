"""PyTorch's and CuPy's arrays as JAX's or NumPy's, in the same memory."""

from typing import Any

import jax
import numpy as np

from jaxlogreg.data.compiled import accelerates
from jaxlogreg.fitting.idle_card import INSTALL_CUDA

_ALIGNMENT = 16  # bytes
_CUDA = 2  # DLPack's number for the kind of device


def from_tensor(values: Any) -> Any:
    """An array for a tensor of another library; anything else as it is."""
    library = type(values).__module__.partition(".")[0]
    if library not in ("torch", "cupy") or not hasattr(values, "__dlpack__"):
        return values
    if library == "torch":
        if str(values.layout) != "torch.strided":
            raise ValueError("A sparse tensor cannot be read. Give a SciPy sparse matrix instead.")
        values = values.detach()
    if values.__dlpack_device__()[0] != _CUDA:
        return _on_host(values)
    if not accelerates(jax.devices()[0]):
        raise ValueError(f"This {library} array is on a GPU, but {INSTALL_CUDA}")
    # XLA reads only whole rows, one after another, from an aligned address. A slice may be neither.
    if library == "torch":
        values = values.contiguous()
        values = values.clone() if values.data_ptr() % _ALIGNMENT else values
    elif not values.flags.c_contiguous or values.data.ptr % _ALIGNMENT:
        values = values.copy(order="C")
    with jax.enable_x64(True):
        return jax.dlpack.from_dlpack(values)


def _on_host(tensor: Any) -> Any:
    if str(tensor.dtype) != "torch.bfloat16":
        return tensor.numpy()
    import torch

    return tensor.view(torch.int16).numpy().view(np.dtype(jax.numpy.bfloat16))

"""PyTorch's and CuPy's arrays as JAX's or NumPy's, in the same memory."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import jax
import numpy as np

from jaxlogreg import cuda

_ALIGNMENT = 16  # bytes
_CARD = 2, "gpu"  # DLPack's number for the kind of device, and JAX's name


def from_tensor(values: Any) -> Any:
    """An array of the same dtype for a tensor of another library; anything else as it is."""
    if not _library(values.__class__):
        return values
    with jax.enable_x64(True):
        return _shared(values)


def to_host(values: Any) -> Any:
    """Per-row values of a tensor or a JAX array as NumPy's; anything else as it is."""
    values = np.asarray(values) if isinstance(values := from_tensor(values), jax.Array) else values
    return values.astype(np.float32) if str(getattr(values, "dtype", "")) == "bfloat16" else values


def jit_taking_tensors(function: Callable[..., Any]) -> Any:
    """`jax.jit`, which by itself refuses tensors."""
    jitted = jax.jit(function)

    @wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        leaves = jax.tree.leaves((args, named))
        if not any(map(_library, map(type, leaves))):
            return jitted(*args, **named)
        # The caller may overwrite a tensor at once, so no work on it may be pending. Under `grad`
        # some always is, and the tensor is copied.
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
        args, named = jax.tree.map(copied if traced else _shared, (args, named))
        return jax.block_until_ready(jitted(*args, **named))

    for name in ("trace", "lower", "eval_shape", "clear_cache", "_cache_size"):
        setattr(call, name, getattr(jitted, name, None))
    return call


def copied(values: Any) -> Any:
    """A JAX array of its own for a tensor; anything else as it is."""
    if not _library(values.__class__):
        return values
    with jax.ensure_compile_time_eval():
        return jax.block_until_ready(jax.numpy.array(_shared(values)))


@lru_cache(256)
def _library(kind: Any) -> str:
    names = {base.__module__.partition(".")[0] for base in kind.__mro__} & {"torch", "cupy"}
    return names.pop() if names and hasattr(kind, "__dlpack__") else ""


def _shared(values: Any) -> Any:
    if not (library := _library(values.__class__)):
        return values
    if library == "torch":
        if str(values.layout) != "torch.strided":
            raise ValueError("A sparse tensor cannot be read. Give a SciPy sparse matrix instead.")
        values = values.detach().resolve_neg()  # DLPack would drop a view's pending negation
    if values.__dlpack_device__()[0] != _CARD[0]:  # for CuPy, managed memory, which JAX refuses
        return _torch_on_host(values) if library == "torch" else values.get()
    if jax.devices()[0].platform != _CARD[1]:
        raise ValueError(f"This {library} array is on a GPU, but {cuda.why_unused()}")
    # XLA reads only whole rows, one after another, from an aligned address. A slice may be neither.
    # Both libraries copy and export only on their current card.
    return _from_torch(values) if library == "torch" else _from_cupy(values)


def _from_torch(tensor: Any) -> Any:
    import torch

    with torch.cuda.device_of(tensor):
        tensor = tensor.contiguous()
        return jax.dlpack.from_dlpack(tensor.clone() if tensor.data_ptr() % _ALIGNMENT else tensor)


def _from_cupy(array: Any) -> Any:
    with array.device:
        in_place = array.flags.c_contiguous and not array.data.ptr % _ALIGNMENT
        return jax.dlpack.from_dlpack(array if in_place else array.copy(order="C"))


def _torch_on_host(tensor: Any) -> Any:
    import torch

    if tensor.dtype != torch.bfloat16:
        return tensor.numpy(force=True)
    return tensor.view(torch.int16).numpy(force=True).view(np.dtype(jax.numpy.bfloat16))

"""What the machine, its NVIDIA driver and the installed packages say about its cards."""

import ctypes
import os
import pkgutil
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import jax

_CARD_FILES = ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1")
_DRIVER = "libcuda.so.1"
_PLUGIN = "xla_cuda"  # and then CUDA's major version
_LEAST_DRIVERS = {12: 525, 13: 580}  # by that version


def has_card() -> bool:
    return any(map(os.path.exists, _CARD_FILES))


def installed_versions() -> list[int]:
    """The major versions of CUDA for which JAX has a plugin."""
    return [major for major in _LEAST_DRIVERS if f"{_PLUGIN}{major}" in _plugins()]


def possible_platforms() -> set[str]:
    """Those on which JAX may find devices. It is not asked, which would start its back end."""
    if chosen := jax.config.values["jax_platforms"]:
        return set(chosen.split(","))
    plugins = {name for name in _plugins() if has_card() or not name.startswith(_PLUGIN)}
    return {"cpu", *plugins, *(["tpu"] if find_spec("libtpu") else [])}


def has_slow_float64(device: Any) -> bool:
    """Only the P100, V100, A100, H100, B200 and their kin run it at half of float32's rate."""
    capability = getattr(device, "compute_capability", None)
    return capability not in (None, "6.0", "7.0", "8.0", "9.0", "10.0")


def free_memory(device: Any) -> int | None:
    """The bytes on a card that no library or process holds; None if the driver does not say."""
    if not (device.platform == "gpu" and (driver := _driver())):
        return None
    card, context = ctypes.c_int(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    if driver.cuDeviceGet(ctypes.byref(card), device.local_hardware_id):
        return None
    if driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), card):  # the one that JAX uses
        return None
    driver.cuCtxPushCurrent_v2(context)
    failed = driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    driver.cuDevicePrimaryCtxRelease_v2(card)
    return None if failed else free.value


def why_unused() -> str:
    """Why JAX does not use the machine's card, and the remedy. It follows a "but"."""
    if (chosen := jax.config.values["jax_platforms"]) and "cuda" not in chosen:
        return f"JAX_PLATFORMS is {chosen!r}. Unset it, or add cuda to it."
    installed, supported = installed_versions(), _driver_cuda()
    extra = "cuda12" if supported == 12 else "cuda"
    install = f'install jaxlogreg with its {extra} extra: pip install ".[{extra}]" in a clone.'
    if not installed:
        return f"this JAX runs on the CPU only. To use the card, {install}"
    major = installed[-1]
    if supported and supported < major:
        return (
            f"its driver supports CUDA {supported}, and JAX was installed for CUDA {major}. Update "
            f"the driver to {_LEAST_DRIVERS[major]} or later"
            + (f"; or, in a new environment, {install}" if supported == 12 else ".")
        )
    if (plugin := version(f"jax-cuda{major}-pjrt")) != (jaxlib := version("jaxlib")):
        return (
            f"JAX's CUDA plugin is version {plugin}, and jaxlib is {jaxlib}. To match them: "
            f'pip install --upgrade "jax[cuda{major}]".'
        )
    try:
        jax.devices("cuda")
    except RuntimeError as error:
        return f"JAX's CUDA plugin could not start, and may have logged why: {error}"
    return "JAX's default platform is another."


def _plugins() -> list[str]:
    if not find_spec("jax_plugins"):
        return []
    return [found.name for found in pkgutil.iter_modules(import_module("jax_plugins").__path__)]


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(_DRIVER)
    except OSError:
        return None


def _driver_cuda() -> int:
    """The newest major version of CUDA that the driver supports; 0 if there is no driver."""
    found = ctypes.c_int()
    if driver := _driver():
        driver.cuDriverGetVersion(ctypes.byref(found))
    return found.value // 1000

"""Messages between processes: a JSON outline, then the bytes of its arrays.

Nothing is pickled. Named tuples and functions go by name, and only this package's are looked up.
"""

import json
from importlib import import_module
from types import FunctionType
from typing import Any

import jax
import numpy as np
from scipy.sparse import issparse

from jaxlogreg.maths.arrays import csr_view

_PACKAGE = __name__.partition(".")[0] + "."


def encode(tree: Any) -> bytes:
    buffers: list[bytes] = []

    def outline(node: Any) -> Any:
        if isinstance(node, np.ndarray | np.generic | jax.Array):
            array = np.asarray(node)
            if array.dtype.kind in "OT":
                return "objects", outline(array.tolist())
            buffers.append(array.tobytes())
            return "array", outline(array.dtype), array.shape, isinstance(node, np.generic)
        if node is None or isinstance(node, int | float | str):
            return "plain", node
        if isinstance(node, np.dtype):  # bfloat16 is known by its name only
            return "dtype", node.name if node.kind == "V" else node.str
        if issparse(node):
            return "csr", outline([node.data, node.indices, node.indptr, node.shape[1]])
        if isinstance(node, dict):
            return "dict", outline(list(node.items()))
        if hasattr(node, "_fields"):
            return "record", _name_of(type(node)), outline(list(node))
        if isinstance(node, list | tuple):
            return "list" if isinstance(node, list) else "tuple", *map(outline, node)
        if isinstance(node, FunctionType):
            return "function", _name_of(node)
        raise ValueError(f"{node!r} cannot be sent to other processes; use numbers or text.")

    return b"".join([json.dumps(outline(tree)).encode(), b"\n", *buffers])


def decode(message: bytes) -> Any:
    position = message.index(b"\n") + 1

    def filled(outline: Any) -> Any:
        nonlocal position
        match outline:
            case "array", dtype, shape, scalar:
                array = np.ndarray(shape, filled(dtype), message, position).copy()
                position += array.nbytes
                return array[()] if scalar else array
            case "objects", items:
                return np.array(filled(items), object)
            case "dtype", name:
                return np.dtype(name)
            case "csr", parts:
                return csr_view(*filled(parts))
            case "dict", items:
                return dict(filled(items))
            case "record", name, fields:
                return _named(name)._make(filled(fields))
            case "list", *items:
                return [*map(filled, items)]
            case "tuple", *items:
                return (*map(filled, items),)
            case "function", name:
                return _named(name)
        return outline[1]

    return filled(json.loads(message[:position]))


def _name_of(thing: Any) -> str:
    return f"{thing.__module__}:{thing.__qualname__}"


def _named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    found = getattr(import_module(module), attribute, None) if name.startswith(_PACKAGE) else None
    if not (isinstance(found, type | FunctionType) and _name_of(found) == name):
        raise RuntimeError(
            f"Another process sent {name!r}, which is unknown here. Are the versions the same?"
        )
    return found

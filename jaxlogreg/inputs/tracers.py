"""Refusing JAX's tracers. A fit runs outside JAX, so its derivative would silently be 0."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
from jax.core import Tracer


def require_concrete(name: str, value: Any) -> None:
    """Refuse a tracer, or a list, tuple or dict of them."""
    if type(value) is np.ndarray:  # the usual case, in a prediction of microseconds
        return
    if any(issubclass(kind, Tracer) for kind in {type(value), *map(type, _items(value))}):
        raise ValueError(
            f"{name} is traced, as under jax.grad, jit or vmap, but fits and models need concrete "
            "values. Under a transformation, fit with jaxlogreg.solve, and use the pure functions, "
            "such as jaxlogreg.loss, gradient and predict_proba."
        )


def require_concrete_closure(name: str, value: Any) -> None:
    """The same for a schedule or an optax optimizer, which keep their settings in closures."""
    waiting, seen = [value], set()
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen.add(id(part))
        require_concrete(name, part)
        waiting += _items(part)
        if isinstance(part, partial):
            waiting += [part.func, part.args, part.keywords]
        elif isinstance(part, FunctionType):
            for cell in part.__closure__ or ():
                with suppress(ValueError):  # the variable has no value yet
                    waiting.append(cell.cell_contents)


def _items(value: Any) -> Iterable[Any]:
    if isinstance(value, list | tuple):
        return value
    return value.values() if isinstance(value, Mapping) else ()

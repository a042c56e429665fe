"""Run, trace and compile the user's code, with or without JAX's 64-bit types."""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlogreg.checker.layout import epsilon

Function = Callable[..., Any]


def attempt(function: Function, *args: Any, wide: bool) -> Any:
    """`function(*args)`, with JAX's 64-bit types if `wide`, or None if it raises.

    The user's own call has succeeded by now, so an exception only means that the code cannot be
    traced, refuses float64, or was taken outside its domain.
    """
    with contextlib.suppress(Exception), jax.enable_x64(wide or jax.enable_x64.value):
        return function(*args)
    return None


def trace(function: Function, *args: np.ndarray) -> jax.stages.Traced:
    """Trace a function in a way that leaves nothing behind once the result is dropped.

    While a trace lives, JAX reuses its conversion of every NumPy array that the function closes
    over, with or without 64-bit types, and a float64 copy breaks the user's own float32 calls. So
    no `jit` is kept, only compiled code; and no error may cross one, which would leak its trace.
    """
    failed = False

    def guarded(*args: jax.Array) -> Any:
        nonlocal failed
        with contextlib.suppress(Exception):
            return function(*args)
        failed = True
        return args

    traced = jax.jit(guarded).trace(*args)
    if failed:
        raise TypeError("JAX cannot trace the function")
    return traced


def try_compile(function: Function, *args: np.ndarray, wide: bool) -> jax.stages.Compiled | None:
    return attempt(lambda: trace(function, *args).lower().compile(), wide=wide)


class CompiledOnce:
    """`function(*vectors, wide=...)`, which returns a list of arrays, compiled if JAX can trace it.

    Attributes:
        first: the result of a plain call on the examples, whose exceptions limit the user.
    """

    def __init__(self, function: Function, *examples: np.ndarray) -> None:
        self._function, self._examples = function, examples
        self.first = function(*examples, wide=False)
        # Tracing would freeze one draw of a random function's noise.
        self._repeatable = all(map(np.array_equal, self.first, function(*examples, wide=False)))
        self._chosen: dict[bool, Function] = {}

    def __call__(self, *vectors: np.ndarray, wide: bool) -> list[Any]:
        if wide not in self._chosen:
            self._chosen[wide] = self._choose(wide)
        return self._chosen[wide](*vectors)

    def _choose(self, wide: bool) -> Function:
        eager = partial(self._function, wide=wide)
        compiled = self._repeatable and try_compile(eager, *self._examples, wide=wide)
        if not compiled:
            return eager
        # Without 64-bit types, tracing turns NumPy's float64 arithmetic into float32.
        coarser = max(map(epsilon, compiled.out_info)) > max(map(epsilon, self.first))
        return eager if coarser else compiled


def custom_rules(jaxpr: Any) -> Iterator[str]:
    """The ways in which a traced function overrides derivatives, less JAX's own `custom_jvp`s."""
    for equation in jaxpr.eqns:
        name = equation.primitive.name.removesuffix("_call")
        inner = [part for part in jax.tree.leaves(equation.params) if hasattr(part, "eqns")]
        if name == "custom_jvp" and jax.__path__[0] + os.sep in _source(inner[0]):
            continue
        if name in ("custom_vjp", "custom_jvp", "stop_gradient"):
            yield name
        for part in inner:
            yield from custom_rules(part)


def _source(jaxpr: Any) -> str:
    return str(getattr(jaxpr, "jaxpr", jaxpr).debug_info.func_src_info)

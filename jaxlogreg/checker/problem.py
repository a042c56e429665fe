"""The user's function and gradient as functions of one vector, at the best precision they allow.

Most code computes in the dtype that it is given. Handing it float64 leaves turns a float32 or
bfloat16 check into a float64 one, and separates a wrong formula from rounding.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxlogreg.checker.layout import Layout, epsilon, real_shape, scale_of

Function = Callable[[Any], Any]

# How far a neighbouring point lies, relative to each entry: several bfloat16 roundings away, yet
# near enough to be in the same regime.
NEIGHBOUR_DISTANCE = 2.0**-4


def neighbour(x: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """A point near `x`. Equal entries move alike, so a symmetric matrix stays symmetric."""
    return x + NEIGHBOUR_DISTANCE * scale * np.cos(1e3 * np.frexp(x)[0])


def _number(value: Any) -> float:
    return float(np.asarray(value, np.float64).item())


def _attempt(function: Function, x: np.ndarray, *, wide: bool = False) -> Any:
    """`function(x)`, with JAX's 64-bit types if `wide`, or None if it raises.

    The user's own call has succeeded by now, so an exception only means that the code cannot be
    traced, refuses float64, or was taken outside its domain.
    """
    with contextlib.suppress(Exception), jax.enable_x64(wide or jax.enable_x64.value):
        return function(x)
    return None


def _trace(function: Function, x: np.ndarray) -> jax.stages.Traced:
    """Trace a function in a way that leaves nothing behind once the result is dropped.

    While a trace lives, JAX reuses its conversion of every NumPy array that the function closes
    over, with or without 64-bit types, and a float64 copy breaks the user's own float32 calls. So
    no `jit` is kept, only compiled code; and no error may cross one, which would leak its trace.
    """
    failed = False

    def guarded(x: jax.Array) -> Any:
        nonlocal failed
        with contextlib.suppress(Exception):
            return function(x)
        failed = True
        return x

    traced = jax.jit(guarded).trace(x)
    if failed:
        raise TypeError("JAX cannot trace the function")
    return traced


def _compile(function: Function, x: np.ndarray) -> Function:
    return _trace(function, x).lower().compile()


def _overrides(jaxpr: Any) -> Iterator[str]:
    """The ways in which a traced function overrides derivatives, less JAX's own `custom_jvp`s."""
    for equation in jaxpr.eqns:
        name = equation.primitive.name.removesuffix("_call")
        inner = [part for part in jax.tree.leaves(equation.params) if hasattr(part, "eqns")]
        if name == "custom_jvp" and jax.__path__[0] + os.sep in _source(inner[0]):
            continue
        if name in ("custom_vjp", "custom_jvp", "stop_gradient"):
            yield name
        for part in inner:
            yield from _overrides(part)


def _source(jaxpr: Any) -> str:
    return str(getattr(jaxpr, "jaxpr", jaxpr).debug_info.func_src_info)


def _check_value(value: Any) -> None:
    shape = real_shape(value)
    if isinstance(shape, str) or np.prod(shape) != 1:
        found = shape if isinstance(shape, str) else f"shape {shape}"
        raise TypeError(f"f must return one real number, and returned {found}; sum or select one")
    if not np.isfinite(_number(value)):
        raise ValueError(f"f(at) is {value}; check the gradient at a point where f is finite")


class Problem:
    """`f` and `grad_f` around the point `at`.

    Attributes:
        x: the point.
        returned: what `grad_f(at)` returns, as a vector.
        epsilon: the coarsest rounding among the dtypes of `at`, `f(at)` and `grad_f(at)`.
        value_epsilon: the rounding of the dtype in which `value` gets f.
        wide, wide_gradient: whether f, and grad_f, are given float64 leaves.
        overrides: which of JAX's ways to override a derivative f uses.
    """

    def __init__(self, f: Function, grad_f: Function, at: Any) -> None:
        self.layout = Layout(at)
        self.x = self.layout.flatten(at)
        if not np.isfinite(self.x).all():
            leaf, index = self.layout.locate(int(np.argmin(np.isfinite(self.x))))
            raise ValueError(f"at must be finite, and {leaf.name} is not, at index {index}")
        self._f, self._grad_f = f, grad_f
        value = f(self.layout.unflatten(self.x))
        _check_value(value)
        gradient = grad_f(self.layout.unflatten(self.x))
        self.returned = self.layout.flatten(gradient)
        self.layout.require_no_claims_for_integers(gradient)
        parts = [value, *self.layout.select(at), *self.layout.select(gradient)]
        self.epsilon = max(map(epsilon, parts))

        # Tracing would freeze one draw of a random function's noise into its slope.
        self._repeatable = _number(self._call(self.x, wide=False)) == _number(value)
        self._choose_evaluation(_number(value))
        wide_gradient = self.gradient(self.x, wide=self.wide)
        self.wide_gradient = self.wide and bool(np.isfinite(wide_gradient).all())
        trace = partial(_trace, partial(self._scalar, wide=self.wide))
        traced = _attempt(trace, self.x, wide=self.wide)
        # What cannot be traced whole cannot be searched, so it may hold anything.
        self.overrides = set(_overrides(traced.jaxpr)) if traced else {"Python control flow"}

    def _call(self, x: Any, *, wide: bool) -> Any:
        return self._f(self.layout.unflatten(x, wide=wide))

    def _scalar(self, x: Any, *, wide: bool) -> Any:
        return jax.numpy.reshape(self._call(x, wide=wide), ())

    def _candidates(self, build: Callable[[bool], Function]) -> Iterator[tuple[Function, bool]]:
        """Ways to run `build(wide)`, best first: float64 before narrow, compiled before eager."""
        for wide in (True, False):
            function = build(wide)
            compiled = self._repeatable and _attempt(partial(_compile, function), self.x, wide=wide)
            if compiled:
                yield compiled, wide
            yield function, wide

    def _choose_evaluation(self, expected: float) -> None:
        """Take the best way to run f under which it stays the same function.

        It may not: with 64-bit types, `jax.random` draws other numbers from the same key.
        """
        for function, wide in self._candidates(lambda wide: partial(self._call, wide=wide)):
            self._evaluate, self.wide = function, wide
            found = _attempt(self._evaluate, self.x, wide=wide)
            self.value_epsilon = epsilon(found)
            if found is None:
                continue
            change = abs(self.value(neighbour(self.x, scale_of(self.x))) - expected)
            slack = self.epsilon**0.5 * (abs(expected) + np.nan_to_num(change, posinf=0))
            if abs(_number(found) - expected) <= slack or not self._repeatable:
                return

    def value(self, x: np.ndarray) -> float:
        """f at `x`; NaN outside its domain."""
        found = _attempt(lambda x: _number(self._evaluate(x)), x, wide=self.wide)
        return np.nan if found is None else found

    def gradient(self, x: np.ndarray, *, wide: bool | None = None) -> np.ndarray:
        """The gradient under test at `x`, by default in float64 if it allows; NaN if it raises."""
        wide = self.wide_gradient if wide is None else wide

        def call(x: np.ndarray) -> np.ndarray:
            return self.layout.flatten(self._grad_f(self.layout.unflatten(x, wide=wide)))

        found = _attempt(call, x, wide=wide)
        return np.full_like(x, np.nan) if found is None else found

    @cached_property
    def _derivative(self) -> tuple[Function, bool] | None:
        candidates = self._candidates(lambda wide: jax.grad(partial(self._scalar, wide=wide)))
        for function, wide in candidates if self._repeatable else []:
            if wide <= self.wide and _attempt(function, self.x, wide=wide) is not None:
                return function, wide
        return None

    def autodiff(self, x: np.ndarray) -> np.ndarray | None:
        """`jax.grad` of f at `x`; None where JAX cannot differentiate it."""
        if self._derivative is None:
            return None
        function, wide = self._derivative
        found = _attempt(function, x, wide=wide)
        return np.full_like(x, np.nan) if found is None else np.asarray(found, np.float64)

"""The user's function and gradient as functions of one vector, at the best precision they allow.

Most code computes in the dtype that it is given. Handing it float64 leaves turns a float32 or
bfloat16 check into a float64 one, and separates a wrong formula from rounding.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxlogreg.checker.layout import Layout, array_shape, concatenate, epsilon, scale_of
from jaxlogreg.checker.tracing import (
    CompiledOnce,
    Function,
    attempt,
    custom_rules,
    trace,
    try_compile,
)

# How far a neighbouring point lies, relative to each entry: several bfloat16 roundings away, yet
# near enough to be in the same regime.
NEIGHBOUR_DISTANCE = 2.0**-4


def neighbour(x: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """A point near `x`. Equal entries move alike, so a symmetric matrix stays symmetric."""
    return x + NEIGHBOUR_DISTANCE * scale * np.cos(1e3 * np.frexp(x)[0])


def _number(value: Any) -> float:
    return float(np.asarray(value, np.float64).item())


def _check_value(value: Any) -> None:
    shape = array_shape(value)
    if isinstance(shape, str) or np.prod(shape) != 1:
        found = shape if isinstance(shape, str) else f"shape {shape}"
        raise TypeError(
            f"f must return one real number, and returned {found}; for any other, use check_vjp"
        )
    if not np.isfinite(_number(value)):
        raise ValueError(f"f(at) is {value}; check the gradient at a point where f is finite")


class Problem:
    """A scalar `f(x, wide=...)` and its gradient, a list of arrays, around the point `layout.x`.

    Attributes:
        x: the point.
        returned: what `grad_f(at)` returns, as a vector.
        epsilon: the coarsest rounding among the dtypes of `at`, `f(at)` and `grad_f(at)`.
        value_epsilon: the rounding of the dtype in which `value` gets f.
        wide, wide_gradient: whether f, and grad_f, are given float64 leaves.
        overrides: which of JAX's ways to override a derivative f uses.
    """

    def __init__(self, f: Function, grad_f: Function, layout: Layout) -> None:
        self._f, self.layout, self.x = f, layout, layout.x
        value = f(self.x, wide=False)
        _check_value(value)
        self._grad_f = CompiledOnce(grad_f, self.x)
        self.returned = concatenate(self._grad_f.first)
        self.epsilon = max(layout.epsilon, *map(epsilon, [value, *self._grad_f.first]))

        # Tracing would freeze one draw of a random function's noise into its derivative.
        self._repeatable = _number(f(self.x, wide=False)) == _number(value)
        self._choose_evaluation(_number(value))
        self.wide_gradient = self.wide and bool(np.isfinite(self.gradient(self.x, wide=True)).all())
        traced = attempt(trace, partial(self._scalar, wide=self.wide), self.x, wide=self.wide)
        # What cannot be traced whole cannot be searched, so it may hold anything.
        self.overrides = set(custom_rules(traced.jaxpr)) if traced else {"Python control flow"}

    def _scalar(self, x: Any, *, wide: bool) -> Any:
        return jax.numpy.reshape(self._f(x, wide=wide), ())

    def _candidates(self, build: Callable[[bool], Function]) -> Iterator[tuple[Function, bool]]:
        """Ways to run `build(wide)`, best first: float64 before narrow, compiled before eager."""
        for wide in (True, False):
            function = build(wide)
            compiled = self._repeatable and try_compile(function, self.x, wide=wide)
            if compiled:
                yield compiled, wide
            yield function, wide

    def _choose_evaluation(self, expected: float) -> None:
        """Take the best way to run f under which it stays the same function.

        It may not: with 64-bit types, `jax.random` draws other numbers from the same key.
        """
        for function, wide in self._candidates(lambda wide: partial(self._f, wide=wide)):
            self._evaluate, self.wide = function, wide
            found = attempt(self._evaluate, self.x, wide=wide)
            self.value_epsilon = epsilon(found)
            if found is None:
                continue
            change = abs(self.value(neighbour(self.x, scale_of(self.x))) - expected)
            slack = self.epsilon**0.5 * (abs(expected) + np.nan_to_num(change, posinf=0))
            if abs(_number(found) - expected) <= slack or not self._repeatable:
                return

    def value(self, x: np.ndarray) -> float:
        """f at `x`; NaN outside its domain."""
        found = attempt(lambda x: _number(self._evaluate(x)), x, wide=self.wide)
        return np.nan if found is None else found

    def gradient(self, x: np.ndarray, *, wide: bool | None = None) -> np.ndarray:
        """The gradient under test at `x`, by default in float64 if it allows; NaN if it raises."""
        wide = self.wide_gradient if wide is None else wide
        found = attempt(lambda: concatenate(self._grad_f(x, wide=wide)), wide=wide)
        return np.full_like(x, np.nan) if found is None else found

    @cached_property
    def _derivative(self) -> tuple[Function, bool] | None:
        candidates = self._candidates(lambda wide: jax.grad(partial(self._scalar, wide=wide)))
        for function, wide in candidates if self._repeatable else []:
            if wide <= self.wide and attempt(function, self.x, wide=wide) is not None:
                return function, wide
        return None

    def autodiff(self, x: np.ndarray) -> np.ndarray | None:
        """`jax.grad` of f at `x`; None where JAX cannot differentiate it."""
        if self._derivative is None:
            return None
        function, wide = self._derivative
        found = attempt(function, x, wide=wide)
        return np.full_like(x, np.nan) if found is None else np.asarray(found, np.float64)

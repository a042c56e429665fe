"""Check the reverse and forward derivatives of a function with any pytree as its result.

For a random cotangent c, the gradient of the scalar c . f(x) is the VJP at c, and its derivative
along t is c . JVP(t). So both are gradient checks.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from math import prod
from operator import index
from typing import Any

import jax
import numpy as np

from jaxlogreg.checker.driver import MAX_ENTRIES, MAX_SUGGESTED_RTOL, require_functions, run_check
from jaxlogreg.checker.layout import Layout, MismatchError, random_weights, scale_of
from jaxlogreg.checker.report import GradientReport
from jaxlogreg.checker.tracing import CompiledOnce, Function

Argnums = int | Sequence[int] | None

# The most JVPs, one for each entry, to spend on the search for one wrong entry among many.
MAX_PRODUCTS = 2**14


def check_vjp(
    f: Function,
    *args: Any,
    argnums: Argnums = None,
    has_aux: bool = False,
    vjp: Function | None = None,
    rtol: float | None = None,
    max_entries: int = MAX_ENTRIES,
    seed: int = 0,
) -> GradientReport:
    """Check the vector-Jacobian product of `f` at `args`, for a random cotangent.

    Args:
        f: returns any pytree. Leaves of it and of `args` may be complex, by JAX's convention.
        argnums: the arguments to differentiate; by default, all.
        has_aux: whether `f` returns a pair, whose second item is ignored.
        vjp: `vjp(cotangent, *args)` returns a tuple with a cotangent for each of `argnums`, or a
            lone cotangent by itself. The default is JAX's own, which runs any `custom_vjp` in `f`.

    The other options, and the report, are those of `check_gradient`.

    >>> x = np.array([0.5, 1.0, 2.0])
    >>> check_vjp(np.sin, x, vjp=lambda cotangent, x: cotangent * np.cos(x)).verdict
    'pass'
    >>> check_vjp(np.sin, x, vjp=lambda cotangent, x: np.cos(x)).verdict
    'fail'
    """
    layer = _Projection(f, args, argnums, has_aux, seed)
    if vjp is not None:
        require_functions(vjp=vjp)
    gradient = layer.gradient if vjp is None else partial(layer.pull_back, vjp)
    return run_check(layer, gradient, layer.inputs, rtol=rtol, max_entries=max_entries, seed=seed)


def check_jvp(
    f: Function,
    *args: Any,
    argnums: Argnums = None,
    has_aux: bool = False,
    jvp: Function | None = None,
    rtol: float | None = None,
    max_entries: int = MAX_ENTRIES,
    seed: int = 0,
) -> GradientReport:
    """Check the Jacobian-vector product of `f` at `args`. It is `check_vjp` for forward mode.

    Args:
        jvp: `jvp(tangents, *args)` takes a tuple with a tangent for each of `argnums`, and returns
            the tangent of the result. The default is JAX's own, which runs any `custom_jvp` in `f`.
        max_entries: up to this many entries of the arguments get a tangent each. With more, each
            leaf gets one random tangent, and a failure may name only the leaf.

    >>> x = np.array([0.5, 1.0, 2.0])
    >>> check_jvp(np.cos, x, jvp=lambda tangents, x: tangents[0] * np.sin(x)).pattern
    'flipped sign'
    """
    layer = _Projection(f, args, argnums, has_aux, seed)
    if jvp is not None:
        require_functions(jvp=jvp)
    inputs = layer.inputs
    v = scale_of(inputs.x) * random_weights(inputs.x.size, index(seed) + 1)
    try:
        product = CompiledOnce(partial(layer.push_forward, jvp), inputs.x, v)
    except MismatchError as mismatch:
        return mismatch.report()

    check = partial(run_check, rtol=rtol, max_entries=max_entries, seed=seed)

    def products(x: Any, wide: bool, groups: np.ndarray, count: int) -> np.ndarray:
        """The derivative along the part of v in each group of entries."""
        x = np.asarray(x)  # refuses a tracer: only `product` is worth compiling
        return np.array([product(x, v * (groups == i), wide=wide)[0] for i in range(count)])

    def gradient(x: Any, wide: bool) -> list[Any]:
        return [products(x, wide, np.arange(v.size), v.size) / v]

    if v.size <= max_entries:
        return check(layer, gradient, inputs)

    leaves = np.repeat(range(len(inputs.leaves)), [prod(leaf.shape) for leaf in inputs.leaves])

    def point(s: Any) -> Any:
        """Each leaf, moved s - 1 along v. JAX would reuse its conversion of an array not copied."""
        return inputs.x.copy() + (s - 1)[leaves.copy()] * v.copy()

    report = check(
        lambda s, wide: layer(point(s), wide),
        lambda s, wide: [products(point(s), wide, leaves, s.size)],
        inputs.coarsened(),
    )
    if report.suggested_rtol and v.size <= MAX_PRODUCTS:
        # One wrong entry among many looks as small as a solver's error. The gradient tells which.
        once = cache(partial(gradient, inputs.x))
        entrywise = check(layer, lambda _, wide: once(wide), inputs, rtol=MAX_SUGGESTED_RTOL)
        if entrywise.verdict == "fail":
            return entrywise
    remark = f"over {max_entries} entries, so each leaf counts as one, along a random tangent"
    return replace(report, remarks=(*report.remarks, remark))


class _Projection:
    """The scalar c . f(x), as a function of the vector of the arguments, and its derivatives."""

    def __init__(
        self, f: Function, args: tuple[Any, ...], argnums: Argnums, has_aux: bool, seed: int
    ) -> None:
        require_functions(f=f)
        self._f, self._has_aux, self._args = f, has_aux, args
        self._argnums = _resolve(argnums, len(args))
        paths, _ = jax.tree.flatten_with_path(args, is_leaf=lambda node: node is None)
        held = {i for i, (path, _) in enumerate(paths) if path[0].idx not in self._argnums}
        # A Python float in a module is a setting, such as a dropout rate.
        held |= {
            i for i, value in Layout(args, "args", held).fields.items() if type(value) is float
        }
        self.inputs = Layout(args, "args", held)
        self.outputs = Layout(self._result(self.inputs.x, False), "f(*args)")
        self._cotangent = _balance(self.outputs) * random_weights(self.outputs.x.size, seed)

    def _result(self, x: Any, wide: bool) -> Any:
        result = self._f(*self.inputs.unflatten(x, wide=wide))
        if self._has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            found = jax.tree.structure(result)
            raise TypeError(f"with has_aux, f must return a pair (result, aux), got {found}")
        return result[0] if self._has_aux else result

    def __call__(self, x: Any, wide: bool) -> Any:
        return self.outputs.dot(self._result(x, wide), self._cotangent)

    def gradient(self, x: Any, wide: bool) -> list[Any]:
        return [_by_autodiff("vjp", jax.grad(partial(self, wide=wide)), x)]

    def pull_back(self, vjp: Function, x: Any, wide: bool) -> list[Any]:
        cotangent = self.outputs.tangent(self._cotangent, wide=wide, conjugate=True)
        found = vjp(cotangent, *self.inputs.unflatten(x, wide=wide))
        count = len(found) if isinstance(found, tuple | list) else None
        structures = set(map(jax.tree.structure, (found, self._args[self._argnums[0]])))
        if len(self._argnums) == 1 and (count != 1 or len(structures) == 1):
            found = (found,)  # a lone cotangent came by itself
        elif count != len(self._argnums):
            detail = f"vjp must return {len(self._argnums)} cotangents, one for each of argnums"
            raise MismatchError("wrong structure", f"{detail}, got {jax.tree.structure(found)}")
        by_argument = dict(zip(self._argnums, found, strict=True))
        return self.inputs.partials(tuple(map(by_argument.get, range(len(self._args)))))

    def push_forward(self, jvp: Function | None, x: Any, v: Any, wide: bool) -> list[Any]:
        if jvp is None:
            return [_by_autodiff("jvp", jax.jvp, partial(self, wide=wide), (x,), (v,))[1]]
        tangents = self.inputs.tangent(v, wide=wide)
        found = jvp(tuple(tangents[i] for i in self._argnums), *self.inputs.unflatten(x, wide=wide))
        return [self.outputs.dot(found, self._cotangent)]


def _resolve(argnums: Argnums, count: int) -> list[int]:
    if count == 0:
        raise TypeError("give the arguments of f after it, as in check_vjp(f, x, w)")
    given = np.ravel(range(count) if argnums is None else argnums)
    if given.dtype.kind in "iu" and np.all((-count <= given) & (given < count)):
        chosen = [int(i) % count for i in given]
        if len(set(chosen)) == len(chosen):
            return chosen
    raise ValueError(f"argnums must be distinct positions among {count} arguments, got {argnums!r}")


def _balance(outputs: Layout) -> np.ndarray:
    """A power of two for each entry that lifts its leaf to the size of the largest.

    Otherwise a large leaf hides errors in a small one. The lift is limited, since a leaf that is
    zero but for rounding would then hide all the others.
    """
    parts = [np.abs(outputs.x[leaf.span]) for leaf in outputs.leaves]
    sizes = np.array([part.max(initial=0) for part in parts])
    lifts = np.minimum(sizes.max() / np.where(sizes > 0, sizes, np.inf), outputs.epsilon**-0.5)
    return np.repeat(scale_of(lifts), [part.size for part in parts])


def _by_autodiff(option: str, derivative: Function, *args: Any) -> Any:
    try:
        return derivative(*args)
    except Exception as error:
        error.add_note(
            f"JAX could not compute the {option} of f. To check your own, pass {option}=."
        )
        raise

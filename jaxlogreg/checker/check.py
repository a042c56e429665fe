"""Check a hand-written gradient or Hessian-vector product."""

from collections.abc import Callable
from typing import Any

from jaxlogreg.checker.driver import MAX_ENTRIES, require_functions, run_check
from jaxlogreg.checker.layout import Layout, MismatchError, random_weights, scale_of
from jaxlogreg.checker.report import GradientReport
from jaxlogreg.checker.tracing import Function


def check_gradient(
    f: Function,
    grad_f: Function,
    at: Any,
    *,
    rtol: float | None = None,
    max_entries: int = MAX_ENTRIES,
    seed: int = 0,
) -> GradientReport:
    """Check that `grad_f(at)` is the gradient of `f` at `at`.

    Args:
        f: takes a pytree like `at` and returns one real number. It may be JAX, NumPy or Python.
        grad_f: takes the same and returns a pytree of the same structure and shapes.
        at: the point. Leaves that are not floating-point are held fixed, so for an integer the
            gradient must have None, JAX's `float0`, or no entry. So are the fields of a
            module that the gradient leaves out. It is never written to.
        rtol: the relative error that an entry is allowed, beyond measured noise. The default is
            1e-6 in float64, 1.2e-5 in float32, 1e-3 in float16 and 8e-3 in bfloat16.
        max_entries: up to this many entries are each checked alone. More are checked along random
            directions, and bisection finds a wrong one.
        seed: of the random directions.

    Returns:
        A report whose `verdict` is "pass", "fail" or "inconclusive". Print it for the evidence.

    >>> import numpy as np
    >>> at = np.array([0.5, 1.0, 2.0])
    >>> report = check_gradient(lambda x: np.cos(x).sum(), np.sin, at)
    >>> report.verdict, report.pattern
    ('fail', 'flipped sign')
    """
    require_functions(f=f, grad_f=grad_f)
    layout = _layout(at, grad_f)
    return run_check(
        lambda x, wide: f(layout.unflatten(x, wide=wide)),
        lambda x, wide: layout.partials(grad_f(layout.unflatten(x, wide=wide))),
        layout,
        rtol=rtol,
        max_entries=max_entries,
        seed=seed,
    )


def assert_gradient(f: Function, grad_f: Function, at: Any, **options: Any) -> GradientReport:
    """`check_gradient` for test suites: raise `AssertionError`, with the report, unless it passes.

    An inconclusive check raises too, since it has shown nothing.
    """
    __tracebackhide__ = True
    report = check_gradient(f, grad_f, at, **options)
    if not report:
        raise AssertionError(str(report))
    return report


def check_hvp(
    grad_f: Function, hvp_f: Callable[[Any, Any], Any], at: Any, *, seed: int = 0, **options: Any
) -> GradientReport:
    """Check that `hvp_f(at, v)` is the Hessian's product with `v`, given a right gradient `grad_f`.

    The Hessian is symmetric, so for a random `v` the product is the gradient of `grad_f(x) . v`.
    That is checked by `check_gradient`, whose options and report these are.
    """
    require_functions(grad_f=grad_f, hvp_f=hvp_f)
    layout = _layout(at, grad_f)
    v = scale_of(layout.x) * random_weights(layout.x.size, seed)
    try:
        layout.select(grad_f(layout.unflatten(layout.x)))
    except MismatchError as mismatch:
        raise ValueError(f"grad_f must return a pytree like at; {mismatch}") from None

    def product(x: Any, wide: bool) -> list[Any]:
        return layout.partials(hvp_f(*(layout.unflatten(u, wide=wide) for u in (x, v))))

    def directional_derivative(x: Any, wide: bool) -> Any:
        return layout.dot(grad_f(layout.unflatten(x, wide=wide)), v)

    return run_check(directional_derivative, product, layout, seed=seed, **options)


def _layout(at: Any, grad_f: Function) -> Layout:
    layout = Layout(at)
    if name := next((leaf.name for leaf in layout.leaves if leaf.part), "").removesuffix(".real"):
        raise TypeError(f"{name} is complex; use check_vjp, or pass its parts as real leaves")
    if not layout.fields:
        return layout
    return Layout(at, held=layout.omitted(grad_f(layout.unflatten(layout.x))))

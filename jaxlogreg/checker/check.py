"""Check a hand-written gradient or Hessian-vector product."""

from collections.abc import Callable
from operator import index
from typing import Any

import numpy as np

from jaxlogreg.checker.findings import report_not_finite
from jaxlogreg.checker.inquiry import examine
from jaxlogreg.checker.layout import Layout, MismatchError, scale_of
from jaxlogreg.checker.problem import Function, Problem
from jaxlogreg.checker.report import GradientReport

# Each entry checked alone costs 6 to 40 calls of f. Directions cost far fewer, and see less well.
MAX_ENTRIES = 256
# The default tolerance is 100 roundings, within these bounds, and never under one rounding. The
# lower bound forgives float32 constants in float64 code; the upper keeps 16-bit checks sharp.
MIN_RTOL, MAX_RTOL = 1e-6, 1e-3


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
            gradient must have None, JAX's `float0`, or no entry. It is never written to.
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
    _require_functions(f=f, grad_f=grad_f)
    if rtol is not None and not 0 <= rtol < 1:
        raise ValueError(f"rtol must be at least 0 and less than 1, got {rtol}")
    # Trial steps overflow and leave the domain on purpose.
    with np.errstate(all="ignore"):
        try:
            problem = Problem(f, grad_f, at)
        except MismatchError as mismatch:
            return GradientReport("fail", str(mismatch), pattern=mismatch.kind)
        if not np.isfinite(problem.returned).all():
            return report_not_finite(problem)
        if rtol is None:
            rtol = max(problem.epsilon, min(max(100 * problem.epsilon, MIN_RTOL), MAX_RTOL))
        return examine(problem, rtol, max_entries, np.random.default_rng(index(seed)))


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
    _require_functions(grad_f=grad_f, hvp_f=hvp_f)
    layout = Layout(at)
    x = layout.flatten(at)
    # Six-bit multiples of a power of two are the same numbers in every floating-point format.
    rng = np.random.default_rng(index(seed))
    v = scale_of(x) * rng.choice([-1, 1], x.size) * rng.integers(32, 64, x.size) / 64
    try:
        layout.select(grad_f(layout.unflatten(x)))
    except MismatchError as mismatch:
        raise ValueError(f"grad_f must return a pytree like at; {mismatch}") from None

    def direction(params: Any) -> Any:
        dtypes = [np.result_type(getattr(part, "dtype", float)) for part in layout.select(params)]
        return layout.unflatten(v, wide=all(dtype == np.float64 for dtype in dtypes))

    def slope(params: Any) -> Any:
        pairs = zip(layout.select(grad_f(params)), layout.select(direction(params)), strict=True)
        return sum(np.sum(gradient * along) for gradient, along in pairs)

    return check_gradient(slope, lambda p: hvp_f(p, direction(p)), at, seed=seed, **options)


def _require_functions(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{name} must be a function, got {type(function).__name__}")

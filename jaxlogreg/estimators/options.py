"""scikit-learn's options, from 1.6 to 1.10, in the terms of `fit`."""

from numbers import Real
from typing import Any

import numpy as np
import sklearn
from sklearn.utils import check_random_state

from jaxlogreg.inputs.checks import require_integer, require_number
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.inputs.tracers import require_concrete
from jaxlogreg.selection.grid import Grid, read_ratios
from jaxlogreg.solvers.choice import TOL
from jaxlogreg.warnings import warn

SKLEARN_VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))
PENALTIES = ("auto", "l1", "l2", "elasticnet")
SHAPING = ("fit_intercept", "penalty_factor", "standardize")  # passed to `fit` as they are
# Each of these stands for our "auto".
SOLVERS = (
    *("auto", "lbfgs", "liblinear", "sag", "saga"),
    *("newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky"),
)
# From these values on, `max_iter` means "until converged". An iteration of L-BFGS does no more than
# one of ours. One of scikit-learn's other solvers holds an inner solve, or a step for every row.
_AMPLE_FOR_LBFGS, _AMPLE_FOR_OTHERS = 100, 10
_MAX_ITER = 5_000  # what such a `max_iter` is raised to


def require_choice(name: str, value: Any, choices: tuple[str | None, ...]) -> Any:
    if not (isinstance(value, str | None) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def is_first_order(solver: Any) -> bool:
    """Whether it is one of `fit`'s other solvers, whose options scikit-learn has no say in."""
    if not isinstance(solver, str):
        return True
    return require_choice("solver", solver, (*SOLVERS, "gd", "sgd")) not in SOLVERS


def solver_options(solver: Any, tol: Any, max_iter: Any, *, has_l1: bool) -> dict[str, Any]:
    """`solver`, `tol` and `max_iter` for `fit`, so that it gets as far as scikit-learn would.

    scikit-learn's `tol` bounds the gradient, which is far stricter than the same bound on the gap.
    """
    if is_first_order(solver):
        return {"solver": solver, "tol": tol, "max_iter": max_iter}
    tol = TOL if tol is None else min(require_number("tol", tol), TOL)
    ample = _AMPLE_FOR_LBFGS if solver in ("auto", "lbfgs") and not has_l1 else _AMPLE_FOR_OTHERS
    if tol and max_iter is not None and require_integer("max_iter", max_iter, least=0) >= ample:
        max_iter = max(max_iter, _MAX_ITER)
    return {"solver": "auto", "tol": tol, "max_iter": max_iter}


def seed_of(random_state: Any) -> int:
    if random_state is None or hasattr(random_state, "__index__"):
        return require_integer("random_state", 0 if random_state is None else random_state, least=0)
    return int(check_random_state(random_state).randint(2**31))


def is_one_vs_rest(multi_class: Any, solver: Any) -> bool:
    """Whether three or more classes get a binary model each."""
    require_choice("multi_class", multi_class, ("auto", "ovr", "multinomial"))
    return multi_class == "ovr" or (multi_class == "auto" and solver == "liblinear")


def ratios_of(penalty: Any, l1_ratios: Any) -> list[float]:
    """The shares of L1 in the penalty. `penalty="l1"` and `"l2"` have the last word."""
    ratios = read_ratios(l1_ratios)
    if penalty == "elasticnet" and l1_ratios is None:
        raise ValueError('penalty="elasticnet" needs an l1_ratio between 0 and 1.')
    if penalty not in ("l1", "l2"):
        return ratios
    ratio = float(penalty == "l1")
    if any(ratios) and set(ratios) != {ratio}:
        warn(UserWarning(f'penalty="{penalty}" overrides l1_ratio; use penalty="elasticnet".'))
    return [ratio]


def alpha_of(C: Any, alpha: Any) -> float:
    """scikit-learn's strength, from whichever of its two names is given; by default 1."""
    if C is None:
        return 1.0 if alpha is None else require_number("alpha", alpha)
    if alpha not in (None, 1):  # scikit-learn's default of 1 may stand beside a C
        raise ValueError("alpha is 1 / C; give one or the other.")
    require_concrete("C", C)
    if not (isinstance(C.item() if getattr(C, "shape", None) == () else C, Real) and C > 0):
        raise ValueError(f"C must be a number above 0, or inf for no penalty, not {C!r}.")
    return 1 / float(C)


def total_weight(problem: Problem) -> float:
    return float(problem.rows.class_totals.sum() * problem.weight_unit)


def penalties_of(alphas: Any, l1_ratios: Any, problem: Problem, multi_class: str) -> Grid:
    """scikit-learn's penalty stands against the summed loss, and ours against the mean."""
    l2, l1 = Grid.mixing(alphas / total_weight(problem), l1_ratios)
    # A softmax over two classes has the coefficients -w / 2 and w / 2, with half of w's square.
    return Grid(l2 / 2 if multi_class == "multinomial" and len(problem.classes) == 2 else l2, l1)


def alphas_of(grid: Grid, problem: Problem, multi_class: str) -> tuple[Any, Any]:
    """The inverse of `penalties_of`: the alphas and the L1 ratios."""
    unit = penalties_of(1.0, 0.5, problem, multi_class)
    l2, l1 = grid.l2 / (2 * unit.l2), grid.l1 / (2 * unit.l1)
    return l2 + l1, np.divide(l1, l2 + l1, out=np.zeros_like(l1), where=l1 > 0)

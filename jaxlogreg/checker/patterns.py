"""Name the mistake that would explain a wrong gradient."""

import numpy as np

from jaxlogreg.checker.layout import Leaf

# A pattern must explain all but this share of each entry's gap, beyond the entry's error bar.
UNEXPLAINED = 0.01
# A missing term must be this many error bars in two entries: gaps near their bars fit any term.
SIGNIFICANT = 10


def _whole(factor: float) -> float:
    """The nearest whole number, or reciprocal of one."""
    return float(np.round(factor) if abs(factor) >= 1 else 1 / np.round(np.divide(1, factor)))


def _name_factor(factor: float) -> str:
    if factor == 0:
        return "all zeros"
    if factor == -1:
        return "flipped sign"
    if factor != _whole(factor):
        return f"constant factor {factor:.5g}"
    large = max(abs(factor), 1 / abs(factor))
    name = f"{'-' if factor < 0 else ''}{'1/' if abs(factor) < 1 else ''}{large:.0f}"
    return f"constant factor {name}" + (" (a sum for a mean, or the reverse?)" * (large > 4))


def _explain(
    x: np.ndarray, claimed: np.ndarray, measured: np.ndarray, error: np.ndarray
) -> str | None:
    """A factor, or a missing multiple of the parameters, that accounts for every measured entry."""
    known = np.isfinite(error)
    if known.sum() < min(2, len(x)):
        return None
    x, claimed, measured, error = x[known], claimed[known], measured[known], error[known]
    gap = claimed - measured
    most_significant = np.argmax(np.nan_to_num(np.abs(gap) / error))
    fitted = float(claimed[most_significant] / measured[most_significant])
    for factor in (_whole(fitted), fitted):
        allowed = abs(factor) * error + UNEXPLAINED * np.minimum(np.abs(gap), np.abs(claimed))
        if factor != 1 and (np.abs(claimed - factor * measured) <= allowed).all():
            return _name_factor(factor)
    multiple = gap[most_significant] / x[most_significant]
    fits = (np.abs(gap - multiple * x) <= error + UNEXPLAINED * np.abs(gap)).all()
    if fits and len(x) > 2 and np.count_nonzero(np.abs(gap) > SIGNIFICANT * error) > 1:
        return f"a missing term, {-multiple:.4g} times the parameters (a penalty?)"
    return None


def _transposed(leaf: Leaf, claimed: np.ndarray, measured: np.ndarray, error: np.ndarray) -> bool:
    if len(leaf.shape) != 2 or not np.isfinite(error).all():
        return False
    return bool((np.abs(claimed.reshape(leaf.shape[::-1]).T.ravel() - measured) <= error).all())


def find_pattern(
    leaf: Leaf, x: np.ndarray, claimed: np.ndarray, measured: np.ndarray, error: np.ndarray
) -> str | None:
    """The pattern in the whole gradient, or else in the leaf with the worst entry.

    `error` bounds the gap between `claimed` and `measured` of a right entry, and is infinite for
    entries that were not measured.
    """
    if pattern := _explain(x, claimed, measured, error):
        return pattern
    part = claimed[leaf.span], measured[leaf.span], error[leaf.span]
    if pattern := "transposed" if _transposed(leaf, *part) else _explain(x[leaf.span], *part):
        return f"{pattern} in {leaf.name}"
    if np.count_nonzero(np.abs(claimed - measured) > error) == 1:
        return "a single entry"
    return None

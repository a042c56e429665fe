"""Folds as weights on the rows, so that X is never copied."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.data.resident import ResidentRows
from jaxlogreg.data.rows import Rows, arithmetic_for
from jaxlogreg.inputs.checks import per_row, require_integer
from jaxlogreg.inputs.class_order import mention_order
from jaxlogreg.inputs.encoder import of_kept
from jaxlogreg.inputs.filter_lock import FILTER_LOCK
from jaxlogreg.inputs.problem import Problem, read_problem
from jaxlogreg.inputs.tracers import require_concrete
from jaxlogreg.maths.tensors import to_host
from jaxlogreg.quoting import listed

Split = tuple[np.ndarray, np.ndarray]


class Folds(NamedTuple):
    """Some folds, which are solved together."""

    training: list[Rows]
    held_out: ResidentRows  # with a column of weights for each fold
    held_out_totals: np.ndarray


def read_in_memory(
    X: Any,
    y: Any,
    *,
    sample_weight: Any,
    offset: Any,
    class_weight: Any,
    devices: Any = None,
    missing_numbers: Any = "error",
) -> Problem:
    """Folds name rows by position, so a memory map is read as an array, and batches will not do."""
    if callable(X) or isinstance(X, Iterator):
        raise ValueError(
            "Cross-validation needs X as an array or a frame. For batches, hold some rows out and "
            "use fit_path(batches, validation=(X, y))."
        )
    problem = read_problem(
        X,
        y,
        sample_weight,
        offset,
        class_weight,
        compiled=False,
        devices=devices,
        missing_numbers=missing_numbers,
    )
    mention_order(problem.classes)
    return problem


def read_splits(
    problem: Problem, folds: Any, X: Any, y: Any, groups: Any, seed: int | None = None
) -> Iterable[Split]:
    """The rows to train on and to hold out, from a count, a splitter or a list of such pairs.

    A count of folds is shuffled if there is a `seed`.
    """
    with FILTER_LOCK:
        return _under_lock(iter(_splits(problem, folds, X, y, groups, seed)))


def _under_lock(splits: Iterator[Split]) -> Iterator[Split]:
    """A splitter does its work only when it is asked for the next split."""
    while True:
        with FILTER_LOCK:
            split = next(splits, None)
        if split is None:
            return
        yield split


def _splits(
    problem: Problem, folds: Any, X: Any, y: Any, groups: Any, seed: int | None
) -> Iterable[Split]:
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv

    require_concrete("groups", groups)
    labels, y, groups = np.asarray(resident(problem).block.y), to_host(y), to_host(groups)
    is_count = hasattr(folds, "__index__") and np.ndim(folds) == 0
    if not (folds is None or is_count):
        splits = check_cv(folds).split(X, y, **({} if groups is None else {"groups": groups}))
        if (kept := problem.kept) is None:
            return splits
        places = np.arange(len(labels))  # the splits name rows among all that were given

        def among_kept(part: Any, fold: int) -> np.ndarray:
            return places.repeat(row_counts(part, len(kept), fold)[kept].astype(int))

        return ((among_kept(fit, k), among_kept(held, k)) for k, (fit, held) in enumerate(splits))
    count = 5 if folds is None else require_integer("the number of folds", folds, least=2)
    order = {} if seed is None else {"shuffle": True, "random_state": seed % 2**32}
    if groups is None:
        return StratifiedKFold(count, **order).split(labels, labels)
    groups = per_row("groups", of_kept("groups", groups, problem.kept), labels.shape)
    return StratifiedGroupKFold(count, **order).split(labels, labels, groups)


def in_groups(problem: Problem, splits: Iterable[Split], size: int) -> Iterator[Folds]:
    rows, numbered = resident(problem), enumerate(splits)
    while group := list(islice(numbered, size)):
        weights = np.empty((2, len(group), rows.n), arithmetic_for(rows.dtype))
        for k, (fold, split) in enumerate(group):
            weights[:, k] = [row_counts(part, rows.n, fold) for part in split]
        if rows.block.weight is not None:
            weights *= np.asarray(rows.block.weight)
        training = [rows.relabelled(rows.block.y, weight, rows.classes) for weight in weights[0]]
        totals = weights[1].sum(1, np.float64)
        for (fold, _), each, total in zip(group, training, totals, strict=True):
            if len(absent := problem.classes[each.class_totals == 0]):
                raise ValueError(
                    f"Fold {fold} has no training rows of class {listed(absent)}. Each class needs "
                    "rows in two folds at least: merge or drop the rarest classes."
                )
            if not total:
                raise ValueError(f"Fold {fold} holds out no rows with weight. Use fewer folds.")
        yield Folds([*training], rows.relabelled(rows.block.y, weights[1].T, rows.classes), totals)


def row_counts(part: Any, n: int, fold: int) -> np.ndarray:
    """How often each row is named."""
    part = np.asarray(to_host(part))
    if part.dtype == bool and part.shape == (n,):
        return part
    if not part.size:
        return np.zeros(n)
    if part.dtype.kind not in "iu" or part.ndim != 1 or not -n <= part.min() <= part.max() < n:
        raise ValueError(
            f"Fold {fold} must name rows by their positions among X's {n}, or by a mask."
        )
    return np.bincount(
        part % n if part.min() < 0 else part.astype(np.intp, copy=False), minlength=n
    )


def resident(problem: Problem) -> ResidentRows:
    assert isinstance(problem.rows, ResidentRows)
    return problem.rows

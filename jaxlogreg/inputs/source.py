"""The one way in for the data of a fit or a summary."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlogreg.inputs.checks import refuse_with
from jaxlogreg.inputs.chunks import Batches
from jaxlogreg.inputs.class_order import mention_order
from jaxlogreg.inputs.distributed import read_joint
from jaxlogreg.inputs.mapped import Slices, is_large_map
from jaxlogreg.inputs.problem import Problem, read_problem
from jaxlogreg.inputs.streaming import read_stream
from jaxlogreg.tables.numbers import MissingNumbers


def read_source(
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    class_weight: Any = None,
    compiled: bool = False,
    devices: Any = None,
    distributed: bool = False,
    order: np.ndarray | None = None,
    missing_numbers: MissingNumbers = "error",
    probabilities: bool = False,
    trials: Any = None,
) -> Problem:
    """X is an array or a frame, a memory map, or a function that returns an iterator of chunks.

    With `distributed` the rows are `JointRows`, and the call belongs inside `processes.together`.
    Otherwise `order` can give the order of the classes, whatever y declares.
    """
    if isinstance(X, Problem):  # read already, for several fits
        return X
    if distributed and missing_numbers != "error":
        raise ValueError("missing_numbers cannot be used with distributed=True.")
    fractional = probabilities or trials is not None
    if fractional:
        others = {
            "trials": probabilities and trials is not None,
            "batches": callable(X) and not probabilities,
            "distributed=True": distributed and not probabilities,
            "class_weight": class_weight is not None,
        }
        refuse_with("probabilities=True" if probabilities else "trials", others)
    batches = _as_stream(
        X,
        y,
        sample_weight,
        offset,
        None if distributed else missing_numbers,
        probabilities=probabilities,
        whole=fractional,
    )
    if distributed:
        data = batches or (X, y, sample_weight, offset)
        problem = read_joint(
            data, class_weight, compiled=compiled, devices=devices, probabilities=probabilities
        )
    elif batches:
        problem = read_stream(batches, class_weight, devices, order)
    else:
        problem = read_problem(
            X,
            y,
            sample_weight,
            offset,
            class_weight,
            compiled=compiled,
            devices=devices,
            order=order,
            missing_numbers=missing_numbers,
            probabilities=probabilities,
            trials=trials,
        )
    if order is None:
        mention_order(problem.classes)
    return problem


def _as_stream(
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    missing_numbers: MissingNumbers | None,
    *,
    probabilities: bool,
    whole: bool,
) -> Batches | None:
    """The data as a stream, if it is to be read as one. `whole` keeps a memory map an array."""
    if isinstance(X, Iterator):
        raise ValueError(
            f"X is a {type(X).__name__}, a one-shot iterator: its chunks can be read only once, "
            "and a fit takes several passes. Give a function that returns a fresh iterator, as in "
            "fit(batches) rather than fit(batches())."
        )
    if callable(X):
        for name, given in (("y", y), ("sample_weight", sample_weight), ("offset", offset)):
            if given is not None:
                raise ValueError(
                    f"With batches, {name} goes into each chunk: (X, y[, weight[, offset]])."
                )
        return Batches(X, missing_numbers, probabilities=probabilities)
    if y is None:
        raise ValueError(
            "y is missing. Give X and y, or a function that returns a fresh iterator of chunks, "
            "such as lambda: iter(chunks)."
        )
    as_slices = not whole and is_large_map(X) and missing_numbers in (None, "error")
    return Slices(X, y, sample_weight, offset) if as_slices else None

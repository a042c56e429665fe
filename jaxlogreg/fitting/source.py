"""The one way in for the data of a fit or a summary."""

from typing import Any

from jaxlogreg.fitting.problem import Problem, read_problem


def read_source(
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    class_weight: Any = None,
    compiled: bool = False,
    devices: Any = None,
) -> Problem:
    return read_problem(
        X, y, sample_weight, offset, class_weight, compiled=compiled, devices=devices
    )

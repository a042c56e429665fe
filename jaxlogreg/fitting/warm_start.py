"""Starting a fit from an earlier model."""

from typing import Any

import numpy as np

from jaxlogreg.fitting.model import Model
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.maths.sums import Params
from jaxlogreg.maths.tensors import to_host
from jaxlogreg.quoting import listed


def starting_params(init: Any, problem: Problem) -> Params:
    """`init`, checked, for the columns and classes of this problem."""
    if isinstance(init, Model):
        if init.classes.tolist() != problem.classes.tolist():
            raise ValueError(
                f"init has the classes {listed(init.classes)}, but y has {listed(problem.classes)}."
            )
        coef, old, new = init.coef, init.feature_names, problem.names
        if old and new and set(old) == set(new):
            place = {name: j for j, name in enumerate(old)}
            coef = coef[..., [place[name] for name in new]]
        init = Params(coef, init.intercept)
    if not (isinstance(init, tuple) and len(init) == 2):
        raise ValueError(
            f"init must be a Model or Params(coef, intercept), not {type(init).__name__}."
        )
    params = Params(*(np.asarray(to_host(part), np.float64) for part in init))
    classes = () if len(problem.classes) == 2 else (len(problem.classes),)
    expected, found = [(*classes, problem.rows.width), classes], [part.shape for part in params]
    if found != expected:
        raise ValueError(f"init's coef and intercept must have the shapes {expected}, not {found}.")
    if not all(np.isfinite(part).all() for part in params):
        raise ValueError("init holds a NaN or an infinity.")
    return params

"""Starting a fit from an earlier model."""

from typing import Any

import numpy as np

from jaxlogreg.fitting.model import Model
from jaxlogreg.inputs.frames import Names
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.maths.sums import Params
from jaxlogreg.maths.tensors import to_host
from jaxlogreg.quoting import listed
from jaxlogreg.tables.encoding import Encoding


def starting_params(init: Any, problem: Problem) -> Params:
    """`init`, checked, for the columns and classes of this problem."""
    if isinstance(init, Model):
        init = matched_params(init, problem.classes, problem.names, problem.encoding)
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


def matched_params(
    model: Model, classes: np.ndarray, names: Names, encoding: Encoding | None
) -> Params:
    """The model's logits in other terms. New ones start at 0, as an unseen level is predicted.

    If no name is shared, the terms go by position.
    """
    if model.classes.tolist() != classes.tolist():
        raise ValueError(
            f"init has the classes {listed(model.classes)}, but y has {listed(classes)}."
        )
    place = {name: j for j, name in enumerate(model.feature_names or ())}
    categories = encoding.categories if encoding else []
    bases = [category.terms()[0] for category in categories]
    if names is None or place.keys().isdisjoint([*names, *bases]):
        return model.params
    old = np.concatenate([model.coef, np.zeros((*model.coef.shape[:-1], 1))], axis=-1)
    coef, intercept = old[..., [place.get(name, -1) for name in names]], model.intercept
    for category, base in zip(categories, bases, strict=True):
        if base in place:  # it had a term of its own, which now belongs to the intercept
            first, shift = names.index(category.terms()[1]), old[..., place[base]]
            coef[..., first : first + len(category.levels) - 1] -= shift[..., None]
            intercept = intercept + shift
    return Params(coef, intercept)

"""From a model and the data of its fit to a `Summary`."""

from collections.abc import Iterator
from math import log, nan
from typing import Any

import numpy as np

from jaxlogreg.fitting.model import Model
from jaxlogreg.fitting.run import solving
from jaxlogreg.inference.clusters import Clusters, correction
from jaxlogreg.inference.estimate import Estimate, estimate
from jaxlogreg.inference.groups import Groups
from jaxlogreg.inference.information import as_terms
from jaxlogreg.inference.profile import firth_estimate
from jaxlogreg.inference.summary import Profile, Summary
from jaxlogreg.inference.weights import Weighting, WeightKind, require_weight_kind
from jaxlogreg.inputs.checks import read_numbers, refuse_with, require_flag, require_number
from jaxlogreg.inputs.chunks import Batches
from jaxlogreg.inputs.frames import Names, match_columns
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.inputs.source import read_source
from jaxlogreg.objective.objective import Objective, Point
from jaxlogreg.quoting import listed

MOST_TERMS = 12_000  # five float64 matrices of this side take 6 GB
_SAME_LOSS = 1e-4  # relative; the fit's own value may come from float32 arithmetic
_SAME_TOTAL = 1e-6
_FEW_CLUSTERS = 30


def summarise(
    model: Model,
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    trials: Any,
    *,
    weights: WeightKind | None,
    robust: bool,
    cluster: Any,
    level: float,
) -> Summary:
    require_weight_kind(weights)
    robust = require_flag("robust", robust)
    if not require_number("level", level, positive=True) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    penalised, terms = _is_penalised(model), model.coef.size + model.intercept.size
    if terms > MOST_TERMS and not penalised:
        raise ValueError(
            f"Standard errors need the whole Hessian, and that of {terms:,} parameters is too "
            f"large; the limit is {MOST_TERMS:,}."
        )
    if model.firth:
        others = {"robust=True": robust, "cluster": cluster is not None}
        refuse_with("firth=True", others | {'weights="sampling"': weights == "sampling"})
        weights = "frequency" if model.has_weights else weights
    X = _matched(X, model.feature_names)
    problem = _read_again(model, X, y, sample_weight, offset, trials)
    rows = problem.rows
    groups = None if trials is None else Groups.of(y, trials, sample_weight, rows.n)
    weighting = _weighting(
        problem, X, groups.weight if groups else sample_weight, weights, model.has_probabilities
    )
    sampling = weighting is not None and weighting.kind == "sampling"
    has_likelihood = not (sampling or model.has_probabilities) and model.class_weights is None
    robust = not model.firth and (robust or not has_likelihood or cluster is not None)
    clusters, profile = None if cluster is None else Clusters.of(cluster, rows.n), None
    if groups and robust and not (clusters or sampling):
        clusters = groups.as_clusters()
    with solving(problem):
        objective = Objective.of(rows, fit_intercept=model.fit_intercept).in_float64()
        point = objective.evaluate(objective.from_params(model.params))
        _require_same_loss(model, point)
        if penalised:
            coef = as_terms(objective, point.theta)[0]
            unmarked = np.zeros(len(coef), bool)
            found = Estimate(coef, point.value, None, unmarked, unmarked, 0)
        elif model.firth:
            found, profile = firth_estimate(model, problem, level)
        else:
            found = estimate(
                model, objective, point, robust=robust, sampling=sampling, clusters=clusters
            )
        null_loss = _null_loss(objective, problem)

    valid = ~(found.collinear | found.separating)
    fitted = np.resize(objective.fitted, len(valid))
    covariance = found.covariance
    if covariance is not None:
        covariance = np.where(np.outer(valid & fitted, valid & fitted), covariance, nan)
    observations = weighting.observations if weighting else float(rows.n)
    to_sum, constant, saturated = observations, 0.0, 0.0  # from a mean loss to a log-likelihood
    if groups:
        to_sum, constant, saturated = groups.likelihood_terms()
        observations = observations if problem.has_weights else float(groups.weight.sum())
    to_sum = to_sum if has_likelihood else nan
    if cluster is None:
        found = found._replace(clusters=None)
    elif found.clusters and covariance is not None:
        covariance = covariance * correction(found.clusters, observations, found.rank)
    has_aic = has_likelihood and covariance is not None and not found.separating.any()
    return Summary(
        names=model.feature_names or tuple(f"x{j}" for j in range(rows.width)),
        classes=model.classes,
        fit_intercept=model.fit_intercept,
        estimates=np.where(valid, found.terms, nan),
        covariance=covariance,
        marks=np.select([found.separating, found.collinear], ["separating", "collinear"], ""),
        weights=weighting.kind if weighting else None,
        robust=robust,
        level=float(level),
        observations=observations,
        log_likelihood=constant - found.loss * to_sum,
        saturated_log_likelihood=constant + saturated,
        null_deviance=2 * (null_loss * to_sum + saturated),
        parameters=found.rank if has_aic and not model.firth else None,
        notes=tuple(_notes(model, found, weighting, profile)),
        clusters=found.clusters,
        profile=profile,
    )


def _is_penalised(model: Model) -> bool:
    return bool(np.any(model.l2) or np.any(model.l1))


def _weighting(
    problem: Problem, X: Any, sample_weight: Any, kind: WeightKind | None, probabilities: bool
) -> Weighting | None:
    """From the user's own weights: those of `problem` are rescaled, so no longer whole."""
    n = problem.rows.n
    if not problem.has_weights:
        return Weighting(kind, stated=True, rows=n, total=n) if kind else None
    if callable(X):
        blocks = Batches(X, probabilities=probabilities).read()
        return Weighting.of((block.weight for block in blocks if len(block.y)), kind)
    return Weighting.of([read_numbers("sample_weight", sample_weight, (n,))], kind)


def _notes(
    model: Model, found: Estimate, weighting: Weighting | None, profile: Profile | None
) -> Iterator[str]:
    if _is_penalised(model):
        yield (
            "The fit is penalised, which biases the coefficients towards zero, so it has no valid "
            "standard errors, p-values or AIC. For those, fit without l2 and l1."
        )
    elif found.covariance is None:
        yield "The maximum of the likelihood could not be reached, so there are no standard errors."
    elif not (model.gap <= 1e-6 or found.separating.any()):
        yield "The fit ended short of the maximum. This table is of the maximum itself."
    if np.any(model.ridge):
        yield "The model has a weak ridge. This table is of the likelihood without it."
    if found.collinear.any():
        yield "Collinear terms are combinations of earlier ones, and the table leaves them out."
    if found.separating.any():
        yield (
            "Separating terms predict some rows perfectly, so they have no finite estimate. The "
            "other figures are their limits."
        ) + " For finite estimates, fit with firth=True." * (len(model.classes) == 2)
    if model.firth:
        yield "The fit is by Firth's penalised likelihood. " + (
            "Intervals and p-values come from its profile."
            if profile
            else "It is too large to profile, so intervals and p-values are Wald's, which are poor "
            "for terms that separate the classes."
        )
    if found.clusters:
        few = " With so few, they may be too small." * (found.clusters < _FEW_CLUSTERS)
        yield f"The errors allow for correlation within each of {found.clusters:,} clusters.{few}"
    if model.has_trials:
        yield "Each observation is a row of trials, and the deviances are those of grouped data."
    if model.has_probabilities:
        yield "The labels are probabilities, so there is no likelihood" + (
            "." if model.firth else ", and only robust errors."
        )
    if weighting:
        yield weighting.note()
    if model.class_weights is not None:
        yield "Class weights are not frequencies: there is no likelihood, and only robust errors."


def _read_again(
    model: Model, X: Any, y: Any, sample_weight: Any, offset: Any, trials: Any
) -> Problem:
    """The data as the fit saw it, unless it is plainly other data."""
    weights = model.class_weights
    if model.has_trials and trials is None:
        raise ValueError("This model was fitted with trials; give summary the same.")
    problem = read_source(
        X,
        y,
        sample_weight=sample_weight,
        offset=offset,
        probabilities=model.has_probabilities,
        trials=trials,
        order=model.classes,
        class_weight=None
        if weights is None
        else dict(zip(model.classes.tolist(), weights, strict=True)),
    )
    for name, needed, given in (
        ("sample_weight", model.has_weights, problem.has_weights),
        ("offset", model.has_offset, problem.has_offset),
    ):
        if needed and not given:
            raise ValueError(f"This model was fitted with {name}; give summary the same.")
    if problem.rows.width != (width := model.coef.shape[-1]):
        raise _other_data(f"X has {problem.rows.width} columns, but the model has {width}")
    if problem.classes.tolist() != model.classes.tolist():
        raise _other_data(
            f"y has the classes {listed(problem.classes)}, the model {listed(model.classes)}"
        )
    totals = problem.rows.class_totals * problem.weight_unit
    if not np.allclose(totals, model.class_totals, rtol=_SAME_TOTAL, atol=0):
        raise _other_data(
            f"its classes have the total weights {listed(totals)}, where those of the fit had "
            f"{listed(model.class_totals)}"
        )
    return problem


def _matched(X: Any, names: Names) -> Any:
    """A frame, or each frame of some batches, with the model's columns in the model's order."""
    if callable(X):
        return lambda: (
            (_matched(batch[0], names), *batch[1:])
            if isinstance(batch, tuple | list) and batch
            else batch
            for batch in X()
        )
    return match_columns(X, names)[0]


def _require_same_loss(model: Model, point: Point) -> None:
    now, then = point.value + model.penalty, float(model.history.objective[-1])
    if not abs(now - then) <= _SAME_LOSS * then + 1e-9:
        raise _other_data(f"the objective on it is {now:.6g}, and the fit ended at {then:.6g}")


def _other_data(reason: str) -> ValueError:
    return ValueError(
        f"summary needs the data that the model was fitted on, and this is other data: {reason}. "
        "To judge the model on new rows, use model.evaluate."
    )


def _null_loss(objective: Objective, problem: Problem) -> float:
    """The mean loss of the best model that ignores X."""
    theta = objective.null_model()
    if not problem.has_offset:
        shares = objective.rows.class_totals / objective.total_weight
        return -float(shares @ np.log(shares)) if objective.fit_intercept else log(len(shares))

    from scipy.optimize import minimize  # it is slow to load, and seldom needed

    def by_intercept(intercept: Any) -> tuple[float, Any]:
        theta[..., -1] = intercept.reshape(theta.shape[:-1])
        point = objective.evaluate(theta)
        return point.value / scale, point.gradient[..., -1].ravel() / scale

    scale = objective.evaluate(theta).value
    best = minimize(by_intercept, theta[..., -1].flatten(), jac=True, options={"gtol": 1e-7})
    return float(best.fun) * scale

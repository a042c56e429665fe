"""`LogisticRegressionCV`: `cross_validate` as a scikit-learn estimator."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, Self

import jax
import numpy as np
from scipy.sparse import issparse
from sklearn.metrics import check_scoring

from jaxlogreg.estimators.base import Classifier, alpha_of, finite_input, penalties_of, total_weight
from jaxlogreg.estimators.logistic import LogisticRegression
from jaxlogreg.fitting.folds import Split, read_in_memory, read_splits
from jaxlogreg.fitting.grid import Grid, read_grid, read_ratios
from jaxlogreg.fitting.inputs import require_integer
from jaxlogreg.fitting.problem import Problem
from jaxlogreg.fitting.validation import validate
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.tensors import to_host


class LogisticRegressionCV(Classifier):
    """Logistic regression at the penalty that does best on held-out rows.

    The candidates are `l2` and `l1`, as for `fit_path`; or, for each of `l1_ratios`,
    scikit-learn's `Cs` or `alphas`, or by default ten chosen from the data. `cv` is a number of
    stratified folds, or any splitter. `scoring` is held-out log loss, or any scorer.

    The choice is `l2_` and `l1_`, or `C_` and `l1_ratio_`. `scores_`, in which higher is better,
    has the shape (folds, l1_ratios, penalties). `path_` holds each candidate's fit to all rows.
    """

    def __init__(
        self,
        *,
        l2: Any = None,
        l1: Any = None,
        Cs: Any = None,
        alphas: Any = None,
        l1_ratios: Any = None,
        cv: Any = None,
        scoring: Any = None,
        fit_intercept: bool = True,
        class_weight: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = None,
        devices: Any = None,
        kernel: bool = True,
    ) -> None:
        self.l2, self.l1, self.Cs, self.alphas, self.l1_ratios = l2, l1, Cs, alphas, l1_ratios
        self.cv, self.scoring = cv, scoring
        self.fit_intercept, self.class_weight = fit_intercept, class_weight
        self.tol, self.max_iter, self.random_state = tol, max_iter, random_state
        self.devices, self.kernel = devices, kernel

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Score every candidate on every fold, and keep the best one's fit to all rows."""
        problem, X, y = self._read(read_in_memory, X, y, sample_weight, None)
        splits = read_splits(problem, self.cv, X, y, groups)
        by_log_loss = self.scoring is None or (
            self.scoring == "neg_log_loss" and self.class_weight is None
        )
        if not by_log_loss:
            scorer, splits = check_scoring(self, self.scoring), list(splits)
        options = {
            "fit_intercept": self.fit_intercept,
            "tol": self.tol,
            "max_iter": self.max_iter,
            "seed": self._seed(),
            "kernel": self.kernel,
        }
        ratios, given = read_ratios(self.l1_ratios), self._given_strengths()
        with finite_input():
            grid = self._grid(problem, ratios, given)
            self.path_, table = validate(problem, grid, splits, options, summed=given is not None)
        params = table.params.reshape(*table.losses.shape, -1, problem.rows.width + 1)
        scores = -table.losses
        if not by_log_loss:
            scores = _scored(scorer, params, problem.classes, splits, X, y, to_host(sample_weight))
        if np.isnan(means := scores.mean(0)).all():
            raise ValueError(f"scoring={self.scoring!r} gave NaN for every penalty.")
        best, shape = int(np.nanargmax(means)), (len(scores), len(ratios), -1)
        self._adopt(self.path_[best])
        self._name_choice(problem, grid, ratios, given, best)
        self.scores_, self.n_iter_ = scores.reshape(shape), table.iterations.reshape(shape)
        terms = problem.rows.width + bool(self.fit_intercept)
        self.coefs_paths_ = params.reshape(*shape, *params.shape[2:])[..., :terms]
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """By `scoring`, if one was given; else the accuracy."""
        if self.scoring is None:
            return super().score(X, y, sample_weight=sample_weight)
        given = {} if sample_weight is None else {"sample_weight": to_host(sample_weight)}
        return check_scoring(self, self.scoring)(self, X, to_host(y), **given)

    def _given_strengths(self) -> tuple[Array, Array] | None:
        """The alphas and the Cs, if the user gave either."""
        if self.Cs is not None and self.alphas is not None:
            raise ValueError("alphas are 1 / Cs; give one or the other.")
        name, values = ("Cs", self.Cs) if self.alphas is None else ("alphas", self.alphas)
        if values is None:
            return None
        if isinstance(values, Integral):
            powers = np.linspace(-4, 4, require_integer(name, values, least=1))
            values = 10 ** (powers if name == "Cs" else -powers)
        if np.ndim(values) != 1 or not len(values):
            raise ValueError(f"{name} must be a count or a list of values, not {values!r}.")
        if name == "Cs":
            return np.array([alpha_of(C, None) for C in values]), np.array(values, float)
        alphas = np.array([alpha_of(None, alpha) for alpha in values])
        return alphas, _inverse(alphas)

    def _grid(self, problem: Problem, ratios: list[float], given: Any) -> Grid:
        if (self.l2 is not None or self.l1 is not None) and (given or self.l1_ratios is not None):
            raise ValueError(
                "Cs, alphas and l1_ratios are another way to state l2 and l1; give one kind only."
            )
        if given is None:
            return read_grid(
                problem, self.l2, self.l1, self.l1_ratios, 10, fit_intercept=self.fit_intercept
            )
        alphas = given[0]
        return penalties_of(np.tile(alphas, len(ratios)), np.repeat(ratios, len(alphas)), problem)

    def _name_choice(
        self, problem: Problem, grid: Grid, ratios: list[float], given: Any, best: int
    ) -> None:
        """The candidates and the best of them, in our terms and in scikit-learn's."""
        strengths = grid.l1 + 2 * grid.l2
        ratio, place = divmod(best, len(strengths) // len(ratios))
        self.l2_, self.l1_ = self.model_.l2, self.model_.l1
        self.l1_ratios_, self.l1_ratio_ = np.array(ratios), ratios[ratio]
        if self.l1 is not None and strengths[best]:
            self.l1_ratio_ = float(self.l1_ / strengths[best])
        alphas = strengths * total_weight(problem)
        if given is None:  # a grid from the data differs from one ratio to the next
            alphas, place = alphas.reshape(len(ratios), -1) if len(ratios) > 1 else alphas, best
        self.alphas_, self.Cs_ = given or (alphas, _inverse(alphas))
        self.alpha_, self.C_ = float(self.alphas_.flat[place]), float(self.Cs_.flat[place])


def _inverse(alphas: Array) -> Array:
    with np.errstate(divide="ignore"):
        return 1 / alphas


def _scored(
    scorer: Any, params: Array, classes: Array, splits: Iterable[Split], X: Any, y: Any, weight: Any
) -> Array:
    """A scorer needs the held-out rows as an array, so those of one fold at a time are copied."""
    X, scores = X.tocsr() if issparse(X) else X, np.empty(params.shape[:2])
    if isinstance(X, jax.Array) and len(X.devices()) > 1:  # rows cannot be picked across shards
        X = np.asarray(X)
    candidate = LogisticRegression()
    candidate.classes_, candidate.n_features_in_ = classes, X.shape[1]
    for k, (_, test) in enumerate(splits):
        test = np.asarray(to_host(test))
        rows, labels = X[test], np.asarray(to_host(y))[test]
        given = {"sample_weight": np.asarray(weight)[test]} if np.ndim(weight) else {}
        for j, each in enumerate(params[k]):
            candidate.coef_, candidate.intercept_ = each[:, :-1], each[:, -1]
            scores[k, j] = scorer(candidate, rows, labels, **given)
    return scores

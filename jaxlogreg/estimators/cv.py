"""`LogisticRegressionCV`: `cross_validate` as a scikit-learn estimator."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.metrics import check_scoring

from jaxlogreg.estimators.base import Classifier, finite_input, penalties_of, total_weight
from jaxlogreg.estimators.logistic import LogisticRegression
from jaxlogreg.fitting.folds import Split, read_in_memory, read_splits
from jaxlogreg.fitting.grid import Grid, read_grid, read_ratios
from jaxlogreg.fitting.inputs import require_integer
from jaxlogreg.fitting.problem import Problem
from jaxlogreg.fitting.validation import validate
from jaxlogreg.maths.arrays import Array


class LogisticRegressionCV(Classifier):
    """Logistic regression at the penalty that does best on held-out rows.

    The candidates are `l2` and `l1`, as for `fit_path`; or scikit-learn's `Cs`, for each of
    `l1_ratios`; or, by default, ten chosen from the data for each of `l1_ratios`. `cv` is a number
    of stratified folds, or any splitter. `scoring` is held-out log loss, or any scorer.

    The choice is `l2_` and `l1_`, or `C_` and `l1_ratio_`. `scores_`, in which higher is better,
    has the shape (folds, l1_ratios, penalties). `path_` holds each candidate's fit to all rows.
    """

    def __init__(
        self,
        *,
        l2: Any = None,
        l1: Any = None,
        Cs: Any = None,
        l1_ratios: Any = None,
        cv: Any = None,
        scoring: Any = None,
        fit_intercept: bool = True,
        class_weight: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.l2, self.l1, self.Cs, self.l1_ratios = l2, l1, Cs, l1_ratios
        self.cv, self.scoring = cv, scoring
        self.fit_intercept, self.class_weight = fit_intercept, class_weight
        self.tol, self.max_iter, self.random_state = tol, max_iter, random_state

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
        }
        with finite_input():
            grid = self._grid(problem)
            self.path_, table = validate(problem, grid, splits, options, summed=self.Cs is not None)
        params = table.params.reshape(*table.losses.shape, -1, problem.rows.width + 1)
        scores = -table.losses
        if not by_log_loss:
            scores = _scored(scorer, params, problem.classes, splits, X, y, sample_weight)
        if np.isnan(means := scores.mean(0)).all():
            raise ValueError(f"scoring={self.scoring!r} gave NaN for every penalty.")
        best, strengths = int(np.nanargmax(means)), grid.l1 + 2 * grid.l2
        self._adopt(self.path_[best])
        with np.errstate(divide="ignore"):
            Cs = 1 / (strengths * total_weight(problem))
        if not isinstance(self.Cs, Integral | None):  # as given, to the bit
            Cs = np.resize(np.asarray(self.Cs, float), len(Cs))
        self.l2_, self.l1_, self.C_ = self.model_.l2, self.model_.l1, float(Cs[best])
        self.l1_ratios_ = np.array(read_ratios(self.l1_ratios))
        shape = len(scores), len(self.l1_ratios_), -1
        self.l1_ratio_ = float(self.l1_ratios_.repeat(len(Cs) // shape[1])[best])
        if self.l1 is not None and strengths[best]:
            self.l1_ratio_ = float(self.l1_ / strengths[best])
        # A grid from the data differs from one ratio to the next.
        self.Cs_ = (
            Cs.reshape(shape[1:]) if self.Cs is None and shape[1] > 1 else Cs[: len(Cs) // shape[1]]
        )
        self.scores_, self.n_iter_ = scores.reshape(shape), table.iterations.reshape(shape)
        terms = problem.rows.width + bool(self.fit_intercept)
        self.coefs_paths_ = params.reshape(*shape, *params.shape[2:])[..., :terms]
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """By `scoring`, if one was given; else the accuracy."""
        if self.scoring is None:
            return super().score(X, y, sample_weight=sample_weight)
        given = {} if sample_weight is None else {"sample_weight": sample_weight}
        return check_scoring(self, self.scoring)(self, X, y, **given)

    def _grid(self, problem: Problem) -> Grid:
        ours = self.l2 is not None or self.l1 is not None
        if ours and not (self.Cs is None and self.l1_ratios is None):
            raise ValueError(
                "Cs and l1_ratios are another way to state l2 and l1; give one pair or the other."
            )
        if self.Cs is None:
            return read_grid(
                problem, self.l2, self.l1, self.l1_ratios, 10, fit_intercept=self.fit_intercept
            )
        Cs, ratios = self.Cs, read_ratios(self.l1_ratios)
        if isinstance(Cs, Integral):
            Cs = np.logspace(-4, 4, require_integer("Cs", Cs, least=1))
        if np.ndim(Cs) != 1 or not len(Cs):
            raise ValueError(f"Cs must be a count or a list of values of C, not {Cs!r}.")
        return penalties_of(list(Cs) * len(ratios), np.repeat(ratios, len(Cs)), problem)


def _scored(
    scorer: Any, params: Array, classes: Array, splits: Iterable[Split], X: Any, y: Any, weight: Any
) -> Array:
    """A scorer needs the held-out rows as an array, so those of one fold at a time are copied."""
    X, scores = X.tocsr() if issparse(X) else X, np.empty(params.shape[:2])
    candidate = LogisticRegression()
    candidate.classes_, candidate.n_features_in_ = classes, X.shape[1]
    for k, (_, test) in enumerate(splits):
        test = np.asarray(test)
        rows, labels = X[test], np.asarray(y)[test]
        given = {"sample_weight": np.asarray(weight)[test]} if np.ndim(weight) else {}
        for j, each in enumerate(params[k]):
            candidate.coef_, candidate.intercept_ = each[:, :-1], each[:, -1]
            scores[k, j] = scorer(candidate, rows, labels, **given)
    return scores

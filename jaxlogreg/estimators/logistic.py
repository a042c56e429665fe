"""`LogisticRegression`: `fit` as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np

from jaxlogreg.estimators.base import Classifier, alpha_of, finite_input, penalties_of
from jaxlogreg.fitting.fit import fit
from jaxlogreg.fitting.grid import read_ratio
from jaxlogreg.fitting.problem import Problem
from jaxlogreg.fitting.source import read_source
from jaxlogreg.maths.sums import Params

# They all seek the optimum that "auto" finds. LIBLINEAR does not: it penalises the intercept.
_SCIKIT_LEARNS = ("lbfgs", "newton-cg", "newton-cholesky", "sag", "saga")


class LogisticRegression(Classifier):
    """Logistic regression as a scikit-learn classifier.

    The default is no penalty, where scikit-learn's is `C=1`. Give `C`, or its inverse `alpha`, and
    `l1_ratio` for scikit-learn's optimum; or else `l2` and `l1`. The other options are those of
    `fit`, with `random_state` for its `seed`. `model_` is the `Model`, for `summary` and `save`.

    >>> classifier = LogisticRegression(C=1).fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"])
    >>> classifier.coef_.round(3).tolist(), classifier.predict([[5]]).tolist()
    ([[0.958]], ['yes'])
    """

    def __init__(
        self,
        *,
        l2: float = 0.0,
        l1: float = 0.0,
        C: float | None = None,
        alpha: float | None = None,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        solver: Any = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        learning_rate: Any = None,
        batch_size: int | None = None,
        precondition: bool = True,
        warm_start: bool = False,
        random_state: Any = None,
        devices: Any = None,
        kernel: bool = True,
    ) -> None:
        self.l2, self.l1, self.C, self.alpha, self.l1_ratio = l2, l1, C, alpha, l1_ratio
        self.fit_intercept, self.class_weight = fit_intercept, class_weight
        self.solver, self.tol, self.max_iter = solver, tol, max_iter
        self.learning_rate, self.batch_size = learning_rate, batch_size
        self.precondition, self.warm_start = precondition, warm_start
        self.random_state, self.devices, self.kernel = random_state, devices, kernel

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Fit to the rows of X, which are paired with y and the weights by position."""
        solver = self.solver
        if isinstance(solver, str) and solver == "liblinear":
            raise ValueError(
                'solver="liblinear" penalises the intercept, which this estimator never does. '
                "Leave solver out, for the optimum of scikit-learn's other solvers."
            )
        solver = "auto" if isinstance(solver, str) and solver in _SCIKIT_LEARNS else solver
        problem, *_ = self._read(
            read_source, X, y, sample_weight, offset, compiled=solver != "auto"
        )
        l2, l1 = self._penalties(problem)
        with finite_input():
            model = fit(
                problem,
                l2=l2,
                l1=l1,
                fit_intercept=self.fit_intercept,
                solver=solver,
                tol=self.tol,
                max_iter=self.max_iter,
                learning_rate=self.learning_rate,
                batch_size=self.batch_size,
                precondition=self.precondition,
                seed=self._seed(),
                init=self._start(problem),
                kernel=self.kernel,
            )
        self._adopt(model)
        self.n_iter_ = np.array([model.iterations], np.int32)
        return self

    def _penalties(self, problem: Problem) -> tuple[float, float]:
        if self.C is None and self.alpha is None and not self.l1_ratio:
            return self.l2, self.l1
        if self.l2 or self.l1:
            raise ValueError(
                "C, alpha and l1_ratio are another way to state l2 and l1; give one kind only."
            )
        l2, l1 = penalties_of(alpha_of(self.C, self.alpha), read_ratio(self.l1_ratio or 0), problem)
        return l2, l1

    def _start(self, problem: Problem) -> Params | None:
        if not (self.warm_start and "coef_" in vars(self)):
            return None
        coef, intercept = np.asarray(self.coef_), np.asarray(self.intercept_)
        classes = len(problem.classes)
        if coef.shape != (1 if classes == 2 else classes, problem.rows.width):
            return None
        return Params(coef[0], intercept[0]) if classes == 2 else Params(coef, intercept)

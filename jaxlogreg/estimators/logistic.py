"""`LogisticRegression`: `fit` as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np

from jaxlogreg import warnings
from jaxlogreg.estimators import options
from jaxlogreg.estimators.base import Classifier
from jaxlogreg.estimators.inputs import Dataset, class_weights, finite_input
from jaxlogreg.estimators.warnings import warn
from jaxlogreg.fitting.fit import fit_quietly
from jaxlogreg.fitting.model import Model
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.inputs.source import read_source
from jaxlogreg.maths.sums import Params


class LogisticRegression(Classifier):
    """Logistic regression as a scikit-learn classifier.

    The penalty is scikit-learn's: `C`, which is 1 by default, or its inverse `alpha`, with
    `l1_ratio` or `penalty`. `l2` and `l1` take its place, and `penalty_factor` multiplies it for
    each column. `dual`, `intercept_scaling`, `n_jobs` and `verbose` have no effect. The options
    that scikit-learn lacks are those of `fit`. `model_` is the `Model`, for `summary` and `save`.

    >>> classifier = LogisticRegression().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"])
    >>> classifier.coef_.round(3).tolist(), classifier.predict([[5]]).tolist()
    ([[0.958]], ['yes'])
    """

    def __init__(
        self,
        penalty: str | None = "auto",
        *,
        C: float | None = None,
        alpha: float | None = None,
        l1_ratio: Any = 0.0,
        l2: float | None = None,
        l1: float | None = None,
        penalty_factor: Any = None,
        standardize: bool = False,
        fit_intercept: bool = True,
        class_weight: Any = None,
        multi_class: str = "auto",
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
        dual: bool = False,
        intercept_scaling: float = 1.0,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.penalty, self.C, self.alpha, self.l1_ratio = penalty, C, alpha, l1_ratio
        self.l2, self.l1, self.fit_intercept = l2, l1, fit_intercept
        self.penalty_factor, self.standardize = penalty_factor, standardize
        self.class_weight, self.multi_class = class_weight, multi_class
        self.solver, self.tol, self.max_iter = solver, tol, max_iter
        self.learning_rate, self.batch_size = learning_rate, batch_size
        self.precondition, self.warm_start = precondition, warm_start
        self.random_state, self.devices, self.kernel = random_state, devices, kernel
        self.dual, self.intercept_scaling = dual, intercept_scaling
        self.n_jobs, self.verbose = n_jobs, verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Fit to the rows of X, which are paired with y and the weights by position."""
        strength = self._strength()
        reading = {"compiled": options.is_first_order(self.solver), "devices": self.devices}
        data = self._dataset(X, y, sample_weight, offset)
        problem = data.read(read_source, **reading)
        start = self._start(problem)
        if options.is_one_vs_rest(self.multi_class, self.solver) and len(problem.classes) > 2:
            tasks = self._one_vs_rest(data)
            starts = [None] * len(tasks) if start is None else map(Params, *start)
            models = [
                self._solve(task.read(read_source, **reading), strength, init)
                for task, init in zip(tasks, starts, strict=True)
            ]
        else:
            models = [self._solve(problem, strength, start)]
        self._adopt(models, problem.classes)
        self.n_iter_ = np.array([model.iterations for model in models], np.int32)
        self.solver_ = self.solver
        return self

    def _strength(self) -> tuple[float, float] | None:
        """scikit-learn's alpha and L1 ratio; or None, if `l2` and `l1` take their place."""
        penalty = options.require_choice("penalty", self._penalty, (*options.PENALTIES, None))
        for name in ("l2", "l1"):
            if np.ndim(value := getattr(self, name)):
                raise ValueError(
                    f"{name} must be one number, not {value!r}. Give penalty_factor= to penalise "
                    "columns differently, or use LogisticRegressionCV to try several penalties."
                )
        if penalty == "auto" and self.C is None and self.alpha is None and not self.l1_ratio:
            if self.l2 is not None or self.l1 is not None:
                return None
        elif self.l2 or self.l1:
            raise ValueError(
                "C, alpha, l1_ratio and penalty are another way to state l2 and l1; give one kind "
                "only."
            )
        alpha = options.alpha_of(self.C, self.alpha)
        if penalty is None and alpha not in (0, 1):
            warnings.warn(UserWarning("penalty=None overrides C and alpha."))
        if np.ndim(self.l1_ratio):
            raise ValueError(f"l1_ratio must be one number, not {self.l1_ratio!r}.")
        return 0.0 if penalty is None else alpha, options.ratios_of(penalty, self.l1_ratio)[0]

    def _solve(
        self, problem: Problem, strength: tuple[float, float] | None, init: Params | None
    ) -> Model:
        given = (0.0 if each is None else each for each in (self.l2, self.l1))
        l2, l1 = options.penalties_of(*strength, problem, self.multi_class) if strength else given
        with finite_input():
            model, warning = fit_quietly(
                problem,
                l2=l2,
                l1=l1,
                learning_rate=self.learning_rate,
                batch_size=self.batch_size,
                precondition=self.precondition,
                seed=options.seed_of(self.random_state),
                init=init,
                kernel=self.kernel,
                **{name: getattr(self, name) for name in options.SHAPING},
                **options.solver_options(
                    self.solver, self.tol, self.max_iter, has_l1=bool(np.any(l1))
                ),
            )
        if warning:
            warn(warning)
        return model

    def _one_vs_rest(self, data: Dataset) -> list[Dataset]:
        """LIBLINEAR weights only the one class; elsewhere "balanced" balances each binary task."""
        unweighted = data._replace(class_weight=None)
        if self.solver == "liblinear" and data.class_weight is not None:
            classes, index, weight = unweighted.encoded()
            by_class = class_weights(data.class_weight, classes, np.bincount(index, weight))
            return [
                task._replace(class_weight={False: 1, True: own})
                for task, own in zip(unweighted.one_vs_rest(), by_class, strict=True)
            ]
        if data.class_weight == "balanced":
            return [task._replace(class_weight="balanced") for task in unweighted.one_vs_rest()]
        return data.one_vs_rest()

    def _start(self, problem: Problem) -> Params | None:
        if not (self.warm_start and "coef_" in vars(self)):
            return None
        params, classes = self._params(), len(problem.classes)
        shape = (problem.rows.width,) if classes == 2 else (classes, problem.rows.width)
        return params if params.coef.shape == shape else None

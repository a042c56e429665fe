"""`LogisticRegressionCV`: `cross_validate` as a scikit-learn estimator."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from jaxlogreg.estimators import options
from jaxlogreg.estimators.base import Classifier
from jaxlogreg.estimators.folds import fit_folds
from jaxlogreg.estimators.inputs import Dataset, finite_input, refuse_masked
from jaxlogreg.estimators.scoring import held_out_scores, score_with
from jaxlogreg.estimators.search import Candidates, Search, attributes_of
from jaxlogreg.fitting.model import Model
from jaxlogreg.fitting.options import Options
from jaxlogreg.inputs.checks import require_flag
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.maths.tensors import to_host
from jaxlogreg.selection.folds import Split, read_in_memory, read_splits
from jaxlogreg.selection.grid import Grid, Plan, read_grid
from jaxlogreg.selection.path import Path
from jaxlogreg.selection.scoring import takes_weights
from jaxlogreg.selection.search import Table, search

_COUNT = 10  # penalties for each L1 ratio, by default


class LogisticRegressionCV(Classifier):
    """Logistic regression at the penalty that does best on held-out rows.

    The candidates are `l2` and `l1`, as for `fit_path`; or, for each of `l1_ratios`,
    scikit-learn's `Cs` or `alphas`, or by default ten chosen from the data. `cv` is a number of
    stratified folds, or any splitter. `scoring` is held-out log loss, or any scorer. `dual`,
    `intercept_scaling`, `n_jobs` and `verbose` have no effect.

    The choice is `l2_` and `l1_`, or `C_` and `l1_ratio_`. `scores_`, in which higher is better,
    has the shape (folds, l1_ratios, penalties). `path_` holds each candidate's fit to all rows.
    """

    # It is for the splitter to ask for groups, and for the scorer to decline weights.
    __metadata_request__fit: ClassVar = {"groups": False}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    def __init__(
        self,
        *,
        Cs: Any = None,
        alphas: Any = None,
        l1_ratios: Any = None,
        penalty: str = "auto",
        l2: Any = None,
        l1: Any = None,
        penalty_factor: Any = None,
        standardize: bool = False,
        cv: Any = None,
        scoring: Any = None,
        refit: bool = True,
        use_legacy_attributes: bool = False,
        fit_intercept: bool = True,
        class_weight: Any = None,
        multi_class: str = "auto",
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = None,
        devices: Any = None,
        kernel: bool = True,
        dual: bool = False,
        intercept_scaling: float = 1.0,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.Cs, self.alphas, self.l1_ratios, self.penalty = Cs, alphas, l1_ratios, penalty
        self.l2, self.l1, self.cv, self.scoring = l2, l1, cv, scoring
        self.penalty_factor, self.standardize = penalty_factor, standardize
        self.refit, self.use_legacy_attributes = refit, use_legacy_attributes
        self.fit_intercept, self.class_weight = fit_intercept, class_weight
        self.multi_class, self.solver, self.tol, self.max_iter = multi_class, solver, tol, max_iter
        self.random_state, self.devices, self.kernel = random_state, devices, kernel
        self.dual, self.intercept_scaling = dual, intercept_scaling
        self.n_jobs, self.verbose = n_jobs, verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        offset: Any = None,
        **metadata: Any,
    ) -> Self:
        """Score every candidate on every fold, and keep the best one's fit to all rows.

        With metadata routing, `metadata` goes to the splitter and the scorer that request it.
        """
        options.require_choice("solver", self.solver, options.SOLVERS)
        refit = require_flag("refit", self.refit)
        legacy = require_flag("use_legacy_attributes", self.use_legacy_attributes)
        refuse_masked(groups=groups, **metadata)
        data = self._dataset(X, y, sample_weight, offset)
        problem = data.read(read_in_memory, devices=self.devices)

        has_splitter = hasattr(self.cv, "split")
        for_splitter, for_scorer = self._route(
            "fit", self._scoring_weight(data), groups if has_splitter else None, metadata
        )
        cv = self.cv.split(data.X, to_host(data.y), **for_splitter) if has_splitter else self.cv
        splits = list(read_splits(problem, cv, data.X, data.y, None if has_splitter else groups))

        if options.is_one_vs_rest(self.multi_class, self.solver) and len(problem.classes) > 2:
            searches = [
                self._search(
                    task,
                    task.read(read_in_memory, devices=self.devices),
                    splits,
                    for_scorer,
                    _COUNT,
                )
                for task in data.one_vs_rest()
            ]
        else:
            searches = [self._search(data, problem, splits, for_scorer, None)]
        self._adopt([each.best_model() for each in searches], problem.classes)
        if not refit:
            params = np.vstack([each.mean_of_best_params() for each in searches])
            self.coef_, self.intercept_ = params[:, :-1], params[:, -1]
        self.__dict__.update(
            attributes_of(
                searches,
                problem.classes,
                refit=refit,
                legacy=legacy,
                ratio_axis=self.l1_ratios is not None or options.SKLEARN_VERSION >= (1, 10),
            )
        )
        self.solver_ = self.solver
        return self

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, **metadata: Any
    ) -> float:
        """By `scoring`, if one was given; else the accuracy."""
        refuse_masked(y=y, sample_weight=sample_weight, **metadata)
        _, for_scorer = self._route("score", sample_weight, None, metadata)
        if self.scoring is None:
            return super().score(X, y, sample_weight, offset=offset)
        return score_with(
            check_scoring(self, self.scoring), self, X, to_host(y), offset, for_scorer
        )

    def get_metadata_routing(self) -> MetadataRouter:
        """What `fit` and `score` use themselves, and what they pass to the splitter and scorer."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )
        scorer = None if self.scoring is None else check_scoring(self, self.scoring)
        calls = (
            MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        )
        return router.add(scorer=scorer, method_mapping=calls)

    def _route(
        self, method: str, weight: Any, groups: Any, metadata: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keywords for the splitter, and those for the scorer."""
        for_splitter = {} if groups is None else {"groups": to_host(groups)}
        for_scorer = {} if weight is None else {"sample_weight": to_host(weight)}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **for_splitter, **for_scorer, **metadata)
            return routed["splitter"].get("split", {}), routed["scorer"]["score"]
        if metadata:
            raise ValueError(
                f"Passing {', '.join(metadata)} to {method} is only supported if "
                "enable_metadata_routing=True; see sklearn.set_config."
            )
        return for_splitter, for_scorer

    def _scoring_weight(self, data: Dataset) -> Any:
        """scikit-learn's scorers see the class weights too, from 1.10."""
        if self.scoring is None or self.class_weight is None or options.SKLEARN_VERSION < (1, 10):
            return data.weight
        return (
            data.encoded()[2] if takes_weights(check_scoring(self, self.scoring)) else data.weight
        )

    def _search(
        self,
        data: Dataset,
        problem: Problem,
        splits: list[Split],
        for_scorer: dict[str, Any],
        default_Cs: int | None,
    ) -> Search:
        weighted_alike = self.class_weight is None or options.SKLEARN_VERSION >= (1, 10)
        by_loss = self.scoring is None or (self.scoring == "neg_log_loss" and weighted_alike)
        shaping = {name: getattr(self, name) for name in options.SHAPING}
        solving = {"seed": options.seed_of(self.random_state), "kernel": self.kernel, **shaping}

        def run(grid: Grid, start: dict[str, Any]) -> tuple[tuple[Model, ...], Table]:
            has_l1, summed = bool(grid.l1.any()), candidates is not None
            given = options.solver_options(self.solver, self.tol, self.max_iter, has_l1=has_l1)
            given |= solving | start
            models, table = fit_folds(
                data, problem, grid, splits, given, summed=summed, devices=self.devices
            )
            params = table.params.reshape(*table.losses.shape, -1, problem.rows.width + 1)
            if by_loss:  # which is weighted by rows and by classes
                return models, table._replace(params=params)
            scorer = check_scoring(self, self.scoring)
            scores = held_out_scores(scorer, params, data, problem.classes, splits, for_scorer)
            return models, table._replace(params=params, scores=scores)

        penalty = options.require_choice("penalty", self._penalty, options.PENALTIES)
        ratios = np.array(options.ratios_of(penalty, self.l1_ratios))
        with finite_input():
            if (candidates := self._by_strength(problem, ratios, default_Cs)) is None:
                shares = ratios if self.l2 is None and self.l1 is None else None
                grids = self.l2, self.l1, shares, _COUNT
                plan = read_grid(problem, *grids, Options(**shaping), scored=True)
            else:
                plan = Plan(candidates.grid)
            grid, models, table = search(plan, run)
        if np.isnan(table.scores.sum(0)).all():
            raise ValueError(f"scoring={self.scoring!r} gave NaN for every penalty.")
        return Search(
            candidates or Candidates.of_grid(grid, ratios, problem, self.multi_class),
            Path.scored(models, table, folds=True, scorer=not by_loss),
            table.params,
            table.scores,
            table.iterations,
        )

    def _by_strength(
        self, problem: Problem, ratios: np.ndarray, default_Cs: int | None
    ) -> Candidates | None:
        """The candidates, if `Cs` or `alphas` set them."""
        # scikit-learn's default count of alphas may stand beside Cs.
        if not (self.Cs is None or self.alphas is None or np.array_equal(self.alphas, _COUNT)):
            raise ValueError("alphas are 1 / Cs; give one or the other.")
        name, values = ("alphas", self.alphas) if self.Cs is None else ("Cs", self.Cs)
        by_l2_and_l1 = self.l2 is not None or self.l1 is not None
        if by_l2_and_l1 and not (
            values is None and self.l1_ratios is None and self._penalty == "auto"
        ):
            raise ValueError(
                "Cs, alphas, l1_ratios and penalty are another way to state l2 and l1; give one "
                "kind only."
            )
        if values is None:
            name, values = "Cs", default_Cs
        if by_l2_and_l1 or values is None:
            return None
        return Candidates.of_strengths(name, values, ratios, problem, self.multi_class)

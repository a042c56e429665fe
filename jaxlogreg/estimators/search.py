"""The candidates of a cross-validation and the choice among them, as scikit-learn reports them."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from jaxlogreg.estimators.options import alpha_of, alphas_of, penalties_of
from jaxlogreg.fitting.model import Model
from jaxlogreg.inputs.checks import require_integer
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.inputs.tracers import require_concrete
from jaxlogreg.selection.grid import Grid
from jaxlogreg.selection.path import Path


class Candidates(NamedTuple):
    """One entry for each candidate: all strengths at the first L1 ratio, then at the next."""

    grid: Grid
    alphas: np.ndarray
    Cs: np.ndarray
    ratios: np.ndarray
    distinct_ratios: np.ndarray  # as the user listed them
    given: str | None  # "Cs" or "alphas", if either set the strengths

    @classmethod
    def of_grid(cls, grid: Grid, l1_ratios: np.ndarray, problem: Problem, multi_class: str) -> Self:
        alphas, ratios = alphas_of(grid, problem, multi_class)
        if l1_ratios.any():  # the grid was made from them, and they are free of rounding
            ratios = np.repeat(l1_ratios, len(alphas) // len(l1_ratios))
        return cls(grid, alphas, _inverse(alphas), ratios, l1_ratios, None)

    @classmethod
    def of_strengths(
        cls, name: str, values: Any, l1_ratios: np.ndarray, problem: Problem, multi_class: str
    ) -> Self:
        """`name` is "Cs" or "alphas". A count stands for scikit-learn's grid of that length."""
        require_concrete(name, values)
        if isinstance(values, Integral):
            powers = np.linspace(-4, 4, require_integer(name, values, least=1))
            values = 10 ** (powers if name == "Cs" else -powers)
        if np.ndim(values) != 1 or not len(values):
            raise ValueError(f"{name} must be a count or a list of values, not {values!r}.")
        alphas = np.array(
            [alpha_of(v, None) if name == "Cs" else alpha_of(None, v) for v in values]
        )
        Cs = np.array(values, float) if name == "Cs" else _inverse(alphas)
        ratios = np.repeat(l1_ratios, len(alphas))
        alphas, Cs = np.tile(alphas, len(l1_ratios)), np.tile(Cs, len(l1_ratios))
        grid = penalties_of(alphas, ratios, problem, multi_class)
        return cls(grid, alphas, Cs, ratios, l1_ratios, name)


class Search(NamedTuple):
    """The arrays have the leading axes (folds, candidates)."""

    candidates: Candidates
    path: Path
    params: np.ndarray  # then the axes of `coef_`, with the intercept last
    scores: np.ndarray
    iterations: np.ndarray

    def best_model(self) -> Model:
        return self.path[self._best(self.scores.sum(0))]

    def mean_of_best_params(self) -> np.ndarray:
        """Without a refit, the model is the mean of each fold's best."""
        best = [self._best(scores) for scores in self.scores]
        return self.params[np.arange(len(best)), best].mean(0)

    def choice(self, *, refit: bool) -> dict[str, float]:
        """The chosen penalty, in our terms and in scikit-learn's; without a refit, the mean."""
        best = [self._best(scores) for scores in ([self.scores.sum(0)] if refit else self.scores)]
        each = self.candidates
        alpha, C, ratio, l2, l1 = (
            values[best].mean() for values in (each.alphas, each.Cs, each.ratios, *each.grid)
        )
        alpha, C = (_inverse(C), C) if each.given == "Cs" else (alpha, _inverse(alpha))
        chosen = {"alpha_": alpha, "C_": C, "l1_ratio_": ratio, "l2_": l2, "l1_": l1}
        return {name: float(value) for name, value in chosen.items()}

    def by_ratio(self, values: np.ndarray) -> np.ndarray:
        """From the axes (folds, candidates, ...) to (folds, ratios, strengths, ...)."""
        return values.reshape(
            len(values), len(self.candidates.distinct_ratios), -1, *values.shape[2:]
        )

    def _best(self, scores: np.ndarray) -> int:
        """Of equal scores scikit-learn takes the first strength, and then the first ratio."""
        order = np.arange(len(scores)).reshape(len(self.candidates.distinct_ratios), -1).T.ravel()
        return int(order[np.nanargmax(scores[order])])


def attributes_of(
    searches: Sequence[Search], classes: np.ndarray, *, refit: bool, legacy: bool, ratio_axis: bool
) -> dict[str, Any]:
    """The estimator's attributes, from one search or from one for each class against the rest.

    The `legacy` layout, which is the only one for several searches, is scikit-learn's up to 1.9:
    it has an entry for each row of `coef_`, and an axis of ratios, last, only if `ratio_axis`.
    """
    first, candidates = searches[0], searches[0].candidates
    terms = first.params.shape[-1] - (not first.path[0].fit_intercept)
    strengths = first.by_ratio(np.stack([candidates.alphas, candidates.Cs]))
    if candidates.given or strengths.shape[1] == 1:  # a grid from the data differs for each ratio
        strengths = strengths[:, 0]
    shared = {
        "alphas_": strengths[0],
        "Cs_": strengths[1],
        "l1_ratios_": candidates.distinct_ratios,
        "path_": first.path if len(searches) == 1 else [search.path for search in searches],
    }
    if not legacy and len(searches) == 1:
        return {
            **shared,
            **first.choice(refit=refit),
            "scores_": first.by_ratio(first.scores),
            "n_iter_": first.by_ratio(first.iterations),
            "coefs_paths_": first.by_ratio(first.params[..., :terms]),
        }

    def table(values: np.ndarray) -> np.ndarray:
        values = first.by_ratio(values).swapaxes(1, 2)
        return values if ratio_axis else values[:, :, 0]

    labels = classes[1:] if len(classes) == 2 else classes
    rows = [(search, row) for search in searches for row in range(search.params.shape[2])]
    by_label = dict(zip(labels, rows, strict=True)).items()
    choices = [search.choice(refit=refit) for search, _ in rows]
    return {
        **shared,
        **{name: np.array([choice[name] for choice in choices]) for name in choices[0]},
        "scores_": {label: table(search.scores) for label, (search, _) in by_label},
        "n_iter_": np.array([table(search.iterations) for search in searches]),
        "coefs_paths_": {
            label: table(search.params[:, :, row, :terms]) for label, (search, row) in by_label
        },
    }


def _inverse(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return 1 / values

"""Successes out of trials, as R treats them: each row is one binomial observation."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from jaxlogreg.inference.clusters import Clusters
from jaxlogreg.inputs.checks import read_weights
from jaxlogreg.inputs.fractions import read_counts


class Groups(NamedTuple):
    successes: np.ndarray
    trials: np.ndarray
    weight: np.ndarray  # the user's, or 1; and 0 for a row without trials

    @classmethod
    def of(cls, y: Any, trials: Any, sample_weight: Any, n: int) -> "Groups":
        successes, trials = read_counts(y, trials, n)
        weight = read_weights(sample_weight, n)
        return cls(successes, trials, (1.0 if weight is None else weight) * (trials > 0))

    def likelihood_terms(self) -> tuple[float, float, float]:
        """Sums: the trials, ln(n choose k), and the trials' log-likelihood at p = k / n."""
        k, n = self.successes, self.trials
        choices = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
        saturated = np.add(*(xlogy(count, count / np.maximum(n, 1)) for count in (k, n - k)))
        return float(self.weight @ n), float(self.weight @ choices), float(self.weight @ saturated)

    def as_clusters(self) -> Clusters:
        """For robust errors: a row's trials may be correlated, but not the repeats of a row."""
        return Clusters(np.arange(len(self.trials)), np.where(self.weight, self.weight, 1) ** -0.5)

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxlogreg as jl
from tests.inference.test_summary import WEIGHT, X, assert_matches, sm

TRIALS = np.random.default_rng(2).integers(1, 30, 400)
HITS = np.random.default_rng(3).binomial(TRIALS, expit(X[:, 0] + X[:, 1] ** 2 - 1))


def glm(rows=slice(None), offset=None, **options):
    counts, design = np.c_[HITS, TRIALS - HITS][rows], np.c_[X, np.ones(400)][rows]
    offset = None if offset is None else offset[rows]
    return sm.GLM(counts, design, sm.families.Binomial(), offset=offset).fit(tol=1e-13, **options)


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize("offset", [None, X[:, 2] ** 2], ids=["", "offset"])
def test_every_figure_is_that_of_a_binomial_glm(weight, offset):
    given = {"trials": TRIALS, "sample_weight": weight, "offset": offset}
    model, rows = jl.fit(X, HITS, **given), np.arange(400).repeat(1 if weight is None else weight)
    ours, reference = model.summary(X, HITS, **given), glm(rows, offset)
    assert_matches(ours, reference)
    assert_allclose(
        [ours.log_likelihood, ours.deviance, ours.null_deviance, ours.aic, ours.bic],
        [
            reference.llf,
            reference.deviance,
            reference.null_deviance,
            reference.aic,
            reference.bic_llf,
        ],
    )
    assert ours.observations == len(rows)
    assert_matches(model.summary(X, HITS, **given, robust=True), glm(rows, offset, cov_type="HC0"))
    groups = np.arange(400) % 40
    reference = glm(rows, offset, cov_type="cluster", cov_kwds={"groups": groups[rows]})
    assert_matches(model.summary(X, HITS, **given, cluster=groups), reference)


def test_rows_that_lack_a_number_or_a_trial_do_not_count(tmp_path):
    frame, tried = pd.DataFrame(X, columns=[*"abc"]), np.arange(400) >= 20
    frame.loc[20:29, "a"] = np.nan
    jl.fit(frame, HITS * tried, trials=TRIALS * tried, missing_numbers="drop").save(tmp_path / "m")
    ours = (model := jl.load(tmp_path / "m")).summary(frame, HITS * tried, trials=TRIALS * tried)
    assert_matches(ours, reference := glm(slice(30, None)))
    assert_allclose([ours.aic, ours.observations], [reference.aic, 370])
    with pytest.raises(ValueError, match="fitted with trials"):
        model.summary(frame, HITS)


def test_probabilities_get_robust_errors_and_no_likelihood():
    shares, design = HITS / TRIALS, np.c_[X, np.ones(400)]
    ours = jl.fit(X, shares, probabilities=True).summary(X, shares)
    reference = sm.GLM(shares, design, sm.families.Binomial()).fit(cov_type="HC0", tol=1e-13)
    assert_matches(ours, reference)
    assert np.isnan([ours.deviance, ours.aic]).all()

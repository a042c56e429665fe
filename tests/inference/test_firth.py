import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import chi2

import jaxlogreg as jl
from jaxlogreg.inference import profile
from jaxlogreg.objective.objective import pack
from tests import oracle
from tests.chunking import chunked

X, Y = oracle.make(60, 2)
X = np.c_[X, (X[:, 0] > 0.5) & (Y == 1)]


def least(design, y, offset=0, held=None, value=0):
    """Twice the least penalised loss, and its terms, by a search that knows no derivative."""
    free = np.arange(design.shape[1]) != held

    def deviance(some):
        terms = np.full(len(free), float(value))
        terms[free] = some
        z = design @ terms + offset
        information = design.T * (expit(z) * expit(-z)) @ design
        return 2 * np.sum(np.logaddexp(0, z) - y * z) - np.linalg.slogdet(information)[1]

    starts = np.random.default_rng(0).normal(scale=3, size=(6, free.sum()))
    found = (minimize(deviance, start, jac="3-point", options={"gtol": 1e-6}) for start in starts)
    best = min(found, key=lambda each: each.fun)
    return best.fun, best.x


def test_a_table_of_two_by_two_gains_half_a_count_in_each_cell():
    model = jl.fit([[0], [1]], [3, 9], trials=[10, 9], firth=True)
    assert_allclose(expit(model.logits([[0], [1]])), [3.5 / 11, 9.5 / 10], rtol=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("y", [Y, X[:, 0] > 0], ids=["partly", "completely"])
def test_the_estimates_and_their_profile_are_those_of_a_plain_search(y, intercept):
    offset, design = np.linspace(-1, 1, 60), np.c_[X, np.ones(60)][:, : 3 + intercept]
    model = jl.fit(X, y, offset=offset, firth=True, fit_intercept=intercept)
    ours, (best, terms) = model.summary(X, y, offset=offset, level=0.9), least(design, y, offset)
    assert model.status == "converged"
    assert_allclose(pack(model.params)[: len(terms)], terms, atol=1e-4)
    p = expit(design @ terms + offset)
    errors = np.linalg.inv(design.T * (p * (1 - p)) @ design).diagonal() ** 0.5
    assert_allclose(pack(ours.std_err)[: len(terms)], errors, rtol=1e-4)
    if y is not Y:  # then a profile has local minima, on which two searches need not agree
        assert (pack(ours.lower) < pack(ours.upper))[: len(terms)].all()
        return
    for j, term in enumerate(terms):
        lower, upper = pack(ours.lower)[j], pack(ours.upper)[j]
        rises = [least(design, y, offset, j, value)[0] - best for value in (lower, upper, 0)]
        assert lower < term < upper
        assert_allclose(rises[:2], chi2.ppf(0.9, 1), rtol=1e-4)
        assert_allclose(pack(ours.p_value)[j], chi2.sf(rises[2], 1), rtol=1e-4)


def test_storage_units_and_aliased_columns_change_nothing():
    weight = np.arange(60) % 3
    expected = jl.fit(X.repeat(weight, 0), Y.repeat(weight), firth=True).logits(X)
    awkward = np.c_[X[:, :1], 3 * X[:, :1], np.ones(60), X[:, 1:]] * [1e8, 1, 1, 1e-8, 1] + [
        0,
        0,
        0,
        0,
        1e6,
    ]
    for given in scipy.sparse.csr_array(X), awkward:
        model = jl.fit(given, Y, sample_weight=weight, firth=True)
        assert_allclose(model.logits(given), expected, atol=1e-5)
    ours = model.summary(awkward, Y, sample_weight=weight)
    assert ours.marks.tolist() == ["", "collinear", "collinear", "", "", ""]
    assert np.isnan(pack(ours.upper)).tolist() == (ours.marks != "").tolist()
    assert_allclose(jl.fit(chunked(X, Y, weight), firth=True).logits(X), expected, atol=1e-5)


def test_a_saved_model_is_still_firths(tmp_path, monkeypatch):
    jl.fit(X, Y, firth=True).save(tmp_path / "model")
    model = jl.load(tmp_path / "model")
    assert "profile" in model.summary(X, Y).notes[0]
    with pytest.raises(ValueError, match="cannot be used with robust"):
        model.summary(X, Y, robust=True)
    monkeypatch.setattr(profile, "MOST_WORK", 10)
    assert "Wald's" in model.summary(X, Y).notes[0]


def test_the_advice_on_separation_points_here_for_two_classes():
    with pytest.warns(jl.SeparationWarning, match="firth=True"):
        assert "firth=True" in jl.fit(X, Y).summary(X, Y).notes[-1]
    with pytest.warns(jl.SeparationWarning) as caught:
        jl.fit(X, np.digitize(X[:, 0], [-0.5, 0.5]))
    assert "firth" not in str(caught[0].message)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((X, np.arange(60) % 3), {}, "for two classes"),
        ((X, Y), {"l2": 0.1}, "cannot be used with l2"),
        ((X, Y), {"solver": "gd"}, "another solver"),
        ((np.where(X[7, 1] == X, np.nan, X), Y), {}, "row 7, column 1"),
        ((np.broadcast_to(0.0, (10**9, 20)), Y), {}, "limited to"),
        ((np.zeros((60, 501)), Y), {}, "500 terms"),
    ],
)
def test_what_it_cannot_do_is_refused(data, options, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(*data, firth=True, **options)

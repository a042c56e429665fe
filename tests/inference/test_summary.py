import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from jaxlogreg.data.device import DeviceRows
from jaxlogreg.inputs import problem
from jaxlogreg.objective.objective import pack
from tests import oracle
from tests.chunking import chunked

sm = pytest.importorskip("statsmodels.api")
pytestmark = pytest.mark.filterwarnings("ignore::jaxlogreg.FitWarning")

X, Y = oracle.make(400, 3)
WEIGHT = np.random.default_rng(0).integers(0, 4, len(Y))
SURVEY = np.random.default_rng(0).uniform(200, 3000, len(Y)) * (WEIGHT > 0)


def summary(X, y, *, weights=None, robust=False, sample_weight=None, offset=None, **options):
    given = {"sample_weight": sample_weight, "offset": offset}
    return jl.fit(X, y, **given, **options).summary(X, y, weights=weights, robust=robust, **given)


def theirs(X, y, **options):
    """statsmodels' fit, with the intercept last."""
    kind = sm.Logit if len(np.unique(y)) == 2 else sm.MNLogit
    return kind(y, np.c_[X, np.ones(len(y))]).fit(disp=0, tol=1e-12, **options)


def assert_matches(ours, reference, rtol=1e-6, terms=slice(None)):
    assert_allclose(pack(ours.std_err)[..., terms], np.transpose(reference.bse), rtol=rtol)
    distance = (pack(ours.coef)[..., terms] - reference.params.T) / reference.bse.T
    assert np.abs(distance).max() < 10 * rtol


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("name", ["spector", "anes96"])
def test_every_figure_is_that_of_statsmodels(name, robust):
    data = getattr(sm.datasets, name).load_pandas()
    ours = jl.fit(data.exog, data.endog).summary(data.exog, data.endog, robust=robust, level=0.9)
    reference = theirs(data.exog, data.endog.to_numpy(), cov_type="HC0" if robust else "nonrobust")
    assert_matches(ours, reference)
    assert_allclose(pack(ours.z), reference.tvalues.T, rtol=1e-6)
    assert_allclose(pack(ours.p_value), reference.pvalues.T, rtol=1e-4)
    assert_allclose(pack(ours.odds_ratio), np.exp(reference.params.T), rtol=1e-6)
    ends = np.stack([pack(ours.lower), pack(ours.upper)], -1)
    assert_allclose(ends, reference.conf_int(0.1), atol=1e-6)
    assert_allclose(
        [ours.log_likelihood, ours.null_deviance, ours.aic, ours.bic],
        [reference.llf, -2 * reference.llnull, reference.aic, reference.bic],
    )


@pytest.mark.parametrize("intercept", [True, False])
def test_weights_and_offsets_are_those_of_a_glm(intercept):
    offset, design = np.linspace(-2, 3, len(Y)), np.c_[X, np.ones(len(Y))][:, : 3 + intercept]
    glm = sm.GLM(Y, design, sm.families.Binomial(), offset=offset, freq_weights=WEIGHT)
    ours = summary(X, Y, sample_weight=WEIGHT, offset=offset, fit_intercept=intercept)
    assert_matches(ours, reference := glm.fit(tol=1e-13), terms=slice(3 + intercept))
    assert_allclose([ours.deviance, ours.aic], [reference.deviance, reference.aic])
    assert len(ours.to_frame()) == 3 + intercept
    if intercept:
        assert_allclose(ours.null_deviance, reference.null_deviance)
    else:
        assert_allclose(ours.null_deviance, 2 * WEIGHT @ np.logaddexp(0, (1 - 2 * Y) * offset))
        assert np.isnan(ours.std_err.intercept)


def test_robust_errors_count_weights_as_repeated_rows():
    repeated = theirs(X.repeat(WEIGHT, 0), Y.repeat(WEIGHT), cov_type="HC0")
    assert_matches(summary(X, Y, sample_weight=WEIGHT, robust=True), repeated)


@pytest.mark.parametrize("scale", [1, 1e-9])
@pytest.mark.parametrize("class_weight", [None, {1: 5}])
def test_fractional_weights_are_sampling_weights_on_any_scale(class_weight, scale):
    kept, weight = SURVEY > 0, SURVEY * (1 + 4 * Y if class_weight else 1)
    design, family = np.c_[X, np.ones(400)][kept], sm.families.Binomial()
    glm = sm.GLM(Y[kept], design, family, var_weights=weight[kept])
    ours = summary(X, Y, sample_weight=scale * SURVEY, class_weight=class_weight)
    assert_matches(ours, glm.fit(cov_type="HC0", tol=1e-13))
    assert (ours.weights, ours.robust, ours.observations) == ("sampling", True, kept.sum())
    assert np.isnan([ours.log_likelihood, ours.aic, ours.bic]).all()
    assert 'weights="frequency"' in str(ours)


def test_sampling_weights_of_three_classes_are_clusters_of_repeated_rows():
    X, y = oracle.make(400, 2, classes=3)
    rows = np.arange(400).repeat(WEIGHT)
    clusters = {"groups": rows, "use_correction": False}
    reference = theirs(X[rows], y[rows], cov_type="cluster", cov_kwds=clusters)
    assert_matches(summary(X, y, sample_weight=WEIGHT, weights="sampling"), reference)


def test_whole_weights_are_frequencies_and_the_table_says_so():
    ours = summary(X, Y, sample_weight=WEIGHT)
    assert (ours.weights, ours.robust, summary(X, Y).weights) == ("frequency", False, None)
    (note,) = ours.notes
    assert f"{np.count_nonzero(WEIGHT)} rows stand for {WEIGHT.sum()} observations" in note
    assert 'weights="sampling"' in note
    halved = summary(X, Y, sample_weight=WEIGHT / 2, weights="frequency")
    assert_allclose(halved.covariance, 2 * ours.covariance)


def test_one_fraction_in_a_stream_makes_sampling_weights(monkeypatch):
    weight = np.append(WEIGHT[:-1], 1e3 + 1e-6)
    model = jl.fit(X, Y, sample_weight=weight)
    expected = model.summary(X, Y, sample_weight=weight, weights="sampling").covariance
    assert_allclose(model.summary(chunked(X, Y, weight)).covariance, expected)
    monkeypatch.setattr(problem, "place", lambda block, classes, **_: DeviceRows(block, classes))
    assert_allclose(model.summary(X, Y, sample_weight=weight).covariance, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "option",
    [{"robust": "nonrobust"}, {"robust": Y}, {"weights": "survey"}, {"weights": WEIGHT}],
)
def test_an_option_that_is_not_understood_is_refused(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        summary(X, Y, **option)


def test_class_weights_give_a_sandwich_and_no_likelihood():
    ours, design, weight = summary(X, Y, class_weight={1: 5}), np.c_[X, np.ones(400)], 1 + 4 * Y
    p = scipy.special.expit(design @ pack(ours.coef))
    bread = np.linalg.inv(design.T * weight * p * (1 - p) @ design)
    assert_allclose(ours.covariance, bread @ (design.T * (weight * (p - Y)) ** 2 @ design) @ bread)
    assert np.isnan([ours.deviance, ours.aic]).all()
    assert ours.observations == pytest.approx(400)


@pytest.mark.parametrize(
    "options", [{}, {"tol": 1e-5}, {"solver": "gd", "max_iter": 1}], ids=lambda each: str(each)
)
def test_the_table_is_of_the_maximum_however_loose_the_fit(options):
    X, y = oracle.make(40_000, 8, dtype=np.float32)
    ours = summary(X, y, **options)
    assert_matches(ours, reference := theirs(X.astype(float), y), rtol=2e-4)
    assert ours.log_likelihood == pytest.approx(reference.llf, abs=1e-4)


def test_a_row_far_on_the_wrong_side_keeps_its_true_curvature():
    X, y = oracle.make(4000, 2, strength=3)
    X[0] = -40 * (2 * y[0] - 1) * jl.fit(X, y).coef
    assert_matches(summary(X, y), theirs(X, y))


def test_scales_and_large_means_change_only_the_units():
    scale, shift = np.array([1e6, 1e-6, 1]), np.array([0, 0, 1e9])
    ours, reference = summary(X * scale + shift, Y), theirs(X, Y)
    assert_allclose(ours.std_err.coef * scale, reference.bse[:3], rtol=1e-5)
    assert_allclose(ours.std_err.intercept, 1e9 * reference.bse[2], rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [2, 3])
def test_only_the_later_of_collinear_terms_lose_their_figures(classes, dtype):
    X, y = oracle.make(400, 3, classes=classes)
    levels = np.eye(3)[np.arange(400) % 3]
    ours = summary(np.c_[X, X[:, 1] / 3 + 1e-3 * X[:, 2], levels, 0 * y].astype(dtype), y)
    reference = theirs(np.c_[X, levels[:, :2]], y)
    aliased = np.isin(np.arange(9), [3, 6, 7])
    assert ours.marks.tolist() == np.where(aliased, "collinear", "").tolist() * (classes - 1)
    assert np.isnan(pack(ours.std_err)[..., aliased]).all()
    assert_matches(ours, reference, rtol=1e-5, terms=~aliased)
    assert_allclose(ours.aic, reference.aic)


def test_nearly_collinear_terms_keep_their_large_errors():
    ours = summary(np.c_[X[:, :2], X[:, 1] + 1e-7 * X[:, 2]], Y)
    assert_allclose(ours.std_err.coef[2], 1e7 * theirs(X, Y).bse[2], rtol=1e-5)


@pytest.mark.parametrize("n", [300, 60_000])
@pytest.mark.parametrize("base_is_separated", [False, True])
def test_separating_terms_are_marked_and_the_others_are_their_limits(n, base_is_separated):
    X, y = oracle.make(n, 2)
    rare = np.arange(n) < 5
    y[rare] = 1
    ours = summary(np.c_[X, rare != base_is_separated], y, robust=base_is_separated)
    reference = theirs(X[5:], y[5:], cov_type="HC0" if base_is_separated else "nonrobust")
    assert ours.marks.tolist() == ["", "", "separating", "separating" * base_is_separated]
    assert_allclose(ours.std_err.coef, [*reference.bse[:2], np.nan], rtol=1e-4)
    assert_allclose(ours.log_likelihood, reference.llf)
    assert np.isnan(ours.aic)


def test_only_the_class_that_a_column_rules_out_is_marked():
    X, y = oracle.make(500, 2, classes=3)
    ours = summary(np.c_[X, (X[:, 0] > 1) & (y != 2)], y)
    assert_array_equal(np.isnan(pack(ours.std_err)), [[0, 0, 0, 0], [0, 0, 1, 0]])


def test_complete_separation_leaves_no_figure():
    ours = summary(X, X[:, 0] > X[:, 1], robust=True)
    assert set(ours.marks) == {"separating"}
    assert ours.to_frame().drop(columns="mark").isna().all(axis=None)


def test_an_outlier_or_a_rare_class_is_not_separation():
    X, y = oracle.make(30_000, 3)
    y[40:] = 0
    X[-1, 0] = -1e9 * jl.fit(X, y).coef[0]
    assert_matches(summary(X, y), theirs(X[:-1], y[:-1]), rtol=1e-4)


def test_a_penalised_fit_says_why_it_has_no_p_values():
    model = jl.fit(X, Y, l2=0.1, l1=0.01)
    ours = model.summary(X, Y)
    assert_allclose(pack(ours.coef), pack(model.params))
    assert np.isnan([*pack(ours.std_err), *pack(ours.p_value), ours.aic]).all()
    assert_allclose(ours.log_likelihood, -400 * oracle.objective(model.params, X, Y))
    assert "penalised" in str(ours)
    assert "std err" not in str(ours)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X[:300], Y[:300]), "total weights"),
        ((X, Y[::-1]), "the objective on it"),
        ((X[:, ::-1], Y), "the objective on it"),
        ((X[:, :2], Y), "2 columns"),
        ((X, Y + 1), "classes 1, 2"),
        ((np.where(X[7, 1] == X, np.nan, X), Y), "row 7, column 1"),
    ],
)
def test_other_data_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(X, Y).summary(*data)


@pytest.mark.parametrize("name", ["sample_weight", "offset"])
def test_weights_and_offsets_are_not_forgotten(name):
    with pytest.raises(ValueError, match=f"fitted with {name}"):
        jl.fit(X, Y, **{name: WEIGHT}).summary(X, Y)


@pytest.mark.parametrize("classes", [2, 3])
def test_storage_changes_nothing(classes, monkeypatch):
    X, y = oracle.make(300, 2, classes=classes)
    X = np.c_[X, (X[:, 0] > 1) & (y == 1)]
    model = jl.fit(X, y)
    expected = model.summary(X, y, robust=True).covariance
    sparse = model.summary(scipy.sparse.csr_array(X), y, robust=True)
    assert_allclose(sparse.covariance, expected, atol=1e-6)
    monkeypatch.setattr(problem, "place", lambda block, classes, **_: DeviceRows(block, classes))
    assert_allclose(model.summary(X, y, robust=True).covariance, expected, atol=1e-6)


def test_the_table_names_its_terms_as_text(tmp_path):
    frame = pd.DataFrame(X, columns=["age", "\x1b[2Jdose\n", "体重"])
    jl.fit(frame, np.where(Y, "ill", "well")).save(tmp_path / "model")
    ours = jl.load(tmp_path / "model").summary(frame.iloc[:, ::-1], np.where(Y, "ill", "well"))
    lines = str(ours).splitlines()
    assert lines[0] == "Log odds of well against ill, from 400 observations"
    assert [line.split()[0] for line in lines[3:7]] == [
        "(intercept)",
        "age",
        r"\x1b[2Jdose\n",
        "体重",
    ]
    assert len(lines[6]) == len(lines[4]) - 2  # each of its two letters takes two cells
    assert_allclose(
        [float(cell) for cell in lines[4].split()[1:3]],
        [-theirs(X, Y).params[0], theirs(X, Y).bse[0]],
        rtol=1e-3,
    )
    assert ours.to_frame().loc["age", "std_err"] == ours.std_err.coef[0]

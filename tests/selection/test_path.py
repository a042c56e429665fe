import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, StratifiedKFold, TimeSeriesSplit

import jaxlogreg as jl
from jaxlogreg.data.device import DeviceRows
from jaxlogreg.inputs import problem
from jaxlogreg.objective.objective import unpack
from jaxlogreg.selection.folds import read_in_memory
from jaxlogreg.selection.grid import Grid
from jaxlogreg.selection.validation import validate
from tests import awkward, oracle

X, Y = oracle.make(300, 6)
L2 = [0.01, 1, 1e-4]
OPTIONS = {"fit_intercept": True, "tol": None, "max_iter": None, "seed": 0}


def shuffled(count, y):
    return list(StratifiedKFold(count, shuffle=True, random_state=0).split(y, y))


def held_out(X, y, splits, l2s, sample_weight=None, offset=None, **options):
    """The oracle's losses, shape (folds, penalties)."""

    def part(rows):
        given = {"sample_weight": sample_weight, "offset": offset}
        return {name: None if each is None else each[rows] for name, each in given.items()}

    return [
        [
            oracle.objective(
                oracle.optimum(X[train], y[train], l2=l2, **part(train), **options)[1],
                *(X[test], y[test]),
                **part(test),
            )
            for l2 in l2s
        ]
        for train, test in splits
    ]


def test_a_path_keeps_the_order_given_and_scores_each_model():
    path = jl.fit_path(X[:200], Y[:200], l2=L2, validation=(X[200:], Y[200:]))
    assert path.l2.tolist() == L2
    for model, l2 in zip(path, L2, strict=True):
        assert oracle.gap(model, X[:200], Y[:200], l2=l2) < 1e-12
        assert model.passes == model.history.passes[-1]
        assert model.history.passes[0] <= 2
    (expected,) = held_out(X, Y, [(slice(200), slice(200, None))], L2)
    assert_allclose(path.losses, expected)
    assert path.best is path[np.argmin(expected)]
    assert str(path).splitlines()[1 + np.argmin(expected)].endswith("best")


@pytest.mark.parametrize("name", ["checkpoint", "distributed"])
def test_a_path_refuses_what_only_one_fit_can_do(name):
    with pytest.raises(ValueError, match="one fit at a time"):
        jl.fit_path(X, Y, **{name: True})


def test_a_path_reads_batches():
    def batches():
        return ((X[start : start + 70], Y[start : start + 70]) for start in range(0, 300, 70))

    streamed, resident = jl.fit_path(batches, count=3), jl.fit_path(X, Y, count=3)
    assert_allclose(streamed.l2, resident.l2)
    assert_allclose(streamed[-1].coef, resident[-1].coef, rtol=1e-3)
    assert_allclose(resident[-1].summary(batches).deviance, resident[-1].summary(X, Y).deviance)
    assert_allclose(jl.fit(X, Y).summary(batches).covariance, jl.fit(X, Y).summary(X, Y).covariance)
    with pytest.raises(ValueError, match="needs X as an array"):
        jl.cross_validate(batches, None)


@pytest.mark.parametrize("l1_ratio", [None, 0.5, 1])
def test_the_grid_runs_from_no_model_to_next_to_no_penalty(l1_ratio):
    unscaled = X * [1e3, 1, 1, 1e-1, 1, 1] + 1e4
    path = jl.fit_path(unscaled, Y, l1_ratio=l1_ratio)
    gains = [oracle.objective(model.params, unscaled, Y) for model in (path[0], path[-1])]
    best, null = oracle.optimum(X, Y)[0], oracle.optimum(X[:, :0], Y)[0]
    assert null - gains[0] < 0.25 * (null - best)
    assert gains[1] - best < 0.02 * (null - best)
    if l1_ratio:
        assert np.abs(path[0].coef).max() < 1e-12 < np.abs(path[1].coef).max()


def test_the_grid_counts_weights_as_repeated_rows():
    weight = 1 + np.arange(300) % 3
    weighted = jl.fit_path(X, Y, sample_weight=weight, count=2)
    assert_allclose(weighted.l2, jl.fit_path(X.repeat(weight, 0), Y.repeat(weight), count=2).l2)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("storage", ["dense", "sparse", "device", "no Hessian"])
def test_each_fold_has_the_loss_of_its_own_optimum(classes, storage, only, monkeypatch):
    X, y = oracle.make(300, 4, classes=classes)
    rng, splits = np.random.default_rng(0), shuffled(3, y)
    given = {
        "sample_weight": rng.integers(0, 4, 300),
        "offset": rng.normal(size=300 if classes == 2 else (300, 3)),
    }
    if storage == "device":
        monkeypatch.setattr(problem, "place", lambda block, k, **_: DeviceRows(block, k))
    if storage == "no Hessian":
        only("blocks")
    stored = scipy.sparse.csr_array(X) if storage == "sparse" else X
    l2s = L2 + [0] * (storage == "dense")
    path = jl.cross_validate(stored, y, l2=l2s, folds=3, **given)
    expected = held_out(X, y, splits, l2s, **given)
    assert_allclose(path.fold_losses, expected, rtol=1e-3 if storage == "no Hessian" else 1e-6)
    assert_allclose(path.losses, np.mean(path.fold_losses, 0))
    assert oracle.gap(path.best, X, y, l2=path.best.l2, **given) < 1e-7


@pytest.mark.parametrize("seed", [0, 2, 4, 6])
def test_every_fit_reaches_tol_on_awkward_data(seed):
    X, y, options, faults = awkward.problem(seed, largest=20_000)
    weight, offset = options.get("sample_weight", np.ones(len(y))), options.get("offset")
    data = read_in_memory(X, y, sample_weight=weight, offset=offset, class_weight=None)
    splits, grid = list(StratifiedKFold(2).split(y, y)), Grid(np.array([1e-2, 1e-7]), np.zeros(2))
    table = validate(data, grid, splits, OPTIONS)[1]
    for (train, _), fold in zip(splits, table.params, strict=True):
        given = {"sample_weight": weight * np.isin(np.arange(len(y)), train), "offset": offset}
        for params, l2 in zip(fold, grid.l2, strict=True):
            found = oracle.objective(unpack(params, float), X, y, l2=l2, **given)
            assert found / oracle.optimum(X, y, l2=l2, **given)[0] - 1 < 1e-7, faults


def test_folds_share_their_passes():
    X, y = oracle.make(60_000, 10, dtype=np.float32)
    data = read_in_memory(X, y, sample_weight=None, offset=None, class_weight=None)
    grid = Grid(np.geomspace(1e-2, 1e-8, 6), np.zeros(6))
    path, table = validate(data, grid, StratifiedKFold(5).split(y, y), OPTIONS)
    assert table.settled.all()
    assert data.rows.meter.passes - sum(model.passes for model in path) <= 6


def test_a_loose_tol_does_not_let_held_out_rows_leak():
    X, y = oracle.make(12_000, 20)
    y = np.random.default_rng(0).permutation(y)  # so only overfitting could favour a weak penalty
    path = jl.cross_validate(X, y, l2=[10, 1e-6], tol=1e-2)
    expected = held_out(X, y, shuffled(5, y), [10, 1e-6])
    assert_allclose(path.losses, np.mean(expected, 0), atol=1e-4)
    assert path.best.l2 == 10


def test_l1_folds_match_separate_fits():
    path, splits = jl.cross_validate(X, Y, l1=[0.05, 0.005], l2=1e-3), shuffled(5, Y)
    for (train, test), losses in zip(splits, path.fold_losses, strict=True):
        models = [jl.fit(X[train], Y[train], l1=l1, l2=1e-3) for l1 in path.l1]
        assert_allclose(
            losses, [oracle.objective(m.params, X[test], Y[test]) for m in models], 1e-6
        )


@pytest.mark.parametrize(
    "folds",
    [TimeSeriesSplit(7), GroupKFold(3), [(np.arange(400) % 250, np.arange(300) >= 250)]],
    ids=["more than one group", "groups", "repeated rows and a mask"],
)
def test_any_splitter_will_do(folds):
    groups = np.arange(300) // 10 if isinstance(folds, GroupKFold) else None
    splits = folds if isinstance(folds, list) else folds.split(X, Y, groups)
    path = jl.cross_validate(X, Y, l2=L2[:2], folds=folds, groups=groups, fit_intercept=False)
    assert_allclose(path.fold_losses, held_out(X, Y, splits, L2[:2], fit_intercept=False), 1e-6)


def test_folds_that_fall_short_are_reported():
    with pytest.warns(jl.ConvergenceWarning) as caught:
        jl.cross_validate(X, Y, l2=[1e-3], max_iter=1, tol=1e-14)
    assert "5 of the folds' 5 fits" in str(caught[-1].message)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l2": []}, "l2 is empty"),
        ({"l2": [1, -1]}, "l2 must be a finite number"),
        ({"l2": [1, 2], "l1": [1, 2, 3]}, "taken in pairs"),
        ({"l2": [1], "l1_ratio": 1}, "give it, or l2 and l1"),
        ({"scoring": "acuracy"}, "scoring must be"),
        ({"scoring": lambda *_: np.nan}, "NaN for every penalty"),
        ({"scoring": lambda *_: 1, "sample_weight": 1 + Y}, "must take sample_weight"),
        ({"penalty_factor": [1, 2]}, "penalty_factor has 2 values"),
        ({"folds": 1}, "number of folds"),
        ({"folds": []}, "no folds"),
        ({"folds": [([0, 1, 300], [2])]}, "positions among X's 300"),
        ({"folds": [(Y == 0, Y == 1)]}, "Fold 0 has no training rows of class 1"),
        ({"folds": [(np.arange(300), [])]}, "holds out no rows"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jl.cross_validate(X, Y, **options)

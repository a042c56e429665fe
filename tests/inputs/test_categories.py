"""Frames with text and categorical columns, against designs that are worked out by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import issparse
from sklearn.model_selection import KFold

import jaxlogreg as jl
from tests import oracle
from tests.chunking import chunked

rng, N = np.random.default_rng(0), 300
AGE, TOWN, SIZE, PAID = rng.normal(40, 9, N), *rng.integers(3, size=(2, N)), rng.random(N) < 0.5
X = np.column_stack([AGE, TOWN == 1, TOWN == 2, SIZE == 1, SIZE == 2, PAID])
Y = rng.logistic(size=N) < X @ [0.05, 1, -1, 0.5, 1, -0.5] - 2
FRAME = pd.DataFrame(
    {
        "age": AGE,
        "town": np.array(["Bath", "Oslo", None])[TOWN],
        "size": pd.Categorical.from_codes(SIZE + 1, ["unused", "small", "medium", "large"]),
        "paid": PAID,
    }
)
TERMS = ("age", "town=Oslo", "town=(missing)", "size=medium", "size=large", "paid")
ABSENT = np.arange(N) % 7 == 3
GAPS = FRAME.assign(age=np.where(ABSENT, np.nan, AGE))
MODEL = jl.fit(FRAME, Y)
LIBRARIES = {
    "pandas": lambda frame: frame,
    "objects": lambda frame: frame.astype({"town": object, "age": object}),
    "polars": lambda frame: pl.from_pandas(frame).cast(
        {"town": pl.Categorical, "size": pl.Enum(FRAME["size"].cat.categories)}
    ),
    "arrow": lambda frame: pa.concat_tables(map(pa.table, (frame[:9], frame[9:]))),
    "pandas on arrow": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "record batch": pa.RecordBatch.from_pandas,
}


@pytest.fixture(params=LIBRARIES)
def convert(request):
    return LIBRARIES[request.param]


def test_a_frame_is_fitted_as_its_design(convert, tmp_path):
    frame, plain = convert(FRAME), jl.fit(X, Y)
    jl.fit(frame, Y).save(tmp_path / "model")
    model = jl.load(tmp_path / "model")
    assert model.feature_names == TERMS
    assert oracle.gap(model, X, Y) <= 1e-7
    assert_array_equal(model.design_matrix(frame), X)
    assert model.predict(frame[:0]).shape == (0,)
    assert_allclose(model.logits(FRAME.assign(id="x").iloc[:, ::-1]), model.logits(X))
    assert_allclose(model.logits(iter([(frame, Y), frame]))[N:], model.logits(X))
    assert_allclose(model.logits(pd.DataFrame(X, columns=TERMS)), model.logits(X))
    assert model.evaluate(frame, Y).log_loss == pytest.approx(plain.evaluate(X, Y).log_loss)
    assert_allclose(model.summary(frame, Y).covariance, plain.summary(X, Y).covariance, atol=1e-6)


@pytest.mark.parametrize("option", ["drop", "indicator"])
def test_missing_numbers(convert, option):
    if option == "drop":
        design, y = X[~ABSENT], Y[~ABSENT]
    else:
        design, y = np.c_[np.where(ABSENT, AGE[~ABSENT].mean(), AGE), ABSENT, X[:, 1:]], Y
    with pytest.raises(ValueError, match=r"nan in row 3, column 'age'.*missing_numbers"):
        jl.fit(convert(GAPS), Y)
    for data in (convert(GAPS), Y), (chunked(GAPS, Y),):
        model = jl.fit(*data, l2=0.01, missing_numbers=option)
        assert oracle.gap(model, design, y, l2=0.01) <= 1e-7
        assert model.summary(*data).observations == len(y)
    if option == "indicator":
        assert model.feature_names[:2] == ("age", "age=(missing)")
        assert_allclose(model.logits(GAPS), model.logits(design))
    else:
        with pytest.raises(ValueError, match="nan in row 3, column 'age'"):
            model.predict(GAPS)


def test_a_level_only_in_rows_that_do_not_count_is_no_level():
    frame = GAPS.assign(town=np.where(ABSENT, "Aden", GAPS.town))
    assert jl.fit(frame, Y, missing_numbers="drop").feature_names == TERMS
    assert jl.fit(frame.assign(age=AGE), Y, sample_weight=~ABSENT).feature_names == TERMS


def test_a_stream_may_bring_a_level_late():
    order = np.argsort(-TOWN, kind="stable")
    batches = chunked(FRAME.iloc[order], Y[order])
    model = jl.fit(lambda: [(FRAME[:0], Y[:0]), *batches()])
    assert (model.feature_names, model.encoding) == (TERMS, MODEL.encoding)
    assert oracle.gap(model, X, Y) <= 1e-7
    with pytest.raises(ValueError, match=r"In chunk 1 .* lacks .* 'town'"):
        jl.fit(lambda: [(FRAME, Y), (FRAME.rename(columns={"town": "city"}), Y)])


def test_many_levels_are_sparse():
    codes = np.random.default_rng(1).integers(40, size=(2, 70_000))
    frame = pd.DataFrame({"a": pd.Categorical(codes[0]), "x": codes[1] % 3})
    frame["b"] = pd.Categorical(codes[1])
    model = jl.fit(frame[:2_000], np.arange(2_000) % 2, l2=1)
    matrix = model.design_matrix(frame)
    assert issparse(matrix)
    expected = np.c_[np.eye(40)[codes[0], 1:], codes[1] % 3, np.eye(40)[codes[1], 1:]]
    assert_array_equal(matrix.toarray(), expected)
    assert matrix.nnz == np.count_nonzero(expected)
    assert_array_equal(model.logits(frame[:50].astype(float)), model.logits(frame[:50]))


def test_an_unseen_level_counts_as_the_base_and_is_reported():
    with pytest.warns(UserWarning, match=r"levels of 'town' .* 300 rows: 'Rome'"):
        logits = MODEL.logits(FRAME.assign(town="Rome"))
    assert_allclose(logits, MODEL.logits(FRAME.assign(town="Bath")))


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        (np.array(["A", "NA", "a"])[TOWN], ["NA", "a"]),
        (np.array(["01", "1", "x"])[TOWN], ["1", "x"]),
        (pd.Categorical.from_codes(TOWN, [10.0, 2.5, 3.0]), ["2.5", "3"]),
        (pd.cut(TOWN, [-1, 0, 1, 2]), ["(0, 1]", "(1, 2]"]),
    ],
)
def test_levels_keep_their_values(column, levels):
    model = jl.fit(frame := pd.DataFrame({"c": column}), Y)
    assert model.feature_names == tuple(f"c={level}" for level in levels)
    assert_array_equal(model.design_matrix(frame), X[:, 1:3])


def test_merged_spellings_are_reported():
    with pytest.warns(UserWarning, match="read 'a ' as 'a'"):
        model = jl.fit(frame := pd.DataFrame({"c": np.array(["a", "b", "a "])[TOWN]}), Y)
    assert_array_equal(model.design_matrix(frame), X[:, 1:2])


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.date_range("2020-01-01", periods=N), "2020-01-01.*days since"),
        (pd.date_range("2020-01-01", periods=N).date, "2020-01-01.*days since"),
        (np.array(["2020-01-01", "2021-05-06"])[TOWN % 2], "dates.*2020-01-01"),
        ([f"{chr(97 + i % 26)}{chr(97 + i // 26)}" for i in range(N)], "identifier.*'aa'"),
        ([*AGE[1:].round(1).astype(str), "?"], r"numbers as text.*'\?'"),
        ([[1, 2]] * N, r"such as .*\[1, 2\]"),
        ("Oslo", "one value only, 'Oslo'"),
    ],
)
def test_no_column_is_left_out_unasked(convert, column, message):
    with pytest.raises(ValueError, match=f"Column 'odd' of X .*{message}"):
        jl.fit(convert(FRAME.assign(odd=column)), Y)


def test_arrow_chunks_may_have_dictionaries_of_their_own():
    parts = np.split(FRAME.town.to_numpy(object, na_value=None), [2, 100])
    column = pa.chunked_array([pa.array(part, pa.string()).dictionary_encode() for part in parts])
    table = pa.table(FRAME).set_column(1, "town", column)
    assert_array_equal(MODEL.design_matrix(table), X)
    absent = table.set_column(1, "town", pa.nulls(N))
    assert MODEL.design_matrix(absent)[:, 2].all()


def test_text_where_the_fit_had_numbers():
    with pytest.raises(ValueError, match="'old' in row 0, column 'age'"):
        MODEL.predict(FRAME.assign(age="old"))


def test_numbers_and_booleans_need_no_encoding():
    model = jl.fit(pd.DataFrame({7: AGE, "paid": PAID}), Y)
    assert (model.feature_names, model.encoding) == ((7, "paid"), None)


def test_paths_and_folds():
    l2, kept = [0.1, 0.01], ~ABSENT
    path = jl.fit_path(FRAME, Y, l2=l2, validation=(FRAME, Y))
    assert_allclose(path.losses, jl.fit_path(X, Y, l2=l2, validation=(X, Y)).losses)
    fold = np.arange(N) // 100
    splits = [((fold != k)[kept], (fold == k)[kept]) for k in range(3)]
    expected = jl.cross_validate(X[kept], Y[kept], l2=l2, folds=splits).losses
    for folds in {"folds": KFold(3)}, {"folds": 3, "groups": fold}:
        path = jl.cross_validate(GAPS, Y, l2=l2, missing_numbers="drop", **folds)
        assert_allclose(path.losses, expected, rtol=1e-4)
        assert_allclose(path.best.logits(FRAME), path.best.logits(X))


@pytest.mark.parametrize("y", [Y, np.arange(N) % 3], ids=["binary", "multinomial"])
@pytest.mark.parametrize("change", [{"Bath": "Oslo"}, {"Bath": "Aden"}, {"Oslo": "Zug"}])
@pytest.mark.filterwarnings("ignore:Unseen levels")
def test_retraining_starts_from_the_old_predictions(y, change):
    old, new = jl.fit(FRAME, y, l2=0.01), FRAME.replace({"town": change}).iloc[:, ::-1]
    start = jl.fit(new, y, l2=0.01, init=old, tol=0, max_iter=0)
    assert_allclose(start.predict_proba(new), old.predict_proba(new))


@pytest.mark.parametrize(
    ("hits", "trials"),
    [
        (np.minimum(TOWN + SIZE, 2 + np.arange(N) % 3), 2 + np.arange(N) % 3),
        (TOWN, np.full(N, 2)),
        (np.array([6, 13, 18, 28, 52]), np.array([159, 160, 162, 156, 163])),
    ],
)
def test_counts_out_of_their_weights_are_not_classes(hits, trials):
    with pytest.raises(ValueError, match=r"looks like counts.*trials="):
        jl.fit(X[: len(hits)], hits, sample_weight=trials)
    assert jl.fit(X[: len(hits)], hits.astype(str), sample_weight=trials, l2=1).coef.ndim == 2


@pytest.mark.parametrize("weight", [AGE.round(), 2 + SIZE, 1 + SIZE, 1 + TOWN])
def test_weighted_classes_are_not_counts(weight):
    assert len(jl.fit(X[:, :1], TOWN, sample_weight=weight).classes) == 3


@pytest.mark.parametrize("y", [Y, np.arange(N) % 3], ids=["binary", "multinomial"])
@pytest.mark.parametrize("name", ["age", "a rather long name for a column", "体重" * 15])
def test_the_table_fits_80_columns(y, name):
    frame = FRAME.assign(age=AGE * 1e5, twin=PAID).rename(columns={"age": name})
    summary = jl.fit(frame, y, sample_weight=np.full(N, 1e6)).summary(
        frame, y, sample_weight=np.full(N, 1e6)
    )
    text = str(summary)
    assert max(len(line) + line.count("体") * 2 for line in text.splitlines()) <= 80
    for part in (*summary.names, f"{summary.std_err.coef.flat[0]:#.4g}", "97.5%", "AIC"):
        assert part in text

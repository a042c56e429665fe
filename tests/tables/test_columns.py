"""What becomes of each kind of column, and of each kind of label."""

import numpy as np
import pytest

from jaxlogreg.tables import dataset, features, levels, source, target
from jaxlogreg.tables.source import Dialect
from jaxlogreg.tables.spelling import Spelling
from tests.people import HEADER, TERMS, as_text, changed, people

ROWS, X, Y = people()


def one_column(values, labels=None):
    labels = labels or ["no", "yes"] * len(values)
    return as_text(list(zip(values, labels, strict=False)), ["x", "sick"])


def test_missing_text_is_the_last_level(read):
    found = read(one_column(["b", "", "a", "?", "None", "b", "NA", "a"]))
    assert found.terms == ["x=b", "x=None", "x=(missing)"]
    assert found.X.argmax(1).tolist() == [0, 2, 0, 2, 1, 0, 2, 0]


@pytest.mark.parametrize("missing", [".", " . ", "None", "NA"])
def test_missing_is_missing_wherever_it_stands(read, missing):
    codes = [missing, "10", missing, "9", missing] * 6
    assert read(one_column(codes), categorical=["x"]).terms == ["x=10", "x=(missing)"]
    assert read(one_column(codes)).X.ravel().tolist() == [10, 9] * 6
    for labels in (["0", "1"], ["False", "True"]):
        found = read(one_column(range(30), [missing, *labels] * 10))
        assert (found.y.tolist(), found.account.missing) == ([0, 1] * 10, {"sick": 10})


def test_among_words_a_point_is_missing_and_none_is_not(read):
    words = [".", "None", "mild"] * 10
    assert read(one_column(words)).terms == ["x=None", "x=(missing)"]
    assert read(one_column(range(30), words)).classes == ["mild", "None"]


@pytest.mark.usefixtures("small_chunks")
def test_none_is_no_class_when_the_other_labels_come_late(read):
    with pytest.raises(ValueError, match="row 2, column 'sick': 'None' is not a label"):
        read(one_column(range(400), ["None"] * 300 + [0, 1] * 50))


def test_codes_sort_as_numbers_and_keep_every_digit(read):
    big = [str(2**60), str(2**60 + 1)]
    found = read(one_column(["10", "9", "09", "2.0", "2", *big]), categorical=["x"])
    assert found.terms == ["x=9", "x=10", *(f"x={code}" for code in big)]
    assert found.X.sum(0).tolist() == [2, 1, 1, 1]


def test_a_level_seen_only_in_a_dropped_row_has_no_term(read):
    rows = changed(changed(ROWS, "town", "Aachen", [4]), "age", "", [4])
    assert read(as_text(rows)).terms == TERMS


def test_the_base_level_can_be_chosen(read):
    found = read(as_text(ROWS), base=["town=köln"])
    assert found.terms[2:] == ["town=Bath", "town=Oslo, Norway"]
    np.testing.assert_array_equal(found.X[:, 2:], np.c_[1 - X[:, 2:].sum(1), X[:, 3]])


def test_case_can_be_kept(read):
    text = one_column(["a", "A", "b", "a"] * 3)
    assert read(text).account.respelled == {"x": [("A", "a")]}
    assert read(text, dialect=Dialect(spelling=Spelling(keep_case=True))).terms == ["x=a", "x=b"]


def test_many_levels_are_sparse(read):
    rng = np.random.default_rng(0)
    level, number = rng.permutation(900) % 300, rng.integers(3, size=900)
    rows = zip([f"L{k:03}" for k in level], number, level % 2, strict=True)
    found = read(as_text(list(rows), ["a", "b", "sick"]))
    assert found.sparse
    np.testing.assert_array_equal(found.X, np.c_[np.eye(300)[level, 1:], number])


@pytest.mark.parametrize(
    "date", ["{}/3/82", "2021-03-{:02}T10:00:00Z", "{}.03.2021", "March {}, 2021", "{}-Mar-21"]
)
def test_dates_are_left_out(read, date):
    rows = [[*row[:4], date.format(1 + i % 9), row[5]] for i, row in enumerate(ROWS)]
    assert read(as_text(rows)).account.left_out["seen"] == "dates or times"


@pytest.mark.parametrize(
    "values",
    [
        ["may", "jun", "sep"],
        ["9th", "10th", "HS"],
        ["18-24", "25-34", "35+"],
        ["A1", "A2", "B1"],
        ["$", "$$", "$$$"],
    ],
)
def test_these_are_categories(read, values):
    assert len(read(one_column(values * 6)).terms) == 2


def test_codes_of_which_most_are_numbers_identify_rows(read):
    rows = [[*row[:3], f"PC {i}"[3 * (i % 4 > 0) :], *row[4:]] for i, row in enumerate(ROWS)]
    assert read(as_text(rows)).account.left_out["name"] == "nearly all values differ"
    assert len(read(as_text(rows), categorical=["name"]).terms) == len(TERMS) + len(ROWS) - 1


def test_an_empty_column_costs_no_rows(read):
    found = read(as_text(changed(ROWS, "age", "")))
    assert found.account.left_out["age"] == "no values"
    np.testing.assert_array_equal(found.X, X[:, 1:])


@pytest.mark.usefixtures("small_chunks")
def test_columns_whose_values_start_late(read):
    found = read(as_text(changed(ROWS, "age", "", range(70))), memory=0)
    assert found.account.missing == {"age": 70}
    np.testing.assert_array_equal(found.X, X[70:])
    found = read(as_text(changed(ROWS, "town", "", range(70))))
    assert found.terms == [*TERMS, "town=(missing)"]
    np.testing.assert_array_equal(found.X[:, -1], np.arange(len(X)) < 70)


def test_weights_and_offsets(read):
    rows = [[*row, i % 3] for i, row in enumerate(ROWS)]
    found = read(as_text(rows, [*HEADER, "n"]), weight="n", offset="dose")
    kept = np.arange(len(X)) % 3 > 0
    assert found.terms == ["age", *TERMS[2:]]
    np.testing.assert_array_equal(found.weight, (np.arange(len(X)) % 3)[kept])
    np.testing.assert_array_equal(found.offset, X[kept, 1])
    with pytest.raises(ValueError, match=r"row \d+, column 'dose': the weight -"):
        read(as_text(ROWS), weight="dose")


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["+1", "-1", "1.0"], [-1, 1]),
        (["10", "9", "9"], [9, 10]),
        (["Yes", "no", "YES ", "Yes"], ["no", "Yes"]),
        (["<=50K", ">50K"], ["<=50K", ">50K"]),
        (["A+", "A-", "A"], ["A", "A+", "A-"]),
        ([-1, 2**63 + 1, 2**63 + 2], [-1, 2**63 + 1, 2**63 + 2]),
    ],
)
def test_classes(read, labels, classes):
    assert read(one_column(range(60), labels * 30)).classes == classes


def test_a_positive_label(read):
    found = read(one_column(range(60), ["a", "b", "c"] * 20), positive="B")
    assert (found.classes, found.y[:3].tolist()) == (["not b", "b"], [0, 1, 0])
    found = read(as_text(ROWS), positive="no")
    assert found.classes == ["yes", "no"]
    np.testing.assert_array_equal(found.y, 1 - Y)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["0", "1"] * 12 + ["Accident"], "row 26, column 'sick': the label 'Accident'"),
        (["0", "1"] * 12 + ["12"], "row 26, column 'sick': the label '12' stands in 1 row"),
        (["no", "yes"] * 500 + ["yse"] * 3, "row 1002, .* 'yse' stands in 3 rows"),
        (["no", "yes"] * 20 + ["yes."] * 15, r"'yes\.' looks like another spelling of 'yes'"),
        (["no", "yes"] * 20 + ["N", "Y"] * 15, "'N' looks like another spelling of 'no'"),
        (["10%", "90%"] * 10, "fractions are not classes"),
        (list(range(100)), "looks continuous, or like an identifier"),
        (list(range(2_500)) * 3, "2,500 values in 7,500 rows"),
    ],
)
def test_a_stray_label_is_no_class_unless_asked(read, labels, message):
    text = one_column(range(len(labels)), labels)
    with pytest.raises(ValueError, match=message):
        read(text)
    assert len(read(text, any_label=True).classes) == len(set(labels))


def test_targets_that_cannot_be_fitted(read):
    with pytest.raises(ValueError, match="looks continuous, with values"):
        read(as_text(ROWS), target="dose", any_label=True)
    for labels in (["0.1", "0.9"], ["0", "0.5", "1"], ["0,1", "0,9"]):
        with pytest.raises(ValueError, match="fractions are not classes"):
            read(one_column(range(60), labels * 30), any_label=True)
    with pytest.raises(ValueError, match="only one class, 'no'"):
        read(as_text(changed(ROWS, "sick", "no")))
    with pytest.raises(ValueError, match="cannot be an input"):
        read(as_text(ROWS), features=["age,sick"])


@pytest.mark.usefixtures("small_chunks")
def test_limits_are_refused_before_the_file_is_read_to_its_end(read, monkeypatch):
    text = as_text(people(400)[0]) + "a,damaged,row\n"
    for module, name, limit, request, message in [
        (levels, "MAX_LEVELS", 100, {"categorical": ["name"]}, "'name' has over 100 levels"),
        (target, "MAX_LABELS", 100, {"target": "name"}, "over 100 labels"),
        (source, "MAX_COLUMNS", 5, {}, "6 columns, and the limit is 5"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(module, name, limit)
            with pytest.raises(ValueError, match=message):
                read(text, **request)
    monkeypatch.setattr(dataset, "MAX_COEFFICIENTS", 3)
    with pytest.raises(ValueError, match="more coefficients than the limit"):
        read(as_text(ROWS))


@pytest.mark.usefixtures("small_chunks")
def test_an_identifier_is_dropped_before_it_reaches_the_limit(read, monkeypatch):
    monkeypatch.setattr(levels, "MAX_LEVELS", 100)
    monkeypatch.setattr(features, "_EARLY_ROWS", 30)
    np.testing.assert_array_equal(read(as_text(ROWS)).X, X)

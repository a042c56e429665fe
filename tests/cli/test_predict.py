"""`predict` and `evaluate`."""

import io
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import log_loss, roc_auc_score

import jaxlogreg as jl
from jaxlogreg.cli import predict
from tests.people import HEADER, TERMS, as_text, changed, people

ROWS, X, Y = people()
MODEL = jl.fit(X, Y)
CHANCES = expit(X @ MODEL.coef + MODEL.intercept)


def table(result):
    return pd.read_csv(io.StringIO(result.stdout))


def write(rows, header=HEADER):
    Path("new.csv").write_text(as_text(rows, header), "utf-8")


@pytest.fixture
def fitted(run):
    run("fit people.csv --target sick -o model")
    return run


def test_columns_are_matched_by_name(fitted):
    rows = [[row[2].upper(), "extra", row[1], row[0]] for row in ROWS]
    write(rows, ["TOWN", "other", "dose", "age"])
    fitted("predict model new.csv --threshold 0.3 -o out.csv.gz")
    found = pd.read_csv("out.csv.gz")
    assert list(found) == ["prediction", "probability_no", "probability_yes"]
    np.testing.assert_allclose(found.probability_yes, CHANCES, rtol=1e-9)
    assert found.prediction.tolist() == np.where(CHANCES > 0.3, "yes", "no").tolist()
    write([row[1:2] for row in ROWS], ["dose"])
    assert "has no column 'age', 'town'" in fitted("predict model new.csv", code=2).stderr


def test_rows_line_up_and_unseen_levels_are_counted(fitted, monkeypatch):
    monkeypatch.setattr(predict, "CHUNK_CELLS", 4)
    write(changed(changed(ROWS, "age", "?", [2, 3, 8]), "town", "Rome", [0, 5]))
    result = fitted("predict model new.csv --keep name")
    found, seen = table(result), X.copy()
    seen[[0, 5], 2:], seen[[2, 3, 8]] = 0, np.nan
    np.testing.assert_allclose(found.probability_yes, expit(seen @ MODEL.coef + MODEL.intercept))
    assert found.name.tolist() == [row[3] for row in ROWS]
    assert found.prediction.isna().sum() == 3
    assert "No prediction for 3 rows" in result.stderr
    assert "in 2 rows: 'Rome' (2)" in result.stderr


def test_every_unseen_level_is_counted_once(fitted):
    write([[40, 1, f"{name} {i}"] for name in ("Town", "TOWN") for i in range(1_500)], HEADER[:3])
    message = fitted("predict model new.csv").stderr
    assert "in 3,000 rows: 'Town 0' (2)" in message
    assert "and 1,496 more." in message


def test_a_folder_or_one_of_its_files_can_be_predicted(fitted):
    frame = pd.read_csv("people.csv").assign(row=range(120))
    frame.to_parquet("parts", partition_cols=["town"])
    for data in ("parts", str(next(Path("parts").glob("*Oslo*/*")))):
        found = table(fitted("predict model --keep row", data))
        np.testing.assert_allclose(found.probability_yes, CHANCES[found.row])
    assert len(found) == X[:, 3].sum()
    assert "also an input" in fitted("fit parts -t sick -o", data, code=2).stderr


def test_a_blank_line_is_a_row_of_a_single_column(run):
    run("fit people.csv --target sick --features dose -o model")
    Path("new.csv").write_text("dose\n1.5\n\n2.5\n")
    assert table(run("predict model new.csv")).prediction.isna().tolist() == [False, True, False]


def test_text_stays_text_in_a_spreadsheet(run):
    rows = changed(ROWS, "sick", {"no": "-1", "yes": '=HYPERLINK("a","b")'}.get)
    write(changed(rows, "name", "@A1;+B1\x1b[2J", [0]), [*HEADER[:3], "+name", *HEADER[4:]])
    run("fit new.csv --target sick -o model")
    found = table(run("predict model new.csv --keep +name"))
    assert set(found.prediction) == {"-1", '\'=HYPERLINK("a","b")'}
    assert found["'+name"][0] == r"'@A1;+B1\x1b[2J"


def test_a_failure_leaves_the_old_output(fitted):
    write(changed(ROWS, "dose", "x", [100]))
    Path("out.csv").write_text("old")
    fitted("predict model people.csv new.csv -o out.csv", code=2)
    assert Path("out.csv").read_text() == "old"
    assert sorted(os.listdir()) == ["model", "new.csv", "out.csv", "people.csv"]
    for name in ("model", "people.csv"):
        assert "also an input" in fitted(f"predict model people.csv -o {name}", code=2).stderr
    assert "not a jaxlogreg model" in fitted("predict people.csv model", code=2).stderr


def test_evaluate(fitted):
    write(changed(changed(ROWS, "sick", str.title), "sick", "", [0]))
    report = fitted("evaluate model new.csv --json --weight age --plot calibration.png")
    y, chances, weight = Y[1:], CHANCES[1:], X[1:, 0]
    assert report["rows"] == 119
    assert report["log_loss"] == pytest.approx(log_loss(y, chances, sample_weight=weight))
    assert report["roc_auc"] == pytest.approx(roc_auc_score(y, chances, sample_weight=weight))
    assert report["accuracy"] == pytest.approx(np.average((chances > 0.5) == y, weights=weight))
    assert Path("calibration.png").stat().st_size
    assert "true yes" in fitted("evaluate model people.csv").stdout


def test_another_spelling_of_the_labels_is_an_error(fitted):
    write(changed(ROWS, "sick", lambda label: label + "."))
    message = fitted("evaluate model new.csv", code=2).stderr
    assert f"row 2, column 'sick': the label '{ROWS[0][-1]}.'" in message
    assert "'no', 'yes'" in message


@pytest.mark.parametrize(
    "options",
    [
        "-t town --positive Bath --weight age --offset dose",
        "-t town --features age,dose,sick",
        "-t sick --positive no --categorical age --l2 0.1",
    ],
)
def test_a_saved_model_has_the_loss_of_its_fit(run, options):
    fit = run(f"fit people.csv {options} --json -o model")
    assert run("evaluate model people.csv --json")["log_loss"] == pytest.approx(fit["log_loss"])


def test_a_model_holds_new_files_to_its_units(fitted):
    money = changed(ROWS, "age", lambda text: f"${text}")
    write(money)
    np.testing.assert_allclose(table(fitted("predict model new.csv")).probability_yes, CHANCES)
    write(changed(money, "dose", lambda text: f"{float(text):.0%}"))
    assert "is in '%', where" in fitted("predict model new.csv", code=2).stderr
    assert "Read 'dose' as fractions" in fitted("fit new.csv -t sick -o model").stdout
    np.testing.assert_allclose(table(fitted("predict model new.csv")).probability_yes, CHANCES)
    assert "is without a unit, where" in fitted("predict model people.csv", code=2).stderr


def test_huge_labels_keep_every_digit(run):
    labels = {"no": 2**64 + 1, "yes": 2**64 + 2}
    write(changed(ROWS, "sick", labels.get))
    assert run("fit new.csv -t sick -o model --json")["classes"] == [*labels.values()]
    assert run("evaluate model new.csv --json")["log_loss"] == pytest.approx(log_loss(Y, CHANCES))
    assert f"probability_{2**64 + 2}" in run("predict model new.csv").stdout


def test_files_without_a_header_go_by_position(run):
    write([[row[-1], *row[:-1]] for row in ROWS], None)
    run("fit new.csv --target 1 -o model")
    np.testing.assert_allclose(table(run("predict model new.csv")).probability_yes, CHANCES)
    write([row[:-1] for row in ROWS[:1]], None)
    np.testing.assert_allclose(table(run("predict model new.csv")).probability_yes, CHANCES[:1])
    write([row[:3] for row in ROWS], None)
    assert "needs 6, or 5 without" in run("predict model new.csv", code=2).stderr


def test_libsvm_files_may_differ_in_their_highest_index(run):
    dump_svmlight_file(X, Y, "train", zero_based=False)
    run("fit train -o model")
    Path("test").write_text("0 2:1.5\n1 2:1.5 9:4 12:1\n")
    result = run("predict model test")
    expected = expit(1.5 * MODEL.coef[1] + MODEL.intercept)
    np.testing.assert_allclose(table(result).probability_1, [expected] * 2)
    assert "in 1 row: '9' (1), '12' (1)" in result.stderr
    assert "not in LIBSVM format" in run("predict model people.csv", code=2).stderr


def test_models_saved_from_python(run):
    loss = pytest.approx(log_loss(Y, CHANCES))
    frame = pd.DataFrame(X, columns=TERMS).astype({TERMS[2]: bool})
    jl.fit(frame, Y > 0).save("named")
    frame.assign(y=Y > 0).iloc[:, ::-1].to_csv("new.csv")
    assert run("evaluate named new.csv --json")["log_loss"] == loss

    MODEL.save("plain")
    write(np.c_[Y, X].tolist(), None)
    assert run("evaluate plain new.csv --target 1 --json")["log_loss"] == loss
    assert "Set any others aside" in run("predict plain new.csv", code=2).stderr
    np.save("X.npy", X)
    np.save("y.npy", Y)
    np.testing.assert_allclose(table(run("predict plain X.npy")).probability_1, CHANCES)
    assert run("evaluate plain X.npy --target y.npy --json")["log_loss"] == loss
    dump_svmlight_file(X, Y, "sparse")
    assert "--zero-based" in run("evaluate plain sparse", code=2).stderr
    assert run("evaluate plain sparse --zero-based --json")["log_loss"] == loss


def test_the_first_encoding_is_read_for_ever(run):
    """The file is never made anew. Its coefficients were set by hand."""
    model = Path(__file__).with_name("encoding-1.model")
    Path("new.csv").write_text(
        "grade,known,town,dose,n,kind\n"
        "1,0,Bath,0,1,a\n2.0,0.5, KÖLN.,2,1,B\n"
        "10,0,n/a,-1,2,c\n7,0,unknown,1,1,b\n1,0,Bath,-99,1,a\n",
        "utf-8",
    )
    chances = expit(np.array([0, 0.5 + 1 + 2 * 0.5 + 0.25, -2 - 0.5 - 0.75, -2 + 0.5, np.nan]) - 1)
    np.testing.assert_allclose(table(run("predict", str(model), "new.csv")).probability_b, chances)
    expected = log_loss([0, 1, 0, 1], chances[:4], sample_weight=[1, 1, 2, 1])
    assert run("evaluate --json", str(model), "new.csv")["log_loss"] == pytest.approx(expected)


def test_a_newer_or_damaged_encoding_is_refused(fitted):
    model = jl.load("model")
    for change, message in ({"version": 2}, "Upgrade"), ({"columns": []}, "damaged"):
        replace(model, encoding=model.encoding | change).save("other")
        assert message in fitted("predict other people.csv", code=2).stderr

"""Models cross between Python and the command line; missing numbers, counts and retraining."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxlogreg as jl
from jaxlogreg.tables import delimited
from tests.people import HEADER, as_text, changed, people

ROWS, X, Y = people()
FIT = "fit people.csv --target sick"


def write(rows, header=HEADER):
    Path("people.csv").write_text(as_text(rows, header), "utf-8")
    return pd.read_csv("people.csv", header=0 if header else None)


def chances(result):
    return pd.read_csv(io.StringIO(result.stdout)).iloc[:, -1]


@pytest.mark.parametrize("header", [HEADER, None])
def test_a_model_from_a_file_takes_its_frame(run, header):
    rows = changed(changed(ROWS, "age", lambda age: f"${age}"), "dose", "-99", [4])
    frame = write(changed(rows, "sick", lambda label: label == "yes"), header)
    report = run("fit people.csv --target last --missing -99 --json -o model")
    model, y, kept = jl.load("model"), frame.iloc[:, -1], np.arange(120) != 4
    assert_allclose(model.logits(frame[kept]), model.logits(X[kept]))
    assert model.evaluate(frame[kept], y[kept]).log_loss == pytest.approx(report["log_loss"])
    assert_allclose(model.summary(frame, y).std_err.coef, [*report["std_err"]["coef"].values()])


@pytest.mark.parametrize("header", [HEADER, None])
def test_a_model_from_a_frame_takes_its_file(run, header):
    frame = write(changed(changed(ROWS, "dose", "NA", [1, 2, 7]), "town", "", range(9)), header)
    columns, y = frame.iloc[:, :3], frame.iloc[:, -1]
    model = jl.fit(columns, y, l2=0.01, missing_numbers="indicator")
    model.save("model")
    line = "model people.csv" + (header is None) * " --ignore 4-5 --target 6"
    assert_allclose(chances(run(f"predict {line}")), model.predict_proba(frame)[:, 1])
    loss = model.evaluate(frame, y).log_loss
    assert run(f"evaluate {line} --json")["log_loss"] == pytest.approx(loss)


@pytest.mark.parametrize("absent", [[3, 50, 51, 90], range(60)])
@pytest.mark.parametrize("memory", ["", "--memory 0"])
def test_missing_numbers(run, monkeypatch, absent, memory):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1_000)
    monkeypatch.setattr(delimited, "_BLOCK_ROWS", 1)
    write(changed(ROWS, "age", "", absent))
    gap = np.isin(np.arange(120), absent)
    expected = jl.fit(np.c_[np.where(gap, X[~gap, 0].mean(), X[:, 0]), gap, X[:, 1:]], Y, l2=0.01)
    report = run(f"{FIT} --json --l2 0.01 --missing-numbers indicator {memory}")
    assert [*report["coef"]][:2] == ["age", "age=(missing)"]
    assert_allclose([*report["coef"].values()], expected.coef, atol=1e-3)
    message = run(f"{FIT} --missing-numbers error", code=2).stderr
    assert f"row {absent[0] + 2}, column 'age': the number is missing" in message


def test_a_reader_that_ignores_fills_predicts_rightly_or_not_at_all(run):
    write(changed(ROWS, "age", "", range(9)))
    run(f"{FIT} --missing-numbers indicator -o model")
    model, right = jl.load("model"), chances(run("predict model people.csv"))
    replace(model, encoding=model.encoding | {"fills": {}}).save("model")
    assert_allclose(chances(run("predict model people.csv")), [np.nan] * 9 + [*right[9:]])


def test_retraining_when_the_base_level_has_gone(run):
    run(f"{FIT} -o model")
    frame, old = write([row for row in ROWS if row[2] != "Bath"]), jl.load("model")
    run(f"{FIT} --init model -o model --tol 0 --max-iter 0")
    new = jl.load("model")
    assert len(new.coef) == 3
    assert_allclose(new.logits(frame), old.logits(frame))
    assert "also an input" in run(f"{FIT} --init model --checkpoint model", code=2).stderr
    assert "--cv cannot be used with --init" in run(f"{FIT} --init model --cv 2", code=2).stderr


def test_counts_out_of_their_weights_are_not_classes(run):
    write([[i, 2 + i % 3, i % 5 % (3 + i % 3)] for i in range(60)], ["dose", "n", "hits"])
    line = "fit people.csv --target hits --weight n"
    assert "out of 'n'. Give that column to --trials" in run(line, code=2).stderr
    assert run(f"{line} --any-label --json")["classes"] == [0, 1, 2, 3, 4]

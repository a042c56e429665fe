import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm

import jaxlogreg as jl
from tests import oracle
from tests.people import HEADER, TERMS, as_text, changed, people

ROWS, X, Y = people()
FIT = "fit people.csv --target sick"


def flat(part):
    return [part["intercept"], *part["coef"].values()]


def gap(report, **problem):
    params = np.array(list(report["coef"].values())), report["intercept"]
    return oracle.objective(params, X, Y, **problem) / oracle.optimum(X, Y, **problem)[0] - 1


@pytest.mark.parametrize("memory", ["", "--memory 0"])
def test_the_json_is_what_statsmodels_finds(run, memory):
    report, theirs = run(f"{FIT} --json {memory}"), sm.Logit(Y, sm.add_constant(X)).fit(disp=0)
    assert (report["status"], report["rows"], list(report["coef"])) == ("converged", 120, TERMS)
    np.testing.assert_allclose(flat(report), theirs.params, rtol=1e-6)
    np.testing.assert_allclose(flat(report["std_err"]), theirs.bse, rtol=1e-6)
    assert report["log_loss"] == pytest.approx(-theirs.llf / 120)


def test_three_classes_are_given_against_the_first(run):
    report = run("fit people.csv --target town --features age,dose --json")
    theirs = sm.MNLogit(X[:, 2] + 2 * X[:, 3], sm.add_constant(X[:, :2])).fit(disp=0)
    ours = [[report["intercept"][k], *report["coef"][k].values()] for k in report["classes"]]
    np.testing.assert_allclose(ours, np.c_[np.zeros(3), theirs.params].T, rtol=1e-5)


def test_the_report_says_what_was_read(run):
    Path("people.csv").write_text(as_text(changed(ROWS, "age", "NA", [0, 1])), "utf-8")
    result = run(FIT)
    for expected in (
        "Read 120 rows",
        "Left out 2 rows",
        "'age' (2)",
        "'name'",
        "'seen'",
        "std err",
    ):
        assert expected in result.stdout
    assert re.search(r"^town=Köln +-?\d", result.stdout, re.M)
    assert not result.stderr


@pytest.mark.parametrize(
    ("options", "within"),
    [
        ("", 1e-7),
        ("--solver gd", 1e-6),
        ("--solver sgd --batch-size 16", 1e-2),
        ("--solver adam --learning-rate 0.1", 1e-6),
        ("--solver lbfgs", 1e-6),
    ],
)
def test_every_solver_reaches_the_penalised_optimum(run, options, within):
    report = run(f"{FIT} --json --l2 0.01 {options}")
    assert gap(report, l2=0.01) < within
    assert "std_err" not in report


def test_penalties_and_weights_reach_the_library(run):
    weight = 1 + np.arange(120) % 3
    rows = [[*row, w, w / 5] for row, w in zip(ROWS, weight, strict=True)]
    Path("people.csv").write_text(as_text(rows, [*HEADER, "n", "known"]), "utf-8")
    report = run(f"{FIT} --json --weight n --offset known --l1 0.02 --balanced --no-intercept")
    options = {"l1": 0.02, "class_weight": "balanced", "fit_intercept": False}
    model = jl.fit(X, Y, sample_weight=weight, offset=weight / 5, **options)
    np.testing.assert_allclose(flat(report), [0, *model.coef], atol=1e-8)
    assert 0 in report["coef"].values()


@pytest.mark.parametrize(
    ("scale", "option", "kind"),
    [
        (100, "", "frequency"),
        (100, "--weighting sampling --memory 0", "sampling"),
        (0.7, "", "sampling"),
        (0.7, "--weighting frequency", "frequency"),
    ],
)
def test_frequency_and_sampling_weights(run, scale, option, kind):
    weight = scale * (1 + np.arange(120) % 3)
    rows = [[*row, w] for row, w in zip(ROWS, weight, strict=True)]
    Path("people.csv").write_text(as_text(rows, [*HEADER, "n"]), "utf-8")
    model = sm.GLM(Y, sm.add_constant(X), sm.families.Binomial(), var_weights=weight)
    theirs = model.fit(cov_type="HC0" if kind == "sampling" else "nonrobust")
    report = run(f"{FIT} --json --weight n {option}")
    assert (report["weights"], report["aic"] is None) == (kind, kind == "sampling")
    np.testing.assert_allclose(flat(report["std_err"]), theirs.bse, rtol=1e-4)
    text = " ".join(run(f"{FIT} --weight n {option}").stdout.split())
    assert ("use --weighting" in text, "weights=" in text) == (not option, False)


def test_cross_validation_and_its_plot(run):
    report = run(f"{FIT} --json --cv 3 --l2 100,0.01 --plot path.png")
    assert report["l2"] == 0.01
    np.testing.assert_allclose(
        report["cv"]["log_loss"], jl.cross_validate(X, Y, l2=[100, 0.01], folds=3).losses
    )
    assert Path("path.png").read_bytes().startswith(b"\x89PNG")
    assert "held-out loss" in run(f"{FIT} --cv 2 --l1-ratio 1").stdout


def test_a_checkpoint_is_resumed(run):
    line = f"{FIT} --json --solver gd --checkpoint state"
    assert run(f"{line} --max-iter 2 --plot fit.svg", code=3)["status"] == "max_iter"
    assert "<svg" in Path("fit.svg").read_text("utf-8")
    assert gap(run(line)) < 1e-6
    assert "other data or settings" in run(f"{line} --l2 1", code=2).stderr


def test_a_fit_that_does_not_converge_is_saved_and_told(run):
    result = run(f"{FIT} --solver gd --max-iter 1 -o model", code=3)
    assert "Raise --max-iter, or use --solver auto." in result.stderr
    assert "std err" not in result.stdout
    assert jl.load("model").status == "max_iter"


def test_separation_names_the_terms(run):
    sick = np.flatnonzero(Y)
    Path("people.csv").write_text(as_text(changed(ROWS, "town", "Zug", sick[:3])), "utf-8")
    assert "(by column 'town=Zug')" in run(FIT).stderr
    Path("people.csv").write_text(as_text(changed(ROWS, "age", "200", sick)), "utf-8")
    assert "--l2 1e-4" in run(FIT, code=3).stderr


@pytest.mark.parametrize("penalty", ["", "--l2 0.01"])
def test_a_long_table_is_cut_short(run, penalty):
    rng = np.random.default_rng(0)
    np.save("wide.npy", np.c_[rng.normal(size=(1_000, 70)), rng.integers(2, size=1_000)])
    line = f"fit wide.npy --target last {penalty}"
    assert re.search(r"and 31 (more|smaller) terms", run(line).stdout)
    assert len(re.findall(r"^column\d+ ", run(f"{line} --all").stdout, re.M)) == 70


@pytest.mark.parametrize("options", ["", "--l2 1", "--features nothing"])
def test_names_stay_text_in_the_terminal(run, options):
    header = ["[red]age[/]\x1b[2J", "dose'); --", *HEADER[2:]]
    Path("people.csv").write_text(as_text(ROWS, header), "utf-8")
    output = run(f"{FIT} {options}", code=2 * ("nothing" in options)).output
    assert r"[red]age[/]\x1b[2J" in output
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit people.csv", "Name it with --target"),
        ("fit absent.csv -t sick", "'absent.csv': No such file"),
        ("fit . -t sick", "is a folder"),
        (f"{FIT} --base sick=no", "'sick' is not one"),
        (f"{FIT} --weighting sampling", "name their column with --weight"),
        (f"{FIT} --l3 1", "No such option"),
        (f"{FIT} --l2 -1", "--l2 must be a finite number"),
        (f"{FIT} --l2 0,1", "needs --cv"),
        (f"{FIT} --solver chain", "--solver must be"),
        (f"{FIT} --solver gd --l1 1", "use --solver auto"),
        (f"{FIT} --solver gd --cv 3", "--cv cannot be used with --solver"),
        (f"{FIT} --cv 3 --memory 0", "--cv needs the rows in memory"),
        (f"{FIT} --encoding none", "no encoding 'none'"),
        (f"{FIT} -o absent/model", "folder that does not exist"),
        (f"{FIT} -o people.csv", "is also an input"),
        (f"{FIT} -o link", "is also an input"),
        (f"{FIT} --checkpoint ./people.csv", "is also an input"),
        (f"{FIT} -o a.png --plot a.png", "is also the file of --output"),
        ("fit -t sick -o people.csv other", "looks like a file of data"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(run, line, message):
    os.link("people.csv", "link")
    (error,) = run(line, code=2).stderr.splitlines()
    assert message in error
    assert sorted(os.listdir()) == ["link", "people.csv"]
    assert Path("people.csv").read_text("utf-8") == as_text(ROWS)


def test_check(run, monkeypatch):
    assert run("check").stdout.count("PASS") == 4
    right = jl.gradient
    monkeypatch.setattr(jl, "gradient", lambda at, l2, **data: right(at, l2=2 * l2, **data))
    assert "Gradient: FAIL" in run("check people.csv --target sick", code=1).stdout


def test_a_single_penalty_goes_with_each_of_a_list(run):
    tried = run(f"{FIT} --json --cv 2 --l2 0.1 --l1 0.01,0.02")["cv"]
    assert (tried["l2"], tried["l1"]) == ([0.1, 0.1], [0.01, 0.02])


def test_a_plot_without_matplotlib_is_refused_before_the_fit(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = run(f"{FIT} --plot fit.png", code=2)
    assert ("jaxlogreg[plot]" in result.stderr, result.stdout) == (True, "")


def test_version(run):
    assert re.fullmatch(r"jaxlogreg \d+\.\d+\.\d+\n", run("--version").stdout)

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxlogreg as jl

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"dose": rng.normal(size=200), "age": 30 * rng.normal(size=200)}).round(3)
TABLE["n"], TABLE["site"] = rng.integers(1, 9, 200), [f"s{k}" for k in rng.integers(0, 40, 200)]
TABLE["hits"] = rng.binomial(TABLE["n"], expit(TABLE["dose"]))
TABLE["sick"] = rng.binomial(1, expit(TABLE["dose"]))
TABLE["rare"] = 1 * (TABLE["dose"] > 1) * TABLE["sick"]
X, Y = TABLE[["dose", "age"]], TABLE["sick"]


@pytest.fixture
def fit(run):
    TABLE.to_csv("t.csv", index=False)
    return lambda options, **more: run(f"fit t.csv {options}", **more)


def values(part):
    return np.array([*part["coef"].values(), part["intercept"]], float)


def test_trials(fit, run):
    found = fit("-t hits --trials n --ignore site,sick,rare -o m --json")
    model = jl.fit(X, TABLE["hits"], trials=TABLE["n"])
    summary = model.summary(X, TABLE["hits"], trials=TABLE["n"])
    assert_allclose(values(found["std_err"]), np.append(*summary.std_err), rtol=1e-5)
    assert_allclose([found["deviance"], found["aic"]], [summary.deviance, summary.aic])
    assert_allclose(run("evaluate m t.csv --json")["log_loss"], found["log_loss"])
    assert "probability_1" in run("predict m t.csv").stdout
    run("check t.csv -t hits --trials n --features dose")
    assert "--memory" in fit("-t hits --trials n --memory 0", code=2).stderr
    Path("t.csv").write_text("x,n,hits\n1,3,2\n2,3,4\n3,3,1\n")
    assert "row 3, column 'hits': 4 is more" in fit("-t hits --trials n", code=2).stderr


@pytest.mark.parametrize("more", ["", "--memory 0"])
def test_clusters(fit, more):
    TABLE.assign(site=TABLE["site"].mask(TABLE.index < 3)).to_csv("t.csv", index=False)
    found = fit(f"-t sick --cluster site --ignore n,hits,rare --json {more}")
    summary = jl.fit(X[3:], Y[3:]).summary(X[3:], Y[3:], cluster=TABLE["site"][3:])
    assert_allclose(values(found["std_err"]), np.append(*summary.std_err), rtol=1e-5)
    assert (found["clusters"], found["missing"]) == (summary.clusters, {"site": 3})


def test_separation_gets_a_ridge_and_a_table_without_it(fit):
    given, X = "-t sick --features dose,rare", TABLE[["dose", "rare"]]
    with pytest.warns(jl.SeparationWarning):
        model = jl.fit(X, Y)
    found = fit(f"{given} --json")
    assert_allclose(values(found["model"]), np.append(*model.params), rtol=1e-3)
    assert_allclose(values(found), np.append(*model.summary(X, Y).coef), rtol=1e-5)
    assert_allclose(found["log_loss"], model.evaluate(X, Y).log_loss, rtol=1e-4)
    assert found["coef"]["rare"] is None
    assert fit(f"{given} --l2 0 --json")["ridge"] is None
    result = fit(given)
    assert "--firth." in result.stdout
    assert "use --firth, " in result.stderr


def test_firth(fit):
    found, X = fit("-t sick --features dose,rare --firth -o m --json"), TABLE[["dose", "rare"]]
    summary = jl.fit(X, Y, firth=True).summary(X, Y)
    assert_allclose(values(found["upper"]), np.append(*summary.upper), rtol=1e-4)
    assert jl.load("m").firth
    assert "--firth cannot be used with --l2" in fit("-t sick --firth --l2 1", code=2).stderr


def test_standardize(fit):
    found = fit("-t sick --features dose,age --standardize --l2 0.1 --json")
    model = jl.fit(X, Y, l2=0.1, standardize=True)
    assert_allclose(values(found), np.append(*model.params), rtol=1e-5)
    assert_allclose(found["log_loss"], model.evaluate(X, Y).log_loss)
    assert fit("-t sick --features dose,age --standardize --cv 2 --json")["standardize"]

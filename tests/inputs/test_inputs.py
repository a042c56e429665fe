import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxlogreg import Params, cross_validate, fit, load
from tests import oracle

X, Y = oracle.make(300, 3)
PLAIN = fit(X, Y)


def changed(array, where, value, dtype=float):
    array = np.array(array, dtype)
    array[where] = value
    return array


@pytest.mark.parametrize(
    "labels", [(False, True), (-1, 1), (1, 2), (10, 50), ("no", "yes"), (0.0, 1.0)]
)
@pytest.mark.parametrize("container", [np.array, list, pd.Series, pd.Categorical, pd.DataFrame])
def test_any_two_labels(labels, container):
    model = fit(X, container([labels[k] for k in Y]))
    assert_array_equal(model.coef, PLAIN.coef)
    assert model.classes.tolist() == list(labels)
    assert model.predict(X).tolist() == [labels[k] for k in PLAIN.predict(X)]


@pytest.mark.parametrize("n", [300, 30_000])
@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        jnp.asarray,
        pd.DataFrame,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X[::-1].copy()[::-1],
        lambda X: X.astype(">f8"),
        lambda X: X.astype(object),
        lambda X: X.astype(np.int8),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(jnp.bfloat16),
        lambda X: pd.DataFrame(X).astype({0: bool, 1: int}),
        lambda X: pd.DataFrame(X).astype({0: "boolean", 1: "Int64"}),
    ],
)
def test_any_form_of_x(form, n):
    data, y = oracle.make(n, 3)
    data = np.c_[data[:, 0] > 0, np.round(5 * data[:, 1:])]
    data.flags.writeable = False
    model = fit(form(data), y)
    assert oracle.gap(model, data, y) <= 1e-7
    assert_allclose(model.logits(form(data)), data @ model.coef + model.intercept, atol=1e-12)


@pytest.mark.parametrize("solver", ["auto", "gd", "sgd"])
@pytest.mark.parametrize("n", [300, 30_000])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_bad_entry_is_named(solver, n, value):
    data, y = oracle.make(n, 3)
    frame = pd.DataFrame(changed(data, (n - 7, 1), value), columns=["a", "b", "c"])
    with pytest.raises(ValueError, match=f"{value} in row {n - 7}, column 'b'"):
        fit(frame, y, solver=solver)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"X": X[:, 0]}, r"reshape\(-1, 1\)"),
        ({"X": [[1, 2], [3]]}, "differ in length"),
        ({"X": X + 0j}, "real numbers"),
        ({"X": X * 1e200}, "Rescale"),
        ({"X": changed(X, (4, 2), "?", object)}, r"'\?' in row 4, column 2"),
        ({"X": np.ma.masked_equal(X, X[5, 1])}, "row 5, column 1"),
        ({"X": pd.DataFrame(X).assign(town="Oslo")}, "'town'"),
        ({"X": pd.DataFrame(X, columns=list("aba"))}, "several columns named 'a'"),
        ({"X": pd.DataFrame(X), "y": pd.Series(Y)[::-1]}, "X and y have different indexes"),
        ({"y": Y[1:]}, r"300 rows, so y .* not \(299,\)"),
        ({"y": np.ones(300)}, "only one class"),
        ({"y": X[:, 0]}, "continuous"),
        ({"y": changed(Y, 9, np.nan)}, "nan in row 9"),
        ({"y": changed(Y, 9, None, object)}, "None in row 9"),
        ({"y": [*Y[1:].tolist(), "a"]}, "mixes kinds"),
        ({"sample_weight": changed(np.ones(300), 3, -1)}, r"sample_weight holds -1\.0 in row 3"),
        ({"sample_weight": np.zeros(300)}, "zero for every row"),
        ({"sample_weight": Y}, "only one class"),
        ({"offset": changed(Y, 2, np.inf)}, "offset holds inf in row 2"),
        ({"class_weight": {5: 2}}, "class_weight names 5"),
        ({"fit_intercept": "False"}, "True or False"),
        ({"l2": -1}, "l2 must be"),
        ({"tol": np.nan}, "tol must be"),
        ({"max_iter": 2.5}, "max_iter must be"),
        ({"solver": "lbfgs"}, "solver must be"),
        ({"solver": optax.adam}, "solver must be"),
        ({"learning_rate": 0.1}, "takes no learning_rate"),
        ({"solver": "gd", "batch_size": 5}, "batch_size"),
        ({"solver": optax.adam(0.1), "learning_rate": 0.1}, "its own rate"),
        ({"init": Params(np.zeros(2), 0)}, "init's coef"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"X": X, "y": Y} | arguments)


def test_an_arrow_table_is_matched_by_name():
    X, y = oracle.make(200, 3)
    table = pa.table(dict(zip("abc", X.T, strict=True)))
    model = fit(table, y)
    assert model.feature_names == ("a", "b", "c")
    assert_allclose(model.logits(table.select(["c", "b", "a"])), model.logits(X))
    with pytest.raises(ValueError, match="row 1, column 'a'"):
        fit(pa.table({"a": [1, None, 3]}), [0, 1, 0])


def test_bfloat16_labels_survive_saving(tmp_path):
    X, y = oracle.make(200, 3)
    fit(X, y.astype(jnp.bfloat16)).save(tmp_path / "model")
    assert load(tmp_path / "model").classes.tolist() == [0, 1]


def test_a_missing_date_is_no_class():
    with pytest.raises(ValueError, match="y holds NaT in row 2"):
        fit([[0], [1], [2]], np.array(["2020-01-01", "2021-01-01", "NaT"], "M8[D]"))


def test_groups_must_have_the_index_of_x():
    X, y = oracle.make(60, 2)
    with pytest.raises(ValueError, match="X and groups have different indexes"):
        cross_validate(pd.DataFrame(X), y, groups=pd.Series(np.arange(60) % 10)[::-1])

import io
import json
import pickle
import zipfile
from dataclasses import fields, replace
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.make(200, 3)
MODEL = jl.fit(pd.DataFrame(X, columns=["a", "b", "c"]), Y)


def again(model, tmp_path):
    model.save(tmp_path / "model")
    return jl.load(tmp_path / "model")


def rewritten(tmp_path, header=(), **arrays):
    MODEL.save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as old:
        members = {name: old.read(name) for name in old.namelist()}
    members["model.json"] = json.dumps(json.loads(members["model.json"]) | dict(header))
    for name, array in arrays.items():
        np.save(buffer := io.BytesIO(), array)
        members[f"{name}.npy"] = buffer.getvalue()
    with zipfile.ZipFile(tmp_path / "model", "w") as new:
        for name, content in members.items():
            new.writestr(name, content)
    return tmp_path / "model"


def assert_same(loaded, model):
    for field in fields(model):
        new, old = getattr(loaded, field.name), getattr(model, field.name)
        assert isinstance(new, np.ndarray) == isinstance(old, np.ndarray)
        np.testing.assert_equal(new, old, err_msg=field.name)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
def test_every_field_and_every_bit_is_kept(classes, storage, tmp_path):
    X, y = oracle.make(300, 20, classes=classes)
    offset = np.linspace(0, 1, 300 * (1 if classes == 2 else classes)).reshape(300, -1)
    model = jl.fit(
        storage(X), y, l2=0.01, l1=1e-3, offset=offset, sample_weight=1 + y, class_weight={0: 2}
    )
    model = replace(model, gap=np.inf, encoding={"levels": {"é\n": [1, None, "b"]}})
    loaded = again(model, tmp_path)
    assert_same(loaded, model)
    assert_array_equal(*(m.predict_proba(storage(X), offset=offset) for m in (loaded, model)))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([10, 50], np.uint8),
        np.array(["no", "sí"]),
        np.array(["no", "yes"], np.dtypes.StringDType()),
        np.array([b"a", b"b"]),
        np.array(["2020-01", "2021-01"], "datetime64[M]"),
        np.array(["1", "2"], object),
        np.array([2**70, 2**70 + 1], object),
        np.array([date(2020, 1, 1), date(2021, 1, 1)]),
        np.array([Decimal("1.0"), Decimal("2.0")]),
    ],
    ids=lambda labels: repr(labels[0]),
)
def test_labels_keep_their_type(labels, tmp_path):
    model = jl.fit(X, labels[Y])
    before, after = (m.predict(X).tolist() for m in (model, again(model, tmp_path)))
    assert after == before
    assert type(after[0]) is type(before[0])


@pytest.mark.parametrize(
    "names",
    [["a", "1", 1], [("a", 1), ("a", 2), ("b", 1)], [b"a", np.inf, datetime(2020, 1, 1, 12)]],
)
def test_columns_are_matched_by_name_after_loading(names, tmp_path):
    frame = pd.DataFrame(X, columns=names)
    loaded = again(jl.fit(frame, Y), tmp_path)
    assert loaded.feature_names == tuple(names)
    assert_allclose(loaded.logits(frame[names[::-1]]), MODEL.logits(X))


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(tmp_path):
    MODEL.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"Interval.*astype\(str\)"):
        jl.fit(X, pd.cut(Y, 2)).save(tmp_path / "model")
    with pytest.raises(ValueError, match="encoding is not plain JSON"):
        replace(MODEL, encoding={"a": {1}}).save(tmp_path / "model")
    assert_same(jl.load(tmp_path / "model"), MODEL)


def test_a_cut_or_damaged_file_never_gives_another_model(tmp_path):
    path, model = tmp_path / "model", jl.fit(X, Y, class_weight="balanced")
    model.save(path)
    whole = path.read_bytes()
    for length in range(1, len(whole), 97):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut short or damaged"):
            jl.load(path)
    for place in range(0, len(whole), 7):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            loaded = jl.load(path)
        except ValueError:
            continue
        assert_same(loaded, model)  # the byte was one that ZIP does not use


def test_foreign_and_newer_files_are_refused(tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(MODEL))
    np.savez(tmp_path / "other.npz", coef=MODEL.coef)
    for name in ("pickle", "other.npz"):
        with pytest.raises(ValueError, match=f"{name}.* not a jaxlogreg model"):
            jl.load(tmp_path / name)
    with pytest.raises(ValueError, match="newer release, in format 2"):
        jl.load(rewritten(tmp_path, {"version": 2}))
    with pytest.raises(ValueError, match="do not match"):
        jl.load(rewritten(tmp_path, coef=np.zeros(4)))
    with pytest.raises(ValueError, match="Object arrays cannot be loaded"):
        jl.load(rewritten(tmp_path, classes=np.array([0, 1], object)))


def test_additions_to_the_format_are_ignored(tmp_path):
    assert_same(jl.load(rewritten(tmp_path, {"later": 1}, later=np.zeros(3))), MODEL)


def test_the_first_format_still_opens():
    """The file must never be written again. Its rows were 1:1:1 at dose 0, and 1:2:4 at dose 1."""
    model = jl.load(Path(__file__).with_name("format-1.model"))
    rows = pd.DataFrame({"site": [0.0, 0.0], "dose": [0, 1]})
    assert_allclose(model.predict_proba(rows), [[1 / 3] * 3, [1 / 7, 2 / 7, 4 / 7]])
    assert model.classes.tolist() == ["high", "low", "none"]
    assert model.feature_names == ("dose", "site")
    assert (model.status, model.has_weights, model.l2) == ("converged", True, 0)
    assert_allclose(model.class_totals, [4, 6, 10])
    assert model.encoding == {"note": ["kept", 1, None]}

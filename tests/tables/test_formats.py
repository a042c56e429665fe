"""Parquet, .npy and LIBSVM."""

import gzip

import numpy as np
import pandas as pd
import pytest

from tests.people import HEADER, TERMS, as_text, people

ROWS, X, Y = people()
pytestmark = pytest.mark.usefixtures("small_chunks")


def test_parquet_of_every_type(read, tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER).astype({"age": "Int64", "town": "category"})
    frame = frame.assign(seen=pd.to_datetime(frame.seen), sick=Y > 0, tags=[[1]] * len(X))
    frame.loc[3, "age"] = None
    frame.set_axis(np.arange(len(X)) ** 2).to_parquet(path := tmp_path / "data")
    found = read(path, as_text([[*ROWS[3][:5], "True"]]), ignore=["tags"])
    assert found.terms == TERMS
    assert found.account.left_out.keys() == {"name", "seen", "column8"}
    np.testing.assert_array_equal(found.X, np.r_[np.delete(X, 3, axis=0), X[[3]]])
    assert read(path).account.left_out["tags"] == "not text or numbers"
    with pytest.raises(ValueError, match=r"data.csv' cannot be read"):
        read(path.read_bytes()[:-50])


def test_npy_with_its_labels_inside_or_beside(read, tmp_path):
    np.save(whole := tmp_path / "whole.npy", np.c_[Y, X])
    np.testing.assert_array_equal(read(whole, target="1").X, X)

    holed = X.astype(np.float32)
    holed[5, 1] = np.nan
    np.save(matrix := tmp_path / "X.npy", holed)
    np.save(labels := tmp_path / "y.npy", np.array(["no", "yes"])[Y])
    found = read(matrix, target=str(labels))
    assert (found.X.dtype, found.classes) == (np.float32, ["no", "yes"])
    np.testing.assert_array_equal(found.X, np.delete(holed, 5, axis=0))
    np.testing.assert_array_equal(found.y, np.delete(Y, 5))

    np.save(labels, Y[1:])
    with pytest.raises(ValueError, match="as many labels"):
        read(matrix, target=str(labels))
    np.save(labels, Y.astype(object))
    with pytest.raises(ValueError, match=r"y.npy' cannot be read"):
        read(matrix, target=str(labels))


def libsvm(first=1):
    return "".join(
        f"{2 * label - 1:+} " + " ".join(f"{j + first}:{x}" for j, x in enumerate(row) if x) + "\n"
        for row, label in zip(X, Y, strict=True)
    )


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm(read, first):
    text = "\ufeff# comment\n\n" + libsvm(first).replace("\n", " # x\r\n", 3)
    found = read(gzip.compress(text.encode()), name="data.gz", memory=500)
    assert found.terms == [str(j + first) for j in range(4)]
    assert (found.sparse, found.on_disk, found.classes) == (True, True, [-1, 1])
    np.testing.assert_array_equal(found.X, X)


def test_a_huge_index_costs_one_term(read):
    found = read(libsvm() + "1 2000000000:7\n-1 2:nan\n")
    assert found.terms == ["1", "2", "3", "4", "2000000000"]
    assert (found.X[-1].tolist(), found.account.missing) == ([0, 0, 0, 0, 7], {"2": 1})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 1000000000000:1", "an index is over the limit"),
        ("1 3:1 2:1", "sorted and unique"),
        ("1 3:x", "could not convert"),
        ("1 3:inf", "infinite"),
        ("7 3:1", "the label '7.0' stands in 1 row"),
    ],
)
def test_libsvm_errors_name_the_row(read, line, message):
    with pytest.raises(ValueError, match=f"row 122\\b.*{message}"):
        read(f"\n{libsvm()}{line}\n{libsvm()}")

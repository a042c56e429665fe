"""Parquet, Feather, .npy, LIBSVM, and the formats that are not read."""

import gzip
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest

from jaxlogreg.tables.source import Dialect
from jaxlogreg.tables.spelling import MISSING, Spelling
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
        ("1 2147483647:1", "an index is over the limit"),
        ("1 3:1 2:1", "sorted and unique"),
        ("1 3:x", "could not convert"),
        ("1 3:inf", "infinite"),
        ("7 3:1", "the label '7.0' stands in 1 row"),
    ],
)
def test_libsvm_errors_name_the_row(read, line, message):
    with pytest.raises(ValueError, match=f"row 122\\b.*{message}"):
        read(f"\n{libsvm()}{line}\n{libsvm()}")


def test_libsvm_labels_keep_every_digit_and_codes_are_missing(read):
    text = "".join(f"{2**60 + i % 2} 1:{i}\n\n" for i in range(20)) + f"{2**60} 1:-999\n"
    found = read(text, dialect=Dialect(spelling=Spelling((*MISSING, "-999"))))
    assert (found.classes, found.y.tolist()) == ([2**60, 2**60 + 1], [0, 1] * 10)


FRAME = pd.DataFrame(ROWS, columns=HEADER).astype({"age": int, "dose": float}).drop(columns="name")
WRITERS = {
    "parquet": pd.DataFrame.to_parquet,
    "feather": lambda frame, path: pa.feather.write_feather(frame, path, chunksize=50),
    "arrow stream": lambda frame, path: write_stream(pa.Table.from_pandas(frame), path),
}


def write_stream(table, path):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)


@pytest.mark.parametrize("kind", WRITERS)
def test_pandas_metadata_is_honoured(read, tmp_path, kind):
    frame = FRAME.assign(town=pd.Categorical((X[:, 2:] @ [2, 10]).astype(int)))
    WRITERS[kind](frame.set_axis(pd.Index(np.arange(120) ** 2, name="id")), path := tmp_path / "a")
    found = read(path)
    assert found.terms == ["age", "dose", "town=2", "town=10"]
    assert found.account.left_out["id"] == "pandas' index"
    np.testing.assert_array_equal(found.X, X)
    assert read(path, features=["id"]).terms == ["id"]
    with pytest.raises(ValueError, match="cannot be read"):
        read(path.read_bytes()[:-500])


@pytest.mark.parametrize("by", [["town"], ["sick", "town"], ["age"]])
def test_a_partitioned_folder_is_the_table_that_was_written(read, tmp_path, by):
    folder = tmp_path / "seed=7" / "parts"
    FRAME.to_parquet(folder, partition_cols=by)
    files = sorted(folder.rglob("*.parquet"), reverse=True)
    for name in ("_SUCCESS", ".part.crc", "README.md"):
        (folder / name).write_text("no data")
    for found in (read(*files), whole := read(folder)):
        assert sorted(found.terms) == TERMS
        table = np.c_[found.X[:, [found.terms.index(term) for term in TERMS]], found.y]
        assert sorted(table.tolist()) == sorted(np.c_[X, Y].tolist())
    assert whole.account.files_skipped == [folder / "README.md"]
    assert whole.account.left_out["seed"] == "one value only"


def test_the_last_column_is_no_partition_and_no_index(read, tmp_path):
    frame = FRAME[["dose", "sick"]].assign(fold=np.arange(len(Y)) // 60).set_axis(Y * 7.0)
    frame.to_parquet(tmp_path, partition_cols=["fold"])
    found = read(*sorted(tmp_path.rglob("*.parquet")), target="last")
    assert (found.terms, found.classes) == (["dose", "fold"], ["no", "yes"])


def test_partitions_of_codes_and_of_missing_values(read, tmp_path):
    frame = FRAME[["dose", "sick"]].assign(
        code=pd.Categorical([1, 2, 10] * 40), size=["10", "L", "M/L", None] * 30
    )
    frame.to_parquet(tmp_path, partition_cols=["code", "size"])
    terms = ["dose", "code=2", "code=10", "size=L", "size=M/L", "size=(missing)"]
    assert read(tmp_path).terms == terms


def test_no_part_of_a_folder_is_lost_or_doubled(read, tmp_path):
    FRAME.to_parquet(tmp_path / "part-0.parquet")
    (tmp_path / "part-1.parquet").touch()
    with pytest.raises(ValueError, match=r"part-1\.parquet' is empty"):
        read(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="Delta Lake"):
        read(tmp_path)


def stata(version):
    FRAME[["age", "sick"]].to_stata(file := io.BytesIO(), version=version)
    return file.getvalue()


ARFF = "% Müller's data\r\n\r\n@RELATION r\n@attribute x real\n@data\n1,no\n2,yes\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (stata(114), "Stata"),
        (stata(118), "Stata"),
        (ARFF.encode("cp1252"), "ARFF"),
        (b"\xd0\xcf\x11\xe0" + bytes(40), "Excel"),
        (b'{"x": 1, "sick": "no"}\n' * 9, "JSON"),
        (b"1 |f x:1 k:2\n-1 |f x:0.5\n" * 9, "Vowpal Wabbit"),
        (b"1 | x:1\n0 | x:2\n" * 9, "Vowpal Wabbit"),
        (b"1 2.0 'id|title a b |body c\n-1 | d e\n" * 9, "Vowpal Wabbit"),
        (b"1:2 1:0.5\n0:1 2:3\n" * 9, "row 1: the label is absent, or has a weight"),
        (b"1,2 1:0.5\n0,2 2:3\n" * 9, "only one label"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_refused_by_name(read, content, message):
    for file, name in (content, "data"), (gzip.compress(content), "data.gz"):
        with pytest.raises(ValueError, match=message):
            read(file, name=name, target="1")


@pytest.mark.parametrize(
    "text",
    [
        "PAR1,ORCID,y\n" + "1,2,0\n3,1,1\n" * 5,
        "1 | New York | 0\n2 | San Jose | 1\n" * 5,
        "1|2020-01-01 10:30|0\n2|2020-01-02 11:30|1\n" * 5,
    ],
)
def test_a_table_is_not_taken_for_another_format(read, text):
    assert read(text, target="3").y.tolist() == [0, 1] * 5

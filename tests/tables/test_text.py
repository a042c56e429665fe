"""Files as people save them give the clean file's matrix, or an error that names the cause."""

import gzip
import re
import unicodedata

import numpy as np
import pytest

from jaxlogreg.tables.source import Dialect
from jaxlogreg.tables.spelling import MISSING, Spelling
from tests.people import HEADER, TERMS, as_text, changed, people

ROWS, X, Y = people()
CLEAN = as_text(ROWS)
LINES = CLEAN.splitlines(keepends=True)
COMMAS = changed(ROWS, "dose", lambda text: text.replace(".", ","))


def with_line(at, line):
    return "".join([*LINES[:at], line, *LINES[at:]])


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 40),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n" + with_line(50, "\n  \n,,,,,\n,,\n") + "\n\n,,,,,\n",
    "title": "FirstPass of 2020\n\n" + CLEAN,
    "padded title": "FirstPass,,,,,\nExported,2020-01-01,,,,\n,,,,,\n" + CLEAN,
    "title over two lines": '"FirstPass\nof 2020"\n' + CLEAN,
    "groups above the header": "Body,,Place,,,\n" + CLEAN,
    "Excel's sep line": "sep=;\n" + as_text(ROWS, delimiter=";"),
    "tabs": as_text(ROWS, delimiter="\t"),
    "bars": as_text(ROWS, delimiter="|"),
    "spaces": as_text(ROWS, delimiter=" "),
    "tabs and spaces": as_text(ROWS, delimiter=" ").replace(" 2020", "\t2020"),
    "spaces in the header only": " ".join(HEADER)
    + "\n"
    + as_text(ROWS, None, delimiter="\t", quoting=1),
    "a tab or two": as_text(ROWS, delimiter="\t", quoting=1).replace('\t"no', '\t\t"no'),
    "money": as_text(changed(ROWS, "age", lambda text: f"${text}.00")),
    "percentages": as_text(changed(ROWS, "dose", lambda text: f"{float(text):.1%}")),
    "semicolons and decimal commas": as_text(COMMAS, delimiter=";"),
    "quoted decimal commas": as_text(COMMAS),
    "all quoted": as_text(ROWS, quoting=1),
    "spaces after commas": as_text(ROWS, delimiter="\t", quoting=1).replace("\t", ", "),
    "spaces around values": as_text([[f" {cell}\xa0" for cell in row] for row in ROWS]),
    "spaces around names": as_text(ROWS, [f" {name} " for name in HEADER]),
    "delimiter after rows": LINES[0] + "".join(line[:-1] + ",\n" for line in LINES[1:]),
    "delimiter after all": CLEAN.replace("\n", ",\n"),
    "pandas's index": as_text([[i, *row] for i, row in enumerate(ROWS)], ["", *HEADER]),
    "R's row names": as_text([[i, *row] for i, row in enumerate(ROWS)]),
    "case": as_text(changed(changed(ROWS, "sick", str.upper, range(9)), "town", str.lower, [3])),
    "a full stop": as_text(changed(ROWS, "town", lambda text: text + ".", [0, 5])),
    "separate accents": unicodedata.normalize("NFD", CLEAN[:900]) + CLEAN[900:],
    "exponents": as_text(changed(ROWS, "age", lambda text: f"{int(text):E}")),
    "typeset minus": as_text(changed(ROWS, "dose", lambda text: text.replace("-", "\u2212"))),
    "line break in a value": as_text(changed(ROWS, "name", "Two\nlines", [7])),
}


@pytest.mark.parametrize("name", SAME)
def test_same_as_the_clean_file(read, name):
    found = read(SAME[name])
    assert (found.terms, found.classes) == (TERMS, ["no", "yes"])
    np.testing.assert_array_equal(found.X, X)
    np.testing.assert_array_equal(found.y, Y)
    assert found.account.rows_read == len(ROWS)
    assert found.account.left_out["name"] == "nearly all values differ"
    assert found.account.left_out["seen"] == "dates or times"


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("name", ["blank lines", "title", "spaces after commas", "case"])
def test_chunks_and_the_spool_change_nothing(read, name):
    found = read(SAME[name], memory=300)
    assert found.on_disk
    np.testing.assert_array_equal(found.X, X)


REFUSED = {
    "row 9, column 'age': 'about 40'": as_text(changed(ROWS, "age", "about 40", [7])),
    "row 12, column 'age': '#DIV/0!'": "Title\n\n"
    + as_text(changed(ROWS, "age", "#DIV/0!", [7])).replace("\n", "\n\n", 1),
    "row 3, column 'dose': 'inf' is not a finite": as_text(changed(ROWS, "dose", "inf", [1])),
    "row 2, column 'age': 'years'": with_line(1, "years,mg,,,,\n"),
    "row 2, column 'age': 'unknown'": as_text(changed(ROWS, "age", "unknown", range(80))),
    "row 2, column 'age': 'Q0 lost'": as_text(
        [[f"Q{i} lost" if i < 20 else row[0], *row[1:]] for i, row in enumerate(ROWS)]
    ),
    "row 9, column 'age': '€40' is in '€', where .* in '\\$'": as_text(
        changed(changed(ROWS, "age", lambda text: f"${text}"), "age", "€40", [7])
    ),
    "row 2, column 'age': '40' is without a unit": as_text(
        changed(changed(ROWS, "age", lambda text: f"{text}%"), "age", "40", [0])
    ),
    "row 2, column 'age': '40%' is in '%'": as_text(changed(ROWS, "age", "40%", [0])),
    "row 2, column 'dose': '1.234 €' could be": as_text(changed(ROWS, "dose", "1.234 €")),
    "row 2, column 'dose': 'R. 1.234' could be": as_text(changed(ROWS, "dose", "R$ 1.234")),
    r"row 2, column 'age': '\d+ kg'": as_text(changed(ROWS, "age", lambda text: f"{text} kg")),
    "row 5, column 'dose': '1,5' does not suit": as_text(changed(ROWS, "dose", "1,5", [3])),
    "row 2, column 'dose': '1,234' could be": as_text(changed(ROWS, "dose", "1,234")),
    "row 2, column 'dose': '1.234' could be": as_text(
        changed(ROWS, "dose", "1.234"), delimiter=";"
    ),
    "row 2, column 'age': '7.000' could be": as_text(
        changed(changed(ROWS, "age", "7.000"), "dose", "8.9%"), delimiter=";"
    ),
    "row 31 has 2 cells where the others have 6": with_line(30, "40,1.5\n"),
    "row 31 has 7 cells": with_line(30, "40,1,5,Bath,Ann,2020-01-01,no\n"),
    "row 31 opens a quote": with_line(30, '40,1.5,Bath,Ann,2020-01-01,"no\n'),
    "row 120 opens a quote": with_line(119, '40,1.5,Bath,Ann,2020-01-01,"no\n').replace(
        '"Oslo, Norway"', "Oslo"
    ),
    "has 6 names, but the rows below have 7": as_text(COMMAS)
    .replace(", Norway", "")
    .replace('"', ""),
    "has 2 names, but the rows below have 3": "x\tsick\n0.5\t1\t0\n1.5\t0\t1\n",
    "has 3 names, but the rows below have 4": "id,x,sick\n"
    + "".join(f"{i},7,5,no\n" for i in range(30)),
    "has 4 names, but the rows below have 5": "name,x,pay,sick\n"
    + "".join(f"N{i},0.5,${45_000 + 50 * i:,},{i % 2}\n" for i in range(30)),
    "several columns named 'age', at positions 1, 2": CLEAN.replace("dose", "age", 1),
    "has no column 'sick'. Did you mean 'sickly'": CLEAN.replace("sick", "sickly"),
    "is not utf-8 text": CLEAN.encode("cp1252"),
    "--encoding utf-16": CLEAN.encode("utf-16"),
    "Excel workbook": b"PK\x03\x04" + bytes(40),
    "is empty": "",
    "holds no values": "\n \n",
    "no rows of data": LINES[0],
}


@pytest.mark.parametrize("message", REFUSED)
def test_the_error_names_the_file_and_the_cause(read, message):
    with pytest.raises(ValueError, match=message) as caught:
        read(REFUSED[message])
    assert "data.csv" in str(caught.value)


@pytest.mark.usefixtures("small_chunks")
def test_faults_far_down_are_found(read):
    rows = people(500)[0]
    with pytest.raises(ValueError, match="row 452, column 'dose': 'x'"):
        read(as_text(changed(rows, "dose", "x", [450])))
    with pytest.raises(ValueError, match="row 2, column 'dose': 'low'"):
        read(as_text(changed(changed(rows, "dose", "low", range(40)), "dose", "high", [1])))
    with pytest.raises(ValueError, match="is not utf-8"):
        read(as_text(rows * 4).encode() + b"40,1.5,K\xf6ln,Ann,2020-01-01,no\n")


@pytest.mark.parametrize(
    ("cells", "delimiter", "decimal", "values"),
    [
        (["1,234.5", "1,234", "7"], ",", None, [1234.5, 1234, 7]),
        (["1.234,5", "1.234", "7"], ";", None, [1234.5, 1234, 7]),
        (["1 234,5", "1,234", "7"], ";", None, [1234.5, 1.234, 7]),
        (["1.234", "2.345", "7"], ",", None, [1.234, 2.345, 7]),
        (["1.234", "2.345", "7"], ";", ",", [1234, 2345, 7]),
        (["1,234", "2,345", "7"], ";", ",", [1.234, 2.345, 7]),
        (["1,5", "2.5", "7"], ";", None, [1.5, 2.5, 7]),
        (["$12,345", "-$5", "$-1,000"], ",", None, [12345, -5, -1000]),
        (["€1,234", "€995", "€0"], ",", None, [1234, 995, 0]),
        (["($1,234.50)", " $ (2.25)", " $ -   "], ",", None, [-1234.5, -2.25, 0]),
        (["1.234,50\xa0€", "-2.000 €", "7 €"], ";", None, [1234.5, -2000, 7]),
        (["CHF 1'234.50", "CHF 2", "7"], ",", None, [1234.5, 2, 7]),
        (["8,9 %", "-100%", "0"], ";", None, [0.089, -1, 0]),
    ],
)
def test_decimal_marks_and_thousands(read, cells, delimiter, decimal, values):
    text = as_text(list(zip(cells, "aba", strict=True)), ["x", "sick"], delimiter=delimiter)
    assert read(text, dialect=Dialect(decimal=decimal)).X.ravel().tolist() == values


def test_missing_numbers_and_labels_leave_the_row_out(read):
    rows = changed(changed(ROWS, "sick", "NA", [0]), "dose", "", [1, 20])
    spellings = ["", "NA", "n/a", "?", " NaN", "null", ".", "None", "-999.0"]
    for i, text in enumerate(spellings, 1):
        rows = changed(rows, "age", text, [i])
    found = read(as_text(rows), dialect=Dialect(spelling=Spelling((*MISSING, "-999"))))
    np.testing.assert_array_equal(found.X, np.delete(X, [*range(10), 20], axis=0))
    assert found.account.missing == {"sick": 1, "age": 9, "dose": 2}


def test_columns_go_by_position_without_a_header(read):
    found = read(as_text(ROWS, header=None), target="-1", features=["1-2", "3"])
    assert found.terms[1:3] == ["column2", "column3=Köln"]
    np.testing.assert_array_equal(found.X, X)
    with pytest.raises(ValueError, match="positions run from 1 to 6"):
        read(as_text(ROWS, header=None), target="0")
    with pytest.raises(ValueError, match="row 1 has 3 cells"):  # not skipped as a title
        read("40,1.5,Bath\n" + as_text(ROWS, header=None), target="6")


@pytest.mark.parametrize("header", [["colour", "size", "eaten"], None])
def test_the_header_of_a_file_of_words(read, header):
    rows = [[["red", "green"][i % 2], "sml"[i % 3], "ny"[i % 5 < 2]] for i in range(30)]
    assert len(read(as_text(rows, header), target="3").y) == 30


@pytest.mark.parametrize("rows", [3, 15, 400])
@pytest.mark.parametrize("delimiter", " \t,")
@pytest.mark.parametrize("quote", ['"', ""])
def test_write_table_at_any_length(read, rows, delimiter, quote):
    town = ['Oslo, 5\\" N' if quote and delimiter == " " else "Oslo", "Bath"]
    lines = [['"x"', '"town"', '"sick"']]
    lines += [[f'"{i + 1}"', str(i / 4), f'"{town[i % 3 > 1]}"', str(i % 2)] for i in range(rows)]
    text = "".join(delimiter.join(line) + "\n" for line in lines)
    found = read(text if quote else text.replace('"', ""))
    np.testing.assert_array_equal(found.X, [[i / 4, i % 3 < 2] for i in range(rows)])


def test_spaces_separate_cells_among_tabs_only_where_they_must(read):
    assert read("x k\tsick\n1.5 2\t0\n2.5 3\t1\n").X.tolist() == [[1.5, 2], [2.5, 3]]
    assert read("x\tk sick\n1\t2 no\n2\t3 yes\n").terms == ["x", "k"]
    assert len(read("x\tsick\n" + "1\t0\t\n2\t1\t\n" * 200 + "\t1\t\n").y) == 400
    assert read("x k sick\n\t1 2 no\n\t2 3 yes\n").terms == ["x", "k"]
    assert read("unit price\tsick\n1 500\t0\n2 500\t1\n").X.tolist() == [[1500], [2500]]
    assert read("my room\tsick\n" + "Room 1\t0\nRoom 2\t1\n" * 2).terms == ["my room=Room 2"]
    with pytest.raises(ValueError, match=r"row 402 .* --delimiter space"):
        read("x\tsick\n" + "1\t0\n2\t1\n" * 200 + "3 1\n")


def test_a_header_of_numbers(read):
    rows = np.c_[X, Y].tolist()
    for header, target in ([0, 1, 2, 3, 4], "4"), ([2019, 2020, 2021, 2022, "y"], "y"):
        np.testing.assert_array_equal(read(as_text(rows, header), target=target).X, X)


def test_other_encodings_and_gzip(read):
    for encoding in ("cp1252", "utf-16"):
        assert read(CLEAN.encode(encoding), dialect=Dialect(encoding=encoding)).terms == TERMS
    packed = gzip.compress(CLEAN.encode())
    np.testing.assert_array_equal(read(packed, name="a [1]*'.CSV.GZ").X, X)
    with pytest.raises(ValueError, match=re.escape("cut.csv.gz")):
        read(packed[:-200], name="cut.csv.gz")


def test_several_files_are_matched_by_name(read):
    second = as_text([row[::-1] for row in COMMAS[50:90]], HEADER[::-1], delimiter=";")
    found = read(as_text(ROWS[:50]), second, LINES[0], as_text(ROWS[90:], header=None))
    np.testing.assert_array_equal(found.X, X)
    with pytest.raises(ValueError, match=r"1data\.csv' has no column 'dose'"):
        read(CLEAN, CLEAN.replace("dose", "amount"))

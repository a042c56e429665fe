"""What format a file is in, by its content. One that is not read is refused by its name."""

import re
from pathlib import Path

from jaxlogreg.tables.delimited import head_of, open_bytes
from jaxlogreg.tables.source import Dialect, quoted_path, unreadable

_START_BYTES, _LINES = 2**16, 50
_BINARY = re.compile(rb"[\0-\x08]")  # without one, a signature is only a column's name: PAR1

# Patterns for the start of a file.
_READ = {
    "parquet": rb"PAR1",
    "feather": rb"ARROW1",
    "arrow stream": rb"\xff{4}",
    "npy": rb"\x93NUMPY",
}
_OTHER_BINARY = {
    "a ZIP archive, such as an Excel workbook or a saved model": rb"PK\x03\x04",
    "an Excel workbook": rb"\xd0\xcf\x11\xe0|\x09[\0\2\4\x08][\4\6\x08\x10]\0",
    "a Stata file": rb"<stata_dta>|[\x66-\x73][\0-\2]\x01\0",
    "an SPSS file": rb"\$FL[23]",
    "a SAS file": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "an R data file": rb"RD[XB]\d\n|X\n\0\0\0",
    "a MATLAB file": rb"MATLAB \d",
    "an HDF5 file": rb"\x89HDF",
    "an SQLite database": rb"SQLite format",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "a Feather file of version 1": rb"FEA1",
    "an ORC file": rb"ORC",
    "an Avro file": rb"Obj\x01",
    "a tar archive": rb"(?s).{257}ustar",
    "compressed with xz": rb"\xfd7zXZ",
    "compressed with gzip, as R's .rds files are, but not named .gz": rb"\x1f\x8b",
    "compressed with bzip2, but not named .bz2": rb"BZh\d1AY",
    "compressed with Zstandard, but not named .zst": rb"\x28\xb5\x2f\xfd",
}
_OTHER_TEXT = {
    "an ARFF file": r"(?i)(\s*%.*[\r\n])*+\s*@relation\s",
    "an Excel workbook in XML": r"(?s)\s*<\?xml.{0,500}office:spreadsheet",
    "an XML or HTML file, as some exports for Excel are": r"(?i)\s*<(\?xml|!doctype|html|table)\b",
    "a JSON file": r'\s*(\[\s*)?\{\s*"[^"]*"\s*:|\s*\[\s*\[',
    "a Matrix Market file": r"%%MatrixMarket",
    "a Git LFS pointer, whose content has not been fetched": r"version https://git-lfs",
}
# A label, or a list of numbers, then index:value pairs.
_LIBSVM_ROW = re.compile(r"([^\s,;|#]+|\d+(,\d+)+)([ \t]+(qid|0|[1-9]\d*):[^\s,;:]+)+\s*(#.*\s*)?")
# Labels and a tag, a bar, then features. A table with bars has the same spacing around each.
_VOWPAL_WABBIT_ROW = re.compile(
    r"([-+.\d][-+.\d,:]* +){1,3}[^\s|]*\|(\S+| +[^\s|]+) +[^\s|](?!.*\|\s)"  # 1 |f a, or 1 | a b
    r"|([^\s|,;]+ +){0,3}[^\s|,;]*\|\S* +[^\s|:]*[^\W\d][^\s|:]*:[-+.\d]"  # 1 | a:2, or |f a:2
    r"|([-+.\d][^\s|]* +){0,3}\| +\d+:[-+.\d][^|]*$"  # 1 | 7:2
)


def format_of(path: Path, dialect: Dialect) -> str:
    """One of "csv", "libsvm", "parquet", "feather", "arrow stream" and "npy"."""
    if path.is_dir():
        return "parquet"
    if path.exists() and not path.is_file():
        raise ValueError(f"{quoted_path(path)} is a pipe; save it to a file.")
    if not path.stat().st_size:
        raise ValueError(f"{quoted_path(path)} is empty.")
    if kind := binary_format_of(path):
        return kind
    try:
        with open_bytes(path) as file:
            start = file.read(_START_BYTES)
    except OSError as error:
        raise unreadable(path, error) from None
    if kind := _signed(start, _READ):
        raise ValueError(f"{quoted_path(path)} is a compressed {kind} file. Unpack it first.")
    if name := _signed(start, _OTHER_BINARY):
        raise ValueError(f"{quoted_path(path)} is {name}. Save the table as CSV or Parquet.")
    return dialect.format or _text_format_of(path, start, dialect)


def binary_format_of(path: Path) -> str | None:
    """Of those that are read."""
    with path.open("rb") as file:
        return _signed(file.read(_START_BYTES), _READ)


def _signed(start: bytes, signatures: dict[str, bytes]) -> str | None:
    names = (name for name, pattern in signatures.items() if re.match(pattern, start))
    return next(names, None) if _BINARY.search(start) else None


def _text_format_of(path: Path, start: bytes, dialect: Dialect) -> str:
    text = start.decode(dialect.encoding, "replace").lstrip("\ufeff")
    for name, pattern in _OTHER_TEXT.items():
        if re.match(pattern, text):
            raise _not_a_table(path, name)
    if dialect.delimiter:
        return "csv"
    lines = [line.strip() for line in text.splitlines()[:_LINES]]
    if _is_vowpal_wabbit([line for line in lines if line], path):
        raise _not_a_table(path, "a Vowpal Wabbit file")
    lines = [line.strip() for line in head_of(path, dialect.encoding)[:_LINES]]
    rows = [line for line in lines if len(line.split(maxsplit=1)) > 1 and line[0] != "#"]
    matches = sum(bool(_LIBSVM_ROW.fullmatch(line)) for line in rows)
    return "libsvm" if 2 * matches > len(rows) else "csv"


def _is_vowpal_wabbit(lines: list[str], path: Path) -> bool:
    """It has no header, so a first line that starts with a word and holds no feature is not one."""
    matches = [bool(_VOWPAL_WABBIT_ROW.match(line)) for line in lines]
    is_headed = not lines or (lines[0][0] not in "|+-.0123456789" and not matches[0])
    return ".vw" in path.suffixes or (not is_headed and 2 * sum(matches) > len(lines))


def _not_a_table(path: Path, name: str) -> ValueError:
    return ValueError(
        f"{quoted_path(path)} is {name}. Save the data as CSV, Parquet or LIBSVM; or, if it is "
        "delimited text after all, add --format csv."
    )

"""From a path to the reader for its format."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from jaxlogreg.tables.binary import ArrayTable, ParquetTable
from jaxlogreg.tables.delimited import TextTable, head_of
from jaxlogreg.tables.source import Dialect, Table, quoted_path

_SIGNATURES = {b"PAR1": "parquet", b"\x93NUMPY": "npy"}
_FOREIGN = {
    b"PK\x03\x04": "a ZIP archive, such as an Excel workbook or a saved model",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
}
# A label, then index:value pairs.
_LIBSVM_ROW = re.compile(r"[^\s,;#]+([ \t]+(qid|0|[1-9]\d*):[^\s,;:]+)+\s*(#.*\s*)?")


def format_of(path: Path, dialect: Dialect) -> str:
    """One of "csv", "libsvm", "parquet" and "npy", by the file's content."""
    if path.exists() and not path.is_file():
        kind = "a folder; name the files in it" if path.is_dir() else "a pipe; save it to a file"
        raise ValueError(f"{quoted_path(path)} is {kind}.")
    with path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise ValueError(f"{quoted_path(path)} is empty.")
    if dialect.format:
        return dialect.format
    for signature, name in (_SIGNATURES | _FOREIGN).items():
        if start.startswith(signature):
            if signature in _FOREIGN:
                raise ValueError(f"{quoted_path(path)} is {name}. Save the table as CSV.")
            return name
    lines = [line.strip() for line in head_of(path, dialect.encoding)[:50]]
    rows = [line for line in lines if len(line.split(maxsplit=1)) > 1 and line[0] != "#"]
    matches = sum(bool(_LIBSVM_ROW.fullmatch(line)) for line in rows)
    return "libsvm" if not dialect.delimiter and 2 * matches > len(rows) else "csv"


def labels_file(paths: Sequence[Path], target: str | None) -> Path | None:
    """The target, if it names a .npy file rather than a column."""
    if not (target and target.lower().endswith(".npy")):
        return None
    if len(paths) > 1:
        raise ValueError("A file of labels goes with one .npy matrix, not several.")
    return Path(target)


def open_table(
    path: Path, dialect: Dialect, names: Collection[str] = (), labels: Path | None = None
) -> Table:
    """`names` help to find the header. `labels` is a second file, for a matrix that has none."""
    kind = format_of(path, dialect)
    if kind == "npy":
        return ArrayTable(path, dialect, labels)
    if labels is not None:
        raise ValueError(f"A file of labels goes with a .npy matrix, not {quoted_path(path)}.")
    if kind == "libsvm":
        raise ValueError(
            f"{quoted_path(path)} is in LIBSVM format, where a table of columns is expected."
        )
    if kind == "csv":
        return TextTable(path, dialect, head_of(path, dialect.encoding), names)
    return ParquetTable(path, dialect)

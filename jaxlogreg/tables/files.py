"""From paths to the readers for their formats."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from jaxlogreg.tables.binary import ArrayTable, ColumnarTable
from jaxlogreg.tables.dataset import Account
from jaxlogreg.tables.delimited import TextTable, head_of
from jaxlogreg.tables.folders import expand, partitions_of
from jaxlogreg.tables.formats import format_of
from jaxlogreg.tables.kinds import kind_of
from jaxlogreg.tables.source import Dialect, Table, quoted_path


def labels_file(paths: Sequence[Path], target: str | None) -> Path | None:
    """The target, if it names a .npy file rather than a column."""
    if not (target and target.lower().endswith(".npy")):
        return None
    if len(paths) > 1:
        raise ValueError("A file of labels goes with one .npy matrix, not several.")
    return Path(target)


def open_tables(
    paths: Sequence[Path],
    dialect: Dialect,
    names: Collection[str],
    labels: Path | None,
    account: Account,
) -> list[Table]:
    """`names` help to find the header. `labels` is a second file, for a matrix that has none."""
    files, account.files_skipped = expand(paths)
    tables = [_open_table(path, dialect, names, labels) for path in files]
    account.rows_above = sum(table.skipped for table in tables)
    _judge_partitions([table for table in tables if isinstance(table, ColumnarTable)])
    return tables


def _open_table(path: Path, dialect: Dialect, names: Collection[str], labels: Path | None) -> Table:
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
    return ColumnarTable(path, dialect, kind, partitions_of(path))


def _judge_partitions(tables: Sequence[ColumnarTable]) -> None:
    """A file shows one value of a partition column, so its kind is judged from all the files."""
    values: dict[str, Counter[str]] = defaultdict(Counter)
    for table in tables:
        for j, value in table.partitions.items():
            values[table.names[j]][value if table.spelling.key(value) else ""] += 1
    constant = {name for name, counts in values.items() if len(counts) == 1}
    for counts in values.values():
        del counts[""]
    words = {name for name, counts in values.items() if counts and kind_of(counts) == "category"}
    for table in tables:
        table.aside |= {j: "one value only" for j in table.partitions if table.names[j] in constant}
        table.categories |= {j for j in table.partitions if table.names[j] in words}

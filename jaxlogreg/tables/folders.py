"""A table kept as a folder of Parquet files, whose paths hold its partition columns."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from jaxlogreg.tables.formats import binary_format_of
from jaxlogreg.tables.source import quoted_path

_SUFFIXES = {".parquet", ".parq", ".pq"}  # a damaged part must be an error, and not be skipped
_NULL = "__HIVE_DEFAULT_PARTITION__"
# These keep the files of earlier versions beside today's, and only their logs tell them apart.
_VERSIONED = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def expand(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The paths with each folder replaced by its Parquet files; and the folders' other files."""
    files: list[Path] = []
    others: list[Path] = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        before = len(files)
        for file in sorted(_visible_files(path), key=str):
            is_part = file.suffix.lower() in _SUFFIXES or binary_format_of(file) == "parquet"
            (files if is_part else others).append(file)
        if len(files) == before:
            raise ValueError(
                f"{quoted_path(path)} is a folder with no Parquet files; name the files in it."
            )
    return files, others


def partitions_of(path: Path) -> dict[str, str]:
    """A folder named `town=Oslo` gives a column to every file below it. Missing is ""."""
    pairs = (name.partition("=") for name in Path(os.path.abspath(path)).parent.parts)
    return {
        unquote(key): "" if value == _NULL else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def _visible_files(folder: Path) -> Iterator[Path]:
    """Writers mark what is not data by a point or an underscore, as in `_SUCCESS`."""
    for marker, name in _VERSIONED.items():
        if any(folder.glob(marker)):
            raise ValueError(
                f"{quoted_path(folder)} is a {name} table, which also keeps deleted rows. Export "
                "it to plain Parquet."
            )
    for path in folder.iterdir():
        if path.name.startswith((".", "_")) and "=" not in path.name:
            continue
        if path.is_dir():
            yield from _visible_files(path)
        elif path.is_file() or not path.exists():  # a broken link is told; a pipe would block
            yield path

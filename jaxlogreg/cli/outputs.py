"""The files that a command writes. They are checked before any long work."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxlogreg.checker.plot import load_pyplot
from jaxlogreg.fitting.atomic import descriptor_of, replacing
from jaxlogreg.tables.folders import expand
from jaxlogreg.tables.source import quoted_path

_DATA = {".csv", ".tsv", ".gz", ".parquet", ".feather", ".arrow", ".npy", ".xlsx"}


def check_outputs(outputs: Mapping[str, Path | None], inputs: Sequence[Path | None]) -> None:
    """`outputs` maps options to files. No output may be an input or another output."""
    taken = dict.fromkeys(expand([path for path in inputs if path])[0], "an input")
    for option, path in outputs.items():
        if path is None:
            continue
        start = f"{option} {quoted_path(path)}"
        for other, role in taken.items():
            if _is_same(path, other):
                raise ValueError(
                    f"{start} is also {role}, and would replace it. Name another file."
                )
        if is_stdout(path):
            require_stdout()
        if path.is_dir():
            raise ValueError(f"{start} is a folder; name a file.")
        if not path.resolve().parent.is_dir():
            raise ValueError(f"{start} is in a folder that does not exist.")
        if not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
            raise ValueError(f"{start} cannot be written: permission is denied.")
        taken[path] = f"the file of {option}"
    if plot := outputs.get("--plot"):
        _check_picture(plot)


def check_model_path(path: Path | None) -> None:
    """`fit -o *.csv` must not turn the first of the user's files into a model."""
    if path and path.suffix.lower() in _DATA and path.is_file():
        raise ValueError(
            f"--output {quoted_path(path)} looks like a file of data, and a model would replace "
            "it. Name another file."
        )


def is_stdout(path: Path | None) -> bool:
    return path is not None and descriptor_of(path) == 1


def require_stdout() -> None:
    if sys.__stdout__ is None:
        raise ValueError("Standard output is closed, so the result would be lost.")


def save_picture(figure: Any, path: Path) -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=150)
    load_pyplot().close(figure)


def _check_picture(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot takes a .png, .svg or .pdf file, not {quoted_path(path)}.")
    load_pyplot().switch_backend("agg")


def _is_same(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.is_file() and one.samefile(other)
    return one.resolve() == other.resolve()

"""Checks on the files that a command will write, made before any long work."""

import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jaxlogreg.quoting import quoted

_DATA = {".csv", ".tsv", ".gz", ".parquet", ".npy", ".xlsx"}


def check_outputs(outputs: Mapping[str, Path | None], inputs: Sequence[Path | str | None]) -> None:
    """`outputs` are by option. None may be an input or another output, under any name."""
    taken = {Path(path): "an input" for path in inputs if path}
    for option, path in outputs.items():
        if path is None:
            continue
        start = f"{option} {quoted(path, 200)}"
        for other, role in taken.items():
            if _is_same(path, other):
                raise ValueError(
                    f"{start} is also {role}, and would replace it. Name another file."
                )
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
            f"--output {quoted(path, 200)} looks like a file of data, and a model would replace "
            "it. Name another file."
        )


def save_picture(figure: Any, path: Path) -> None:
    from matplotlib import pyplot

    from jaxlogreg.fitting.atomic import replacing

    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=150)
    pyplot.close(figure)


def _check_picture(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot takes a .png, .svg or .pdf file, not {quoted(path, 200)}.")
    if not find_spec("matplotlib"):
        raise ImportError("--plot needs matplotlib: pip install 'jaxlogreg[plot]'")
    import matplotlib

    matplotlib.use("agg")


def _is_same(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.is_file() and one.samefile(other)
    return one.resolve() == other.resolve()

"""`jaxlogreg predict`."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxlogreg.cli.account import remarks
from jaxlogreg.cli.inputs import progress, read_for_model
from jaxlogreg.cli.options import NewColumns, Reading
from jaxlogreg.cli.outputs import check_outputs, is_stdout, require_stdout
from jaxlogreg.fitting.atomic import is_stream, replacing
from jaxlogreg.fitting.display import printable
from jaxlogreg.fitting.logits import decisions, probabilities
from jaxlogreg.fitting.model import Model
from jaxlogreg.tables.binding import label_texts
from jaxlogreg.tables.delimited import COMPRESSIONS
from jaxlogreg.tables.matching import Matched
from jaxlogreg.tables.source import CHUNK_CELLS, Texts, quoted_path
from jaxlogreg.tables.writing import CsvWriter


def run(
    path: Path,
    paths: list[Path],
    columns: NewColumns,
    reading: Reading,
    *,
    output: Path | None,
    keep: list[str],
    threshold: float,
) -> None:
    check_outputs({"--output": output}, [path, *paths])
    if output is None or is_stdout(output):
        output = None
        require_stdout()
    elif output.suffix.lower() in (".parquet", ".feather", ".arrow", ".npy", ".xlsx", ".json"):
        raise ValueError(f"Predictions are written as CSV, which {quoted_path(output)} is not.")
    model, rows = read_for_model(path, paths, columns, reading, keep=keep)
    labels = label_texts(model.classes)
    names = [*rows.kept_names, "prediction", *(f"probability_{label}" for label in labels)]
    with _opened(output) as file, progress(wanted=bool(output) or not sys.stdout.isatty()) as show:
        delimiter = "\t" if output and ".tsv" in output.suffixes else ","
        shown = printable if output is None or is_stream(output) else str
        writer = CsvWriter(file, names, delimiter, shown)
        for matched in rows:
            for part in _columns(model, matched, labels, threshold):
                writer.write(part)
            show(rows.account.rows_read)
        if not rows.account.rows_read:
            rows.account.require_rows(paths)
    for line in remarks(rows.account, "No prediction for"):
        print(line, file=sys.stderr)


@contextmanager
def _opened(output: Path | None) -> Iterator[Any]:
    if output is None:
        # Under `python -u` the bare stream may write only a part of what it is given.
        buffered = io.BufferedWriter(sys.stdout.buffer)
        try:
            yield buffered
        finally:
            buffered.detach().flush()
        return
    compression = COMPRESSIONS.get(output.suffix.lower())
    with (
        replacing(output) as temporary,
        pa.output_stream(temporary.open("wb"), compression) as file,
    ):
        yield file


def _columns(
    model: Model, matched: Matched, labels: list[str], threshold: float
) -> Iterator[list[Texts | np.ndarray]]:
    """A few rows at a time, since there may be thousands of classes."""
    done = 0
    for start in range(0, len(matched.usable), step := max(CHUNK_CELLS // len(labels), 1)):
        usable = matched.usable[start : start + step]
        own = slice(done, done := done + int(usable.sum()))
        chances = np.full((len(labels), len(usable)), np.nan)
        predicted = np.full(len(usable), len(labels))
        if usable.any():
            offset = matched.extras["offset"][own] if "offset" in matched.extras else None
            logits = model.logits(matched.X[own], offset=offset)
            chances[:, usable] = probabilities(logits).T
            predicted[usable] = decisions(logits, threshold)
        kept = [Texts(each.spellings, each.of_row[start : start + step]) for each in matched.kept]
        yield [*kept, Texts([*labels, ""], predicted), *chances]

"""From the options to rows, for a fit or for a saved model."""

import codecs
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

import jaxlogreg as jl
from jaxlogreg.cli.options import Columns, NewColumns, Reading
from jaxlogreg.quoting import quoted
from jaxlogreg.tables.binding import Choices, plain_encoding
from jaxlogreg.tables.dataset import MEMORY, Dataset, Request
from jaxlogreg.tables.encoding import Encoding
from jaxlogreg.tables.formats import format_of
from jaxlogreg.tables.matching import Matcher
from jaxlogreg.tables.scan import read_dataset
from jaxlogreg.tables.source import Dialect
from jaxlogreg.tables.spelling import Spelling

if TYPE_CHECKING:
    from jaxlogreg.fitting.model import Model

DELAY = 1.0  # seconds; a shorter read shows no progress
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}


def read_for_fit(
    paths: list[Path], columns: Columns, reading: Reading, megabytes: float | None = None
) -> Dataset:
    if columns.trials and columns.positive is not None:
        raise ValueError("--positive cannot be used with --trials, whose target counts successes.")
    request = Request(
        target=columns.target,
        features=columns.features or (),
        ignore=columns.ignore or (),
        categorical=columns.categorical or (),
        base=columns.base or (),
        weight=columns.weight,
        offset=columns.offset,
        trials=columns.trials,
        cluster=columns.cluster,
        positive=columns.positive,
        any_label=columns.any_label,
        missing_numbers=columns.missing_numbers.value,
        memory=MEMORY if megabytes is None else megabytes * 1e6,
    )
    dialect = _dialect(reading, Spelling(keep_case=columns.keep_case))
    with progress() as show:
        return read_dataset(paths, dialect, request, show)


def read_for_model(
    path: Path,
    paths: list[Path],
    columns: NewColumns,
    reading: Reading,
    *,
    labelled: bool = False,
    weight: str | None = None,
    keep: list[str] | None = None,
) -> tuple["Model", Matcher]:
    model = jl.load(path)
    terms, classes = model.coef.shape[-1], model.classes.tolist()
    if model.encoding is not None:
        encoding = Encoding.from_json(model.encoding, terms, len(classes))
    else:
        sparse = format_of(paths[0], _dialect(reading, Spelling())) == "libsvm"
        first_index = int(not columns.zero_based) if sparse else None
        encoding = plain_encoding(model.feature_names, terms, classes, first_index)
    if model.has_offset and not (columns.offset or encoding.offset):
        raise ValueError("The model was fitted with offsets: give their column with --offset.")
    choices = Choices(
        labelled=labelled,
        guessed=not encoding.target.labels.name,
        target=columns.target,
        weight=weight,
        offset=columns.offset,
        ignore=columns.ignore or (),
        keep=keep or (),
    )
    return model, Matcher(paths, _dialect(reading, encoding.spelling), encoding, choices)


@contextmanager
def progress(*, wanted: bool = True) -> Iterator[Callable[[int], None]]:
    """A function to tell the number of rows read. It shows on a terminal only, and is erased."""
    started, status = monotonic(), None

    def show(rows: int) -> None:
        nonlocal status
        if status is None and wanted and sys.stderr.isatty() and monotonic() - started >= DELAY:
            from rich.console import Console

            status = stack.enter_context(Console(stderr=True, highlight=False).status(""))
        if status is not None:
            status.update(f"Reading: {rows:,} rows")

    with ExitStack() as stack:
        yield show


def _dialect(reading: Reading, spelling: Spelling) -> Dialect:
    delimiter = _DELIMITERS.get(reading.delimiter or "", reading.delimiter)
    if delimiter and (len(delimiter) > 1 or not delimiter.isascii() or delimiter in '"\r\n'):
        raise ValueError(f"--delimiter takes one character, or 'tab', not {quoted(delimiter)}.")
    try:
        "".encode(reading.encoding)
    except LookupError:
        raise ValueError(f"--encoding: there is no encoding {quoted(reading.encoding)}.") from None
    return Dialect(
        format=reading.format,
        delimiter=delimiter,
        decimal=reading.decimal and reading.decimal.value,
        header=reading.header,
        encoding=codecs.lookup(reading.encoding).name,
        spelling=Spelling((*spelling.missing, *(reading.missing or ())), spelling.keep_case),
    )

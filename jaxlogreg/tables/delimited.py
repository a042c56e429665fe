"""CSV and its kin. Arrow parses the file; Python's csv module finds the row for a message."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.csv

from jaxlogreg.quoting import counted, quoted
from jaxlogreg.tables.arrow import ArrowChunk, holds, read_ahead
from jaxlogreg.tables.layout import Row, find_layout, is_blank, split
from jaxlogreg.tables.source import Chunk, Dialect, Table, quoted_path, unreadable

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
BLOCK_BYTES = 2**22  # Arrow reads up to 32 blocks ahead
_BLOCK_ROWS, _MAX_BLOCK_BYTES = 256, 2**24  # each block costs a few calls for every column
_HEAD_LINES, _HEAD_CHARACTERS = 300, 2**18
_MAX_LINE = 2**24


def open_bytes(path: Path) -> pa.NativeFile:
    """A local file, decompressed if its name says so."""
    return pa.input_stream(pa.OSFile(bytes(path)), COMPRESSIONS.get(path.suffix.lower()))


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    try:
        with io.TextIOWrapper(open_bytes(path), codec, newline="") as file:
            yield file
    except UnicodeError as error:
        raise ValueError(
            f"{quoted_path(path)} is not {encoding} text ({getattr(error, 'reason', error)}). Name "
            "its encoding, as in --encoding cp1252 or --encoding utf-16, or save it as UTF-8."
        ) from None
    except OSError as error:
        raise unreadable(path, error) from None


def head_of(path: Path, encoding: str) -> list[str]:
    lines: list[str] = []
    size = 0
    with open_text(path, encoding) as file:
        while len(lines) < _HEAD_LINES and (size < _HEAD_CHARACTERS or len(lines) < 8):
            if not (line := file.readline(_MAX_LINE)):
                break
            if len(line) == _MAX_LINE:
                raise ValueError(
                    f"{quoted_path(path)} has a line of over {_MAX_LINE:,} characters."
                )
            lines.append(line)
            size += len(line)
    return lines


class TextTable(Table):
    def __init__(self, path: Path, dialect: Dialect, head: list[str], names: Collection[str]):
        try:
            self._layout = layout = find_layout(head, dialect, names)
        except ValueError as error:
            raise ValueError(f"{quoted_path(path)}: {error}") from None
        super().__init__(path, dialect, layout.header, layout.width)
        self.mark, self.skipped, self._encoding = layout.mark, layout.skipped, dialect.encoding
        self._block = max(BLOCK_BYTES, min(_BLOCK_ROWS * max(map(len, head)), _MAX_BLOCK_BYTES))
        reader: Any = split(head, layout.delimiter)
        self._lines_above = max((reader.line_num for _ in islice(reader, layout.start)), default=0)
        self._is_empty = len(head) < _HEAD_LINES and is_blank(head[self._lines_above :])
        # Arrow takes a quote after a space for text, and two spaces for two delimiters.
        padded = re.compile(rf'(^|{re.escape(layout.delimiter)}) +"')
        self._is_padded = layout.delimiter == " " or any(map(padded.search, head))

    def chunks(self) -> Iterator[Chunk]:
        if self._is_empty:
            return
        start, quotes_checked = 0, False
        try:
            with ExitStack() as files:
                for batch in files.enter_context(closing(read_ahead(iter(self._batches(files))))):
                    columns = batch.columns
                    if not quotes_checked and any(holds(cells, b"\n") for cells in columns):
                        self._check_quotes()
                        quotes_checked = True
                    if batch.num_rows:
                        yield ArrowChunk(self, start, batch.num_rows, columns)
                    start += batch.num_rows
        except (pa.ArrowException, OSError, UnicodeError) as error:
            self._check_widths()
            raise unreadable(self.path, error) from None

    def row_number(self, row: int) -> int:
        return next(islice(self._rows(), row, None))[0]

    def _batches(self, files: ExitStack) -> pyarrow.csv.CSVStreamingReader:
        delimiter, width = self._layout.delimiter, self._layout.width
        if self._is_padded:
            self._check_quotes()
            source = files.enter_context(TemporaryFile())  # noqa: SIM115
            text = files.enter_context(io.TextIOWrapper(source, "utf-8", newline=""))
            csv.writer(text, delimiter=delimiter).writerows(row for _, row in self._rows())
            text.seek(0)
            reading: dict[str, Any] = {}
        else:
            source = files.enter_context(open_bytes(self.path))
            reading = {"skip_rows": self._lines_above, "encoding": self._encoding}
        names = list(map(str, range(width)))
        return pyarrow.csv.open_csv(
            source,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=self._block, column_names=names, **reading
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=width > 1,
                invalid_row_handler=lambda row: (
                    "skip" if is_blank(next(split([row.text], delimiter))) else "error"
                ),
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _rows(self) -> Iterator[tuple[int, Row]]:
        """The rows that Arrow keeps, with their numbers."""
        layout = self._layout
        with open_text(self.path, self._encoding) as file:
            for number, row in enumerate(split(file, layout.delimiter), 1):
                if number > layout.start and (layout.width in (1, len(row)) or not is_blank(row)):
                    yield number, row or [""]

    def _check_widths(self) -> None:
        for number, row in self._rows():
            if len(row) != self._layout.width:
                if any("\n" in cell for cell in row):
                    self._check_quotes()
                mixed = len(" ".join(row).split()) == self._layout.width
                hint = " If tabs and spaces both separate cells, add --delimiter space."
                hint *= mixed and self._layout.delimiter == "\t"
                raise ValueError(
                    f"{quoted_path(self.path)}, row {number} has {counted(len(row), 'cell')} where "
                    f"the others have {self._layout.width}: "
                    f"{quoted(self._layout.delimiter.join(row))}.{hint}"
                ) from None

    def _check_quotes(self) -> None:
        """A quote that is never closed would swallow the rows below it, with no error."""
        with open_text(self.path, self._encoding) as file:
            reader: Any = split(file, self._layout.delimiter, strict=True)
            number = 0
            while True:
                number, line = number + 1, reader.line_num
                try:
                    if next(reader, None) is None:
                        return
                except csv.Error:
                    if reader.line_num > line + 1:
                        raise ValueError(
                            f"{quoted_path(self.path)}, row {number} opens a quote that is not "
                            "closed."
                        ) from None

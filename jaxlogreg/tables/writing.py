"""CSV output in which the user's text stays text, also in a spreadsheet."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxlogreg.tables.arrow import from_numpy, strings
from jaxlogreg.tables.source import Texts
from jaxlogreg.tables.spelling import is_numeral

_FORMULA = ("=", "+", "-", "@")


class CsvWriter:
    """UTF-8, quoted only where needed, with numbers in the fewest digits that lose nothing.

    Arrow's own writer quotes all text or none, and Python's takes five times as long.
    """

    def __init__(
        self, file: Any, names: Sequence[str], delimiter: str, shown: Callable[[str], str] = str
    ) -> None:
        self._file, self._delimiter, self._shown = file, delimiter, shown
        self._header = delimiter.join(map(self._field, names)) + "\n"

    def write(self, columns: Sequence[Texts | np.ndarray]) -> None:
        """NaN is an empty cell. The header waits for the first rows, which may fail."""
        delimiter, newline, nothing = strings([self._delimiter, "\n", ""])
        rows = pc.binary_join_element_wise(
            *map(self._cells, columns), delimiter, null_handling="replace"
        )
        lines = pc.binary_join_element_wise(rows, nothing, newline)
        _, ends, text = lines.buffers()
        self._file.write(self._header.encode(errors="replace"))
        self._file.write(text[: int(np.frombuffer(ends, np.int32)[len(lines)])])
        self._header = ""

    def _cells(self, column: Texts | np.ndarray) -> pa.Array:
        if isinstance(column, Texts):
            return strings([*map(self._field, column.spellings)]).take(from_numpy(column.of_row))
        return from_numpy(column, valid=~np.isnan(column)).cast(pa.string())

    def _field(self, text: str) -> str:
        text = self._shown(text)
        if text.lstrip().startswith(_FORMULA) and not (is_numeral(text) and text[-1].isdigit()):
            text = "'" + text
        # A spreadsheet may split at any of these, and so find a formula inside the text.
        if any(character in text for character in ',;\t"\r\n'):
            return '"' + text.replace('"', '""') + '"'
        return text

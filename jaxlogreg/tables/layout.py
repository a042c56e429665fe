"""Where the table lies in a text file, judged from its first rows: delimiter, title, header."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from jaxlogreg.quoting import counted, quoted
from jaxlogreg.tables.source import Dialect
from jaxlogreg.tables.spelling import Spelling, decimal_mark, is_amount, is_numeral, plain

# In order of preference: decimal commas make a file of semicolons look like one of commas.
_DELIMITERS = "\t;|, "
_ROWS_ABOVE = 50  # the most that may stand above the header
_JUDGED_COLUMNS = 200  # enough to tell a header from data
_DECIMAL_COMMA = re.compile(r"(^|,)-?\d+,\d+(,|$)")
_THOUSANDS = re.compile(r"(?<![\d.])[1-9]\d{0,2},\d{3}(?!\d)")
_PADDED = re.compile(r"0\d\d(?!\d)")  # the 050 of 1,050, which is no number by itself
# R's write.table: quoted names, then rows that start with a quoted name of their own.
_WRITE_TABLE = re.compile(r'"[^"\s][^"]*"( "[^"]*")*[\r\n]+"[^"]*" [^,;|\s]')

Row = list[str]


class Layout(NamedTuple):
    delimiter: str
    width: int
    header: Row | None
    start: int  # the number of rows before the data, blank ones included
    skipped: int  # rows above the table that hold something
    mark: str


def split(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    if delimiter == " ":  # any run of spaces and tabs; R puts a backslash before an inner quote
        lines = (line.strip().replace("\t", " ").replace('\\"', '""') + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def find_layout(lines: list[str], dialect: Dialect, names: Collection[str]) -> Layout:
    """`names` are columns that the caller expects. A row that holds one is the header."""
    from_r = dialect.delimiter in (None, " ") and bool(_WRITE_TABLE.match("".join(lines[:2])))
    delimiter = " " if from_r else dialect.delimiter or _delimiter(lines, names)
    rows = {n: row for n, row in enumerate(split(lines, delimiter)) if not is_blank(row)}
    if not rows:
        raise ValueError("it holds no values.")
    width = _usual_width(rows.values())
    if dialect.header is False:
        at = None
    elif from_r and len(rows[0]) == width - 1:
        at, rows[0] = 0, ["", *rows[0]]
    else:
        at = _header_row(rows, width, dialect, names)
    if at is None:
        start = next(n for n, row in rows.items() if not _is_title(row, width) or n == max(rows))
    else:
        start = at + 1
        data = [row for n, row in rows.items() if n > at] or [rows[at]]
        width = _usual_width(data)
        if len(rows[at]) == width - 1 > 1 and _has_row_names(data, delimiter, lines[-1]):
            rows[at] = ["", *rows[at]]
        rows[at] = _aligned(rows[at], data, width, at)
    cells = (cell for n, row in rows.items() if n >= start for cell in row)
    return Layout(
        delimiter,
        width,
        None if at is None else rows[at],
        start,
        skipped=sum(n < start and n != at for n in rows),
        mark=dialect.decimal or decimal_mark(cells, delimiter),
    )


def _usual_width(rows: Iterable[Row]) -> int:
    """Of widths that are equally common, that of the later rows: titles come first."""
    return Counter(map(len, reversed(list(rows)))).most_common(1)[0][0]


def _delimiter(lines: list[str], names: Collection[str]) -> str:
    shares = {one: _agreement(lines, one) for one in _DELIMITERS}
    if any("\t" in line for line in lines):
        shares["\t"] = max(shares["\t"], _agreement([line.rstrip() for line in lines], "\t"))
        if shares[" "] == 1 and _tabs_cut_too_little(lines, names):
            shares["\t"] = 0
        shares[" "] *= shares[" "] > 0.9
    else:  # the last resort, since words have spaces between them too
        shares[" "] = 1e-9 if _is_spaced(lines, names) else -1
    return max(shares, key=shares.__getitem__)


def _agreement(lines: list[str], delimiter: str) -> float:
    """The share of rows that the delimiter cuts into the same number of cells."""
    if delimiter != " " and not any(delimiter in line for line in lines):
        return 0
    rows = [row for row in split(lines, delimiter) if not is_blank(row)]
    if not rows or (width := _usual_width(rows)) == 1:
        return 0
    return sum(len(row) == width for row in rows) / len(rows)


def _tabs_cut_too_little(lines: list[str], names: Collection[str]) -> bool:
    """Whether they leave several numbers in one cell, or an expected name beside another."""
    header, *rows = (row for row in split(lines, "\t") if not is_blank(row))
    if {*names} & {*" ".join(header).split()} - {*map(str.strip, header)}:
        return True
    words = (cell.split() for row in rows for cell in row if not is_numeral(cell))
    return any(len(each) > 1 and all(map(is_numeral, each)) for each in words)


def _is_spaced(lines: list[str], names: Collection[str]) -> bool:
    rows = [row for row in split(lines, " ") if not is_blank(row)]
    has_row_names = bool(rows) and {len(row) - 1 for row in rows[1:]} == {len(rows[0])} != {1}
    if not (has_row_names or _agreement(lines, " ") > 0.9):
        return False
    return any(map(is_amount, rows[-1])) or not {*names}.isdisjoint(rows[0])


def _is_title(row: Row, width: int) -> bool:
    """A row of another shape that holds numbers is damaged data, and must not be skipped."""
    filled = [cell for cell in row if cell.strip()]
    short = len(row) != width or (len(filled) == 1 and width > 2 and bool(row[0].strip()))
    return short and not is_numeral(filled[0]) and len(filled) < max(width - 1, 2)


def _header_row(
    rows: dict[int, Row], width: int, dialect: Dialect, names: Collection[str]
) -> int | None:
    top = [n for n in rows if n <= _ROWS_ABOVE] or list(rows)[:1]
    wanted = {plain(name).casefold() for name in names if not is_numeral(name)}
    below_data = False  # there a name is just a value
    for n in top if wanted else ():
        filled = [plain(cell).casefold() for cell in rows[n] if cell.strip()]
        names_one = not wanted.isdisjoint(filled) and len(filled) >= max(min(width, 2), width // 2)
        if names_one and not (below_data and any(map(is_numeral, filled))):
            return n
        below_data |= len(filled) == width
    top = [n for n in top if not _is_title(rows[n], width)] or top[:1]
    below = [row for n, row in rows.items() if n > top[0] and len(row) == width]
    numeric = [
        j
        for j in range(min(width, _JUDGED_COLUMNS))
        if _mostly_numbers([row[j] for row in below[:_ROWS_ABOVE]], dialect.spelling)
    ]
    wordy = []
    for n in top:
        cells = [rows[n][j] for j in numeric if j < len(rows[n])]
        if not any(map(dialect.spelling.key, cells)) or _mostly_numbers(cells, dialect.spelling):
            break
        wordy.append(n)
    if wordy:  # of several rows of words, such as groups, names and units, the fullest
        return max(wordy, key=lambda n: sum(bool(cell.strip()) for cell in rows[n]))
    first = rows[top[0]]
    counts = width > 3 and first in ([str(j + base) for j in range(width)] for base in (0, 1))
    unique = not numeric and not any(
        a == b for row in below for a, b in zip(first, row, strict=False)
    )
    return top[0] if dialect.header or counts or (unique and below) else None


def _mostly_numbers(cells: list[str], spelling: Spelling) -> bool:
    present = [cell for cell in cells if spelling.key(cell) is not None]
    return 2 * sum(map(is_amount, present)) >= len(present) > 0


def _has_row_names(data: list[Row], delimiter: str, line: str) -> bool:
    """R's write.table leaves them out of the header. `line` is a row as the file has it."""
    firsts = [row[0] for row in data]
    if len(set(firsts)) < len(firsts) or all(is_blank(row[-1:]) for row in data):
        return False
    if line.startswith('"'):
        return True
    if any(is_numeral(first) and not first.strip().isdigit() for first in firsts):
        return False
    return delimiter != "," or not _has_split_numbers(data)


def _has_split_numbers(data: list[Row]) -> bool:
    """A comma in a number with no quotes also gives each row one cell more than the header."""
    lines, cells = [",".join(row) for row in data], [cell for row in data for cell in row]
    if all(map(_THOUSANDS.search, lines)) and any(map(_PADDED.match, cells)):
        return True
    has_points = any("." in cell and is_numeral(cell) for cell in cells)
    return not has_points and all(map(_DECIMAL_COMMA.search, lines))


def _aligned(header: Row, data: list[Row], width: int, at: int) -> Row:
    """The header, with one name for each cell of a row."""
    if len(header) > width and is_blank(header[width:]):
        return header[:width]
    if len(header) < width and all(is_blank(row[len(header) :]) for row in data):
        return header + [""] * (width - len(header))
    if len(header) != width:
        raise ValueError(
            f"the header in row {at + 1}, which starts {quoted(header[0])}, has "
            f"{counted(len(header), 'name')}, but the rows below have {counted(width, 'cell')}. "
            "Is there a delimiter or a decimal comma inside a value that has no quotes? If the "
            "first column holds row names, put a delimiter before the header."
        )
    return header

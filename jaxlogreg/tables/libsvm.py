"""LIBSVM files: a label, then index:value pairs. scikit-learn parses them, a block at a time."""

import io
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from jaxlogreg.quoting import quoted
from jaxlogreg.tables.binary import ArrayChunk
from jaxlogreg.tables.dataset import Account, Batch, Dataset, Request
from jaxlogreg.tables.delimited import BLOCK_BYTES, open_text
from jaxlogreg.tables.encoding import Encoding, runs_of
from jaxlogreg.tables.formats import format_of
from jaxlogreg.tables.levels import Vocabulary
from jaxlogreg.tables.source import Chunk, Dialect, Table, quoted_path
from jaxlogreg.tables.spool import Piece, Spool
from jaxlogreg.tables.target import check_so_far, find_target

MAX_INDEX = 2**31 - 2
# Every index up to the highest is a term, as in other readers, unless most would be empty.
_ALWAYS_WHOLE, _EMPTY_RATIO = 2**18, 4
_EXACT = 2**53  # the parser reads labels as floats, which merge whole numbers from here on
_NOT_LABELS = {
    ":": "the label is absent, or has a weight (label:weight), which only a table can give",
    ",": "a row may have only one label",
}


class LibsvmTable(Table):
    """The labels are the table's one column. Each of its chunks comes with its rows of X."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        if format_of(path, dialect) != "libsvm":
            raise ValueError(f"{quoted_path(path)} is not in LIBSVM format, which is expected.")
        super().__init__(path, dialect, ["label"], 1)
        self._encoding = dialect.encoding

    def chunks(self) -> Iterator[Chunk]:
        return (chunk for chunk, _ in self.blocks())

    def blocks(self) -> Iterator[tuple[Chunk, csr_array]]:
        """X's columns are the file's indices, as they stand."""
        start, line = 0, 1
        with open_text(self.path, self._encoding) as file:
            while lines := file.readlines(BLOCK_BYTES):
                X, labels = self._parse(lines, line)
                if codes := self.spelling.missing_numbers:
                    X.data[np.isin(X.data, codes)] = np.nan
                if (np.abs(labels) >= _EXACT).any():
                    labels = np.array([words[0] for words in map(_words, lines) if words])
                if len(labels):
                    yield ArrayChunk(self, start, len(labels), labels[:, None]), X
                start, line = start + len(labels), line + len(lines)

    def row_number(self, row: int) -> int:
        with open_text(self.path, self._encoding) as file:
            numbers = (n for n, line in enumerate(file, 1) if _words(line))
            return next(islice(numbers, row, None))

    def _parse(self, lines: list[str], first: int) -> tuple[csr_array, np.ndarray]:
        from sklearn.datasets import load_svmlight_file

        try:
            text = io.BytesIO("\n".join(lines).encode())
            X, labels = load_svmlight_file(text, zero_based=True)
            if X.shape[1] > MAX_INDEX + 1:
                raise OverflowError
            if not np.isinf(X.data).any():
                return csr_array(X), labels
            cause = "a value is infinite"
        except OverflowError:
            cause = f"an index is over the limit, {MAX_INDEX:,}"
        except ValueError as error:
            cause = str(error).rstrip(".")
        if half := len(lines) // 2:  # the parser does not say where; one half fails again
            self._parse(lines[:half], first)
            self._parse(lines[half:], first + half)
        for mark, meaning in _NOT_LABELS.items():
            if mark in "".join(_words(lines[0])[:1]):
                cause = meaning
        raise ValueError(
            f"{quoted_path(self.path)}, row {first}: {cause:.200}, in {quoted(lines[0].strip())}."
        )


def _words(line: str) -> list[str]:
    """The label and the rest; nothing for a line that is blank or a comment."""
    return line.partition("#")[0].split(maxsplit=1)


def complete_rows(X: csr_array, account: Account) -> np.ndarray:
    """The rows with no NaN. The others are counted under their index."""
    absent = np.flatnonzero(np.isnan(X.data))
    account.missing.update(map(str, X.indices[absent].tolist()))
    complete = np.ones(X.shape[0], bool)
    complete[np.searchsorted(X.indptr, absent, "right") - 1] = False
    return complete


def select(
    values: np.ndarray, indices: np.ndarray, starts: np.ndarray, wanted: np.ndarray
) -> csr_array:
    """The matrix of the `wanted` indices, which are sorted."""
    if wanted[-1] - wanted[0] == len(wanted) - 1:
        columns = np.clip(indices - wanted[0], 0, len(wanted) - 1)
    else:
        columns = np.minimum(np.searchsorted(wanted, indices), len(wanted) - 1)
    known = wanted[columns] == indices
    if not known.all():
        values, columns = values[known], columns[known]
        starts = np.append(0, np.cumsum(known))[starts]
    parts = values, columns.astype(np.int32), starts.astype(np.int32)
    return csr_array(parts, shape=(len(starts) - 1, len(wanted)))


def read_dataset(
    paths: Sequence[Path],
    dialect: Dialect,
    request: Request,
    spool: Spool,
    progress: Callable[[int], object],
) -> Dataset:
    roles = ("weight", "offset", "trials", "cluster")
    for option in ("features", "ignore", "categorical", "base", *roles):
        if getattr(request, option):
            raise ValueError(f"--{option} is for tables; a LIBSVM file has no such columns.")
    if request.missing_numbers != "drop":
        raise ValueError("--missing-numbers is for tables, and not for LIBSVM files.")
    account, labels = Account(), Vocabulary("label", dialect.spelling, is_target=True)
    seen, size = np.empty(0, np.int64), 0
    for table in [LibsvmTable(path, dialect) for path in paths]:
        for chunk, X in table.blocks():
            y = labels.add(chunk, 0)
            keep = account.usable(labels.is_missing(y)[:, None], ["label"])
            if not (keep := keep & complete_rows(X, account)).all():
                X, y = X[keep], y[keep]
            labels.count(y)
            check_so_far(labels, request.any_label)
            indices = X.indices.astype(np.int32)
            seen, size = _union(seen, indices), size + 12 * X.nnz
            if len(y):
                spool.append({"y": y, "values": X.data, "indices": indices, "starts": X.indptr})
            account.rows_read += chunk.size
            account.rows += len(y)
            progress(account.rows_read)
    account.require_rows(paths)
    if not len(seen):
        raise ValueError(f"{quoted_path(paths[0])} holds labels only.")
    target, classes, class_of = find_target(
        labels, dialect.spelling, request.positive, request.any_label
    )
    if seen[-1] <= max(_ALWAYS_WHOLE, _EMPTY_RATIO * len(seen)):
        seen = np.arange(min(int(seen[0]), 1), seen[-1] + 1)

    def encode(piece: Piece) -> Batch:
        X = select(piece["values"], piece["indices"], piece["starts"], seen)
        return Batch(X, class_of[piece["y"]])

    encoding = Encoding(indices=runs_of(seen), target=target, spelling=dialect.spelling)
    return Dataset(encoding, classes, account, len(seen), size, spool, encode)


def _union(seen: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Both sorted and distinct, without sorting `seen` again for each block."""
    indices = np.sort(indices)
    indices = indices[np.diff(indices, prepend=-1) > 0]
    at = np.searchsorted(seen, indices)
    new = np.append(seen, -1)[at] != indices
    return np.insert(seen, at[new], indices[new])

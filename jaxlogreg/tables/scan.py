"""One pass over the files of a fit, which parses them, finds their encoding and keeps the rows."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from jaxlogreg.quoting import listed, quoted
from jaxlogreg.tables import libsvm
from jaxlogreg.tables.dataset import Account, Batch, Dataset, Request
from jaxlogreg.tables.design import Design
from jaxlogreg.tables.encoding import Encoding
from jaxlogreg.tables.features import Features
from jaxlogreg.tables.files import labels_file, open_tables
from jaxlogreg.tables.formats import format_of
from jaxlogreg.tables.levels import Category, Vocabulary
from jaxlogreg.tables.numbers import Means, NumberReader
from jaxlogreg.tables.roles import positions_in, roles_in
from jaxlogreg.tables.source import Chunk, Dialect, Table
from jaxlogreg.tables.spool import Piece, Spool
from jaxlogreg.tables.target import Counts, Target, check_so_far, find_target


def read_dataset(
    paths: Sequence[Path],
    dialect: Dialect,
    request: Request,
    progress: Callable[[int], object] = int,
) -> Dataset:
    """`progress` is told the number of rows read so far. Close the result with `with`."""
    with ExitStack() as on_failure:
        on_failure.callback((spool := Spool(request.memory)).clear)
        if format_of(paths[0], dialect) == "libsvm":
            dataset = libsvm.read_dataset(paths, dialect, request, spool, progress)
        else:
            dataset = _read_tables(paths, dialect, request, spool, progress)
        on_failure.pop_all()
    pa.default_memory_pool().release_unused()
    return dataset


def _read_tables(
    paths: Sequence[Path],
    dialect: Dialect,
    request: Request,
    spool: Spool,
    progress: Callable[[int], object],
) -> Dataset:
    if labels := labels_file(paths, request.target):
        request = replace(request, target="-1")
    expected = [request.target] if request.target not in (None, "first", "last") else []
    tables = open_tables(paths, dialect, [*filter(None, expected)], labels, account := Account())
    scan = _Scan(tables[0], request, spool, account)
    wanted = [scan.roles.target, *scan.roles.features, *scan.roles.extras.values()]
    positions = [positions_in(table, tables[0], wanted) for table in tables]
    for table, at in zip(tables, positions, strict=True):
        for chunk in table.chunks():
            scan.add(chunk, at)
            progress(scan.account.rows_read)
    scan.account.require_rows(paths)
    return scan.finish()


class _Scan:
    def __init__(self, first: Table, request: Request, spool: Spool, account: Account) -> None:
        self._first, self._request, self._spool = first, request, spool
        self.roles, self.account = roles_in(first, request), account
        self._features = Features(first, self.roles, self.account)
        self._labels = Vocabulary(first.names[self.roles.target], first.spelling, is_target=True)
        self._extras = dict(self.roles.extras)  # those that hold numbers
        self._cluster = self._extras.pop("cluster", None)
        self._clusters = Vocabulary(first.names[self._cluster or 0], first.spelling)
        if "trials" in self._extras:
            self._extras["successes"] = self.roles.target
        self._reader, self._means, self._counts = NumberReader({}), Means(), Counts()
        self._dtype = np.dtype(np.float32)  # until a file has wider numbers

    def add(self, chunk: Chunk, at: Mapping[int, int]) -> None:
        roles, features, names = self.roles, self._features, self._first.names
        fills = self._request.missing_numbers == "indicator"
        if (new := features.decide(chunk, at)) and self.account.rows_read and not fills:
            self._start_again(new)
        codes = {} if "trials" in self._extras else {"labels": (self._labels, roles.target)}
        codes |= {} if self._cluster is None else {"cluster": (self._clusters, self._cluster)}
        piece: Piece = {key: words.add(chunk, at[j]) for key, (words, j) in codes.items()}
        numbers = self._reader.read(
            chunk, [at[j] for j in features.numbers], [names[j] for j in features.numbers]
        )
        extras = self._reader.read_extras(chunk, {role: at[j] for role, j in self._extras.items()})
        spellings = {j: words.add(chunk, at[j]) for j, words in features.categories.items()}

        keep = filled = ~chunk.blank()
        if self._request.missing_numbers == "error":
            for row, k in np.argwhere(np.isnan(numbers) & filled[:, None])[:1].tolist():
                raise _missing_number(chunk.cell(row, at[features.numbers[k]]))
        for absent, columns in (
            *((words.is_missing(piece[key])[:, None], [j]) for key, (words, j) in codes.items()),
            *([] if fills else [(np.isnan(numbers), features.numbers)]),
            *((np.isnan(extras[role])[:, None], [j]) for role, j in self._extras.items()),
        ):
            keep = keep & self.account.usable(absent & filled[:, None], [names[j] for j in columns])
        for role in extras.keys() & {"weight", "trials"}:
            keep &= extras[role] > 0
        piece["numbers"] = numbers
        for part in (extras, spellings):
            piece.update(part.items())
        if not keep.all():
            piece = {key: array[keep] for key, array in piece.items()}

        if fills:  # later pieces may have more columns of numbers
            self._means.add([names[j] for j in features.numbers], piece["numbers"])
            piece["columns"] = np.array(features.numbers, int)
        if "weight" in piece and "labels" in piece:
            self._counts.add(self._labels.values()[piece["labels"]], piece["weight"])
        for key, (words, _) in codes.items():
            words.count(piece[key])
        for j, vocabulary in features.categories.items():
            vocabulary.count(piece[j])
        self.account.rows_read += int(filled.sum())
        self.account.rows += int(keep.sum())
        self._dtype = np.result_type(self._dtype, numbers.dtype)
        if keep.any():
            self._spool.append(piece)
        check_so_far(self._labels, self._request.any_label)
        features.drop_identifiers()

    def finish(self) -> Dataset:
        first, request, account = self._first, self._request, self.account
        if counted := "trials" in self._extras:
            classes = class_of = np.arange(2)
            target = Target(Category(self._labels.name, ("0", "1"), True, is_target=True), (0, 1))
        else:
            target, classes, class_of = find_target(
                self._labels, first.spelling, request.positive, request.any_label
            )
        if not request.any_label and request.positive is None and self._counts.fit(classes):
            weight = quoted(first.names[self.roles.extras["weight"]])
            raise ValueError(
                f"The target {quoted(target.labels.name)}, with values such as "
                f"{listed([*classes[-3:]])}, looks like counts of successes out of {weight}. Give "
                "that column to --trials, not --weight. If they are classes, add --any-label."
            )
        columns, level_of = self._features.finish()
        if not columns:
            reasons = [f"{name}: {reason}" for name, reason in account.left_out.items()]
            raise ValueError(
                "There is no column to fit on." + bool(reasons) * f" Left out: {listed(reasons)}."
            )
        extras = {role: first.names[j] for role, j in self.roles.extras.items()}
        if "offset" in extras and len(classes) > 2:
            raise ValueError(f"--offset is for two classes, and the target has {len(classes)}.")
        encoding = Encoding(
            columns=columns,
            target=target,
            weight=extras.get("weight"),
            offset=extras.get("offset"),
            trials=extras.get("trials"),
            width=None if first.has_header else len(first.names),
            spelling=first.spelling,
            units={name: unit for name, unit in self._reader.units.items() if unit},
            fills=self._means.fills(account.rows),
        )
        design, dtype, numeric = Design(encoding), self._dtype, self._features.numbers

        def encode(piece: Piece) -> Batch:
            empty = np.zeros(len(piece["numbers"]), np.int32)  # before a column's first value
            levels = [level[piece.get(j, empty)] for j, level in level_of.items()]
            numbers = np.asarray(piece["numbers"], dtype)
            if numbers.shape[1] < len(numeric):
                numbers = np.full((len(empty), len(numeric)), np.nan, dtype)
                numbers[:, np.isin(numeric, piece["columns"])] = piece["numbers"]
            X = design.matrix(numbers, levels)
            y = piece["successes"] if counted else class_of[piece["labels"]]
            return Batch(X, y, piece.get("weight"), piece.get("offset"))

        is_plain = design.terms == len(numeric)
        size = account.rows * (design.terms * dtype.itemsize if is_plain else design.row_bytes)
        dataset = Dataset(encoding, classes, account, design.terms, size, self._spool, encode)
        if counted:
            dataset.trials = self._spool.column("trials")
        if self._cluster is not None:
            dataset.cluster = self._clusters.levels().of_spelling[self._spool.column("cluster")]
        return dataset

    def _start_again(self, columns: list[int]) -> None:
        """Columns have shown their first numbers, so every row until now lacked them."""
        if self._request.missing_numbers == "error":
            raise _missing_number(self._first.cell(0, columns[0]))
        self.account.missing.update({self._first.names[j]: self.account.rows_read for j in columns})
        self.account.rows = 0
        self._spool.clear()
        for vocabulary in (self._labels, self._clusters, *self._features.categories.values()):
            vocabulary.forget_counts()


def _missing_number(cell: str) -> ValueError:
    return ValueError(
        f"{cell}: the number is missing. Fill it in, or give --missing-numbers drop or indicator."
    )

"""New files, read for a model that has been fitted: their columns and levels are matched to its."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.quoting import listed, quoted
from jaxlogreg.tables.binding import Binding, Choices, bind
from jaxlogreg.tables.dataset import Account, Unseen
from jaxlogreg.tables.design import Design
from jaxlogreg.tables.encoding import Encoding, name_of
from jaxlogreg.tables.files import labels_file, open_tables
from jaxlogreg.tables.libsvm import LibsvmTable, complete_rows, select
from jaxlogreg.tables.numbers import NumberReader
from jaxlogreg.tables.source import Chunk, Dialect, Texts, quoted_path
from jaxlogreg.tables.spelling import is_none


class Matched(NamedTuple):
    """All but `usable` and `kept` are of the usable rows only."""

    usable: np.ndarray
    X: Any
    y: Any  # indices into the classes, if the target is read
    extras: dict[str, np.ndarray]
    kept: list[Texts]


class Matcher:
    """Iterate over it once, for the files' rows in order; `account` then tells what was met."""

    def __init__(
        self, paths: Sequence[Path], dialect: Dialect, encoding: Encoding, choices: Choices
    ) -> None:
        self.account, self._encoding, self._choices = Account(), encoding, choices
        self._spelling = dialect.spelling
        self._labels = encoding.target.labels.index(self._spelling)
        self._sparse: list[LibsvmTable] = []
        self._bindings: list[Binding] = []
        if encoding.indices is not None:
            if choices.keep:
                raise ValueError("--keep is for tables; a LIBSVM file has no such columns.")
            self._sparse = [LibsvmTable(path, dialect) for path in paths]
            return
        if labels := labels_file(paths, choices.target):
            choices = replace(choices, target="-1")
        expected = [*map(name_of, encoding.columns), *filter(None, [choices.target])]
        tables = open_tables(paths, dialect, expected, labels, self.account)
        self._bindings = [bind(table, encoding, choices) for table in tables]

    @property
    def kept_names(self) -> list[str]:
        return [binding.table.names[j] for binding in self._bindings[:1] for j in binding.kept]

    def __iter__(self) -> Iterator[Matched]:
        for matched in self._libsvm() if self._sparse else self._tables():
            self.account.rows_read += len(matched.usable)
            self.account.rows += int(matched.usable.sum())
            yield matched

    def _tables(self) -> Iterator[Matched]:
        design = Design(replace(self._encoding, spelling=self._spelling))
        account, numeric = self.account, self._encoding.numbers
        fitted = [*numeric, *filter(None, [self._encoding.offset])]
        reader = NumberReader({**dict.fromkeys(fitted, ""), **self._encoding.units})
        for binding in self._bindings:
            for chunk in binding.table.chunks():
                numbers = reader.read(chunk, binding.numbers, numeric)
                extras = reader.read_extras(chunk, binding.extras)
                usable = account.usable(design.absent(numbers), numeric)
                for role, j in binding.extras.items():
                    absent = np.isnan(extras[role])[:, None]
                    usable &= account.usable(absent, [chunk.table.names[j]])
                y = self._classes(chunk, binding.target, usable)
                texts = [chunk.texts(j) for j in binding.categories]
                levels = design.levels(texts, usable, account.unseen, chunk.table.mark)
                X = design.matrix(np.asarray(numbers if usable.all() else numbers[usable]), levels)
                extras = {role: values[usable] for role, values in extras.items()}
                yield Matched(usable, X, y, extras, [chunk.texts(j) for j in binding.kept])

    def _libsvm(self) -> Iterator[Matched]:
        wanted = self._encoding.libsvm_indices()
        for table in self._sparse:
            for chunk, X in table.blocks():
                usable = complete_rows(X, self.account)
                y = self._classes(chunk, 0 if self._choices.labelled else None, usable)
                X = X if usable.all() else X[usable]
                if self._choices.guessed and wanted[0] == 1 and 0 in X.indices:
                    raise ValueError(f"{quoted_path(table.path)} has index 0: add --zero-based.")
                known = select(X.data, X.indices, X.indptr, wanted)
                if known.nnz < X.nnz:
                    unseen = self.account.unseen.setdefault("index", Unseen())
                    unseen.rows += int(np.count_nonzero(np.diff(X.indptr - known.indptr)))
                    indices = X.indices[~np.isin(X.indices, wanted)]
                    for index, rows in zip(*np.unique(indices, return_counts=True), strict=True):
                        unseen.add(str(index), str(index), int(rows))
                yield Matched(usable, known, y, {}, [])

    def _classes(self, chunk: Chunk, column: int | None, usable: np.ndarray) -> np.ndarray | None:
        """Rows that have no label are struck from `usable`."""
        if column is None:
            return None
        labels, index, texts = self._encoding.target.labels, self._labels, chunk.texts(column)
        keys = [labels.key(text, self._spelling, chunk.table.mark) for text in texts.spellings]
        for k, key in enumerate(keys):
            if key not in index and is_none(texts.spellings[k]):
                keys[k] = None
            elif key is not None and key not in index:
                raise ValueError(
                    f"{chunk.cell(texts.first_row(k), column)}: the label "
                    f"{quoted(texts.spellings[k].strip())} is none of the model's, which are "
                    f"{listed(labels.levels)}."
                )
        class_of = self._encoding.target.class_of
        y = np.array([-1 if key is None else class_of[index[key]] for key in keys])[texts.of_row]
        usable &= self.account.usable(y[:, None] < 0, [chunk.table.names[column]])
        return y[usable]

"""What the files came to: encoded rows for a fit, and an account of what was left out."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse, vstack

from jaxlogreg.quoting import counted, listed, quoted
from jaxlogreg.tables.encoding import Encoding
from jaxlogreg.tables.levels import MAX_LEVELS
from jaxlogreg.tables.numbers import MissingNumbers
from jaxlogreg.tables.spool import Piece, Spool

MAX_COEFFICIENTS = 200_000_000
MEMORY = 600 * 10**6


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for. Columns are names, positions or ranges, as they were typed."""

    target: str | None = None
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    base: Sequence[str] = ()  # each "column=level"
    weight: str | None = None
    offset: str | None = None
    trials: str | None = None
    cluster: str | None = None
    positive: str | None = None
    any_label: bool = False
    missing_numbers: MissingNumbers = "drop"
    memory: float = MEMORY  # bytes of rows; more are streamed from a temporary file


@dataclass
class Unseen:
    """The levels of one column that a model's fit never saw."""

    rows: int = 0
    counts: Counter[str] = field(default_factory=Counter)  # rows, by level
    is_cut: bool = False  # whether there were too many levels to keep
    _shown: dict[str | None, str] = field(default_factory=dict)

    def add(self, key: str | None, spelling: str, rows: int) -> None:
        """A level goes by the first of its spellings."""
        if key in self._shown or len(self._shown) < MAX_LEVELS:
            self.counts[self._shown.setdefault(key, spelling)] += rows
        else:
            self.is_cut = True

    def remark(self, column: str) -> str:
        return (
            f"Unseen levels of {quoted(column)} add nothing to the logit, in "
            f"{counted(self.rows, 'row')}: {tally(self.counts, 4)}{', at least' * self.is_cut}."
        )


@dataclass
class Account:
    rows_read: int = 0
    rows: int = 0  # of those, how many are used
    rows_above: int = 0  # titles and the like
    files_skipped: list[Path] = field(default_factory=list)  # in folders, as not Parquet
    missing: Counter[str] = field(default_factory=Counter)  # rows, by column
    left_out: dict[str, str] = field(default_factory=dict)  # columns, with the reason
    respelled: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    unseen: dict[str, Unseen] = field(default_factory=dict)  # by column

    def usable(self, absent: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Count the missing cells of each column, and return the rows that have none."""
        if not absent.any():
            return np.ones(len(absent), bool)
        counts = absent.sum(0)
        self.missing.update({names[j]: int(counts[j]) for j in np.flatnonzero(counts).tolist()})
        return np.count_nonzero(absent, axis=1) == 0

    def require_rows(self, paths: Sequence[Any]) -> None:
        files = listed(list(map(str, paths)), 3)
        if not self.rows_read:
            raise ValueError(f"There are no rows of data in {files}.")
        if not self.rows:
            worst = [name for name, _ in self.missing.most_common()]
            cause = f"lacks a value in one of {listed(worst)}" if worst else "has a weight of 0"
            raise ValueError(f"No row of {files} can be used: each {cause}.")


def tally(counts: Mapping[str, int], most: int = 8) -> str:
    names = sorted(counts, key=lambda name: -counts[name])
    shown = ", ".join(f"{quoted(name)} ({counts[name]:,})" for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


class Batch(NamedTuple):
    X: Any
    y: np.ndarray  # indices into the classes
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None

    @staticmethod
    def joined(X: Any, parts: Sequence["Batch"]) -> "Batch":
        """X with all that goes with the rows of `parts`."""
        _, *others = zip(*parts, strict=True)
        joined: Any = (None if part[0] is None else np.concatenate(part) for part in others)
        return Batch(X, *joined)


@dataclass
class Dataset:
    encoding: Encoding
    classes: np.ndarray
    account: Account
    terms: int
    size: int  # of X, in bytes
    spool: Spool
    encode: Callable[[Piece], Batch]
    trials: np.ndarray | None = None  # of each row; y then holds the successes
    cluster: np.ndarray | None = None

    def __post_init__(self) -> None:
        logits = len(self.classes) if len(self.classes) > 2 else 1
        if logits * self.terms > MAX_COEFFICIENTS:
            raise ValueError(
                f"{len(self.classes):,} classes and {self.terms:,} terms make more coefficients "
                f"than the limit, {MAX_COEFFICIENTS:,}."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.spool.clear()

    @property
    def is_large(self) -> bool:
        return self.spool.on_disk or self.size > self.spool.budget

    def batches(self) -> Iterator[Batch]:
        return map(self.encode, self.spool)

    def whole(self) -> Batch:
        """All rows at once. It can be called only once, as it takes the spool's memory."""
        parts: list[Batch] = []
        X, start = None, 0
        for batch in map(self.encode, self.spool.drain()):
            if not issparse(batch.X):
                if X is None:  # in the order of the pieces, which makes copying them quick
                    X = np.empty_like(batch.X, shape=(self.account.rows, self.terms), subok=False)
                X[start : (start := start + len(batch.y))] = batch.X
                batch = batch._replace(X=None)
            parts.append(batch)
        return Batch.joined(vstack([part.X for part in parts], "csr") if X is None else X, parts)

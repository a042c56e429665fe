"""Parsed rows, kept for the fit: in memory up to a budget, and beyond it in a temporary file."""

from collections.abc import Iterator
from tempfile import TemporaryFile, gettempdir
from threading import Lock
from typing import IO, Any, NamedTuple

import numpy as np

Piece = dict[Any, np.ndarray]


class _Stored(NamedTuple):
    position: int
    dtype: np.dtype


class Spool:
    """The file has no name, so it is gone when the process ends, however it ends."""

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self._pieces: list[dict[Any, np.ndarray | _Stored]] = []
        self._bytes = 0
        self._file: IO[bytes] | None = None
        self._lock = Lock()  # a fit may read ahead in one pass while it starts the next

    @property
    def on_disk(self) -> bool:
        return self._file is not None

    def append(self, piece: Piece) -> None:
        self._pieces.append(dict(piece))
        self._bytes += sum(array.nbytes for array in piece.values() if not _is_mapped(array))
        if self._bytes > self.budget:
            for held in self._pieces[-1:] if self.on_disk else self._pieces:
                for key, array in held.items():
                    if isinstance(array, np.ndarray) and not _is_mapped(array):
                        held[key] = self._store(array)

    def __iter__(self) -> Iterator[Piece]:
        return map(self._loaded, self._pieces)

    def drain(self) -> Iterator[Piece]:
        """Each piece for the last time, so that its memory is free for what is made of it."""
        while self._pieces:
            yield self._loaded(self._pieces.pop(0))

    def clear(self) -> None:
        if self._file is not None:
            self._file.close()
        self._pieces, self._bytes, self._file = [], 0, None

    def _store(self, array: np.ndarray) -> _Stored:
        if self._file is None:
            self._file = TemporaryFile(buffering=0)  # noqa: SIM115
        stored = _Stored(self._file.tell(), array.dtype)
        try:
            np.lib.format.write_array(self._file, _narrowest(array), allow_pickle=False)
        except OSError as error:
            raise OSError(
                f"The parsed rows do not fit in {gettempdir()!r} ({error}). Set TMPDIR to a folder "
                "with more room."
            ) from None
        return stored

    def _loaded(self, piece: dict[Any, np.ndarray | _Stored]) -> Piece:
        return {
            key: self._load(held) if isinstance(held, _Stored) else held
            for key, held in piece.items()
        }

    def _load(self, stored: _Stored) -> np.ndarray:
        assert self._file is not None
        with self._lock:
            self._file.seek(stored.position)
            array = np.lib.format.read_array(self._file, allow_pickle=False)
        return array.astype(stored.dtype, copy=False)


def _is_mapped(array: np.ndarray) -> bool:
    """A view of the user's .npy file is on disk already."""
    return isinstance(array, np.memmap) and array.filename is not None


def _narrowest(array: np.ndarray) -> np.ndarray:
    """Without loss. A digit and its comma would otherwise grow from two bytes to eight."""
    for dtype in (np.int8, np.int16, np.float32):
        with np.errstate(all="ignore"):
            if all(np.array_equal(part.astype(dtype), part) for part in (array[:8], array)):
                return array.astype(dtype)
    return array

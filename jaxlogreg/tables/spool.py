"""Parsed rows, kept for the fit: in memory up to a budget, and beyond it in a temporary file."""

from collections.abc import Iterator
from dataclasses import dataclass
from tempfile import TemporaryFile, gettempdir
from threading import Lock
from typing import IO, Any

import numpy as np

Piece = dict[Any, np.ndarray]


@dataclass
class _Held:
    dtype: np.dtype
    array: np.ndarray | None  # None once it is in the file
    position: int = 0


class Spool:
    """The file has no name, so it is gone when the process ends, however it ends."""

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self._pieces: list[dict[Any, _Held]] = []
        self._bytes = 0
        self._file: IO[bytes] | None = None
        self._lock = Lock()  # a fit may read ahead in one pass while it starts the next

    @property
    def on_disk(self) -> bool:
        return self._file is not None

    def append(self, piece: Piece) -> None:
        arrays = {
            key: each if _is_mapped(each) else _narrowest(each) for key, each in piece.items()
        }
        self._pieces.append({key: _Held(piece[key].dtype, arrays[key]) for key in piece})
        self._bytes += sum(array.nbytes for array in arrays.values() if not _is_mapped(array))
        if self._bytes > self.budget:
            for parts in self._pieces[-1:] if self.on_disk else self._pieces:
                for held in parts.values():
                    self._store(held)

    def __iter__(self) -> Iterator[Piece]:
        return map(self._loaded, self._pieces)

    def column(self, key: Any) -> np.ndarray:
        """One array of every piece, joined."""
        return np.concatenate([self._loaded({key: parts[key]})[key] for parts in self._pieces])

    def drain(self) -> Iterator[Piece]:
        """Each piece for the last time, so that its memory is free for what is made of it."""
        while self._pieces:
            yield self._loaded(self._pieces.pop(0))

    def clear(self) -> None:
        if self._file is not None:
            self._file.close()
        self._pieces, self._bytes, self._file = [], 0, None

    def _store(self, held: _Held) -> None:
        if held.array is None or _is_mapped(held.array):
            return
        if self._file is None:
            self._file = TemporaryFile(buffering=0)  # noqa: SIM115
        try:
            held.position = self._file.tell()
            np.lib.format.write_array(self._file, held.array, allow_pickle=False)
        except OSError as error:
            raise OSError(
                f"The parsed rows do not fit in {gettempdir()!r} ({error}). Set TMPDIR to a folder "
                "with more room."
            ) from None
        held.array = None

    def _loaded(self, parts: dict[Any, _Held]) -> Piece:
        return {key: self._load(held).astype(held.dtype, copy=False) for key, held in parts.items()}

    def _load(self, held: _Held) -> np.ndarray:
        if held.array is not None:
            return held.array
        assert self._file is not None
        with self._lock:
            self._file.seek(held.position)
            return np.lib.format.read_array(self._file, allow_pickle=False)


def _is_mapped(array: np.ndarray) -> bool:
    """A view of the user's .npy file is on disk already."""
    return isinstance(array, np.memmap) and array.filename is not None


def _narrowest(array: np.ndarray) -> np.ndarray:
    """A copy that loses nothing. A digit and its comma would otherwise grow to eight bytes.

    Arrow can then reuse its own buffer, which it would never have given back to the system.
    """
    with np.errstate(all="ignore"):
        for dtype in (np.int8, np.int16, np.float32) if array.itemsize > 4 else (np.int8, np.int16):
            if np.array_equal(array[:64].astype(dtype), array[:64]):
                narrow = array.astype(dtype)
                if np.array_equal(narrow, array):
                    return narrow
    return array.copy(order="K")

"""The checkpoint file: plain arrays, written atomically, and refused by any other fit."""

import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from time import perf_counter
from typing import Any
from zipfile import BadZipFile

import numpy as np

from jaxlogreg.fitting.atomic import replacing
from jaxlogreg.fitting.identity import differences
from jaxlogreg.solvers.checkpoint import Snapshot

_FORMAT = "jaxlogreg checkpoint 1"
_FREE_SECONDS, _SHARE = 0.5, 0.05  # writing may take this long, and then this share of the time


def checkpoint_path(checkpoint: Any) -> Path:
    """Checked before any pass is spent."""
    if not isinstance(checkpoint, str | os.PathLike):
        raise ValueError(f"checkpoint must be the path of a file, not {checkpoint!r}.")
    path = Path(checkpoint).absolute()
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"checkpoint must name a file in a folder that exists, not {str(path)!r}.")
    return path


def read_checkpoint(path: Path) -> bytes:
    """Nothing, if there is none yet."""
    return path.read_bytes() if path.exists() else b""


class CheckpointFile:
    def __init__(
        self, path: Path, content: bytes, identity: Mapping[str, str], *, writes: bool = True
    ) -> None:
        """`content` is what the file holds now; of several processes, only one `writes`."""
        self._path, self._identity, self._writes = path, identity, writes
        self.saved = self._parse(content) if content else None
        self._started, self._spent = perf_counter(), 0.0

    def due(self) -> bool:
        allowed = _FREE_SECONDS + _SHARE * (perf_counter() - self._started)
        return self._writes and self._spent <= allowed

    def save(self, snapshot: Snapshot) -> None:
        if not self._writes:
            return
        started, header = perf_counter(), json.dumps([_FORMAT, self._identity])
        with replacing(self._path) as temporary, temporary.open("wb") as file:
            np.savez(file, header=header, **snapshot.to_arrays())
        self._spent += perf_counter() - started

    def _parse(self, content: bytes) -> Snapshot:
        remedy = "It has been left as it is. Delete it to start afresh, or give another path."
        try:
            arrays = dict(np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False))
            kind, identity = json.loads(arrays["header"].item())
            snapshot = Snapshot.from_arrays(arrays) if kind == _FORMAT else None
        except (BadZipFile, EOFError, KeyError, NotImplementedError, TypeError, ValueError):
            snapshot = None
        if snapshot is None:
            raise ValueError(
                f"{str(self._path)!r} is damaged, or is not a checkpoint of this version. {remedy}"
            )
        if different := differences(identity, self._identity, "there", "here"):
            raise ValueError(
                f"The checkpoint {str(self._path)!r} is of a fit with other data or settings: "
                f"{different}. {remedy}"
            )
        return snapshot

"""The checkpoint file: plain arrays, written atomically, and refused by any other fit."""

import io
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from jaxlogreg.fitting.atomic import is_stream, replacing
from jaxlogreg.quoting import differences
from jaxlogreg.solvers.checkpoint import Snapshot

_FORMAT = "jaxlogreg checkpoint 1"
_REMEDY = "It has been left as it is. Delete it to start afresh, or give another path."
_FREE_SECONDS, _SHARE = 0.5, 0.05  # writing may take this long, and then this share of the time


class CheckpointFile:
    def __init__(self, path: Any) -> None:
        """It is read before any pass is spent."""
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be the path of a file, not {path!r}.")
        self._path = Path(path).absolute()
        content = self._read()
        self._identity, self.saved = self._parse(content) if content else ({}, None)
        self._started, self._spent = perf_counter(), 0.0

    def claim(self, identity: Mapping[str, str]) -> None:
        """Take the file for this fit, unless it is another's."""
        if self.saved and (different := differences(self._identity, identity, "there", "here")):
            raise ValueError(
                f"The checkpoint {str(self._path)!r} is of a fit with other data or settings: "
                f"{different}. {_REMEDY}"
            )
        self._identity = dict(identity)

    def due(self) -> bool:
        return self._spent <= _FREE_SECONDS + _SHARE * (perf_counter() - self._started)

    def save(self, snapshot: Snapshot) -> None:
        started, header = perf_counter(), json.dumps([_FORMAT, self._identity])
        with replacing(self._path) as temporary, temporary.open("wb") as file:
            np.savez(file, header=header, **snapshot.to_arrays())
        self._spent += perf_counter() - started

    def _read(self) -> bytes:
        path = self._path
        if is_stream(path) or not os.access(path.parent, os.W_OK):
            raise ValueError(
                f"checkpoint must name a file in a folder that can be written, not {str(path)!r}."
            )
        return path.read_bytes() if path.exists() else b""

    def _parse(self, content: bytes) -> tuple[dict[str, str], Snapshot | None]:
        with suppress(Exception):  # zipfile, json and NumPy each fail in many ways on damaged bytes
            arrays = _arrays(content)
            kind, identity = json.loads(arrays["header"].item())
            if kind == _FORMAT:
                return identity, Snapshot.from_arrays(arrays)
        raise ValueError(
            f"{str(self._path)!r} is damaged, or is not a checkpoint of this version. {_REMEDY}"
        )


def _arrays(content: bytes) -> dict[str, np.ndarray]:
    with ZipFile(io.BytesIO(content)) as archive:
        # NumPy may stop reading before a checksum, and a damaged length hides members in a comment.
        if archive.testzip() or any(member.comment for member in archive.infolist()):
            raise BadZipFile
    return dict(np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False))

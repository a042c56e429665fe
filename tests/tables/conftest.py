from types import SimpleNamespace

import pytest
from scipy.sparse import issparse

from jaxlogreg.tables import binary, delimited, libsvm
from jaxlogreg.tables.dataset import Request
from jaxlogreg.tables.scan import read_dataset
from jaxlogreg.tables.source import Dialect


@pytest.fixture
def read(tmp_path):
    """Reads files, or the content of files, as a fit would."""

    def read(*files, dialect=None, name="data.csv", **request):
        paths = []
        for k, file in enumerate(files):
            if isinstance(file, str | bytes):
                content, file = file, tmp_path / f"{k or ''}{name}"
                file.write_bytes(content.encode() if isinstance(content, str) else content)
            paths.append(file)
        request = Request(**{"target": "sick"} | request)
        with read_dataset(paths, dialect or Dialect(), request) as dataset:
            on_disk, batch = dataset.spool.on_disk, dataset.whole()
        return SimpleNamespace(
            **batch._asdict() | {"X": batch.X.toarray() if issparse(batch.X) else batch.X},
            sparse=issparse(batch.X),
            on_disk=on_disk,
            terms=dataset.encoding.terms(),
            classes=dataset.classes.tolist(),
            account=dataset.account,
        )

    return read


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1_000)
    monkeypatch.setattr(delimited, "_BLOCK_ROWS", 1)
    monkeypatch.setattr(libsvm, "BLOCK_BYTES", 200)
    monkeypatch.setattr(binary, "CHUNK_CELLS", 1)
    monkeypatch.setattr(binary, "_MIN_ROWS", 16)

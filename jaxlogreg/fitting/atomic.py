"""Writing a file so that readers see the old one or the whole new one, never a part."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty temporary file that takes the place of `path` if the block succeeds.

    On any failure the temporary file is removed and `path` is left as it was. A link is followed,
    and a file that is replaced passes on its permissions. The temporary name ends as `path` does,
    for writers that choose a format by it. A device or a pipe cannot be replaced, and is yielded
    itself.
    """
    given = Path(path)
    if given.is_dir():
        raise IsADirectoryError(f"cannot write {given}: it is a folder; name a file")
    if given.exists() and not given.is_file():
        yield given
        return
    target = given.resolve()
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"cannot write {given}: the file is read-only")
    temporary = target.with_name(f".{secrets.token_hex(6)}.{target.name[-50:]}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(given)) from None
    try:
        _inherit_mode(target, temporary)  # before the content, which may be private
        yield temporary
        _inherit_mode(target, temporary)  # some writers make the file anew
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def _inherit_mode(target: Path, temporary: Path) -> None:
    if target.exists():
        shutil.copymode(target, temporary)

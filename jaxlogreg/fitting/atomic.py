"""Writing a file so that readers see the old one or the whole new one, never a part."""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

if sys.platform != "win32":
    import fcntl

_PREFIX = ".jaxlogreg-"
_TEMPORARY = re.compile(re.escape(_PREFIX) + r"[0-9a-f]{12}\.")
_DESCRIPTOR = re.compile(r"/(?:dev|proc/\d+(?:/task/\d+)?)/fd/(\d+)")
_MAX_LINKS = 40


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty temporary file that takes the place of `path` if the block succeeds.

    On any failure the temporary file is removed and `path` is left as it was. A link is followed,
    and a file that is replaced passes on its permissions. The temporary name ends as `path` does,
    for writers that choose a format by it. A device or a pipe cannot be replaced, and is yielded
    itself. A file that is already open, such as /dev/stdout after `>>`, is added to.
    """
    given = Path(path)
    if given.is_dir():
        raise IsADirectoryError(f"cannot write {given}: it is a folder; name a file")
    if given.exists() and not given.is_file():
        yield given
    elif (descriptor := descriptor_of(given)) is not None:
        # Opening it by name would empty it. The copy is for writers that seek.
        with open(descriptor, "wb", closefd=False) as stream, TemporaryFile() as whole:
            yield Path(f"/dev/fd/{whole.fileno()}")
            whole.seek(0)
            shutil.copyfileobj(whole, stream)
    else:
        target = given.resolve()
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(f"cannot write {given}: the file is read-only")
        _remove_abandoned(target.parent)
        with _locked_temporary(target, given) as temporary:
            _inherit_mode(target, temporary)  # before the content, which may be private
            yield temporary
            _inherit_mode(target, temporary)  # some writers make the file anew
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            os.replace(temporary, target)


def descriptor_of(path: Path) -> int | None:
    """The file descriptor that a path such as /dev/stdout or /dev/fd/3 stands for."""
    for _ in range(_MAX_LINKS):
        path = path.parent.resolve() / path.name
        if found := _DESCRIPTOR.fullmatch(str(path)):
            return int(found[1])
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def is_stream(path: Path) -> bool:
    """Whether the path is a device, a pipe or an open file, which `replacing` does not replace."""
    return (path.exists() and not path.is_file()) or descriptor_of(path) is not None


@contextmanager
def _locked_temporary(target: Path, given: Path) -> Iterator[Path]:
    """The lock tells other saves that the file is in use. It ends with the process."""
    while True:
        temporary = target.with_name(f"{_PREFIX}{secrets.token_hex(6)}.{target.name[-50:]}")
        try:
            file = temporary.open("xb")
        except OSError as error:
            raise type(error)(error.errno, error.strerror, str(given)) from None
        try:
            if sys.platform == "win32":
                file.close()  # an open file cannot be renamed there
            else:
                with suppress(OSError):  # some network file systems have no locks
                    fcntl.flock(file, fcntl.LOCK_EX)
            if temporary.exists():  # or else another save removed it just before the lock
                yield temporary
                return
        finally:
            file.close()
            temporary.unlink(missing_ok=True)


def _remove_abandoned(folder: Path) -> None:
    """A temporary file that nobody has locked was left by a save that was killed."""
    if sys.platform == "win32" or not os.access(folder, os.R_OK | os.X_OK):
        return
    for name in filter(_TEMPORARY.match, os.listdir(folder)):
        with suppress(OSError), open(folder / name, "rb+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.unlink(folder / name)


def _inherit_mode(target: Path, temporary: Path) -> None:
    if target.exists():
        shutil.copymode(target, temporary)

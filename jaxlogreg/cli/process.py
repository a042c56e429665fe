"""How the program ends: with an exit code and at most a short message, never a traceback."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from typer.core import TyperGroup

from jaxlogreg.fitting.display import printable
from jaxlogreg.terminal import LenientStream

CHECK_FAILED, BAD_INPUT, NOT_CONVERGED = 1, 2, 3
_BY_SIGNAL = 128
_BROKEN_PIPE = _BY_SIGNAL + 13
# More than the imports make: collecting among them takes a tenth of a small fit, and frees nothing.
_OBJECTS_PER_COLLECTION = 500_000


class Commands(TyperGroup):
    def main(self, args: Sequence[str] | None = None, *_: Any, **options: Any) -> NoReturn:
        args = list(sys.argv[1:] if args is None else args) or ["--help"]
        options["standalone_mode"] = False
        try:
            sys.exit(super().main(args, **options) or 0)
        except Exception as error:
            if (message := _message(error)) is None:
                raise
            print(f"Error: {printable(message)}", file=sys.stderr)
            sys.exit(BAD_INPUT)

    def invoke(self, ctx: Any) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()  # here, where a failure to write can still be told
        except BrokenPipeError:  # as after `| head`, which is no failure to report
            sys.exit(_BROKEN_PIPE)


def run_and_exit(app: Callable[..., Any]) -> None:
    """Run as a process of its own, whose global settings are ours to choose."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_BY_SIGNAL + number))
    _open_closed_streams()
    sys.stderr = LenientStream(sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="jaxlogreg")
    except SystemExit as end:
        # Every file is closed by now, and unloading JAX would take a tenth of a small fit.
        with suppress(OSError):
            sys.stdout.flush()
        sys.stderr.flush()
        os._exit(int(end.code or 0))


def _open_closed_streams() -> None:
    """Or the next file to be opened would take a stream's number, and get what is sent there."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    if sys.stdout is None:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115


def _message(error: Exception) -> str | None:
    """None for a fault of ours, whose traceback is wanted."""
    if hasattr(error, "format_message"):  # Typer's errors moved between its versions
        return f"{error.format_message().rstrip('.')}. See --help."
    if isinstance(error, OSError) and error.filename:
        return f"{os.fsdecode(error.filename)!r}: {error.strerror}."
    if isinstance(error, MemoryError):
        return f"There is not enough memory. {error}"
    return str(error) if isinstance(error, ValueError | OSError | ImportError) else None

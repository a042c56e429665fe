"""Standard error for progress and remarks, which are never worth the loss of a fit."""

from contextlib import suppress
from typing import Any, TextIO


class LenientStream:
    """Drops its text if the stream is absent, closed or broken."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._try("write", text)
        return len(text)

    def flush(self) -> None:
        self._try("flush")

    def isatty(self) -> bool:
        return bool(self._try("isatty"))

    def _try(self, method: str, *arguments: str) -> Any:
        with suppress(AttributeError, OSError, ValueError):
            return getattr(self._stream, method)(*arguments)

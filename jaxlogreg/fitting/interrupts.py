"""Ctrl-C that cannot get lost.

JAX runs Python code at each garbage collection. If Ctrl-C falls there, as it can while JAX
compiles, Python reports the exception as ignored and carries on.
"""

import _thread
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_DELAY = 0.01  # seconds; pressed again at once, it would be lost in the same place


@contextmanager
def interruptible() -> Iterator[None]:
    """Press Ctrl-C again if Python has had to ignore it. Only the main thread ever gets it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        if unraisable.exc_type is KeyboardInterrupt:
            threading.Timer(_DELAY, _thread.interrupt_main).start()
        else:
            previous(unraisable)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = previous

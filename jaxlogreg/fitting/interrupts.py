"""Ctrl-C that cannot get lost, and SIGTERM that a joint fit can act on."""

import _thread
import ctypes
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from jaxlogreg.data import processes

_DELAY = 0.01  # seconds; pressed again at once, it would be lost in the same place


@contextmanager
def interruptible() -> Iterator[None]:
    """Press Ctrl-C again if Python has had to ignore it. Only the main thread ever gets it.

    JAX runs Python code at each garbage collection. If Ctrl-C falls there, as it can while JAX
    compiles, Python reports the exception as ignored and carries on.
    """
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


@contextmanager
def deferring_sigterm() -> Iterator[Callable[[], bool]]:
    """For a joint fit. Gives a function that tells whether this process has had SIGTERM.

    If any has, all raise `SystemExit` at the end of the block, so that no script goes on with an
    unfinished model. A handler of the caller's is called first.
    """
    received, previous = threading.Event(), signal.getsignal(signal.SIGTERM)
    with _handling_sigterm(lambda *_: received.set()):
        yield received.is_set
        terminated = processes.meet("SIGTERM", received.is_set()).any()
    if received.is_set() and callable(previous):
        previous(signal.SIGTERM, None)
    if terminated:
        raise SystemExit(128 + signal.SIGTERM)


@contextmanager
def _handling_sigterm(handler: Callable[..., None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # `jax.distributed` installs its handler from C, where the signal module cannot see it.
    number, pointer = ctypes.c_int, ctypes.c_void_p
    native = ctypes.PYFUNCTYPE(pointer, number)(("PyOS_getsig", ctypes.pythonapi))(signal.SIGTERM)
    restore = ctypes.PYFUNCTYPE(pointer, number, pointer)(("PyOS_setsig", ctypes.pythonapi))
    previous = signal.signal(signal.SIGTERM, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
        restore(signal.SIGTERM, native)

"""Ordinary functions that can be suspended at any depth of calls, which takes a thread for each.

Only one of a coroutine and its caller runs at a time, so results do not depend on timing.
"""

from collections.abc import Callable
from concurrent.futures import CancelledError
from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from threading import Thread
from typing import Any

_CANCEL = object()

current: ContextVar[Any] = ContextVar("coroutine", default=None)  # in which this code runs


class Coroutine:
    def __init__(self, function: Callable[[], Any]) -> None:
        """It starts at the first `resume`."""
        self.done = False
        self.value: Any = None  # what it last gave to `suspend`; once it is done, its result
        self._inbox, self._outbox = SimpleQueue[Any](), SimpleQueue[BaseException | None]()
        Thread(target=copy_context().run, args=(self._run, function), daemon=True).start()

    def resume(self, message: Any = None) -> None:
        """Run it until it suspends, returns or raises."""
        self._inbox.put(message)
        if (error := self._outbox.get()) is not None:
            raise error

    def suspend(self, value: Any = None) -> Any:
        """From within: wait for the message of the next `resume`."""
        self.value = value
        self._outbox.put(None)
        return self._receive()

    def cancel(self) -> None:
        """End it where it is suspended, or next suspends. Ctrl-C must not wait for that."""
        self._inbox.put(_CANCEL)

    def _receive(self) -> Any:
        if (message := self._inbox.get()) is _CANCEL:
            raise CancelledError
        return message

    def _run(self, function: Callable[[], Any]) -> None:
        current.set(self)
        try:
            self._receive()
            self.value, self.done = function(), True
        except BaseException as error:
            self._outbox.put(error)
        else:
            self._outbox.put(None)

"""A progress bar for long fits, on standard error, and only if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from math import log
from time import perf_counter
from typing import Any

from jaxlogreg.solvers.driver import Iterate
from jaxlogreg.solvers.method import Settings
from jaxlogreg.terminal import LenientStream

DELAY = 1.0  # seconds; a shorter fit shows nothing


@contextmanager
def progress_bar(settings: Settings) -> Iterator[Callable[[Iterate], None] | None]:
    """A function to show each iterate to, if there is a terminal. The bar is erased at the end."""
    started, bar, stream = perf_counter(), None, LenientStream(sys.stderr)

    def show(iterate: Iterate) -> None:
        nonlocal bar
        if bar is None and perf_counter() - started >= DELAY:
            bar = stack.enter_context(_new_bar(stream))
        if bar is not None:
            text = f"iteration {iterate.iteration}  gap {iterate.gap:.0e}"
            bar.update(bar.task_ids[0], completed=_fraction(iterate, settings), description=text)

    with ExitStack() as stack:
        yield show if stream.isatty() else None


def _fraction(iterate: Iterate, settings: Settings) -> float:
    """The fit ends at max_iter or at tol, whichever is nearer; the gap falls geometrically."""
    towards_tol = log(iterate.gap) / log(settings.tol) if 0 < settings.tol < iterate.gap < 1 else 0
    return max(iterate.iteration / max(settings.max_iter, 1), towards_tol)


def _new_bar(stream: Any) -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = BarColumn(), "{task.description}", TimeElapsedColumn()
    bar = Progress(
        *columns,
        console=Console(file=stream),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,  # fits in several threads would put back each other's stand-ins
    )
    bar.add_task("", total=1)
    return bar

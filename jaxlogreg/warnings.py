"""The library's warnings."""

import os
import warnings
from pathlib import Path

_PACKAGE = f"{Path(__file__).parent}{os.sep}"


class FitWarning(UserWarning):
    """A fit ended without reaching an optimum."""


class ConvergenceWarning(FitWarning):
    """The solver ran out of iterations, stalled or diverged."""


class SeparationWarning(FitWarning):
    """There is no optimum, because some coefficients improve the fit without end."""


def warn(warning: Warning) -> None:
    """Emit a warning from the line on which the user called the library."""
    warnings.warn(warning, stacklevel=2, skip_file_prefixes=(_PACKAGE,))

"""What makes two fits the same fit, as short texts that can be stored and compared."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from zlib import crc32

import jax
import numpy as np

from jaxlogreg.data.checksum import checksum
from jaxlogreg.inputs.dataset_info import label_keys
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.maths.sums import Params
from jaxlogreg.solvers import rules


def data_identity(problem: Problem) -> dict[str, str]:
    """It costs a pass, unless the rows are a stream. Their order does not count."""
    rows = problem.rows
    return {
        "the shape of X": f"{rows.n} x {rows.width}",
        "the classes": _digest(problem.classes.tolist()),
        "the column names": _digest(problem.names),
        "the rows": f"checksum {checksum(rows, label_keys(problem.classes)):08x}",
    }


def options_identity(**options: Any) -> dict[str, str]:
    return {name: _describe(value) for name, value in options.items()}


def _describe(value: Any) -> str:
    value = getattr(value, "params", value)
    if hasattr(value, "init") and hasattr(value, "update"):
        return f"an optimizer with {_digest(_program(value))}"
    if callable(value):
        return f"a schedule with {_digest(_some_rates(value))}"
    if isinstance(value, Mapping):
        return _digest(sorted((str(label), float(weight)) for label, weight in value.items()))
    if isinstance(value, np.ndarray):
        return _digest(value.tobytes())
    if isinstance(value, tuple):
        return _digest([np.asarray(part, np.float64).tobytes() for part in value])
    return str(value)


def _digest(value: Any) -> str:
    return f"checksum {crc32(ascii(value).encode()):08x}"


def _program(optimizer: Any) -> str:
    """An optimizer hides its settings in closures, but they all show in the code of an update."""
    rule = rules.Optax(optimizer)

    def update(params: Params) -> Any:
        state = rules.settled_state(rule, params)
        value_fn = rules.with_gradient(lambda params: (params.intercept, params))
        return rule.update(params, state, params, params.intercept, value_fn)

    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        params = Params(jax.numpy.ones(2), jax.numpy.ones(()))
        return jax.jit(update).lower(params).as_text()


def _some_rates(schedule: Any) -> list[str]:
    rates = []
    with suppress(LookupError, ArithmeticError, ValueError), jax.enable_x64(True):
        for power in range(25):  # a schedule need not be defined beyond the fit's last update
            rates.append(f"{float(schedule(2**power - 1)):.6g}")
    return rates

"""A fit's options, checked before any data is read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jaxlogreg.fitting.identity import options_identity
from jaxlogreg.fitting.penalties import read_penalty
from jaxlogreg.inputs.checks import require_flag, require_integer, require_number
from jaxlogreg.inputs.tracers import require_concrete, require_concrete_closure
from jaxlogreg.solvers.choice import settings_for
from jaxlogreg.solvers.driver import Iterate
from jaxlogreg.solvers.method import Schedule, Settings


@dataclass(kw_only=True)
class Options:
    """See `fit`."""

    l2: Any = None
    l1: Any = 0.0
    standardize: bool = False
    class_weight: Any = None
    fit_intercept: bool = True
    solver: Any = "auto"
    tol: float | None = None
    max_iter: int | None = None
    learning_rate: float | Schedule | None = None
    batch_size: int | None = None
    precondition: bool = True
    seed: int = 0
    init: Any = None
    callback: Callable[[Iterate], object] | None = None
    kernel: bool = True
    penalty_factor: Any = None  # of a path
    column_scales: Any = None  # for `standardize`, if a path has them already

    def __post_init__(self) -> None:
        require_concrete("init", getattr(self.init, "params", self.init))
        require_concrete_closure("solver", self.solver)
        require_concrete_closure("learning_rate", self.learning_rate)
        self.l1 = read_penalty("l1", self.l1)
        for name in ("l2", "penalty_factor"):
            if getattr(self, name) is not None:
                setattr(self, name, read_penalty(name, getattr(self, name)))
        if not (self.learning_rate is None or callable(self.learning_rate)):
            self.learning_rate = require_number("learning_rate", self.learning_rate, positive=True)
        for name in ("fit_intercept", "precondition", "kernel", "standardize"):
            setattr(self, name, require_flag(name, getattr(self, name)))
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function of one iterate, not {self.callback!r}.")
        self.seed = require_integer("seed", self.seed, least=0)
        if self.tol is not None:
            self.tol = require_number("tol", self.tol)
        if self.max_iter is not None:
            self.max_iter = require_integer("max_iter", self.max_iter, least=0)
        if self.batch_size is not None:
            self.batch_size = require_integer("batch_size", self.batch_size, least=1)
        self.settings(rows=1)  # for the options that do not go together

    def settings(self, rows: int) -> Settings:
        return settings_for(
            self.solver,
            rows,
            tol=self.tol,
            max_iter=self.max_iter,
            learning_rate=self.learning_rate,
            batch_size=self.batch_size,
            precondition=self.precondition,
            l1=self.l1,
        )

    def identity(self, *, without: tuple[str, ...] = ()) -> dict[str, str]:
        """Options that a checkpoint of release 0.3 lacks are left out at their defaults."""
        left_out = ("callback", "kernel", "penalty_factor", "column_scales", *without)
        given = vars(self) | {"l2": 0.0 if self.l2 is None else self.l2}
        left_out += ("standardize",) * (not self.standardize)
        return options_identity(**{k: v for k, v in given.items() if k not in left_out})

"""The result of a gradient check, as data and as a table."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from jaxlogreg.checker.plot import plot_taylor
from jaxlogreg.checker.taylor import TaylorCurve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Verdict = Literal["pass", "fail", "inconclusive"]
Obstacle = Literal["noise", "kink", "boundary"]


class Entry(NamedTuple):
    """One entry of the gradient: where it is, and the value that each method gives it."""

    leaf: str  # the path from `at`, such as "at.coef" or "at['w']"
    position: tuple[int, ...]  # the index within the leaf
    claimed: float
    measured: float  # by central differences
    error: float  # of `measured`
    autodiff: float | None

    @property
    def name(self) -> str:
        return self.leaf + (str(list(self.position)) if self.position else "")

    @property
    def relative_error(self) -> float:
        """The gap to the differences, or to autodiff where noise hides it, over `claimed`."""
        gap = abs(self.claimed - self.measured)
        if self.autodiff is not None and gap <= self.error:
            gap = abs(self.claimed - self.autodiff)
        return gap / abs(self.claimed) if self.claimed else float("inf")

    def __str__(self) -> str:
        text = f"{self.name}: given {self.claimed:.7g}"
        if self.error < float("inf"):
            text += f", differences {self.measured:.7g} +- {self.error:.1g}"
        return text if self.autodiff is None else f"{text}, autodiff {self.autodiff:.7g}"


@dataclass(frozen=True, repr=False, eq=False)
class GradientReport:
    """What a gradient check found. Print it for a table. It is true only for a pass.

    Attributes:
        verdict: "pass", "fail" or "inconclusive".
        reason: the reason for the verdict, in a sentence.
        obstacle: what made the check inconclusive: "noise", "kink" or "boundary".
        worst: the most wrong entry of a failure, or an entry that could not be settled.
        pattern: the mistake that would explain a failure, if one does.
        witnesses: what each of "autodiff", "differences" and "taylor" found, if it applies.
        autodiff_wrong: whether the differences contradict `jax.grad(f)`.
        remarks: anything else that the reader should know.
        taylor: the curve that `plot` draws.
        suggested_rtol: an `rtol` that passes, if the error is as small as an inner solver's.
    """

    verdict: Verdict
    reason: str
    obstacle: Obstacle | None = None
    worst: Entry | None = None
    pattern: str | None = None
    witnesses: dict[str, str] = field(default_factory=dict)
    autodiff_wrong: bool = False
    remarks: tuple[str, ...] = ()
    taylor: TaylorCurve | None = None
    suggested_rtol: float | None = None

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __repr__(self) -> str:
        rows = [("entry", self.worst), ("pattern", self.pattern), *self.witnesses.items()]
        rows += [("note", remark) for remark in self.remarks]
        table = [f"  {label:<12} {text}" for label, text in rows if text]
        return "\n".join([f"{self.verdict.upper()}: {self.reason}", *table])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the Taylor remainder against the step, beside lines of slope 1 and 2."""
        if self.taylor is None or not self.taylor.remainders.any():
            why = self.reason if self.taylor is None else "the remainder is zero at every step"
            raise ValueError(f"there is no Taylor curve to plot: {why}")
        return plot_taylor(self.taylor, self.verdict, ax)

"""The Taylor test as a picture. matplotlib is optional, so it is imported only when needed."""

from typing import TYPE_CHECKING, Any

from jaxlogreg.checker.taylor import TaylorCurve

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def load_pyplot() -> Any:
    """matplotlib's pyplot, for this and every other picture."""
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError('Plots need matplotlib: pip install "jaxlogreg[plot]"') from None
    return pyplot


def plot_taylor(taylor: TaylorCurve, verdict: str, ax: "Axes | None") -> "Axes":
    if ax is None:
        _, ax = load_pyplot().subplots(layout="constrained")
    shown = taylor.remainders > 0
    steps, remainders = taylor.steps[shown], taylor.remainders[shown]
    ax.loglog(steps, remainders, "o-", markersize=4, label="remainder", zorder=3)
    ax.set_ylim(ax.get_ylim())
    for order, style, meaning in ((1, ":", "wrong"), (2, "--", "right")):
        guide = remainders[0] * (steps / steps[0]) ** order
        ax.loglog(steps, guide, style, color="0.3", label=f"slope {order}: {meaning}")
    floor = taylor.floor[shown]
    ax.fill_between(steps, ax.get_ylim()[0], floor, color="0.9", label="noise and tolerance")
    fitted = "" if taylor.order is None else f", slope {taylor.order:.2f}"
    ax.set_title(f"Taylor test: {verdict}{fitted}")
    ax.set_xlabel("step h, relative to the parameters")
    ax.set_ylabel("|f(x + hv) - f(x) - h g·v|")
    ax.legend()
    return ax

"""The README's chart, from the races' results.

python -m bench dense --json docs/dense.json && python -m bench.chart docs/dense.json
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

from bench.contenders import OURS


def draw(results: dict[str, dict[str, dict[str, float]]]) -> Figure:
    figure = Figure((7.5, 0.9 + 0.42 * len(results)), layout="constrained")
    ax = figure.subplots()
    for row, times in enumerate(results.values()):
        ours = times[OURS]["warm"]
        theirs, peer = min((each["warm"], name) for name, each in times.items() if name != OURS)
        labels = [None] * 2 if row else [OURS, "the fastest peer"]
        mine = ax.barh(row - 0.19, ours, 0.36, color="#1f6fb2", label=labels[0])
        other = ax.barh(row + 0.19, theirs, 0.36, color="#b5b9bf", label=labels[1])
        ax.bar_label(mine, [f"{theirs / ours:.1f}x"], padding=3, fontsize=8, weight="bold")
        ax.bar_label(other, [peer], padding=3, fontsize=8, color="#555555")
    ax.set_yticks(range(len(results)), list(results), fontsize=9)
    ax.set_xlabel("seconds for a warm fit, on 2 CPU cores")
    ax.set_xlim(0, 1.3 * ax.get_xlim()[1])
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="upper right", fontsize=9)
    return figure


if __name__ == "__main__":
    source = Path(sys.argv[1])
    draw(json.loads(source.read_text())["results"]).savefig(source.with_suffix(".png"), dpi=120)

"""`jaxlogreg evaluate`."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import jaxlogreg as jl
from jaxlogreg.cli.account import as_dict, print_json, remarks
from jaxlogreg.cli.inputs import progress, read_for_model
from jaxlogreg.cli.options import NewColumns, Reading
from jaxlogreg.cli.outputs import check_outputs, require_stdout, save_picture
from jaxlogreg.fitting.metrics import metrics_of
from jaxlogreg.quoting import counted
from jaxlogreg.tables.binding import label_texts
from jaxlogreg.tables.matching import Matched

_FIGURES = ("log_loss", "accuracy", "roc_auc", "brier", "calibration_error", "threshold")


def run(
    path: Path,
    paths: list[Path],
    columns: NewColumns,
    reading: Reading,
    *,
    weight: str | None,
    threshold: float,
    as_json: bool,
    plot: Path | None,
) -> None:
    check_outputs({"--plot": plot}, [path, *paths])
    if not plot:
        require_stdout()
    model, rows = read_for_model(path, paths, columns, reading, labelled=True, weight=weight)
    logits, y, weights, weighted = [], [], [], False
    with progress() as show:
        for matched in rows:
            if matched.usable.any():
                found = model.logits(matched.X, offset=matched.extras.get("offset"))
                for labels, count in _outcomes(matched):
                    logits.append(found)
                    y.append(labels)
                    weights.append(count * matched.extras.get("weight", 1))
                weighted |= not matched.extras.keys().isdisjoint({"weight", "trials"})
            show(rows.account.rows_read)
    rows.account.require_rows(paths)
    numbered = metrics_of(
        np.concatenate(logits),
        np.concatenate(y),
        np.arange(len(model.classes)),
        sample_weight=np.concatenate(weights) if weighted else None,
        threshold=threshold,
    )
    metrics = replace(numbered, classes=model.classes)
    if plot:
        save_picture(jl.plot_calibration(metrics), plot)

    if not as_json:
        print(f"Read {counted(rows.account.rows_read, 'row')}{', with weights' * weighted}.")
    for line in remarks(rows.account, "Left out"):
        print(line, file=sys.stderr if as_json else sys.stdout)
    if as_json:
        figures = {name: getattr(metrics, name) for name in _FIGURES}
        table = {"classes": label_texts(model.classes), "confusion": metrics.confusion.tolist()}
        print_json(as_dict(rows.account) | figures | table)
    else:
        print(f"\n{metrics}")


def _outcomes(matched: Matched) -> list[tuple[np.ndarray, np.ndarray]]:
    """Labels, and how often each row had them: once, or as its successes and failures."""
    if "trials" not in matched.extras:
        return [(matched.y, np.ones(len(matched.y)))]
    hits, ones = matched.extras["successes"], np.ones(matched.X.shape[0], int)
    return [(ones, hits), (0 * ones, matched.extras["trials"] - hits)]

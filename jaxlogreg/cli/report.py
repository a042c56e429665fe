"""The report of a fit, as text and as JSON."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.cli.account import as_dict, print_json
from jaxlogreg.fitting.display import narrow, number, printable
from jaxlogreg.fitting.model import Model
from jaxlogreg.maths.sums import Params
from jaxlogreg.quoting import counted, listed, quoted
from jaxlogreg.tables.dataset import Account, Dataset
from jaxlogreg.tables.units import PERCENT

_WHOLE, _CUT = 60, 40  # a table of over _WHOLE rows is cut to _CUT


class Findings(NamedTuple):
    model: Model
    summary: Any  # None where there are no standard errors
    path: Any  # of the cross-validation, if there was one
    account: Account


def what_was_read(dataset: Dataset) -> str:
    encoding, classes = dataset.encoding, dataset.classes.tolist()
    columns = counted(dataset.terms, "index", "indices")
    if encoding.indices is None:
        columns = counted(len(encoding.columns), "feature")
        if encoding.categories:
            kinds = counted(len(encoding.categories), "category", "categories")
            columns += f" ({kinds}; {counted(dataset.terms, 'term')} in all)"
    labels = (
        f"{listed(classes[1:])} against {listed(classes[:1])}"
        if len(classes) == 2
        else f"{len(classes):,} classes, {listed(classes, 8)}"
    )
    percentages = [name for name, unit in encoding.units.items() if unit == PERCENT]
    remarks = bool(percentages) * f"\nRead {listed(percentages)} as fractions: 1% is 0.01."
    if encoding.fills:
        remarks += f"\nFilled in the mean, with an indicator, for {listed([*encoding.fills])}."
    return (
        f"Read {counted(dataset.account.rows_read, 'row')} and {columns}.\n"
        f"Target {quoted(encoding.target.labels.name)}: {labels}."
    ) + remarks


def print_as_text(findings: Findings, *, every_term: bool) -> None:
    model, summary = findings.model, findings.summary
    if findings.path:
        print(f"\n{findings.path}")
    penalties = [f"{name} = {getattr(model, name):.3g}" for name in ("l2", "l1")]
    print(
        f"\nStatus: {model.status}, after {counted(model.iterations, 'iteration')} and "
        f"{counted(model.passes, 'pass', 'passes')}. Log loss {_log_loss(model):.6f}",
        *(text for text, value in zip(penalties, (model.l2, model.l1), strict=True) if value),
        sep=", ",
        end=".\n\n",
    )
    if summary:
        rows = len(summary.to_dict()["term"])
        shown = rows if every_term or rows <= _WHOLE else _CUT
        print(*summary.table(shown), *_rest(rows - shown), "", *summary.footer(), sep="\n")
    else:
        print(*_plain_table(model, every_term), "", _why_plain(model), sep="\n")


def print_as_json(findings: Findings) -> None:
    model, summary, path = findings.model, findings.summary, findings.path
    own = _by_name(_params(model), model.classes, model)
    report = {
        "status": model.status,
        **as_dict(findings.account),
        "log_loss": _log_loss(model),
        "classes": model.classes.tolist(),
        "l2": model.l2,
        "l1": model.l1,
        "standardize": model.column_scales is not None,
        "ridge": _by_term(model.ridge.tolist(), model) if np.any(model.ridge) else None,
        "firth": model.firth,
        "iterations": model.iterations,
        "passes": model.passes,
        "gap": float(model.gap),
        "separating": list(model.separating_columns),
        **own,
    }
    if summary and (np.any(model.ridge) or any(summary.marks)):
        # The errors are not those of the model's own coefficients, so those stand apart.
        table = summary.coef
        if model.coef.ndim == 2:
            table = Params(*(np.insert(part, 0, 0, axis=0) for part in table))
        report |= _by_name(table, model.classes, model) | {"model": own}
    if summary:
        for name in ("std_err", "p_value", "lower", "upper"):
            report[name] = _by_name(getattr(summary, name), model.classes[1:], model)
        for name in ("weights", "robust", "clusters", "deviance", "null_deviance", "aic"):
            report[name] = getattr(summary, name)
    if path:
        columns = {"l2": path.l2, "l1": path.l1, "log_loss": path.losses}
        report["cv"] = {name: values.tolist() for name, values in columns.items()}
    print_json(report)


def _params(model: Model) -> Params:
    """With no penalty only differences between classes count: each is given against the first."""
    if model.coef.ndim == 1 or model.l2 or model.l1:
        return model.params
    return Params(model.coef - model.coef[0], model.intercept - model.intercept[0])


def _log_loss(model: Model) -> float:
    return float(model.history.objective[-1] - model.penalty)


def _by_term(values: list[float], model: Model) -> dict[str, float]:
    return dict(zip(model.feature_names or (), values, strict=True))


def _by_name(params: Params, classes: np.ndarray, model: Model) -> dict[str, Any]:
    named = partial(_by_term, model=model)
    intercept, coef = np.asarray(params.intercept).tolist(), params.coef.tolist()
    if model.coef.ndim == 1:
        return {"intercept": intercept, "coef": named(coef)}
    labels = list(map(str, classes.tolist()))
    return {
        "intercept": dict(zip(labels, intercept, strict=True)),
        "coef": dict(zip(labels, map(named, coef), strict=True)),
    }


def _plain_table(model: Model, every_term: bool) -> list[str]:
    """When it is cut short, it shows the largest coefficients."""
    params, names = _params(model), ["(intercept)", *(model.feature_names or ())]
    table = np.column_stack([np.atleast_1d(params.intercept), np.atleast_2d(params.coef)])
    places = np.arange(table.size).reshape(table.shape)[:, int(not model.fit_intercept) :].ravel()
    total, values = len(places), table.ravel()
    if total > _WHOLE and not every_term:
        places = np.sort(places[np.argpartition(-np.abs(values[places]), _CUT)[:_CUT]])
    rows = [["class", "term", "coef"]]
    for place in places.tolist():
        k, j = divmod(place, len(names))
        rows.append([printable(model.classes[k]), printable(names[j]), number(values[place])])
    lines = narrow(rows, keys=2) if len(table) > 1 else narrow([row[1:] for row in rows], keys=1)
    return lines + _rest(total - len(places), "smaller ")


def _rest(count: int, kind: str = "") -> list[str]:
    return [f"... and {count:,} {kind or 'more '}terms: see --all or --json."] if count else []


def _why_plain(model: Model) -> str:
    if model.l2 or model.l1:
        zeros = f"{np.sum(model.coef == 0):,} of {model.coef.size:,} coefficients are 0. "
        return zeros * bool(model.l1) + "A penalised fit has no valid standard errors."
    if np.any(model.ridge):
        return "These coefficients are under a weak ridge, so they have no standard errors."
    return "There are no standard errors. For those of a fit that converges, add --std-err."

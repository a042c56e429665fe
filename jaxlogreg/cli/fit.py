"""`jaxlogreg fit`."""

import sys
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jaxlogreg as jl
from jaxlogreg.cli.account import remarks
from jaxlogreg.cli.inputs import read_for_fit
from jaxlogreg.cli.options import Columns, Fitting, Reading, Results
from jaxlogreg.cli.outputs import check_model_path, check_outputs, is_stdout, save_picture
from jaxlogreg.cli.process import NOT_CONVERGED
from jaxlogreg.cli.solving import arguments_for, in_flags, options_for, with_flags
from jaxlogreg.quoting import listed
from jaxlogreg.tables.dataset import Dataset
from jaxlogreg.tables.files import labels_file
from jaxlogreg.warnings import warn

if TYPE_CHECKING:
    from jaxlogreg.fitting.model import Model

# Standard errors cost rows x coefficients^2. They come unasked for few coefficients, where that is
# near the fit's own cost, and for more while it is the work of about a second.
_FEW_COEFFICIENTS, _MOST_COEFFICIENTS, _MOST_WORK = 200, 2_000, 2e10


def run(
    paths: list[Path], columns: Columns, fitting: Fitting, results: Results, reading: Reading
) -> None:
    outputs = {"--output": results.output, "--checkpoint": fitting.checkpoint}
    labels = labels_file(paths, columns.target)
    check_outputs(outputs | {"--plot": results.plot}, [*paths, labels])
    check_outputs({"--checkpoint": fitting.checkpoint, "--plot": results.plot}, [fitting.init])
    check_model_path(results.output)
    if results.weighting and not columns.weight:
        raise ValueError("--weighting says what weights mean: name their column with --weight.")
    if fitting.firth and (columns.cluster or results.robust or results.weighting == "sampling"):
        raise ValueError("--firth cannot be used with --cluster, --robust or sampling weights.")
    if columns.cluster and results.std_err is False:
        raise ValueError("--cluster is for standard errors, so it cannot go with --no-std-err.")
    # A model that goes to standard output must not have the report around it.
    with redirect_stdout(sys.stderr if is_stdout(results.output) else sys.stdout):
        _fit_and_report(paths, columns, fitting, results, reading)


def _fit_and_report(
    paths: list[Path], columns: Columns, fitting: Fitting, results: Results, reading: Reading
) -> None:
    options = options_for(fitting)
    with read_for_fit(paths, columns, reading, fitting.memory) as dataset:
        from jaxlogreg.cli import report  # it loads JAX, for which a bad file need not wait
        from jaxlogreg.fitting.warnings import COMPLETE

        terms = dataset.encoding.terms()
        with suppress(OSError):  # the report will meet it again, once the model is saved
            if not results.as_json:
                print(report.what_was_read(dataset), flush=True)
            for line in remarks(dataset.account, "Left out"):
                print(line, file=sys.stderr if results.as_json else sys.stdout, flush=True)
        data = arguments_for(dataset, fitting)
        with in_flags() as warnings:
            path = jl.cross_validate(**data, **options) if fitting.cv else None
            numbered = path.best if path else _fit(dataset, terms, data | options)
        model = _in_the_users_terms(numbered, dataset, terms)
        if results.output:  # first, so that nothing that follows can lose the fit
            model.save(results.output)
        summary, converged = None, _has_converged(model, fitting)
        converged &= not any(warning.startswith(COMPLETE) for warning in warnings)
        if converged and _wants_std_err(model, dataset, results):
            try:
                kind: Any = results.weighting.value if results.weighting else None
                summary = numbered.summary(
                    **data, weights=kind, robust=results.robust, cluster=dataset.cluster
                )
                notes = tuple(map(with_flags, summary.notes))
                summary = replace(summary, names=tuple(terms), classes=model.classes, notes=notes)
            except ValueError as error:  # too many of them; the fit is still worth its report
                warnings.append(str(error))

    findings = report.Findings(model, summary, path, dataset.account)
    try:
        if results.as_json:
            report.print_as_json(findings)
        else:
            report.print_as_text(findings, every_term=results.every_term)
        sys.stdout.flush()
    finally:  # also if nobody reads the report
        numbers, names = listed(numbered.separating_columns), listed(model.separating_columns)
        for warning in warnings:  # the library knew the columns by number
            print("Warning:", warning.replace(f" {numbers})", f" {names})", 1), file=sys.stderr)
        if results.plot:
            save_picture(jl.plot_path(path) if path else jl.plot_convergence(model), results.plot)
    if fitting.tol != 0 and not converged:
        sys.exit(NOT_CONVERGED)


def _fit(dataset: Dataset, terms: list[str], arguments: dict[str, Any]) -> "Model":
    from jaxlogreg.fitting.fit import fit_quietly
    from jaxlogreg.fitting.warm_start import matched_params

    if init := arguments["init"]:
        arguments["init"] = matched_params(init, dataset.classes, tuple(terms), dataset.encoding)
    model, warning = fit_quietly(**arguments, any_label=True)  # the labels have been judged
    if warning:
        warn(warning)
    return model


def _in_the_users_terms(model: "Model", dataset: Dataset, terms: list[str]) -> "Model":
    """The fit saw numbered columns and classes."""
    return replace(
        model,
        classes=dataset.classes,
        feature_names=tuple(terms),
        separating_columns=tuple(terms[j] for j in model.separating_columns),
        encoding=dataset.encoding.to_json(),
    )


def _wants_std_err(model: "Model", dataset: Dataset, results: Results) -> bool:
    rows, size = dataset.account.rows, model.coef.size
    quick = size <= _MOST_COEFFICIENTS and rows * size**2 <= _MOST_WORK
    cheap = size <= _FEW_COEFFICIENTS or quick
    implied = results.robust or results.weighting is not None or dataset.cluster is not None
    wanted = (cheap or implied or model.firth) if results.std_err is None else results.std_err
    return wanted and not (model.l2 or model.l1)


def _has_converged(model: "Model", fitting: Fitting) -> bool:
    """Partial separation is common, and leaves a sound model with a warning."""
    from jaxlogreg.solvers.choice import MINIBATCH_TOL, TOL

    tol = fitting.tol or (MINIBATCH_TOL if fitting.batch_size or fitting.solver == "sgd" else TOL)
    return model.status == "converged" or (model.status == "separated" and model.gap <= tol)

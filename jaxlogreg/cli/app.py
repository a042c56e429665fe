"""The commands. Each imports its work when it runs, so that --help is quick."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from jaxlogreg.cli.options import (
    AsJson,
    Columns,
    Fitting,
    NewColumns,
    Reading,
    Results,
    Texts,
    Threshold,
    Weight,
    grouped,
)
from jaxlogreg.cli.process import Commands, run_and_exit

app = Typer(cls=Commands, add_completion=False, pretty_exceptions_enable=False)

_FILES = "CSV, TSV, Parquet, Feather, LIBSVM or .npy files, or a folder of Parquet files."
Data = Annotated[list[Path], Argument(metavar="DATA", help=_FILES, show_default=False)]
Saved = Annotated[Path, Argument(metavar="MODEL", help="A saved model.", show_default=False)]


def main() -> None:
    run_and_exit(app)


def _show_version(asked: bool) -> None:
    if asked:
        from jaxlogreg import __version__

        print(f"jaxlogreg {__version__}")
        raise Exit


@app.callback()
def _top(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Logistic regression on JAX."""


@app.command()
@grouped
def fit(data: Data, columns: Columns, fitting: Fitting, results: Results, reading: Reading) -> None:
    """Fit a model to files, and print its coefficients."""
    from jaxlogreg.cli.fit import run

    run(data, columns, fitting, results, reading)


@app.command()
@grouped
def predict(
    model: Saved,
    data: Data,
    columns: NewColumns,
    reading: Reading,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="CSV", help="Instead of standard output.")
    ] = None,
    keep: Annotated[
        Texts, Option(metavar="COLUMNS", help="Columns to copy, such as an id.")
    ] = None,
    threshold: Threshold = 0.5,
) -> None:
    """Write each row's predicted label and probabilities, as CSV."""
    from jaxlogreg.cli.predict import run

    run(model, data, columns, reading, output=output, keep=keep or [], threshold=threshold)


@app.command()
@grouped
def evaluate(
    model: Saved,
    data: Data,
    columns: NewColumns,
    reading: Reading,
    weight: Weight = None,
    threshold: Threshold = 0.5,
    as_json: AsJson = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the calibration.", rich_help_panel="Output")
    ] = None,
) -> None:
    """Judge a model on labelled rows: log loss, accuracy, ROC AUC and calibration."""
    from jaxlogreg.cli.evaluate import run

    run(
        model,
        data,
        columns,
        reading,
        weight=weight,
        threshold=threshold,
        as_json=as_json,
        plot=plot,
    )


@app.command()
@grouped
def check(
    columns: Columns,
    reading: Reading,
    data: Annotated[list[Path] | None, Argument(metavar="DATA", help=_FILES)] = None,
) -> None:
    """Check the hand-derived gradient and Hessian, on your data or on generated rows."""
    from jaxlogreg.cli.check import run

    run(data or [], columns, reading)


@app.command()
def demo() -> None:
    """Check the hand gradient and compare the solvers, on data that needs no download."""
    from jaxlogreg.cli.demo import run

    run()

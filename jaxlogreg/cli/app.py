"""The commands and their options. Each imports its work when it runs, so that --help is quick."""

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Logistic regression on JAX."""


@app.command()
def demo() -> None:
    """Check the hand gradient and compare the solvers, on data that needs no download."""
    from jaxlogreg.cli.demo import run

    run()

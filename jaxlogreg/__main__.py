"""`python -m jaxlogreg`."""

from jaxlogreg.cli.app import app

app(prog_name="jaxlogreg")

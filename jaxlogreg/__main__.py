"""`python -m jaxlogreg`."""

from jaxlogreg.cli.app import main

main()

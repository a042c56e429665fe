import re

import pytest
from typer.testing import CliRunner

from jaxlogreg.cli import demo
from jaxlogreg.cli.app import app


@pytest.mark.parametrize("has_optax", [True, False])
def test_demo(has_optax, monkeypatch):
    monkeypatch.setattr(demo, "find_spec", lambda name: has_optax)
    result = CliRunner().invoke(app, ["demo"], catch_exceptions=False)
    assert "Device: " in result.output
    assert re.search(r"Passes: .*kernel", result.output)
    assert float(re.search(r"relative difference (\S+)", result.output)[1]) < 1e-10
    assert re.search(r"auto +converged", result.output)
    assert float(re.search(r"^auto .* (\S+e-\d+)", result.output, re.MULTILINE)[1]) < 1e-7
    assert result.output.count("optax.adam") == 3 * has_optax
    assert ("optax.lbfgs" in result.output) == has_optax

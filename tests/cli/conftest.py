import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from jaxlogreg.cli.app import app
from tests.people import as_text, people


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in a folder that holds people.csv, and checks its exit code."""
    monkeypatch.chdir(tmp_path)
    Path("people.csv").write_text(as_text(people()[0]), "utf-8")

    def run(line, *more, code=0):
        result = CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False)
        assert result.exit_code == code, result.output
        if code == 2:
            assert result.stderr.splitlines()[-1].startswith("Error: ")
        return json.loads(result.stdout) if "--json" in line and code != 2 else result

    return run

"""The program as a process of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from jaxlogreg.cli import inputs
from tests.people import as_text, people

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals and pipes")


def start(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize(
    ("line", "code", "unwanted"),
    [
        ("fit --help", 0, {"numpy", "pyarrow"}),
        ("fit people.csv -t age2", 2, {"jax"}),
        ("fit people.csv -t sick", 0, {"pandas", "sklearn", "optax", "matplotlib"}),
    ],
)
def test_a_command_loads_only_what_it_needs(line, code, unwanted):
    process = start("-X", "importtime", "-m", "jaxlogreg", *line.split(), PYTHONIOENCODING="ascii")
    output, errors = process.communicate()
    loaded = {row.rpartition("|")[2].strip() for row in errors.splitlines()}
    assert (process.returncode, bool(output)) == (code, not code)
    assert "typer" in loaded
    assert not unwanted & loaded


@pytest.mark.usefixtures("run")
def test_ctrl_c_leaves_nothing_behind(tmp_path):
    line = "-m jaxlogreg fit people.csv -t sick -o model --memory 0 --tol 0 --max-iter 999999999"
    with start(*line.split(), "--solver", "gd", TMPDIR=str(tmp_path)) as process:
        assert process.stdout.readline().startswith("Read 120 rows")
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[1], process.returncode) == ("", 130)
    assert os.listdir() == ["people.csv"]


def test_a_closed_pipe_is_no_error(run):
    run("fit people.csv -t sick -o model")
    Path("new.csv").write_text(as_text(people()[0] * 100), "utf-8")
    with start("-m", "jaxlogreg", "predict", "model", "new.csv") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(terminal, monkeypatch, capsys):
    monkeypatch.setattr(inputs, "DELAY", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    with inputs.progress() as show:
        show(1234)
    output, errors = capsys.readouterr()
    assert ("1,234 rows" in errors, output) == (terminal, "")

"""The program as a process of its own."""

import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import jaxlogreg as jl
from jaxlogreg.cli import inputs
from jaxlogreg.solvers import progress
from tests.people import as_text, changed, people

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


def shell(line, **streams):
    return subprocess.run(
        ["sh", "-c", f'exec "$0" -m jaxlogreg {line}', sys.executable],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        **streams,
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


@pytest.mark.usefixtures("run")
def test_closed_and_broken_streams_do_not_cost_the_model():
    assert shell("fit people.csv -t sick -o closed <&- >&- 2>&-").returncode == 0
    reader, writer = os.pipe()
    os.close(reader)
    assert shell("fit people.csv -t sick -o broken", stdout=writer, stderr=writer).returncode == 141
    assert shell("fit absent.csv", stderr=writer).returncode == 2
    os.close(writer)
    assert jl.load("closed").status == jl.load("broken").status == "converged"


def test_predictions_are_not_lost_without_a_word(run, monkeypatch):
    monkeypatch.setattr(sys, "__stdout__", None)
    assert "Standard output is closed" in run("predict model people.csv", code=2).stderr


def test_standard_output_can_be_named(run):
    Path("new.csv").write_text(as_text(changed(people()[0], "name", "\x1b[2J")), "utf-8")
    Path("all.csv").write_text("earlier\n")
    report = shell("fit people.csv -t sick -o /dev/stdout > model", stderr=subprocess.PIPE).stderr
    assert b"std err" in report
    shell("predict model new.csv --keep name -o /dev/stdout >> all.csv")
    expected = "earlier\n" + run("predict model new.csv --keep name").stdout
    assert Path("all.csv").read_text() == expected


def test_a_fit_in_python_outlives_its_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return not super().isatty()

        def write(self, text):
            self.close()
            return super().write(text)

    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setenv("TERM", "xterm")
    for _ in range(2):  # it is closed during the first fit, and before the second
        assert jl.fit(*people()[1:]).status == "converged"
    assert sys.stderr.closed


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(terminal, monkeypatch, capsys):
    monkeypatch.setattr(inputs, "DELAY", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    with inputs.progress() as show:
        show(1234)
    output, errors = capsys.readouterr()
    assert ("1,234 rows" in errors, output) == (terminal, "")

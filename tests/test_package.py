"""The package as a whole: its imports, its docstrings' examples, and the manual's."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import jaxlogreg

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python\n" in page.read_text()
]


def _words(text):
    """Without figures at the level of rounding, which differ between machines."""
    return re.sub(r"[\d.]+e-(0[7-9]|1\d)", "tiny", text).split()


def test_imports_are_lazy_and_change_no_setting():
    script = """
import sys, jaxlogreg, jaxlogreg.cli.app
assert not {"jax", "numpy"} & set(sys.modules)
import jax
before = dict(jax.config.values)
for solver in ("auto", "gd"):
    model = jaxlogreg.fit([[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1], solver=solver)
print(model.summary([[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1]), jaxlogreg.plot_boundary)
assert not {"sklearn", "optax", "matplotlib", "pandas", "duckdb"} & set(sys.modules)
assert {name: jax.config.values[name] for name in before} == before
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


@pytest.mark.parametrize("name", jaxlogreg.__all__)
def test_public_names_are_documented_truly(name):
    public = getattr(jaxlogreg, name)
    assert public.__doc__
    examples = doctest.DocTestParser().get_doctest(
        public.__doc__, dict(vars(sys.modules[public.__module__])), name, None, 0
    )
    assert not doctest.DocTestRunner().run(examples).failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_print_what_it_shows(page, tmp_path, monkeypatch, capsys):
    """A block of text that follows an example is its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace, pattern = {}, r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?"
    with jax.numpy_rank_promotion("allow"):
        for example, shown in re.findall(pattern, page.read_text(), re.DOTALL):
            exec(example, namespace)
            printed = capsys.readouterr().out
            assert not shown or _words(printed) == _words(shown)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
    assert "jaxlogreg" in str(namespace.values())

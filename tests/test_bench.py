"""The benchmarks for cards, as far as they run without one."""

import subprocess
import sys
from pathlib import Path

import pytest

from bench import cards
from jaxlogreg import cuda


def test_the_gpu_benchmark_runs_on_a_cpu():
    script = (
        "import jax, bench.gpu; jax.config.update('jax_platforms', 'cpu'); exit(bench.gpu.main([]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("converged") == 8
    assert "MISSES" not in done.stdout


@pytest.mark.skipif(not cuda.installed_versions(), reason="needs the cuda extra")
@pytest.mark.parametrize(
    ("options", "reads"),
    [
        ("--cards T4 B200 --columns 101 2048 --classes 2", 1),
        ("--cards A100 H100 --columns 28 --dtypes float32 --no-kernel", 2),
    ],
)
def test_a_pass_compiled_for_cards_copies_nothing(options, reads):
    rows = cards.main(options.split())
    assert {(row["reads"], row["writes"], row["spills"]) for row in rows} == {(reads, 0, 0)}


@pytest.mark.skipif(not cuda.installed_versions(), reason="needs the cuda extra")
def test_the_copy_before_a_matrix_product_is_counted():
    (row,) = cards.main(["--cards=L4", "--columns=768", "--dtypes=bfloat16", "--classes=40"])
    assert (row["reads"], row["writes"]) == (3, 1)


@pytest.mark.skipif(not cuda.installed_versions(), reason="needs the cuda extra")
def test_a_whole_fit_compiles_for_a_card():
    rows = cards.main(["--cards=H100", "--columns=100", "--dtypes=float32", "--whole"])
    assert [row["pass"] for row in rows] == ["kernel", "XLA"]

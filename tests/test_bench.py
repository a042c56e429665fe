"""The benchmarks for cards, as far as they run without one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from bench import cards, race, reference
from bench.contenders import CONTENDERS
from bench.measure import Measured
from bench.problems import generated
from jaxlogreg import cuda, fit


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("penalty", [{"l2": 0.01, "l1": 0.0}, {"l2": 0.0, "l1": 0.02}])
@pytest.mark.parametrize("peer", ["glmnet", "glmnet by a path", "LIBLINEAR multi-core", "cyanure"])
def test_a_peer_is_given_our_objective(peer, penalty, sparse):
    try:
        solve = CONTENDERS[peer]()
    except ImportError:
        pytest.skip("needs the bench extra")
    problem = generated(200, 8, dtype=np.float64)._replace(**penalty)
    problem = problem._replace(X=scipy.sparse.csr_array(problem.X)) if sparse else problem
    theirs, ours = (
        reference.objective(problem, reference.as_theta(*params))
        for params in (solve(problem, 1e-9)[:2], fit(*problem[:2], **penalty).params)
    )
    assert theirs == pytest.approx(ours, rel=race.PEER_GAP)


def test_the_loosest_tolerance_is_found_and_then_remembered(tmp_path):
    def solve(tol, limit):
        tried.append(tol)
        return Measured((tol, None), 1.0, 0)

    for _ in range(2):
        tried = []
        with race.remembered(tmp_path, "a problem") as gaps:
            tol, _ = race.loosest(solve, lambda tol, _: 50 * tol**2, gaps, 1)
        assert tol == pytest.approx(1e-4)
    assert tried == [tol]
    with race.remembered(tmp_path, "another") as gaps:
        assert not gaps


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

"""The benchmark for a card still runs, at a size that needs none."""

import subprocess
import sys
from pathlib import Path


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

"""The command line as a whole process, against the script that a user would write instead."""

import argparse
import compileall
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median
from time import perf_counter, sleep
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy.special import expit

import jaxlogreg
from bench import problems, reference
from bench.problems import Problem
from bench.race import PEER_GAP, TOLERANCES

_OURS = [sys.executable, "-m", "jaxlogreg"]
_SOLVERS = ("newton-cholesky", "lbfgs", "newton-cg")
_REPEATS, _BEHIND = 7, 1.5
_SCRIPT = """
import json, sys
import pandas as pd
from sklearn.linear_model import LogisticRegression

path, header, positive, C, solver, tol = sys.argv[1:]
X = pd.read_csv(path, header=0 if header else None)
y = X.pop(X.columns[-1])
y = y == int(positive) if positive else y
model = LogisticRegression(C=float(C), solver=solver, tol=float(tol), max_iter=100_000).fit(X, y)
print(json.dumps({"coef": model.coef_.tolist(), "intercept": model.intercept_.tolist()}))
"""


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def main(argv: list[str]) -> None:
    parts = ("help", "small", "covertype", "large")
    parser = argparse.ArgumentParser("python -m bench.cli", description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--data", type=Path, action="append", default=[], help="has covertype")
    parser.add_argument("--gigabytes", type=float, default=5, help="the size of the large file")
    options = parser.parse_args(argv)
    chosen = options.only or parts
    compileall.compile_dir(Path(jaxlogreg.__file__).parent, quiet=1)  # as pip does for the peers
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "help" in chosen:
            for words in (["--help"], ["fit", "--help"]):
                seconds = median(_run([*_OURS, *words]).seconds for _ in range(_REPEATS))
                print(f"jaxlogreg {' '.join(words)}: {seconds:.2f} s")
        if "small" in chosen:
            _small(folder / "small.csv")
        if "covertype" in chosen:
            _covertype(folder / "covertype.csv", options.data)
        if "large" in chosen:
            _large(folder / "large.csv", options.gigabytes * 1e9)


def _small(path: Path) -> None:
    """With no penalty, so that jaxlogreg also computes standard errors; the script does not."""
    X, y, *_ = problems.generated(1_000, 10, dtype=np.float64)
    _write(path, [(X := X.round(4), y)])
    _race("1,000 x 10", path, Problem(X, y, 0.0), header=True)


def _covertype(path: Path, folders: list[Path]) -> None:
    try:
        packed = problems.find(folders, "covtype.data.gz")
    except FileNotFoundError as error:
        print(f"\ncovertype: skipped ({error})")
        return
    path.write_bytes(pa.input_stream(packed).read())
    _race("covertype, 2 against the rest", path, problems.covertype(folders), positive="2")


def _race(
    title: str,
    path: Path,
    problem: Problem,
    *,
    header: bool = False,
    positive: str = "",
) -> None:
    """The script gets its fastest solver, at the loosest tolerance that is accurate enough."""
    print(f"\n{title}", flush=True)
    tight = jaxlogreg.fit(problem.X, problem.y, l2=problem.l2, tol=1e-9)
    best = reference.minimum(problem, reference.as_theta(*tight.params))

    def gap(run: Run) -> float:
        return reference.objective(problem, _theta(json.loads(run.output))) / best - 1

    C = 1 / (2 * problem.l2 * len(problem.y)) if problem.l2 else np.inf
    script = [sys.executable, "-c", _SCRIPT, str(path), "y" * header, positive, str(C)]
    ours = [*_OURS, "fit", str(path), "--target", "last", "--l2", repr(problem.l2), "--json"]
    commands, limit = {"jaxlogreg": ours + ["--positive", positive] * bool(positive)}, 120.0
    for solver in _SOLVERS:
        try:
            for tol in TOLERANCES:
                if gap(run := _run([*script, solver, str(tol)], limit)) <= PEER_GAP:
                    commands[f"{solver}, tol {tol:.0e}"] = [*script, solver, str(tol)]
                    limit = min(limit, _BEHIND * run.seconds)
                    break
        except TimeoutError:
            print(f"  {solver:28} not within {PEER_GAP} after {limit:.1f} s", flush=True)
    rounds = [{name: _run(command) for name, command in commands.items()} for _ in range(_REPEATS)]
    times = {name: median(each[name].seconds for each in rounds) for name in commands}
    for name, run in rounds[-1].items():
        print(
            f"  {name:28} {times[name]:6.2f} s {run.peak_bytes / 1e6:6.0f} MB  gap {gap(run):.0e}"
        )
    own = times.pop("jaxlogreg")
    if times:
        print(f"  against the fastest script: {min(times.values()) / own:.2f}x", flush=True)


def _large(path: Path, size: float) -> None:
    """The rows are drawn from a known model, so the coefficients can be checked."""
    rng, columns = np.random.default_rng(0), 100
    coef = rng.normal(size=columns) / 5

    def blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        while path.stat().st_size < size:
            X = rng.normal(size=(50_000, columns)).round(6)
            yield X, rng.binomial(1, expit(X @ coef))

    _write(path, blocks())
    run = _run([*_OURS, "fit", str(path), "--target", "y", "--json"])
    report = json.loads(run.output)
    found, errors = (list(part["coef"].values()) for part in (report, report["std_err"]))
    print(
        f"\n{path.stat().st_size / 1e9:.1f} GB, {report['rows']:,} x {columns}\n"
        f"  {run.seconds:.1f} s, {run.peak_bytes / 1e9:.2f} GB of memory, {report['status']} in "
        f"{report['passes']} passes\n  the worst coefficient is "
        f"{np.abs((found - coef) / errors).max():.1f} standard errors from the truth"
    )


def _write(path: Path, blocks: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
    with path.open("wb", buffering=0) as file:
        for X, y in blocks:
            table = pa.table({f"x{j}": column for j, column in enumerate(X.T)} | {"y": y})
            pyarrow.csv.write_csv(
                table, file, pyarrow.csv.WriteOptions(include_header=not file.tell())
            )


def _theta(report: dict[str, Any]) -> np.ndarray:
    def values(part: Any) -> Any:
        return [*map(values, part.values())] if isinstance(part, dict) else part

    return reference.as_theta(values(report["coef"]), values(report["intercept"]))


def _run(command: list[str], limit: float = 3_600) -> Run:
    """Memory is read from /proc as the process runs: rusage would count the parent's as well."""
    with tempfile.TemporaryFile("w+") as output:
        start, peak = perf_counter(), 0
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, _peak_of(process.pid))
            if perf_counter() - start > limit:
                process.kill()
                process.wait()
                raise TimeoutError
            sleep(0.005)
        seconds = perf_counter() - start
        if process.returncode:
            raise RuntimeError(f"exit code {process.returncode} from {command}")
        output.seek(0)
        return Run(seconds, peak, output.read())


def _peak_of(process: int) -> int:
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    except OSError:
        return 0
    return 1024 * int(found[1]) if found else 0


if __name__ == "__main__":
    main(sys.argv[1:])

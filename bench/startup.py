"""A library's import and its first small fit, in a process that has imported only NumPy."""

import pickle
import subprocess
import sys
import warnings
from typing import Any

from bench import race, reference
from bench.contenders import CONTENDERS, OURS
from bench.problems import generated

_PEER, _ROUNDS = "sklearn lbfgs", 7
_SCRIPT = """
import pickle, sys, time
X, y, l2, tol = pickle.load(sys.stdin.buffer)
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
_FITS = {
    OURS: "import jaxlogreg; jaxlogreg.fit(X, y, l2=l2)",
    _PEER: "from sklearn.linear_model import LogisticRegression as L; L(tol=tol).fit(X, y)",
}


def main(argv: list[str]) -> dict[str, Any]:
    from jaxlogreg import fit

    X, y, l2, _ = problem = generated(1_000, 20, dtype=float)
    best = reference.minimum(problem, reference.as_theta(*fit(X, y, l2=l2, tol=race.TIGHT).params))

    def gap(who: str, tol: float | None) -> float:
        with warnings.catch_warnings(action="ignore"):
            theta = reference.as_theta(*CONTENDERS[who]()(problem, tol)[:2])
        return reference.objective(problem, theta) / best - 1

    tol = next(tol for tol in race.TOLERANCES.tolist() if gap(_PEER, tol) <= race.PEER_GAP)

    def seconds(who: str) -> float:
        command = [sys.executable, "-c", _SCRIPT.format(_FITS[who])]
        return float(subprocess.check_output(command, input=pickle.dumps((X, y, l2, tol))))

    print(f"\nImport and first fit, 1,000 x 20: the best of {_ROUNDS} processes, taken in turns")
    rounds = [{who: seconds(who) for who in _FITS} for _ in range(_ROUNDS)]
    found = {who: {"first": min(r[who] for r in rounds), "gap": gap(who, tol)} for who in _FITS}
    for who, result in found.items():
        print(f"  {who:24} {result['first']:6.3f} s  gap {result['gap']:.0e}")
    print(f"  {found[_PEER]['first'] / found[OURS]['first']:.2f}x")
    return {"startup": found}

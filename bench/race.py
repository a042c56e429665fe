"""The default fit against every peer, at equal accuracy.

Each contender runs alone in a fresh process, on the same array. A peer gets the loosest tolerance,
in half decades, that brings it within a gap of 1e-6; jaxlogreg runs at its defaults and must reach
1e-7. A peer is cut off once it is well behind the fastest one.
"""

import pickle
import tempfile
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench import reference
from bench.contenders import CONTENDERS, OURS, peers_for
from bench.measure import Fresh, geometric_mean
from bench.problems import Maker, Problem

PEER_GAP, OUR_GAP = 1e-6, 1e-7
_TIGHT = 1e-9  # of the fit from which the outside Newton method goes on to the optimum
TOLERANCES = 10.0 ** -np.arange(1, 12.5, 0.5)
_BEHIND, _GRACE = 1.2, 0.5  # a peer may take this many times the fastest, plus seconds
_COMPILING = 60  # seconds for a first call


class Result(NamedTuple):
    warm: float
    first: float
    count: int
    gap: float
    extra_bytes: float
    tol: float | None


def run(
    problems: dict[str, Maker],
    folders: list[Path],
    limit: float,
    earlier: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Race on every problem that can be made, print as it goes, and return the results.

    Given `earlier` results, only their fastest peer runs, first at the tolerance that it had then.
    """
    results, ratios = {}, []
    for name, make in problems.items():
        try:
            problem = make(folders)
        except (FileNotFoundError, ImportError) as error:
            print(f"\n{name}: skipped ({error})")
            continue
        print(f"\n{name}: {problem.X.shape[0]:,} x {problem.X.shape[1]:,}, {problem.X.dtype}")
        print(
            f"  {'':24} {'warm s':>8} {'first s':>8} {'passes':>7} {'gap':>8} {'extra MB':>9}  tol"
        )
        peers: dict[str, float | None] = dict.fromkeys(peers_for(problem))
        if then := {who: r for who, r in (earlier or {}).get(name, {}).items() if who != OURS}:
            fastest = min(then, key=lambda who: then[who]["warm"])
            peers = {fastest: then[fastest]["tol"]}
        found = _race(problem, peers, limit)
        results[name] = {who: result._asdict() for who, result in found.items()}
        ours = found.pop(OURS)
        if ours.gap > OUR_GAP:
            print(f"  jaxlogreg MISSED a gap of {OUR_GAP}")
        elif found:
            ratios.append(
                (
                    min(r.warm for r in found.values()) / ours.warm,
                    min(r.first for r in found.values()) / ours.first,
                )
            )
            print(
                "  against the fastest peer: {:.1f}x warm, {:.1f}x on the first call".format(
                    *ratios[-1]
                )
            )
        else:
            print(f"  no peer finished: over {limit / ours.warm:.1f}x, if they ran out of time")
    for label, values in zip(("warm", "first call"), zip(*ratios, strict=True), strict=False):
        print(
            f"{label}: geometric mean {geometric_mean(list(values)):.1f}x, "
            f"least {min(values):.1f}x, over {len(values)} problems"
        )
    return results


def _race(problem: Problem, peers: dict[str, float | None], limit: float) -> dict[str, Result]:
    from jaxlogreg import fit  # not at the top, where every peer's process would import it

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "problem")
        path.write_bytes(pickle.dumps(problem))
        tight = fit(problem.X, problem.y, l2=problem.l2, l1=problem.l1, tol=_TIGHT)
        best = reference.minimum(problem, reference.as_theta(*tight.params))

        def gap(coef: Any, intercept: Any) -> float:
            return reference.objective(problem, reference.as_theta(coef, intercept)) / best - 1

        found = {OURS: _time(OURS, path, None, gap)}
        _show(OURS, found[OURS])
        for peer, tol in peers.items():
            try:
                result = _time(peer, path, tol, gap) if tol else None
                if not (result and result.gap <= PEER_GAP):
                    result = _time(peer, path, _loosest(peer, path, gap, limit), gap)
                found[peer] = result
                _show(peer, found[peer])
                limit = min(limit, _BEHIND * found[peer].warm + _GRACE)
            except TimeoutError:
                print(f"  {peer:24} not within {PEER_GAP} after {limit:.1f} s", flush=True)
            except (ImportError, RuntimeError, EOFError) as error:
                print(f"  {peer:24} skipped: {error}", flush=True)
    return found


def _loosest(peer: str, path: Path, gap: Callable[..., float], limit: float) -> float:
    with Fresh(_load, peer, path) as solve:
        gaps: dict[int, float] = {}

        def reaches(rung: int) -> bool:
            if rung not in gaps:
                allowed = limit if gaps else max(limit, _COMPILING)
                gaps[rung] = gap(*solve(float(TOLERANCES[rung]), limit=allowed).result[:2])
            return gaps[rung] <= PEER_GAP

        rung = 0
        while not reaches(rung):
            # A rung gains about a decade of gap, so from far away some can be skipped.
            rung += int(np.clip(np.nan_to_num(np.log10(gaps[rung] / PEER_GAP)) - 1, 1, 3))
            if rung >= len(TOLERANCES):
                raise RuntimeError(f"it gets no nearer than {min(gaps.values()):.0e}")
        while rung and reaches(rung - 1):
            rung -= 1
        return float(TOLERANCES[rung])


def _time(who: str, path: Path, tol: float | None, gap: Callable[..., float]) -> Result:
    with Fresh(_load, who, path) as solve:
        first = solve(tol)
        warm = [solve(tol) for _ in range(int(np.clip(4 / first.seconds, 1, 7)))]
    coef, intercept, count = warm[-1].result
    return Result(
        min(run.seconds for run in warm),
        first.seconds,
        count,
        gap(coef, intercept),
        first.extra_bytes,
        tol,
    )


def _load(who: str, path: Path) -> Callable[..., Any]:
    solve, problem = CONTENDERS[who](), pickle.loads(path.read_bytes())
    problem = problem._replace(X=deepcopy(problem.X))  # an ordinary array, as a user would hold it
    return lambda tol: solve(problem, tol)


def _show(who: str, result: Result) -> None:
    count = f"{result.count}" + ("" if who == OURS else " it")
    print(
        f"  {who:24} {result.warm:8.3f} {result.first:8.3f} {count:>7} {result.gap:8.0e} "
        f"{result.extra_bytes / 1e6:9.0f}  "
        f"{'default' if result.tol is None else format(result.tol, '.0e')}",
        flush=True,
    )

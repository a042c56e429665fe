"""The default fit against every peer, at equal accuracy.

Each contender runs alone in a fresh process, on the same array. A peer gets the loosest tolerance,
in half decades, that brings it within a gap of 1e-6; jaxlogreg runs at its defaults and must reach
1e-7. A peer is cut off once it is well behind the fastest one, and is timed in full only if its
trial came close to a peer that has been.
"""

import hashlib
import json
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench import reference
from bench.contenders import COMPILED, CONTENDERS, MODULES, OURS, peers_for
from bench.measure import Fresh, geometric_mean, machine
from bench.problems import Maker, Problem

PEER_GAP, OUR_GAP = 1e-6, 1e-7
TIGHT = 1e-9  # of the fit from which the outside Newton method goes on to the optimum
TOLERANCES = 10.0 ** -np.arange(1, 12.5, 0.5)
_BEHIND, _GRACE = 1.2, 0.5  # a peer may take this many times the fastest, plus seconds
_CLOSE = 1.5  # a trial within this many times a peer's time could still beat that peer
_COMPILING = 30  # seconds more for a first call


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
    named: Sequence[str] = (),
    cache: Path | None = None,
) -> dict[str, Any]:
    """Race on every problem that can be made, print as it goes, and return the results.

    Given `earlier` results, only their fastest peer runs, first at the tolerance that it had then.
    `named` peers join that one; without earlier results, they alone run.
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
        chosen = {who: None for who in peers if who in named}
        if named and not earlier:
            peers = chosen
        if then := {who: r for who, r in (earlier or {}).get(name, {}).items() if who != OURS}:
            fastest = min(then, key=lambda who: then[who]["warm"])
            peers = {fastest: then[fastest]["tol"]} | chosen
        found = _race(problem, peers, limit, cache)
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


def _race(
    problem: Problem, peers: dict[str, float | None], limit: float, cache: Path | None
) -> dict[str, Result]:
    from jaxlogreg import Params, fit  # not at the top, where every peer's process would import it

    with tempfile.TemporaryDirectory() as folder, remembered(cache, problem) as known:
        path = Path(folder, "problem")
        path.write_bytes(pickle.dumps(problem))

        def gap(coef: Any, intercept: Any) -> float:
            if "minimum" not in known:  # jaxlogreg is the first to ask
                start = Params(coef, intercept)
                tight = fit(*problem[:2], l2=problem.l2, l1=problem.l1, tol=TIGHT, init=start)
                known["minimum"] = reference.minimum(problem, reference.as_theta(*tight.params))
            value = reference.objective(problem, reference.as_theta(coef, intercept))
            return value / known["minimum"] - 1

        found, trials = {OURS: _time(OURS, path, None, gap)}, []
        _show(OURS, found[OURS])
        for peer, tol in peers.items():
            with excused(peer, limit):
                if tol and (result := _time(peer, path, tol, gap)).gap <= PEER_GAP:
                    found[peer], seconds = result, result.warm
                    _show(peer, result)
                else:
                    with Fresh(_load, peer, path, imported=MODULES) as solve:
                        gaps, compiles = known.setdefault(peer, {}), peer in COMPILED
                        tol, seconds = loosest(solve, gap, gaps, limit, compiles=compiles)
                    trials.append((seconds, peer, tol))
                limit = min(limit, _BEHIND * seconds + _GRACE)
        for seconds, peer, tol in sorted(trials):
            # One that compiles can win only when warm; any other, on the first call too.
            best = (r.warm if peer in COMPILED else r.first for w, r in found.items() if w != OURS)
            if seconds > _CLOSE * min(best, default=np.inf):
                print(f"  {peer:24} {seconds:8.3f} in a trial at {tol:.0e}, so not timed")
                continue
            with excused(peer, limit):
                found[peer] = _time_peer(peer, path, tol, gap)
                _show(peer, found[peer])
    return found


@contextmanager
def remembered(cache: Path | None, problem: Any) -> Iterator[dict[str, Any]]:
    """Minima and gaps, but no times, from earlier runs with the same data, code and libraries."""
    if not cache:
        yield {}
        return
    key = hashlib.sha1(pickle.dumps(problem) + machine().encode())
    for name in ("contenders.py", "reference.py", "paths.py"):
        key.update(Path(__file__).with_name(name).read_bytes())
    cache.mkdir(parents=True, exist_ok=True)
    file = cache / f"{key.hexdigest()}.json"
    yield (known := json.loads(file.read_text()) if file.exists() else {})
    file.write_text(json.dumps(known))


@contextmanager
def excused(peer: str, limit: float) -> Iterator[None]:
    """Say why a peer has no result, and go on."""
    try:
        yield
    except TimeoutError:
        print(f"  {peer:24} not within {PEER_GAP} after {limit:.1f} s", flush=True)
    except (ImportError, RuntimeError, EOFError) as error:
        print(f"  {peer:24} skipped: {error}", flush=True)


def loosest(
    solve: Fresh,
    gap: Callable[..., float],
    gaps: dict[str, float],
    limit: float,
    *,
    compiles: bool = False,
) -> tuple[float, float]:
    """The loosest tolerance that reaches the gap, and the seconds of a trial with it.

    `gaps` holds the gap at each tolerance that has been tried, and is added to.
    """
    tolerances, seconds = TOLERANCES.tolist(), [[] for _ in TOLERANCES]
    warm = not compiles

    def trial(rung: int) -> Any:
        nonlocal warm
        if not warm:
            solve(tolerances[0], limit=limit + _COMPILING)
            warm = True
        result, taken, _ = solve(tolerances[rung], limit=limit)
        seconds[rung].append(taken)
        return result[:2]

    def gap_at(rung: int) -> float:
        if (name := f"{tolerances[rung]:.0e}") not in gaps:
            gaps[name] = float(np.nan_to_num(gap(*trial(rung)), nan=np.inf))
        return gaps[name]

    rung, last, end = 0, np.inf, len(tolerances) - 1
    while (now := gap_at(rung)) > PEER_GAP:
        if rung == end:
            raise RuntimeError(f"it gets no nearer than {min(gaps.values()):.0e}")
        # A rung gains about a decade of gap, so from far away some can be skipped.
        stalled = tolerances[rung] < PEER_GAP and now > 0.9 * last
        skip = 4 if stalled else int(np.clip(np.log10(now / PEER_GAP) - 1, 1, 3))
        rung, last = min(rung + skip, end), now
    while rung and gap_at(rung - 1) <= PEER_GAP:
        rung -= 1
    while len(times := seconds[rung]) < 5 and sum(times) < _GRACE:  # short ones are noisy
        trial(rung)
    return tolerances[rung], min(times)


def timed(solve: Fresh, tol: float | None, gap: Callable[..., float]) -> Result:
    with solve:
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


def _time(who: str, path: Path, tol: float | None, gap: Callable[..., float]) -> Result:
    return timed(Fresh(_load, who, path), tol, gap)


def _time_peer(peer: str, path: Path, tol: float, gap: Callable[..., float]) -> Result:
    """A peer that shuffles may miss the gap that it reached in its trial; it goes down a rung."""
    for tighter in TOLERANCES[np.less_equal(TOLERANCES, tol)][:3].tolist():
        if (result := _time(peer, path, tighter, gap)).gap <= PEER_GAP:
            return result
    raise RuntimeError(f"it reached the gap in a trial, but then only {result.gap:.0e}")


def _load(who: str, path: Path) -> Callable[..., Any]:
    with path.open("rb") as file:
        solve, problem = CONTENDERS[who](), pickle.load(file)
    problem = problem._replace(X=deepcopy(problem.X))  # an ordinary array, as a user would hold it
    return lambda tol: solve(problem, tol)


def _show(who: str, result: Result) -> None:
    count = f"{result.count}" if who == OURS else f"{result.count or '?'} it"
    print(
        f"  {who:24} {result.warm:8.3f} {result.first:8.3f} {count:>7} {result.gap:8.0e} "
        f"{result.extra_bytes / 1e6:9.0f}  "
        f"{'default' if result.tol is None else format(result.tol, '.0e')}",
        flush=True,
    )

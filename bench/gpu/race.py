"""The default fit against the peers on a card, at equal accuracy.

A peer is told how many iterations to run: the fewest that bring it within a gap of 1e-6, found
beforehand. jaxlogreg runs at its defaults, decides for itself when to stop, and must reach 1e-7.
"""

import gc
import sys
from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any

import jax

import jaxlogreg as jl
from bench.gpu import problems
from bench.gpu.peers import PEERS, Solve
from bench.problems import Problem
from bench.race import OUR_GAP, PEER_GAP

_BEHIND = 1.3  # times the fastest peer, after which another is cut off
_CLOSE = 1.1  # the search ends when it has the count within this factor, and takes the lower end


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = perf_counter()
    result = jax.block_until_ready(function())
    return perf_counter() - start, result


def warm(function: Callable[[], Any], seconds: float = 0.5) -> float:
    """The median of the calls, up to 15, that fit in so many seconds. It has been called before."""
    times = [timed(function)[0]]
    while sum(times) < seconds and len(times) < 15:
        times.append(timed(function)[0])
    return median(times)


def ours(problem: Problem) -> tuple[float, jl.Model]:
    def fit() -> jl.Model:
        return jl.fit(problem.X, problem.y, l2=problem.l2)

    first, model = timed(fit)
    seconds = warm(fit)
    print(
        f"  {'jaxlogreg':14} {seconds:9.4f} s, {model.passes} passes by "
        f"{'the kernel' if model.used_kernel else 'XLA'}, {model.status}; first call {first:.1f} s",
        flush=True,
    )
    return seconds, model


def scorer(problem: Problem, model: jl.Model) -> Callable[..., float]:
    """The gap of any coefficients. It prints that of the model."""
    if len(model.classes) == 2:
        best = problems.minimum(problem, *model.params)
    else:
        closer = jl.fit(problem.X, problem.y, l2=problem.l2, tol=OUR_GAP / 100, init=model)
        best = problems.objective(problem, *closer.params)

    def gap(coef: Any, intercept: Any) -> float:
        return problems.objective(problem, coef, intercept) / best - 1

    found = gap(*model.params)
    print(
        f"  {'':14} gap {found:.0e}" + (found > OUR_GAP) * f", which MISSES {OUR_GAP}", flush=True
    )
    return gap


def race(problem: Problem, limit: float) -> None:
    seconds, model = ours(problem)
    gap, fastest = scorer(problem, model), None
    for name, peer in PEERS.items():
        try:
            taken, iterations = _fewest(peer(problem, len(model.classes)), gap, limit)
            print(f"  {name:14} {taken:9.4f} s, {iterations} iterations", flush=True)
            fastest, limit = min(taken, fastest or taken), min(limit, _BEHIND * taken)
        except Exception as error:  # a peer's failure is a result too
            print(f"  {name:14} {str(error)[:150]}", flush=True)
        _release()
    ratio = f"{fastest / seconds:.1f}x" if fastest else "no peer got there"
    print(f"  against the fastest peer: {ratio}")


def _fewest(solve: Solve, gap: Callable[..., float], limit: float) -> tuple[float, int]:
    solve(1)
    short, count = 0, 1
    while True:
        seconds, found = timed(lambda count=count: solve(count))
        if (left := gap(*found)) <= PEER_GAP:
            break
        if seconds > limit or count > 10_000:
            raise TimeoutError(f"gap {left:.0e} after {count} iterations and {seconds:.4f} s")
        short, count = count, min(4 * count, int(count * 1.1 * limit / seconds) + 1)
    while count > max(short + 1, _CLOSE * short):
        middle = (short + count) // 2
        short, count = (short, middle) if gap(*solve(middle)) <= PEER_GAP else (middle, count)
    return warm(lambda: solve(short + 1)), short + 1


def _release() -> None:
    gc.collect()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()
    if "cupy" in sys.modules:
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()

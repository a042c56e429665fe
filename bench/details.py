"""Small data, new shapes, one pass, an SGD epoch, and memory."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import SGDClassifier

from bench import race, reference
from bench.contenders import CONTENDERS
from bench.measure import Fresh, best_time, measure
from bench.problems import generated
from jaxlogreg import fit
from jaxlogreg.data.host import HostRows
from jaxlogreg.data.threads import own_threads
from jaxlogreg.maths.sums import Block
from jaxlogreg.objective.objective import Objective


def small_data() -> None:
    print(
        "\nSmall data, warm, in ms: jaxlogreg, and scikit-learn's fastest solver to a gap of 1e-6"
    )
    for n, d, correlated in [
        (100, 5, False),
        (1_000, 20, False),
        (1_000, 20, True),
        (10_000, 20, False),
        (10_000, 100, False),
        (10_000, 100, True),
    ]:
        problem = generated(n, d, correlated=correlated, dtype=np.float64)
        ours = partial(fit, problem.X, problem.y, l2=problem.l2)
        best, peers = reference.minimum(problem, reference.as_theta(*ours().params)), {}
        for name in ("sklearn lbfgs", "sklearn newton-cg", "sklearn newton-cholesky"):
            for tol in race.TOLERANCES:
                solve = partial(CONTENDERS[name](), problem, tol)
                if reference.objective(problem, reference.as_theta(*solve()[:2])) <= best * (
                    1 + race.PEER_GAP
                ):
                    peers[name] = best_time(solve, 20)
                    break
        name, seconds = min(peers, key=peers.get), best_time(ours, 20)
        label = f"{n:,} x {d}" + " correlated" * correlated
        print(
            f"  {label:24} {1e3 * seconds:6.2f} {1e3 * peers[name]:6.2f}  "
            f"{peers[name] / seconds:4.1f}x  {name}"
        )


def new_shapes() -> None:
    X, y, l2, _ = generated(1_000_000, 100)
    fit(X, y, l2=l2)
    other = partial(fit, X[:777_777], y[:777_777], l2=1e-3)
    print(
        f"\nAnother row count and penalty: {measure(other).seconds:.3f} s, "
        f"and {best_time(other):.3f} s warm"
    )


def one_pass() -> None:
    print("\nOne loss-and-gradient pass, in ms: jaxlogreg, and jit(value_and_grad) of the formula")

    @jax.jit
    @jax.value_and_grad
    def plain(theta: Any, X: Any, y: Any) -> Any:
        z = X @ theta[:-1] + theta[-1]
        return jnp.mean(jax.nn.softplus(z) - y * z)

    for n, d in [(4_000_000, 28), (1_000_000, 100), (100_000, 1_000)]:
        X, y, *_ = generated(n, d)
        theta = np.full(d + 1, 0.05)
        placed = jax.device_put((theta, X, y.astype(np.float32)))
        theirs = best_time(lambda placed=placed: jax.block_until_ready(plain(*placed)), 15)
        with own_threads():
            objective = Objective.of(HostRows(Block(X, y == 1)))
            ours = best_time(partial(objective.evaluate, theta), 15)
        print(
            f"  {f'{n:,} x {d:,}':24} {1e3 * ours:6.1f} {1e3 * theirs:6.1f}  {theirs / ours:4.1f}x"
        )


def sgd_epoch() -> None:
    X, y, l2, _ = generated(1_000_000, 100)

    def ours(epochs: int) -> None:
        fit(X, y, l2=l2, solver="sgd", tol=0, max_iter=epochs)

    def theirs(epochs: int) -> None:
        SGDClassifier("log_loss", alpha=2 * l2, tol=None, max_iter=epochs).fit(X, y)

    times = np.array(
        [[best_time(partial(run, epochs), 3) for epochs in (1, 6)] for run in (ours, theirs)]
    )
    print(
        "\nSGD at 1,000,000 x 100, in seconds: jaxlogreg (monitoring included), and SGDClassifier"
    )
    for label, (mine, peer) in {
        "each further epoch": np.diff(times)[:, 0] / 5,
        "a fit of one epoch": times[:, 0],
    }.items():
        print(f"  {label:24} {mine:6.3f} {peer:6.3f}  {peer / mine:4.1f}x")


def memory() -> None:
    print("\nExtra peak memory of a first fit, when X is 5,000,000 x 100 float32 (2 GB)")
    for order, label in (("C", "row-major"), ("F", "column-major")):
        with Fresh(_large_fit, order) as call:
            _, seconds, extra = call()
        print(f"  {label:24} {extra / 1e6:6.0f} MB, {extra / 2e9:.1%} of X, in {seconds:.2f} s")


def _large_fit(order: str) -> Callable[[], Any]:
    X, y, l2, _ = generated(5_000_000, 100)
    X = np.asarray(X, order=order)
    return lambda: fit(X, y, l2=l2).status


def main(argv: list[str]) -> None:
    with warnings.catch_warnings(action="ignore"):
        for part in (small_data, new_shapes, one_pass, sgd_epoch, memory):
            part()

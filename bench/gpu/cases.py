"""What is measured on a card. Each case takes whether to run at a tiny size."""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxlogreg as jl
from bench.gpu import problems
from bench.gpu.peers import torch_sgd_epoch
from bench.gpu.race import ours, race, scorer, timed, warm
from bench.problems import Problem, clicks
from jaxlogreg.data import placement
from jaxlogreg.inputs.source import read_source
from jaxlogreg.maths.loops import sum_blocks
from jaxlogreg.objective.columns import Columns
from jaxlogreg.objective.objective import Objective

_PASS_BYTES, _IN_A_ROW = 8e9, 10
_BATCH, _RATE, _EPOCHS = 4_096, 0.1, 4


def largest(tiny: bool) -> None:
    """It goes first, because JAX's peak of memory cannot be reset."""
    problem = _made(tiny, 100_000_000, 100)
    model = ours(problem)[1]
    if statistics := jax.devices()[0].memory_stats():
        extra = statistics["peak_bytes_in_use"] - problem.X.nbytes - problem.y.nbytes
        print(f"  {'':14} extra memory at most {extra / problem.X.nbytes:.1%} of X")
    scorer(problem, model)


def passes(tiny: bool) -> None:
    """Passes started back to back; and one alone, which adds the call and the result's way back."""
    print(
        f"  {'':23} read GB/s, pass GB/s, share, against jit(value_and_grad): back to back; alone"
    )
    shapes = [(d, "float32") for d in (28, 100, 101, 768, 2048)]
    shapes += [(101, "bfloat16"), (768, "bfloat16")]
    for d, dtype in shapes[: 1 if tiny else None]:
        n = int(_PASS_BYTES / d / jnp.dtype(dtype).itemsize) // 100 * 100
        problem = _made(tiny, n, d, dtype=dtype)
        for kernel in (True, False) if d == 100 else (True,):
            print(f"  {d:4} x {dtype:9}", _one_pass(problem, kernel), flush=True)
        del problem


def _one_pass(problem: Problem, kernel: bool) -> str:
    X, y, d = problem.X, problem.y, problem.X.shape[1]
    columns = Columns(np.zeros(d), np.ones(d), np.ones(d))
    rows = read_source(X, y, compiled=True).rows
    objective = Objective.of(rows, columns, kernel=kernel)
    theta = np.random.default_rng(0).normal(size=d + 1) / d**0.5
    on_card = jnp.asarray(theta, np.float32)
    (function, cost), view = objective.summand(), (objective.view(theta),)
    read, plain = (lambda: _bare_read(X)), (lambda: _autodiff(on_card, X, y))
    started = read, lambda: rows.start(sum_blocks, function, view, cost), plain
    in_a_row = [lambda call=call: [call() for _ in range(_IN_A_ROW)] for call in started]
    alone, texts = (read, lambda: objective.evaluate(theta), plain), []
    for calls, count in ((in_a_row, _IN_A_ROW), (alone, 1)):
        bare, mine, theirs = (count * X.nbytes / 1e9 / (timed(f) and warm(f, 0.2)) for f in calls)
        texts.append(f"{bare:5.0f} {mine:5.0f} {mine / bare:4.0%} {mine / theirs:4.1f}x")
    return f"{'kernel' if rows.meter.used_kernel else 'XLA':6} " + "; ".join(texts)


@jax.jit
def _bare_read(X: Any) -> Any:
    return X.sum(dtype=np.float32)


@jax.jit
@jax.value_and_grad
def _autodiff(theta: Any, X: Any, y: Any) -> Any:
    z = X @ theta[:-1] + theta[-1]
    return (jax.nn.softplus(z) - y * z).mean()


def fit(tiny: bool, n: int, d: int, **options: bool) -> None:
    race(_made(tiny, n, d, **options), limit=0.02 if tiny else 3)


def probe(tiny: bool) -> None:
    shape = (1_000, 6, 5) if tiny else (1_280_000, 1_024, 1_000)
    race(problems.embeddings(*shape), limit=0.02 if tiny else 25)


def sparse(tiny: bool) -> None:
    """No peer here takes sparse rows, so the rival is our own fit on the host's cores."""
    problem = clicks(*((1_000, 100) if tiny else (1_000_000, 100_000)))
    seconds, model = ours(problem)
    with mock.patch.object(placement, "_WORTH_A_TRANSFER", np.inf):
        slower, other = timed(partial(jl.fit, *problem[:2], l2=problem.l2))
    apart = model.history.objective[-1] / other.history.objective[-1] - 1
    print(
        f"  {'on the host':14} {slower:9.4f} s: {slower / seconds:.1f}x; F differs by {apart:.0e}"
    )


def from_host(tiny: bool) -> None:
    problem = _made(tiny, 20_000_000, 100)
    resident = ours(problem)[0]
    problem = problem._replace(X=np.array(problem.X), y=np.array(problem.y))
    transfer = min(timed(lambda: jax.device_put(problem.X))[0] for _ in range(2))
    whole = ours(problem)[0]
    print(
        f"  bare transfer {transfer:.3f} s; the fit adds {(whole - resident) / transfer:.2f}x that"
    )


def sgd_epoch(tiny: bool) -> None:
    """What one more epoch adds to a fit, its pass for the history included."""
    problem = _made(tiny, 4_096_000, 100)
    options = {"solver": "sgd", "batch_size": _BATCH, "learning_rate": _RATE, "tol": 0, "l2": 1e-9}
    fits = [partial(jl.fit, *problem[:2], max_iter=count, **options) for count in (1, 1 + _EPOCHS)]
    one, more = (timed(each) and warm(each) for each in fits)
    mine = (more - one) / _EPOCHS
    print(f"  {'jaxlogreg':14} {mine:9.4f} s; a whole fit of one epoch {one:.4f} s", flush=True)
    try:
        epoch = torch_sgd_epoch(problem, _BATCH, _RATE)
    except ImportError as error:
        print(f"  {'PyTorch':14} {error}")
        return
    theirs = timed(epoch) and warm(epoch, 1)
    print(f"  {'PyTorch':14} {theirs:9.4f} s: {theirs / mine:.1f}x")


def _made(tiny: bool, n: int, d: int, **options: Any) -> Problem:
    return problems.two_classes(*((1_000, 6) if tiny else (n, d)), **options)


CASES: dict[str, Callable[[bool], None]] = {
    "largest: 100M x 100": largest,
    "pass over 8 GB": passes,
    "fit 11M x 28": partial(fit, n=11_000_000, d=28),
    "fit 400k x 2,000, correlated": partial(fit, n=400_000, d=2_000, correlated=True),
    "fit 50M x 100, unscaled": partial(fit, n=50_000_000, d=100, unscaled=True),
    "from the host: 20M x 100": from_host,
    "SGD epoch: 4M x 100 in batches of 4,096": sgd_epoch,
    "sparse from the host: 1M x 100k, one-hot": sparse,
    "linear probe: 1.28M x 1,024, 1,000 classes": probe,
}

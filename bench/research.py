"""A sweep of Adam, and a clipped gradient, each beside the JAX that one would write by hand."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxlogreg as jl
from bench.measure import best_time, measure
from bench.problems import generated

_RATES, _SEEDS, _EPOCHS, _BATCH = (0.001, 0.01, 0.1), 5, 20, 128


def main(argv: list[str]) -> None:
    print(
        f"\nAdam, {len(_RATES)} rates x {_SEEDS} seeds, {_EPOCHS} epochs in batches of {_BATCH}, "
        "float32, with the objective and the held-out loss of each epoch"
    )
    print(f"  {'':34} {'programs':>8} {'first s':>8} {'warm s':>8} {'least F':>9}")
    for n, d in ((2_048, 20), (20_480, 100), (102_400, 256)):
        _sweep(n, d)
    print("\nClipped gradient, float32; memory is the compiled program's, beside its arguments")
    print(f"  {'':50} {'ms':>8} {'MB':>8}")
    for n, d, classes in ((256, 20, 2), (65_536, 256, 2), (1_024, 768, 100)):
        _clipping(n, d, classes)


def _sweep(n: int, d: int) -> None:
    X, y, l2, _ = generated(n + n // 4, d, seed=3)
    train, held_out = (X[:n], y[:n]), (X[n:], y[n:])
    options = {"seeds": _SEEDS, "learning_rates": _RATES, "batch_size": _BATCH, "max_iter": _EPOCHS}

    def ours() -> float:
        result = jl.compare(*train, {"Adam": optax.adam}, l2=l2, validation=held_out, **options)
        return min(run.objective[-1] for run in result.runs)

    def by_hand() -> float:
        return np.asarray(_hand_written(train, held_out, l2)[0])[..., -1].min()

    warm = []
    for name, call in (("compare", ours), ("hand-written vmap", by_hand)):
        first, programs = _first_call(call)
        warm.append(best_time(call, 2))
        figures = f"{programs:8} {first.seconds:8.2f} {warm[-1]:8.3f} {first.result:9.5f}"
        print(f"  {f'{n:,} x {d}, {name}':34} {figures}", flush=True)
    print(f"  compare takes {warm[0] / warm[1]:.2f}x the time, warm")


def _first_call(call: Callable[[], Any]) -> tuple[Any, int]:
    """Its measurement, and the number of programs that it compiles."""
    events = []

    def listen(event: str, *_: Any, **__: Any) -> None:
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    first = measure(call)
    jax.monitoring.unregister_event_duration_listener(listen)
    return first, sum(event.endswith("backend_compile_duration") for event in events)


@jax.jit
def _hand_written(train: Any, held_out: Any, l2: Any) -> Any:
    def loss(params: Any, X: Any, y: Any, l2: Any) -> Any:
        z = X @ params[0] + params[1]
        return (jax.nn.softplus(z) - y * z).mean() + l2 * params[0] @ params[0]

    def run(key: Any, rate: Any) -> Any:
        (X, y), adam = train, optax.adam(rate)

        def step(carry: Any, rows: Any) -> Any:
            updates, state = adam.update(jax.grad(loss)(carry[0], X[rows], y[rows], l2), carry[1])
            return (optax.apply_updates(carry[0], updates), state), None

        def epoch(carry: Any, key: Any) -> Any:
            batches = jax.random.permutation(key, len(y)).reshape(-1, _BATCH)
            carry = jax.lax.scan(step, carry, batches)[0]
            return carry, (loss(carry[0], X, y, l2), loss(carry[0], *held_out, 0.0))

        zero = jnp.zeros(X.shape[1]), jnp.zeros(())
        return jax.lax.scan(epoch, (zero, adam.init(zero)), jax.random.split(key, _EPOCHS))[1]

    keys = jax.random.split(jax.random.key(0), _SEEDS)
    return jax.vmap(jax.vmap(run, (None, 0)), (0, None))(keys, jnp.array(_RATES))


def _clip_each_row(params: Any, X: Any, y: Any) -> Any:
    rows = jl.per_example_gradients(params, X, y)
    norms = jnp.sqrt(sum((part**2).reshape(len(X), -1).sum(1) for part in rows))
    return jax.tree.map(
        lambda part: jnp.tensordot(jnp.minimum(1, 1 / norms), part, 1) / len(X), rows
    )


def _clipping(n: int, d: int, classes: int) -> None:
    rng, shape = np.random.default_rng(3), (classes,) * (classes > 2)
    coef = rng.standard_normal((*shape, d), np.float32) / d**0.5
    X, y = rng.standard_normal((n, d), np.float32), rng.integers(classes, size=n)
    args = jax.device_put((jl.Params(coef, np.zeros(shape, np.float32)), X, y))
    for name, function in {
        "gradient": jl.gradient,
        "clipped_gradient": lambda *args: jl.clipped_gradient(*args, clip=1.0),
        "a gradient for each row": _clip_each_row,
    }.items():
        program = jax.jit(function).lower(*args).compile()
        seconds = best_time(lambda f=program: jax.block_until_ready(f(*args)), 20)
        memory = program.memory_analysis()
        size = memory.temp_size_in_bytes + memory.output_size_in_bytes
        label = f"{n:,} x {d}, {classes} classes, {name}"
        print(f"  {label:50} {1e3 * seconds:8.3f} {size / 1e6:8.3f}", flush=True)

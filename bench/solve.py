"""`solve` against compiled peers: single fits, bootstraps under `vmap`, and a hypergradient."""

from functools import partial
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxlogreg as jl
from bench import reference
from bench.measure import best_time, geometric_mean
from bench.problems import generated
from bench.race import OUR_GAP, PEER_GAP

_DERIVATIVE_ERROR = 0.01
_SHAPES = (100, 2), (1_000, 20), (3_000, 15), (10_000, 20), (30_000, 30)


def main(argv: list[str]) -> None:
    with jax.enable_x64(True):
        for case in (single_fits, bootstraps, hypergradient, episodes):
            if not argv or case.__name__ in argv:
                case()


def _loss(theta: Any, X: Any, y: Any, l2: Any) -> Any:
    z = X @ theta[:-1] + theta[-1]
    return jnp.mean(jax.nn.softplus(z) - y * z) + jnp.sum(l2 * theta[:-1] ** 2)


def _lbfgs(loss: Any, theta: Any, iterations: Any) -> Any:
    import optax

    optimizer, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(loss)

    def step(_: Any, carry: Any) -> Any:
        theta, state = carry
        value, grad = value_and_grad(theta, state=state)
        updates, state = optimizer.update(grad, state, theta, value=value, grad=grad, value_fn=loss)
        return optax.apply_updates(theta, updates), state

    return jax.lax.fori_loop(0, iterations, step, (theta, optimizer.init(theta)))[0]


def _warm(function: Any, *args: Any, repeats: int = 20) -> float:
    jax.block_until_ready(function(*args))
    return best_time(lambda: jax.block_until_ready(function(*args)), repeats)


def single_fits() -> None:
    """The peer is told the fewest iterations that reach its gap."""
    print(f"\n{'one fit, float64':28} {'solve, ms':>10} {'compile, s':>10} {'optax.lbfgs, ms':>16}")
    ratios = []
    for (n, d), correlated in ((shape, each) for shape in _SHAPES for each in (False, True)):
        problem = generated(n, d, correlated=correlated, dtype=np.float64)
        data = *jax.device_put((problem.X, problem.y.astype(float))), problem.l2
        jax.clear_caches()
        started, ours = perf_counter(), jax.jit(lambda X, y, l2: jl.solve(X, y, l2=l2).params)
        theta = reference.as_theta(*ours(*data))
        compiling, best = perf_counter() - started, reference.minimum(problem, theta)
        assert reference.objective(problem, theta) <= best * (1 + OUR_GAP)
        peer = jax.jit(
            lambda X, y, l2, count: _lbfgs(
                partial(_loss, X=X, y=y, l2=l2), jnp.zeros(X.shape[1] + 1), count
            )
        )
        count = 1
        while reference.objective(problem, np.asarray(peer(*data, count))[None]) > best * (
            1 + PEER_GAP
        ):
            count += 1
        mine, theirs = _warm(ours, *data), _warm(peer, *data, count)
        ratios.append(theirs / mine)
        name = f"{n:,} x {d}" + ", correlated" * correlated
        print(
            f"{name:28} {1e3 * mine:10.3f} {compiling:10.1f} {1e3 * theirs:16.3f}  "
            f"{ratios[-1]:.1f}x"
        )
    print(f"geometric mean {geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x")


def bootstraps() -> None:
    from sklearn.linear_model import LogisticRegression

    X, y, l2, _ = generated(1_000, 20, dtype=np.float64)
    weights = np.random.default_rng(0).multinomial(1_000, np.full(1_000, 1e-3), 1_000).astype(float)
    many = jax.jit(jax.vmap(lambda weight: jl.solve(X, y, l2=l2, sample_weight=weight)))
    assert many(weights).converged.all()

    def loop(solver: str) -> None:
        for weight in weights:
            LogisticRegression(solver=solver).fit(X, y, sample_weight=weight)

    mine = _warm(many, weights, repeats=3)
    theirs = min(best_time(partial(loop, solver), 1) for solver in ("lbfgs", "newton-cholesky"))
    print(
        f"\n1,000 bootstraps of 1,000 x 20: {mine:.3f} s; "
        f"scikit-learn {theirs:.2f} s, {theirs / mine:.1f}x"
    )


def hypergradient() -> None:
    """Of a held-out loss, by one penalty for each column."""
    import optimistix

    for n, d in ((2_000, 20), (20_000, 100)):
        X, y, *_ = generated(2 * n, d, correlated=True, dtype=np.float64)
        X, y, held = X[:n], y[:n].astype(float), (X[n:], y[n:].astype(float), 0.0)

        def ours(l2: Any, X: Any, y: Any, held: Any, tol: Any = None) -> Any:
            return _loss(jnp.append(*jl.solve(X, y, l2=l2, tol=tol).params), *held)

        def peer(l2: Any, X: Any, y: Any, held: Any, solver: Any) -> Any:
            found = optimistix.minimise(
                lambda theta, args: _loss(theta, *args),
                solver,
                jnp.zeros(len(l2) + 1),
                (X, y, l2),
                max_steps=2_000,
            )
            return _loss(found.value, *held)

        data = jax.device_put((np.full(d, 0.5 / n), X, y, held))
        exact, default = jax.grad(partial(ours, tol=1e-15))(*data), jax.jit(jax.grad(ours))
        allowed, times = _DERIVATIVE_ERROR * np.linalg.norm(exact), []
        assert np.linalg.norm(default(*data) - exact) < allowed
        for kind in (optimistix.BFGS, optimistix.LBFGS):
            for tol in 10.0 ** -np.arange(3, 10):  # the loosest that is accurate enough
                theirs = jax.jit(jax.grad(partial(peer, solver=kind(tol, tol))))
                if np.linalg.norm(theirs(*data) - exact) < allowed:
                    times.append(_warm(theirs, *data, repeats=3))
                    break
        mine = _warm(default, *data)
        print(
            f"hypergradient, {n:,} x {d}: {1e3 * mine:.2f} ms; "
            f"optimistix {1e3 * min(times):.2f} ms, {min(times) / mine:.1f}x"
        )


def episodes() -> None:
    """Five classes with five rows each, in float32. All of the peer's must reach our tol."""
    rng, y, l2 = np.random.default_rng(0), np.repeat(np.arange(5), 5), 0.5 / 25
    means = rng.standard_normal((1_000, 5, 512)) / 2 + rng.standard_normal((1_000, 1, 512))
    with jax.enable_x64(False):
        X = jnp.asarray((means[:, y] + rng.standard_normal((1_000, 25, 512))) / 512**0.5)
        ours = jax.jit(jax.vmap(lambda X: jl.solve(X, y, classes=5, l2=l2)))

        def loss(theta: Any, X: Any) -> Any:
            logits = jax.nn.log_softmax(X @ theta[:-1] + theta[-1])
            return -logits[np.arange(25), y].mean() + l2 * jnp.sum(theta[:-1] ** 2)

        peer = jax.jit(
            jax.vmap(
                lambda X, count: _lbfgs(partial(loss, X=X), jnp.zeros((513, 5)), count), (0, None)
            )
        )
        found = ours(X)
        assert found.converged.all()
        best = jax.vmap(lambda params, X: jl.loss(params, X, y, l2=l2))(found.params, X)
        count = next(
            c for c in range(2, 200) if (jax.vmap(loss)(peer(X, c), X) <= best * (1 + 1e-5)).all()
        )
        mine, theirs = _warm(ours, X, repeats=2), _warm(peer, X, count, repeats=2)
    print(
        f"1,000 episodes of 25 x 512: {mine:.2f} s; "
        f"optax.lbfgs {theirs:.2f} s, {theirs / mine:.1f}x"
    )


if __name__ == "__main__":
    import sys

    main(sys.argv[1:])

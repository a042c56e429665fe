"""Seeded functions with hand gradients, half of them with a planted error."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

SCALES = (1e-8, 1e-5, 1e-2, 1.0, 1e2, 1e5, 1e8)
# How the function is written. "cast" is NumPy that casts its argument to the case's dtype, so
# that a checker can neither trace it nor run it in a wider one.
STYLES = ("jax", "numpy", "cast")
ERRORS = ("sign", "factor", "missing term", "one entry", "transposition")
PENALTY = 0.01

# Each family takes an array module and a source of normal numbers, and returns a point, a function
# and its gradient. A leaf named "square" is a square matrix, which can be transposed by mistake.
Family = tuple[dict[str, Any], Callable, Callable]


def logistic(xp, normal) -> Family:
    X, y = normal(60, 8), (normal(60) > 0).astype(normal(1).dtype)

    def f(p):
        z = X @ p["w"] + p["b"]
        return xp.mean(xp.logaddexp(0, z) - y * z)

    def grad(p):
        r = (1 / (1 + xp.exp(-(X @ p["w"] + p["b"]))) - y) / len(y)
        return {"w": r @ X, "b": r.sum()}

    return {"w": normal(8), "b": normal(1).reshape(())}, f, grad


def softmax(xp, normal) -> Family:
    X, scores = normal(50, 4), normal(50, 4)
    Y = (scores == scores.max(axis=1, keepdims=True)).astype(X.dtype)

    def log_p(p):
        z = X @ p["square"] + p["b"]
        return z - xp.log(xp.exp(z).sum(axis=1, keepdims=True))

    def grad(p):
        r = (xp.exp(log_p(p)) - Y) / len(Y)
        return {"square": X.T @ r, "b": r.sum(axis=0)}

    return {"square": normal(4, 4), "b": normal(4)}, lambda p: -(Y * log_p(p)).sum() / len(Y), grad


def _network(xp, normal, activation, derivative) -> Family:
    X, y = normal(30, 5), normal(30)

    def f(p):
        return xp.mean((activation(X @ p["square"] + p["b"]) @ p["v"] - y) ** 2)

    def grad(p):
        z = X @ p["square"] + p["b"]
        r = 2 * (activation(z) @ p["v"] - y) / len(y)
        back = xp.outer(r, p["v"]) * derivative(z)
        return {"square": X.T @ back, "b": back.sum(axis=0), "v": r @ activation(z)}

    return {"square": normal(5, 5) / 2, "b": normal(5), "v": normal(5)}, f, grad


def tanh_network(xp, normal) -> Family:
    return _network(xp, normal, xp.tanh, lambda z: 1 - xp.tanh(z) ** 2)


def relu_network(xp, normal) -> Family:
    return _network(xp, normal, lambda z: xp.maximum(z, 0), lambda z: z > 0)


def rosenbrock(xp, normal) -> Family:
    def f(p):
        x = p["x"]
        return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    def grad(p):
        x = p["x"]
        r = 200 * (x[1:] - x[:-1] ** 2)
        return {"x": xp.pad(r, (1, 0)) - xp.pad(2 * x[:-1] * r + 2 * (1 - x[:-1]), (0, 1))}

    return {"x": normal(6)}, f, grad


def log_determinant(xp, normal) -> Family:
    square = normal(4, 4) + 5 * np.eye(4, dtype=normal(1).dtype)
    return (
        {"square": square},
        lambda p: xp.linalg.slogdet(p["square"])[1],
        lambda p: {"square": xp.linalg.inv(p["square"]).T},
    )


def factorisation(xp, normal) -> Family:
    target = normal(6, 3)

    def residual(p):
        return p["u"] @ p["square"] - target

    def grad(p):
        return {"u": 2 * residual(p) @ p["square"].T, "square": 2 * p["u"].T @ residual(p)}

    return {"u": normal(6, 3), "square": normal(3, 3)}, lambda p: xp.sum(residual(p) ** 2), grad


def poisson(xp, normal) -> Family:
    """Columns whose units run from 1e-4 to 1e4."""
    units = np.logspace(-4, 4, 5, dtype=normal(1).dtype)
    X, y = normal(40, 5) * units, np.round(normal(40) ** 2)
    return (
        {"w": normal(5) / units / 3},
        lambda p: xp.sum(xp.exp(X @ p["w"]) - y * (X @ p["w"])),
        lambda p: {"w": (xp.exp(X @ p["w"]) - y) @ X},
    )


def entropy(xp, normal) -> Family:
    return (
        {"p": np.exp(normal(10) - 2)},
        lambda p: -xp.sum(p["p"] * xp.log(p["p"])),
        lambda p: {"p": -1 - xp.log(p["p"])},
    )


def huber(xp, normal) -> Family:
    X, y = normal(40, 6), normal(40)

    def f(p):
        r = xp.abs(X @ p["w"] - y)
        return xp.sum(xp.where(r < 1, r**2 / 2, r - 0.5))

    return {"w": normal(6)}, f, lambda p: {"w": xp.clip(X @ p["w"] - y, -1, 1) @ X}


def gaussian(xp, normal) -> Family:
    data = 3 * normal(25, 3) + 1

    def standard(p):
        return (data - p["mean"]) * xp.exp(-p["log_sd"])

    def grad(p):
        z = standard(p)
        return {"mean": -z.sum(axis=0) * xp.exp(-p["log_sd"]), "log_sd": (1 - z**2).sum(axis=0)}

    at = {"mean": normal(3), "log_sd": normal(3) / 2}
    return at, lambda p: xp.sum(standard(p) ** 2 / 2 + p["log_sd"]), grad


def rastrigin(xp, normal) -> Family:
    return (
        {"x": 2 * normal(7)},
        lambda p: xp.sum(p["x"] ** 2 + 10 - 10 * xp.cos(2 * np.pi * p["x"])),
        lambda p: {"x": 2 * p["x"] + 20 * np.pi * xp.sin(2 * np.pi * p["x"])},
    )


FAMILIES = (
    *(logistic, softmax, tanh_network, relu_network, rosenbrock, log_determinant),
    *(factorisation, poisson, entropy, huber, gaussian, rastrigin),
)


class Case(NamedTuple):
    family: Callable[..., Family]
    dtype: str
    scale: float
    style: str
    wrong: bool
    seed: tuple[int, int]

    def build(self, style: str) -> tuple[Callable, Callable, dict[str, Any], str | None]:
        """The function, its gradient, the point and the planted error, written in a style."""
        rng = np.random.default_rng(self.seed)
        xp = jnp if style == "jax" else np
        at, value, gradient = self.family(xp, lambda *n: rng.normal(size=n).astype(self.dtype))
        error = str(rng.choice(ERRORS if "square" in at else ERRORS[:-1])) if self.wrong else None
        leaf = str(rng.choice(sorted(at)))
        factors = {name: np.ones_like(part) for name, part in at.items()}
        if error == "one entry":
            factors[leaf].flat[rng.integers(at[leaf].size)] = 1.03
        elif error in ("sign", "factor"):
            factors[leaf][...] = -1 if error == "sign" else rng.choice([0.5, 2, 60])

        def cast(p):
            return {k: np.asarray(v, self.dtype) for k, v in p.items()} if style == "cast" else p

        def f(p):
            p = cast(p)
            return self.scale * (value(p) + PENALTY * sum(xp.sum(v**2) for v in p.values()))

        def grad_f(p):
            p = cast(p)
            penalty = 0 if error == "missing term" else 2 * PENALTY
            g = {k: self.scale * factors[k] * (v + penalty * p[k]) for k, v in gradient(p).items()}
            return g | {"square": g["square"].T} if error == "transposition" else g

        return f, grad_f, jax.tree.map(xp.asarray, at), error


def cases(seed: int) -> Iterator[Case]:
    """Every family, dtype and scale, once right and once wrong; the styles take turns."""
    grid = itertools.product(FAMILIES, ("float32", "float64"), SCALES, (False, True))
    for number, (family, dtype, scale, wrong) in enumerate(grid):
        yield Case(family, dtype, scale, STYLES[number % len(STYLES)], wrong, (seed, number))

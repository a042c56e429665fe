"""Seeded layers with hand-written VJPs and JVPs, half of them with a planted error."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bench.checker_cases import SCALES

# "rule" is a `custom_vjp` or `custom_jvp`; the others pass the derivative as a function. "cast" is
# NumPy that casts its arguments, so that a checker can neither trace it nor widen it.
STYLES = {"float32": ("rule", "jax", "numpy", "cast"), "float64": ("rule", "numpy", "cast")}
ERRORS = ("sign", "factor", "one entry", "ignores its input", "missing term")

# Each family takes an array module, a source of normal numbers, and `keep`, which multiplies one
# term of the derivatives and is 0 to lose it. It returns arguments, a function, its VJP and JVP.
Family = tuple[tuple, Callable, Callable, Callable]


def scan(xp, step, carry, xs, reverse=False):
    if xp is jnp:
        return jax.lax.scan(step, carry, xs, reverse=reverse)
    ys = [None] * len(xs[0])
    for i in sorted(range(len(ys)), reverse=reverse):
        carry, ys[i] = step(carry, tuple(x[i] for x in xs))
    return carry, np.array(ys)


def attention(xp, normal, keep) -> Family:
    """Causal, with 288 entries: too many to check one by one."""
    mask = np.tri(12, dtype=bool)

    def weights(q, k):
        scores = xp.where(mask, q @ k.T / 8**0.5, -1e9)
        e = xp.exp(scores - scores.max(axis=1, keepdims=True))
        return e / e.sum(axis=1, keepdims=True)

    def through_softmax(p, d):
        return p * (d - keep * (p * d).sum(axis=1, keepdims=True))

    def vjp(c, q, k, v):
        p = weights(q, k)
        s = through_softmax(p, c @ v.T) / 8**0.5
        return s @ k, s.T @ q, p.T @ c

    def jvp(t, q, k, v):
        p = weights(q, k)
        return through_softmax(p, (t[0] @ k.T + q @ t[1].T) / 8**0.5) @ v + p @ t[2]

    return tuple(normal(3, 12, 8)), lambda q, k, v: weights(q, k) @ v, vjp, jvp


def layer_norm(xp, normal, keep) -> Family:
    def centred(x):
        return x - x.mean(axis=1, keepdims=True)

    def standardised(x):
        sd = xp.sqrt((centred(x) ** 2).mean(axis=1, keepdims=True) + 1e-5)
        return centred(x) / sd, sd

    def through_norm(x, d):
        z, sd = standardised(x)
        return (centred(d) - keep * z * (z * d).mean(axis=1, keepdims=True)) / sd

    def vjp(c, x, gain, bias):
        return through_norm(x, c * gain), (c * standardised(x)[0]).sum(axis=0), c.sum(axis=0)

    def jvp(t, x, gain, bias):
        return through_norm(x, t[0]) * gain + standardised(x)[0] * t[1] + t[2]

    args = normal(4, 6), normal(6), normal(6)
    return args, lambda x, gain, bias: standardised(x)[0] * gain + bias, vjp, jvp


def recurrent(xp, normal, keep) -> Family:
    """A scan over six steps, which returns every state and the last."""

    def f(w, h, xs):
        last, states = scan(xp, lambda h, x: (xp.tanh(w @ h + x[0]),) * 2, h, (xs,))
        return {"last": last, "states": states}

    def history(w, h, xs):
        states = f(w, h, xs)["states"]
        return xp.concatenate([h[None], states[:-1]]), 1 - states**2

    def vjp(c, w, h, xs):
        def step(carried, row):
            d = (carried + keep * row[0]) * row[1]
            return d @ w, d

        before, gates = history(w, h, xs)
        first, ds = scan(xp, step, c["last"], (c["states"], gates), reverse=True)
        return ds.T @ before, first, ds

    def jvp(t, w, h, xs):
        def step(carried, row):
            return (row[1] * (w @ carried + keep * t[0] @ row[0] + row[2]),) * 2

        last, states = scan(xp, step, t[1], (*history(w, h, xs), t[2]))
        return {"last": last, "states": states}

    return (normal(3, 3) / 2, normal(3), normal(6, 3)), f, vjp, jvp


def ode(xp, normal, keep) -> Family:
    """y' = tanh(w y) by RK4. The VJP is the continuous adjoint, so it has the solver's error."""
    steps = 8

    def solve(field, state, h):
        def step(s, _):
            k1 = field(s)
            k2 = field(s + h / 2 * k1)
            k3 = field(s + h / 2 * k2)
            return s + h / 6 * (k1 + 2 * k2 + 2 * k3 + field(s + h * k3)), 0

        return scan(xp, step, state, (np.arange(steps, dtype=np.int32),))[0]

    def f(w, y):
        return solve(lambda y: xp.tanh(w @ y), y, 1 / steps)

    def vjp(c, w, y):
        def field(s):
            rate = xp.tanh(w @ s[0])
            d = -s[1] * (1 - rate**2)
            return xp.concatenate([xp.stack([rate, keep * d @ w]), xp.outer(d, s[0])])

        s = solve(field, xp.concatenate([xp.stack([f(w, y), c]), 0 * w]), -1 / steps)
        return s[2:], s[1]

    def jvp(t, w, y):
        def field(s):
            rate = xp.tanh(w @ s[0])
            return xp.stack([rate, (1 - rate**2) * (keep * w @ s[1] + t[0] @ s[0])])

        return solve(field, xp.stack([y, t[1]]), 1 / steps)[1]

    return (normal(3, 3), normal(3)), f, vjp, jvp


def cholesky(xp, normal, keep) -> Family:
    def f(a):
        return xp.linalg.cholesky((a + a.T) / 2)

    def lower_half(m):
        return xp.tril(m) - keep * xp.diag(xp.diag(m)) / 2

    def vjp(c, a):
        inverse = xp.linalg.inv(f(a))
        s = inverse.T @ lower_half(f(a).T @ c) @ inverse
        return ((s + s.T) / 2,)

    def jvp(t, a):
        inverse = xp.linalg.inv(f(a))
        return f(a) @ lower_half(inverse @ (t[0] + t[0].T) @ inverse.T / 2)

    root = normal(4, 6)
    return (root @ root.T,), f, vjp, jvp


def spectral(xp, normal, keep) -> Family:
    """A complex filter on a real signal's Fourier transform, and the power that it lets through."""

    def f(x, h):
        z = xp.fft.fft(x) * h
        return z, (z * z.conj()).real

    def vjp(c, x, h):
        d = c[0] + (1 + keep) * c[1] * f(x, h)[0].conj()
        return xp.fft.fft(d * h).real, d * xp.fft.fft(x)

    def jvp(t, x, h):
        d = xp.fft.fft(t[0]) * h + xp.fft.fft(x) * t[1]
        return d, (1 + keep) * (d * f(x, h)[0].conj()).real

    return (normal(8), normal(8) + 1j * normal(8)), f, vjp, jvp


FAMILIES = (attention, layer_norm, recurrent, ode, cholesky, spectral)


class Case(NamedTuple):
    family: Callable[..., Family]
    mode: str  # "vjp" or "jvp"
    dtype: str
    style: str
    wrong: bool
    seed: tuple[int, int]

    def build(self, style: str) -> tuple[Callable, Callable | None, tuple, str | None]:
        """The function, its derivative (None for a rule), the arguments and the planted error."""
        rng = np.random.default_rng(self.seed)
        xp = jnp if style in ("rule", "jax") else np
        error = str(rng.choice(ERRORS)) if self.wrong else None
        args, value, vjp, jvp = self.family(
            xp, lambda *n: rng.normal(size=n).astype(self.dtype), float(error != "missing term")
        )
        scale = float(rng.choice(SCALES))
        factors = tuple(np.ones(arg.shape, self.dtype) for arg in args)
        spoiled = factors[rng.integers(len(args))]
        if error == "one entry":
            spoiled.flat[-1 - rng.integers(min(spoiled.size, 64))] = 1.03  # never a masked row
        elif error in ("sign", "factor"):
            spoiled[...] = -1 if error == "sign" else rng.choice([0.5, 2, 60])

        def cast(tree: Any) -> Any:
            narrow = style == "cast" and self.dtype == "float32"
            return (
                jax.tree.map(lambda a: a.astype("F" if np.iscomplexobj(a) else "f"), tree)
                if narrow
                else tree
            )

        def scaled(tree: Any) -> Any:
            return jax.tree.map(lambda a: scale * a, tree)

        def read(tree: Any) -> Any:
            return jax.tree.map(xp.ones_like, tree) if error == "ignores its input" else cast(tree)

        def f(*args):
            return scaled(value(*cast(args)))

        def backward(c, *args):
            return scaled(jax.tree.map(xp.multiply, vjp(read(c), *cast(args)), factors))

        def forward(t, *args):
            return scaled(jvp(jax.tree.map(xp.multiply, read(t), factors), *cast(args)))

        at = jax.tree.map(xp.asarray, args)
        if style != "rule":
            return f, backward if self.mode == "vjp" else forward, at, error
        if self.mode == "vjp":
            ruled = jax.custom_vjp(f)
            ruled.defvjp(lambda *args: (f(*args), args), lambda args, c: backward(c, *args))
        else:
            ruled = jax.custom_jvp(f)
            ruled.defjvp(lambda args, t: (f(*args), forward(t, *args)))
        return ruled, None, at, error


def cases(seed: int) -> Iterator[Case]:
    """Every family, mode, dtype and style, once right and once wrong, at a random scale."""
    forms = [(dtype, style) for dtype in STYLES for style in STYLES[dtype]]
    grid = itertools.product(FAMILIES, ("vjp", "jvp"), forms, (False, True))
    for number, (family, mode, form, wrong) in enumerate(grid):
        yield Case(family, mode, *form, wrong, (seed, number))

"""`compare`: solvers by learning rates by seeds, on one problem.

A run only keeps its iterates. They are scored afterwards, in float64, so that monitoring counts in
neither epochs nor seconds and every solver is judged by the same code.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from time import perf_counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import issparse

from jaxlogreg.fitting.fit import fit_quietly
from jaxlogreg.fitting.logits import labelled
from jaxlogreg.fitting.model import Model
from jaxlogreg.inputs.checks import require_integer, require_number, require_same_index
from jaxlogreg.inputs.features import read_features
from jaxlogreg.maths import sums
from jaxlogreg.maths.arrays import Array
from jaxlogreg.maths.functions import gradient, loss
from jaxlogreg.maths.sums import Block, Params
from jaxlogreg.selection.comparison import Comparison, Run
from jaxlogreg.solvers.rules import Optax, Plain, settled_state
from jaxlogreg.warnings import warn

_LEAST_GAP = 1e-10  # the reference fit's tolerance: a smaller one costs passes
_RATES, _MAX_ITER, _SGD_BATCH = (0.001, 0.01, 0.1, 1.0), 50, 32  # the defaults
_BLOCK_LOGITS = 2**15  # scored at once: few enough to stay in cache


class _Sweep(NamedTuple):
    """One solver's checked options."""

    solver: Any
    rates: tuple[float | None, ...]
    batch_size: int | None
    max_iter: int


class _Trajectory(NamedTuple):
    epochs: np.ndarray
    seconds: np.ndarray
    iterates: Params  # stacked along a leading axis


def compare(
    X: Any,
    y: Any,
    solvers: Mapping[str, Any],
    *,
    seeds: int | Sequence[int] = 1,
    learning_rates: Any = None,
    validation: tuple[Any, Any] | None = None,
    l2: Any = 0.0,
    batch_size: int | Mapping[str, int] | None = None,
    max_iter: int | Mapping[str, int] | None = None,
) -> Comparison:
    """Run each solver at each learning rate and seed, and measure its gap to the optimum.

    An optimizer is compiled once, with its rates and seeds under `vmap`. It starts from zero and
    sees X as it is, not standardised. `learning_rates`, `batch_size` and `max_iter` may be dicts
    by the solvers' names.

    Args:
        X, y, l2: the problem, as for `fit`, held in memory.
        solvers: by name, "auto", "gd", "sgd", an optax optimizer, or a function from a learning
            rate to one, such as `optax.adam`.
        seeds: the seeds for shuffling, or their number.
        learning_rates: for the functions (by default 0.001, 0.01, 0.1 and 1), and for "gd" and
            "sgd", which otherwise choose their steps as they do in `fit`.
        validation: rows (X, y) on which to measure the held-out loss.
        batch_size: for optax (by default all rows) and "sgd" (32).
        max_iter: the number of iterations, or with minibatches of epochs: 50 by default. "auto"
            runs until it converges.

    >>> X, y = [[0], [1], [2], [3]], [0, 1, 0, 1]
    >>> compare(X, y, {"GD": "gd"}, learning_rates=[0.01, 1, 100]).best_rates
    {'GD': 1.0}
    """
    sweeps = _read_sweeps(
        solvers, learning_rates=learning_rates, batch_size=batch_size, max_iter=max_iter
    )
    seeds = seeds if np.ndim(seeds) else range(require_integer("seeds", seeds, least=1))
    seeds = _distinct(
        "seeds", [require_integer("seeds", seed, least=0) for seed in np.ravel(seeds)]
    )
    if not (validation is None or (isinstance(validation, tuple | list) and len(validation) == 2)):
        raise ValueError("validation must be a tuple (X, y).")
    model, warning = fit_quietly(X, y, l2=0.0 if l2 is None else l2, tol=_LEAST_GAP)
    data, l2 = _rows(model, X, y), np.asarray(model.l2)
    held_out = None if validation is None else _held_out_rows(model, *validation)
    separated = model.status == "separated"
    if warning and (separated or model.gap > 1e3 * _LEAST_GAP):  # a near miss is still a good bound
        warn(warning)

    def objective(iterates: Params) -> np.ndarray:
        penalty = (l2 * iterates.coef**2).reshape(len(iterates.coef), -1).sum(1)
        return _mean_losses(iterates, data) + np.where(np.isnan(penalty), np.inf, penalty)

    bound = objective(_stacked([model.params]))[0] / (1 + max(model.gap, _LEAST_GAP))
    bound = 0.0 if separated else float(bound)
    zero, runs = Params(*(np.zeros_like(part) for part in model.params)), []
    for name, sweep in sweeps.items():
        # Only shuffling is random, so on all rows one run stands for every seed.
        groups = [(seed,) for seed in seeds] if sweep.batch_size else [seeds]
        found = _trajectories(sweep, [group[0] for group in groups], zero, data, l2)
        for (rate, group), (epochs, seconds, iterates) in zip(
            product(sweep.rates, groups), found, strict=True
        ):
            with np.errstate(all="ignore"):  # a run may diverge
                iterates = Params(*(part.astype(np.float64) for part in iterates))
                values = objective(iterates)
                scores = values, values / bound - 1, _mean_losses(iterates, held_out)
            last = Params(*(part[-1].copy() for part in iterates))
            runs += [Run(name, rate, seed, epochs, seconds, *scores, last) for seed in group]
    return Comparison(tuple(runs), bound)


def _read_sweeps(solvers: Any, **options: Any) -> dict[str, _Sweep]:
    if not (isinstance(solvers, Mapping) and solvers):
        raise ValueError(f'solvers must be a dict such as {{"Adam": optax.adam}}, not {solvers!r}.')
    for option, value in options.items():
        if not isinstance(value, Mapping):
            options[option] = {k: value for k, solver in solvers.items() if _takes(solver, option)}
        for name in options[option]:
            if name not in solvers or not _takes(solvers[name], option):
                raise ValueError(f"{option} names {name!r}, which is not a solver that takes it.")
    return {
        name: _read_sweep(name, solver, **{key: each.get(name) for key, each in options.items()})
        for name, solver in solvers.items()
    }


def _takes(solver: Any, option: str) -> bool:
    if isinstance(solver, str):
        return solver != "auto" and (solver, option) != ("gd", "batch_size")
    return callable(solver) or option != "learning_rates"


def _read_sweep(
    name: str, solver: Any, learning_rates: Any, batch_size: Any, max_iter: Any
) -> _Sweep:
    rates: tuple[float | None, ...] = _RATES if callable(solver) else (None,)
    if learning_rates is not None:
        given = [
            require_number("learning_rates", r, positive=True) for r in np.ravel(learning_rates)
        ]
        rates = _distinct("learning_rates", given)
    made = _at_rate(solver, rates[0])
    if not (solver in ("auto", "gd", "sgd") if isinstance(solver, str) else hasattr(made, "init")):
        raise ValueError(
            f'solvers[{name!r}] must be "auto", "gd", "sgd", an optax optimizer, or a function '
            f"from a learning rate to one, not {solver!r}."
        )
    if batch_size is not None:
        batch_size = require_integer("batch_size", batch_size, least=1)
    max_iter = require_integer("max_iter", _MAX_ITER if max_iter is None else max_iter, least=1)
    return _Sweep(solver, rates, batch_size or (_SGD_BATCH if solver == "sgd" else None), max_iter)


def _distinct[T](name: str, values: list[T]) -> tuple[T, ...]:
    if not 0 < len(set(values)) == len(values):
        raise ValueError(f"{name} must hold at least one value, and none twice, not {values}.")
    return tuple(values)


def _at_rate(solver: Any, rate: Any) -> Any:
    return solver(rate) if callable(solver) else solver


def _rows(model: Model, X: Any, y: Any) -> Block:
    X = read_features(X, model.feature_names)[0]
    index = labelled(y, None, X.shape[0], model.classes)[0]
    return Block(X if issparse(X) else np.asarray(X), index.astype(np.int32))


def _held_out_rows(model: Model, X: Any, y: Any) -> Block:
    try:
        require_same_index(X=X, y=y)
        model.logits(X)  # refuses columns that do not match, and values that are not finite
        return _rows(model, X, y)
    except ValueError as error:
        raise ValueError(f"In validation: {error}") from None


def _mean_losses(iterates: Params, data: Block | None) -> np.ndarray:
    """Each iterate's log loss, from one pass over the rows; infinite where it overflows."""
    count, *classes = iterates.intercept.shape
    if data is None:
        return np.full(count, np.nan)
    family = sums.family(Params(*(part[0] for part in iterates)))
    size, total = max(_BLOCK_LOGITS // max(iterates.intercept.size, 64), 32), np.zeros(count)
    for start in range(0, len(data.y), size):
        block = data.select(slice(start, start + size)).astype(np.float64)
        logits = np.moveaxis(sums.logits(iterates, block), 0, -2).reshape(*classes, -1)
        losses = family.loss_and_residual(logits, np.tile(block.y, count))[0]
        total += losses.reshape(count, -1).sum(1)
    return np.where(np.isnan(total), np.inf, total / len(data.y))


def _stacked(iterates: list[Params]) -> Params:
    return Params(*map(np.stack, zip(*iterates, strict=True)))


def _trajectories(
    sweep: _Sweep, seeds: list[int], zero: Params, data: Block, l2: Array
) -> Iterator[_Trajectory]:
    """One for each rate and seed, in that order."""
    solver, rates = sweep.solver, sweep.rates
    if isinstance(solver, str):
        needs_fit = rates == (None,)
    else:  # only `fit` counts the passes of a line search, and reuses its last gradient
        needs_fit = "Linesearch" in str(jax.eval_shape(_at_rate(solver, rates[0]).init, zero))
    if needs_fit or issparse(data.X):
        yield from (_by_fit(sweep, *each, data, l2) for each in product(rates, seeds))
        return
    try:
        yield from _by_vmap(sweep, seeds, zero, data, l2)
    except jax.errors.JAXTypeError:  # some of optax's schedules branch on the rate
        for rate in rates:
            fixed = sweep._replace(solver=_at_rate(solver, rate), rates=(rate,))
            yield from _by_vmap(fixed, seeds, zero, data, l2)


def _by_fit(sweep: _Sweep, rate: float | None, seed: int, data: Block, l2: Array) -> _Trajectory:
    named, seen = isinstance(sweep.solver, str), list[Any]()
    auto = sweep.solver == "auto"
    fit_quietly(
        data.X,
        data.y,
        l2=l2,
        solver=_at_rate(sweep.solver, rate),
        learning_rate=rate if named else None,
        precondition=named and rate is None,
        batch_size=sweep.batch_size,
        seed=seed,
        callback=seen.append,
        tol=None if auto else 0,
        max_iter=None if auto else sweep.max_iter,
    )
    epochs, seconds = np.array([(each.passes, each.seconds) for each in seen]).T
    if not auto:  # `passes` also counts scoring: at the start, and after each epoch of minibatches
        epochs = np.arange(len(seen), dtype=float) if sweep.batch_size else epochs - epochs[0]
    return _Trajectory(epochs, seconds, _stacked([each.params for each in seen]))


def _by_vmap(
    sweep: _Sweep, seeds: list[int], zero: Params, data: Block, l2: Array
) -> list[_Trajectory]:
    n, dtype = len(data.y), np.float64 if data.X.itemsize == 8 else np.float32
    generators = [np.random.default_rng(seed) for seed in seeds]
    batches = None
    if size := min(sweep.batch_size or 0, n):
        batches = np.full((len(seeds), -(-n // size), size), -1, np.int32)
    with jax.enable_x64(dtype == np.float64), jax.numpy_rank_promotion("allow"):
        rates = np.array([rate or 0 for rate in sweep.rates], dtype)
        start = Params(*(part.astype(dtype) for part in zero))
        fixed = jax.block_until_ready(jax.device_put((start, rates, data, l2.astype(dtype))))
        shapes = _start.eval_shape(sweep.solver, len(seeds), start, rates)
        # The first epoch replaces these zeros, so that starting needs no program of its own.
        carry = jax.tree.map(lambda part: _zeros(part.shape, part.dtype), shapes)
        epoch = _epoch.lower(sweep.solver, True, carry, batches, *fixed).compile()
        iterates, seconds = [carry[0]], [0.0]
        for number in range(sweep.max_iter):
            began = perf_counter()
            if batches is not None:  # on a CPU, JAX's shuffle can take longer than the epoch
                for order, generator in zip(batches, generators, strict=True):
                    order.reshape(-1)[:n] = generator.permutation(n)
            carry = jax.block_until_ready(epoch(number == 0, carry, batches, *fixed))
            seconds.append(perf_counter() - began)
            iterates.append(jax.device_get(carry[0]))
    costs = np.arange(len(seconds), dtype=float), np.cumsum(seconds) / (len(seeds) * len(rates))
    coef, intercept = _stacked(iterates)
    return [
        _Trajectory(*costs, Params(coef[:, seed, rate], intercept[:, seed, rate]))
        for rate, seed in np.ndindex(len(rates), len(seeds))
    ]


def _zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """NumPy's need no compiling, but cannot hold the random keys of an optimizer's state."""
    return (np if isinstance(dtype, np.dtype) else jnp).zeros(shape, dtype)


def _rule(solver: Any, rate: Array) -> Plain:
    return Plain() if isinstance(solver, str) else Optax(_at_rate(solver, rate))


@partial(jax.jit, static_argnums=(0, 1))
def _start(solver: Any, seeds: int, zero: Params, rates: Array) -> tuple[Params, Any]:
    """The parameters and the optimizer's state, with leading axes for seeds and rates."""
    by_rate = jax.vmap(lambda rate: (zero, settled_state(_rule(solver, rate), zero)))
    return jax.vmap(lambda: by_rate(rates), axis_size=seeds)()


@partial(jax.jit, static_argnums=0)
def _epoch(
    solver: Any,
    first: Array,
    carry: tuple[Params, Any],
    batches: Array | None,
    zero: Params,
    rates: Array,
    data: Block,
    l2: Array,
) -> tuple[Params, Any]:
    """One epoch of every run. Each seed has its `batches` of row indices, padded with -1."""

    def update(carry: tuple[Params, Any], rate: Array, batch: Block) -> tuple[Params, Any]:
        problem = {"X": batch.X, "y": batch.y, "sample_weight": batch.weight, "l2": l2}
        grad = gradient(carry[0], **problem)
        return _rule(solver, rate).update(*carry, grad, rate, partial(loss, **problem))

    def step(carry: tuple[Params, Any], rows: Array | None) -> tuple[tuple[Params, Any], None]:
        batch = data if rows is None else data.select(rows)._replace(weight=rows >= 0)
        return jax.vmap(update, (0, 0, None))(carry, rates, batch), None

    start = partial(_start, solver, len(carry[0].coef), zero, rates)
    carry = jax.lax.cond(first, start, lambda: carry)
    length = 1 if batches is None else None
    return jax.vmap(lambda carry, rows: jax.lax.scan(step, carry, rows, length)[0])(carry, batches)

"""`solve`: the same optimum as `fit`, under JAX's transformations, with true derivatives."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlogreg as jl
from jaxlogreg.objective.objective import pack
from tests import oracle

X, Y = oracle.make(200, 3)
X = X + np.array([0, 50, 0])


def excess(solution, X, y, **options):
    params = jax.tree.map(lambda part: np.asarray(part, float), solution.params)
    best = jl.fit(X, y, tol=1e-12, **options).params
    return oracle.objective(params, X, y, **options) / oracle.objective(best, X, y, **options) - 1


@pytest.mark.parametrize(
    ("shape", "classes", "wide", "options"),
    [
        ((200, 3), 2, False, {"l2": 0.0, "fit_intercept": False}),
        ((200, 5), 3, True, {"l1": np.array([0, 0.02, 0.02, 0.02, 0.02]), "l2": 1e-3}),
        ((12_000, 4), 2, False, {"l2": 1e-6}),
        ((25, 300), 5, False, {"l2": 1e-2}),
    ],
    ids=["plain", "elastic net", "sampled", "wide"],
)
def test_the_gap_is_proved(shape, classes, wide, options):
    data, y = oracle.make(*shape, classes=classes, dtype=np.float64 if wide else np.float32)
    with jax.enable_x64(wide):
        solution = jl.solve(data, y, classes=classes, **options)
    solution = jax.tree.map(np.asarray, solution)
    assert solution.converged
    assert solution.params.coef.dtype == data.dtype
    assert excess(solution, data, y, **options) <= solution.gap + 1e-13 <= (1e-7 if wide else 1e-5)


@pytest.mark.usefixtures("x64")
def test_the_first_iterates_are_those_of_fit():
    seen, start = [], jl.Params(np.zeros(3), 0.0)
    jl.fit(X, Y, l2=0.01, init=start, callback=seen.append)
    found = jl.solve(X, Y, l2=0.01, init=start, max_iter=1)
    assert_allclose(pack(found.params), pack(seen[1].params), rtol=1e-9)
    assert not found.converged


@pytest.mark.usefixtures("x64")
def test_under_vmap_each_fit_has_its_own_verdict():
    data = np.c_[X, Y * (np.arange(200) < 9), 2 * X[:, 0]]  # a level, and a column said twice
    data[np.flatnonzero(Y == 0)[-1], 3] = 1  # the one row that keeps that level from separating
    weights = np.ones((5, 200))
    weights[1, :100:3], weights[2, data[:, 3] > Y], weights[3, 5], weights[4, Y == 1] = 2, 0, -1, 0

    def coef(weight):
        solution = jl.solve(data, Y, sample_weight=weight, l2=jnp.zeros(()))
        return solution.params.coef[1], solution

    slopes, found = jax.jit(jax.vmap(jax.grad(coef, has_aux=True)))(weights)
    assert found.converged.tolist() == [True, True, False, False, False]
    for k in range(2):
        one = jax.tree.map(lambda part, k=k: part[k], found)
        assert excess(one, data, Y, l2=0, sample_weight=weights[k]) <= 1e-7
    assert np.isinf(np.asarray(found.gap)[2])
    assert np.isfinite(found.params.coef[2]).all()
    assert np.isnan(slopes[2]).all()
    assert np.isnan(found.params.coef[3]).all()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("classes", "l1"), [(2, 0.0), (3, 0.03)])
def test_derivatives_by_every_input(classes, l1):
    data, y = oracle.make(40, 3, classes=classes)
    rng = np.random.default_rng(0)
    point = {
        "X": data,
        "l2": np.array([0.1, 0.01, 0.05]),
        "sample_weight": rng.uniform(0.5, 2, 40),
        "offset": rng.normal(size=40 if classes == 2 else (40, 3)),
    } | ({"l1": np.float64(l1)} if l1 else {})

    @jax.jit
    def held_out(given):
        params = jl.solve(y=y, classes=classes, tol=1e-15, **given).params
        return jl.loss(params, data[::-1], y) + params.intercept.ravel()[0]

    gradient = jax.jit(jax.grad(held_out))
    if l1:  # against refits along one direction, which compiles less than the checker does
        along = jax.tree.map(lambda part: 1e-4 * part * rng.normal(size=np.shape(part)), point)
        ends = [held_out(jax.tree.map(add, point, along)) for add in (np.add, np.subtract)]
        slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient(point), along)))
        assert_allclose(slope, (ends[0] - ends[1]) / 2, rtol=1e-3)
        return
    jl.assert_gradient(held_out, gradient, point, rtol=1e-4)
    more, less = (point | {"l2": point["l2"] + step} for step in (1e-5, -1e-5))
    tangent = jax.tree.map(np.zeros_like, point) | {"l2": np.ones(3)}
    second = jax.jvp(gradient, (point,), (tangent,))[1]
    assert_allclose(second["X"], (gradient(more)["X"] - gradient(less)["X"]) / 2e-5, atol=1e-4)


def test_probabilities_and_bad_values_inside_shard_map():
    soft = np.array([[0.1, 0.8, 0.1], [0.9, 0.05, 0.05]], np.float32)[Y]
    labels = np.stack([soft, 2 * soft])
    mesh, each = jax.sharding.Mesh(jax.devices()[:1], "fits"), jax.P("fits")
    fits = jax.vmap(partial(jl.solve, X.astype(np.float32), classes=3, l2=0.01))
    found = jax.jit(jax.shard_map(fits, mesh=mesh, in_specs=each, out_specs=each))(labels)
    assert found.converged.tolist() == [True, False]
    params = jax.tree.map(lambda part: np.asarray(part)[0], found.params)
    centred = jl.Params(params.coef, params.intercept + params.coef @ X.mean(0))
    assert np.abs(pack(jl.gradient(centred, X - X.mean(0), soft, l2=0.01))).max() < 3e-3
    assert np.isnan(np.asarray(found.params.coef)[1]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": 1}, "classes must"),
        ({"l2": np.ones(2)}, "l2 must"),
        ({"l1": np.ones((1, 3))}, "l1 must"),
        ({"offset": np.ones(3)}, "offset must"),
    ],
)
def test_bad_shapes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jl.solve(X, Y, **options)


def test_an_optimum_is_shown_beside_a_few_far_rows():
    """The bound reaches tol a step before its dual point lies strictly inside."""
    rng = np.random.default_rng(0)
    data = np.c_[rng.standard_normal((700, 2)), rng.lognormal(0, 1.3, 700)]
    y = rng.logistic(size=700) < data @ [1, -1, 0.3] - 0.5
    weights = rng.multinomial(700, np.full(700, 1 / 700), size=300)
    assert jax.vmap(lambda weight: jl.solve(data, y, sample_weight=weight))(weights).converged.all()

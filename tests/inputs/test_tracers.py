import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_array_equal

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.make(60, 2)
MODEL, ONES = jl.fit(X, Y), np.ones(60)
CALLS = [
    ("X", lambda t: jl.fit(t * X, Y)),
    ("X", lambda t: jl.fit(lambda: iter([(t * X, Y)]))),
    ("y", lambda t: jl.fit(X, t * Y)),
    ("l2", lambda t: jl.fit(X, Y, l2=t)),
    ("sample_weight", lambda t: jl.fit(X, Y, sample_weight=t * ONES)),
    ("offset", lambda t: jl.fit(lambda: iter([(X, Y, None, t * ONES)]))),
    ("class_weight", lambda t: jl.fit(X, Y, class_weight={1: t})),
    ("init", lambda t: jl.fit(X, Y, init=jl.Params(np.zeros(2), t))),
    ("learning_rate", lambda t: jl.fit(X, Y, solver="gd", learning_rate=t)),
    ("learning_rate", lambda t: jl.fit(X, Y, solver="gd", learning_rate=lambda _: t)),
    ("solver", lambda t: jl.fit(X, Y, solver=optax.adam(t))),
    ("l1", lambda t: jl.fit_path(X, Y, l1=[1, t])),
    ("l1_ratio", lambda t: jl.cross_validate(X, Y, l1_ratio=t)),
    ("tol", lambda t: jl.cross_validate(X, Y, tol=t)),
    ("X", lambda t: MODEL.predict_proba(t * X)),
    ("offset", lambda t: MODEL.summary(X, Y, offset=t * ONES)),
    ("C", lambda t: jl.LogisticRegression(C=t).fit(X, Y)),
    ("Cs", lambda t: jl.LogisticRegressionCV(Cs=[1, t]).fit(X, Y)),
    ("sample_weight", lambda t: jl.LogisticRegression().fit(X, Y, t * ONES)),
]


@pytest.mark.parametrize("transform", [jax.grad, jax.jit])
@pytest.mark.parametrize(("name", "call"), CALLS)
def test_a_traced_argument_is_refused_by_name(name, call, transform):
    with pytest.raises(ValueError, match=f"{name} is traced.*pure functions"):
        transform(call)(1.0)


def test_jax_integers_are_integers():
    given = {"seed": 3, "folds": 2, "count": 2, "max_iter": 50}
    path = jl.cross_validate(X, Y, **{name: jnp.int32(value) for name, value in given.items()})
    assert_array_equal(path.fold_losses, jl.cross_validate(X, Y, **given).fold_losses)
    for seed in (jnp.float32(3), jax.random.key(3), jax.random.PRNGKey(3)):
        with pytest.raises(ValueError, match="seed must be a whole number"):
            jl.fit(X, Y, seed=seed)


def test_a_jax_scalar_is_a_C():
    found, expected = (jl.LogisticRegression(C=C).fit(X, Y) for C in (jnp.float32(2), 2))
    assert_array_equal(found.coef_, expected.coef_)

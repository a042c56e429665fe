import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_softmax, softmax, xlogy

import jaxlogreg as jl
from jaxlogreg import Params
from jaxlogreg.maths import sums
from tests import oracle

pytestmark = pytest.mark.usefixtures("x64")


def random_case(seed, classes):
    """Shapes repeat, so that a property test compiles once; 5,000 rows take several blocks."""
    rng = np.random.default_rng(seed)
    n, d, shape = (7, 5_000)[seed % 2], 3, (classes,) * (classes > 2)
    X = rng.normal(size=(n, d)) * 10 ** rng.uniform(-2, 1, d)
    y = rng.integers(classes, size=n).astype(float) if shape or seed % 3 else rng.random(n)
    params, v = (Params(rng.normal(size=(*shape, d)), rng.normal(size=shape)) for _ in range(2))
    options = {
        "sample_weight": rng.exponential(7, n),
        "offset": rng.normal(size=(n, *shape)),
        "l2": rng.random(),
    }
    return params, v, X, y, options


def packed(params):
    return np.concatenate([params.coef, np.asarray(params.intercept)[..., None]], axis=-1).ravel()


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", range(12))
def test_hand_derivatives_equal_autodiff(seed, classes):
    params, v, X, y, options = random_case(seed, classes)
    if seed >= 8:
        rng = np.random.default_rng(seed)
        y, options["l2"] = rng.dirichlet(np.full(classes, 0.3), len(y)), rng.random(3)
    if seed == 10:  # all classes tie
        params, options["offset"] = jax.tree.map(np.zeros_like, (params, options["offset"]))

    def loss(params):
        return jl.loss(params, X, y, **options)

    def flat_loss(theta):
        theta = theta.reshape(*params.intercept.shape, -1)
        return loss(Params(theta[..., :-1], theta[..., -1]))

    hessian = np.asarray(jl.hessian(params, X, y, **options))
    tangent = jax.jvp(jax.grad(loss), (params,), (v,))[1]
    assert_allclose(
        packed(jl.gradient(params, X, y, **options)), packed(jax.grad(loss)(params)), atol=1e-12
    )
    assert_allclose(packed(jl.hvp(params, v, X, y, **options)), packed(tangent), atol=1e-11)
    assert_allclose(hessian, jax.hessian(flat_loss)(packed(params)), atol=1e-11)
    unpenalised = np.linalg.eigvalsh(jl.hessian(params, X, y, **options | {"l2": 0.0}))
    assert unpenalised[0] >= -1e-14 * unpenalised[-1]


@pytest.mark.parametrize("classes", [2, 4])
def test_loss_is_the_stated_objective(classes):
    params, _, X, y, options = random_case(1, classes)
    assert_allclose(
        jl.loss(params, X, y, **options), oracle.objective(params, X, y, **options), rtol=1e-12
    )


@pytest.mark.parametrize("classes", [2, 4])
def test_a_penalty_for_each_column(classes):
    params, v, X, y, _ = random_case(2, classes)
    added = jl.loss(params, X, y, l2=[0.5, 0, 2]) - jl.loss(params, X, y)
    assert_allclose(added, np.sum(params.coef**2 @ [0.5, 0, 2]))
    for function in (jl.loss, jl.gradient, jl.hessian, lambda p, *a, **k: jl.hvp(p, v, *a, **k)):
        for shape in ((1,), (4,), (4, 3)):
            with pytest.raises(ValueError, match=r"l2 must be a number, or have shape \(3,\)"):
                function(params, X, y, l2=np.ones(shape))


@pytest.mark.parametrize("xp", [np, jnp])
def test_a_block_of_probabilities_has_the_cross_entropy(xp):
    params, _, X, _, options = random_case(2, 4)
    weight, offset = options["sample_weight"], options["offset"]
    P = np.random.default_rng(0).dirichlet(np.ones(4), 7)
    P[0], offset[0, 1] = [0.5, 0, 0.25, 0.25], -np.inf
    P.flags.writeable = False
    z = X @ params.coef.T + params.intercept + offset
    block, params = jax.tree.map(xp.asarray, (sums.Block(X, P, weight, offset), params))
    loss, by_coef, by_intercept = sums.loss_and_gradient(block, params)
    assert_allclose(loss, -weight @ (P * np.nan_to_num(log_softmax(z, 1))).sum(1))
    assert_allclose(by_coef, (softmax(z, 1) - P).T * weight @ X)
    assert_allclose(by_intercept, weight @ (softmax(z, 1) - P))
    assert_allclose(sums.curvature(params, block), softmax(z, 1).T)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("dtype", [bool, int, float])
def test_one_hot_rows_are_class_indices(classes, dtype):
    params, _, X, y, options = random_case(2, classes)
    one_hot = np.eye(classes, dtype=dtype)[y.astype(int)]
    for function in (jl.loss, jl.gradient, jl.hessian):
        found, wanted = (function(params, X, labels, **options) for labels in (one_hot, y))
        assert_allclose(ravel_pytree(found)[0], ravel_pytree(wanted)[0], rtol=1e-12)


@pytest.mark.parametrize(("dtype", "lead"), [(np.float32, 40), (np.float64, 300)])
@pytest.mark.parametrize("doubt", [0, 1e-20, 0.25])
@pytest.mark.parametrize("label", [0, 1])
def test_probabilities_keep_their_tails(dtype, lead, doubt, label):
    z = np.array([lead, 0, -3], dtype)
    P = np.roll(np.array([[1 - 2 * doubt, doubt, doubt]], dtype), label)
    with mpmath.workdps(200):
        odds, y = [mpmath.exp(float(each)) for each in z], [mpmath.mpf(float(p)) for p in P[0]]
        y[label] += 1 - sum(y)
        loss = float(-sum(y[k] * mpmath.log(odds[k] / sum(odds)) for k in range(3)))
        residual = [float(odds[k] / sum(odds) - y[k]) for k in range(3)]
    case, rtol = (
        (Params(np.zeros((3, 1), dtype), z), np.ones((1, 1), dtype), P),
        np.finfo(dtype).eps,
    )
    assert_allclose(jl.loss(*case), loss, rtol=16 * rtol)
    assert_allclose(jl.gradient(*case).intercept, residual, rtol=16 * rtol)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32])
def test_a_teachers_rounded_probabilities_are_labels(dtype):
    params, _, X, _, _ = random_case(1, 4)
    P = np.random.default_rng(0).dirichlet(np.ones(4), len(X))
    assert_allclose(jl.loss(params, X, P.astype(dtype)), jl.loss(params, X, P), rtol=1e-3)


def test_the_loss_has_a_gradient_by_a_teachers_logits():
    params, _, X, _, options = random_case(2, 4)
    log_p = log_softmax(X @ params.coef.T + params.intercept, 1)
    found = jax.grad(lambda z: jl.loss(params, X, jax.nn.softmax(z)))(options["offset"])
    wanted = jax.grad(lambda z: -(jax.nn.softmax(z) * log_p).sum(1).mean())(options["offset"])
    assert_allclose(found, wanted)


@pytest.mark.parametrize("classes", [2, 4])
def test_logits_and_the_order_of_the_hessian(classes):
    params, _, X, y, options = random_case(2, classes)
    wanted = X @ params.coef.T + params.intercept[None] + options["offset"]
    assert_allclose(jl.logits(params, X, offset=options["offset"]), wanted)
    flat, unravel = ravel_pytree(params)
    index = np.arange(len(flat)).reshape(*params.intercept.shape, -1)
    order = ravel_pytree(Params(index[..., :-1], index[..., -1]))[0]
    wanted = jax.hessian(lambda flat: jl.loss(unravel(flat), X, y))(flat)
    assert_allclose(jl.hessian(params, X, y)[order][:, order], wanted, atol=1e-12)


def test_the_three_textbook_forms_agree():
    params, _, X, y, _ = random_case(2, 2)
    z = X @ params.coef + params.intercept
    p, signs, soft = expit(z), 2 * y - 1, np.linspace(0, 1, len(y))
    assert_allclose(jl.loss(params, X, y), np.mean(-y * np.log(p) - (1 - y) * np.log(1 - p)))
    assert_allclose(jl.loss(params, X, signs), np.mean(np.log(1 + np.exp(-signs * z))))
    assert jl.loss(params, X, signs) == jl.loss(params, X, y)
    entropy = -xlogy(soft, soft) - xlogy(1 - soft, 1 - soft)
    divergence = xlogy(soft, soft / p) + xlogy(1 - soft, (1 - soft) / (1 - p))
    assert_allclose(jl.loss(params, X, soft), np.mean(entropy + divergence))


def test_logit_inverts_sigmoid():
    z = np.array([-700.0, -30, -1, 0, 1e-3, 12])
    assert_allclose(jl.sigmoid(z), expit(z), rtol=1e-14)
    assert_allclose(jl.logit(jl.sigmoid(z)), z, rtol=1e-9)
    assert_array_equal(jl.sigmoid(np.array([-np.inf, np.inf])), [0, 1])
    assert jax.grad(jl.sigmoid)(0.0) == 0.25


def test_prediction_is_one_only_above_the_threshold():
    params, X = (
        Params(np.ones(1, np.float32), np.float32(0)),
        np.float32([[-1], [0], [1e-20], [1], [40]]),
    )
    assert_array_equal(jl.predict(params, X), [0, 0, 1, 1, 1])
    assert_array_equal(jl.predict(params, X, threshold=0.8), [0, 0, 0, 0, 1])
    assert_array_equal(jl.predict(params, X, threshold=1.0), 0)
    assert_array_equal(jl.predict(params, X, offset=np.full(5, -2.0)), [0, 0, 0, 0, 1])
    assert_allclose(jl.predict_proba(params, X), expit(X[:, 0]), rtol=1e-6)


@pytest.mark.parametrize("label", [0, 1])
def test_slope_and_curvature_at_zero(label):
    X, y, zero = np.ones((1, 1)), np.array([label]), Params(np.zeros(1), 0.0)

    def loss(b):
        return jl.loss(zero._replace(intercept=b), X, y)

    assert jl.gradient(zero, X, y).intercept == jax.grad(loss)(0.0) == 0.5 - label
    assert jl.hessian(zero, X, y)[1, 1] == jax.hessian(loss)(0.0) == 0.25


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_logits(dtype):
    X, y = np.ones((1, 1), dtype), np.ones(1)

    def at(z):
        return Params(np.zeros(1, dtype), dtype(z))

    for z in (20, 90, 820, 1e4):
        for params in (at(z), at(-z)):
            results = (
                jl.loss(params, X, y),
                jl.gradient(params, X, y),
                jax.grad(jl.loss)(params, X, y),
            )
            assert np.isfinite(ravel_pytree(results)[0]).all()
        assert_array_equal(jl.hessian(at(z), X, y), jl.hessian(at(-z), X, y))
    assert jl.loss(at(-1000), X, y) == 1000
    assert jl.gradient(at(-1000), X, y).intercept == -1


def test_class_scores_far_below_zero():
    params, X = Params(np.zeros((3, 1)), np.array([-1000.0, -1001, -2000])), np.ones((1, 1))
    assert_allclose(jl.predict_proba(params, X), [[expit(1), expit(-1), 0]])
    assert_allclose(jl.loss(params, X, [2]), 1000 - np.log(expit(1)))
    assert_array_equal(jl.predict(params, X), [0])


@pytest.mark.parametrize(
    ("classes", "label"),
    [
        *[(2, 2), (2, -0.5), (2, np.nan), (2, [0.5, 0.6]), (4, 4), (4, -1), (4, 0.5)],
        *[(4, [0.5, 0.499, 0, 0]), (4, [0.6, 0.6, -0.2, 0]), (4, [1, 0, 0, np.nan]), (4, [0] * 4)],
    ],
)
def test_other_labels_give_nan(classes, label):
    params, v, X, y, _ = random_case(2, classes)
    y = np.eye(classes)[y.astype(int)] if np.ndim(label) else y
    y[3] = label
    assert np.isfinite(jl.loss(params, X, y, sample_weight=np.arange(7) != 3))
    results = (
        jl.loss(params, X, y),
        jl.gradient(params, X, y),
        jl.hvp(params, v, X, y),
        jl.hessian(params, X, y),
    )
    assert np.isnan(ravel_pytree((results, jl.sgd_step(params, X, y, 0.1)))[0]).all()


def test_columns_of_labels_never_broadcast():
    params, _, X, y, options = random_case(2, 2)
    columns = {name: np.reshape(options[name], (-1, 1)) for name in ("sample_weight", "offset")}
    assert jl.loss(params, X, y[:, None], **options | columns) == jl.loss(params, X, y, **options)
    with pytest.raises(ValueError, match=r"y must have shape \(7,\)"):
        jl.loss(params, X, y[:1])
    with pytest.raises(ValueError, match=r"or \(7, 2\) with a probability for each class"):
        jl.loss(params, X, np.full((7, 4), 0.25))
    with pytest.raises(ValueError, match="X has 2 columns"):
        jl.loss(params, X[:, :2], y)


def test_rows_without_weight_count_for_nothing():
    params, v, X, y, _ = random_case(2, 2)
    padded, weight = np.r_[X, np.full((1, 3), 1.7e308)], np.r_[np.ones(7), 0]
    for function in (
        jl.loss,
        jl.gradient,
        jl.hessian,
        jax.grad(jl.loss),
        lambda p, *a, **k: jl.hvp(p, v, *a, **k),
    ):
        found = function(params, padded, np.r_[y, -100], sample_weight=weight)
        assert_allclose(ravel_pytree(found)[0], ravel_pytree(function(params, X, y))[0])


def test_inside_the_callers_transformations():
    params, _, X, y, options = random_case(2, 2)
    weight = options["sample_weight"]
    by_l2 = jax.jit(jax.vmap(jax.grad(lambda l2: jl.loss(params, X, y, l2=l2))))(
        jnp.array([0.0, 1.0])
    )
    assert_allclose(by_l2, np.sum(params.coef**2))
    each = np.array([jl.loss(params, X[i : i + 1], y[i : i + 1]) for i in range(7)])
    by_weight = jax.grad(lambda s: jl.loss(params, X, y, sample_weight=s))(weight)
    assert_allclose(by_weight, (each - np.average(each, weights=weight)) / weight.sum())


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.int8, bool])
def test_narrow_storage_has_float32_arithmetic(dtype):
    X, y = oracle.make(3_000, 4)
    X, params = (3 * X).astype(dtype), Params(np.float32([0.1, -0.2, 0.3, 0.01]), np.float32(0.1))
    with jax.numpy_dtype_promotion("strict"):
        found = jl.gradient(params, X, y, l2=0.1)
    assert found.coef.dtype == np.float32
    assert_allclose(
        packed(found), packed(jl.gradient(params, X.astype(np.float64), y, l2=0.1)), atol=1e-5
    )


def test_a_million_float32_rows_add_up():
    with jax.enable_x64(False):
        found = jl.gradient(
            Params(np.zeros(2), 0.0), np.full((10**6, 2), 0.2, np.float32), np.zeros(10**6)
        )
    assert_allclose(found.coef, 0.1, rtol=1e-4)


def test_squared_error_has_its_gradient():
    params, _, X, y, _ = random_case(2, 2)
    assert_allclose(
        jl.squared_error(params, X, y),
        np.mean((expit(X @ params.coef + params.intercept) - y) ** 2),
    )
    assert_allclose(
        packed(jl.squared_error_gradient(params, X, y)),
        packed(jax.grad(jl.squared_error)(params, X, y)),
    )


def test_squared_error_has_two_local_minima():
    # Near rows want a positive slope, and far rows a negative one.
    X = np.array([1.0] * 10 + [-1.0] * 10 + [20.0] * 4 + [-20.0] * 4)[:, None]
    y = np.array([1] * 8 + [0] * 10 + [1] * 2 + [0, 0, 0, 1] + [1, 1, 1, 0])

    def error(theta):
        return jl.squared_error(Params(theta[:1], theta[1]), X, y)

    def descend(theta, _):
        slope = jl.squared_error_gradient(Params(theta[:1], theta[1]), X, y)
        return theta - 0.1 * jnp.append(slope.coef, slope.intercept), None

    low, high = (jax.lax.scan(descend, jnp.array([w, 0.1]), length=20_000)[0] for w in (-0.1, 2.0))
    assert low[0] < 0 < 1 < high[0]
    for minimum in (low, high):
        assert np.abs(jax.grad(error)(minimum)).max() < 1e-10
        assert np.linalg.eigvalsh(jax.hessian(error)(minimum))[0] > 1e-3
    assert error(0.8 * low + 0.2 * high) > max(error(low), error(high))

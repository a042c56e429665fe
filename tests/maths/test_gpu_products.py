"""The fused kernel, interpreted and on a card; and what a fit lowers for CUDA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractDevice, AbstractMesh
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.special import expit

import jaxlogreg as jl
from jaxlogreg.data import compiled
from jaxlogreg.maths.sums import Block
from jaxlogreg.objective import budget, factor
from tests import oracle

needs_its_release = pytest.mark.skipif(
    jax.__version_info__ != compiled.TRIED_JAX, reason="the kernel runs on one release of JAX"
)


def case(n, d, dtype, extras):
    """Rows, parameters and a shift; with `extras`, weights and offsets too."""
    rng = np.random.default_rng(d)
    X, y = rng.standard_normal((n, d), np.float32), rng.random(n) < 0.4
    params = jl.Params(np.float32(3 * rng.normal(size=d) / d**0.5), np.float32(0.3))
    if not extras:
        return Block(X.astype(dtype), y), params, None
    shift, weight = np.float32(rng.normal(size=d)), rng.random(n, np.float32)
    weight[::7], X[::7] = 0, 1e38
    return Block((X + shift).astype(dtype), y, weight, rng.random(n, np.float32)), params, shift


def check_kernel(block, params, shift, **options):
    from jaxlogreg.maths import kernel

    taken = []

    @jax.jit
    def run(*args):
        done, totals = kernel.loss_and_gradient(*args, **options)
        taken.append(done)
        return totals

    found = run(block, params, shift)
    assert len(block.y) - 128 < taken[0] <= len(block.y)
    X, y, weight, offset = block.select(slice(taken[0]))
    weight, offset = (np.ones(len(y)), 0) if weight is None else (weight, offset)
    X = np.where(weight[:, None] > 0, X.astype(float) - (0 if shift is None else shift), 0)
    z = X @ params.coef + params.intercept + offset
    residual = weight * (expit(z) - y)
    expected = weight @ np.logaddexp(0, (1 - 2 * y) * z), residual @ X, residual.sum()
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-6 * len(y) / 4, rtol=0)


@needs_its_release
@pytest.mark.parametrize(
    "shape",
    [
        (1_500, 28, np.float32, False),
        (400, 100, np.float32, True),
        (50, 520, np.float32, False),
        (400, 104, jnp.bfloat16, True),
    ],
    ids=str,
)
def test_the_kernel_interpreted(shape, monkeypatch):
    from jaxlogreg.maths import kernel

    monkeypatch.setattr(kernel, "_BLOCKS", 2)
    with jax.numpy_rank_promotion("allow"):
        check_kernel(*case(*shape), interpret=kernel.plgpu.InterpretGPUParams())


@needs_its_release
@pytest.mark.gpu
@pytest.mark.parametrize(
    ("width", "dtype"),
    [(d, np.float32) for d in (4, 12, 28, 36, 100, 132, 260, 516, 1028, 2048)]
    + [(d, jnp.bfloat16) for d in (8, 104, 520, 2048)],
)
def test_the_kernel_on_a_card(width, dtype):
    for extras in (False, True):
        check_kernel(*case(12_000_001 // width, width, dtype, extras))


@needs_its_release
@pytest.mark.parametrize("width", [4, 28, 100, 516, 2048])
def test_the_kernel_lowers_for_cuda(width):
    from jaxlogreg.maths import kernel

    card = AbstractMesh((), (), abstract_device=AbstractDevice("NVIDIA H100", None, "cuda"))
    with jax.sharding.use_abstract_mesh(card):
        traced = jax.jit(kernel.loss_and_gradient).trace(*case(999, width, np.float32, True))
        assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize("entries", ["simulated"], indirect=True)
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("storage", [jax.device_put, csr_array], ids=["dense", "sparse"])
def test_a_fit_lowers_for_cuda_and_only_its_curvature_is_rough(
    entries, exact, storage, monkeypatch
):
    run, programs = compiled.run, {}

    def lowering(jitted, *args, **static):
        name = static.get("function", jitted).__name__
        if name not in programs:
            with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
                lowered = jitted.trace(*args, **static).lower(lowering_platforms=("cuda",))
            programs[name] = lowered.as_text()
        return run(jitted, *args, **static)

    monkeypatch.setattr(compiled, "run", lowering)
    monkeypatch.setattr(factor, "_LARGE", 0)
    monkeypatch.setattr(budget, "affords_hessian", lambda *_, **__: exact)
    monkeypatch.setattr(compiled, "_SMALL_MATRIX", 0)
    X, y = oracle.make(500, 3, classes=3, dtype=np.float32)
    jl.fit(storage(X), jax.device_put(y), l2=0.01, devices=jax.devices()[0]).predict(
        jax.device_put(X)
    )
    rough = {
        name
        for name, text in programs.items()
        for line in text.splitlines()
        if "dot_general" in line and "xf32>" in line and "HIGHEST" not in line
    }
    assert {"_loss_and_gradient", "_solve", "_logits"} < set(programs)
    assert rough == ({"_rough_hessian"} if exact else {"_on_device", "_column_squares"})

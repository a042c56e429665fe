"""What a fit lowers for CUDA."""

import jax
import numpy as np
import optax
import pytest
from scipy.sparse import csr_array

import jaxlogreg as jl
from jaxlogreg.data import compiled
from jaxlogreg.solvers import full_batch
from tests import oracle


@pytest.mark.parametrize("entries", ["simulated"], indirect=True)
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("storage", [jax.device_put, csr_array], ids=["dense", "sparse"])
def test_a_fit_lowers_for_cuda_and_only_its_curvature_is_rough(
    entries, exact, storage, only, monkeypatch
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
    only("dense" if exact else "blocks")
    monkeypatch.setattr(compiled, "_SMALL_MATRIX", 0)
    X, y = oracle.make(500, 3, classes=3, dtype=np.float32)
    jl.fit(storage(X), jax.device_put(y), l2=0.01, devices=jax.devices()[0]).predict(
        jax.device_put(X)
    )
    products = [
        line
        for text in programs.values()
        for line in text.splitlines()
        if "dot_general" in line and "xf32>" in line
    ]
    rough = [line for line in products if "HIGHEST" not in line]
    assert "_logits" in programs
    if storage is csr_array:  # sparse rows are worked on in float64
        assert not rough
    else:
        assert 0 < len(rough) < len(products)
    assert all("batching_dims" in line and "HIGH" in line for line in rough)  # the Gram matrices


def test_a_line_search_needs_no_cpu_device(monkeypatch):
    """A callback to Python would, and JAX_PLATFORMS=cuda leaves none."""
    run, programs = full_batch.run, []

    def tracing(jitted, *args):
        with compiled.own_mode():
            programs.append(str(jitted.trace(*args).jaxpr))
        return run(jitted, *args)

    monkeypatch.setattr(full_batch, "run", tracing)
    assert jl.fit(*oracle.make(), solver=optax.lbfgs()).status == "converged"
    assert programs
    assert not any("callback" in program for program in programs)

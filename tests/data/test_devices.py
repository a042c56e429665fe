"""Rows spread over several devices. Simulated ones need a process of their own."""

import subprocess
import sys
from pathlib import Path

import jax
import pytest

import jaxlogreg as jl
from tests import oracle

SCRIPT = """
import jax, numpy as np, jaxlogreg as jl
from jax.sharding import NamedSharding, PartitionSpec as P
from scipy.sparse import csr_array
from jaxlogreg.data import compiled
from jaxlogreg.data import placement
from jaxlogreg.data.placement import place
from jaxlogreg.inputs.source import read_source
from jaxlogreg.maths.sums import Block
from tests import oracle

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 3)
X, y = oracle.make(30_000, 4, dtype=np.float32)
X[:, 3] = np.arange(len(X)) % 1500 == 7
X, y = X[np.argsort(y, stable=True)], np.sort(y)  # so that a device lacks a class

model = jl.fit(X[1:], y[1:], l2=1e-6, devices=jax.devices())
assert model.status == "converged" and oracle.gap(model, X[1:], y[1:], l2=1e-6) < 1e-7

rows = NamedSharding(jax.make_mesh((3,), ("rows",)), P("rows"))
sharded = jax.device_put((X, y), rows)
held = [part.block.X.unsafe_buffer_pointer() for part in place(Block(*sharded), 2)._parts]
assert held == [shard.data.unsafe_buffer_pointer() for shard in sharded[0].addressable_shards]
compiled.HOST = None
for solver, tol in (("auto", 1e-7), ("sgd", 1e-3)):
    model = jl.fit(*sharded, l2=1e-6, solver=solver)
    assert model.status == "converged" and oracle.gap(model, X, y, l2=1e-6) < tol

weight = jax.device_put(np.float32(1 + np.arange(len(y)) % 2), rows)
labels = jax.device_put(y + (X[:, 0] > 2), rows)  # a third, rare class
given = {"sample_weight": weight, "class_weight": {2: 3}}
parts = read_source(sharded[0], labels, **given).rows._parts
assert all(part.block.y.device == part.block.weight.device == part.device for part in parts)
three = jl.fit(sharded[0], labels, l2=1e-4, **given)
weight = np.asarray(weight) * np.where(np.asarray(labels) == 2, 3, 1)
assert oracle.gap(three, X, labels, l2=1e-4, sample_weight=weight) < 1e-7
with jax.set_mesh(rows.mesh):
    assert oracle.gap(jl.fit(lambda: iter([sharded]), l2=1e-6), X, y, l2=1e-6) < 1e-7
    assert oracle.gap(jl.fit(*sharded, l2=1e-6), X, y, l2=1e-6) < 1e-7
assert (model.predict(sharded[0]) == model.predict(X)).all()

placement._WORTH_A_TRANSFER, last = 0, jax.devices()[2]
with jax.default_device(last):
    assert read_source(X, y).rows.device == read_source(csr_array(X), y).rows.device == last
    compiled.HOST = "cpu"
    assert read_source(X, y).rows.device is None
    batches = read_source(X, y).rows.shuffled(64, np.random.default_rng(0))
    assert {block.X.device for block, _ in batches} == {last}
"""


def test_three_devices_reach_the_optimum():
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-W", "error", "-c", SCRIPT], check=True, cwd=root)


@pytest.mark.parametrize("devices", [[], "gpu", 2, jax.devices()[:1] * 2])
def test_devices_are_checked(devices):
    with pytest.raises(ValueError, match="devices must be different ones"):
        jl.fit(*oracle.make(), devices=devices)

"""What the library makes of the machine's driver and packages."""

import subprocess
import sys
from types import SimpleNamespace

import jax
import pytest

from jaxlogreg import cuda
from jaxlogreg.data.compiled import free_bytes


@pytest.mark.parametrize(
    ("plugins", "driver", "plugin_version", "said"),
    [
        ([], 13, "", 'pip install ".[cuda]"'),
        ([], 12, "", 'pip install ".[cuda12]"'),
        (["xla_cuda13"], 12, "1", "Update the driver to 580 or later; or"),
        (["xla_cuda12"], 11, "1", "Update the driver to 525 or later."),
        (["xla_cuda13"], 13, "0", "plugin is version 0, and jaxlib is 1"),
        (["xla_cuda13"], 13, "1", "could not start, and may have logged why: no visible card"),
    ],
)
def test_an_unused_card_gets_its_real_cause(plugins, driver, plugin_version, said, monkeypatch):
    def devices(_):
        raise RuntimeError("no visible card")

    unset = SimpleNamespace(values={"jax_platforms": None})
    monkeypatch.setattr(cuda, "jax", SimpleNamespace(config=unset, devices=devices))
    monkeypatch.setattr(cuda, "_plugins", lambda: plugins)
    monkeypatch.setattr(cuda, "_driver_cuda", lambda: driver)
    monkeypatch.setattr(cuda, "version", lambda name: "1" if name == "jaxlib" else plugin_version)
    assert said in cuda.why_unused()
    unset.values["jax_platforms"] = "cpu"
    assert "JAX_PLATFORMS" in cuda.why_unused()


@pytest.mark.parametrize(
    ("statistics", "unclaimed", "free"),
    [
        ({"bytes_limit": 75, "pool_bytes": 75, "bytes_in_use": 5}, 1, 70),  # taken at the start
        ({"bytes_limit": 75, "pool_bytes": 8, "bytes_in_use": 5}, 90, 70),
        ({"bytes_limit": 75, "pool_bytes": 8, "bytes_in_use": 5}, 10, 13),  # beside PyTorch
        (None, 10, 10),
    ],
)
def test_free_memory_allows_for_others(statistics, unclaimed, free, monkeypatch):
    monkeypatch.setattr(cuda, "free_memory", lambda _: unclaimed)
    assert free_bytes(SimpleNamespace(memory_stats=lambda: statistics)) == free


@pytest.mark.gpu
def test_the_driver_reports_free_memory():
    assert 0 < cuda.free_memory(jax.devices()[0]) < 2**40
    assert cuda._driver_cuda() >= 12


@pytest.mark.skipif(cuda.has_card(), reason="there is a card to look for")
def test_a_fit_on_the_host_does_not_start_jax(tmp_path):
    script = """
import jax, numpy as np, jaxlogreg as jl
from scipy.sparse import csr_array
from jaxlogreg.data import placement
from jaxlogreg.inputs import idle_card
from jaxlogreg.inputs import mapped
placement._WORTH_A_TRANSFER = idle_card._LARGE = mapped.LEAST_BYTES = 0
X = np.random.default_rng(0).normal(size=(500, 3)).astype(np.float32)
y = X[:, 0] > np.random.default_rng(1).logistic(size=500)
np.save("X.npy", X)
for rows in (X, csr_array(X), np.load("X.npy", mmap_mode="r")):
    model = jl.fit(rows, y, checkpoint=f"{type(rows).__name__}.checkpoint")
    model.predict(rows), model.summary(rows, y), jl.cross_validate(rows, y, l2=[1, 0.1])
jl.fit(lambda: iter([(X, y)]))
jax.config.update("jax_num_cpu_devices", 2)  # which JAX refuses once it has started
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)

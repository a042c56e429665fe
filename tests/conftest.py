from contextlib import contextmanager

import jax
import pytest

from jaxlogreg.data import compiled
from jaxlogreg.data.host import HostRows
from jaxlogreg.objective import columns, fused
from jaxlogreg.preconditioners import ladder

jax.config.update("jax_numpy_rank_promotion", "raise")

_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **__: _compilations.extend(
        [event] * event.endswith("backend_compile_duration")
    )
)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compiles():
    """`with compiles() as count: ...`; afterwards `count()` is how many programs were compiled."""

    @contextmanager
    def counting():
        before = len(_compilations)
        yield lambda: len(_compilations) - before

    return counting


@pytest.fixture
def only(monkeypatch):
    """`only(kind)` leaves one preconditioner: "dense", "blocks", "small blocks" or "diagonal"."""

    def leave(kind):
        def rungs(objective, *_):
            if kind == "dense":
                return [ladder.Rung(2.0, dense=True)]
            if kind == "diagonal" or objective.l1 is not None:
                return [ladder.Rung(3.0)]
            columns = objective.width // (2 if kind == "small blocks" else 1)
            return [ladder.Rung(4.0, columns, objective.logits_per_row)]

        monkeypatch.setattr(ladder, "rungs", rungs)

    return leave


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs an NVIDIA card")


@pytest.fixture(params=["simulated", pytest.param("card", marks=pytest.mark.gpu)])
def entries(request, monkeypatch):
    """How large an X to make for an accelerator. JAX's CPU device stands in for one, or a card."""
    if request.param == "card":
        return 12_000_000  # below 1e7, XLA would not use TF32 even if allowed
    if jax.default_backend() != "cpu":
        pytest.skip("there is a real one")
    monkeypatch.setattr(compiled, "HOST", None)
    return 240_000


@pytest.fixture
def interpreted(monkeypatch):
    """Mosaic's interpreter runs the fused kernel. It is slow, and makes a thread for each block."""
    from jaxlogreg.maths import kernel

    monkeypatch.setattr(kernel, "_BLOCKS", 2)
    monkeypatch.setattr(fused, "_verdicts", {})
    kernel.plgpu.set_gpu_interpret_mode()  # for all threads
    yield
    kernel.plgpu.set_gpu_interpret_mode(None)


@pytest.fixture
def idle_host():
    """`with idle_host(): ...` fails if the host reads more rows than describe the columns."""

    @contextmanager
    def watching():
        spans = HostRows._spans

        def few(rows, *args):
            assert rows.n <= 2 * columns.ROWS, "read by the host"
            return spans(rows, *args)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(HostRows, "_spans", few)
            yield

    return watching

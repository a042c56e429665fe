from contextlib import contextmanager

import jax
import pytest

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

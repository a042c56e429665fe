"""BLAS's thread counts are left as they were found."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import ThreadpoolController

from jaxlogreg.data import threads


class LikeMkl(threading.local):
    """Each thread has its own limit."""

    internal_api, num_threads = "mkl", 4

    def set_num_threads(self, count):
        self.num_threads = count


@pytest.fixture(params=["installed", "like MKL"])
def counts(request, monkeypatch):
    """A function that gives the thread counts, as the calling thread sees them."""
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    if request.param == "like MKL":
        libraries = [LikeMkl()]
        monkeypatch.setattr(threads, "_blas", lambda per_thread: libraries * per_thread)
    if max(library.num_threads for library in libraries) == 1:
        pytest.skip("BLAS has one thread already")
    return lambda: [library.num_threads for library in libraries]


@pytest.mark.parametrize("first_to_leave", [0, 1])
def test_overlapping_fits_hold_blas_back_and_then_restore_it(counts, first_to_leave):
    before, fits = counts(), [threads.own_threads(), threads.own_threads()]
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        callers = one, other
        for caller, fit in zip(callers, fits, strict=True):
            caller.submit(fit.__enter__).result()
        for leaving in (first_to_leave, 1 - first_to_leave):
            assert set(callers[leaving].submit(counts).result()) == {1}
            callers[leaving].submit(fits[leaving].__exit__, None, None, None).result()
        assert [caller.submit(counts).result() for caller in callers] == [before, before]
    assert counts() == before

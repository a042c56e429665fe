"""Sparse rows on an accelerator, with their samples and curvature."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, hstack

import jaxlogreg as jl
from jaxlogreg.data import compiled, placement
from jaxlogreg.data.device import DeviceRows
from jaxlogreg.data.rows import Cost
from jaxlogreg.data.sampling import join
from jaxlogreg.maths.sparse import Csr
from jaxlogreg.maths.sums import Block
from tests import oracle


def words(n, d, classes=2, spread=0.5):
    """Rows of uneven length, some empty, whose entries are unsorted and at times repeated."""
    rng = np.random.default_rng(0)
    starts = np.append(0, rng.poisson(rng.lognormal(1.3, spread, n)).cumsum())
    columns = (d * rng.random(starts[-1]) ** 2).astype(np.int32)
    X = csr_array((np.ones(len(columns), np.float32), columns, starts), shape=(n, d))
    return X, oracle.draw_labels(X, classes, rng, d**0.5 / 3)


def on_device(X, y, **options):
    return jl.fit(X, y, devices=jax.devices()[0], **options)


def excess(model, X, y, **options):
    """How far F is above that of the host's fit, which other tests hold to the oracle."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(placement, "_WORTH_A_TRANSFER", np.inf)
        best = jl.fit(X, y, tol=1e-10, **options)
    ours, theirs = (oracle.objective(each.params, X, y, **options) for each in (model, best))
    return ours / theirs - 1


@pytest.mark.parametrize(
    ("classes", "exact", "options"),
    [(3, True, {"l2": 1e-6}), (2, True, {"l1": 1e-4}), (3, False, {"l2": 1e-4})],
    ids=["hessian", "l1", "blocks"],
)
def test_the_optimum_without_the_host(entries, classes, exact, options, idle_host, only):
    X, y = words(entries // 6, 30, classes)
    weight = np.arange(len(y)) % 3
    only("dense" if exact else "small blocks")
    with idle_host():
        model = on_device(X, y, sample_weight=weight, **options)
    assert model.status == "converged"
    assert excess(model, X, y, sample_weight=weight, **options) < 1e-7


def test_minibatches(entries, idle_host):
    X, y = words(entries // 6, 30)
    with idle_host():
        model = on_device(X, y, l2=1e-3, solver="sgd")
    assert model.status == "converged"
    assert excess(model, X, y, l2=1e-3) < 1e-3


def test_rows_of_very_different_lengths(entries, idle_host, only):
    X, y = words(1_500, 120, spread=1.8)
    only("small blocks")
    with idle_host():
        model = on_device(X, y, l2=1e-3)
    assert oracle.gap(model, X, y, l2=1e-3) < 1e-7


def test_a_rare_column_that_separates(entries):
    X, y = words(entries // 6, 8)
    rare = np.zeros((len(y), 1), np.float32)
    rare[np.flatnonzero(y)[:3]] = 1
    with pytest.warns(jl.SeparationWarning):
        model = on_device(hstack([X, rare], "csr"), y)
    assert list(model.separating_columns) == [8]


def test_standard_errors(entries, idle_host, monkeypatch):
    X, y = words(entries // 6, 12)
    model = jl.fit(X.toarray(), y)
    expected = model.summary(X.toarray(), y).std_err.coef
    monkeypatch.setattr(placement, "_WORTH_A_TRANSFER", 0)
    with idle_host():
        assert_allclose(model.summary(X, y).std_err.coef, expected, rtol=1e-6)


def test_samples_hold_the_rows_drawn_and_can_be_joined(entries):
    X, y = words(1_000, 20)
    rows, chosen = DeviceRows(Block(X, y)), np.arange(3, 1_000, 7)
    sample = rows._sample(chosen, np.ones(len(chosen))).block
    joined = compiled.fetch_rows(join([sample, Block(X[:5], y[:5])]))
    assert compiled.on_accelerator(sample.X)
    assert len(sample.y) > len(chosen)
    expected = np.r_[chosen, :5]
    assert_array_equal(joined.X.toarray()[joined.weight > 0], X.toarray()[expected])
    assert_array_equal(joined.y[joined.weight > 0], y[expected])


def test_a_long_sum_of_equal_terms_keeps_its_digits(x64):
    n = 2**20
    X = csr_array((np.ones(n, np.float32), np.zeros(n, np.int32), np.arange(n + 1)), (n, 10**6))
    total = jax.jit(lambda X, r: X[:].back_project(r))(Csr.of(X), np.full(n, 0.1, np.float32))
    assert total[0] == pytest.approx(n / 10, rel=1e-6)


def test_blocks_are_no_larger_where_long_rows_lie_together():
    X, y = words(20_000, 50, spread=1.5)

    def fullest(X):
        rows = DeviceRows(Block(X, y))
        return rows._most_entries(rows._block_rows(Cost(values_per_row=10)))

    assert fullest(X[np.argsort(np.diff(X.indptr), stable=True)]) < 3 * fullest(X)

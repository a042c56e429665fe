import numpy as np
import pytest
import scipy.sparse as sp

import jaxlogreg as jl
from tests import oracle


@pytest.mark.parametrize("seed", [2, 3, 12])
@pytest.mark.parametrize("how", ["dense", "sparse", "solve"])
def test_the_gap_holds_where_float32_rounding_errors_add_up(seed, how):
    """Few distinct rows, sorted by label, so that a long sum rounds the same way each time."""
    rng = np.random.default_rng(seed)
    width, kinds = rng.integers(1, 5), rng.integers(4, 12)
    rows = rng.integers(0, 3, (kinds, width)) + rng.integers(0, 2) * rng.uniform(0, 20, width)
    shares = rng.uniform(0.1, 0.9, kinds)
    counts = rng.multinomial(200_000, np.r_[shares, 1 - shares] / kinds)
    rows, labels = np.r_[rows, rows].astype(np.float32), np.repeat([0, 1], kinds)
    X, y = np.repeat(rows, counts, 0), np.repeat(labels, counts)
    if how == "solve":
        found = jl.solve(X, y, l2=1e-7)
        found = found._replace(params=[np.asarray(part, float) for part in found.params])
    else:
        found = jl.fit(sp.csr_array(X) if how == "sparse" else X, y, l2=1e-7)
    assert oracle.gap(found, rows, labels, l2=1e-7, sample_weight=counts) <= found.gap <= 1e-5
    assert found.passes < 30

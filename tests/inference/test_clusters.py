import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import jaxlogreg as jl
from jaxlogreg.inference import clusters
from tests import oracle
from tests.chunking import chunked
from tests.inference.test_summary import WEIGHT, X, Y, assert_matches, theirs

GROUPS = np.random.default_rng(1).integers(0, 25, len(Y))


def clustered(X, y, groups):
    return theirs(X, y, cov_type="cluster", cov_kwds={"groups": groups})


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("storage", ["dense", "sparse", "stream"])
def test_errors_are_those_of_statsmodels(classes, storage, monkeypatch):
    monkeypatch.setattr(clusters, "_VALUES", 60)
    X, y = oracle.make(400, 3, classes=classes)
    data = {"dense": (X, y), "sparse": (scipy.sparse.csr_array(X), y), "stream": (chunked(X, y),)}
    ours = jl.fit(X, y).summary(*data[storage], cluster=[f"school {k}" for k in GROUPS])
    assert_matches(ours, clustered(X, y, GROUPS))
    assert (ours.clusters, ours.robust) == (25, True)
    assert "25 clusters" in ours.notes[0]


def test_frequencies_repeat_rows_within_their_cluster():
    weight = WEIGHT * (GROUPS > 0)
    ours = jl.fit(X, Y, sample_weight=weight).summary(X, Y, sample_weight=weight, cluster=GROUPS)
    assert_matches(ours, clustered(*(each.repeat(weight, 0) for each in (X, Y, GROUPS))))
    assert ours.clusters == 24


@pytest.mark.filterwarnings("ignore::jaxlogreg.FitWarning")
def test_an_aliased_column_is_left_out():
    wider = np.c_[X, X[:, 0] - X[:, 1]]
    ours = jl.fit(wider, Y).summary(wider, Y, cluster=GROUPS)
    assert_matches(ours, clustered(X, Y, GROUPS), terms=[0, 1, 2, 4])


def test_clusters_follow_the_rows_of_a_frame_that_were_kept():
    frame, kept = pd.DataFrame(X, columns=[*"abc"]), np.arange(400) % 7 > 0
    frame.loc[~kept, "b"] = np.nan
    model = jl.fit(frame, Y, missing_numbers="drop")
    for data in (frame, Y), (lambda: [(frame[:150], Y[:150]), (frame[150:], Y[150:])],):
        assert_matches(
            model.summary(*data, cluster=GROUPS), clustered(X[kept], Y[kept], GROUPS[kept])
        )


def test_a_stream_that_shuffles_is_refused():
    rng = np.random.default_rng(0)

    def batches():
        return ((X[rows], Y[rows]) for rows in np.split(rng.permutation(400), 4))

    with pytest.raises(ValueError, match="change their order"):
        jl.fit(X, Y).summary(batches, cluster=GROUPS)


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        (GROUPS[1:], r"cluster must have shape \(400,\)"),
        (0 * GROUPS, "only one value"),
        (np.where(np.arange(400) == 9, np.nan, GROUPS), "cluster holds nan in row 9"),
    ],
)
def test_bad_clusters_are_refused(cluster, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(X, Y).summary(X, Y, cluster=cluster)

"""Arrays as a stream."""

from itertools import pairwise

import numpy as np


def chunked(*arrays, chunks=7, seed=0):
    """`batches` for these arrays, cut at random places; one chunk has a single row."""
    n = arrays[0].shape[0]
    cuts = [0, *np.sort([*np.random.default_rng(seed).integers(n, size=chunks - 2), 1]), n]
    return lambda: (
        tuple(None if array is None else array[start:stop] for array in arrays)
        for start, stop in pairwise(cuts)
    )

import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def logistic(rng):
    """Builds a NumPy logistic loss and its gradient, in 6 parameters, that compute in `dtype`."""
    rows, y = rng.normal(size=(100, 6)), rng.integers(0, 2, 100)

    def build(dtype=np.float64, units=1.0):
        X, labels = (rows * units).astype(dtype), y.astype(dtype)

        def f(w):
            z = X @ w.astype(dtype)
            return float(np.mean(np.logaddexp(0, z) - labels * z))

        def grad_f(w):
            return (1 / (1 + np.exp(-X @ w.astype(dtype))) - labels) @ X / len(X)

        return f, grad_f

    return build

"""Cross-validation and standard errors, with the rows on an accelerator."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold

import jaxlogreg as jl
from jaxlogreg.objective.objective import pack
from tests import oracle


def test_cross_validation(entries):
    X, y = oracle.make(entries // 8, 8, dtype=np.float32)
    weight = (1 + np.arange(len(y)) % 3).astype(np.float32)
    fitted = jl.LogisticRegressionCV(l2=[0.1, 1e-6], cv=2).fit(*map(jnp.asarray, (X, y, weight)))
    train, test = next(StratifiedKFold(2).split(y, y))
    for l2, theta, score in zip(
        [0.1, 1e-6], fitted.coefs_paths_[0, 0], fitted.scores_[0, 0], strict=True
    ):
        params, given = (theta[0, :-1], theta[0, -1]), {"l2": l2, "sample_weight": weight[train]}
        best = oracle.optimum(X[train], y[train], **given)[0]
        assert oracle.objective(params, X[train], y[train], **given) / best - 1 < 1e-7
        loss = oracle.objective(params, X[test], y[test], sample_weight=weight[test])
        assert_allclose(-score, loss, rtol=1e-5)
    assert_allclose(fitted.decision_function(jnp.asarray(X)), fitted.model_.logits(X), atol=1e-9)


def test_standard_errors(entries):
    X, y = oracle.make(entries // 8, 8, dtype=np.float32)
    placed = jnp.asarray(X), jnp.asarray(y)
    summary = jl.fit(*placed).summary(*placed)
    design = np.c_[X, np.ones(len(y))]
    p = expit(design @ np.append(*oracle.optimum(X, y)[1]))
    expected = np.linalg.inv(design.T * (p * (1 - p)) @ design).diagonal() ** 0.5
    assert_allclose(pack(summary.std_err), expected, rtol=2e-4)


@pytest.mark.parametrize("kind", [jl.LogisticRegression, jl.LogisticRegressionCV])
def test_devices_survive_cloning_and_pickling(kind, monkeypatch):
    X, y = oracle.make()
    with pytest.raises(ValueError, match="devices must be"):
        kind(devices="gpu").fit(X, y)
    estimator = kind(l2=0.1, devices=jax.devices()[:1])
    assert clone(estimator).devices == estimator.devices == jax.devices()[:1]
    saved = pickle.dumps(estimator.fit(X, y))
    assert pickle.loads(saved).devices == jax.devices()[:1]
    monkeypatch.setattr(jax, "local_devices", lambda backend: [])  # another machine
    assert pickle.loads(saved).devices is None
    assert pickle.loads(saved).score(X, y) == estimator.score(X, y)

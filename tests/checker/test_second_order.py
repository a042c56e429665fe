import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import rosen_der, rosen_hess, rosen_hess_prod

from jaxlogreg import check_hvp


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("at", [[0.0, 0.0, 0.0], [1.0, 1.0, 1.0], [0.3, -1.2, 0.8]])
def test_rosenbrock(at, dtype):
    at = np.array(at, dtype)
    assert check_hvp(rosen_der, rosen_hess_prod, at).verdict == "pass"
    one_off = check_hvp(rosen_der, lambda x, v: rosen_hess_prod(x, v) * [1, 1.03, 1], at)
    assert (one_off.verdict, one_off.worst.position) == ("fail", (1,))


def test_a_diagonal_is_not_the_hessian():
    report = check_hvp(rosen_der, lambda x, v: np.diag(rosen_hess(x)) * v, np.array([0.3, -1.2]))
    assert report.verdict == "fail"


def test_a_jax_pytree():
    def grad_f(p):
        return {"w": p["s"] * jnp.cos(p["w"]), "s": jnp.sin(p["w"]).sum()}

    def hvp_f(p, v, sign=-1):
        w = sign * p["s"] * jnp.sin(p["w"]) * v["w"] + jnp.cos(p["w"]) * v["s"]
        return {"w": w, "s": jnp.cos(p["w"]) @ v["w"]}

    at = {"w": jnp.array([0.4, -1.0]), "s": 1.5}
    right = check_hvp(grad_f, hvp_f, at)
    assert right.verdict == "pass"
    assert "autodiff" in right.witnesses
    wrong = check_hvp(grad_f, lambda p, v: hvp_f(p, v, sign=1), at)
    assert (wrong.verdict, wrong.worst.leaf) == ("fail", "at['w']")

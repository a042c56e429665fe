"""`jaxlogreg demo`: the product in one screen."""

from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
from rich.console import Console
from sklearn.datasets import load_breast_cancer

import jaxlogreg as jl
from jaxlogreg.data.compiled import accelerators

_L2 = 0.01


def run() -> None:
    console = Console(highlight=False)
    X, y = load_breast_cancer(return_X_y=True)
    X = (X - X.mean(0)) / X.std(0)
    held_out = np.arange(len(y)) % 4 == 0
    train, test = (X[~held_out], y[~held_out]), (X[held_out], y[held_out])
    console.print(f"Device: {jax.devices()[0].device_kind} (JAX {jax.__version__})")
    console.print(
        f"Data: Wisconsin breast cancer, {X.shape[1]} standardised columns; l2 = {_L2}\n"
        f"Rows: {len(train[1])} to fit, {len(test[1])} to test\n"
    )
    console.print(
        f"Hand gradient against jax.grad: largest relative difference {_disagreement(*train):.0e}\n"
    )

    # So few rows would stay on the host. On a GPU, the demo is there to try the card.
    placed = (jax.numpy.asarray(train[0], np.float32), train[1]) if accelerators() else train
    model = jl.fit(*placed, l2=_L2)
    console.print(
        f"Solver auto {model.status} in {model.passes} passes, with a test accuracy of "
        f"{model.evaluate(*test).accuracy:.1%}.\nPasses: {_which_pass(model)}.\n"
    )
    rates = {"optax.adam": [0.01, 0.1, 1]} if find_spec("optax") else None
    comparison = jl.compare(*train, _solvers(), l2=_L2, learning_rates=rates, validation=test)
    console.print(repr(comparison), markup=False, soft_wrap=True)
    console.print("\nThe gap is a proved bound on (F - F*) / F*. Seconds leave out compiling.")
    if not find_spec("optax"):
        console.print("Install optax to compare Adam and L-BFGS too.")


def _which_pass(model: jl.Model) -> str:
    if model.used_kernel:
        return "the fused GPU kernel, which reads X once"
    return "XLA's, which read X twice" if accelerators() else "on the CPU, without the GPU kernel"


def _disagreement(X: Any, y: Any) -> float:
    params = jl.Params(np.random.default_rng(0).normal(size=X.shape[1]) / X.max(0), 0.1)
    with jax.enable_x64(True):
        hand, auto = (np.append(*f(params, X, y, l2=_L2)) for f in (jl.gradient, jax.grad(jl.loss)))
    return float(np.abs(hand / auto - 1).max())


def _solvers() -> dict[str, Any]:
    solvers: dict[str, Any] = {name: name for name in ("auto", "gd", "sgd")}
    if find_spec("optax"):
        import optax

        solvers |= {"optax.adam": optax.adam, "optax.lbfgs": optax.lbfgs()}
    return solvers

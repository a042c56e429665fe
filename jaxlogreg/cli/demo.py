"""`jaxlogreg demo`: the product in one screen."""

import warnings
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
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

    table = Table("solver", "status", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("objective", "gap", "passes", "seconds", "accuracy"):
        table.add_column(heading, justify="right")
    # So few rows would stay on the host. On a GPU, the demo is there to try the card.
    placed = (jax.numpy.asarray(train[0], np.float32), train[1]) if accelerators() else train
    with warnings.catch_warnings(action="ignore", category=jl.FitWarning):  # the table says it
        models = {name: jl.fit(*placed, l2=_L2, solver=each) for name, each in _solvers().items()}
    best = min(model.history.objective[-1] for model in models.values())
    for name, model in models.items():
        objective, accuracy = (
            model.history.objective[-1],
            np.mean(model.predict(test[0]) == test[1]),
        )
        figures = f"{objective:.8f}", f"{objective / best - 1:.0e}", str(model.passes)
        seconds = f"{model.history.seconds[-1]:.3f}"
        table.add_row(name, model.status, *figures, seconds, f"{accuracy:.1%}")
    console.print(table)
    console.print(f"\nPasses: {_which_pass(models['auto'])}.")
    console.print("The gap is relative to the best objective. Seconds leave out compiling.")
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

        solvers |= {"optax.adam": optax.adam(0.1), "optax.lbfgs": optax.lbfgs()}
    return solvers

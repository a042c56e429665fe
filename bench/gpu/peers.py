"""The peers on a card. Each takes a problem and gives `solve(iterations) -> (coef, intercept)`.

They share X's memory, and run at their libraries' default precision.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.contenders import optax_minimiser
from bench.problems import Problem

Solve = Callable[[int], tuple[Any, Any]]
_GRAM_ENTRIES = 2**28  # of the weighted copy that the Newton peer makes at a time


def optax_lbfgs(problem: Problem, classes: int) -> Solve:
    minimise = optax_minimiser()

    def solve(iterations: int) -> tuple[Any, Any]:
        coef, intercept = minimise(problem.X, problem.y, problem.l2, 0.0, iterations, classes)[0]
        return np.asarray(coef).T, np.asarray(intercept)

    return solve


def torch_lbfgs(problem: Problem, classes: int) -> Solve:
    import torch
    from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, linear

    X, y = torch.from_dlpack(problem.X), torch.from_dlpack(problem.y)
    y, logits = (y.long(), classes) if classes > 2 else (y.float()[:, None], 1)
    mean_loss = cross_entropy if classes > 2 else binary_cross_entropy_with_logits

    def solve(iterations: int) -> tuple[Any, Any]:
        shapes = (logits, X.shape[1]), (logits,)
        params = [torch.zeros(shape, device=X.device, requires_grad=True) for shape in shapes]
        optimizer = torch.optim.LBFGS(
            params,
            max_iter=iterations,
            max_eval=25 * iterations,
            history_size=10,
            tolerance_grad=0,
            tolerance_change=0,
            line_search_fn="strong_wolfe",
        )

        def closure() -> Any:
            optimizer.zero_grad()
            loss = mean_loss(linear(X, *params), y) + problem.l2 * params[0].square().sum()
            loss.backward()
            return loss

        optimizer.step(closure)
        return params[0].detach().cpu().numpy(), params[1].detach().cpu().numpy()

    return solve


def scikit_learn(problem: Problem, classes: int) -> Solve:
    import sklearn
    import torch
    from sklearn.linear_model import LogisticRegression

    X, y = torch.from_dlpack(problem.X), torch.from_dlpack(problem.y)

    def solve(iterations: int) -> tuple[Any, Any]:
        model = LogisticRegression(C=1 / (2 * problem.l2 * len(y)), max_iter=iterations, tol=0)
        with sklearn.config_context(array_api_dispatch=True, assume_finite=True):
            model.fit(X, y)
        return model.coef_.cpu().numpy(), model.intercept_.cpu().numpy()

    return solve


def cupy_newton(problem: Problem, classes: int) -> Solve:
    import cupy as cp

    if classes > 2:
        raise MemoryError("its Hessian would not fit")
    X, y = cp.from_dlpack(problem.X), cp.from_dlpack(problem.y).astype(cp.float32)
    (n, d), size = X.shape, _GRAM_ENTRIES // X.shape[1]
    ridge = cp.asarray(np.append(np.full(d, 2 * problem.l2 * n), 0))

    def solve(iterations: int) -> tuple[Any, Any]:
        theta = cp.zeros(d + 1)
        for _ in range(iterations):
            narrow = theta.astype(cp.float32)
            p = 1 / (1 + cp.exp(-(X @ narrow[:-1] + narrow[-1])))
            h, matrix = p * (1 - p), cp.diag(ridge)
            for start in range(0, n, size):
                rows = X[start : start + size]
                matrix[:d, :d] += rows.T @ (rows * h[start : start + size, None])
            matrix[d, :d] = matrix[:d, d] = h @ X
            matrix[d, d] = h.sum()
            slope = cp.concatenate([(p - y) @ X, (p - y).sum()[None]]) + ridge * theta
            theta -= cp.linalg.solve(matrix, slope)
        return theta[:-1].get(), theta[-1].get()

    return solve


def cuml(problem: Problem, classes: int) -> Solve:
    import cupy as cp
    from cuml.linear_model import LogisticRegression

    X, y = cp.from_dlpack(problem.X), cp.from_dlpack(problem.y)

    def solve(iterations: int) -> tuple[Any, Any]:
        model = LogisticRegression(C=1 / (2 * problem.l2 * len(y)), max_iter=iterations, tol=1e-15)
        model.fit(X, y)
        return cp.asnumpy(model.coef_), cp.asnumpy(model.intercept_)

    return solve


def torch_sgd_epoch(problem: Problem, batch_size: int, rate: float) -> Callable[[], float]:
    import torch

    X, y = torch.from_dlpack(problem.X), torch.from_dlpack(problem.y).float()[:, None]
    model = torch.nn.Linear(X.shape[1], 1, device=X.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)

    def epoch() -> float:
        for rows in torch.randperm(len(y), device=X.device).split(batch_size):
            optimizer.zero_grad()
            loss = torch.nn.functional.binary_cross_entropy_with_logits(model(X[rows]), y[rows])
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch


PEERS = {
    "CuPy Newton": cupy_newton,
    "optax.lbfgs": optax_lbfgs,
    "PyTorch LBFGS": torch_lbfgs,
    "scikit-learn": scikit_learn,
    "cuML": cuml,
}

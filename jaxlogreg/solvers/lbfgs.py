"""The memory of L-BFGS: the last steps S, and the changes Y that they made to the gradient.

With R the upper triangle of S Y^T, oldest first, D its diagonal, and M the preconditioner, the
two-loop recursion multiplies a gradient g by

    a = R^-1 S g        z = M^-1 (g - Y^T a)        z + S^T R^-T (D a - Y z).

R^-1 is kept in place of R. A new pair adds a column to it, and the oldest pair leaves with its row
and column, so the pairs can lie in a ring and no system is ever solved.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg.maths.arrays import Array, namespace
from jaxlogreg.maths.backend import matmul, set_at

_LONG = 2**16  # entries; longer vectors are kept in float32, which is enough to steer by


class Memory(NamedTuple):
    steps: Array
    changes: Array
    sy: Array
    inverse: Array  # R^-1; zero in the rows and columns of empty slots
    count: Any  # of the pairs added since it was cleared

    @classmethod
    def empty(cls, theta: Array, length: int) -> "Memory":
        xp, dtype = namespace(theta), np.float32 if theta.size > _LONG else theta.dtype
        steps, changes = (xp.zeros((length, theta.size), dtype) for _ in range(2))
        return cls(steps, changes, xp.zeros(length), xp.zeros((length, length)), np.int32(0))

    def cleared(self) -> "Memory":
        return self._replace(inverse=0 * self.inverse, count=np.int32(0))

    def add(self, step: Array, change: Array, sy: Any) -> "Memory":
        """`sy` is the inner product of the two, and positive. NumPy arrays are overwritten."""
        xp, slot = namespace(self.sy), self.count % len(self.sy)
        steps = set_at(self.steps, slot, step.T.ravel())
        changes = set_at(self.changes, slot, change.T.ravel())
        others = xp.arange(len(self.sy)) != slot
        inverse = self.inverse * others * others[:, None]
        column = xp.where(others, -matmul(inverse, matmul(steps, changes[slot])), 1) / sy
        inverse = set_at(inverse, np.s_[:, slot], column)
        return Memory(steps, changes, set_at(self.sy, slot, sy), inverse, self.count + 1)

    def scale(self, like: Array, precondition: Callable[[Array], Array]) -> Any:
        """The multiple of the preconditioner that best fits the last pair."""
        last = (self.count - 1) % len(self.sy)
        change = self.changes[last].astype(like.dtype).reshape(like.shape[::-1]).T
        return self.sy[last] / (change * precondition(change)).sum()

    def apply(self, gradient: Array, precondition: Callable[[Array], Array]) -> Array:
        """The inverse Hessian's estimate, times a gradient."""
        if isinstance(gradient, np.ndarray) and not self.count:
            return precondition(gradient)
        steps, changes, dtype = self.steps, self.changes, self.steps.dtype

        def products(vectors: Array, theta: Array) -> Array:
            return matmul(vectors, theta.T.ravel().astype(dtype, copy=False))

        def mixed(amounts: Array, vectors: Array) -> Array:
            return matmul(amounts.astype(dtype), vectors).reshape(gradient.shape[::-1]).T

        a = matmul(self.inverse, products(steps, gradient))
        z = precondition(gradient - mixed(a, changes))
        return z + mixed(matmul(self.sy * a - products(changes, z), self.inverse), steps)

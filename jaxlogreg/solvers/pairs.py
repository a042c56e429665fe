"""What L-BFGS remembers: the last steps S, and the changes Y that they made to the gradient.

The two-loop recursion is written with matrices. With R the upper triangle of S Y^T, oldest first,
D its diagonal, and M the initial matrix, it multiplies a slope g by

    a = R^-1 S g        z = M^-1 (g - Y^T a)        z + S^T R^-T (D a - Y z)

While M stays the same, M^-1 Y follows from the Newton steps -M^-1 g, which are made in any case to
estimate the gap. Given those, M^-1 is not applied again.

With millions of parameters that rivals a pass. So long vectors are kept in float32, which is enough
to steer by, and every core reads its own part of them.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from scipy.linalg.blas import dtrsv

from jaxlogreg.data import threads
from jaxlogreg.maths.arrays import Array

_LONG = 2**16  # entries; so many at a time stay in cache
_MOST_SCALE = 100  # times the curvature's inverse

Solve = Callable[[Array], Array]


class Pairs:
    def __init__(self, like: Array, most: int, *, turns: bool = False) -> None:
        """For vectors of this shape and order; with `turns`, Newton steps will be given."""
        self._order: Literal["C", "F"] = "C" if like.flags.c_contiguous else "F"
        dtype = np.float32 if like.size > _LONG else np.float64
        self._moves, self._changes = np.empty((2, most, like.size), dtype)
        self._turns = np.empty((most, like.size)) if turns else None
        self._products, self._shape = np.zeros((most, most)), like.shape
        self._slots: list[int] = []  # oldest first

    def __len__(self) -> int:
        return len(self._slots)

    def clear(self) -> None:
        self._slots = []

    def add(self, move: Array, change: Array, bend: float, turn: Array = None) -> None:
        """`bend` is the inner product of the two, and positive; `turn` is -M^-1 change."""
        slot = len(self) if len(self) < len(self._moves) else self._slots.pop(0)
        self._slots.append(slot)
        self._moves[slot], self._changes[slot] = self._flat(move), self._flat(change)
        if self._turns is not None:
            self._turns[slot] = self._flat(turn)
        if len(self) > 1:
            self._products[: len(self), slot] = _dots(self._moves[: len(self)], self._changes[slot])
        self._products[slot, slot] = bend

    def scale(self, solve: Solve) -> float:
        """The multiple of M^-1 that best fits the last step."""
        last = self._slots[-1]
        change = self._changes[last].astype(np.float64, copy=False)
        solved = self._on_flat(solve)(change) if self._turns is None else -self._turns[last]
        return _fitted(self._products[last, last], change, solved)

    def direction(self, slope: Array, solve: Solve, scale: float, newton: Array = None) -> Array:
        """The quasi-Newton step; `solve` applies M^-1, of which `scale` times is taken."""
        held = self._moves[: len(self)], self._changes[: len(self)], self._products
        slope = self._flat(slope)

        def middle(amounts: Array) -> Array:
            if self._turns is not None:
                return self._flat(newton) - amounts @ self._turns[: len(self)]
            return self._on_flat(solve)(_mixed(-1, slope, amounts, held[1], np.empty_like(slope)))

        step = _step(*held, self._slots, slope, middle, scale)
        return step.reshape(self._shape, order=self._order)

    def direction_within(self, free: Array, slope: Array, solve: Solve) -> Array:
        """The same, as if there were only the entries marked `free`."""
        free, whole = np.flatnonzero(self._flat(free)), np.zeros(slope.size)

        def solve_part(part: Array) -> Array:
            whole[free] = part
            return self._on_flat(solve)(whole)[free]

        moves, changes = (
            held[: len(self)].take(free, 1).astype(np.float64, copy=False)
            for held in (self._moves, self._changes)
        )
        products, slope = moves @ changes.T, self._flat(slope)[free]
        if slots := [slot for slot in self._slots if products[slot, slot] > 0]:
            change = changes[slots[-1]]
            scale = _fitted(products[slots[-1], slots[-1]], change, solve_part(change))
            whole[free] = _step(
                moves,
                changes,
                products,
                slots,
                slope,
                lambda a: solve_part(a @ changes - slope),
                scale,
            )
        else:
            whole[free] = -solve_part(slope)
        return whole.reshape(self._shape, order=self._order)

    def _flat(self, vector: Array) -> Array:
        return vector.ravel(self._order)

    def _on_flat(self, solve: Solve) -> Solve:
        return lambda flat: self._flat(solve(flat.reshape(self._shape, order=self._order)))


def _fitted(bend: float, change: Array, solved: Array) -> float:
    return float(bend / max(change @ solved, bend / _MOST_SCALE))


def _step(
    moves: Array,
    changes: Array,
    products: Array,
    slots: list[int],
    slope: Array,
    middle: Callable[[Array], Array],
    scale: float,
) -> Array:
    """`middle(a)` is -z."""
    order, amounts = np.array(slots), np.zeros(len(moves))
    triangle = products[order[:, None], order]
    amounts[order] = first = dtrsv(triangle, _dots(moves, slope)[order])
    step = middle(amounts)
    second = triangle.diagonal() * first + scale * _dots(changes, step)[order]
    amounts[order] = -dtrsv(triangle, second, trans=1)
    return _mixed(scale, step, amounts, moves, step)


def _dots(rows: Array, vector: Array) -> Array:
    if len(vector) <= _LONG:
        return rows @ vector
    return sum(_by_parts(lambda i: rows[:, i] @ vector[i].astype(rows.dtype), len(vector)), 0.0)


def _mixed(share: float, vector: Array, amounts: Array, rows: Array, out: Array) -> Array:
    """share * vector + amounts @ rows."""
    amounts = amounts.astype(rows.dtype)
    if len(vector) <= _LONG:
        return share * vector + amounts @ rows
    _by_parts(lambda i: np.add(share * vector[i], amounts @ rows[:, i], out=out[i]), len(vector))
    return out


def _by_parts(function: Callable[[slice], Array], size: int) -> list[Array]:
    def over(starts: Sequence[int]) -> list[Array]:
        return [function(slice(start, start + _LONG)) for start in starts]

    return [part for done in threads.in_ranges(over, range(0, size, _LONG)) for part in done]

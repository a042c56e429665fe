"""An estimator's labels and weights, read by scikit-learn's rules."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import issparse
from sklearn.utils import column_or_1d

from jaxlogreg.data.compiled import compute
from jaxlogreg.data.rows import NotFiniteError
from jaxlogreg.inputs import labels
from jaxlogreg.inputs.checks import as_array, per_row, read_numbers, read_weights, with_mask
from jaxlogreg.inputs.features import Names
from jaxlogreg.inputs.filter_lock import FILTER_LOCK
from jaxlogreg.inputs.problem import Problem
from jaxlogreg.inputs.tracers import require_concrete
from jaxlogreg.maths.arrays import Array, Matrix
from jaxlogreg.maths.tensors import from_tensor, to_host

# Of the total weight, for a class that has none. It is too little to move the other classes'
# coefficients, yet it gives this class an optimum, at which its probability is about as small.
_TOKEN_SHARE = 1e-12
_HUGE, _USUAL_ROWS = 100, 1_000  # an entry is huge at so many times the largest in so many rows


class Dataset(NamedTuple):
    """The arguments of a fit. Rows are paired by position, whatever their index."""

    X: Matrix
    y: Array
    weight: Any = None
    offset: Any = None
    class_weight: Any = None
    names: Names = None

    @classmethod
    def of(
        cls, X: Matrix, y: Any, weight: Any, offset: Any, class_weight: Any, names: Names
    ) -> Self:
        refuse_masked(y=y, sample_weight=weight, offset=offset)
        require_concrete("sample_weight", weight)
        if not (is_plain(y, 1) or (isinstance(y := from_tensor(y), jax.Array) and y.ndim == 1)):
            with FILTER_LOCK:
                y = column_or_1d(as_array("y", to_host(y)), warn=True)
        if isinstance(class_weight, Mapping):  # a fold may lack a class that the dict names
            class_weight = labels.WithSpares(class_weight)
        if isinstance(weight, Real):
            weight = np.full(X.shape[0], weight)
        weight, offset = (
            part.to_numpy() if hasattr(part, "iloc") else part for part in (weight, offset)
        )
        return cls(X, y, weight, offset, class_weight, names)

    def read(self, reader: Callable[..., Problem], **options: Any) -> Problem:
        """The problem, with every class of y."""
        has_zeros = _has_zeros(self.weight, self.class_weight)
        X, y, weight, offset, class_weight, names = self._with_every_class() if has_zeros else self
        given = {"sample_weight": weight, "offset": offset, "class_weight": class_weight}
        return reader(X, y, **given, **options)._replace(names=names)

    def encoded(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """On the host: the classes, each row's index in them, and its weight times its class's."""
        y = per_row("y", self.y, self.X.shape[:1])
        classes = labels.find_classes(y)
        index = labels.encode(y, classes).astype(np.intp)
        weight = read_weights(self.weight, len(y))
        weight = np.ones(len(y)) if weight is None else weight
        if self.class_weight is not None:
            totals = np.bincount(index, weight)
            weight = weight * class_weights(self.class_weight, classes, totals)[index]
            if not weight.any():
                raise ValueError("class_weight is zero for every row that has weight.")
        return classes, index, weight

    def one_vs_rest(self) -> list[Self]:
        """For each class, the task of telling it from the others. Rows keep their class weights."""
        classes, index, weight = self.encoded()
        offset = read_numbers("offset", self.offset, (len(index), len(classes)))
        return [
            self._replace(
                y=index == k,
                weight=weight,
                offset=None if offset is None else offset[:, k],
                class_weight=None,
            )
            for k in range(len(classes))
        ]

    def _with_every_class(self) -> Self:
        """`fit` leaves out a class without weight, and scikit-learn keeps it. It gets a token."""
        classes, index, weight = self.encoded()
        totals = np.bincount(index, weight)
        if totals.all():
            return self
        tokens = (totals == 0) * _TOKEN_SHARE * totals.sum() / np.bincount(index)
        absent, X = tokens[index] > 0, indexable(self.X)
        # Rows without weight may hold anything, and huge values would outweigh even a token.
        usual = abs(X[np.flatnonzero(weight)[:_USUAL_ROWS]]).max()
        if abs(X[np.flatnonzero(absent)]).max() > _HUGE * float(usual):
            X = X.multiply(~absent[:, None]) if issparse(X) else X * ~absent[:, None]
        else:
            X = self.X
        shape = index.shape if len(classes) == 2 else (len(index), len(classes))
        if (offset := read_numbers("offset", self.offset, shape)) is not None:
            offset = offset.copy()
            offset[absent] = 0
        return self._replace(X=X, weight=weight + tokens[index], offset=offset, class_weight=None)


def indexable(X: Matrix) -> Matrix:
    """X in a form from which rows can be picked. They cannot be picked across shards."""
    if isinstance(X, jax.Array) and len(X.devices()) > 1:
        return np.asarray(X)
    return X.tocsr() if issparse(X) else X


def class_weights(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """As `labels.class_weights`, but a class's weight or its total may be 0."""
    if isinstance(class_weight, Mapping):
        nonzero = labels.WithSpares({k: 1 if v == 0 else v for k, v in class_weight.items()})
        kept = [class_weight.get(label, 1) != 0 for label in classes.tolist()]
        return labels.class_weights(nonzero, classes, totals) * kept
    weights, present = np.zeros(len(classes)), totals > 0
    weights[present] = labels.class_weights(class_weight, classes[present], totals[present])
    return weights


def _has_zeros(weight: Any, class_weight: Any) -> bool:
    if isinstance(class_weight, Mapping) and 0 in class_weight.values():
        return True
    if isinstance(weight := from_tensor(weight), jax.Array):
        return not compute(jnp.all, weight)
    return bool((np.asarray(weight) == 0).any())


def is_plain(values: Any, rank: int = 2) -> bool:
    numbers = type(values) is np.ndarray and values.dtype.kind in "biuf"
    return numbers and values.ndim == rank and values.size > 0


def refuse_masked(**arrays: Any) -> None:
    """scikit-learn's checks would drop a mask, and use the values under it."""
    for name, values in arrays.items():
        if np.ma.isMaskedArray(values := with_mask(values)) and np.ma.is_masked(values):
            row = np.argwhere(np.atleast_1d(values.mask))[0, 0]
            raise ValueError(f"{name} is masked in row {row}. Drop such rows, or fill them in.")


@contextmanager
def finite_input() -> Iterator[None]:
    """Begin the error for a missing value with scikit-learn's words, which callers look for."""
    try:
        yield
    except NotFiniteError as error:
        found = "NaN" if np.isnan(error.value) else "infinity"
        plain = NotFiniteError(error.row, error.column, error.value)  # without the options of `fit`
        raise ValueError(f"Input X contains {found}. {plain}") from None

"""A frame as the terms of an encoding, which was found from a frame or from a file."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse

from jaxlogreg.inputs import labels
from jaxlogreg.inputs.checks import as_array, per_row, require_same_index
from jaxlogreg.inputs.features import not_finite
from jaxlogreg.inputs.frames import Frame, as_frame, places_of
from jaxlogreg.quoting import quoted
from jaxlogreg.tables.dataset import Unseen
from jaxlogreg.tables.design import Design
from jaxlogreg.tables.encoding import Encoding, name_of
from jaxlogreg.tables.levels import text_of
from jaxlogreg.tables.spelling import USUAL
from jaxlogreg.tables.units import PERCENT
from jaxlogreg.warnings import warn

_PARTS = ("y", "sample_weight", "offset")


class Encoder:
    """What is not a frame, or has a column for each term already, passes through unchanged."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding, self.terms = encoding, tuple(encoding.terms())
        self._design = Design(encoding)

    def matrix(self, X: Any) -> Any:
        """For predictions: every row is kept, and a level that the fit never saw is reported."""
        unseen: dict[str, Unseen] = {}
        X, _ = self._encoded(X, unseen, drop=False)
        for name, levels in unseen.items():
            warn(UserWarning(levels.remark(name)))
        return X

    def rows(self, X: Any, *parts: Any, drop: bool) -> tuple[tuple[Any, ...], np.ndarray | None]:
        """For a fit: X with its y, weights and offsets; and the rows kept, or None for all."""
        require_same_index(X=X, **dict(zip(_PARTS, parts, strict=False)))
        X, kept = self._encoded(X, {}, drop=drop)
        named = zip(_PARTS, parts, strict=len(parts) > len(_PARTS))
        return (X, *(of_kept(name, part, kept) for name, part in named)), kept

    def labels(self, y: Any, classes: np.ndarray) -> Any:
        """y in the model's classes, which a fit to a file knows as text, and may have merged."""
        target, spelling = self.encoding.target, self.encoding.spelling
        if y is None or not target.labels.name or not (given := as_array("y", y)).size:
            return y
        found = labels.find_classes(given.ravel())
        level = target.labels.find([*map(text_of, found.tolist())], spelling)
        if set(found.tolist()) <= set(classes.tolist()) or level.min() < 0:
            return y
        index = labels.encode(given.ravel(), found).astype(np.intp)
        return classes[np.array(target.class_of)[level][index]].reshape(given.shape)

    def _encoded(
        self, X: Any, unseen: dict[str, Unseen], *, drop: bool
    ) -> tuple[Any, np.ndarray | None]:
        if (frame := as_frame(X)) is None:
            return X, None
        encoding, names = self.encoding, [*map(str, frame.names)]
        if len(self.terms) <= len(names) and {*encoding.numbers} < {*self.terms} <= {*names}:
            return X, None
        wanted = [*map(name_of, encoding.columns)]
        if not set(wanted) <= set(names):
            names = encoding.names_by_position(len(names)) or names
        place = dict(zip(wanted, places_of(wanted, names), strict=True))
        numbers = self._numbers(frame, [place[name] for name in encoding.numbers])
        kept = np.ones(len(frame), bool)
        if not np.isfinite(numbers).all():
            absent = self._design.absent(numbers)
            kept = ~absent.any(1)
            for row, k in np.argwhere(np.isinf(numbers) | (absent & (not drop)))[:1]:
                raise not_finite(int(row), encoding.numbers[k], numbers[row, k])
        texts = [frame.texts(place[category.name]) for category in encoding.categories]
        levels = self._design.levels(texts, kept, unseen)
        if kept.all():
            return self._design.matrix(numbers, levels), None
        return self._design.matrix(numbers[kept], levels), kept

    def _numbers(self, frame: Frame, places: list[int]) -> np.ndarray:
        if all(frame.kinds[j] == "number" for j in places):
            numbers = numbers_in(frame, places)
        else:
            numbers = np.hstack([*self._parsed(frame, places)])
        codes = self.encoding.spelling.missing_numbers
        return np.where(np.isin(numbers, codes), np.nan, numbers) if codes else numbers

    def _parsed(self, frame: Frame, places: list[int]) -> Iterator[np.ndarray]:
        """A frame holds as text what a file's fit read as numbers, such as $1,200 or `?`."""
        for j, name in zip(places, self.encoding.numbers, strict=True):
            if frame.kinds[j] == "number":
                yield numbers_in(frame, [j])
                continue
            texts, known, values = frame.texts(j), self.encoding.units.get(name, ""), []
            for k, text in enumerate(texts.spellings):
                value, unit = self.encoding.spelling.amount(text, USUAL)
                if value is None or (
                    unit != known and (unit or (known == PERCENT and abs(value) > 0))
                ):
                    raise ValueError(
                        f"X holds {quoted(text)} in row {texts.first_row(k)}, column {name!r}, "
                        f"where the fit had numbers{f' in {quoted(known)}' * bool(known)}."
                    )
                values.append(value)
            yield np.array(values)[texts.of_row, None]


def numbers_in(frame: Frame, places: list[int]) -> np.ndarray:
    """As floats, with NaN where one is missing."""
    if not places:
        return np.empty((len(frame), 0))
    X = frame.select(places).matrix()
    X = X.toarray() if issparse(X) else X
    return X if X.dtype == np.float32 else np.asarray(X, np.float64)


def of_kept(name: str, values: Any, kept: np.ndarray | None) -> Any:
    """What goes with the rows that were kept; `kept` is None if all were."""
    if values is None or kept is None:
        return values
    array = as_array(name, values)
    return per_row(name, array, (len(kept), *array.shape[1:]))[kept]

"""From the labels in the target column to classes. A stray label never becomes a class."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlogreg.quoting import counted, listed, quoted
from jaxlogreg.tables.kinds import kind_of
from jaxlogreg.tables.levels import TRUTHS, Category, Levels, Vocabulary
from jaxlogreg.tables.spelling import Spelling, is_numeral, plain
from jaxlogreg.tables.units import PERCENT, split_unit

MAX_LABELS = 50_000
_USUAL = 2_000  # more whole numbers than this are likelier to be amounts than classes
_PAIRS = 2_000  # rows are enough to see whether the weight depends on the label alone
_REMEDY = "Mend it, name it with --missing, or add --any-label if it is a class."


@dataclass(frozen=True)
class Target:
    labels: Category
    class_of: tuple[int, ...]  # each label's index in the model's classes


class Counts:
    """Tells successes that were weighted by their trials from the classes of a frequency table.

    In both, every label may be at most its row's weight. But classes are few and numbered in a
    row, and the weights of a frequency table go far beyond them.
    """

    def __init__(self) -> None:
        self._rows, self._heaviest, self._possible = 0, 0.0, True
        self._pairs: set[tuple[float, float]] = set()  # some labels, each with its weight

    def add(self, y: np.ndarray, weight: np.ndarray) -> None:
        self._possible &= bool(((y >= 0) & (y <= weight) & (weight % 1 == 0)).all())
        self._rows, self._heaviest = self._rows + len(y), weight.max(initial=self._heaviest)
        if self._possible and len(self._pairs) < _PAIRS:
            self._pairs.update(zip(y[:_PAIRS].tolist(), weight[:_PAIRS].tolist(), strict=True))

    def fit(self, classes: np.ndarray) -> bool:
        """Whether the labels look like counts."""
        if not (self._rows and self._possible and len(classes) > 2):
            return False
        count, top = len(classes), int(classes.max())
        scattered = 2 * count > self._rows or (count > 5 and top - classes.min() >= count)
        labels, weights = map(set, zip(*self._pairs, strict=True))
        weighs_classes = len(labels) == len(self._pairs) and len(weights) > 1
        reaches_weights = self._heaviest <= (top if count == 3 else 2 * top)
        return bool(scattered or (reaches_weights and not weighs_classes))


def check_so_far(vocabulary: Vocabulary, any_label: bool) -> None:
    """Refuse a continuous target or an identifier before the rest of a large file is read."""
    if vocabulary.distinct()[0] > (
        MAX_LABELS if any_label or not vocabulary.is_numeric else _USUAL
    ):
        _refuse_continuous(vocabulary.levels(), any_label)


def find_target(
    vocabulary: Vocabulary, spelling: Spelling, positive: str | None, any_label: bool
) -> tuple[Target, np.ndarray, np.ndarray]:
    """The target, the model's classes, and the class of each spelling."""
    levels = vocabulary.levels()
    category, labels = levels.category, _labels(levels)
    if None in category.levels:  # rows were kept before the other labels showed what "None" means
        cell, text = vocabulary.first_cell(int(np.argmax(levels.of_spelling == len(labels))))
        raise ValueError(f"{cell}: {quoted(text)} is not a label. Name it with --missing.")
    if len(labels) < 2:
        raise ValueError(
            f"The target {quoted(category.name)} has only one class, {listed(labels)}, in the "
            "rows that can be used; a fit needs two."
        )
    _refuse_continuous(levels, any_label)
    if not any_label:
        _refuse_strays(vocabulary, levels)
    values: list[Any] = list(map(int, labels)) if category.numeric else labels
    class_of = np.arange(len(labels))
    if positive is not None:
        if (chosen := category.index(spelling).get(category.key(positive, spelling))) is None:
            raise ValueError(
                f"--positive is {quoted(positive)}, but the target's labels are {listed(labels)}."
            )
        class_of = (class_of == chosen).astype(int)
        two = len(labels) == 2
        values = (
            [values[1 - chosen], values[chosen]]
            if two
            else [f"not {labels[chosen]}", labels[chosen]]
        )
    # Labels are in order whatever their case. NumPy's own text arrays are searched as if sorted.
    # Its floats would merge whole numbers that are too large for int64.
    fits = all(isinstance(value, int) and abs(value) < 2**63 for value in values)
    classes = np.array(values, np.int64 if fits else object)
    return Target(category, tuple(class_of.tolist())), classes, class_of[levels.of_spelling]


def _labels(levels: Levels) -> list[str]:
    return [label for label in levels.category.levels if label is not None]


def _refuse_continuous(levels: Levels, any_label: bool) -> None:
    labels, name = _labels(levels), quoted(levels.category.name)
    fractions = [label for label in labels if levels.category.numeric and "." in label]
    if not any_label and all(split_unit(plain(label))[1] == PERCENT for label in labels):
        fractions = labels
    if fractions:
        raise ValueError(
            f"The target {name} looks continuous, with values such as {listed(fractions[:3])}. "
            "A class is a whole number or a word, and fractions are not classes."
        )
    if len(labels) > MAX_LABELS:
        raise ValueError(
            f"The target {name} has over {MAX_LABELS:,} labels, which is the limit. Is it an "
            "identifier, or continuous?"
        )
    scattered = np.sum(levels.counts == 1) > 5 or 2 * len(labels) > levels.counts.sum()
    many = levels.category.numeric and len(labels) > _USUAL
    if not any_label and (many or (len(labels) > 10 and scattered)):
        raise ValueError(
            f"The target {name} looks continuous, or like an identifier: {len(labels):,} values in "
            f"{counted(int(levels.counts.sum()), 'row')}. If they are classes, add --any-label."
        )


def _refuse_strays(vocabulary: Vocabulary, levels: Levels) -> None:
    labels, counts, rows = _labels(levels), levels.counts, int(levels.counts.sum())

    def stray(k: int, cause: str) -> ValueError:
        cell, text = vocabulary.first_cell(int(np.argmax(levels.of_spelling == k)))
        return ValueError(f"{cell}: the label {quoted(text.strip())} {cause}. {_REMEDY}")

    commonest = np.argsort(-counts, kind="stable").tolist()
    seen: dict[str, int] = {}
    truth = all(any(label.casefold() in words for words in TRUTHS) for label in labels)
    for k in commonest if not levels.category.numeric else ():
        bare = plain(labels[k]).strip(".,;:!'\"").replace(" ", "")
        if truth and len(labels) > 2:
            bare = str(bare.casefold() in TRUTHS[0])
        if (twin := seen.setdefault(bare, k)) != k:
            raise stray(k, f"looks like another spelling of {quoted(labels[twin])}")
    if len(labels) == 2:
        return
    words = [k for k in commonest if not is_numeral(labels[k])]
    if 0 < len(words) < len(labels) and kind_of(vocabulary.present()) == "number":
        raise stray(words[0], "is text among numbers")
    # A class is stray if it is alone, or if it has a few rows and every other has far more.
    rare = [k for k in commonest[2:] if counts[k] <= max(1, min(5, rows // 200))]
    if rare and rows >= 10:
        least = counts[commonest[-len(rare) - 1]]
        if counts[rare[-1]] == 1 or least >= 10 * counts[rare[0]]:
            usual = listed([labels[k] for k in commonest[: -len(rare)]], 4)
            raise stray(rare[-1], f"stands in {counted(counts[rare[-1]], 'row')}, beside {usual}")

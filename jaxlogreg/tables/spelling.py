"""What the text of one cell means: a missing value, a number, or a level.

Saved encodings match levels by `Spelling`'s keys and by `code`, so what those treat as the same
must never change within a version of the encoding.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from math import nan

from jaxlogreg.tables.units import PERCENT, split_unit

MISSING = ("", "NA", "N/A", "#N/A", "<NA>", "NaN", "null", "?", ".", "(missing)")
# In a column of numbers, whatever the spellings of missing are.
_AS_NUMBERS = {".": nan, "none": nan, "false": 0.0, "true": 1.0}

# A file's decimal mark is "." or ",", or one of these when its first rows do not show it.
USUAL, DOUBTFUL = "", "?"  # 1.234 is a fraction; it could as well be a thousand and more

_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,3})?|[+-]?inf(inity)?", re.A | re.I)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d*)?", re.A)
_OTHER_MARK = {".": ",", ",": "."}
_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2212", "''\"\"---", "\0\ufeff")


def tidy(text: str) -> str:
    """As it is shown: accents composed, and no spaces but single ones between words."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def plain(text: str) -> str:
    """Without what a word processor or another keyboard adds: curly quotes, wide letters."""
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFKC", text).translate(_PUNCTUATION)
    return " ".join(text.split())


@dataclass(frozen=True)
class Spelling:
    missing: tuple[str, ...] = MISSING
    keep_case: bool = False

    def key(self, text: str) -> str | None:
        """The same for two spellings of one level, and None for a missing value."""
        text = plain(text)
        if (folded := text.casefold()) in self._missing:
            return None
        return text if self.keep_case else folded

    def loose_key(self, text: str) -> str | None:
        """The same, and blind to a full stop at the end. A label with one is an error instead."""
        return (key := self.key(text)) and (key.rstrip(".") or key)

    def keeping(self, texts: Iterable[str]) -> "Spelling":
        """One under which these, which Python holds apart, are not missing or merged by case."""
        exact = set(map(plain, texts)) - {"", "(missing)"}
        folded = set(map(str.casefold, exact))
        missing = tuple(text for text in self.missing if text.casefold() not in folded)
        return Spelling(missing, self.keep_case or len(folded) < len(exact))

    def number(self, text: str, mark: str) -> float | None:
        """NaN for a missing value, and None for text that is not certainly one number."""
        text = plain(text).casefold()
        if text in self._missing:
            return nan
        digits = _with_point(text, mark)
        return _AS_NUMBERS.get(text) if digits is None else float(digits)

    def amount(self, text: str, mark: str) -> tuple[float | None, str]:
        """`number` for text that may have a unit, and the unit. 8.9% is 0.089."""
        if (value := self.number(text, mark)) is not None:
            return value, ""
        numeral, unit = split_unit(text := plain(text))
        if not unit:
            return None, ""
        if unit != PERCENT and mark not in _OTHER_MARK:
            mark = _mark_of_money(text, unit, mark)
        digits = _with_point(numeral, mark)
        return None if digits is None else float(digits + "e-2" * (unit == PERCENT)), unit

    @cached_property
    def missing_numbers(self) -> list[float]:
        """Codes such as -999 that stand for a missing value, however a file writes them."""
        return [float(text) for text in self._missing if _with_point(text, ".") == text]

    @cached_property
    def _missing(self) -> frozenset[str]:
        return frozenset(plain(text).casefold() for text in self.missing)


def code(text: str, mark: str) -> str | None:
    """A number's one spelling as a level, with every digit kept: 7, 07 and 7.0 are all "7"."""
    digits = _with_point(plain(text), mark)
    if digits is None or not (value := Decimal(digits)).is_finite():
        return None
    digits = f"{value:f}" if value else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def is_numeral(text: str) -> bool:
    """Whether the text is a number under either decimal mark."""
    text = plain(text)
    return bool(_PLAIN.fullmatch(text) or _GROUPED.fullmatch(text))


def is_amount(text: str) -> bool:
    """Whether the text is a number, with or without a unit."""
    return is_numeral(split_unit(plain(text))[0])


def is_none(text: str) -> bool:
    """Python's missing value, which among words is a level, as beside "mild" and "severe"."""
    return text.strip().casefold() == "none"


def decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """The mark that most of the numbers which can be read one way only agree on.

    Money and percentages have a say only if the plain numbers have none.
    """
    texts = {plain(cell) for cell in cells if "." in cell or "," in cell}
    votes, doubtful = _votes(texts)
    # Semicolons are what a spreadsheet writes where the comma is the decimal mark.
    if not votes and not (doubtful and delimiter == ";"):
        votes, doubtful = _votes({split_unit(text)[0] for text in texts})
    if len(votes) == 2 and delimiter != ",":
        return DOUBTFUL
    if votes:
        return "," if votes[","] > votes["."] else "."
    return DOUBTFUL if doubtful and delimiter == ";" else USUAL


def _votes(texts: Iterable[str]) -> tuple[Counter[str], bool]:
    """How many numbers suit only one mark, for each mark; and whether any suits both."""
    possible = [[mark for mark in ".," if _with_point(text, mark) is not None] for text in texts]
    votes = Counter(marks[0] for marks in possible if len(marks) == 1)
    return votes, any(len(marks) == 2 for marks in possible)


def _mark_of_money(text: str, unit: str, mark: str) -> str:
    """For a file that does not show its mark. Money seldom has three decimals."""
    is_english = (unit[-1] in "$£¥₹" and unit != "R$") or unit in ("USD", "GBP")
    if re.search(r"(?<![\d.])[1-9]\d{0,2},\d{3}\b", text) and (
        is_english or not text.endswith(unit)
    ):
        return "."  # $1,234 or €1,234
    return mark if is_english else DOUBTFUL  # $1.234 is a fraction, and 1.234 € may not be


def _with_point(text: str, mark: str) -> str | None:
    """The number as Python writes it, if there is just one that `mark` allows."""
    if mark not in _OTHER_MARK:
        point, comma = _with_point(text, "."), _with_point(text, ",")
        if point and comma and point != comma:
            return point if mark == USUAL and "," not in text else None
        return point or comma
    if _OTHER_MARK[mark] not in text and _PLAIN.fullmatch(text):
        return text.replace(",", ".")
    if (grouped := _GROUPED.fullmatch(text)) and grouped[1] != mark and grouped[2] in (mark, None):
        return text.replace(grouped[1], "").replace(",", ".")
    return None

"""What a column of text holds, judged from its values and how often each occurs."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Literal

from jaxlogreg.tables.spelling import is_amount, is_none, plain

Kind = Literal["number", "date", "category"]

_JUDGED = 5_000  # distinct values
_DISTINCT = 0.7  # the share of distinct values from which text identifies rows
MANY = 12  # more amounts than this in one unit are a measurement, not a scale of grades

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|(19|20)\d\d[-/](0\d|1[012])"
    rf"|(\d\d?(st|nd|rd|th|\.)?[- /]?)?{_MONTH}[- /]?(\d\d?(st|nd|rd|th)?,? )?(\d\d){{1,2}}"
)
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m|z|utc|gmt)? ?([+-]\d\d:?(\d\d)?)?"
_DATE = re.compile(rf"([a-z]{{3,9}}, )?({_DAY})(,?[ t]{_TIME})?|{_TIME}", re.I)
_AMOUNT = re.compile(r"[-+(<>~' ]*(\W?|[A-Z]{3} )[-+ ]*\d[\d.,' ]*(\D{0,12})")


def kind_of(counts: Mapping[str, int]) -> Kind:
    """`counts` are of the values that are not missing.

    "number" is also the verdict on numbers that are mixed with words or carry a unit such as kg.
    Reading the column then fails at the first such cell, which the user can mend or declare.
    """
    counts = dict(islice(counts.items(), 0, None, len(counts) // _JUDGED + 1))
    total = sum(counts.values())
    words = {text: count for text, count in counts.items() if not is_amount(text)}
    numbers = 1 - sum(words.values()) / total
    if numbers >= 0.9 or (numbers > 0 and all(map(is_none, words))):
        return "number"
    if 2 * sum(count for text, count in words.items() if _DATE.fullmatch(plain(text))) > total:
        return "date"
    amounts = filter(None, (_AMOUNT.fullmatch(plain(text)) for text in words))
    units = Counter((amount[1], amount[2].rstrip("s)")) for amount in amounts)
    for (prefix, suffix), count in units.most_common(1):
        is_money = prefix in set("$€£¥") or suffix in set("$€£¥%")
        if 2 * count > len(words) and (count > MANY or is_money or not prefix + suffix):
            return "number"
    whole = all(text.strip().isdigit() for text in counts.keys() - words.keys())
    if len(words) > MANY and whole and identifies_rows(len(counts), total):
        return "category"  # codes, such as ticket numbers, of which some have no letter
    return "number" if numbers >= 0.5 or len(counts) > 2 * len(words) else "category"


def identifies_rows(distinct: int, present: int) -> bool:
    return distinct >= _DISTINCT * present and distinct >= (5 if distinct == present else 10)

"""Money and percentages: numbers that a spreadsheet saves with a sign of their unit."""

import re
from unicodedata import category

PERCENT = "%"
# Any three capitals would also match product codes, so only the commoner currencies are known.
_CODES = (
    "AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|HUF|INR|JPY|KRW|MXN|NOK|NZD|PLN|RUB|SEK|SGD|TRY|USD|"
    "ZAR"
)
_UNIT = rf"[A-Z]{{0,3}}\$|{_CODES}|kr\.?|zł|Kč|Ft|Rs\.?|[^\w\s.,'()+-]"
_AMOUNT = re.compile(
    rf"(?P<left>[-+(]?) ?(?:(?P<before>{_UNIT}) ?)?(?P<sign>[-+(]?) ?"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?|-)(?P<right>\)?)(?: ?(?P<after>{_UNIT}))?(?P<end>\)?)"
)


def split_unit(text: str) -> tuple[str, str]:
    """The number and its unit, for text that `plain` has cleaned; or else the text and "".

    Accountants put a negative amount in brackets, and a dash for zero.
    """
    found = _AMOUNT.fullmatch(text)
    if not found or bool(found["before"]) == bool(found["after"]):
        return text, ""
    unit, signs = (
        found["before"] or found["after"],
        found.expand(r"\g<left>\g<sign>\g<right>\g<end>"),
    )
    is_unit = len(unit) > 1 or unit == PERCENT or category(unit) == "Sc"
    if not is_unit or signs not in ("", "+", "-", "()"):
        return text, ""
    digits = "0" if found["digits"] == "-" else found["digits"]
    return "-" * (signs in ("-", "()")) + digits, unit

"""What was read, and what was left out or merged, in words and as JSON."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import isfinite
from typing import Any

from jaxlogreg.quoting import counted, listed, quoted
from jaxlogreg.tables.dataset import Account, tally


def remarks(account: Account, fate: str) -> Iterator[str]:
    """`fate` is what became of the rows that lack a value."""
    if account.files_skipped:
        yield f"Skipped {listed(list(map(str, account.files_skipped)), 4)}: not Parquet."
    if account.rows_above:
        yield f"Skipped {counted(account.rows_above, 'row')} above the table."
    if lost := account.rows_read - account.rows:
        cause = f"Missing: {tally(account.missing)}." if account.missing else "Their weight is 0."
        yield f"{fate} {counted(lost, 'row')}. {cause}"
    by_reason = defaultdict(list)
    for name, reason in account.left_out.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        yield f"Left out {listed(names, 50)}: {reason}."
    for name, pairs in account.respelled.items():
        merged = ", ".join(f"{quoted(text)} as {quoted(level)}" for text, level in pairs[:3])
        yield f"In {quoted(name)}, read {merged}{', and more' * (len(pairs) > 3)}."
    for name, unseen in account.unseen.items():
        yield unseen.remark(name)


def as_dict(account: Account) -> dict[str, Any]:
    return {
        "rows": account.rows,
        "rows_read": account.rows_read,
        "missing": dict(account.missing),
        "left_out": account.left_out,
        "unseen": {name: unseen.rows for name, unseen in account.unseen.items()},
    }


def print_json(report: Mapping[str, Any]) -> None:
    """A figure that is not valid is null: JSON has no NaN."""
    print(json.dumps(_finite(report), indent=2, allow_nan=False))


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not isfinite(value) else value

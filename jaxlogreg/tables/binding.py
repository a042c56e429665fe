"""Where a new file has the columns of a fitted model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxlogreg.quoting import counted
from jaxlogreg.tables.encoding import Encoding, name_of
from jaxlogreg.tables.names import Names
from jaxlogreg.tables.source import Table, quoted_path


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What the user asked for, and what the model needs. Columns are as they were typed."""

    labelled: bool = False  # whether the target is read
    guessed: bool = False  # whether the model, being from Python, does not know its file's layout
    target: str | None = None
    weight: str | None = None
    offset: str | None = None
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()


class Binding(NamedTuple):
    table: Table
    numbers: list[int]
    categories: list[int]
    target: int | None
    extras: dict[str, int]
    kept: list[int]


def label_texts(classes: Iterable[Any]) -> list[str]:
    return [label.decode() if isinstance(label, bytes) else str(label) for label in classes]


def plain_encoding(
    names: Sequence[Any] | None, terms: int, classes: Sequence[Any], first_index: int | None
) -> Encoding:
    """For a model fitted in Python, whose columns are numbers. `first_index` is a LIBSVM file's."""
    if first_index is not None:
        encoding = Encoding(indices=((first_index, first_index + terms - 1),))
    elif names is None or list(names) == list(range(terms)):
        encoding = Encoding(columns=tuple(f"column{j + 1}" for j in range(terms)), width=terms)
    else:
        encoding = Encoding(columns=tuple(map(str, names)))
    return encoding.with_classes(classes)


def bind(table: Table, encoding: Encoding, choices: Choices) -> Binding:
    own = Names(table)
    given = {"target": choices.target, "weight": choices.weight, "offset": choices.offset}
    roles = {role: own.choose_one(name, f"--{role}") for role, name in given.items() if name}
    kept, aside = own.choose(choices.keep), {*roles.values(), *own.choose(choices.ignore)}
    wanted = list(map(name_of, encoding.columns))
    if encoding.width is None:
        names = own
    elif choices.guessed:
        names = _by_order(table, wanted, aside | table.aside.keys(), kept)
    else:
        names = _by_position(table, encoding)
    columns = names.require(wanted)

    if encoding.offset and "offset" not in roles:
        roles["offset"] = names.require([encoding.offset])[0]
    if choices.labelled and encoding.weight and (j := names.find(encoding.weight)) is not None:
        roles.setdefault("weight", j)
    target = roles.pop("target", None)
    if choices.labelled and target is None:
        spare = set(range(len(table.names))) - {*columns} - aside - table.aside.keys()
        if choices.guessed and len(spare) != 1:
            raise ValueError("The model does not name its target: give the column with --target.")
        target = spare.pop() if choices.guessed else names.require([encoding.target.labels.name])[0]
    if choices.labelled and encoding.trials and target is not None:
        roles |= {"successes": target, "trials": names.require([encoding.trials])[0]}
        target = None
    pairs = list(zip(columns, encoding.columns, strict=True))
    numbers = [j for j, column in pairs if isinstance(column, str)]
    categories = [j for j, column in pairs if not isinstance(column, str)]
    return Binding(table, numbers, categories, target if choices.labelled else None, roles, kept)


def _by_position(table: Table, encoding: Encoding) -> Names:
    """The file is laid out as the fit's was, with or without the target."""
    if (names := encoding.names_by_position(len(table.names))) is None:
        width = encoding.width or 0
        raise ValueError(
            f"{quoted_path(table.path)} has {counted(len(table.names), 'column')}. The model's "
            f"go by position, so it needs {width}, or {width - 1} without the target."
        )
    return Names(table, names)


def _by_order(table: Table, wanted: list[str], aside: set[int], kept: list[int]) -> Names:
    """The columns that are not set aside are the model's, in order."""
    rest = [j for j in range(len(table.names)) if j not in aside]
    if len(rest) > len(wanted):
        rest = [j for j in rest if j not in kept]
    if len(rest) != len(wanted):
        raise ValueError(
            f"{quoted_path(table.path)} has {counted(len(rest), 'column')}, and the model has "
            f"{len(wanted)}, with no names. Set any others aside with --target or --ignore."
        )
    names = dict(zip(rest, wanted, strict=True))
    return Names(table, [names.get(j, "") for j in range(len(table.names))])

"""Which of a table's columns are the target, the features, the weights and the offsets."""

from typing import NamedTuple

from jaxlogreg.quoting import listed, quoted
from jaxlogreg.tables.dataset import Request
from jaxlogreg.tables.names import Names
from jaxlogreg.tables.source import Table, quoted_path


class Roles(NamedTuple):
    """Positions in the first file."""

    target: int
    features: list[int]
    categorical: set[int]
    base: dict[int, str]
    extras: dict[str, int]  # "weight", "offset", "trials" and "cluster", where they are given
    left_out: dict[int, str]


def roles_in(table: Table, request: Request) -> Roles:
    names = Names(table)
    if request.target is None:
        have = f"The columns are {listed(table.names)}" if table.has_header else "Give its position"
        raise ValueError(f"Which column holds the labels? Name it with --target. {have}.")
    target = names.choose_one(request.target, "--target")
    given = {role: getattr(request, role) for role in ("weight", "offset", "trials", "cluster")}
    extras = {role: names.choose_one(name, f"--{role}") for role, name in given.items() if name}
    chosen, categorical = names.choose(request.features), names.choose(request.categorical)
    if target in (*chosen, *extras.values()):
        raise ValueError(f"The target {quoted(table.names[target])} cannot be an input as well.")
    others = {target, *names.choose(request.ignore)}
    if chosen:
        features = [j for j in dict.fromkeys(chosen + categorical) if j not in others]
        left_out = {}
    else:
        others |= {*extras.values()} - {*categorical}
        features = [j for j in range(len(table.names)) if j not in others]
        left_out = {
            j: table.aside[j] for j in features if j in table.aside and j not in categorical
        }
    left_out |= {j: "not text or numbers" for j in features if j in table.opaque}
    features = [j for j in features if j not in left_out]
    if table.has_header:  # a saved model could not tell two columns of one name apart
        names.require([table.names[j] for j in (target, *features, *extras.values())])
    base = dict(_base(names, choice) for choice in request.base)
    for j in base.keys() - {*features}:
        raise ValueError(
            f"--base is for categories among the features, and {quoted(table.names[j])} is not one."
        )
    return Roles(target, features, {*categorical, *base}, base, extras, left_out)


def positions_in(table: Table, first: Table, wanted: list[int]) -> dict[int, int]:
    """Where a further file has the `wanted` columns of the first."""
    if table.has_header and first.has_header:
        found = Names(table).require([first.names[j] for j in wanted])
        return dict(zip(wanted, found, strict=True))
    if len(table.names) != len(first.names):
        raise ValueError(
            f"{quoted_path(table.path)} has {len(table.names)} columns and "
            f"{quoted_path(first.path)} has {len(first.names)}. Without headers they must agree."
        )
    return {j: j for j in wanted}


def _base(names: Names, choice: str) -> tuple[int, str]:
    name, equals, level = choice.partition("=")
    if not equals:
        raise ValueError(f"--base takes COLUMN=LEVEL, not {quoted(choice)}.")
    return names.choose_one(name, "--base"), level

"""How many times an optimised XLA program reads X, and writes a copy of it, from its HLO text."""

import json
import re
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

_LAUNCHED = ("fusion", "custom-call", "copy", "transpose", "slice", "dynamic-slice", "convert")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)")


class _Instruction(NamedTuple):
    shapes: list[tuple[int, ...]]
    operation: str
    operands: list[str]
    attributes: str

    def called(self, role: str) -> str:
        return re.findall(rf"{role}=%([\w.-]+)", self.attributes)[0]


type _Program = dict[str, dict[str, _Instruction]]


def traffic(hlo: str, shape: tuple[int, int]) -> tuple[float, float]:
    """The entries of X and of its copies that are read, and written, as multiples of X.

    Each kernel that is launched counts the part of X that it takes, once for each turn of its loop.
    An array counts as a copy if it has X's columns, perhaps padded, and an eighth or more of the
    rows that the same kernel takes from X. What a cache may save is not counted.
    """
    program, (n, width) = _parsed(hlo), shape
    entry = re.findall(r"^ENTRY %(\S+)", hlo, re.MULTILINE)[0]
    copies: dict[str, int] = {}
    reads = writes = 0
    for computation, name, turns in _launches(program, entry, 1):
        launch, taken = computation[name], 0
        for place, operand in enumerate(launch.operands):
            source = _source(computation, operand)
            if source in copies or any(prod(s) == n * width for s in computation[operand].shapes):
                taken += _entries_taken(program, computation, launch, place)
        reads += turns * taken
        if taken and (made := sum(prod(s) for s in launch.shapes if _is_copy(s, width, taken))):
            copies[name] = made
            writes += turns * made
    return round(reads / (n * width), 2), round(writes / (n * width), 2)


def _is_copy(shape: tuple[int, ...], width: int, taken: int) -> bool:
    return any(width <= side < width + 8 for side in shape) and 8 * prod(shape) >= taken


def _source(computation: dict[str, _Instruction], name: str) -> str:
    """The launch whose result this is a view of."""
    while computation[name].operation in ("bitcast", "get-tuple-element"):
        name = computation[name].operands[0]
    return name


def _entries_taken(
    program: _Program, computation: dict[str, _Instruction], launch: _Instruction, place: int
) -> int:
    """All of the operand, unless a fusion only slices it."""
    if launch.operation != "fusion":
        return prod(computation[launch.operands[place]].shapes[0])
    fused = program[launch.called("calls")]

    def needed(name: str) -> int:
        users = [user for user, each in fused.items() if name in each.operands]
        whole = prod(fused[name].shapes[0])
        if not users:
            return whole
        traced = ("convert", "bitcast", "subtract", "slice", "dynamic-slice")
        return min(whole, sum(needed(u) if fused[u].operation in traced else whole for u in users))

    parameter = "parameter", [str(place)]
    return needed(next(name for name, each in fused.items() if each[1:3] == parameter))


def _launches(
    program: _Program, name: str, turns: int
) -> Iterator[tuple[dict[str, _Instruction], str, int]]:
    for own, each in program[name].items():
        if each.operation == "while":
            config = json.loads(each.attributes.partition("backend_config=")[2])
            trips = int(config["known_trip_count"]["n"])
            yield from _launches(program, each.called("body"), turns * trips)
        elif each.operation == "call":
            yield from _launches(program, each.called("to_apply"), turns)
        elif each.operation in _LAUNCHED:
            yield program[name], own, turns


def _parsed(hlo: str) -> _Program:
    program: _Program = {}
    for line in hlo.splitlines():
        if header := re.match(r"(?:ENTRY )?%(\S+) \(.*\{$", line):
            computation = program[header[1]] = {}
        elif found := _INSTRUCTION.match(line):
            name, types, operation, operands, attributes = found.groups()
            sides = re.findall(r"\[([\d,]*)\]", types)
            shapes = [tuple(int(side) for side in each.split(",") if side) for each in sides]
            names = [operands] if operation == "parameter" else re.findall(r"%([\w.-]+)", operands)
            computation[name] = _Instruction(shapes, operation, names, attributes)
    return program

"""Columns of numbers. A cell that is neither a number nor missing is an error."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxlogreg.quoting import quoted
from jaxlogreg.tables.source import Chunk
from jaxlogreg.tables.spelling import is_numeral


def read_numbers(chunk: Chunk, columns: Sequence[int]) -> np.ndarray:
    """Shape (rows, columns): finite, or NaN where a value is missing."""
    if not columns:
        return np.empty((chunk.size, 0))
    numbers = chunk.quick_numbers(columns)
    if numbers is None:
        numbers = np.stack([_one_column(chunk, j) for j in columns]).T
    if codes := chunk.table.spelling.missing_numbers:
        numbers = np.where(np.isin(numbers, np.array(codes, numbers.dtype)), np.nan, numbers)
    if (infinite := np.isinf(numbers)).any():
        row, k = np.argwhere(infinite)[0]
        texts = chunk.texts(columns[k])
        raise ValueError(
            f"{chunk.cell(row, columns[k])}: {quoted(texts.spellings[texts.of_row[row]])} is not a "
            "finite number. Mend it, or name it with --missing."
        )
    return numbers


def read_extras(chunk: Chunk, columns: Mapping[str, int]) -> dict[str, np.ndarray]:
    """The columns of the "weight" and the "offset", where there are such."""
    extras = {role: read_numbers(chunk, [j])[:, 0] for role, j in columns.items()}
    if "weight" in extras and (negative := extras["weight"] < 0).any():
        row = int(np.argmax(negative))
        raise ValueError(
            f"{chunk.cell(row, columns['weight'])}: the weight {extras['weight'][row]:g} is "
            "negative."
        )
    return extras


def not_a_number(cell: str, text: str, mark: str) -> ValueError:
    if not is_numeral(text):
        return ValueError(
            f"{cell}: {quoted(text)} is not a plain number, in a column of numbers. Mend it, name "
            "it with --missing, or give the column to --categorical or --ignore."
        )
    cause = (
        f"does not suit the file's decimal mark, {mark!r}"
        if mark in (".", ",")
        else "could be a fraction or thousands"
    )
    return ValueError(f"{cell}: {quoted(text)} {cause}. Give --decimal . or --decimal ,")


def _one_column(chunk: Chunk, column: int) -> np.ndarray:
    if (numbers := chunk.quick_numbers([column])) is not None:
        return numbers[:, 0]
    table, texts = chunk.table, chunk.texts(column)
    values = [table.spelling.number(text, table.mark) for text in texts.spellings]
    if None in values:
        stray = values.index(None)
        cell = chunk.cell(texts.first_row(stray), column)
        raise not_a_number(cell, texts.spellings[stray], table.mark)
    return np.array(values, float)[texts.of_row]

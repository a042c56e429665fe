"""A small table of every kind of column, with its design matrix worked out by hand."""

import csv
import io

import numpy as np

HEADER = ["age", "dose", "town", "name", "seen", "sick"]
TERMS = ["age", "dose", "town=Köln", "town=Oslo, Norway"]


def people(n=120, seed=0):
    """Rows of text, X and y."""
    rng = np.random.default_rng(seed)
    age, dose, town = rng.integers(18, 80, n), rng.normal(size=n).round(2), rng.integers(3, size=n)
    X = np.column_stack([age, dose, town == 1, town == 2]).astype(float)
    y = (rng.logistic(size=n) < X @ [0.03, 1, -0.5, 0.5] - 1.5).astype(int)
    rows = [
        [
            str(age[i]),
            str(dose[i]),
            ["Bath", "Köln", "Oslo, Norway"][town[i]],
            f"Person {chr(65 + i % 26)}{chr(65 + i // 26 % 26)}{i}",
            f"2020-{1 + i % 12:02}-{1 + i % 5:02}",
            ["no", "yes"][y[i]],
        ]
        for i in range(n)
    ]
    return rows, X, y


def as_text(rows, header=HEADER, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n"} | dialect)
    writer.writerows([header, *rows] if header else rows)
    return text.getvalue()


def changed(rows, column, change, only=None):
    """A copy with `change` applied to a column's cells, or put in their place."""
    j, copy = HEADER.index(column), [list(row) for row in rows]
    for i in range(len(rows)) if only is None else only:
        copy[i][j] = change(copy[i][j]) if callable(change) else change
    return copy

"""Logs such as a team keeps, as columns, and saving them."""

import csv
import random

ROWS = 600


def drawn(make, rows=ROWS, seed=0):
    """A column of `make(draw, row)`."""
    draw = random.Random(seed)
    return [make(draw, row) for row in range(rows)]


def shop(rows=ROWS, seed=0):
    """A sound log: a label, a number and a token that have nothing to do with each other."""
    draw = random.Random(f"shop {seed}")
    return {
        "click": [int(draw.random() < 0.3) for _ in range(rows)],
        "price": [draw.randrange(500) for _ in range(rows)],
        "item": [f"i{draw.randrange(9)}" for _ in range(rows)],
    }


def save(path, columns, header=True, **style):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n", **style)
        writer.writerows([list(columns)] * header + list(zip(*columns.values(), strict=True)))
    return path

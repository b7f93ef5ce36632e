"""Side tables, a key's past, `frequency` and `target` in plain Python. None of it shares code with the product.

An event is a dict of Python values, with None for missing, and whole seconds under `ts`.
"""

import math
import random
from collections import Counter

import xxhash

START = 1_772_000_000


def make_events(count, seed, seconds=40, users=5):
    """Many share their time, and they are in no order."""
    draw = random.Random(seed)

    def sometimes(value):
        return None if draw.random() < 0.1 else value

    return [
        {
            "row": row,
            "ts": START + draw.randrange(seconds),
            "user": sometimes(f"u{min(draw.randrange(users), draw.randrange(users))}"),
            "item": sometimes(draw.choice(["a", "b", "c", "a long item's name", "é"])),
            "price": sometimes(draw.choice([0.1, 0.2, 3.0, -7.5, 1e17, draw.uniform(0, 9)])),
            "kind": draw.choice(["view", "view", "ad"]),
            "click": draw.randrange(2),
        }
        for row in range(count)
    ]


def past_of(event, events, column, by, where=None, within=None, delay=0):
    """The list, oldest first. Spans are in seconds."""
    keys = [by] if isinstance(by, str) else by
    earlier = [
        other
        for other in events
        if all(event[key] is not None and other[key] == event[key] for key in keys)
        and all(other[name] == value for name, value in (where or {}).items())
        and event["ts"] - (within or math.inf) <= other["ts"] < event["ts"] - delay
    ]
    return [other[column] for other in sorted(earlier, key=lambda other: other["ts"])]


def reduced(items, step, argument=None, column_mean=None):
    """What one step makes of a list."""
    present = [item for item in items if item is not None]
    if step == "mean":
        prior = argument["prior"] if argument else 0
        total = math.fsum(present) + (prior * column_mean if prior else 0)
        return total / (len(present) + prior) if present or prior else None
    return {
        "compact": lambda: present,
        "first": lambda: items[:argument],
        "last": lambda: items[-argument:],
        "latest": lambda: items[-1] if items else None,
        "count": lambda: len(present),
        "sum": lambda: math.fsum(present),
        "min": lambda: min(present, default=None),
        "max": lambda: max(present, default=None),
    }[step]()


def fold_of(ordinal, seed, folds):
    return (xxhash.xxh64_intdigest(ordinal.to_bytes(8, "little"), seed) >> 16) % folds


def target_of(token, others, column, label, prior):
    """`others` are the rows that it may use."""
    overall = math.fsum(other[label] for other in others) / max(len(others), 1)
    own = [other[label] for other in others if token is not None and other[column] == token]
    return (math.fsum(own) + prior * overall) / (len(own) + prior)


def frequency_of(token, others, column):
    return token and Counter(other[column] for other in others)[token]

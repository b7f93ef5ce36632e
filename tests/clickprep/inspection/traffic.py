"""Days of one kind of traffic, with a long tail of users and items."""

import numpy as np
import pyarrow as pa

FEATURES = {
    "price": [{"log": 1}, "standardize"],
    "tip": [{"log": 1}],
    "band": [{"from": "price"}, {"quantiles": 10}],
    "user": ["vocab"],
    "item": [{"vocab": "items"}],
    "seen": [{"split": "|"}, {"vocab": "items"}],
    "site": [{"hash": 1000}],
    "weekday": [{"from": "ts"}, {"time": "weekday"}, "vocab"],
    "item_count": [{"from": "item"}, "frequency", {"log": 1}],
    "recent": [{"from": "click"}, {"past": {"by": "item", "within": "1h"}}, "count", {"log": 1}],
    "ever": [{"from": "click"}, {"past": {"by": "item"}}, "count", {"log": 1}],
}


def day(number, rows=4000, **changes):
    """`changes` are functions of a column, or of the clicks for a new one."""
    random = np.random.default_rng(number)

    def tokens(prefix, size, count=rows):
        return np.char.add(prefix, (size ** random.random(count)).astype(int).astype(str))

    price = random.lognormal(3, 1, rows).round(2)
    columns = {
        "ts": 1_800_057_600 + 86_400 * number + np.sort(random.integers(0, 86_400, rows)),
        "click": (random.random(rows) < np.where(price < 20, 0.3, 0.1)).astype(int),
        "price": price,
        "tip": np.where(random.random(rows) < 0.03, random.lognormal(0, 0.5, rows), 0),
        "user": tokens("u", 10**6),
        "item": tokens("i", 3000),
        "seen": np.array(
            ["|".join(own[: random.integers(4)]) for own in tokens("i", 3000, 3 * rows).reshape(-1, 3)]
        ),
        "site": tokens("s", 30),
    }
    columns |= {name: change(columns.get(name, columns["click"])) for name, change in changes.items()}
    return pa.table({name: pa.array(own, from_pandas=True) for name, own in columns.items()})

"""A shop's log of impressions, with its tables of users and of items.

Much of a click's chance is hidden: each day, every user has a mood and every item a trend, and every user has a
favourite category. No column holds those, so only what a user or an item did before shows them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clickprep.synthetic.publication import Lines, RawFile, RowSize
from clickprep.synthetic.rows import draw_ids, empty_histogram, even_shares, histogram_of

Keys = NDArray[np.int64]
LINE_SIZE = RowSize(56)  # a line's bytes, with its share of the tables

_ROWS_PER_USER, _ROWS_PER_ITEM, _ROWS_PER_VISIT = 10, 100, 4
_FEWEST_KEYS = 20
_USER_ALPHA, _ITEM_ALPHA = 0.3, 0.9
_BRANDS, _CATEGORIES = 200, 8
_COUNTRIES = ("BR", "DE", "FR", "IN", "JP", "NO", "US")
_DEVICES = ("phone", "desktop", "tablet")
_FIRST_DAY = np.datetime64("2026-03-01", "s")
_DAY, _VISIT = 86_400, 120  # seconds
_ROWS_PER_BLOCK = 1 << 17
_TRAITS = 65_521  # keys that differ by this prime share their traits, so that memory stays bounded
_BIAS = -1.9  # about one row in four is a click
_MOOD, _TREND, _TASTE, _AGE, _COUNTRY, _BRAND, _CATEGORY, _PRICE, _APPEAL, _ROWS = range(10)  # random streams


def raw_files(rows_by_day: Sequence[int], seed: int) -> list[RawFile]:
    """List the day files, and then the tables."""
    users, items = (max(sum(rows_by_day) // each, _FEWEST_KEYS) for each in (_ROWS_PER_USER, _ROWS_PER_ITEM))
    shop = _Shop(users, items, seed)
    days = enumerate(rows_by_day)
    return [
        *(RawFile(f"day_{day}.csv", rows, partial(shop.day, day, rows)) for day, rows in days),
        RawFile("users.csv", users, partial(_table, shop.user_columns, users)),
        RawFile("items.csv", items, partial(_table, shop.item_columns, items)),
    ]


@dataclass(frozen=True)
class _Shop:
    users: int
    items: int
    seed: int

    def user_columns(self, users: Keys) -> dict[str, Any]:
        return {
            "user_id": _named("u", users),
            "age": 18 + self._choice(_AGE, users, 60),
            "country": pa.array(_COUNTRIES).take(self._choice(_COUNTRY, users, len(_COUNTRIES))),
        }

    def item_columns(self, items: Keys) -> dict[str, Any]:
        return {
            "item_id": _named("i", items),
            "brand": _named("b", self._choice(_BRAND, items, _BRANDS)),
            "category": _named("c", self._choice(_CATEGORY, items, _CATEGORIES)),
            "price": (500 + self._choice(_PRICE, items, 224) ** 2) / 100,
        }

    def day(self, day: int, rows: int) -> Iterator[Lines]:
        """Each block has a stretch of the day to itself, so the rows are in the order of their times."""
        counts = even_shares(rows, -(-rows // _ROWS_PER_BLOCK))
        for block, count in enumerate(counts):
            rng = np.random.default_rng([self.seed, _ROWS, day, block])
            start, stop = (_DAY * at // len(counts) for at in (block, block + 1))
            visits = rng.integers(0, -(-count // _ROWS_PER_VISIT), count)
            seconds = rng.integers(0, _DAY, count)[visits] + rng.integers(0, _VISIT, count)
            seconds %= max(stop - start, 1)
            order = np.argsort(seconds, kind="stable")
            visits, seconds = visits[order], seconds[order] + start + day * _DAY
            users = draw_ids(rng, count, self.users, _USER_ALPHA)[visits]
            items = draw_ids(rng, count, self.items, _ITEM_ALPHA)
            logits = self._logits(users, items, day)
            clicks = (rng.random(count) * (1 + np.exp(-logits)) < 1).astype(np.uint8)
            columns = {
                "ts": _FIRST_DAY + seconds,
                "user_id": _named("u", users),
                "item_id": _named("i", items),
                "device": pa.array(_DEVICES).take(rng.integers(0, len(_DEVICES), count)[visits]),
                "click": clicks,
            }
            yield Lines(_text(columns, has_header=not block), count, histogram_of(clicks, logits))

    def _logits(self, users: Keys, items: Keys, day: int) -> NDArray[np.float64]:
        is_liked = self._choice(_TASTE, users, _CATEGORIES) == self._choice(_CATEGORY, items, _CATEGORIES)
        hidden = 4 * self._trait(_MOOD, users, day) + 3 * self._trait(_TREND, items, day) + is_liked
        appeal = self._trait(_APPEAL, self._choice(_BRAND, items, _BRANDS))
        price, age = self._trait(_PRICE, items), self._trait(_AGE, users)
        return np.asarray(_BIAS + hidden + 1.5 * appeal - price - age)

    def _trait(self, stream: int, keys: Keys, day: int = 0) -> NDArray[np.float64]:
        """Give each key a random number from -0.5 to 0.5, which is the same whenever that key comes up."""
        return np.random.default_rng([self.seed, stream, day]).random(_TRAITS)[keys % _TRAITS] - 0.5

    def _choice(self, stream: int, keys: Keys, count: int) -> Keys:
        return ((self._trait(stream, keys) + 0.5) * count).astype(np.int64)


def _table(columns_of: Callable[[Keys], Mapping[str, Any]], rows: int) -> Iterator[Lines]:
    for start in range(0, rows, _ROWS_PER_BLOCK):
        keys = np.arange(start, min(start + _ROWS_PER_BLOCK, rows))
        yield Lines(_text(columns_of(keys), has_header=not start), len(keys), empty_histogram())


def _named(prefix: str, keys: Keys) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(keys).cast(pa.string()), "")


def _text(columns: Mapping[str, Any], has_header: bool) -> bytes:
    """No value needs quotes, and the CSV writer of older releases of Arrow cannot leave them out."""
    lines = pc.binary_join_element_wise(*(own.cast(pa.string()) for own in pa.table(columns).columns), ",")
    return "\n".join([",".join(columns)] * has_header + lines.to_pylist() + [""]).encode()

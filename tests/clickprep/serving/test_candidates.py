"""`encode(candidates, shared=...)` gives what the merged rows give."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import clickprep
from clickprep.serving.encoders import BatchEncoder
from tests import shop_job
from tests.recipe_reference import columns_of

USER = {"ts": "2026-04-01 12:00:00", "user_id": "u1", "device": "phone"}
ITEMS = [{"item_id": f"i{number}"} for number in (2, 0, 1, 999)]


@pytest.fixture(scope="module")
def transform(tmp_path_factory):
    folder = tmp_path_factory.mktemp("candidates")
    more = {
        "pair": [{"from": ["device", "item_id"]}, {"hash": 100}],
        "above": [{"from": "items.price"}, {"past": {"by": "user_id"}}, "latest", {"minus": "items.price"}],
    }
    recipe = shop_job.RECIPE | {"features": shop_job.RECIPE["features"] | more}
    clickprep.fit(shop_job.write_shop(folder / "logs"), folder / "fitted", recipe=recipe)
    return clickprep.load_transform(folder / "fitted")


def encoded(transform, rows, shared=None):
    return columns_of(transform.encode(rows, shared), transform.schema)


@pytest.mark.parametrize(
    "shared",
    [
        USER,
        USER | {"clicked": ["i3", "i4"], "users.age": None},
        USER | {"item_id": "i5", "items.brand": "b1", "unread": [1]},
        {"TS": USER["ts"], "users": {"age": 30}},
    ],
    ids=["keys", "a sent past and column", "a key that rows have too", "capitals and nesting"],
)
def test_every_form_of_candidates(transform, shared):
    merged = encoded(transform, [{"device": None, "user_id": None} | shared | row for row in ITEMS])
    shared, ids = {"device": None, "user_id": None} | shared, [row["item_id"] for row in ITEMS]
    frame = pd.DataFrame(ITEMS, index=[3, 2, 1, 0])
    columns = [
        {"item_id": own}
        for own in (ids, tuple(ids), np.array(ids), pa.array(ids), pl.Series(ids), frame["item_id"])
    ]
    for candidates in (ITEMS, *columns, frame, pl.DataFrame(ITEMS), pa.Table.from_pylist(ITEMS)):
        assert encoded(transform, candidates, shared) == merged
    for one in (ITEMS[0], ITEMS[:1]):
        assert encoded(transform, one, shared) == {name: own[:1] for name, own in merged.items()}
    for none in ([], {"item_id": []}):
        assert len(transform.encode(none, shared)) == 0


def test_a_candidate_s_own_value_wins(transform):
    for own in ({"user_id": "u2"}, {"clicked": ["i1"]}, {"users.age": 99}, {"items": {"brand": "b2"}}):
        for candidates in ([row | own for row in ITEMS], [ITEMS[0] | own, *ITEMS[1:]]):
            assert encoded(transform, candidates, USER) == encoded(
                transform, [USER | row for row in candidates]
            )
            assert encoded(transform, candidates, USER) != encoded(transform, ITEMS, USER)


def test_it_wins_in_any_spelling_and_as_a_whole(transform):
    capitals = [{"ITEM_ID": row["item_id"]} for row in ITEMS]
    for candidates in (capitals, [ITEMS[0], *capitals[1:]], pa.Table.from_pylist(capitals)):
        assert encoded(transform, candidates, USER | {"item_id": "i5"}) == encoded(transform, ITEMS, USER)
    shared = USER | {"items": {"brand": "b1", "price": 5}}
    for own in (None, {"brand": "b2"}):
        candidates = [row | {"items": own} for row in ITEMS]
        assert encoded(transform, candidates, shared) == encoded(
            transform, [shared | row for row in candidates]
        )


def test_only_features_of_the_candidates_are_computed_for_each(transform, monkeypatch):
    computed, finish = [], BatchEncoder.finish

    def watched(self, rows, sent, features, others):
        computed.extend(feature.name for feature in features)
        return finish(self, rows, sent, features, others)

    monkeypatch.setattr(BatchEncoder, "finish", watched)
    transform.encode(ITEMS, USER)
    assert sorted(computed) == ["above", "brand", "item_id", "item_rate", "pair"]


@pytest.mark.parametrize(
    ("candidates", "shared", "cause"),
    [
        (ITEMS, USER | {"users.age": "old"}, "shared: age: 'old' is not a finite"),
        ([{"items.price": 1}, {"items.price": "x"}], USER, "row 1: "),
        ([{"itemId": "i1"}] * 2, USER, "no feature reads 'itemId', and 'item_id' is absent"),
        (pa.table({"item_id": ["i1"]}), {"ts": USER["ts"]}, "has no column"),
        ({"item_id": ["i1", "i2"], "device": ["phone"]}, USER, "item_id has 2, device has 1"),
        ({"item_id": ["i1", "i2"], "device": "phone"}, USER, "one candidate, as 'device' is no column"),
        ([["i1"], ["i2"]], USER, "each candidate is a dict"),
        (ITEMS, [USER], "shared is a dict"),
    ],
)
def test_mistakes(transform, candidates, shared, cause):
    with pytest.raises(clickprep.InputError, match=cause):
        transform.encode(candidates, shared)

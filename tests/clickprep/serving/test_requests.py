"""Requests as callers send them, good and bad, and ids back to tokens."""

import json
import math
import tracemalloc
from datetime import datetime, timedelta, timezone
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import clickprep
from clickprep import InputError
from tests.recipe_reference import columns_of, make_events
from tests.reference import make_rows, write_log

DEEP_LIST = reduce(lambda inner, _: [inner], range(3000), [])


@pytest.fixture(scope="module")
def transform(shop):
    return clickprep.load_transform(shop)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("price", "12 EUR", "price: '12 EUR' is not a finite number"),
        ("price", "1_000", "price: '1_000' is not a finite number"),
        ("price", "١٢", "price: '١٢' is not a finite number"),
        ("price", math.inf, "price: inf is not a finite number"),
        ("price", [1.0], "price: has the type list"),
        ("age", 10**400, "age: '1000"),
        ("user_id", 1e17, "user_id: the token 1e.17 is a float"),
        ("user_id", np.float32(2**25), "user_id: the token 33554432.0 is a float"),
        ("user_id", "\ud800", "user_id: the token is not UTF-8"),
        ("user_id", b"\xff", "user_id: the token is not UTF-8"),
        ("user_id", object(), "user_id: has the type object"),
        ("user_id", {"a": 1}, "user_id: has the type dict"),
        ("history", ["a", 1e17], "history: the token 1e.17 is a float"),
        ("history", [["a"]], "history: has the type list"),
        ("history", "[[1], [2]]", "history: cannot read the list .* a list cannot hold lists"),
        ("history", "[1 2 ... 9]", "history: cannot read the list .* NumPy printed only some"),
        ("price", DEEP_LIST, "price: has the type list"),
        ("ts", datetime.min.replace(tzinfo=timezone(timedelta(hours=5))), "hour: .* is not a time"),
        ("ts", "2026-02-30T10:00:00", "hour: '2026-02-30T10:00:00' is not a time"),
        ("ts", 20260301, "hour: 20260301 may be a date or seconds"),
        ("ts", 1772409599000, "hour: '1772409599000' is not a time"),
    ],
    ids=lambda value: "deep" if value is DEEP_LIST else ascii(value)[:12],
)
def test_a_bad_value_names_its_feature_and_its_row(transform, column, value, message):
    with pytest.raises(InputError, match=f"^{message}"):
        transform.encode({column: value})
    for good in ({column: None}, make_events(1)[0]):
        with pytest.raises(InputError, match=f"^row 2: {message}"):
            transform.encode([good, good, {column: value}, good])


@pytest.mark.parametrize(
    ("steps", "value", "message"),
    [([], 1e39, "1e.39 is beyond float32"), ([{"split": "|"}, "vocab"], ["1"] * 10_001, "10,001 items")],
    ids=["number", "list"],
)
def test_the_limits_of_prepare_hold(fitted, steps, value, message):
    transform = fitted(steps, "1")
    for rows in ({"x": value}, [{"x": value}], pa.table({"x": [value]})):
        with pytest.raises(InputError, match=f"x: {message}"):
            transform.encode(rows)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({}, "no feature reads any of the keys"),
        ({"who": "u1"}, r"no feature reads any of the keys \['who'\]; they read 'price'"),
        ({"age": 1, "userId": "u1"}, "no feature reads 'userId', and 'user_id' is absent"),
        (
            [{"age": 1}, {"age": 2, "histroy": []}],
            "row 1: no feature reads 'histroy', and 'history' is absent",
        ),
        (pa.table({"age": [1], "cost": [2]}), "the table has no column 'price'"),
        ([{"age": 1}, {"user": "u1"}], "row 1: no feature reads"),
        (pa.table({"user": ["u1"]}), "no feature reads"),
        ({"AGE": 1, "Age": 2}, "'AGE' and 'Age' both stand for the column 'age'"),
        (["u1", 3], "the logs had a header"),
        ([{"age": 1}, "u1"], "row 1: a row is a dict"),
        ('{"age": 1}', "not str"),
    ],
)
def test_a_row_that_cannot_be_placed(transform, rows, message):
    with pytest.raises(InputError, match=message):
        transform.encode(rows)


def test_fields_that_cannot_be_placed(tmp_path):
    clickprep.fit(write_log(tmp_path / "log", make_rows(20)), tmp_path / "fitted")
    transform = clickprep.load_transform(tmp_path / "fitted")
    with pytest.raises(InputError, match="found 38 fields; the logs had 40, or 39 without labels"):
        transform.encode(["1"] * 38)
    with pytest.raises(InputError, match="'C0' names no column"):
        transform.encode({"C0": "a", "C1": "b"})


def test_a_key_is_never_taken_for_a_column_that_differs_in_case(tmp_path):
    table = pa.table({"ID": ["a"], "id": ["b"], "price:float": [2.0]})
    recipe = {"features": {"ID": ["vocab"], "price": []}, "frequency_limit": 1, "split": "none"}
    clickprep.fit(table, tmp_path, recipe=recipe)
    batch = clickprep.load_transform(tmp_path).encode({"id": "a", " Price": 3})
    assert (batch.ids[0].tolist(), batch.dense.tolist()) == ([0], [[3]])


def as_polars(frame):
    import polars

    return polars.from_pandas(frame)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.convert_dtypes().astype({"user_id": "category"}),
        lambda frame: frame.convert_dtypes().to_dict("records"),
        lambda frame: frame.assign(age=[*map(str, frame.age[:9]), *frame.age[9:]]),
        lambda frame: pa.concat_tables([pa.Table.from_pandas(frame[:9]), pa.Table.from_pandas(frame[9:])]),
        as_polars,
    ],
)
def test_frames(transform, convert):
    def columns(rows):
        batch = transform.encode(rows)
        return batch.dense.tolist(), columns_of(batch, transform.schema)

    events = make_events(30)
    frame = pd.DataFrame([{column: text or None for column, text in event.items()} for event in events])
    frame = frame.astype({"price": float, "age": float, "ts": "datetime64[ns]"})
    assert columns(convert(frame)) == columns(events)
    assert columns(frame.iloc[3]) == columns(events[3])
    assert len(transform.encode(frame[:0])) == len(transform.encode([])) == 0


def test_a_column_of_lists_and_one_of_flags(tmp_path):
    table = pa.table({"tags": [[7, 8], [8], None], "new": [True, False, True]})
    features = {"tags": ["vocab"], "new": ["vocab"], "is_new": [{"from": "new"}]}
    clickprep.fit(table, tmp_path, recipe={"features": features, "frequency_limit": 1, "split": "none"})
    transform = clickprep.load_transform(tmp_path)
    rows = [{"tags": np.array([7, 8]), "new": np.True_}, {"tags": [" 8.0"], "new": False}, {"new": True}]
    expected = {"label": [0, 0, 0], "is_new": [1, 0, 1], "tags": [[2, 1], [1], []], "new": [1, 2, 1]}
    for batch in (transform.encode(table), transform.encode(rows)):
        assert columns_of(batch, transform.schema) == expected
    assert columns_of(transform.encode(rows[1]), transform.schema) == {n: [v[1]] for n, v in expected.items()}


def test_nested_objects_are_served_as_json_lines_are_read(tmp_path):
    rows = [{"user": {"id": "a", "home": {"size": 2}}, "n": 1}, {"user": {"id": "b"}}, {"user": None, "n": 3}]
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    features = {"user.id": ["vocab"], "user.home.size": [], "n": []}
    recipe = {"features": features, "frequency_limit": 1, "split": "none"}
    clickprep.fit(tmp_path / "log.jsonl", tmp_path / "fitted", recipe=recipe)
    transform = clickprep.load_transform(tmp_path / "fitted")
    expected = {"label": [0, 0, 0], "user.id": [1, 2, 0], "user.home.size": [2, 0, 0], "n": [1, 0, 3]}
    for served in (rows, pa.Table.from_pylist(rows)):
        assert columns_of(transform.encode(served), transform.schema) == expected
    assert transform.encode(rows[0]).ids[0] == transform.encode({"user.id": "a"}).ids[0] == 1


def served_numbers(transform, values):
    alone = [transform.encode({"x": value}).dense.item() for value in values]
    assert alone == [transform.encode([{"x": value}]).dense.item() for value in values]
    assert alone == transform.encode([{"x": value} for value in values]).dense[:, 0].tolist()
    return alone


def test_a_stated_decimal_mark_holds_for_text(fitted):
    transform = fitted([], "1,5", decimal=",")
    assert served_numbers(transform, ["1,5", ' "2,25" ', 3.5, "4", None]) == [1.5, 2.25, 3.5, 4, 0]
    with pytest.raises(InputError, match=r"x: '1\.5' is not a finite number"):
        transform.encode({"x": "1.5"})


def test_stated_thousands_marks_and_spellings_of_missing_hold(fitted):
    transform = fitted([{"fill": 7}], "1.234,5", "?", thousands=".", missing=["?", -999, "0"])
    values = ["1.234", "1.234,5", "?", " ? ", "-999", -999, np.float32(-999), "0", 1.25, "-998", "NA"]
    assert served_numbers(transform, values) == [1234, 1234.5, 7, 7, 7, 7, 7, 7, 1.25, -998, 7]
    hours = fitted([{"time": "hour"}, {"fill": 99}], "3600", missing=[4102441200])
    assert served_numbers(hours, [4102441200, "4102441200", 4102441199]) == [99, 99, 22]
    tokens = fitted(["vocab"], "-999", missing=[-999])
    assert tokens.encode([{"x": -999}]).ids[0] == tokens.encode({"x": "-999"}).ids[0] == 1


def test_marks_that_were_only_guessed_hold_too(fitted):
    transform = fitted([], "1.234,5", "2,25")
    assert served_numbers(transform, ["1.234", "2,5", 1.25]) == [1234, 2.5, 1.25]


def test_quotes_stay_where_the_recipe_says_that_they_are_text(fitted):
    transform = fitted(["vocab"], '"a"', '"a"', "a", quoting="none")
    rows = [{"x": '"a"'}, {"x": " a"}]
    assert (
        [transform.encode(row).ids[0].item() for row in rows]
        == transform.encode(rows).ids[0].tolist()
        == [1, 2]
    )


def test_decode(transform):
    batch = transform.encode(
        [{"user_id": "u1", "history": ["catalogue item 1", "new"], "ts": 3600}, {"user_id": "nobody"}]
    )
    ids = dict(zip([slot.name for slot in transform.schema.slots], batch.ids, strict=True))
    assert transform.decode("user_id", ids["user_id"]) == ["u1", None]
    assert transform.decode("USER_ID", ids["user_id"][0]) == transform.decode("user_id", 1) == "u1"
    assert transform.decode("history", ids["history"]) == [["catalogue item 1", None], []]
    assert transform.decode("item_id", np.array([[0, 3], [4, 4]])) == [[None] * 2, ["catalogue item 1"] * 2]
    assert transform.decode("ts", ids["hour"]) == ["1", None]
    for name, value, message in [
        ("url", 1, "url: has no vocabulary; the ids of `hash`"),
        ("stay", 1, "'stay' does not name one categorical feature; choose among user_id, item_id"),
        ("item_id", [20], "item_id: 20 is not one of its ids, 0 to"),
        ("item_id", -1, "-1 is not one of its ids"),
        ("item_id", "a", "'a' is not one of its ids"),
    ]:
        with pytest.raises(InputError, match=message):
            transform.decode(name, value)


def test_memory_does_not_grow_with_the_keys_of_requests(transform):
    tracemalloc.start()
    for number in range(20):
        transform.encode({"age": 1, f"{number}{'k' * 1_000_000}": 1})
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 3_000_000


def test_a_key_that_the_logs_had_is_no_misspelling(transform):
    assert transform.encode({"age": 1, "request_id": "r", "trace": "x", "sample_weight": 2}).ids[
        0
    ].tolist() == [0]

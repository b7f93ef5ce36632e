"""Labels, weights, carried columns, filters, splits, negatives, and new logs for a saved recipe."""

import json
from datetime import datetime
from functools import partial
from unittest.mock import DEFAULT, patch

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clickprep
from preproc.logs.log import Shard
from preproc.pipeline import staged
from preproc.shuffle import ragged
from tests.preproc.prepare.tiny_tasks import tiny_tasks
from tests.recipe_reference import (
    RECIPE,
    as_rows,
    expected_of_recipe,
    make_events,
    read_by_request,
    read_columns,
)
from tests.reference import SPLITS, contents, make_rows, write_log

EVENTS = make_events(300)
ROW = "features: {row: []}\n"


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def rows_by_split(folder):
    return {
        split: read_columns(folder, split)["row"] if rows else []
        for split, rows in manifest(folder)["rows"].items()
    }


def test_the_whole_recipe_from_text_and_from_typed_parquet(run, tmp_path):
    from_text = run(write_log(tmp_path / "log.tsv", as_rows(EVENTS)), RECIPE, shuffle=True)
    found, expected = read_by_request(from_text), expected_of_recipe(EVENTS)
    assert found == expected
    assert list(found["test"]) == list(expected["test"]) and list(found["train"]) != list(expected["train"])
    schema = clickprep.open_dataset(from_text).schema
    assert (schema.labels, schema.dense) == (("click", "liked", "watched"), ("price", "stay"))
    assert [(slot.min_hot, slot.max_hot) for slot in schema.slots[1:4]] == [(1, 1), (0, 5), (3, 3)]
    statistics = manifest(from_text)["statistics"]
    assert statistics["dropped_rows"] == len(EVENTS) - sum(map(len, expected.values()))
    history = [row["history"] for row in expected["test"].values()]
    assert statistics["tokens"][2]["items"]["test"] == sum(map(len, history))
    assert (
        statistics["tokens"][2]["unknown_rows"]["test"]
        == sum(min(ids, default=9) <= 3 for ids in history)
        > 0
    )

    types = {"ts": datetime.fromisoformat, "click": lambda text: text == "1", "age": int, "price": float}
    columns = {
        name: [types.get(name, str)(e[name]) if e[name] else None for e in EVENTS] for name in EVENTS[0]
    }
    columns["history"] = [text and text.split("|") for text in columns["history"]]
    columns["user_id"] = pa.array(columns["user_id"]).dictionary_encode()
    pq.write_table(pa.table(columns), tmp_path / "log.parquet", row_group_size=70)
    with tiny_tasks(task_rows=64, working_bytes=20_000):
        from_parquet = run(tmp_path / "log.parquet", RECIPE, shuffle=True, workers=3)
    assert contents(from_parquet) == contents(from_text)
    assert manifest(from_parquet)["statistics"]["tokens"] == statistics["tokens"]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("{c: NO}", [1]),
        ("{c: [DE, null]}", [0, 3]),
        ("{c: {not: [DE, FR]}}", [1, 3]),
        ("{n: {above: 1, at_most: 3}}", [1, 2]),
        ("{n: 2, c: NO}", [1]),
        ("{t: {below: 2026-01-02}}", [0]),
    ],
)
def test_where(run, where, kept):
    log = {
        "c": ["DE", "NO", "FR", ""],
        "n": ["1", "2.0", "3", ""],
        "t": ["2026-01-01", "2026-01-02", "1767312000", ""],
    }
    assert rows_by_split(run(log, f"{ROW}where: {where}"))["train"] == kept


def test_where_comes_before_the_other_checks(run):
    log = {"kind": ["view", "ping", "view"], "y": ["1", "oops", "0"], "n": ["1", "?", "2"]}
    assert rows_by_split(run(log, ROW + "labels: [y]\nwhere: {n: {above: 0}, kind: view}"))["train"] == [0, 2]


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("{by: n, test: 2, validation: 3}", ([1], [3], [0, 2])),
        ("{by: n, validation: 2, test: 4}", ([1], [0], [2, 3])),
        ("{by: n, validation: 3}", ([1, 3], [], [0, 2])),
        ("{by: n, test: 1970-01-01T00:00:03Z, unit: s}", ([1, 3], [0, 2], [])),
    ],
)
def test_split_by_time_or_number(run, split, expected):
    assert tuple(rows_by_split(run({"n": "4132"}, f"{ROW}split: {split}")).values()) == expected


def test_a_group_stays_whole_and_the_seed_moves_it(run):
    log, recipe = (
        {"user": [f"u{row % 200}" for row in range(600)]},
        ROW + "split: {group: user, shares: [60, 20, 20]}",
    )
    first, second = (
        [{row % 200 for row in rows} for rows in rows_by_split(run(log, recipe, seed=n)).values()]
        for n in (0, 1)
    )
    assert sum(map(len, first)) == 200 and 100 < len(first[0]) < 140 and len(first[2]) > 25
    assert first != second


def test_negatives_are_dropped_from_train_after_fitting(run):
    log = {"y": [int(row % 10 == 0) for row in range(1000)], "x": range(1000)}
    recipe = "labels: [y]\nfeatures: {row: [], x: [min_max]}\nsplit: 0.8,0.2,0\n"
    whole, sampled = read_columns(run(log, recipe)), run(log, recipe + "negatives: 0.25")
    found = read_columns(sampled)
    assert sum(found["y"]) == 80 and 140 < found["y"].count(0) < 220
    assert found["x"] == [whole["x"][int(row)] for row in found["row"]]
    assert (manifest(sampled)["rows"]["test"], manifest(sampled)["recipe"]["negatives"]) == (200, 0.25)
    with tiny_tasks(task_rows=128, working_bytes=9000, window=900, block_rows=50):
        assert contents(run(log, recipe + "negatives: 0.25")) == contents(sampled)


def test_bad_rows_of_the_parser_and_of_steps_are_saved_in_order(run):
    log = "y,t,x\n1,2026-01-01,1\n1,2026-02-30,\n0,too,many,fields\n,2026-01-01,2\n,,\n0,2026-01-02,3\n"
    recipe = "labels: [y]\nfeatures: {day: [from: t, time: day], x: []}"
    folder = run(log, recipe, on_bad_row="skip", max_bad_share=0.9)
    bad = [json.loads(line) for line in (folder / "bad_rows.jsonl").read_text().splitlines()]
    assert [row["line"] for row in bad] == [3, 4, 5]
    assert read_columns(folder) == {"y": [1, 0], "day": [1, 2], "x": [1, 3]}
    assert manifest(folder)["statistics"]["dense"][1]["missing"] == 0
    assert read_columns(run(log, recipe, max_rows=1))["x"] == [1]


def test_flags_give_the_same_values_through_steps(tmp_path):
    log = write_log(tmp_path / "log", make_rows(200, dense=2, tokens=3))
    options = {
        "num_numerical": 2,
        "frequency_limit": "2,4:5",
        "max_cardinality": "5:4",
        "dense_missing": "log-offset",
    }
    clickprep.prepare(log, tmp_path / "direct", **options)
    clickprep.prepare(log, tmp_path / "steps", recipe={"negatives": 1}, **options)
    assert contents(tmp_path / "steps") == contents(tmp_path / "direct")


def test_several_labels_and_limits_by_name_as_flags(tmp_path):
    log = write_log(
        tmp_path / "log", [["click", "buy", "n", "user", "ad"], *[["1", "0", "-2", "u", "a"]] * 2]
    )
    options = {"label": "click,buy", "numerical": "n", "frequency_limit": "1,User:3", "split": "none"}
    clickprep.prepare(log, tmp_path / "two", format="norm", **options)
    assert read_columns(tmp_path / "two") == {
        "click": [1, 1],
        "buy": [0, 0],
        "n": [0, 0],
        "user": [0, 0],
        "ad": [1, 1],
    }
    with pytest.raises(clickprep.InputError, match="usr: no such token column; did you mean user"):
        clickprep.prepare(log, tmp_path / "one", label="click", numerical="n", frequency_limit="1,usr:3")


def test_new_logs_without_labels_get_the_fitted_features(run, tmp_path):
    old = run(write_log(tmp_path / "old.tsv", as_rows(EVENTS)), RECIPE)
    expected = read_by_request(old)["validation"]
    outcomes = ("click", "rating", "sample_weight")
    new = [
        {k: v for k, v in reversed(e.items()) if k not in outcomes}
        for e in EVENTS
        if e["request_id"] in expected
    ]
    log = write_log(tmp_path / "new.tsv", as_rows(new))
    made = clickprep.prepare(log, tmp_path / "new", vocabulary=old, format="parquet")
    assert (made.labelled, made.vocabulary_digest) == (False, manifest(old)["vocabulary_digest"])
    found = read_columns(tmp_path / "new", "test")
    for name in RECIPE["features"]:
        assert found[name] == [row[name] for row in expected.values()]
    with pytest.raises(clickprep.InputError, match=r"features is .*, but the vocabulary in"):
        clickprep.prepare(log, tmp_path / "other", vocabulary=old, recipe={"features": {"url": ["vocab"]}})


def test_headerless_new_logs_may_lack_the_label(run, tmp_path):
    old = run(
        "a,1,5\nb,0,7\na,0,9\n",
        "labels: {y: [from: 1]}\nfeatures: {t: [from: 0, vocab], n: [from: 2, min_max]}",
    )
    clickprep.prepare(write_log(tmp_path / "new", [["b", "6"]]), tmp_path / "scored", vocabulary=old)
    assert read_columns(tmp_path / "scored", "test") == {"label": [0], "n": [0.25], "t": [2]}


def test_a_rerun_keeps_derived_rows_unless_the_recipe_changed(tmp_path):
    log = write_log(tmp_path / "log.tsv", as_rows(EVENTS))

    def prepare(recipe, output="out"):
        with patch.object(Shard, "good_rows", autospec=True, side_effect=Shard.good_rows) as read:
            clickprep.prepare(log, tmp_path / output, recipe=recipe, format="parquet", overwrite=True)
        return read.called

    changed = RECIPE | {"features": RECIPE["features"] | {"url": [{"hash": 11}]}}
    for recipe, reads_again in ((RECIPE, False), (changed, True)):
        with (
            patch.object(staged, "_kept_rows", side_effect=KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            prepare(RECIPE)
        assert prepare(recipe) == reads_again
        prepare(recipe, "clean")
        assert contents(tmp_path / "out") == contents(tmp_path / "clean")
    assert max(max(read_columns(tmp_path / "out", split)["url"]) for split in SPLITS) == 10


# The tokens of `price_band` wait for a mean, so with it all tokens are numbered in a pass of their own.
AT_ONCE = RECIPE | {
    "features": {name: own for name, own in RECIPE["features"].items() if name != "price_band"}
}


@pytest.mark.parametrize("recipe", [RECIPE, AT_ONCE], ids=["numbered late", "numbered as read"])
@pytest.mark.parametrize(
    "sizes", [{}, {"task_rows": 100, "working_bytes": 10**6}], ids=["full tables", "mixed chunks"]
)
def test_chunks_of_any_size_give_the_same_ids(run, tmp_path, recipe, sizes):
    with tiny_tasks(**sizes):
        found = read_by_request(run(write_log(tmp_path / "log.tsv", as_rows(EVENTS)), recipe))
    expected = expected_of_recipe(EVENTS)
    for row in (row for split in expected.values() for row in split.values() if recipe is AT_ONCE):
        del row["price_band"]
    assert found == expected


@pytest.mark.parametrize("recipe", [RECIPE, AT_ONCE], ids=["numbered late", "numbered as read"])
@pytest.mark.parametrize("last", ["_write_run", "_as_batch"])
def test_a_rerun_needs_no_piece_that_was_shuffled(tmp_path, recipe, last):
    log, recipe = write_log(tmp_path / "log.tsv", as_rows(EVENTS)), recipe | {"negatives": 0.5}
    prepare = partial(clickprep.prepare, log, recipe=recipe, format="parquet", workers=1)
    with tiny_tasks(task_rows=50, working_bytes=10**6):
        stop_at_the_third = [DEFAULT, DEFAULT, KeyboardInterrupt]
        with (
            patch.object(ragged, last, wraps=getattr(ragged, last), side_effect=stop_at_the_third),
            pytest.raises(KeyboardInterrupt),
        ):
            prepare(tmp_path / "out")
        assert any((tmp_path / "out").rglob("released"))
        with patch.object(Shard, "good_rows", side_effect=AssertionError("the log is read again")):
            prepare(tmp_path / "out")
    prepare(tmp_path / "clean")
    assert contents(tmp_path / "out") == contents(tmp_path / "clean")


def test_clicks_are_those_of_the_first_label(run):
    folder = run({"click": "0010", "buy": "1111"}, ROW + "labels: [click, buy]")
    assert manifest(folder)["statistics"]["clicks"]["train"] == 1


@pytest.mark.parametrize(
    ("times", "split", "expected"),
    [
        ("9876543210", "{by: t}", ([2, 3, 4, 5, 6, 7, 8, 9], [1], [0])),
        ("1111122233", "{by: t, shares: [0.6, 0.3, 0.1]}", ([0, 1, 2, 3, 4], [5, 6, 7], [8, 9])),
        ("2111111113", "{by: t, shares: [0.5, 0.3, 0.2]}", ([1, 2, 3, 4, 5, 6, 7, 8], [0], [9])),
        ("1222222234", "{by: t}", ([0, 1, 2, 3, 4, 5, 6, 7], [8], [9])),
        ("112233", "{by: t}", ([0, 1], [2, 3], [4, 5])),
        ("3142", "{by: t, shares: [0.5, 0.5, 0]}", ([1, 3], [0, 2], [])),
        ("3142", "{by: t, shares: [0.5, 0, 0.5]}", ([1, 3], [], [0, 2])),
        ("3142", "{by: t, shares: [1, 0, 0]}", ([0, 1, 2, 3], [], [])),
        ([20260302, 20260301], "{by: t, shares: [50, 50, 0]}", ([1], [0], [])),
        ([1772352900002, 1772352900001], "{by: t, shares: [50, 50, 0]}", ([1], [0], [])),
        (["2026-03-01T10:00Z", "2026-03-01T11:00+02:00"], "{by: t, shares: [50, 50, 0]}", ([1], [0], [])),
        (["01.03.2026", "28.02.2026"], "{by: t, shares: [50, 50, 0], format: '%d.%m.%Y'}", ([1], [0], [])),
    ],
)
def test_the_oldest_rows_are_train_and_rows_of_one_time_stay_together(run, times, split, expected):
    assert tuple(rows_by_split(run({"t": times}, ROW, split=split)).values()) == expected


def test_a_random_split_goes_by_the_seed_and_the_ordinal(run):
    def train(rows, seed):
        return rows_by_split(run({"x": "a" * rows}, ROW + "split: {random: [60, 20, 20]}", seed=seed))[
            "train"
        ]

    first = train(2000, 0)
    assert 1120 < len(first) < 1280 and first == sorted(first) != train(2000, 1)
    assert train(1000, 0) == [row for row in first if row < 1000]


def test_a_row_without_a_key_is_a_group_of_its_own(run):
    found = rows_by_split(run({"user": ["", "", "", "u"] * 500}, ROW + "split: {group: user}"))
    keyless, keyed = ([sum((row % 4 == 3) == has for row in own) for own in found.values()] for has in (0, 1))
    assert keyless == pytest.approx([1200, 150, 150], abs=45) and sorted(keyed) == [0, 0, 500]

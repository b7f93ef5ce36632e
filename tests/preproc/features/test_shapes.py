"""Logs laid out as well-known data sets are, each prepared as its owners want it. The rows are made up."""

from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clickprep
from tests.recipe_reference import hashed, read_columns
from tests.reference import make_rows, write_log


def test_numbered_columns_in_files_named_as_splits(tmp_path):
    for name in ("train", "val", "test"):
        rows = [
            ["click", "purchase", "101", "121", "D508"],
            ["1", "0", "7", "3", "0.5"],
            ["1", "1", "7", "4", "0.25"],
        ]
        write_log(tmp_path / "logs" / f"ali_{name}.csv", rows, separator=",")
    recipe = {"labels": ["click", "purchase"], "features": {101: "vocab", 121: "vocab", "D508": []}}
    made = clickprep.prepare(
        tmp_path / "logs", tmp_path / "out", recipe=recipe, format="raw", frequency_limit=2
    )
    assert made.rows == {"train": 2, "test": 2, "validation": 2}
    expected = {"click": [1, 1], "purchase": [0, 1], "D508": [0.5, 0.25], "101": [1, 1], "121": [0, 0]}
    assert read_columns(tmp_path / "out", "test") == expected


def test_scaled_numbers_and_a_carried_search_id(run):
    log = "search_id,cat_1,cat_2,n_1,n_2,n_3,click,conversion\n007,a,b,0.5,0.25,1.0,1,0\n008,a,c,0.0,0.75,0.125,0,0\n"
    out = run(
        log, "labels: [click, conversion]\ncarry: search_id\nfeatures: {cat_1-cat_2: [vocab], n_1-n_3: []}"
    )
    found = read_columns(out)
    assert (found["n_2"], found["cat_2"], len(found)) == ([0.25, 0.75], [1, 2], 7)
    assert pq.read_table(out / "carry/train.parquet").to_pydict() == {"search_id": ["007", "008"]}


def test_outcomes_as_text_without_a_header(run):
    log = (
        "73, None, Widowed, - 50000.\n18, Private, Never married, 50000+.\n40, Private, Divorced, - 50000.\n"
    )
    recipe = """
        labels:
          rich: [from: 3, one_of: ["50000+."]]
          single: [from: 2, one_of: [Never married, Divorced]]
        features:
          age: [from: 0, min_max]
          work: [from: 1, vocab]
    """
    found = read_columns(run(log, recipe))
    assert found == {
        "rich": [0, 1, 0],
        "single": [0, 1, 1],
        "age": [1, 0, pytest.approx(0.4)],
        "work": [2, 1, 1],
    }


def test_a_history_that_shares_the_ad_s_vocabulary_and_a_split_by_time(run):
    log = "clk,time_stamp,adgroup,price,history\n0,1494000000,5,9.9,7^5^6\n1,1494100000,6,20,\n0,1494700000,8,5,5^8\n"
    recipe = """
        labels: [clk]
        split: {by: time_stamp, test: 2017-05-13}
        features:
          adgroup: [vocab: ads]
          history: [split: ^, last: 2, vocab: ads]
          price: [log: 1]
    """
    out = run(log, recipe)
    assert read_columns(out)["history"] == [[1, 2], []]
    assert [read_columns(out, "test")[name] for name in ("adgroup", "history")] == [[0], [[1, 0]]]


def test_ratings_and_genres(run):
    log = 'title,genres,rating,time\n"Wait, What? (1999)",Drama|Comedy,4.5,964982703\nUp,Comedy,3,964981247\n'
    recipe = """
        labels: {liked: [from: rating, at_least: 4], rating: [number]}
        features: {title: [vocab], genres: [split: "|", vocab]}
    """
    found = read_columns(run(log, recipe))
    assert found == {"liked": [1, 0], "rating": [4.5, 3], "title": [2, 1], "genres": [[2, 1], [1]]}


def test_two_padded_histories_with_the_label_last(run):
    recipe = """
        labels: {label: [from: 4]}
        format: raw
        features:
          item: [from: 2, vocab: items]
          category: [from: 3, vocab: categories]
          items: [from: 0, split: " ", vocab: items, pad: 3]
          categories: [from: 1, split: " ", vocab: categories, pad: 3]
    """
    found = read_columns(run("11 12;4 4;13;5;1\n11;4;12;4;0\n", recipe, format="raw"))
    assert (found["item"], found["items"]) == ([3, 2], [[1, 2, 0], [1, 0, 0]])
    assert (found["category"], found["categories"]) == ([2, 1], [[1, 1, 0], [1, 0, 0]])


def test_sessions_with_no_label(run):
    log = "".join(f"{row // 3},2014-04-07T{row % 24:02}:51:09.277Z,{row % 5},0\n" for row in range(90))
    recipe = """
        split: {group: 0, shares: [0.5, 0.5, 0]}
        carry: [0]
        features:
          item: [from: 2, vocab]
          hour: [from: 1, time: hour]
          weekday: [from: 1, time: weekday, vocab]
    """
    out = run(log, recipe)
    train, test = (
        set(pq.read_table(out / f"carry/{split}.parquet")["0"].to_pylist()) for split in ("train", "test")
    )
    assert train and test and not train & test
    assert not clickprep.open_dataset(out).manifest.labelled and set(read_columns(out)["weekday"]) == {1}


def test_a_feature_store_s_export(tmp_path):
    columns = {"at": [datetime(2026, 1, 1, 9)], "url": ["https://a.example"], "tags": [[3, 4]], "w": [0.5]}
    for day in (1, 2):
        for country in ("DE", "NO"):
            folder = tmp_path / "logs" / f"dt=2026-01-0{day}" / f"country={country}"
            folder.mkdir(parents=True)
            table = pa.table(
                {name: own * 100 for name, own in columns.items()} | {"y": [True] * 10 + [False] * 90}
            )
            pq.write_table(table, folder / "part-0.parquet")
    features = {
        "url": [{"hash": 99}],
        "tags": ["vocab"],
        "local": [{"from": ["country", "url"]}, {"hash": 99}],
    }
    recipe = {
        "labels": "y",
        "weight": "w",
        "where": {"country": "NO"},
        "negatives": 0.1,
        "features": features,
        "allow": "same-file",
    }
    made = clickprep.prepare(tmp_path / "logs", tmp_path / "out", recipe=recipe, format="parquet")
    assert 12 < made.rows["train"] < 30 and made.rows["test"] == 50
    found = read_columns(tmp_path / "out")
    assert (sum(found["y"]), found["tags"][0], found["w"][0]) == (10, [1, 2], 0.5)
    assert set(found["local"]) == {hashed("NO\x1fhttps://a.example", 99)}


@pytest.mark.parametrize(
    "recipe",
    [
        "features: {z: [from: x, over: user.age]}",
        "features: {z: [from: x, over: {column: user.age}]}",
        "features: {z: [From: user.age]}",
        "features: {x: []}\nlabels: {z: [from: x, over: user.age]}",
    ],
)
def test_a_nested_column_is_found_wherever_a_recipe_names_it(run, tmp_path, recipe):
    pq.write_table(pa.table({"x": [4, 9], "user": [{"age": 2}, {"age": 3}]}), tmp_path / "log.parquet")
    assert read_columns(run(tmp_path / "log.parquet", recipe))["z"] == [2, 3]


def test_the_built_in_recipes(tmp_path):
    rows = make_rows(100)
    log = write_log(tmp_path / "day_0", rows)
    clickprep.prepare(log, tmp_path / "criteo", recipe="criteo_x4")
    schema = clickprep.open_dataset(tmp_path / "criteo").schema
    assert (schema.labels, schema.dense, len(schema.slots)) == (("Label",), (), 39)
    assert (
        clickprep.prepare(log, tmp_path / "mlperf", recipe="mlperf", split="none").recipe["frequency_limit"]
        == 1
    )

    names = [name for name in clickprep.Recipe.load("avazu_x4").features if not name.startswith("week")]
    rows = [["id", "click", *names], *([str(row), "0", "14102523", *["x"] * 21] for row in range(10))]
    clickprep.prepare(
        write_log(tmp_path / "avazu.csv", rows, separator=","), tmp_path / "avazu", recipe="avazu_x4"
    )
    tokens = [
        pq.read_table(tmp_path / f"avazu/vocabulary/cat_{at}.parquet")["token"].to_pylist()
        for at in (0, 22, 23)
    ]
    assert tokens == [["23"], ["5"], ["1"]]

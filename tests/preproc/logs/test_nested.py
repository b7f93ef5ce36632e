"""A name with dots gives the same from Parquet, a table, JSON Lines and a request."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import clickprep
from tests.commands import outcome
from tests.recipe_reference import columns_of, read_columns

ROWS = [
    {
        "context": {"os": "ios", "screen": {"width": 390}},
        "tags": {"team": "a", "a.b": "x"},
        "recent": [{"item": "lamp", "seconds": 5.5}, {"item": None, "seconds": 70.0}],
        "context.own": "dotted",
    },
    {"context": None, "tags": {"team": "b"}, "recent": None, "context.own": "dotted"},
    {
        "context": {"os": "ios", "screen": None, "own": "inner"},
        "tags": None,
        "recent": [None, {"item": "lamp", "seconds": 12.0}],
        "context.own": None,
    },
]
SCHEMA = pa.schema(
    {
        "context": pa.struct(
            {"os": pa.string(), "screen": pa.struct({"width": pa.int32()}), "own": pa.string()}
        ),
        "tags": pa.map_(pa.string(), pa.string()),
        "recent": pa.list_(pa.struct({"item": pa.string(), "seconds": pa.float32()})),
        "context.own": pa.string(),
    }
)
FEATURES = {
    "width": [{"from": "context.screen.width"}],
    "os": [{"from": "Context.OS"}, "vocab"],
    "team": [{"from": "tags.team"}, "vocab"],
    "odd": [{"from": "tags.a.b"}, "vocab"],
    "items": [{"from": "recent.item"}, "vocab"],
    "stays": [{"from": "recent.seconds"}, {"last": 50}, {"buckets": [10, 60]}],
}
EXPECTED = {
    "label": [0, 0, 0],
    "width": [390, 0, 0],
    "os": [1, 0, 1],
    "team": [1, 2, 0],
    "odd": [1, 0, 0],
    "items": [[1, 0], [], [0, 1]],
    "stays": [[1, 3], [], [0, 2]],
}
OPTIONS = {
    "split": "none",
    "shuffle": False,
    "format": "parquet",
    "format_options": clickprep.FormatOptions(part_files=1),
}


def table_of(rows):
    pairs = [row | {"tags": row["tags"] and list(row["tags"].items())} for row in rows]
    return pa.Table.from_pylist(pairs, SCHEMA)


def log_in(form, folder):
    if form == "table":
        return table_of(ROWS)
    if form == "parquet":
        pq.write_table(table_of(ROWS), folder / "log")
    else:  # a blank line has the rows read one by one, and not by Arrow
        (folder / "log").write_text(
            ("\n\n" if form == "spaced json" else "\n").join(map(json.dumps, ROWS)) + "\n"
        )
    return folder / "log"


@pytest.mark.parametrize("form", ["table", "parquet", "json", "spaced json"])
def test_fields_keys_and_lists_of_structs(tmp_path, form):
    log = log_in(form, tmp_path)
    clickprep.prepare(log, tmp_path / "data", recipe={"features": FEATURES}, **OPTIONS)
    assert read_columns(tmp_path / "data") == EXPECTED
    clickprep.prepare(log, tmp_path / "again", vocabulary=tmp_path / "data", **OPTIONS)
    assert read_columns(tmp_path / "again") == EXPECTED

    transform = clickprep.load_transform(tmp_path / "data")
    for rows in (ROWS, table_of(ROWS), table_of(ROWS).to_pylist()):
        assert columns_of(transform.encode(rows), transform.schema) == EXPECTED
    assert columns_of(transform.encode(ROWS[2]), transform.schema)["items"] == [[0, 1]]


def test_a_column_whose_own_name_has_the_dot_wins(tmp_path):
    recipe = {"features": {"context.own": ["vocab"]}}
    clickprep.prepare(table_of(ROWS), tmp_path / "data", recipe=recipe, **OPTIONS)
    assert read_columns(tmp_path / "data")["context.own"] == [1, 1, 0]
    transform = clickprep.load_transform(tmp_path / "data")
    assert transform.encode(table_of(ROWS)).ids[0].tolist() == [1, 1, 0]


def test_a_field_that_is_not_there(tmp_path):
    with pytest.raises(clickprep.InputError, match=r"no column 'context\.browser'"):
        clickprep.prepare(
            table_of(ROWS), tmp_path / "data", recipe={"features": {"context.browser": ["vocab"]}}
        )


def test_the_guessed_recipe_has_a_struct_s_fields(tmp_path):
    rows = [{"click": row % 3 == 0, "context": {"os": f"os{row % 4}"}} for row in range(60)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "log.parquet")
    status, printed, _ = outcome("recipe", tmp_path / "log.parquet")
    assert (status, yaml.safe_load(printed)["features"]) == (0, {"context.os": ["vocab"]})

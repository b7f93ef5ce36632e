"""The same rows give the same values as CSV, JSON Lines, Parquet, pandas, Polars and requests."""

import csv
import json
import random
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clickprep
from tests.recipe_reference import columns_of, read_columns, run_features

FEATURES = {
    "price": [{"fill": "mean"}, {"log": 1}, "standardize"],
    "rating": [],
    "liked": [{"from": "rating"}, {"at_least": 4.7}],
    "is_new": [{"from": "new"}],
    "band": [{"from": "rating"}, {"buckets": [0.7, 4.7]}],
    "stars": [{"from": "rating"}, "number", "vocab"],
    "shop": ["vocab"],
    "account": [{"hash": 10**6}],
    "city": ["lower", "vocab"],
    "new": ["vocab"],
    "visitor": [{"hash": 10**6}],
    "place": [{"from": ["shop", "city"]}, {"hash": 10**6}],
    "seen": [{"split": "|"}, {"last": 3}, {"vocab": "shop"}],
    "kinds": [{"split": "|"}, "vocab"],
}
RECIPE = {"labels": {"click": []}, "features": FEATURES, "frequency_limit": 2, "missing": -999, "unknown": 0}
OPTIONS = {
    "format": "parquet",
    "split": "none",
    "shuffle": False,
    "format_options": clickprep.FormatOptions(part_files=1),
}
TYPES = {
    "click": pa.bool_(), "price": pa.float64(), "rating": pa.float32(), "shop": pa.float64(), "account": pa.int64(),
    "city": pa.dictionary(pa.int8(), pa.string()), "new": pa.bool_(), "visitor": pa.binary(16),
    "seen": pa.large_list(pa.float64()), "kinds": pa.list_(pa.dictionary(pa.int8(), pa.string())),
}  # fmt: skip


def random_rows(draw, count=60):
    def sometimes(value):
        return None if draw.random() < 0.15 else value

    def items(choices):
        """A lone missing item has no spelling as joined text."""
        own = [sometimes(draw.choice(choices)) for _ in range(draw.randrange(5))]
        return [] if own == [None] else own

    return [
        {
            "click": draw.random() < 0.3,
            "price": sometimes(draw.choice([-999.0, 3.0, round(draw.lognormvariate(2, 1), 2)])),
            "rating": sometimes(draw.choice([0.1, 0.7, 4.0, 4.7, 19.9])),
            "shop": sometimes(draw.choice([0, 7, -12, 123456789012])),
            "account": 5120000000000000000 + draw.randrange(5),
            "city": sometimes(draw.choice(["Oslo", "OSLO", "New York", "Ås", "007", "1.10", "it's, here"])),
            "new": sometimes(draw.random() < 0.5),
            "visitor": sometimes(str(UUID(int=draw.randrange(4) << 100 | 0xABC))),
            "seen": items([0, 7, 8, 123456789012]),
            "kinds": items(["x", "New York", "a, b", "it's", "True"]),
        }
        for _ in range(count)
    ]


def expected_of(rows):
    """By the plain statement of the steps, from each value's one spelling."""

    def text(value):
        if isinstance(value, list):
            return "|".join(map(text, value))
        return (
            ""
            if value in (None, -999)
            else str(value).lower()
            if str(value) in ("True", "False")
            else str(value)
        )

    events = [{column: text(value) for column, value in row.items()} for row in rows]
    for event, row in zip(events, rows, strict=True):
        event["click"], event["flag"] = (
            str(int(row["click"])),
            "" if row["new"] is None else str(int(row["new"])),
        )
    return run_features(
        RECIPE | {"features": FEATURES | {"is_new": [{"from": "flag"}]}}, events, [True] * len(rows)
    )


def typed_table(rows):
    stored = [row | {"visitor": row["visitor"] and UUID(row["visitor"]).bytes} for row in rows]
    return pa.table({name: pa.array([row[name] for row in stored], kind) for name, kind in TYPES.items()})


def as_joined(rows):
    def joined(items):
        return "|".join("" if item is None else str(item) for item in items)

    return [row | {"seen": joined(row["seen"]), "kinds": joined(row["kinds"])} for row in rows]


def logs_of(rows, folder):
    frame = pd.DataFrame(rows)  # ids with gaps become floats
    frame.to_csv(folder / "pandas.csv", index=False)
    printed = {
        "seen": [json.dumps(row["seen"]) for row in rows],
        "kinds": [str(np.array(row["kinds"])) for row in rows],
    }
    frame.assign(**printed).to_csv(folder / "printed.csv", index=False, sep=";", decimal=",")
    with (folder / "joined.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(as_joined(rows))
    (folder / "lines.jsonl").write_text(
        "".join(json.dumps({k: v for k, v in row.items() if v is not None}) + "\n" for row in rows)
    )
    mixed = [
        row if at % 2 else own
        for at, (row, own) in enumerate(zip(as_joined(rows), frame.to_dict("records"), strict=True))
    ]
    (folder / "mixed.jsonl").write_text("".join(json.dumps(row) + "\n" for row in mixed))
    pq.write_table(typed_table(rows), folder / "typed.parquet", row_group_size=25)
    tables = {
        "pandas": frame.assign(
            visitor=[row["visitor"] and UUID(row["visitor"]) for row in rows],
            remark=[1, "late"] * (len(rows) // 2),
        ),
        "pandas objects": pd.DataFrame(mixed, dtype=object),
        "polars": pl.DataFrame(rows).cast(
            {"city": pl.Categorical, "rating": pl.Float32, "kinds": pl.List(pl.Categorical)}
        ),
        "arrow": typed_table(rows),
    }
    return {path.name: path for path in sorted(folder.iterdir())}, tables, mixed


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("each_parquet_reader")
def test_random_rows(tmp_path, seed):
    rows = random_rows(random.Random(seed))
    (tmp_path / "logs").mkdir()
    expected, (files, tables, mixed) = expected_of(rows), logs_of(rows, tmp_path / "logs")
    for name, log in (files | tables).items():
        clickprep.prepare(log, tmp_path / name, recipe=RECIPE, **OPTIONS)
        assert read_columns(tmp_path / name) == expected, name

    expected["click"] = [0] * len(rows)
    with files["pandas.csv"].open(newline="", encoding="utf-8") as file:
        requests = {
            "values": rows,
            "joined": as_joined(rows),
            "mixed": mixed,
            "text": list(csv.DictReader(file)),
        }
    for fitted in ("pandas.csv", "typed.parquet"):
        transform = clickprep.load_transform(tmp_path / fitted)
        for name, served in (requests | tables).items():
            assert columns_of(transform.encode(served), transform.schema) == expected, name
        for name, served in requests.items():
            single = [columns_of(transform.encode(row), transform.schema) for row in served]
            assert {key: [each[key][0] for each in single] for key in expected} == expected, name


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.usefixtures("each_parquet_reader")
def test_random_rows_under_the_role_flags(tmp_path, seed):
    rows = random_rows(random.Random(seed))
    (tmp_path / "logs").mkdir()
    files, tables, _ = logs_of(rows, tmp_path / "logs")
    roles = {"label": "click", "numerical": "price,rating", "categorical": "shop,account,city,new,visitor"}
    found = {}
    for name, log in (files | tables).items():
        manifest = clickprep.prepare(
            log, tmp_path / name, **roles, missing=-999, frequency_limit=2, **OPTIONS
        )
        found[name] = manifest.plan_digest, read_columns(tmp_path / name)
    assert [name for name in found if found[name] != found["joined.csv"]] == []
    assert (
        clickprep.load_transform(tmp_path / "pandas.csv").decode("shop", [1, 2, 3, 4]).count("123456789012")
        == 1
    )

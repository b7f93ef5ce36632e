"""A served row, and a served batch, equal what `prepare` wrote for the same rows."""

import math
import random
from contextlib import suppress
from datetime import datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

import clickprep
from clickprep_core.checks import CHECK_NAMES
from preproc.features.steps import STEPS
from preproc.features.steps.base import Step
from tests.recipe_reference import columns_of, make_events, read_by_request, read_columns
from tests.reference import make_rows, write_log

TOKENS = [
    "",
    "a",
    "b",
    " b ",
    '"b"',
    '" b"',
    '"x""y"',
    "7",
    "7.0",
    "-0.0",
    "1.10",
    "True",
    "TRUE",
    "true",
    "İz",
    "-12",
    "007",
    "null",
    "é",
    "New York",
    "t" * 40,
    "\xa0",
]
NUMBERS = [
    "",
    "NA",
    "null",
    "0",
    "-0",
    "1",
    "2",
    "3",
    "-7",
    " 4 ",
    '"5"',
    "2.5",
    "-0.125",
    "1e3",
    "+6",
    ".5",
    "70000",
]
NUMBERS += ["9007199254740993", "0.1", "0.00001234", "12345678901234567890123"]
TIMES = ["", "2026-03-01T23:59:59", "2026-02-28 07:00:00.250", "2025-12-31T23:30:00-02:00", "2026-03-07"]
TIMES += ["1772409599", "1772409599.5", "5", "-86401", "2024-02-29T00:00:00Z", "1969-12-31T23:59:59.999999"]
PARTS = ["hour", "weekday", "weekend", "day", "month"]
ONE_FILE = clickprep.FormatOptions(part_files=1)


def random_events(draw, count):
    def items():
        return [
            draw.choice(["", "a", " b", "7", "7.0", "False", "-12", "é ", "New York"])
            for _ in range(draw.randrange(6))
        ]

    return [
        {
            "token": draw.choice(TOKENS),
            "other": draw.choice(TOKENS[:4]),
            "number": draw.choice([*NUMBERS, repr(draw.lognormvariate(0, 3))]),
            "time": draw.choice(TIMES),
            "stamp": draw.choice(["", "14102100", "14103023"]),
            "items": "|".join(items()),
            "amounts": "|".join(draw.choices(NUMBERS[:10], k=draw.randrange(5))),
            "pair": draw.choice(["", "0.1|-0", "NA|7"]),
        }
        for _ in range(count)
    ]


def random_feature(draw):
    def some(*steps):
        return draw.sample(steps, draw.randrange(min(len(steps), 3) + 1))

    to_ids = draw.choice(["vocab", {"vocab": "shared"}, {"hash": draw.choice([2, 7, 10**6])}])
    arithmetic = some(
        *({"fill": value} for value in (-1.5, "mean", "median")),
        *({"clip": bounds} for bounds in ([None, 3], [-1, 100.5])),
        *({"log": 1}, {"log": -0.5}, "log_squared", "standardize", "min_max"),
    )
    number = draw.choice(
        [
            *[[{"from": "number"}, "number"]] * 3,
            [{"from": "time"}, {"time": draw.choice(PARTS)}],
            [
                {"from": "time"},
                {"time": {"part": draw.choice(PARTS), "unit": "ms", "zone": "Asia/Kathmandu"}},
            ],
            [{"from": "stamp"}, {"time": {"part": draw.choice(PARTS), "format": "%y%m%d%H"}}],
        ]
    )
    cuts, pad = (
        some({"first": 3}, {"last": 2}, "compact", "lower", "exact"),
        some({"pad": draw.choice([1, 3, {"size": 3, "side": "left"}])}),
    )
    amounts = [{"from": "amounts"}, {"split": "|"}, *some({"last": 3}, "compact", *arithmetic)]
    reduction = draw.choice(["count", "sum", "mean", {"mean": {"prior": 2}}, "min", "max", "latest"])
    return draw.choice(
        [
            [{"from": draw.choice(["token", ["token", "other"]])}, *some("lower", "exact"), to_ids],
            [{"from": "items"}, {"split": "|"}, *cuts, to_ids, *pad],
            [*number, *arithmetic],
            [*amounts, reduction],
            [*amounts, "number", draw.choice([to_ids, {"quantiles": 3}]), *pad],
            [{"from": "pair"}, {"split": "|"}, *arithmetic, {"vector": 2}],
            [{"from": "items"}, {"split": "|"}, *cuts, *draw.choice([["count"], ["latest", to_ids]])],
            [*number, *arithmetic, "exact", draw.choice([to_ids, {"buckets": [0, 2.5]}, {"quantiles": 4}])],
            draw.choice([[*number, {"at_least": 3}], [{"from": "token"}, {"one_of": ["b", 7]}]]),
        ]
    )


def forms_of(column, text):
    """The values that a caller may have for a log's field."""
    if not text:
        return ["", None, math.nan, np.float32("nan"), *([[], ()] if column == "items" else [])]
    forms = [text, np.str_(text), text.encode()]
    if column == "items":
        items = [int(item) if item in ("7", "-12") else item or None for item in text.split("|")]
        return [*forms, items, tuple(text.split("|")), np.array(text.split("|"))]
    with suppress(ValueError):
        if str(int(text)) == text:
            forms += [int(text), *([np.int64(text), float(text)] if len(text) < 15 else [])]
    with suppress(ValueError):
        if column == "number":
            forms += [float(text), np.float64(text)]
        elif column == "time" and text[4:5] == "-":
            time = datetime.fromisoformat(text.replace("Z", "+00:00"))
            utc = time.astimezone(timezone.utc) if time.tzinfo else time.replace(tzinfo=timezone.utc)
            forms += [
                time,
                np.datetime64(utc.replace(tzinfo=None)),
                utc.astimezone(timezone(timedelta(hours=9))),
            ]
    return forms


def features_of(batch, transform):
    columns = columns_of(batch, transform.schema)
    return {name: own for name, own in columns.items() if name not in transform.schema.labels}


def row_by_row(transform, rows):
    served = [features_of(transform.encode(row), transform) for row in rows]
    return {name: [value for each in served for value in each[name]] for name in served[0]}


@pytest.mark.parametrize("seed", range(5))
def test_random_recipes_and_rows(tmp_path, seed, request, monkeypatch):
    draw = random.Random(seed)
    events = random_events(draw, 40)
    features = {f"f{at}": random_feature(draw) for at in range(28)}
    recipe = {
        "features": features,
        "frequency_limit": 3,
        "unknown": seed % 3,
        "allow": CHECK_NAMES,
        "split": "none",
        "shuffle": False,
    }
    log = write_log(tmp_path / "log", [["row", *events[0]], *(["r", *each.values()] for each in events)])
    clickprep.prepare(log, tmp_path / "data", recipe=recipe, format="parquet", format_options=ONE_FILE)
    prepared = read_columns(tmp_path / "data")
    del prepared["label"]
    if seed % 2:
        request.getfixturevalue("cache")
    if seed == 0:  # a step is right without a twin of its own
        for step in {*STEPS.values(), *Step.__subclasses__()}:
            if "apply_one" in vars(step) and step.__module__.startswith("preproc"):
                monkeypatch.delattr(step, "apply_one")
    transform = clickprep.load_transform(tmp_path / "data")
    assert transform.schema == clickprep.open_dataset(tmp_path / "data").schema

    mixed = [{c: draw.choice(forms_of(c, text)) for c, text in event.items()} for event in events]
    sparse = [{"Row": 1} | {c.upper(): v for c, v in row.items() if v is not None} for row in mixed]
    lists = [event | {"items": event["items"].split("|") if event["items"] else []} for event in events]
    for rows in (events, mixed, sparse):
        assert row_by_row(transform, rows) == prepared
    for rows in (events, mixed, sparse, lists, pa.Table.from_pylist(events), pa.Table.from_pylist(lists)):
        assert features_of(transform.encode(rows), transform) == prepared

    for row in mixed[:8]:
        shared = dict(draw.sample(sorted(row.items()), draw.randrange(len(row))))
        candidates = [{c: value for c, value in event.items() if c not in shared} for event in events]
        merged = features_of(transform.encode([shared | own for own in candidates]), transform)
        for rows in (candidates, pa.Table.from_pylist(candidates)):
            assert features_of(transform.encode(rows, shared), transform) == merged


@pytest.mark.parametrize(
    "flags",
    [{}, {"dense_missing": "log-offset", "dense_offset": 2.5, "max_cardinality": 4}, {"dense_log": False}],
)
def test_role_flags(tmp_path, flags):
    rows = make_rows(60)
    options = {"frequency_limit": 2, "split": "none", "shuffle": False, "format_options": ONE_FILE, **flags}
    clickprep.prepare(write_log(tmp_path / "log", rows), tmp_path / "data", format="parquet", **options)
    transform, prepared = clickprep.load_transform(tmp_path / "data"), read_columns(tmp_path / "data")
    assert transform.schema == clickprep.open_dataset(tmp_path / "data").schema
    del prepared["label"]
    names = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
    unlabelled = [tuple(row[1:]) for row in rows]
    named, numbered = ([dict(zip(keys, row, strict=True)) for row in rows] for keys in (names, range(40)))
    for served in (rows, unlabelled, named, numbered, np.array(rows)):
        assert row_by_row(transform, served) == prepared
        assert features_of(transform.encode(served), transform) == prepared
    for prefix in ("", "column_"):
        table = pa.table(list(zip(*unlabelled, strict=True)), [f"{prefix}{at}" for at in range(39)])
        assert features_of(transform.encode(table), transform) == prepared


def test_labels_weights_and_where_play_no_part(shop, tmp_path):
    prepared = {key: row for rows in read_by_request(shop).values() for key, row in rows.items()}
    clickprep.transcode(shop, tmp_path / "copy", format="parquet")
    transform = clickprep.load_transform(tmp_path / "copy")
    events = [event | {"click": "maybe", "sample_weight": -1} for event in make_events(400)]
    batch = transform.encode(events)
    assert batch.labels.shape == (400, 3) and not batch.labels.any() and batch.weights is None
    served = features_of(batch, transform)
    kept = {
        at: prepared[event["request_id"]]
        for at, event in enumerate(events)
        if event["request_id"] in prepared
    }
    assert 100 < len(kept) < 400
    assert all(served[name][at] == row[name] for at, row in kept.items() for name in served)

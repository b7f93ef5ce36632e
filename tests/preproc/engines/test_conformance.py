"""One suite for every engine: the rules, and the same bytes as the local engine on one worker."""

import gzip
import json
import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clickprep
from preproc.pipeline import executors
from tests import shop_job
from tests.preproc.engines.setups import all_setups
from tests.recipe_reference import (
    RECIPE,
    as_rows,
    expected_of_recipe,
    make_events,
    read_by_request,
    read_columns,
)
from tests.reference import (
    as_text,
    assert_follows_rules,
    contents,
    decoded,
    encoded,
    like_criteo,
    make_rows,
    vocabulary,
    write_days,
    write_log,
)
from transcode.batch import SPLITS

SETUPS = all_setups()


@pytest.fixture(scope="module", params=[pytest.param(name, marks=s.marks) for name, s in SETUPS.items()])
def engine(request, tmp_path_factory):
    """Keywords for `prepare`."""
    with SETUPS[request.param].start(tmp_path_factory.mktemp(request.param)) as keywords:
        yield keywords


@pytest.fixture
def prepare(engine, tmp_path):
    def prepare_and_compare(inputs, **options):
        options = like_criteo(options["num_numerical"]) | options if "num_numerical" in options else options
        ours, plain = tmp_path / "dataset", tmp_path / "plain"
        manifest = clickprep.prepare(inputs, ours, overwrite=True, **engine, **options)
        expected = clickprep.prepare(inputs, plain, overwrite=True, workers=1, **options)
        assert contents(ours) == contents(plain)
        for key in ("rows", "statistics", "inputs", "vocabulary_digest"):
            assert getattr(manifest, key) == getattr(expected, key)
        assert (manifest.engine, manifest.device) == (
            engine.get("engine", "local"),
            engine.get("device", "cpu"),
        )
        return ours

    return prepare_and_compare


@pytest.mark.core
def test_criteo_days(prepare, tmp_path):
    rows = make_rows(1101)
    days = write_days(tmp_path / "logs", [rows[at : at + 100] for at in range(0, 1000, 100)] + [rows[1000:]])
    assert_follows_rules(prepare(days, frequency_limit=3), rows, (1000, 50), dense=13, limit=3)


@pytest.mark.core
def test_validation_may_come_before_test(prepare, tmp_path):
    rows = make_rows(121, dense=1, tokens=2)
    days = write_days(tmp_path / "logs", [rows[:100], rows[100:]])
    dataset = prepare(days, num_numerical=1, frequency_limit=2, split="last-day-validation-first")
    expected = encoded(rows, dense=1, limit=2)
    assert (decoded(dataset, "validation"), decoded(dataset, "test")) == (expected[100:111], expected[111:])


@pytest.mark.core
def test_tokens_rank_by_count_then_by_bytes(prepare, tmp_path):
    long = "x" * 40
    once = [
        "0",
        "00",
        "00000000",
        "1.10",
        "1e3",
        "B",
        "None",
        "\\N",
        "a",
        "a b",
        "ab",
        "abcdefgh",
        "abcdefghi",
    ]
    once += ["nan", "null", long + "a", long + "b", "é", "\uff5e", "\U0001f600"]
    tokens = [*reversed(once), "z", "z", "z", "0b", "0b", "0a", "0a", ""]
    log = write_log(tmp_path / "log", [["1", token, ""] for token in tokens])
    dataset = prepare(log, num_numerical=0, frequency_limit=1, split="none", shuffle=False)
    assert vocabulary(dataset, 0) == [("z", 3), ("0a", 2), ("0b", 2), *((token, 1) for token in once)]
    assert [row[1] for row in decoded(dataset, "train")] == [*range(23, 3, -1), 1, 1, 1, 3, 3, 2, 2, 0]
    assert vocabulary(dataset, 1) == []


@pytest.mark.core
@pytest.mark.parametrize("odd", ["7.0", "True"])
def test_a_token_has_one_spelling_though_the_engine_parses_the_rest(prepare, tmp_path, odd):
    rows = [["1", "2.0", token, "v1.5"] for token in ["7", "true", "007", "1.10"] * 5]
    days = write_days(tmp_path / "logs", [rows, [*rows, ["0", "1", odd, "v1.5"]], rows])
    dataset = prepare(days, num_numerical=1, frequency_limit=1)
    counts = {"007": 15, "1.10": 15, "7": 15 + (odd == "7.0"), "true": 15 + (odd == "True")}
    assert dict(vocabulary(dataset, 0)) == counts


FUSED_PLANS = {
    "flags": {
        **like_criteo(2),
        "dense_missing": "log-offset",
        "missing": "-1",
        "max_cardinality": 9,
    },
    "recipe": {"recipe": {"labels": [0], "features": {"1-2": [{"log": 1}], "3-11": ["vocab"]}}},
}


@pytest.mark.parametrize("plan", FUSED_PLANS)
def test_one_pass_gives_what_the_stages_give(prepare, tmp_path, monkeypatch, plan):
    log, options = write_log(tmp_path / "log", make_rows(300, dense=2, tokens=9)), FUSED_PLANS[plan]
    with monkeypatch.context() as patch:
        patch.setattr(executors, "encode_in_stages", None)
        fused = prepare(log, frequency_limit=2, **options)
    monkeypatch.setattr(executors, "fused_job", lambda pipeline: None)
    staged = clickprep.prepare(log, tmp_path / "staged", frequency_limit=2, **options)
    assert contents(fused) == contents(tmp_path / "staged")
    own = clickprep.Manifest.find(fused)
    assert replace(own, engine="local", device="cpu", shared_reader_rows=None) == staged


def test_lists_that_are_all_empty(prepare, tmp_path):
    log = write_log(tmp_path / "log", [["row", "seen"], *([str(row), ""] for row in range(9))])
    recipe = {"features": {"seen": [{"split": "|"}, "vocab"]}, "split": "none"}
    assert read_columns(prepare(log, recipe=recipe, format="norm"))["seen"] == [[]] * 9


def test_dense_values(prepare, tmp_path):
    fields = ["", "-4", "-3", "-2", "-1", "0", "7", "16381", "2.5", "1e3", "3000000000", "9007199254740993"]
    log = write_log(tmp_path / "log", [["0", field, "a"] for field in fields])
    dataset = prepare(log, num_numerical=1, split="none", shuffle=False, format="raw")
    shifted = [1, 1, 1, 1, 2, 3, 10, 16384, 5.5, 1003, 3000000003, 9007199254740996]
    found = np.fromfile(dataset / "train" / "data.bin", np.float32)[1::3]
    assert found.tolist() == np.float32([math.log(value) for value in shifted]).tolist()
    statistics = json.loads((dataset / "manifest.json").read_text())["statistics"]
    assert statistics["dense"] == [{"column": 1, "missing": 1, "clipped": 2}]


def test_limits_and_caps_per_column(prepare, tmp_path):
    log = write_log(tmp_path / "log", [["0", "1", *token * 4] for token in "aaabbccd"])
    dataset = prepare(log, num_numerical=1, frequency_limit="2,3:3,4:0,5:9", max_cardinality="2:3")
    kept = ["".join(token for token, _ in vocabulary(dataset, column)) for column in range(4)]
    assert kept == ["ab", "a", "abcd", ""]
    assert json.loads((dataset / "model_size.json").read_text()) == {"_c2": 2, "_c3": 1, "_c4": 4, "_c5": 0}


def test_fit_on_train(prepare, tmp_path):
    rows = make_rows(505, dense=2, tokens=3)
    dataset = prepare(write_log(tmp_path / "log", rows), num_numerical=2, frequency_limit=2, fit_on="train")
    assert_follows_rules(dataset, rows, (404, 50), dense=2, limit=2, counted=404)


def test_saved_vocabulary_on_unlabelled_logs(prepare, tmp_path):
    old, new = make_rows(300, 1, dense=2, tokens=3), make_rows(200, 2, dense=2, tokens=3)
    clickprep.prepare(
        write_log(tmp_path / "old", old), tmp_path / "fitted", **like_criteo(2), frequency_limit=2
    )
    dataset = prepare(write_log(tmp_path / "new", [row[1:] for row in new]), vocabulary=tmp_path / "fitted")
    assert decoded(dataset, "test") == [(0, *row[1:]) for row in encoded(old + new, 2, 2, counted=300)[300:]]


def test_forms_of_input(prepare, tmp_path):
    rows, names = make_rows(500, dense=2, tokens=3), ["label", "I1", "I2", "C1", "C2", "C3"]
    logs = tmp_path / "odd, [name] *"
    write_log(logs / "day_0.csv", [names, *rows[:100]], separator=",", newline="\r\n")
    (logs / "day_1").write_bytes(gzip.compress(as_text([names, *rows[100:200]]).encode()))
    write_log(
        logs / "day_2.gz", [names, *([f' "{f}" ' for f in row] for row in rows[200:300]), [""]], separator=";"
    )
    columns = {name: [row[at] or None for row in rows[300:400]] for at, name in enumerate(names)}
    columns |= {name: pa.array([v and int(v) for v in columns[name]], pa.int32()) for name in names[:3]}
    pq.write_table(pa.table(dict(reversed(columns.items()))), logs / "day_3.parquet", row_group_size=30)
    write_log(logs / "day_4", [names, *rows[400:450], [""], *rows[450:]])
    assert_follows_rules(
        prepare(logs, frequency_limit=2, dense_log=True, fit_on="all"), rows, (400, 50), dense=2, limit=2
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        pytest.param(b"1\t5\ta", "found 3 fields, expected 4", marks=pytest.mark.core),
        (b"1\t5\ta\tb\t", "found 5 fields, expected 4"),
        (b"2\t5\ta\tb", "column 0: the label '2' is not 0 or 1"),
        (b"1\t5d\ta\tb", "column 1: '5d' is not a finite number"),
        (b"1\t5\ta\t\xff", "column 3: the token is not UTF-8"),
    ],
    ids=["short", "long", "label", "number", "bytes"],
)
def test_bad_row_is_named(engine, tmp_path, line, cause):
    logs = write_days(tmp_path / "logs", [make_rows(50, seed, dense=1, tokens=2) for seed in range(3)])
    good = (logs / "day_1").read_bytes()
    (logs / "day_1").write_bytes(good + line + b"\n" + good)
    with pytest.raises(clickprep.InputError) as raised:
        clickprep.prepare(logs, tmp_path / "dataset", num_numerical=1, **engine)
    assert str(raised.value).startswith(f"{logs / 'day_1'}:51: {cause}")
    assert not (tmp_path / "dataset" / "feature_spec.yaml").exists()


def test_skipped_rows_are_saved(prepare, tmp_path):
    rows = make_rows(300, dense=1, tokens=2)
    log = write_log(tmp_path / "log", [*rows[:120], ["x", "1", "a", "b"], *rows[120:]])
    dataset = prepare(log, num_numerical=1, frequency_limit=2, on_bad_row="skip")
    assert_follows_rules(dataset, rows, (240, 30), dense=1, limit=2)
    assert json.loads((dataset / "bad_rows.jsonl").read_text()) == {
        "file": str(log),
        "line": 121,
        "reason": "column 0: the label 'x' is not 0 or 1",
        "text": "x\t1\ta\tb",
    }


def test_row_limit_and_named_splits(prepare, tmp_path):
    rows = make_rows(90, dense=1, tokens=2)
    logs = write_days(tmp_path / "logs", [rows[:30], rows[30:60], rows[60:]])
    named = {"train": [logs / "day_1", logs / "day_2"], "test": logs / "day_0"}
    dataset = prepare([], **named, num_numerical=1, frequency_limit=1, max_rows=30)
    assert_follows_rules(dataset, rows[30:40] + rows[60:70] + rows[:10], (20, 10), dense=1, limit=1)


def test_no_token_columns(prepare, tmp_path):
    rows = make_rows(40, dense=3, tokens=0)
    dataset = prepare(write_log(tmp_path / "log", rows), num_numerical=3)
    assert_follows_rules(dataset, rows, (32, 4), dense=3, limit=15)


@pytest.mark.parametrize("format", ["norm", "parquet"])
def test_formats_with_part_files(prepare, tmp_path, format):
    rows = make_rows(200, dense=1, tokens=2)
    dataset = prepare(write_log(tmp_path / "log", rows), num_numerical=1, frequency_limit=2, format=format)
    [batch] = clickprep.open_dataset(dataset).batches("test")
    assert batch.ids[1].tolist() == [row[3] for row in encoded(rows, 1, 2)[160:180]]


@pytest.mark.core
def test_a_feature_recipe(prepare, tmp_path):
    events = make_events(400)
    logs = write_days(tmp_path / "logs", [as_rows(events[:150]), as_rows(events[150:])])
    assert read_by_request(prepare(logs, recipe=RECIPE, format="parquet")) == expected_of_recipe(events)


def test_joins_and_pasts(prepare, tmp_path):
    logs = shop_job.write_shop(tmp_path / "shop")
    first = prepare(logs / "day_[01].csv", recipe=shop_job.RECIPE).rename(tmp_path / "first")
    assert any(read_columns(first)["clicked"])
    assert any(read_columns(prepare(logs / "day_2.csv", extend=first))["spent"])


def test_a_saved_feature_recipe(prepare, tmp_path):
    events = make_events(200)
    recipe = {
        "features": {"history": [{"split": "|"}, "vocab"]},
        "unknown": 2,
        "split": "none",
        "shuffle": False,
    }
    log = write_log(tmp_path / "log", as_rows(events))
    clickprep.prepare(log, tmp_path / "fitted", recipe=recipe, format="norm")
    dataset = prepare(log, vocabulary=tmp_path / "fitted", format="norm")
    assert read_columns(dataset, "test") == read_columns(tmp_path / "fitted")


@pytest.mark.parametrize("steps", [["vocab"], ["lower", "vocab"]], ids=["one pass", "in stages"])
def test_a_vocabulary_that_starts_from_a_file(prepare, tmp_path, steps):
    start = write_log(tmp_path / "start", [["token", "id"], ["z", "1"], ["c", "2"], ["e", "3"]])
    recipe = {"features": {"x": steps, "y": ["vocab"]}, "vocabularies": {"x": {"start_from": start}}}
    log = write_log(tmp_path / "log", [["x", "y"], *([token, token] for token in "cdddaabee")])
    dataset = prepare(log, recipe=recipe, frequency_limit=2, split="none", shuffle=False, format="parquet")
    assert vocabulary(dataset, 0) == [("z", 0), ("c", 0), ("e", 0), ("d", 3), ("a", 2)]
    assert read_columns(dataset) == {
        "label": [0] * 9,
        "x": [2, 4, 4, 4, 5, 5, 0, 3, 3],
        "y": [0, 1, 1, 1, 2, 2, 0, 3, 3],
    }


def test_an_extended_vocabulary(prepare, tmp_path):
    old = write_log(tmp_path / "old", [["0", token] for token in "bbaac"])
    clickprep.fit(old, tmp_path / "fitted", **like_criteo(0), frequency_limit=2)
    dataset = prepare(
        write_log(tmp_path / "new", [["0", token] for token in "cdddccb"]), extend=tmp_path / "fitted"
    )
    assert vocabulary(dataset, 0) == [("a", 2), ("b", 2), ("c", 3), ("d", 3)]


@pytest.mark.parametrize(
    "split",
    [{"by": "ts", "shares": [0.6, 0.2, 0.2]}, {"random": [0.6, 0.2, 0.2]}, {"group": "user_id"}],
    ids=str,
)
def test_splits_that_go_row_by_row(prepare, tmp_path, split):
    events = make_events(400)
    logs = write_days(tmp_path / "logs", [as_rows(events[:150]), as_rows(events[150:])])
    recipe = {"features": {"user_id": ["vocab"]}, "carry": ["ts"], "split": split, "allow": "empty-split"}
    dataset = prepare(logs, recipe=recipe, format="parquet")
    train, test, validation = (
        pq.read_table(dataset / f"carry/{own}.parquet")["ts"].to_pylist() for own in SPLITS
    )
    assert sorted(train + test + validation) == sorted(event["ts"] for event in events)
    assert (
        (max(train) < min(test) <= max(test) < min(validation))
        if "by" in split
        else min(test + validation) < max(train)
    )

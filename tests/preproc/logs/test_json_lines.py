"""JSON Lines give the dataset of the same table as CSV."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.preproc.logs.small_log import BOTH_WAYS, CLEAN, FLAGS, NAMES, ROWS, saved
from tests.preproc.prepare.tiny_tasks import tiny_tasks
from tests.reference import contents, vocabulary

OBJECTS = [
    dict(zip(NAMES, [int(won), json.loads(bid or "null"), *rest], strict=True)) for won, bid, *rest in ROWS
]


def as_lines(objects, newline="\n"):
    return "".join(json.dumps(each) + newline for each in objects)


TEXT = as_lines(OBJECTS)
FORMS = {
    "plain": TEXT,
    "gzip": gzip.compress(TEXT.encode()),
    "utf-16": TEXT.encode("utf-16"),
    "bom and blank lines": "\ufeff" + as_lines(OBJECTS, "\r\n\r\n"),
    "no nulls": as_lines({k: v for k, v in each.items() if v is not None} for each in OBJECTS),
    "mixed types": as_lines(each | {"bid": str(each["bid"])} if each["won"] else each for each in OBJECTS),
    "boolean labels": as_lines(each | {"won": bool(each["won"])} for each in OBJECTS),
    "signed labels": as_lines(each | {"won": 2 * each["won"] - 1} for each in OBJECTS),
    "an unused list of objects": as_lines(each | {"note": [{"a": 1}]} for each in OBJECTS),
}


@BOTH_WAYS
@pytest.mark.parametrize("form", FORMS)
def test_form(prepare, clean, tmp_path, form, roles):
    with tiny_tasks(task_rows=30, working_bytes=10**6):
        found = prepare(saved(tmp_path, FORMS[form]), **roles)
    assert contents(found) == clean(roles)


@BOTH_WAYS
def test_signed_labels_in_parquet(prepare, tmp_path, roles):
    table = pa.Table.from_pylist([each | {"won": 2 * each["won"] - 1} for each in OBJECTS])
    pq.write_table(table, tmp_path / "signed")
    assert contents(prepare(tmp_path / "signed", **roles)) == contents(
        prepare(saved(tmp_path, CLEAN), **roles)
    )


def test_folders(prepare, tmp_path):
    (parts := tmp_path / "parts").mkdir()
    saved(parts, as_lines(OBJECTS[:1]), "part-0.json")
    saved(parts, as_lines([{"won": 0, "town": "t1"}]), "part-1.json")
    saved(parts, as_lines(OBJECTS[2:]), "part-2.json")
    saved(parts, '{"rows": 60}', "metadata.json")
    (described := tmp_path / "described").mkdir()
    saved(described, CLEAN, "log.csv")
    saved(described, '{"rows": 60}', "run-1.json")
    assert contents(prepare(parts, **FLAGS)) == contents(prepare(described, **FLAGS))


@pytest.mark.parametrize("newline", ["\n", "\n\n"], ids=["by Arrow", "by line"])
def test_nested_keys_lists_and_numbers_as_tokens(prepare, tmp_path, newline):
    ids = [7, 7.0, 2.5, None, 12345678901.0]
    objects = [{"won": n % 2, "user": {"id": id}, "seen": [n % 2, 5]} for n, id in enumerate(ids)]
    recipe = {"labels": ["won"], "features": {"user.id": ["vocab"], "seen": ["vocab"]}}
    log = saved(tmp_path, as_lines([*objects, {"won": 0, "user": None}], newline))
    dataset = prepare(log, recipe=recipe, frequency_limit=1, split="none", format="parquet")
    tokens = [pq.read_table(path)["token"].to_pylist() for path in (dataset / "vocabulary").glob("*.parquet")]
    assert sorted(tokens) == [["5", "0", "1"], ["7", "12345678901", "2.5"]]


def test_long_ids_beside_floats_stay_exact(prepare, tmp_path):
    log = saved(tmp_path, as_lines({"label": 1, "C1": id} for id in [2**53 + 1, 2**53 + 1, 3.0]))
    assert vocabulary(prepare(log), 0) == [(str(2**53 + 1), 2)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"won": 1, "bid', "log:61: is not JSON"),
        (b"null", "log:61: expected an object with the key 'won'"),
        (b'{"won": 1}{"won": 0}', "log:61: is not JSON: Extra data"),
        (b'{"won": 2}', "log:61: column 0 (won): the label 2 is not 0 or 1"),
        (b'{"won": 1, "bid": "high"}', "log:61: column 1 (bid): 'high' is not a finite number"),
        (b'{"won": 1, "town": "\xe9"}', "log:61: column 2 (town): the token is not UTF-8"),
    ],
)
def test_bad_lines(prepare, refusal, tmp_path, line, message):
    log = saved(tmp_path, TEXT.encode() + line + b"\n" + TEXT.encode())
    with tiny_tasks(task_rows=25, working_bytes=10**6):
        assert refusal(log, **FLAGS).startswith(message)
        skipped = prepare(log, on_bad_row="skip", **FLAGS) / "bad_rows.jsonl"
    assert json.loads(skipped.read_text())["line"] == 61


@pytest.mark.parametrize("indent", [None, 2])
def test_one_document_is_refused(refusal, tmp_path, indent):
    assert "is one JSON document" in refusal(saved(tmp_path, json.dumps(OBJECTS, indent=indent)), **FLAGS)

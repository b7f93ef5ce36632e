"""Every damaged or ambiguous input gets a message with its place and cause."""

import bz2
import gzip
import json
import lzma
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clickprep_core.text.dialect import MAX_COLUMNS, MAX_LINE_BYTES
from tests.preproc.prepare.test_input_forms import (
    KAGGLE,
    NAMES,
    ROWS,
    TEXT,
    parquet,
    tarred,
    with_dense,
    zipped,
)
from tests.preproc.prepare.tiny_tasks import tiny_tasks
from tests.reference import as_text, contents, write_days, write_log


def with_row(row, at=200):
    return as_text([*ROWS[:at], row, *ROWS[at:]]).encode(errors="surrogateescape")


def with_field(position, field):
    return with_row([*ROWS[0][:position], field, *ROWS[0][position + 1 :]])


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]


FULL_ROWS = [[*row[:-2], "eeeeeeee", "ffffffff"] for row in ROWS]
FAULTS = {
    "empty": (b"", "day_0: the file is empty"),
    "empty gzip": (gzip.compress(b""), "day_0: the file is empty"),
    "blank": (b"\n \n", "day_0: the file holds only blank lines"),
    "header alone": (as_text([NAMES]).encode(), "day_0: day_0 is empty"),
    "cut gzip": (gzip.compress(TEXT * 40)[:-500], "day_0: the gzip data is cut short or damaged"),
    "gzip checksum": (flipped(gzip.compress(TEXT * 40), -6), "day_0: the gzip data is cut short or damaged"),
    "cut zstd": (
        pa.compress(TEXT, "zstd", asbytes=True)[:-50],
        "day_0: the zstd data is cut short or damaged",
    ),
    "cut bz2": (bz2.compress(TEXT)[:-50], "day_0: the bz2 data is cut short or damaged"),
    "cut xz": (lzma.compress(TEXT)[:-50], "day_0: the xz data is cut short or damaged"),
    "cut zip": (zipped(KAGGLE)[:-50], "day_0: the zip data is cut short or damaged"),
    "cut tar.gz": (tarred(KAGGLE)[:-500], "day_0: the gzip data is cut short or damaged"),
    "cut parquet": (parquet(ROWS)[:-50], "day_0: the Parquet data is cut short or damaged"),
    "parquet page": (
        flipped(parquet(ROWS, write_page_checksum=True), 5000),
        "day_0: the Parquet data is cut short or damaged",
    ),
    "parquet in gzip": (gzip.compress(parquet(ROWS)), "day_0: parquet inside gzip is not read"),
    "web page": (b"\n<!DOCTYPE html><title>403</title>", "day_0:1: is a web page"),
    "lfs pointer": (
        b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
        "day_0:1: is a Git LFS pointer",
    ),
    "spreadsheet": (zipped({"[Content_Types].xml": b"<x/>"}), "day_0: is a spreadsheet"),
    "cut utf-16": (TEXT.decode().encode("utf-16")[:-1], "day_0: the utf-16 text is cut short or damaged"),
    "cut last line": (TEXT[:-100], "day_0:300: found "),
    "lone short row": (
        as_text([*FULL_ROWS[:9], ROWS[0][:30], *FULL_ROWS]).encode(),
        "day_0:10: found 30 fields, expected 40",
    ),
    "short first row": (
        with_row(ROWS[0][:3], at=0),
        "day_0:1: found 3 fields, expected 40; the row is cut short before column 3",
    ),
    "short rows in one stretch": (
        as_text([*(r[:39] for r in FULL_ROWS[:50]), *FULL_ROWS]).encode(),
        "day_0:1: found 39 fields",
    ),
    "trimmed into dense": (
        as_text(row[: 3 if at == 70 else 40 - at % 2] for at, row in enumerate(FULL_ROWS)).encode(),
        "day_0:71: found 3 fields, expected 40",
    ),
    "too many fields": (with_row([*ROWS[0], "x"]), "day_0:201: found 41 fields, expected 40"),
    "one long row among full ones": (
        as_text([*FULL_ROWS, [*ROWS[0], "x"]]).encode(),
        "day_0:301: found 41 fields, expected 40",
    ),
    "label": (with_field(0, "-1"), "day_0:201: column 0: the label '-1' is not 0 or 1"),
    "no label": (with_field(0, ""), "day_0:201: column 0: the label '' is not 0 or 1"),
    "first label": (with_row(["x", *ROWS[0][1:]], at=0), "day_0:1: column 0: the label 'x' is not 0 or 1"),
    "second header": (
        as_text([NAMES, *ROWS, NAMES]).encode(),
        "day_0:302: column 0 (label): the label 'label'",
    ),
    "number": (with_field(3, "12x"), "day_0:201: column 3: '12x' is not a finite number"),
    "infinity": (with_field(3, "1e999"), "day_0:201: column 3: '1e999' is not a finite number"),
    "thousands commas": (
        as_text(with_dense(lambda f: f and f"{int(f):,}")).encode(),
        "may be a decimal or have a thousands mark",
    ),
    "thousands dots": (
        as_text(with_dense(lambda f: f and f"{int(f):,}".replace(",", ".")), ";").encode(),
        "may be a decimal or have a thousands mark",
    ),
    "latin-1": (with_field(20, "caf\udce9"), "day_0:201: column 20: the token is not UTF-8"),
    "open quote": (
        with_field(20, '"open') + with_field(20, '"shut"'),
        "day_0:201: column 20: a quote opens and does not close",
    ),
    "other width": (
        as_text(row[:12] for row in ROWS).encode(),
        "day_0: cannot tell what its 12 columns hold",
    ),
    "endless line": (b"1" * (MAX_LINE_BYTES + 1), "day_0:1: the line is longer than 8 MiB"),
    "endless later line": (
        gzip.compress(TEXT * 9 + b"1" * 3 * MAX_LINE_BYTES, 1),
        "day_0:2701: the line is longer than 8 MiB",
    ),
    "endless columns": (b"1\t" * 10**6, f"day_0:1: has more than {MAX_COLUMNS} columns"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault(refusal, tmp_path, fault):
    data, message = FAULTS[fault]
    (tmp_path / "day_0").write_bytes(data)
    assert message in refusal(tmp_path / "day_0")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": [0, None]}, "log:2: column 0 (label): the label None is not 0 or 1"),
        ({"I1": [1.5, math.inf]}, "log:2: column 1 (I1): inf is not a finite number"),
        ({"I1": ["1", "one"]}, "log:2: column 1 (I1): 'one' is not a finite number"),
        ({"C1": [b"a", b"\xff"]}, "log:2: column 2 (C1): the token is not UTF-8 text"),
        ({"C1": [1.5, 1e17]}, "log:2: column 2 (C1): the token 1e+17 is a float too large to be exact"),
        ({"C1": [[1], [2]]}, "log: column 'C1' has the type list"),
    ],
)
@pytest.mark.usefixtures("each_parquet_reader")
def test_parquet_fault(refusal, tmp_path, columns, message):
    pq.write_table(
        pa.table({"label": [0, 1], "I1": [1, 2], "C1": ["a", "b"]} | columns),
        tmp_path / "log",
        row_group_size=1,
    )
    with tiny_tasks(task_rows=1):
        assert refusal(tmp_path / "log").startswith(message)


def test_missing_input(refusal, tmp_path):
    (tmp_path / "folder").mkdir()
    assert refusal(tmp_path / "day_0") == "day_0: no such file"
    assert refusal(tmp_path / "folder") == "folder: found no log files"
    assert refusal(f"{tmp_path}/day_*") == "day_*: found no log files"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("day_1.gz", "logs/day_1.gz: looks like logs/day_1 in another form"),
        ("day_1.bak", "logs/day_1.bak: day_1 is also present as logs/day_1"),
        ("day_01", "day_1 is also present as"),
        ("old/day_1", "logs/old/day_1: day_1 is also present as logs/day_1"),
        ("day=2015-02-15", "days are both numbered and dated"),
        ("day_2/_SUCCESS", "logs/day_2: the day is empty"),
    ],
)
def test_days_that_clash(refusal, tmp_path, name, message):
    write_log(write_days(tmp_path / "logs", [ROWS, ROWS]) / name, ROWS)
    assert message in refusal(tmp_path / "logs")


def test_files_that_disagree(refusal, tmp_path):
    narrow = write_days(tmp_path / "narrow", [ROWS, [row[:30] for row in FULL_ROWS]])
    assert refusal(narrow) == "narrow/day_1: has 30 columns, but narrow/day_0 has 40"
    renamed = write_days(tmp_path / "renamed", [[NAMES, *ROWS], [[*NAMES[:-1], "C27"], *ROWS]])
    assert refusal(renamed).startswith("renamed/day_1: its categorical columns are")


def test_a_gap_in_the_days_is_a_warning(prepare, tmp_path, notices):
    write_log(write_days(tmp_path / "logs", [ROWS]) / "day_3", ROWS[1:])
    prepare(tmp_path / "logs")
    assert "2 days are missing between day_0 and day_3" in notices.text


def test_the_first_fault_is_named_however_the_file_is_cut(refusal, tmp_path):
    log = write_log(tmp_path / "log", [NAMES, *ROWS[:150], [""], ["bad"], *ROWS[150:], ["worse"]])
    with tiny_tasks(task_rows=16, working_bytes=10**6):
        assert refusal(log, workers=4).startswith("log:153: found 1 field, expected 40")


def test_skipping(prepare, refusal, tmp_path, notices):
    log = write_log(tmp_path / "log", [NAMES, *ROWS[:150], [""], ["bad"], *ROWS[150:], ["2", *ROWS[0][1:]]])
    with tiny_tasks(task_rows=64, working_bytes=10**6, block_rows=50):
        dataset = prepare(log, on_bad_row="skip")
    assert contents(dataset) == contents(prepare(write_log(tmp_path / "clean", ROWS)))
    skipped = [json.loads(line) for line in (dataset / "bad_rows.jsonl").read_text().splitlines()]
    assert [(row["line"], row["text"][:1]) for row in skipped] == [(153, "b"), (304, "2")]
    assert "skipped 2 bad rows" in notices.text
    message = refusal(log, on_bad_row="skip", max_bad_share=0.005)
    assert message.startswith("log:153: ")
    assert "2 of 302 rows are bad, more than the 0.5% that may be skipped" in message


@pytest.mark.usefixtures("each_parquet_reader")
def test_skipping_in_parquet(prepare, tmp_path):
    (tmp_path / "log").write_bytes(
        parquet([*ROWS[:150], ["2", *ROWS[0][1:]], *ROWS[150:]], row_group_size=40)
    )
    with tiny_tasks(task_rows=64, working_bytes=10**6, block_rows=50):
        dataset = prepare(tmp_path / "log", on_bad_row="skip")
    assert contents(dataset) == contents(prepare(write_log(tmp_path / "clean", ROWS)))
    assert json.loads((dataset / "bad_rows.jsonl").read_text())["line"] == 151


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frequency_limit": "ten"}, "frequency_limit: 'ten' is not a whole number"),
        ({"frequency_limit": -1}, "frequency_limit: -1 is not a whole number"),
        ({"frequency_limit": "15,3:2"}, "frequency_limit: field 3 holds no tokens; those are 14 to 39"),
        ({"split": "0.8,0.1"}, "split: '0.8,0.1' is not last-day, none, or three fractions"),
        ({"split": "0.8,0.1,0.2"}, "split: '0.8,0.1,0.2' is not"),
        ({"label": "click"}, "log: label: no column 'click'; it has no header"),
        (
            {"numerical": "1-14", "categorical": "14-39"},
            "log: column 14 is given as numerical and as categorical",
        ),
        ({"recipe": "criteo"}, "criteo: no such file, and not among the recipes (avazu_x4, criteo_x4,"),
        ({"memory_limit": "100MB"}, "a memory limit of 100 MB is too small; the minimum is 480 MB"),
        ({"memory_limit": "lots"}, "'lots' is not a size"),
        ({"device": "gpu"}, "the local engine does not run on 'gpu'"),
        ({"vocabulary": "/"}, "/: holds no vocabulary"),
    ],
)
def test_bad_settings(refusal, tmp_path, options, message):
    assert refusal(write_log(tmp_path / "log", ROWS), **options).startswith(message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frequency_limt: 3", "recipe.yaml: frequency_limt: no such setting; did you mean frequency_limit?"),
        ("shuffle: 'no'", "recipe.yaml: shuffle: expected true or false, found 'no'"),
        ("- 3", "recipe.yaml: expected a mapping of settings"),
    ],
)
def test_bad_recipes(refusal, tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)
    assert refusal(write_log(tmp_path / "log", ROWS), recipe=tmp_path / "recipe.yaml").startswith(message)


def test_a_saved_vocabulary_must_fit_and_be_whole(prepare, refusal, tmp_path):
    fitted = prepare(log := write_log(tmp_path / "log", ROWS))
    assert refusal(log, vocabulary=fitted, dense_offset=1).startswith("dense_offset is 1, but the vocabulary")
    narrow = write_log(tmp_path / "narrow", [row[:30] for row in FULL_ROWS])
    assert "is for 13 dense and 26 token columns" in refusal(narrow, vocabulary=fitted)
    path = fitted / "vocabulary" / "cat_3.parquet"
    path.write_bytes(flipped(path.read_bytes(), 40))
    assert "cat_3.parquet: is missing, or differs from its checksum" in refusal(log, vocabulary=fitted)

"""A key of `key=value` folders gives what a column of its values gives."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clickprep
from tests.reference import contents, make_rows, write_log

NAMES = ["label", "I1", "C1"]
FOLDERS = {
    "slot=1/city=S%C3%A3o Paulo%2FSP": ["1", "São Paulo/SP"],
    "slot=2.5/city=__HIVE_DEFAULT_PARTITION__": ["2.5", ""],
    "slot=__HIVE_DEFAULT_PARTITION__/city=rome": ["", "rome"],
}
ROLES = {"numerical": "I1,slot", "categorical": "C1,city"}


def write_parquet(path, rows):
    path.parent.mkdir(parents=True)
    pq.write_table(pa.table(list(map(list, zip(*rows[1:], strict=True))), rows[0]), path)


@pytest.mark.parametrize("write", [write_log, write_parquet])
@pytest.mark.usefixtures("each_parquet_reader")
def test_keys_as_columns(prepare, tmp_path, write):
    flat = [[*NAMES, "slot", "city"]]
    for seed, (folder, values) in enumerate(FOLDERS.items()):
        rows = [[*row[:2], f"long token {row[2]}."] for row in make_rows(30, seed, 1, 1)]
        write(tmp_path / "logs" / folder / "part", [NAMES, *rows])
        flat += [[*row, *values] for row in rows]
    files = [tmp_path / "logs" / folder / "part" for folder in FOLDERS]
    fitted = prepare(files, **ROLES, split="0,1,0", fit_on="all")
    assert contents(fitted) == contents(
        prepare(write_log(tmp_path / "flat", flat), **ROLES, split="0,1,0", fit_on="all")
    )
    assert contents(prepare(files, vocabulary=fitted)) == contents(fitted)
    assert contents(prepare(tmp_path / "flat", vocabulary=fitted)) == contents(fitted)


def test_the_label_as_a_key_of_files_without_a_header(prepare, tmp_path):
    rows = sorted(make_rows(40, 0, 1, 1))
    for label in "01":
        write_log(tmp_path / "logs" / f"y={label}" / "part", [row[1:] for row in rows if row[0] == label])
    flat = prepare(write_log(tmp_path / "flat", rows), num_numerical=1, split="none")
    assert contents(
        prepare(tmp_path / "logs", label="y", num_numerical=1, header=False, split="none")
    ) == contents(flat)


def test_unused_keys_are_named(tmp_path):
    write_log(tmp_path / "a=1" / "b=x%3Dy" / "part", [NAMES, *make_rows(9, 0, 1, 1)])
    plan = clickprep.plan(tmp_path, tmp_path / "out")
    assert "left out: folder key 'a', folder key 'b'\n" in plan.describe_columns()
    assert plan.logs[0].partition == {"a": "1", "b": "x=y"}
    assert not plan.logs[0].reads_partition


def test_bad_keys(refusal, tmp_path):
    files = [write_log(tmp_path / name, [NAMES, *make_rows(9, 0, 1, 1)]) for name in ("a=x/part", "b=1/part")]
    assert refusal(files[0], numerical="a").startswith("a=x/part: folder key a: 'x' is not a finite number")
    assert refusal(files, categorical="a").startswith("b=1/part: ")

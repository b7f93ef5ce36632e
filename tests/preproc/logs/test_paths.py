"""Dates, splits and a contest's files, as their paths name them."""

import shutil
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clickprep
from tests.reference import contents, make_rows, write_days, write_log

NAMES = ["label", "I1", "C1", "C2"]
DATES = [date(2023, 12, 30), date(2023, 12, 31), date(2024, 1, 1), date(2024, 1, 2)]


def table(seed):
    return [NAMES, *make_rows(20 + seed, seed, 1, 2)]


def write(folder, names):
    return [write_log(folder / name, table(seed)) for seed, name in enumerate(names)]


def planned(inputs, folder, **options):
    logs = clickprep.plan(inputs, folder / "out", **options).logs
    return [(log.source.name.removeprefix(f"{folder}/"), log.split or log.day) for log in logs]


@pytest.mark.parametrize(
    "layout",
    [
        "dt={0:%Y-%m-%d}/part-0",
        "ds={0:%Y%m%d}/hour=03/part-0",
        "dt={0:%y%m%d}/part-0",
        "event_date={0:%Y-%m-%d} 00%3A00/written-20240301-{0:%d}",
        "year={0.year}/month={0.month}/day={0.day}/part-0",
        "day={0:%d}/month={0:%m}/year={0:%Y}/part-0",
        "y={0:%Y}/site=a/m={0:%m}/d={0:%d}/part-0",
        "month={0:%Y-%m}/day={0:%d}/part-0",
        "{0:%Y/%m/%d}/23/log",
        "{0:%Y/%B/%d}.tsv",
        "{0:%Y/%m}/day_{0.day}",
        "day_{0:%Y_%m_%d}.tsv",
        "day_{0:%d-%m-%Y}.tsv",
        "export_20240301/clicks{0:%Y%m%d}2359.tsv",
        "clicks.{0:%m.%d.%Y}.tsv",
        "clicks {0.day}-{0:%b-%Y}.tsv",
    ],
)
def test_dates_are_days_in_date_order(tmp_path, notices, layout):
    names = [layout.format(day) for day in DATES]
    files = write(tmp_path, names)
    expected = [(name, f"day={day}") for name, day in zip(names, DATES, strict=True)]
    assert planned(tmp_path, tmp_path) == planned(files[::-1], tmp_path) == expected
    assert not notices.text


def test_dated_files_give_the_bytes_of_numbered_days(prepare, tmp_path):
    write(tmp_path / "dated", [f"{day:%d.%m.%Y}.tsv" for day in DATES])
    numbered = write_days(tmp_path / "numbered", map(table, range(4)))
    assert contents(prepare(tmp_path / "dated")) == contents(prepare(numbered))


@pytest.mark.parametrize(
    ("names", "days"),
    [
        (["day_20240229", "day_20240301"], ["day_20240229", "day_20240301"]),
        (["year=2024/month=2/day=08/a", "year=2024/month=2/day=09/a"], ["day_8", "day_9"]),
        (["20240101/day_0", "20240101/day_1", "20240107/day_2"], ["day_0", "day_1", "day_2"]),
        (["dt=20240101/a_20240102", "dt=20240101/b_20240103"], [None, None]),
        (["part-20249901", "part-20249902"], [None, None]),
    ],
)
def test_days_keep_the_names_that_fingerprints_hold(tmp_path, notices, names, days):
    write(tmp_path, names)
    assert planned(tmp_path, tmp_path) == list(zip(names, days, strict=True))
    assert not notices.text


def test_days_and_hours_come_before_other_keys_under_any_split(tmp_path):
    names = ["c=b/dt=20240101/hour=9/a", "c=a/dt=20240101/hour=10/a", "c=a/dt=20240102/hour=0/a"]
    write(tmp_path, names)
    assert [name for name, _ in planned(tmp_path, tmp_path)] == names
    assert planned(tmp_path, tmp_path, split="none") == [(name, None) for name in names]


def test_doubtful_dates(refusal, tmp_path, notices):
    write(tmp_path / "either", ["01-02-2024", "02-01-2024"])
    assert "whether the day or the month comes first" in refusal(tmp_path / "either")
    planned(write(tmp_path, ["2024-01-01", "2024-01-04"]), tmp_path)
    assert "2 days are missing between day=2024-01-01 and day=2024-01-04" in notices.text


@pytest.mark.parametrize(
    "names",
    [
        ["train.tsv", "test.tsv", "valid.tsv"],
        ["Training/part-0", "TEST/part-0", "Dev/part-0"],
        ["dev_train_x1", "dev_test_x1", "dev_val_x1"],
        ["adsTrainSet.txt", "adsTestSet.txt", "adsEvalSet.txt"],
        ["split=train/day_0", "split=test/day_0", "split=validation/day_0"],
        ["ads.train", "ads.eval"],
    ],
)
def test_names_of_splits(tmp_path, names):
    write(tmp_path, names)
    assert planned(tmp_path, tmp_path) == list(zip(names, ["train", "test", "validation"], strict=False))


def test_names_of_splits_give_the_bytes_of_the_flags(prepare, tmp_path):
    train, test, validation = write(tmp_path / "logs", ["train", "test", "val"])
    named = prepare([], train=train, test=test, validation=validation)
    assert contents(prepare(tmp_path / "logs")) == contents(named)


def test_a_file_of_no_split_beside_splits(refusal, tmp_path):
    write(tmp_path, ["train", "test", "latest"])
    assert refusal(tmp_path).startswith("latest: cannot tell its split")


@pytest.mark.parametrize("test_names", [NAMES[1:], ["id", *NAMES[1:]], NAMES[2:]])
def test_a_contest_s_folder(tmp_path, notices, test_names):
    write(tmp_path, ["ads_train.tsv"])
    write_log(tmp_path / "ads_test.tsv", [test_names, ["5"] * len(test_names)])
    write_log(tmp_path / "sample_submission.tsv", [["id", "label"], ["1", "0.5"]])
    assert planned(tmp_path, tmp_path) == [("ads_train.tsv", None)]
    assert "ads_test.tsv: left out, as it has no labels" in notices.text
    assert "sample_submission.tsv: left out" in notices.text


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_beside_days_is_left_out(tmp_path, notices, kind):
    write(tmp_path / "logs", ["day_0", "day_1"])
    shutil.move(shutil.make_archive(tmp_path / "download", kind, tmp_path / "logs"), tmp_path / "logs")
    assert planned(tmp_path / "logs", tmp_path) == [("logs/day_0", "day_0"), ("logs/day_1", "day_1")]
    assert "left out what is not named as a day: download." in notices.text


def test_a_parquet_file_with_the_logs_columns_is_not_left_out_for_its_name(refusal, tmp_path):
    for seed, name in enumerate(["train.parquet", "submitted.parquet"]):
        pq.write_table(pa.table(list(map(list, zip(*table(seed)[1:], strict=True))), NAMES), tmp_path / name)
    assert refusal(tmp_path).startswith("submitted.parquet: has the columns of the logs")


@pytest.mark.parametrize("data", [{"label": [0, 1]}, [[0, 1]], 7])
def test_data_in_place_of_paths(refusal, data):
    assert "an input is a path, or a table" in refusal(data)

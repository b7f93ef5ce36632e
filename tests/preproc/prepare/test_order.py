"""Splits, and the order of train."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clickprep
from preproc.shuffle.permutation import positions_of
from tests.reference import contents, decoded, make_rows, write_days, write_log

NUMBERED = {"num_numerical": 1, "dense_log": False, "allow": "empty-split"}


def numbered(start, stop):
    return [["0", str(number), "a"] for number in range(start, stop)]


def numbers(dataset, split):
    return [int(row[1]) for row in decoded(dataset, split)]


@given(st.integers(0, 3000), st.integers(0, 2**70))
def test_positions_are_a_permutation_of_train_alone(rows, seed):
    positions = positions_of(np.arange(rows + 5), rows, seed).tolist()
    assert sorted(positions[:rows]) == list(range(rows))
    assert positions[rows:] == list(range(rows, rows + 5))


def test_the_permutation_never_changes():
    assert positions_of(np.arange(10), 10, 0).tolist() == [1, 6, 4, 5, 0, 7, 9, 3, 8, 2]
    assert positions_of(np.array([0, 2**32 + 5]), 4_373_472_329, 7).tolist() == [1379427787, 706858678]


def test_positions_beyond_32_bits_spread_over_all_rows():
    rows = 4_373_472_329
    positions = positions_of(np.arange(rows - 100_000, rows), rows, 0)
    assert len(np.unique(positions)) == 100_000
    assert positions.max() < rows
    assert np.abs(np.bincount(positions * 100 // rows) - 1000).max() < 150


@pytest.mark.parametrize("rows", [24_000, 2**18, 1_000_008])
def test_every_stretch_mixes_all_days_evenly(rows):
    order = np.argsort(positions_of(np.arange(rows), rows, 0))
    counts = np.zeros((100, 24))
    np.add.at(counts, (np.arange(rows) * 100 // rows, order * 24 // rows), 1)
    chi_squared, freedom = ((counts - counts.mean()) ** 2 / counts.mean()).sum(), 99 * 23
    assert abs(chi_squared - freedom) < 4 * (2 * freedom) ** 0.5
    assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 4 / rows**0.5


def test_train_is_in_the_permutation_s_order_and_a_seed_changes_nothing_else(prepare, tmp_path):
    days = write_days(tmp_path / "logs", [numbered(0, 500), numbered(500, 1000), numbered(1000, 1101)])
    first, second = prepare(days, **NUMBERED), prepare(days, seed=1, **NUMBERED)
    assert numbers(first, "train") == np.argsort(positions_of(np.arange(1000), 1000, 0)).tolist()
    assert sorted(numbers(second, "train")) == list(range(1000))
    assert [name for name, data in contents(first).items() if data != contents(second)[name]] == [
        "train/numerical.bin"
    ]
    assert (numbers(first, "test"), numbers(first, "validation")) == (
        list(range(1000, 1050)),
        list(range(1050, 1101)),
    )


@pytest.mark.parametrize(
    ("rows", "split", "sizes"),
    [
        (19, None, [15, 1, 3]),
        (1, None, [0, 0, 1]),
        (19, "none", [19, 0, 0]),
        (100, "0.29,0.57,0.14", [29, 57, 14]),  # in floating point, 0.29 * 100 is below 29
        (19, [0.5, 0.5, 0], [9, 10, 0]),
        (19, "80, 10, 10", [15, 1, 3]),
    ],
)
def test_shares(prepare, tmp_path, rows, split, sizes):
    dataset = prepare(write_log(tmp_path / "log", numbered(0, rows)), split=split, shuffle=False, **NUMBERED)
    found = [numbers(dataset, name) for name in ("train", "test", "validation")]
    assert [len(own) for own in found] == sizes
    assert [number for own in found for number in own] == list(range(rows))


@pytest.mark.parametrize(
    "names",
    [
        ["day_9.txt", "day_10.txt", "day_11.txt"],
        ["day=2015-02-28/part-9", "day=2015-02-28/part-10", "day=2015-03-01/part-0"],
        ["day_0_part1", "day_0_part2", "day_1"],
        ["site=b/day=1/x", "site=c/day=1/x", "site=a/day=2/x"],
    ],
)
def test_days_come_in_numeric_or_date_order(prepare, tmp_path, names):
    paths = [
        write_log(tmp_path / "logs" / name, numbered(4 * at, 4 * at + 4)) for at, name in enumerate(names)
    ]
    for inputs in (tmp_path / "logs", f"{tmp_path}/logs/*", [paths[2], *paths[:2]]):
        dataset = prepare(inputs, shuffle=False, **NUMBERED)
        assert (numbers(dataset, "train"), numbers(dataset, "test")) == (list(range(8)), [8, 9])


def test_other_files_keep_the_order_given(prepare, tmp_path):
    paths = [write_log(tmp_path / name, numbered(5 * at, 5 * at + 5)) for at, name in enumerate("ba")]
    assert numbers(prepare(paths, shuffle=False, **NUMBERED), "train") == list(range(8))


def test_a_row_limit_takes_the_first_rows_of_each_day(prepare, tmp_path):
    days = write_days(tmp_path / "logs", [numbered(0, 100), numbered(100, 200), numbered(200, 300)])
    dataset = prepare(days, max_rows=11, shuffle=False, **NUMBERED)
    assert (numbers(dataset, "train"), numbers(dataset, "test")) == (
        [0, 1, 2, 100, 101, 102, 103],
        [200, 201],
    )
    assert [entry["rows"] for entry in json.loads((dataset / "manifest.json").read_text())["inputs"]] == [
        3,
        4,
        4,
    ]


def test_a_trial_goes_on_into_the_next_file(prepare, tmp_path):
    parts = [write_log(tmp_path / f"part-{at}", numbered(10 * at, 10 * at + 10)) for at in range(3)]
    manifest = clickprep.Manifest.find(prepare(parts, max_rows=14, **NUMBERED))
    assert [each["rows"] for each in manifest.inputs] == [10, 4]


def test_last_day_needs_days(refusal, tmp_path):
    assert "needs two or more days" in refusal(
        write_log(tmp_path / "log", numbered(0, 9)), split="last-day", **NUMBERED
    )


def test_mlperf_s_last_day_keeps_the_order_of_the_log(prepare, tmp_path):
    last_day = [[label, str(number), *rest] for number, (label, _, *rest) in enumerate(make_rows(21))]
    days = write_days(tmp_path / "logs", [make_rows(50, seed=1), last_day])
    dataset = prepare(days, recipe="mlperf", format="npy")
    assert np.rint(np.exp(np.load(dataset / "day_23_dense.npy")[:, 0]) - 3).tolist() == list(range(21))
    assert clickprep.verify(dataset).rows == {"train": 50, "validation": 11, "test": 10}  # as TorchRec cuts


@pytest.mark.parametrize("in_stages", [False, True])
def test_with_validation_first_the_halves_only_change_names(prepare, tmp_path, in_stages):
    """Also their statistics, and their carried columns."""
    first = [["1", str(number), "a"] for number in range(4)]
    last = [["1", "4", ""], ["1", "5", "new"], ["0", "6", "odd"], ["0", "7", "rare"]]
    days = [[[*row, f"request {row[1]}"] for row in day] for day in ([*first, *numbered(8, 12)], last)]
    days = write_days(tmp_path / "logs", days)
    recipe = {"labels": [0], "features": {"x": [{"from": 1}, "number"], "token": [{"from": 2}, "vocab"]}}
    options = {"recipe": recipe | ({"carry": [3]} if in_stages else {}), "format": "parquet"}
    usual, swapped = (
        prepare(days, split=rule, **options) for rule in ("last-day", "last-day-validation-first")
    )

    def swap(text):
        return re.sub("test|validation", lambda name: "validation" if name[0] == "test" else "test", text)

    def files(dataset):
        return {name: data for name, data in contents(dataset).items() if name.endswith(".parquet")}

    assert files(swapped) == {swap(name): data for name, data in files(usual).items()}
    statistics = json.dumps(clickprep.Manifest.find(usual).statistics)
    assert clickprep.Manifest.find(swapped).statistics == json.loads(swap(statistics))

import json
import math
import shutil
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest

import clickprep
from clickprep.inspection import sample
from clickprep.inspection.report import signals
from clickprep.inspection.report.hugectr import as_python
from tests.clickprep.inspection.datasets import DENSE, FORMATS, TOKENS, edit_table
from tests.commands import outcome
from tests.reference import decoded, like_criteo, ranked, write_log
from tests.transcode.formats.datasets import write
from transcode.batch import Batch, Schema
from transcode.formats.options import FormatOptions, InputOptions

FIELDS = range(1 + DENSE, 1 + DENSE + TOKENS)


def click_rate(rows):
    return sum(row[0] == "1" for row in rows) / len(rows)


@pytest.mark.parametrize("format", FORMATS)
def test_figures_equal_those_of_the_logs(prepared, rows, format):
    report = clickprep.inspect(prepared(format, shuffle=False), rows=20, sample_rows=100)
    parts = {"train": rows[:1000], "test": rows[1000:1250], "validation": rows[1250:]}
    assert [(s.name, s.rows, s.click_rate, s.is_estimate) for s in report.splits] == [
        (name, len(part), click_rate(part), False) for name, part in parts.items()
    ]
    kept = [dict(ranked(rows, field, 3)) for field in FIELDS]
    for slot, field, known in zip(report.categorical, FIELDS, kept, strict=True):
        counts = Counter(row[field] for row in rows)
        missing = counts.pop("")
        assert (slot.column, slot.cardinality, slot.distinct) == (field, len(known) + 1, len(counts))
        assert slot.missing_share == missing / 1500
        assert slot.rare_share == (1500 - missing - sum(known.values())) / 1500
    assert report.dense[1].missing_share == sum(row[2] == "" for row in rows) / 1500
    assert report.dense[1].clipped_share == sum(row[2] == "-3" for row in rows) / 1500
    assert [row.tokens for row in report.first_rows] == [
        [row[field] if row[field] in known else None for field, known in zip(FIELDS, kept, strict=True)]
        for row in rows[:20]
    ]
    assert "a sample of 100 of the 1,000 rows of train" in str(report)
    assert (report.hugectr is None) == (format in ("split-binary", "csv"))


def test_days_and_dense_distributions(prepared, rows):
    report = clickprep.inspect(prepared("raw"))
    days = {"day_0": rows[:600], "day_1": rows[600:1000], "day_2": rows[1000:]}
    assert [(d.name, d.rows, d.click_rate) for d in report.days] == [
        (name, len(day), click_rate(day)) for name, day in days.items()
    ]
    values = [math.log(max(int(row[1]) + 3, 1)) if row[1] else 0 for row in rows[:1000]]
    found = report.dense[0].distribution
    assert (found.minimum, found.median, found.mean, found.maximum) == pytest.approx(
        (0, np.median(values), np.mean(values), max(values))
    )
    assert found.histogram == np.histogram(values, len(found.histogram))[0].tolist()


@pytest.mark.parametrize("cap", [None, 12])
@pytest.mark.parametrize("limit", [2, 3, 15, 200])
def test_the_threshold_curve_equals_real_runs(prepared, rows, limit, cap):
    report = clickprep.inspect(prepared(frequency_limit=15, max_cardinality=cap), embedding_dim=16)
    point = next(each for each in report.thresholds if each.frequency_limit == limit)
    real = prepared(frequency_limit=limit, max_cardinality=cap)
    sizes = [largest + 1 for largest in json.loads((real / "model_size.json").read_text()).values()]
    ids = [
        each
        for split in ("train", "test", "validation")
        for row in decoded(real, split)
        for each in row[-TOKENS:]
    ]
    present = sum(row[field] != "" for row in rows for field in FIELDS)
    assert (point.cardinalities, point.embedding_rows) == (sizes, sum(sizes))
    assert point.model_gb == sum(sizes) * 16 * 4 / 1e9
    assert (point.coverage, point.is_estimate) == (np.count_nonzero(ids) / present, False)
    assert point == clickprep.inspect(real, embedding_dim=16).current


def test_coverage_is_an_estimate_where_a_cap_cuts_through_a_wide_bin(tmp_path):
    log = write_log(tmp_path / "log", [["0", "1", token] for token in "a" * 300 + "b" * 190 + "c" * 110])
    clickprep.prepare(log, tmp_path / "out", frequency_limit=200, max_cardinality=3, **like_criteo(1))
    curve = {each.frequency_limit: each for each in clickprep.inspect(tmp_path / "out").thresholds}
    assert (curve[100].embedding_rows, curve[100].coverage, curve[100].is_estimate) == (3, 450 / 600, True)
    assert (curve[300].embedding_rows, curve[300].coverage, curve[300].is_estimate) == (2, 300 / 600, False)


def test_limits_per_column_and_fitting_on_train(prepared, rows):
    report = clickprep.inspect(prepared(frequency_limit="150,4:2", fit_on="train"))
    assert [slot.frequency_limit for slot in report.categorical] == [150, 2, 150, 150]
    assert report.current.frequency_limit is None
    assert report.categorical[0].missing_share == sum(row[3] == "" for row in rows[:1000]) / 1000


def test_unlabelled_rows_under_a_borrowed_vocabulary(prepared, rows, tmp_path):
    log = write_log(tmp_path / "new", [row[1:] for row in rows[:50]])
    clickprep.prepare(log, tmp_path / "out", vocabulary=prepared())
    report = clickprep.inspect(tmp_path / "out")
    assert [(split.rows, split.click_rate) for split in report.splits] == [(0, None), (50, None), (0, None)]
    assert (report.thresholds, report.categorical[0].rare_share) == ([], None)
    assert report.categorical[0].zero_share == sum(row[3] == "" for row in rows[:50]) / 50
    assert [row.tokens[0] for row in report.first_rows] == [row[3] or None for row in rows[:3]]
    assert "no labels" in str(report)


def test_only_the_row_groups_of_the_tokens_that_are_shown_are_read(copied, monkeypatch):
    monkeypatch.setattr(signals, "_TOP_TOKENS", 0)
    dataset = copied()
    expected = clickprep.inspect(dataset, rows=1).first_rows
    column = next(at for at, each in enumerate(expected[0].ids) if each)
    path = dataset / f"vocabulary/cat_{column}.parquet"
    edit_table(path, lambda table: None, row_group_size=1, use_dictionary=False)
    groups, data = pq.read_metadata(path), bytearray(path.read_bytes())
    for group in set(range(groups.num_row_groups)) - {expected[0].ids[column] - 1}:
        start = groups.row_group(group).column(0).data_page_offset
        data[start : start + 8] = b"\xff" * 8
    path.write_bytes(data)
    assert clickprep.inspect(dataset, rows=1).first_rows == expected
    with pytest.raises(clickprep.InputError, match=path.name):
        clickprep.inspect(dataset, rows=100)


@pytest.mark.parametrize("format", ["split-binary", "norm", "parquet"])
def test_a_sample_is_bounded_and_spread_over_the_split(tmp_path, monkeypatch, format):
    monkeypatch.setattr(sample, "MOST_SEEK_ROWS", 10)
    position = np.arange(1920, dtype=np.float32)[:, None]
    batch = Batch((position >= 1440).astype(np.float32), position, (np.zeros(1920, np.int64),))
    write(tmp_path, format, Schema.with_default_names(1, [2]), {"train": batch})
    report = clickprep.inspect(tmp_path, sample_rows=96)
    assert (report.sample_rows, report.splits[0].click_rate, report.splits[0].is_estimate) == (96, 0.25, True)
    assert report.dense[0].distribution.mean == pytest.approx(960, rel=0.1)
    assert "~25.00%" in str(report)


def test_sizes_that_a_dataset_does_not_state_are_exact_only_if_all_rows_were_read(tmp_path):
    shape = {"slot_sizes": [3, 7], "nnz": [1, 3], "variable_nnz": True, "distribution": "uniform"}
    clickprep.synth(
        tmp_path, rows=600, format="norm", format_options=FormatOptions(slot_offsets=False), **shape
    )
    ids = next(clickprep.open_dataset(tmp_path).batches("train", 1)).ids
    for name in ("manifest.json", "feature_spec.yaml"):
        (tmp_path / name).unlink()
    whole, sampled = clickprep.inspect(tmp_path), clickprep.inspect(tmp_path, sample_rows=10)
    assert (whole.hugectr.reader["slot_size_array"], whole.hugectr.max_nnz) == ([3, 7], [1, 3])
    assert (whole.first_rows[0].ids[1], whole.first_rows[0].tokens) == (ids[1].values.tolist(), None)
    assert isinstance(whole.first_rows[0].ids[0], int)
    assert "~" not in str(whole)
    assert sampled.categorical[1].cardinality_is_estimate
    assert "slot_size_array" not in sampled.hugectr.reader
    sized = clickprep.inspect(
        tmp_path, sample_rows=10, input_options=InputOptions(slot_sizes=[5, 9], slot_offsets=False)
    )
    assert sized.hugectr.reader["slot_size_array"] == [5, 9]


def reader_arguments(report):
    """What the printed code passes."""
    kinds = SimpleNamespace(**{name: name for name in ("Norm", "Raw", "RawAsync", "Parquet", "Sum", "Non")})
    hugectr = mock.Mock(DataReaderParams=dict, AsyncParam=dict, DataReaderType_t=kinds, Check_t=kinds)
    exec(as_python(report.hugectr), names := {"hugectr": hugectr})
    assert names["reader"] == report.hugectr.reader
    return names["reader"]


SAMPLES = {"check_type": "Non", "num_samples": 80, "eval_num_samples": 10}
ASYNC = {"num_threads": 1, "num_batches_per_thread": 16, "shuffle": False, "multi_hot_reader": True}


@pytest.mark.parametrize(
    ("format", "options", "kind", "expected", "is_wide"),
    [
        ("norm", {}, "Norm", {"check_type": "Sum", "num_workers": 10}, False),
        (
            "norm",
            {"checksum": False, "key_bits": 64, "part_files": 2},
            "Norm",
            {"check_type": "Non", "num_workers": 2},
            True,
        ),
        ("parquet", {}, "Parquet", {"check_type": "Non"}, True),
        ("raw", {}, "Raw", {**SAMPLES, "float_label_dense": True}, False),
        ("raw", {"raw_layout": "int"}, "Raw", {**SAMPLES, "float_label_dense": False}, False),
        (
            "raw",
            {"raw_layout": "int-label"},
            "RawAsync",
            {**SAMPLES, "async_param": {**ASYNC, "is_dense_float": True}},
            False,
        ),
        (
            "raw",
            {"raw_layout": "int", "key_bits": 64},
            "RawAsync",
            {**SAMPLES, "async_param": {**ASYNC, "is_dense_float": False}},
            True,
        ),
    ],
)
def test_hugectr_arguments(tmp_path, format, options, kind, expected, is_wide):
    folder = tmp_path / 'it\'s "here"'
    clickprep.synth(
        folder, rows=100, format=format, slot_sizes=[9, 70], format_options=FormatOptions(**options)
    )
    report, name = clickprep.inspect(folder), "data.bin" if format == "raw" else "_file_list.txt"
    assert reader_arguments(report) == {
        "data_reader_type": kind,
        "source": [f"{folder}/train/{name}"],
        "eval_source": f"{folder}/test/{name}",
        "slot_size_array": [9, 70],
        **expected,
    }
    assert report.hugectr.i64_input_key == is_wide


def test_file_lists_after_a_move_and_under_a_prefix(prepared, copied):
    assert "file lists" not in str(clickprep.inspect(prepared("parquet")))
    assert "to get new file lists" in clickprep.inspect(copied("parquet")).hugectr.notes[-1]
    settings = clickprep.inspect(
        prepared("parquet", format_options=FormatOptions(path_prefix="/data/"))
    ).hugectr
    assert (settings.reader["source"], settings.notes) == (["/data/train/_file_list.txt"], [])


def test_the_command_prints_json_with_no_nan_in_it(prepared, tmp_path):
    path = shutil.copy(prepared("raw") / "test/data.bin", tmp_path / "rows.bin")
    with path.open("r+b") as file:
        file.write(np.array([np.nan, np.inf], np.float32).tobytes())
    flags = "--json", "--html", tmp_path / "page.html", "--dense-dim", DENSE, "--num-slots", TOKENS
    status, output, _ = outcome("inspect", path, *flags)
    report = json.loads(output, parse_constant=pytest.fail)
    assert (status, report["clickprep_format_version"], report["splits"][0]["rows"]) == (0, 1, 250)
    assert (report["dense"][0]["non_finite"], report["first_rows"][0]["dense"][0]) == (1, None)
    assert "DataReaderParams" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("flag", ["--rows", "--embedding-dim", "--sample-rows"])
def test_bad_numbers_are_refused(prepared, flag):
    status, _, errors = outcome("inspect", prepared(), flag, -1)
    assert (status, errors.startswith(f"error: {flag}: ") and "not a whole number of" in errors) == (2, True)


def test_more_rows_than_32_bits_count_are_not_all_read(tmp_path):
    rows = 2**32 + 5
    for name in ("label.bin", "cat_0.bin"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(rows)  # sparse, so it takes no space
    report = clickprep.inspect(tmp_path)
    assert (report.splits[0].rows, report.sample_rows) == (rows, 200_000)

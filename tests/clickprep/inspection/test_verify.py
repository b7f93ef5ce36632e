import json
import random
import shutil

import numpy as np
import pytest

import clickprep
from clickprep.inspection.verify import rows as row_checks
from tests.clickprep.inspection.datasets import (
    DENSE,
    FORMATS,
    edit_manifest,
    edit_table,
    faults_of,
    poke,
    reseal,
)
from tests.commands import outcome
from transcode.formats.options import InputOptions

ROWS = {"train": 1000, "test": 250, "validation": 250}


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr("clickprep.inspection.verify.run.PIECE_BYTES", 10_000)
    monkeypatch.setattr(row_checks, "TASK_ROWS", 300)


@pytest.mark.parametrize("format", FORMATS)
def test_a_moved_dataset_is_intact_with_or_without_its_manifest(copied, format, caplog):
    dataset = copied(format)
    result = clickprep.verify(dataset)
    assert (result.rows, result.unchecked) == (ROWS, ())
    assert "its counts against the data" in result.checked
    assert ("to get new file lists" in caplog.text) == (format in ("norm", "parquet"))
    (dataset / "manifest.json").unlink()
    result = clickprep.verify(dataset)
    assert result.rows == ROWS
    assert "checksums" not in result.checked
    assert "not checked: checksums" in str(result)


@pytest.mark.parametrize("format", FORMATS)
def test_one_flipped_byte_in_any_file_is_caught(copied, format):
    dataset, draw = copied(format), random.Random(0)
    for name in json.loads((dataset / "manifest.json").read_text())["files"]:
        whole = (dataset / name).read_bytes()
        for position in (draw.randrange(len(whole)), draw.choice([0, -1])):
            damaged = bytearray(whole)
            damaged[position] ^= 1 << draw.randrange(8)
            (dataset / name).write_bytes(damaged)
            assert list(faults_of(dataset)) == [name]
        (dataset / name).write_bytes(whole)


def test_the_command_names_every_damaged_file_and_exits_with_2(copied):
    dataset = copied()
    status, output, _ = outcome("verify", dataset)
    assert (status, f"{dataset}: intact (1,500 rows" in output) == (0, True)
    (dataset / "train/cat_0.bin").unlink()
    (dataset / "test/label.bin").write_bytes(b"\0")
    poke(dataset / "vocabulary/cat_2.parquet", np.uint8, 0, 0)
    assert outcome("verify", dataset) == (
        2,
        "",
        f"error: {dataset}: damage in 3 files\n"
        f"  {dataset}/test/label.bin: holds 1 bytes, but manifest.json gives 250\n"
        f"  {dataset}/train/cat_0.bin: is missing\n"
        f"  {dataset}/vocabulary/cat_2.parquet: differs from its checksum in manifest.json\n",
    )


def test_a_lost_spec_does_not_hide_other_damage(copied):
    dataset = copied()
    (dataset / "feature_spec.yaml").unlink()
    (dataset / "test/label.bin").unlink()
    assert faults_of(dataset) == {"feature_spec.yaml": "is missing", "test/label.bin": "is missing"}


@pytest.mark.parametrize("has_manifest", [True, False])
def test_each_check_of_the_rows_fails_on_its_own(copied, has_manifest):
    dataset = copied()
    poke(dataset / "train/cat_0.bin", np.int8, [700, 900], 100)
    poke(dataset / "train/cat_1.bin", np.int8, 700, -1)
    poke(dataset / "train/numerical.bin", np.float16, 700 * DENSE + 1, np.inf)
    poke(dataset / "validation/numerical.bin", np.float16, 0, np.nan)
    poke(dataset / "train/label.bin", np.uint8, 999, 2)
    for name, size in ("test/cat_2.bin", 249), ("test/cat_3.bin", 251):
        (dataset / name).write_bytes(bytes(size))
    reseal(dataset) if has_manifest else (dataset / "manifest.json").unlink()
    expected = {
        "test/cat_2.bin": "its features end after 249 rows, but those of",
        "test/cat_3.bin": "its features end after 251 rows, but those of",
        "train/cat_0.bin": "record 701: cat_0.bin holds id 100, outside its cardinality of 4",
        "train/cat_1.bin": "record 701: cat_1.bin holds id -1",
        "train/label.bin": "record 1000: byte 2 is not a bool",
        "train/numerical.bin": "record 701: num_1 holds inf, which is not finite",
        "validation/numerical.bin": "record 1: num_0 holds nan, which is not finite",
    }
    assert {name: cause[: len(expected[name])] for name, cause in faults_of(dataset).items()} == expected


def test_values_are_checked_in_each_part_file(copied):
    dataset = copied("parquet")
    for name, column, value in (
        ("train/part_00000", "label", 0.5),
        ("train/part_00001", "num_0", -np.inf),
        ("test/part_00001", "cat_0", 4),
    ):
        edit_table(dataset / f"{name}.parquet", lambda table, c=column, v=value: table[c].__setitem__(9, v))
    reseal(dataset)
    assert faults_of(dataset) == {
        "test/part_00001.parquet": "record 10: cat_0.bin holds id 4, outside its cardinality of 4",
        "train/part_00000.parquet": "record 10: label holds 0.5, which is not 0 or 1",
        "train/part_00001.parquet": "record 10: num_0 holds -inf, which is not finite",
    }


def test_rows_and_clicks_are_those_of_the_manifest(copied):
    dataset = copied()
    poke(dataset / "test/label.bin", np.uint8, slice(None), 1)
    reseal(dataset)
    assert faults_of(dataset)["manifest.json"].endswith("clicks for test, but its files hold 250")
    edit_manifest(dataset, lambda manifest: manifest["rows"].update(train=1001))
    assert faults_of(dataset) == {"manifest.json": "gives 1001 rows for train, but its files hold 1000"}
    edit_manifest(dataset, lambda manifest: manifest["statistics"].update(tokens=[7]))
    assert faults_of(dataset)["manifest.json"].startswith("damaged (statistics")


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("train/_file_list.txt", "part_00001", "part_00007", "part_00001.parquet is in only one of them"),
        ("test/_metadata.json", "125", "124", "gives 124 rows for part_00000.parquet, which holds 125"),
        ("model_size.json", '"_c3": 3', '"_c3": 4', "are not the spec's cardinalities less one"),
    ],
)
def test_the_files_that_describe_the_data_must_agree_with_it(copied, name, old, new, cause):
    dataset = copied("parquet")
    (dataset / name).write_text((dataset / name).read_text().replace(old, new))
    reseal(dataset)
    assert [(path, found.endswith(cause)) for path, found in faults_of(dataset).items()] == [(name, True)]


def test_one_split_or_some_of_its_files_can_be_verified(copied):
    dataset = copied("norm")
    poke(dataset / "train/part_00001.data", np.uint8, 0, 9)
    assert clickprep.verify(dataset / "test").rows == {"test": 250}
    assert list(faults_of(dataset / "train/_file_list.txt", dataset)) == ["train/part_00001.data"]
    (dataset / "test/some_file_list.txt").write_text("1\npart_00001.data\n")
    assert clickprep.verify(dataset / "test/some_file_list.txt").rows == {"test": 125}


@pytest.mark.parametrize("format", ["norm", "raw", "parquet", "criteo"])
def test_synthetic_multi_hot_data_and_logs(tmp_path, format):
    shape = {"slot_sizes": [9, 5000], "nnz": [1, 3], "variable_nnz": format != "raw"}
    manifest = clickprep.synth(tmp_path, rows=240, format=format, **({} if format == "criteo" else shape))
    assert clickprep.verify(tmp_path).rows == manifest.rows
    name = max(manifest.files, key=lambda name: manifest.files[name].size)
    poke(tmp_path / name, np.uint8, slice(80, 88), 0xEE)
    assert list(faults_of(tmp_path)) == [name]


def test_bare_norm_has_each_damaged_file_named(copied):
    dataset = copied("norm")
    for name in ("manifest.json", "feature_spec.yaml"):
        (dataset / name).unlink()
    for path in dataset.glob("*/_file_list.txt"):
        path.write_text("2\npart_00000.data\npart_00001.data\n")
    assert "ids within cardinality" not in clickprep.verify(dataset).checked
    poke(dataset / "train/part_00001.data", np.uint8, 69 + 4 + 3, 0x11)
    with (dataset / "test/part_00000.data").open("ab") as file:
        file.write(b"more")
    assert faults_of(dataset) == {
        "test/part_00000.data": "record 126: data follows the 125 records that the header gives",
        "train/part_00001.data": "record 1: bad checksum; the file is damaged",
    }


def test_a_bare_raw_file_takes_its_dimensions_from_flags(prepared, tmp_path):
    path = shutil.copy(prepared("raw") / "test/data.bin", tmp_path / "rows.bin")
    status, _, errors = outcome("verify", path)
    assert (status, "--dense-dim" in errors) == (2, True)
    assert outcome("verify", path, "--dense-dim", DENSE, "--slot-sizes", "4,99,99,99")[0] == 0
    options = InputOptions(dense_dim=DENSE, slot_sizes=[3, 99, 99, 99])
    assert (
        "holds id 3, outside its cardinality" in faults_of(path, tmp_path, input_options=options)["rows.bin"]
    )


def test_features_that_are_left_out_are_not_called_checked_or_damaged(prepared):
    options = InputOptions(ignore=["numerical"])
    assert "left out" in clickprep.verify(prepared(), input_options=options).unchecked[0]
    with pytest.raises(clickprep.InputError, match="expected one chunk") as raised:
        clickprep.verify(prepared("norm"), input_options=options)
    assert "damage" not in str(raised.value).replace(str(prepared("norm")), "")


CSV_SPEC = """
feature_spec: {y: {}, x: {}, id: {cardinality: auto}, remark: {}}
channel_spec: {label: [y], numerical: [x], categorical: [id], other: [remark]}
source_spec:
  train:
    - {type: csv, features: [y, x], files: [a.csv, b.csv]}
    - {type: csv, features: [id], files: [ids.csv]}
    - {type: csv, features: [remark], files: [remarks.csv]}
"""


def test_csv_that_others_wrote_in_chunks_of_columns(tmp_path):
    texts = {"a": "0,1.5\n1,2\n", "b": "0,3\n1,4\n", "ids": "7\n8\n9\n1\n", "remarks": "p\nq\nr\ns\n"}
    for name, text in texts.items():
        (tmp_path / f"{name}.csv").write_text(text)
    (tmp_path / "feature_spec.yaml").write_text(CSV_SPEC)
    options = InputOptions(ignore=["other"])
    assert clickprep.verify(tmp_path, input_options=options).rows == {"train": 4}
    assert clickprep.inspect(tmp_path, input_options=options).categorical[0].cardinality == 10
    (tmp_path / "b.csv").write_text("0,3\n1,oops\n")
    (tmp_path / "ids.csv").write_text("7\n8\n-9\n1\n")
    assert faults_of(tmp_path, input_options=options) == {
        "b.csv": "line 2: x holds 'oops', which is not a finite number",
        "ids.csv": "line 3: id holds id -9; ids lie between 0 and 2^63 - 2",
    }

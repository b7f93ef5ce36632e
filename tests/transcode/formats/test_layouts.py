"""The bytes of each format, and what each refuses."""

import json
import struct
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml

from clickprep_core.errors import InputError
from tests.transcode.formats.datasets import SCHEMA, as_stored, random_batch, read, write, writer_for
from tests.transcode.formats.decoders import decode, listed_files
from transcode.batch import Batch, MultiHot, Schema, Slot
from transcode.dataset import open_dataset
from transcode.formats.files import Part
from transcode.formats.float16 import round_to_float16


def one_row(label=1.0, dense=0.5):
    return Batch(np.float32([[label]]), np.float32([[0, dense]]), tuple(np.array([n]) for n in (4, 5, 6)))


def with_slots(*slots):
    return Schema(("label",), ("x",), slots)


def test_norm_record_as_hugectr_writes_it(tmp_path):
    schema = with_slots(Slot("a", 8), Slot("b", 8, 0, 1))
    empty = MultiHot(np.empty(0, np.int8), np.zeros(2, np.int64))
    write(
        tmp_path,
        "norm",
        schema,
        {"train": Batch(np.float32([[1]]), np.float32([[0.5]]), (np.array([7]), empty))},
    )
    header = b"\x40\0\0\0" + struct.pack("<8q", 1, 1, 1, 1, 2, 0, 0, 0) + b"\x06"
    record = bytes.fromhex("14000000 0000803f 0000003f 01000000 07000000 00000000 06")
    assert (tmp_path / "train/part_00000.data").read_bytes() == header + record


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, struct.pack("<3f3i", 1, 0, np.log(8), 4, 5, 6)),
        ({"slot_offsets": True}, struct.pack("<3f3i", 1, 0, np.log(8), 4, 10, 311)),
        ({"raw_layout": "int-label", "key_bits": 64}, struct.pack("<i2f3q", 1, 0, np.log(8), 4, 5, 6)),
        ({"raw_layout": "int"}, struct.pack("<6i", 1, 0, 7, 4, 5, 6)),
    ],
)
def test_raw_record(tmp_path, options, expected):
    write(tmp_path, "raw", SCHEMA, {"train": one_row(dense=np.log(8))}, **options)
    assert (tmp_path / "train/data.bin").read_bytes() == expected


def test_integer_raw_takes_logarithms_that_went_through_float16(tmp_path):
    write(
        tmp_path,
        "raw",
        SCHEMA,
        {"train": as_stored(one_row(dense=np.log(8)), "split-binary")},
        raw_layout="int",
    )
    assert read(tmp_path)[0][1] == [0, np.float32(np.log(8))]


def test_multi_hot_raw_defaults_to_the_layout_that_hugectr_reads(tmp_path):
    assert writer_for(tmp_path, "raw", with_slots(Slot("a", 9, 2, 2)), {}).options.raw_layout == "int-label"


@pytest.mark.parametrize("format", ["raw", "split-binary"])
def test_rows_beyond_32_bits_land_at_their_offset(tmp_path, format):
    writer = writer_for(tmp_path, format, SCHEMA, {"train": 2**32 + 1})
    piece = writer.write_part(Part("train", 0, 2**32, 2**32 + 1), [one_row()])[-1]  # the files are sparse
    with (tmp_path / piece.name).open("rb") as file:
        assert file.seek(-4, 2) + 4 == (2**32 + 1) * (24 if format == "raw" else 4)
        assert file.read() == struct.pack("<i", 6)
    for path in (tmp_path / "train").iterdir():
        path.unlink()


def test_split_binary_spec_is_what_nvidias_loader_asserts(tmp_path):
    schema = Schema.with_default_names(2, [126, 127, 32_766, 32_767])
    write(tmp_path, "split-binary", schema, {"validation": random_batch(schema, 3)})
    spec = yaml.safe_load((tmp_path / "feature_spec.yaml").read_text())
    assert set(spec["source_spec"]) == {"train", "test"}
    assert set(spec["channel_spec"]) == {"label", "numerical", "categorical"}
    dtypes = [feature["dtype"] for feature in spec["feature_spec"].values()]
    assert dtypes == ["bool", "float16", "float16", "int8", "int16", "int16", "int32"]
    assert spec["source_spec"]["test"][1:3] == [
        {"type": "split_binary", "features": ["num_0", "num_1"], "files": ["test/numerical.bin"]},
        {"type": "split_binary", "features": ["cat_0.bin"], "files": ["test/cat_0.bin"]},
    ]


def test_float16_rounding_equals_numpys_at_every_tie():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    exact = np.concatenate([halves, (halves[1:] + halves[:-1]) / 2])
    values = np.concatenate(
        [exact, np.nextafter(exact, np.inf), np.nextafter(exact, -np.inf), np.float32([65519.996])]
    )
    values = np.concatenate([values, -values])
    found = np.empty(len(values), np.uint16)
    assert round_to_float16(values, found)
    np.testing.assert_array_equal(found, values.astype(np.float16).view(np.uint16))


def test_parquet_columns_are_in_numeric_order(tmp_path):
    schema = Schema.with_default_names(1, [9] * 12)
    write(tmp_path, "parquet", schema, {"train": random_batch(schema, 1)})
    names = ["label", "num_0", *(f"cat_{i}" for i in range(12))]
    assert pq.read_schema(tmp_path / "train/part_00000.parquet").names == names
    metadata = json.loads((tmp_path / "train/_metadata.json").read_text())
    assert metadata["cats"][10] == {"col_name": "cat_10", "index": 12}


@pytest.mark.parametrize("format", ["norm", "parquet"])
def test_file_counts_and_path_prefix(tmp_path, format):
    splits = dict.fromkeys(("train", "test"), random_batch(SCHEMA, 9))
    write(tmp_path, format, SCHEMA, splits, part_files=3, eval_part_files=2, path_prefix="/mnt/my data/")
    assert [str(path.parent) for path in listed_files(tmp_path / "train")] == ["/mnt/my data/train"] * 3
    assert len(listed_files(tmp_path / "test")) == 2


@pytest.mark.parametrize("format", ["norm", "parquet"])
@pytest.mark.parametrize("cardinality", [200, 5000, 2**40])
def test_keyset_of_more_keys_than_fit_in_memory(tmp_path, monkeypatch, format, cardinality):
    monkeypatch.setattr("transcode.formats.keyset.BITMAP_KEYS", 100)
    monkeypatch.setattr("transcode.formats.keyset.BLOCK_KEYS", 30)
    schema = with_slots(Slot("a", 3), Slot("b", cardinality, 0, 5))
    write(tmp_path, format, schema, {"train": random_batch(schema, 400)}, step=7, key_bits=64)
    assert len(decode(tmp_path, "train")) == 400  # the decoder holds the keyset against the records
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize(
    ("format", "options", "schema", "message"),
    [
        ("split-binary", {}, with_slots(Slot("tags", 9, 2, 2)), "tags is multi-hot"),
        ("split-binary", {}, replace(SCHEMA, labels=("click", "buy")), "one label, not click, buy"),
        ("csv", {}, with_slots(Slot("tags", 9, 0, 1)), "tags is multi-hot"),
        ("csv", {}, with_slots(Slot("a", 2**53 + 1)), r"a: csv holds ids below 2\^53"),
        ("raw", {}, with_slots(Slot("tags", 9, 1, 2)), "tags holds 1 to 2 ids per row"),
        ("raw", {"raw_layout": "float"}, with_slots(Slot("tags", 9, 2, 2)), "tags is multi-hot"),
        ("raw", {"key_bits": 64}, SCHEMA, "32-bit keys only"),
        ("raw", {}, with_slots(Slot("a", 2**31 + 1)), "a: its keys reach 2,147,483,648"),
        ("norm", {}, with_slots(Slot("a", 2**31), Slot("b", 2**31 + 1)), "b: .* uint32 .* --key-bits 64"),
        ("norm", {"key_bits": 64}, with_slots(Slot("a", 2**62), Slot("b", 2**62 + 1)), "b: .* int64 cannot"),
        ("parquet", {"key_bits": 32}, with_slots(Slot("a", 2**31 + 1)), "a: .* int32 cannot"),
        ("parquet", {}, with_slots(Slot("x", 2)), "2 features are named 'x'"),
        ("raw", {"checksum": False}, SCHEMA, "--checksum does not apply to raw, only to norm"),
        ("split-binary", {"part_files": 2}, SCHEMA, "--part-files does not apply"),
        ("hdf5", {}, SCHEMA, "unknown format 'hdf5'"),
    ],
)
def test_schemas_and_options_that_are_refused(tmp_path, format, options, schema, message):
    with pytest.raises(InputError, match=message):
        writer_for(tmp_path, format, schema, {}, **options)


@pytest.mark.parametrize("split", ["../up", "a/b", ".clickprep", "vocabulary", ""])
def test_a_mapping_must_make_a_folder_name(tmp_path, split):
    with pytest.raises(InputError, match="cannot be a folder"):
        writer_for(tmp_path, "raw", SCHEMA, {split: 1})


@pytest.mark.parametrize(
    ("format", "options", "batch", "message"),
    [
        ("split-binary", {}, one_row(dense=-65520), "num_1 holds -65520.0, which is beyond .*float16"),
        ("split-binary", {}, one_row(dense=np.nan), "num_1 holds nan"),
        ("split-binary", {}, one_row(label=0.5), "label holds 0.5"),
        ("raw", {"raw_layout": "int-label"}, one_row(label=0.5), "label holds 0.5"),
        ("raw", {"raw_layout": "int"}, one_row(dense=0.5), r"num_1 holds 0.5, which is not ln\(x \+ 1\)"),
        ("raw", {"raw_layout": "int"}, one_row(dense=-1), "num_1 holds -1.0"),
        ("raw", {"raw_layout": "int"}, one_row(dense=22), "num_1 holds 22.0"),
        ("raw", {"raw_layout": "int"}, one_row(dense=np.nan), "num_1 holds nan"),
        ("csv", {}, one_row(dense=np.inf), "num_1 holds inf"),
    ],
)
def test_values_that_are_refused(tmp_path, format, options, batch, message):
    with pytest.raises(InputError, match=f"train, row 1: {message}"):
        write(tmp_path, format, SCHEMA, {"train": batch}, **options)


@pytest.mark.parametrize(
    ("format", "counts"), [("split-binary", [20, 3, 1]), ("raw", [20, 3, 1]), ("norm", [20, 12, 12])]
)
def test_a_small_split_is_cut_up_only_where_parts_are_files(tmp_path, format, counts):
    rows = {"train": 20 << 20, "test": 400_000, "validation": 100}
    parts = writer_for(tmp_path, format, Schema.with_default_names(1, [5]), rows).parts
    assert [sum(part.split == split for part in parts) for split in rows] == counts


def test_every_float16_is_read_as_numpy_reads_it(tmp_path):
    schema, halves = Schema.with_default_names(1, []), np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    write(tmp_path, "split-binary", schema, {"train": random_batch(schema, len(halves))})
    halves.tofile(tmp_path / "train/numerical.bin")
    [batch] = open_dataset(tmp_path).batches()
    np.testing.assert_array_equal(batch.dense[:, 0], halves)
    np.testing.assert_array_equal(np.signbit(batch.dense[:, 0]), np.signbit(halves))

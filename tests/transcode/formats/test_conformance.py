"""What holds for every format and layout."""

import pickle
import resource
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickprep_core.errors import ClickprepError, InputError
from tests.object_stores.memory import files_in
from tests.transcode.formats.datasets import SCHEMA, as_stored, random_batch, read, rows_of, write, writer_for
from tests.transcode.formats.decoders import decode
from transcode.batch import Batch, Schema, Slot, narrowest_id_type
from transcode.dataset import open_dataset
from transcode.formats.registry import FORMAT_NAMES, FORMATS, Holds

pytestmark = pytest.mark.usefixtures("many_parts")

ONE, FIXED, ANY = [(1, 1)], [(1, 1), (3, 3)], [(1, 1), (3, 3), (0, 0), (0, 1), (0, 40)]
SMALL = [1, 126, 127, 128, 32_766, 32_767, 32_769, 2**24 + 2]
WIDE = [*SMALL, 2**31, 2**32 + 1, 2**53]
# Format, options, and the hotness and cardinalities that it holds.
LAYOUTS = {
    "split-binary": ("split-binary", {}, ONE, WIDE),
    "norm": ("norm", {}, ANY, SMALL),
    "norm, bare": ("norm", {"checksum": False, "slot_offsets": False}, ANY, [*SMALL, 2**32]),
    "norm, 64 bits": ("norm", {"key_bits": 64}, ANY, [*WIDE, 2**60 + 1]),
    "raw": ("raw", {}, ONE, [*SMALL, 2**31]),
    "raw, int label": ("raw", {"raw_layout": "int-label"}, FIXED, [*SMALL, 2**32]),
    "raw, 64 bits": ("raw", {"raw_layout": "int-label", "key_bits": 64, "slot_offsets": True}, FIXED, WIDE),
    "raw, int": ("raw", {"raw_layout": "int", "slot_offsets": True}, FIXED, SMALL),
    "parquet": ("parquet", {}, ANY, [*WIDE, 2**60 + 1]),
    "parquet, 32 bits": ("parquet", {"key_bits": 32, "part_files": 2}, ANY, [*SMALL, 2**31]),
    "csv": ("csv", {"part_files": 3}, ONE, WIDE),
    "npy": ("npy", {}, ONE, [*WIDE, 2**60 + 1]),
    "tfrecord": ("tfrecord", {}, ANY, [*WIDE, 2**63 - 2]),
    "fuxictr": ("fuxictr", {"part_files": 2}, ANY, [*WIDE, 2**31 - 1]),
}
every_format = pytest.mark.parametrize("format", FORMAT_NAMES)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=20)
@given(data=st.data())
def test_round_trip(tmp_path_factory, layout, data):
    format, options, hotness, cardinalities = LAYOUTS[layout]
    slots = data.draw(
        st.lists(st.tuples(st.sampled_from(cardinalities), st.sampled_from(hotness)), max_size=4)
    )
    labels = data.draw(st.integers(1, 3)) if Holds.SEVERAL_LABELS in FORMATS[format].holds else 1
    schema = Schema.with_default_names(data.draw(st.integers(0, 3)), [], labels)
    schema = replace(schema, slots=tuple(Slot(f"s{i}", size, *hot) for i, (size, hot) in enumerate(slots)))
    if Holds.WEIGHTS in FORMATS[format].holds:
        schema = replace(schema, weight=data.draw(st.sampled_from([None, "w"])))
    rows = data.draw(st.sampled_from([50, 13, 12, 1, 0]))
    batch, folder = random_batch(schema, rows, data.draw(st.integers(0, 99))), tmp_path_factory.mktemp("data")

    files = write(folder, format, schema, {"validation": batch}, data.draw(st.integers(1, 5)), **options)

    expected = rows_of(as_stored(batch, format))
    assert decode(folder, "validation") == expected
    stored = files_in(folder)
    assert {n: (c.size, c.crc32) for n, c in files.items()} == {
        n: (len(b), zlib.crc32(b)) for n, b in stored.items()
    }
    dataset = pickle.loads(pickle.dumps(open_dataset(folder)))
    assert (dataset.schema, dataset.format) == (schema, format)
    assert {split: dataset.rows(split) for split in dataset.splits} == {
        "train": 0,
        "test": 0,
        "validation": rows,
    }
    assert rows_of(*dataset.batches("validation")) == expected
    start = data.draw(st.integers(0, rows))
    stop, size = data.draw(st.integers(start, rows + 2)), data.draw(st.integers(1, 9))
    batches = list(dataset.batches("validation", size, start, stop))
    assert rows_of(*batches) == expected[start:stop]
    assert all(len(batch) == size for batch in batches[:-1])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ranges_of_a_split_larger_than_the_buffers(tmp_path, monkeypatch, layout):
    monkeypatch.setattr("transcode.formats.parquet.ROW_GROUP_BYTES", 1 << 20)
    monkeypatch.setattr("transcode.formats.csv.SEGMENT_BYTES", 100_000)
    format, options, hotness, _ = LAYOUTS[layout]
    options = options if FORMATS[format].shares_files else options | {"part_files": 1}
    schema = replace(SCHEMA, slots=(*SCHEMA.slots, Slot("last", 1000, *hotness[-1])))
    batch = random_batch(schema, 70_000)
    write(tmp_path, format, schema, {"train": batch}, **options)
    dataset = open_dataset(tmp_path)
    for start, stop in (0, 70_000), (16_383, 49_000), (69_999, 70_000):
        [found] = dataset.batches("train", 70_000, start, stop)
        expected = as_stored(batch.rows(start, stop), format)
        np.testing.assert_array_equal(found.labels, expected.labels, strict=True)
        np.testing.assert_array_equal(found.dense, expected.dense, strict=True)
        np.testing.assert_array_equal(found.ids[:-1], expected.ids[:-1])
        np.testing.assert_equal(*(getattr(b.ids[-1], "__dict__", b.ids[-1]) for b in (found, expected)))


@every_format
@pytest.mark.parametrize(
    "names",
    [
        ("no", "1.0", "007", "<<", "~"),
        ("a.bin", "a.bin.bin", "a.bin.bin.bin", ".bin", "b.bin"),
        ("a.bin", "a.bin.bin", "a.bin.bin.bin", "x", "x.list.element"),
        ("x[0]", "x[1]", "x", "X", " x"),
        ("größe 😀", 'a,"b": #c', "../up/and\\down", "two\nlines\t", "next\x85line\u2028" + "long" * 99),
    ],
)
def test_features_keep_any_names(tmp_path, format, names):
    holds = FORMATS[format].holds
    hotness = (0, 2) if Holds.RAGGED_MULTI_HOT in holds else (1, 1)
    slots = Slot(names[2], 50, vocabulary=names[0]), Slot(names[3], 50, *hotness, vocabulary=names[0])
    schema = Schema(names[:1], names[1:2], slots, names[4] if Holds.WEIGHTS in holds else None)
    batch = random_batch(schema, 9)
    write(tmp_path, format, schema, {"train": batch})
    assert open_dataset(tmp_path).schema == schema
    assert read(tmp_path) == decode(tmp_path, "train") == rows_of(as_stored(batch, format))


@every_format
def test_bytes_depend_on_neither_batches_nor_retries(tmp_path, format):
    batch = random_batch(SCHEMA, 100)
    options = {"path_prefix": "/data"} if FORMATS[format].has_file_list else {}
    expected = write(tmp_path / "plain", format, SCHEMA, {"train": batch}, **options)
    writer = pickle.loads(pickle.dumps(writer_for(tmp_path / "b", format, SCHEMA, {"train": 100}, **options)))

    def reused_rows(part):
        ids = tuple(np.empty(1, narrowest_id_type(slot.cardinality)) for slot in SCHEMA.slots)
        row = Batch(np.empty((1, 1), np.float32), np.empty((1, 2), np.float32), ids)
        for at in range(part.start, part.stop):
            row.labels[:], row.dense[:] = batch.labels[at], batch.dense[at]
            for target, column in zip(ids, batch.ids, strict=True):
                target[:] = column[at]
            yield from (row.rows(0, 0), row)

    with pytest.raises(ClickprepError, match="was given 3 of its 8 rows"):
        writer.write_part(writer.parts[0], [batch.rows(50, 53)])
    with ThreadPoolExecutor(4) as pool:
        twice = [part for part in writer.parts for _ in range(2)]
        pieces = [
            piece
            for done in pool.map(lambda p: writer.write_part(p, reused_rows(p)), twice)
            for piece in done
        ]
    assert writer.finish(pieces, {}) == expected
    found = files_in(tmp_path / "b")
    assert set(found) == set(expected)
    assert found == files_in(tmp_path / "plain")


@every_format
@pytest.mark.parametrize("cardinality", [300, 2**30])
def test_a_resumed_run_trusts_only_what_its_pieces_cover(tmp_path, format, cardinality):
    schema = Schema.with_default_names(1, [5, cardinality])
    batch, folder = random_batch(schema, 24), tmp_path / "data"
    expected = write(folder, format, schema, {"train": batch})
    writer = writer_for(folder, format, schema, {"train": 24})
    pieces = [
        p for part in writer.parts for p in writer.write_part(part, [batch.rows(part.start, part.stop)])
    ]
    for path in filter(Path.is_file, folder.rglob("*")):
        stored, kept = path.read_bytes(), bytearray(b"\1" * path.stat().st_size)
        for piece in (piece for piece in pieces if folder / piece.name == path):
            covered = slice(piece.offset, piece.offset + piece.checksum.size)
            kept[covered] = stored[covered]
        path.write_bytes(kept)
    assert writer.finish(pieces, {}) == expected
    assert decode(folder, "train") == rows_of(as_stored(batch, format))


@every_format
def test_parts_cover_terabyte_splits_and_none_is_empty(tmp_path, format):
    rows = {"train": 4_373_472_329, "test": 100, "validation": 5, "none": 0}
    parts = writer_for(tmp_path, format, SCHEMA, rows).parts
    by_split = {split: [part for part in parts if part.split == split] for split in rows}
    assert [len(found) for found in by_split.values()] == [4171, 12, 5, 0]
    assert all(0 < part.rows <= 2**20 for part in parts)
    for split, found in by_split.items():
        assert [0, *(part.stop for part in found)] == [*(part.start for part in found), rows[split]]


@every_format
def test_more_columns_than_descriptors_and_none_left_open_by_a_fault(tmp_path, format):
    schema = Schema.with_default_names(1, [5] * 300)
    batch, before = random_batch(schema, 2), psutil.Process().num_fds()
    faulty = replace(batch, ids=(np.array([0, 5]), *batch.ids[1:]))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before + 200, limits[1]))
    try:
        with pytest.raises(InputError, match="holds id 5"):
            write(tmp_path / "faulty", format, schema, {"train": faulty})
        assert psutil.Process().num_fds() <= before
        write(tmp_path / "good", format, schema, {"train": batch})
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert read(tmp_path / "good") == rows_of(as_stored(batch, format))


@every_format
def test_a_missing_part_is_noticed(tmp_path, format):
    writer, batch = writer_for(tmp_path, format, SCHEMA, {"train": 24}), random_batch(SCHEMA, 24)
    pieces = [
        p for part in writer.parts[:-1] for p in writer.write_part(part, [batch.rows(part.start, part.stop)])
    ]
    with pytest.raises(ClickprepError, match="is not complete"):
        writer.finish(pieces, {})


@every_format
@pytest.mark.parametrize("value", [np.int64(300), np.int8(-1), np.uint64(2**63)])
def test_ids_outside_the_cardinality_are_not_written(tmp_path, format, value):
    batch = random_batch(SCHEMA, 30)
    column = np.zeros(30, value.dtype)
    column[20] = value
    with pytest.raises(InputError, match=rf"train, row 21: cat_1\.bin holds id {value}, outside .* 300"):
        write(tmp_path, format, SCHEMA, {"train": replace(batch, ids=(batch.ids[0], column, batch.ids[2]))})


@every_format
def test_ids_outside_the_cardinality_are_not_read(tmp_path, format):
    write(tmp_path, format, SCHEMA, {"train": random_batch(SCHEMA, 1)})
    spec = tmp_path / "feature_spec.yaml"
    spec.write_text(spec.read_text().replace("70000", "69999"))
    with pytest.raises(
        InputError, match=r"(train/|day_0)\S+(: record |:)1: cat_2\.bin holds id 69999, outside"
    ):
        read(tmp_path)


@every_format
def test_the_size_estimate_is_an_upper_one(tmp_path, format):
    files = write(tmp_path, format, SCHEMA, {"train": random_batch(SCHEMA, 30_000)})
    size = sum(checksum.size for name, checksum in files.items() if name.startswith(("train/", "day_")))
    size -= 128 * sum(name.endswith(".npy") for name in files)  # headers
    assert size <= 30_000 * writer_for(tmp_path, format, SCHEMA, {}).bytes_per_row < 3 * size


@pytest.mark.parametrize(
    ("format", "entry"),
    [
        (format, entry)
        for format in FORMAT_NAMES
        for entry in ("", "feature_spec.yaml", "test")
        if (format, entry) != ("npy", "test")  # its splits have no folders
    ],
)
def test_a_moved_dataset_opens(tmp_path, format, entry):
    batch = random_batch(SCHEMA, 20)
    write(tmp_path / "here", format, SCHEMA, {"test": batch})
    assert read((tmp_path / "here").rename(tmp_path / "there") / entry, "test") == rows_of(
        as_stored(batch, format)
    )

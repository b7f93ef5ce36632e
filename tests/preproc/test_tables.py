"""A table as an input gives the bytes of the same rows in a Parquet file."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clickprep
from preproc.logs import tables
from tests.reference import contents

TABLE = pa.table(
    {
        "label": [0, 1] * 20,
        "price": [1.5, None] * 20,
        "user": list("abcd") * 10,
        "tags": [["x", "y"], []] * 20,
    }
)
RECIPE = {
    "labels": ["label"],
    "features": {"price": [], "user": ["vocab"], "tags": ["vocab"]},
    "carry": "user",
}


def as_polars(table):
    import polars

    return polars.from_arrow(table)


def as_duckdb(table):
    import duckdb

    return duckdb.connect().from_arrow(table)


def as_stream(table):
    return pa.RecordBatchReader.from_batches(table.schema, iter(table.to_batches(3)))


@pytest.mark.parametrize(
    "convert",
    [
        as_stream,
        pa.Table.to_pandas,
        lambda table: [table[:7], table[7:]],
        as_polars,
        pytest.param(as_duckdb, marks=pytest.mark.slow),
    ],
)
def test_same_bytes(tmp_path, monkeypatch, convert):
    monkeypatch.setattr(tables, "_GROUP_BYTES", 300)
    pq.write_table(TABLE, tmp_path / "log.parquet")
    options = {"recipe": RECIPE, "frequency_limit": 1, "format": "norm"}
    clickprep.prepare(tmp_path / "log.parquet", tmp_path / "file", **options)
    clickprep.prepare(convert(TABLE), tmp_path / "table", **options)
    assert contents(tmp_path / "table") == contents(tmp_path / "file")


def test_the_same_rows_are_up_to_date_and_others_are_not(tmp_path):
    options = {"numerical": "price", "ignore": "tags", "train": TABLE, "test": TABLE[:4]}
    first = clickprep.prepare([], tmp_path / "out", **options)
    assert first.rows == {"train": 40, "test": 4, "validation": 0}
    assert clickprep.prepare([], tmp_path / "out", **options).fingerprint == first.fingerprint
    with pytest.raises(clickprep.InputError, match="other inputs"):
        clickprep.prepare([], tmp_path / "out", **options | {"test": TABLE[1:5]})
    assert not (tmp_path / "out" / ".clickprep").exists()


def test_a_bad_row_is_named_and_nothing_is_left(tmp_path):
    with pytest.raises(clickprep.InputError, match=r"^table-1:2: column 0 \(label\): the label 5 is not"):
        clickprep.fit(pa.table({"label": [0, 5], "C1": ["a", "b"]}), tmp_path / "out")
    assert (
        "1 token columns"
        in clickprep.plan(
            TABLE.select(["label", "user"]), tmp_path / "out", label="label", num_numerical=0
        ).describe()
    )
    assert list(tmp_path.iterdir()) == []


def test_a_polars_frame_with_text_in_a_struct(tmp_path):
    frame = as_polars(pa.table({"device": [{"os": "a"}, {"os": "b"}] * 600}))
    manifest = clickprep.fit(frame, tmp_path, recipe={"features": {"device.os": ["vocab"]}})
    assert manifest.statistics["tokens"][0]["cardinality"] == 3

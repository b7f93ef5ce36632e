"""Tables in a lake, as deltalake writes them and reads them itself."""

import json
import shutil
from collections import Counter
from datetime import date

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clickprep
from tests.reference import SPLITS, contents

pytestmark = pytest.mark.delta

COUNTRIES = ["no", "a b/%20:é", None]


def clicks(start, stop, **more):
    rows = range(start, stop)
    columns = {
        "row": list(rows),
        "click": [row // 3 % 2 for row in rows],
        "item": [f"i{row % 7}" for row in rows],
        "country": [COUNTRIES[row % 3] for row in rows],
        "dt": [date(2031, 3, 1 + row // 100) for row in rows],
    }
    return pa.table(columns | {name: [value] * len(rows) for name, value in more.items()})


def write(folder, *parts, **options):
    import deltalake

    for part in parts:
        deltalake.write_deltalake(folder, part, mode="append", **options)
    return deltalake.DeltaTable(folder)


@pytest.fixture
def lake(tmp_path):
    """Appended to, compacted and deleted from, so that most of its files are no longer current."""
    table = write(tmp_path / "lake", *(clicks(at, at + 50) for at in range(0, 300, 50)), partition_by=["dt"])
    table.optimize.compact()
    table.delete("item = 'i3'")
    return tmp_path / "lake"


def rows_read(inputs, output, columns=("row",), **settings):
    recipe = {"labels": ["click"], "features": {"item": ["vocab"]}, "carry": list(columns), "shuffle": False}
    clickprep.prepare(inputs, output, recipe=recipe | settings, format="parquet", overwrite=True)
    return pa.concat_tables(pq.read_table(output / f"carry/{split}.parquet") for split in SPLITS)


def counted(table):
    return Counter(map(repr, table.to_pylist()))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"partition_by": ["country", "dt"]},
        {"partition_by": ["click"]},
        {"partition_by": ["country"], "configuration": {"delta.columnMapping.mode": "name"}},
        {"configuration": {"delta.enableDeletionVectors": "true"}},
    ],
    ids=["plain", "partitions", "the label as a partition", "column mapping", "no deletion vector yet"],
)
@pytest.mark.usefixtures("each_parquet_reader")
def test_the_rows_that_deltalake_reads(tmp_path, options):
    table = write(tmp_path / "lake", clicks(0, 100), clicks(100, 200), clicks(200, 300), **options)
    if "delta.columnMapping.mode" not in table.metadata().configuration:  # deltalake cannot compact those
        table.optimize.compact()
    table.delete("row % 10 = 3")
    table.update({"item": "'new'"}, predicate="row < 20")
    expected = pa.table(table.scan())
    found = rows_read(tmp_path / "lake", tmp_path / "out", expected.column_names, split="none")
    assert len(found) == 270 and counted(found) == counted(expected)


@pytest.mark.usefixtures("each_parquet_reader")
def test_partition_columns_and_later_ones_are_columns_like_any_other(tmp_path):
    parts = [clicks(0, 200).drop(["dt", "row"]), clicks(200, 400, site="s").drop(["dt", "row"])]
    table = write(tmp_path / "lake", *parts, partition_by=["country"], schema_mode="merge")
    manifest = clickprep.prepare(tmp_path / "lake", tmp_path / "out", label="click", split="none")
    missing = {slot["column"]: slot["missing"] for slot in manifest.statistics["tokens"]}
    assert missing == {"item": 0, "country": 133, "site": 200}
    assert {each["delta_version"] for each in manifest.inputs} == {table.version()}


def test_files_go_in_the_order_of_writing(tmp_path):
    write(tmp_path / "lake", *(clicks(at, at + 20) for at in range(0, 240, 20)))
    for inputs in (tmp_path / "lake", sorted((tmp_path / "lake").glob("*.parquet"))):
        assert rows_read(inputs, tmp_path / "out")["row"].to_pylist() == list(range(240))


def test_a_delete_that_moves_old_rows_last_does_not_put_them_in_test(tmp_path):
    write(tmp_path / "lake", clicks(0, 1000), clicks(1000, 2000)).delete("row = 5")
    with pytest.raises(clickprep.InputError, match="future-in-train"):
        clickprep.prepare(tmp_path / "lake", tmp_path / "out", label="click", ignore="row")


def test_a_table_without_rows_and_a_carried_column_that_changed(tmp_path):
    table = write(
        tmp_path / "lake", clicks(0, 50, u={"a": 1}), clicks(50, 99, u={"a": 1, "b": 2}), schema_mode="merge"
    )
    with pytest.raises(clickprep.InputError, match="a carried column keeps one type"):
        rows_read(tmp_path / "lake", tmp_path / "out", ["u"])
    table.delete()
    with pytest.raises(clickprep.InputError, match="whose version 2 has no rows"):
        rows_read(tmp_path / "lake", tmp_path / "out")


def test_however_it_is_named(lake, tmp_path):
    shutil.copytree(lake, tmp_path / "50%20off" / "lake")
    (tmp_path / "link").symlink_to(lake / "dt=2031-03-03")
    (tmp_path / "links").mkdir()
    for file in lake.glob("*/*.parquet"):
        (tmp_path / "links" / file.name).symlink_to(file)
    kept = [row for row in range(300) if row % 7 != 3]
    for inputs, expected in [
        (lake, kept),
        (tmp_path / "50%20off", kept),
        (tmp_path / "links", kept),
        (f"{lake}/*/*.parquet", kept),
        (sorted(lake.glob("*/*.parquet")), kept),
        (sorted(lake.iterdir()), kept),
        (f"{lake}/dt=2031-03-0[12]", [row for row in kept if row < 200]),
        (tmp_path / "link", [row for row in kept if row >= 200]),
    ]:
        assert sorted(rows_read(inputs, tmp_path / "out")["row"].to_pylist()) == expected
    days = [log.day for log in clickprep.plan(lake, tmp_path / "out", label="click", ignore="row").logs]
    assert days == ["day=2031-03-01", "day=2031-03-02", "day=2031-03-03"]


def test_at_a_url_after_a_checkpoint(lake, tmp_path):
    write(lake).create_checkpoint()
    write(lake).delete("row < 10")
    url = f"memory://{tmp_path.name}/lake"
    fsspec.filesystem("memory").put(str(lake), url, recursive=True)
    for name, inputs in (("local", lake), ("remote", url)):
        rows_read(inputs, tmp_path / name)
    assert contents(tmp_path / "remote") == contents(tmp_path / "local")


def test_a_new_version_is_not_up_to_date(lake, tmp_path):
    options = {"label": "click", "ignore": "row,dt"}
    first = clickprep.prepare(lake, tmp_path / "out", **options)
    assert clickprep.prepare(lake, tmp_path / "out", **options).fingerprint == first.fingerprint
    write(lake).alter.set_table_description("only the log changes")
    with pytest.raises(clickprep.InputError, match="other inputs"):
        clickprep.prepare(lake, tmp_path / "out", **options)


def with_next_commit(lake, change):
    """Add a current file anew, with a change that deltalake does not write."""
    *_, last = sorted((lake / "_delta_log").glob("*.json"))
    added = next(each["add"] for each in map(json.loads, last.read_text().splitlines()) if "add" in each)
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    actions = [
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | change},
    ]
    last.with_name(f"{int(last.stem) + 1:020}.json").write_text("\n".join(map(json.dumps, actions)))


VECTOR = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": 36, "cardinality": 2}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"deletionVector": VECTOR}, "with deletion vectors.*export it"),
        ({"path": "file:///elsewhere/part-0.parquet"}, "shallow clone.*export it"),
        ({"path": "dt=2031-03-01/vacuumed.parquet"}, "vacuumed.parquet: no such file"),
        ({"size": "many"}, "whose log cannot be read"),
    ],
)
def test_what_cannot_be_read_rightly(lake, tmp_path, change, cause):
    with_next_commit(lake, change)
    for inputs in (lake, lake / "dt=2031-03-01"):
        with pytest.raises(clickprep.InputError, match=cause):
            rows_read(inputs, tmp_path / "out")


def test_files_that_the_table_does_not_have(lake, tmp_path):
    (lake / "extra").mkdir()
    pq.write_table(clicks(0, 50), lake / "extra" / "mine.parquet")
    for inputs in (lake / "extra", lake / "extra" / "mine.parquet"):
        with pytest.raises(clickprep.InputError, match="Delta table"):
            rows_read(inputs, tmp_path / "out")
    with pytest.raises(clickprep.InputError, match=r"typo\.parquet: no such file"):
        rows_read([lake / "dt=2031-03-01", lake / "dt=2031-03-02/typo.parquet"], tmp_path / "out")
    with pytest.raises(clickprep.InputError, match=r"holds a Delta table.*unpack it"):
        rows_read(shutil.make_archive(tmp_path / "packed", "zip", lake), tmp_path / "out")


@pytest.mark.parametrize(
    ("mark", "format"),
    [("metadata/00001-ab.metadata.json", "an Iceberg"), (".hoodie/hoodie.properties", "a Hudi")],
)
@pytest.mark.parametrize("scheme", ["", "file://"])
def test_other_formats_are_refused_by_name(tmp_path, mark, format, scheme):
    table = tmp_path / "lakes" / "table"
    for name in (mark, "data/dt=1/part-0.parquet"):
        (table / name).parent.mkdir(parents=True)
        pq.write_table(clicks(0, 50), table / name)
    for inside in ("..", "", "data", "data/dt=1", "data/*/*", "data/dt=1/part-0.parquet"):
        with pytest.raises(clickprep.InputError, match=f"table: is {format} table.*export it"):
            rows_read(f"{scheme}{(table / inside).resolve()}", tmp_path / "out")
    (tmp_path / "lakes/log.csv").write_text("row,click,item\n" + "7,0,a\n7,1,a\n" * 10)
    assert len(rows_read(f"{scheme}{tmp_path}/lakes/**/*.csv", tmp_path / "out")) == 20
    (table / mark).rename((table / mark).with_name("README.md"))
    assert len(rows_read(f"{scheme}{table}", tmp_path / "out")) == 50

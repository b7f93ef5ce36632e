import polars as pl
import pyarrow as pa
import pytest

import clickprep
from tests.recipe_reference import RECIPE, as_rows, make_events, read_by_request
from tests.reference import write_log


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    log, recipe = (
        write_log(folder / "log", as_rows(make_events(400))),
        RECIPE | {"carry": ["request_id", "user_id"]},
    )
    clickprep.prepare(log, folder / "data", recipe=recipe, format="parquet")
    return folder / "data"


def test_rows_come_with_their_carried_columns(shop):
    for split, expected in read_by_request(shop).items():
        rows = clickprep.open_dataset(shop).to_arrow(split, batch_size=7).read_all().to_pylist()
        assert all(isinstance(row.pop("carried_user_id"), str | None) for row in rows)
        assert {row.pop("request_id"): row for row in rows} == expected


def test_pandas_and_polars_take_it(shop):
    dataset = clickprep.open_dataset(shop)
    frames = dataset.to_arrow().read_pandas(), pl.DataFrame(dataset.to_arrow())
    assert [frame.shape for frame in frames] == [(dataset.rows("train"), 17)] * 2
    with pytest.raises(clickprep.InputError, match="has no split 'valid'"):
        dataset.to_arrow("valid")


@pytest.mark.slow
def test_duckdb_takes_it(shop):
    import duckdb

    clicks = duckdb.from_arrow(clickprep.open_dataset(shop).to_arrow()).sum("click").fetchall()[0][0]
    assert clicks == clickprep.open_dataset(shop).manifest.statistics["clicks"]["train"]


def test_a_part_of_a_split_has_no_carried_columns(shop, tmp_path):
    clickprep.transcode(shop, tmp_path / "copy", format="parquet")
    first = clickprep.open_dataset(tmp_path / "copy").files("train")[1]
    (tmp_path / "copy/train/some_file_list.txt").write_text(f"1\n{first}\n")
    assert (
        clickprep.open_dataset(tmp_path / "copy/train/some_file_list.txt").to_arrow().schema.names[0]
        == "click"
    )


@pytest.mark.parametrize(("order", "is_carried"), [([0, 1], True), ([1, 0], False), ([0, 0], False)])
@pytest.mark.parametrize("format", ["parquet", "csv", "tfrecord"])
def test_carried_columns_never_stand_beside_other_rows(tmp_path, format, order, is_carried):
    log = pa.table({"click": [0, 1, 1, 0], "price": [1, 2, 3, 4], "request": [1, 2, 3, 4]})
    recipe = {"labels": ["click"], "features": {"price": ["number"]}, "carry": ["request"]}
    options = {"format": format, "format_options": clickprep.FormatOptions(part_files=2)}
    clickprep.prepare(log, tmp_path / "data", recipe=recipe, split="none", **options)
    files = clickprep.open_dataset(tmp_path / "data").files("train")
    listed = tmp_path / "data/train/own_file_list.txt"
    listed.write_text("2\n" + "".join(f"{files[at]}\n" for at in order))
    clickprep.transcode(listed, tmp_path / "copy", format="parquet")
    for path in (listed, tmp_path / "copy"):
        columns = clickprep.open_dataset(path).to_arrow().read_all().to_pydict()
        assert columns.get("request") == (columns["price"] if is_carried else None)


@pytest.mark.parametrize("format", ["split-binary", "norm", "parquet"])
def test_the_role_flags_give_the_log_s_names_and_one_type_of_ids(tmp_path, format):
    log = pa.table({"site": ["a", "b", "a"], "price": [1, 2, 3], "bought": [0, 1, 0]})
    roles = {"label": "bought", "numerical": "price", "categorical": "site", "dense_log": False}
    clickprep.prepare(log, tmp_path, format=format, split="none", shuffle=False, **roles)
    train, test = (clickprep.open_dataset(tmp_path).to_arrow(split).read_all() for split in ("train", "test"))
    assert train.to_pydict() == {"bought": [0, 1, 0], "price": [1, 2, 3], "site": [1, 2, 1]}
    assert train.schema == test.schema and train.schema.types[2] == pa.int32() and len(test) == 0

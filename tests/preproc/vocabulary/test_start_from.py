import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clickprep
from tests.recipe_reference import read_columns
from tests.reference import write_log

START = "token,id\nlamp,3\n7,1\nsofa,2\n"
ITEMS = ["rug", "rug", "sofa", "sofa", "lamp", "7.0", "vase", ""]


@pytest.fixture
def prepare(tmp_path):
    """Gives the ids of ITEMS. The file lies among the logs."""

    write_log(tmp_path / "logs/log", [["row", "item"], *([str(at), item] for at, item in enumerate(ITEMS))])

    def run(text, settings=None, name="ids.csv", **own):
        if text is not None:
            (tmp_path / "logs" / name).write_text(text)
        start = name if own == {} else {"path": name, **own}
        recipe = {
            "features": {"item": ["vocab"]},
            "vocabularies": {"item": {"start_from": start, **(settings or {})}},
        }
        options = {"frequency_limit": 2, "split": "none", "shuffle": False, "format": "parquet"}
        clickprep.prepare(tmp_path / "logs", tmp_path / "data", recipe=recipe, **options)
        assert clickprep.verify(tmp_path / "data").rows["train"] == len(ITEMS)
        return read_columns(tmp_path / "data")["item"]

    return run


@pytest.mark.parametrize(
    ("text", "own"),
    [
        (START, {}),
        ("ID;Item\r\n0;<pad>\r\n1;7.0\r\n\r\n2; sofa\r\n3.0;lamp\r\n", {}),
        ("sku\trow\n\t0\nlamp\t3\n7\t1\nsofa\t2\n", {"token": "sku", "id": "row"}),
        ("3,lamp\n1,7\n2,sofa\n", {"token": 1, "id": 0, "header": False}),
        (
            '{"token": "lamp", "id": 3}\n{"token": 7, "id": 1}\n{"token": "sofa", "id": 2}\n',
            {"name": "ids.jsonl"},
        ),
    ],
    ids=["plain", "as a spreadsheet saves it", "other names", "no header", "JSON Lines"],
)
def test_tokens_keep_their_ids_and_frequent_ones_follow(prepare, text, own):
    assert prepare(text, **own) == [4, 4, 2, 2, 3, 1, 0, 0]


def test_gaps_unknown_ids_and_a_cap(prepare, tmp_path):
    text = "token,id\n[PAD],0\n[UNK],1\nsofa,5\nlamp,2\n"
    assert prepare(text, {"unknown": 1, "max_cardinality": 6}) == [1, 1, 5, 5, 2, 1, 1, 0]
    assert clickprep.load_transform(tmp_path / "data").decode("item", [2, 3, 5]) == [
        "lamp",
        "<unused id 3>",
        "sofa",
    ]


def test_an_id_without_a_token_goes_to_no_other(prepare):
    assert prepare(START + ",4\n")[:2] == [5, 5]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"item": ["sofa", "lamp"], "item_size": [9, 2]}, index=[4, 3]),
        pd.DataFrame({"token": ["lamp", "sofa"]}, index=pd.RangeIndex(3, 5, name="id")),
    ],
    ids=["NVTabular's, as a column", "only described"],
)
def test_ids_in_the_index_of_a_frame(prepare, tmp_path, frame):
    pq.write_table(pa.Table.from_pandas(frame), tmp_path / "logs/ids.parquet")
    assert prepare(None, name="ids.parquet") == [5, 5, 4, 4, 3, 0, 0, 0]


def test_lower_holds_for_the_file_too(tmp_path):
    start = write_log(tmp_path / "start", [["token", "id"], ["Sofa", "1"], ["LAMP", "2"]])
    recipe = {"features": {"item": ["lower", "vocab"]}, "vocabularies": {"item": {"start_from": start}}}
    clickprep.fit(pa.table({"item": ITEMS}), tmp_path / "fitted", recipe=recipe, split="none")
    assert clickprep.load_transform(tmp_path / "fitted").decode("item", [1, 2]) == ["sofa", "lamp"]


def test_later_days_do_not_need_the_file(prepare, tmp_path):
    prepare(START)
    (tmp_path / "logs/ids.csv").unlink()
    new, options = pa.table({"item": ["vase", "vase", "lamp", "rug"]}), {"split": "none", "shuffle": False}
    clickprep.prepare(new, tmp_path / "extended", extend=tmp_path / "data", **options)
    clickprep.prepare(new, tmp_path / "kept", vocabulary=tmp_path / "extended", **options)
    for folder in (tmp_path / "extended", tmp_path / "kept"):
        assert read_columns(folder)["item"] == [5, 5, 3, 4] and clickprep.verify(folder).files
    clickprep.fit(new, tmp_path / "plain", recipe={"features": {"item": ["vocab"]}}, split="none")
    recipe = {"vocabularies": {"item": {"start_from": "ids.csv"}}}
    with pytest.raises(clickprep.InputError, match="has ids of its own"):
        clickprep.prepare(new, tmp_path / "other", extend=tmp_path / "plain", recipe=recipe)


def test_another_file_is_another_job(prepare):
    assert prepare(START) == prepare(START)
    with pytest.raises(clickprep.InputError, match="other inputs or settings"):
        prepare(START.replace("lamp", "desk"))


def test_a_secret_in_its_url_is_not_stored(tmp_path):
    fsspec.filesystem("memory").pipe("/ids/start.csv?signature=secret", START.encode())
    vocabularies = {"item": {"start_from": "memory://ids/start.csv?signature=secret"}}
    recipe = {"features": {"item": ["vocab"]}, "vocabularies": vocabularies, "split": "none"}
    clickprep.fit(pa.table({"item": ITEMS}), tmp_path, recipe=recipe)
    stored = (tmp_path / "manifest.json").read_text()
    assert "start.csv" in stored and "secret" not in stored


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        (START + "desk,2\n", {}, r"ids.csv:5: the id 2 is also at \S+ids.csv:4"),
        (START + "7.0,4\n", {}, r"ids.csv:5: the token '7' is also at \S+ids.csv:3"),
        (START + "desk,0\n", {}, "ids.csv:5: .*'desk' has the id 0, which stands for missing"),
        (START, {"unknown": 1}, "ids.csv:3: .*sets that aside"),
        (START + "desk,four\n", {}, "ids.csv:5: .*not a finite"),
        (START + "desk,4.5\n", {}, "ids.csv:5: .*whole number"),
        (START + "desk,\n", {}, "ids.csv:5: .*whole number"),
        (START + "desk,90000000\n", {}, "no rows of a table"),
        (START, {"max_cardinality": 3}, "raise max_cardinality to 4"),
        ("id,index\n5,1\n6,2\n", {}, "expected the columns token and id, and found id, index"),
        ("token,id\n<pad>,0\n", {}, "holds no tokens"),
        ("token,id\nSofa,1\n", {}, "none of its frequent tokens is among the 1 of `start_from`"),
        (None, {}, "found no ids.csv"),
    ],
)
def test_mistakes(prepare, tmp_path, text, settings, cause):
    with pytest.raises(clickprep.InputError, match=cause):
        prepare(text, settings)
    assert not (tmp_path / "data/manifest.json").exists()

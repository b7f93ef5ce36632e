import gzip
import logging

import pytest

from clickprep_core.errors import InputError
from tests.transcode.formats.datasets import read
from tests.transcode.formats.decoders import decode
from transcode.convert import transcode
from transcode.dataset import open_dataset

pytestmark = pytest.mark.usefixtures("many_parts")

SPEC = """
feature_spec: {y: {}, price: {}, user: {cardinality: auto}, item: {cardinality: 50}, note: {}}
channel_spec: {label_ch: [y], numeric_inputs: [price], categorical_inputs: [user, item]}
source_spec:
  train:
    - {type: csv, features: [item, price, y], files: [a0.csv, empty.csv, a1.csv]}
    - {type: csv, features: [note, user], files: [b.csv]}
  holdout:
    - {type: csv, features: [y, price, user, item], files: [c.csv]}
"""
FILES = {
    "feature_spec.yaml": SPEC,
    "a0.csv": "17.0,0.5,1\n49,-2,0\n",
    "empty.csv": "",
    "a1.csv": "0,1e3,1\n",
    "b.csv": "x,4\ny,0\nz,200\n",
    "c.csv": "1,0.25,300,7\n0,3,1,8\n",
}
TRAIN = [([1], [0.5], [[4], [17]]), ([0], [-2], [[0], [49]]), ([1], [1000], [[200], [0]])]
HOLDOUT = [([1], [0.25], [[300], [7]]), ([0], [3], [[1], [8]])]


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize("format", ["split-binary", "norm", "raw", "parquet", "csv"])
def test_chunks_by_column_and_across_files(folder, format):
    manifest = transcode(folder, folder / "out", format=format)
    assert manifest.rows == {"train": 3, "test": 0, "holdout": 2}
    assert (decode(folder / "out", "train"), decode(folder / "out", "holdout")) == (TRAIN, HOLDOUT)
    assert [slot.cardinality for slot in open_dataset(folder / "out").schema.slots] == [301, 50]


FORMS = {
    "no last newline": b"1,0.25,300,7\n0,3,1,8",
    "CRLF and a BOM": b"\xef\xbb\xbf1,0.25,300,7\r\n0,3,1,8\r\n",
    "blank lines": b"\n1,0.25,300,7\n,,,\n\n0,3,1,8\n\n",
    "UTF-16": FILES["c.csv"].encode("utf-16"),
    "gzip": gzip.compress(FILES["c.csv"].encode()),
    "trailing separators": b"1,0.25,300,7,\n0,3,1,8,\n",
    "tabs": b"1\t0.25\t300\t7\n0\t3\t1\t8\n",
    "decimal commas": b"1;0,25;300;7\n0;3;1;8\n",
    "quotes and spaces": b'"1", "0.25" ,300 , 7\n"0",3,1,8\n',
    "pandas floats and bools": b"True,2.5e-1,300.0,7.0\nFalse,3.0,1.0,8.0\n",
    "header": b"y,price,user,item\n1,0.25,300,7\n0,3,1,8\n",
    "header in another order and case": b"Item,Y,extra,USER,Price\n7,1,a,300,0.25\n8,0,b,1,3\n",
    "title and index": b"Sales export\n,y,price,user,item\n0,1,0.25,300,7\n1,0,3,1,8\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_a_file(folder, form):
    (folder / "c.csv").write_bytes(FORMS[form])
    assert read(folder, "holdout") == HOLDOUT


def test_a_header_of_other_names_goes_by_position_with_a_warning(folder, caplog):
    (folder / "c.csv").write_text("a,b,c,d\n" + FILES["c.csv"])
    logging.getLogger("clickprep").addHandler(caplog.handler)
    try:
        assert read(folder, "holdout") == HOLDOUT
    finally:
        logging.getLogger("clickprep").removeHandler(caplog.handler)
    assert "c.csv:1: taken for a header" in caplog.text


def test_a_first_row_that_may_be_a_header_is_asked_about(tmp_path):
    (tmp_path / "a.csv").write_text("0,1,2,3,4,5,6,7\n1,1,1,1,1,1,1,1\n")
    (tmp_path / "feature_spec.yaml").write_text(
        "feature_spec: {a, b, c, d, e, f, g, h}\nchannel_spec: {label: [a], numerical: [b]}\n"
        "source_spec: {train: [{type: csv, features: [a, b, c, d, e, f, g, h], files: [a.csv]}]}"
    )
    with pytest.raises(InputError, match=r"a\.csv:1: this may be a header or the first row"):
        read(tmp_path)
    assert (len(read(tmp_path, header=False)), len(read(tmp_path, header=True))) == (2, 1)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a0.csv", "1,0,1\n\n50,0,1\n", "a0.csv:3: item holds id 50, outside its cardinality of 50"),
        ("a1.csv", "-1,0,1\n", "a1.csv:1: item holds id -1, outside"),
        ("a1.csv", "1.5,0,1\n", "a1.csv:1: item holds 1.5, but an id is a whole number"),
        ("b.csv", "x,1\ny,2.5\nz,1\n", "b.csv:2: user holds 2.5, but an id is a whole number"),
        ("b.csv", "x,1\ny,-2\nz,1\n", "b.csv:2: user holds id -2"),
        ("b.csv", "x,1\ny,9007199254740993\nz,1\n", r"b.csv:2: user holds an id of 2\^53 or more"),
        ("b.csv", "x,1\ny,a9f\nz,1\n", "b.csv:2: user holds 'a9f', which is not a finite number"),
        (
            "b.csv",
            "x,1\ny,2\n",
            "a1.csv:1: row 3 of train has no partner, as the chunk of .*b.csv ends after 2",
        ),
        ("b.csv", "x,1\ny,2\nz,3\n\nw,4\n", "b.csv:5: row 4 of train has no partner"),
        ("a0.csv", "1,0,1\n1,,1\n", "a0.csv:2: price is empty"),
        ("a0.csv", "1,0,1\n1,NaN,1\n", "a0.csv:2: price holds 'NaN', which is not a finite"),
        ("a0.csv", "1,0,1\n1,1e39,1\n", r"a0.csv:2: price holds 1e\+39, which is beyond float32"),
        ("a0.csv", "1,0,1\n1,0\n", "a0.csv:2: found 2 fields, expected 3"),
        ("a0.csv", "1,0,1,1\n1,0,1,1\n", "a0.csv:1: found 4 fields, expected 3"),
        ("a0.csv", "price,itm,y\n1,0,1\n1,0,1\n", "a0.csv:1: the header lacks item"),
        ("a0.csv", "<!DOCTYPE html><html>", "a0.csv:1: is a web page"),
        ("feature_spec.yaml", SPEC.replace("c.csv", "d.csv"), "d.csv: No such file"),
        (
            "feature_spec.yaml",
            SPEC.replace("type: csv", "type: xls", 1),
            r"train\[0\].type: 'xls' is not one of",
        ),
        (
            "feature_spec.yaml",
            SPEC.replace("type: csv", "sep: x, type: csv", 1),
            r"train\[0\].sep: unknown key",
        ),
        ("feature_spec.yaml", SPEC.replace("holdout", "../up"), "cannot be a folder"),
    ],
)
def test_faults_name_their_place_and_leave_nothing(folder, name, text, message):
    (folder / name).write_text(text)
    with pytest.raises(InputError, match=message):
        transcode(folder, folder / "out")
    assert not (folder / "out").exists()


@pytest.mark.parametrize(
    ("row", "cause"), [("1,0,0,50", "item holds id 50"), ("1,0,0.5,1", "user holds 0.5")]
)
def test_lines_are_numbered_across_segments(folder, monkeypatch, row, cause):
    monkeypatch.setattr("transcode.formats.csv.SEGMENT_BYTES", 50)
    (folder / "c.csv").write_text("y,price,user,item\n" + "1,0,0,1\n\n" * 200 + row + "\n1,0,0,1\n")
    with pytest.raises(InputError, match=rf"c\.csv:402: {cause}"):
        transcode(folder, folder / "out")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_many_rows_keep_their_order(folder, monkeypatch, pack):
    monkeypatch.setattr("transcode.formats.csv.SEGMENT_BYTES", 999)
    (folder / "c.csv").write_bytes(
        pack("".join(f"{n % 2},{n},{n},{n % 50}\n" for n in range(20_000)).encode())
    )
    transcode(folder, folder / "out", format="raw", workers=3)
    assert decode(folder / "out", "holdout") == [([n % 2], [n], [[n], [n % 50]]) for n in range(20_000)]

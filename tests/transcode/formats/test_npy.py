import zipfile
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import clickprep
from clickprep.cli import cli
from clickprep_core.errors import InputError
from tests.transcode.formats.datasets import SCHEMA, random_batch, read, rows_of, write, writer_for
from transcode.batch import Schema

pytestmark = pytest.mark.usefixtures("many_parts")


def days(folder, kind):
    return [np.load(folder / f"day_{day}_{kind}.npy") for day in range(24)]


def test_train_fills_23_days_and_the_last_holds_validation_then_test(tmp_path, caplog):
    sizes = {"train": 5, "test": 6, "validation": 7}
    splits = {split: random_batch(SCHEMA, rows, seed=rows) for split, rows in sizes.items()}
    files = write(tmp_path, "npy", SCHEMA, splits)
    assert len(files) == 73
    dense = days(tmp_path, "dense")
    assert len(dense[0]) == 1  # TorchRec cannot shuffle otherwise
    np.testing.assert_array_equal(np.concatenate(dense[:23]), splits["train"].dense, strict=True)
    np.testing.assert_array_equal(dense[23], [*splits["validation"].dense, *splits["test"].dense])
    assert {day.dtype for kind in ("labels", "sparse") for day in days(tmp_path, kind)} == {np.dtype("int32")}
    assert all(read(tmp_path, split) == rows_of(batch) for split, batch in splits.items())
    assert not caplog.text


@pytest.mark.parametrize("is_cramped", [False, True])
def test_multi_hot_files_follow_mlperfs_rule(tmp_path, monkeypatch, is_cramped):
    if is_cramped:
        monkeypatch.setattr("transcode.formats.npy.BLOCK_IDS", 7)
        monkeypatch.setattr("transcode.formats.npy.WINDOW_IDS", 50)
    cardinalities, sizes = [4, 9, 300, 1], [3, 1, 6, 2]
    schema = Schema.with_default_names(1, cardinalities)
    splits = {"train": random_batch(schema, 20), "test": random_batch(schema, 40)}
    files = write(tmp_path, "npy", schema, splits, multi_hot_sizes=sizes)
    assert {path.name for path in tmp_path.iterdir()} == set(files)
    random = np.random.RandomState(0)
    followers = [random.randint(0, rows, (rows, h - 1)) for rows, h in zip(cardinalities, sizes, strict=True)]
    for day, sparse in enumerate(days(tmp_path, "sparse")):
        path = tmp_path / f"day_{day}_sparse_multi_hot.npz"
        with np.load(path) as stored, zipfile.ZipFile(path) as archive, path.open("rb") as file:
            for slot, ids in enumerate(sparse.T):
                expected = np.column_stack([ids, followers[slot][ids]]).astype(np.int32)
                np.testing.assert_array_equal(stored[str(slot)], expected, strict=True)
                member = archive.getinfo(f"{slot}.npy")  # the trainer looks for it past a ZIP64 header
                file.seek(member.header_offset + 30 + len(member.filename) + 20)
                np.testing.assert_array_equal(np.lib.format.read_array(file), expected)


def test_mlperfs_sizes_by_name(tmp_path):
    arguments = ["synth", "-o", str(tmp_path), "--rows", "30", "--format", "npy"]
    arguments += ["--slot-sizes", ",".join(["50"] * 26), "--multi-hot-sizes", "mlperf"]
    assert CliRunner().invoke(cli, arguments).exit_code == 0
    with np.load(tmp_path / "day_23_sparse_multi_hot.npz") as stored:
        assert sum(stored[name].shape[1] for name in stored) == 214
    assert clickprep.verify(tmp_path).rows == {"train": 24, "test": 3, "validation": 3}


@pytest.mark.parametrize(
    ("schema", "rows", "sizes", "message"),
    [
        (SCHEMA, {"holdout": 1}, None, "rename the mapping 'holdout'"),
        (SCHEMA, {}, [1, 2], "gives 2 sizes for 3 categorical features"),
        (SCHEMA, {}, [1, 0, 2], "--multi-hot-sizes: expected a number from 1 to 65,536 for each"),
        (Schema.with_default_names(0, [2**31 + 1]), {}, [2], "multi-hot files hold int32 ids"),
    ],
)
def test_refusals(tmp_path, schema, rows, sizes, message):
    with pytest.raises(InputError, match=message):
        writer_for(tmp_path, "npy", schema, rows, multi_hot_sizes=sizes)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((1, 3), np.int32), r"holds 1 rows, but .*day_4_labels\.npy holds 2"),
        (np.zeros((2, 4), np.int32), "header: gives 4 columns of int32, but the dataset has 3"),
        (np.zeros((2, 3), np.int32, order="F"), "header: expected numbers in rows and columns"),
        (np.zeros((2, 3), object), "header: expected numbers in rows and columns"),
    ],
)
def test_a_day_that_does_not_fit_the_others_is_refused(tmp_path, array, message):
    write(tmp_path, "npy", SCHEMA, {"train": random_batch(SCHEMA, 46)})
    np.save(tmp_path / "day_4_sparse.npy", array)
    with pytest.raises(InputError, match=rf"day_4_sparse\.npy: {message}"):
        read(tmp_path)


def test_every_cut_and_every_flipped_byte_of_a_header_is_noticed(tmp_path):
    schema = replace(SCHEMA, dense=(), slots=())
    write(tmp_path, "npy", schema, {"test": random_batch(schema, 2)})
    path, dataset = tmp_path / "day_23_labels.npy", clickprep.open_dataset(tmp_path)
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :] for at in range(128)]
    for data in (*flipped, *(whole[:size] for size in range(len(whole)))):
        path.write_bytes(data)
        with pytest.raises(InputError, match=r"day_23_labels\.npy: header: "):
            dataset.rows("test")

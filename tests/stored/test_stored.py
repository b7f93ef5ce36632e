"""What a release stored opens in every later one. Never remake an archive; add one for a new version.

Each holds a made-up log, that log prepared in every format with `--num-numerical 1 --frequency-limit 2`, and a
checkpoint trained on it.
"""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import clickprep
from tests.reference import SPLITS, decoded, encoded, write_log

TEST_LOG_LOSSES = {"version-1": 0.744454}


@pytest.fixture(scope="module", params=TEST_LOG_LOSSES)
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored") / request.param
    folder.mkdir()
    subprocess.run(
        ["tar", "-xzf", Path(__file__).with_name(f"{request.param}.tar.gz")], cwd=folder, check=True
    )
    return folder


@pytest.fixture
def fields(stored):
    return [line.split("\t") for line in (stored / "log.tsv").read_text(encoding="utf-8").splitlines()]


@pytest.fixture
def expected(fields):
    return encoded(fields, dense=1, limit=2)


@pytest.mark.parametrize("format", ["split-binary", "raw", "norm", "parquet"])
def test_a_dataset_opens_whole(stored, expected, format):
    assert "its counts against the data" in clickprep.verify(stored / format).checked
    assert clickprep.inspect(stored / format).thresholds
    dataset = clickprep.open_dataset(stored / format)
    batches = [batch for split in SPLITS for batch in dataset.batches(split)]
    tables = [np.column_stack([b.labels, b.dense.astype(np.float16), *b.ids]) for b in batches]
    rows = list(map(tuple, np.concatenate(tables).tolist()))
    assert (sorted(rows[:48]), rows[48:]) == (sorted(expected[:48]), expected[48:])


def test_a_vocabulary_encodes_new_logs(stored, expected, tmp_path):
    clickprep.prepare(stored / "log.tsv", tmp_path, vocabulary=stored / "norm", format="split-binary")
    assert decoded(tmp_path, "test") == expected


def served(folder, rows):
    transform = clickprep.load_transform(folder)
    batches = [*map(transform.encode, rows), transform.encode(rows)]
    table = np.concatenate([np.column_stack([b.dense.astype(np.float16), *b.ids]) for b in batches]).tolist()
    assert table[: len(rows)] == table[len(rows) :]
    return list(map(tuple, table[: len(rows)]))


@pytest.mark.parametrize("format", ["split-binary", "raw", "norm", "parquet"])
def test_a_dataset_loads_as_a_transform(stored, fields, expected, format):
    assert served(stored / format, fields) == [row[1:] for row in expected]


def test_a_dataset_can_be_extended(stored, fields, expected, tmp_path):
    new = [["1", "5", "unseen", fields[0][3]]] * 2
    clickprep.prepare(
        write_log(tmp_path / "log", new), tmp_path / "out", extend=stored / "split-binary", split="none"
    )
    assert served(tmp_path / "out", fields) == [row[1:] for row in expected]
    next_id = clickprep.open_dataset(stored / "raw").schema.slots[0].cardinality
    assert [row[2] for row in decoded(tmp_path / "out", "train")] == [next_id] * 2
    assert clickprep.load_transform(tmp_path / "out").decode("cat_0.bin", next_id) == "unseen"


@pytest.mark.train
def test_a_checkpoint_predicts_for_served_rows(stored, fields):
    transform, rows = clickprep.load_transform(stored / "raw"), fields[48:]
    rows = rows[: clickprep.open_dataset(stored / "raw").rows("test")]
    chances = clickprep.load_model(stored / "checkpoint.npz", transform).predict(transform.encode(rows))[:, 0]
    losses = -np.log(np.where([row[0] == "1" for row in rows], chances, 1 - chances))
    assert losses.mean() == pytest.approx(TEST_LOG_LOSSES[stored.name], abs=1e-3)  # it was scored on float16


@pytest.mark.train
def test_a_checkpoint_scores_as_it_did(stored):
    result = clickprep.train(stored / "raw", mode="test", load_checkpoint_path=str(stored / "checkpoint.npz"))
    assert result.test.log_loss == pytest.approx(TEST_LOG_LOSSES[stored.name], abs=1e-5)

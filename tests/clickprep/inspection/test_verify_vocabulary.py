import numpy as np
import pytest

import clickprep
from clickprep.inspection.verify.vocabularies import EXACT_IDS
from tests.clickprep.inspection.datasets import edit_table, faults_of, poke, reseal
from tests.reference import like_criteo, write_log

NAME = "vocabulary/cat_0.parquet"


@pytest.fixture
def dataset(tmp_path):
    """Ids 1 to 5 are a, b, c, z and é, with counts 5, 4, 3, 3 and 3."""
    log = write_log(tmp_path / "log", [["0", "1", token] for token in "aaaaabbbbzzzéééccc-"])
    clickprep.prepare(log, tmp_path / "out", frequency_limit=3, **like_criteo(1), split="none", shuffle=False)
    return tmp_path / "out"


@pytest.mark.parametrize("batch_rows", [1, 100])
@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"id": [1, 2, 4, 3, 5]}, "record 3: has id 4, but ids run from 1 in order"),
        ({"count": [4, 5, 3, 3, 3]}, "id 2: its count of 5 is above that of the id before"),
        ({"token": list("abcéz")}, "id 5: ties with the id before, but its token does not sort after"),
        ({"token": list("abccé")}, "id 4: ties with the id before"),
        ({"token": ["", *"bczé"]}, "id 1: its token is empty"),
        ({"token": [None, *"bczé"]}, "a value is null"),
        ({"count": [5, 4, 3, 3, 2]}, "id 5: its count of 2 is below the limit of 3"),
        ({"token": ["a"], "id": [1], "count": [5]}, "holds 1 tokens, but cat_0.bin has the cardinality 6"),
        ({"count": [6, 4, 3, 3, 3]}, "id 1 has the count 6, but occurs 5 times in cat_0.bin of train"),
    ],
)
def test_each_rule_of_the_vocabulary(dataset, monkeypatch, batch_rows, columns, cause):
    monkeypatch.setattr("clickprep.inspection.verify.vocabularies.BATCH_ROWS", batch_rows)
    edit_table(dataset / NAME, lambda table: table.update(columns), row_group_size=4)
    reseal(dataset)
    assert [(name, cause in found) for name, found in faults_of(dataset).items()] == [(NAME, True)]


def test_an_id_that_is_in_range_but_wrong_is_caught(dataset):
    poke(dataset / "train/cat_0.bin", np.int8, -1, 5)
    reseal(dataset)
    assert faults_of(dataset) == {NAME: "id 5 has the count 3, but occurs 4 times in cat_0.bin of train"}


def test_wrong_ids_beyond_the_exact_counters_are_caught_even_if_their_sum_is_right(tmp_path):
    log = write_log(tmp_path / "log", [["0", "1", f"{n:05}"] for n in range(EXACT_IDS + 50)])
    dataset = tmp_path / "out"
    clickprep.prepare(log, dataset, frequency_limit=1, **like_criteo(1), split="none", shuffle=False)
    assert clickprep.verify(dataset).unchecked == ()
    poke(dataset / "train/cat_0.bin", np.int16, [-1, -3], EXACT_IDS + 49)
    reseal(dataset)
    assert faults_of(dataset)[NAME].startswith("some id from 4,096 up does not occur as often as its count")


def test_fitted_on_train_only_train_is_counted(copied):
    dataset = copied(fit_on="train", max_cardinality=9)
    poke(dataset / "test/cat_0.bin", np.int8, slice(None), 1)
    reseal(dataset)
    assert clickprep.verify(dataset).unchecked == ()
    poke(dataset / "train/cat_0.bin", np.int8, slice(None), 1)
    reseal(dataset)
    assert faults_of(dataset)[NAME].endswith("but occurs 1,000 times in cat_0.bin of train")


def test_a_borrowed_vocabulary_is_checked_but_not_against_the_rows(dataset, tmp_path):
    log = write_log(tmp_path / "new", [["1", token] for token in "abq"])
    clickprep.prepare(log, tmp_path / "encoded", vocabulary=dataset)
    result = clickprep.verify(tmp_path / "encoded")
    assert (result.rows["test"], "vocabulary" in result.checked, len(result.unchecked)) == (3, True, 1)
    edit_table(tmp_path / "encoded" / NAME, lambda table: table["id"].reverse())
    reseal(tmp_path / "encoded")
    assert list(faults_of(tmp_path / "encoded")) == [NAME]

"""`fit`, and `--extend`: old ids and statistics stay, and new tokens follow."""

import pyarrow as pa
import pytest
from click.testing import CliRunner

import clickprep
from clickprep.commands.prepare import fit_command as command
from preproc.vocabulary.files import Extension, write_vocabulary
from tests.recipe_reference import RECIPE, as_rows, make_events, read_columns
from tests.reference import contents, decoded, make_rows, vocabulary, write_days, write_log

FLAGS = {"num_numerical": 0, "format": "split-binary", "allow": "trainer", "split": "none", "shuffle": False}


def log_of(path, tokens):
    return write_log(path, [["1", token] for token in tokens])


def test_new_tokens_that_reach_the_limit_follow_up_to_the_cap(tmp_path):
    old = clickprep.prepare(
        log_of(tmp_path / "1", "bbbaac"), tmp_path / "old", frequency_limit=2, max_cardinality=6, **FLAGS
    )
    before = contents(tmp_path / "old")
    new = clickprep.prepare(
        log_of(tmp_path / "2", "aaaacddeee"), tmp_path / "new", extend=tmp_path / "old", split="none"
    )
    assert vocabulary(tmp_path / "new", 0) == [("b", 3), ("a", 2), ("e", 3), ("d", 2)]
    assert [row[1] for row in decoded(tmp_path / "new", "train")] == [2, 2, 2, 2, 0, 4, 4, 3, 3, 3]
    assert contents(tmp_path / "old") == before

    third = clickprep.fit(log_of(tmp_path / "3", "yyxxbb"), tmp_path / "third", extend=tmp_path / "new")
    assert [token for token, _ in vocabulary(tmp_path / "third", 0)] == list("baedx")
    assert third.statistics["extends"] == [new.vocabulary_digest, old.vocabulary_digest]
    [slot] = third.statistics["tokens"]
    assert slot.items() >= {"column": 1, "cardinality": 6, "new_tokens": 1}.items() and slot[
        "generations"
    ] == [2, 2, 1]


def test_splits_are_as_without_it(tmp_path):
    clickprep.fit(log_of(tmp_path / "1", "aa"), tmp_path / "old", frequency_limit=1, fit_on="train", **FLAGS)
    days = write_days(tmp_path / "days", [[["0", "b"]], [["0", "c"], ["1", "a"]]])
    made = clickprep.prepare(days, tmp_path / "new", extend=tmp_path / "old")
    assert made.rows == {"train": 1, "test": 1, "validation": 1}
    assert vocabulary(tmp_path / "new", 0) == [("a", 2), ("b", 1)]
    with pytest.raises(clickprep.InputError, match="other inputs or settings"):
        clickprep.prepare(days, tmp_path / "new", vocabulary=tmp_path / "old")
    with pytest.raises(clickprep.InputError, match="write to another folder"):
        clickprep.prepare(days, tmp_path / "old", extend=tmp_path / "old", overwrite=True)


def test_a_recipe_keeps_its_statistics_and_ids(tmp_path):
    events, recipe = make_events(60), RECIPE | {"vocabularies": {"items": {"unknown": 3}}, "split": "none"}
    first = write_log(tmp_path / "1", as_rows(events))
    clickprep.prepare(first, tmp_path / "old", recipe=recipe, format="parquet", shuffle=False)
    both = write_log(tmp_path / "2", as_rows(events + make_events(400, seed=1)))
    made = clickprep.prepare(both, tmp_path / "new", extend=tmp_path / "old", format="parquet", split="none")
    old, new = read_columns(tmp_path / "old"), read_columns(tmp_path / "new")
    assert made.statistics["tokens"][1]["new_tokens"] > 0 and made.statistics["dropped_rows"] > 0
    for name in ("price", "stay", "age", "url", "sample_weight"):
        assert new[name][: len(old[name])] == old[name]
    known = [(was, now) for was, now in zip(old["item_id"], new["item_id"], strict=False) if was > 3]
    assert known and all(was == now for was, now in known)


def test_tokens_are_compared_in_passes_when_memory_is_short(tmp_path):
    def batches(numbers):
        cuts = (numbers[at : at + 70] for at in range(0, len(numbers), 70))
        return [
            pa.record_batch({"token": [f"token {n}" for n in own], "count": [1] * len(own)}) for own in cuts
        ]

    write_vocabulary(tmp_path / "old", batches(range(0, 300, 3)))
    Extension(tmp_path / "old", batches(range(300)), None).write(
        tmp_path / "vocabulary/cat_0.parquet", 1, 5000
    )
    expected = [*range(0, 300, 3), *(n for n in range(300) if n % 3)]
    assert [token for token, _ in vocabulary(tmp_path, 0)] == [f"token {n}" for n in expected]


def test_fit_writes_the_vocabularies_of_prepare_and_no_rows(tmp_path):
    log = write_log(tmp_path / "log", make_rows(100))
    printed = (
        CliRunner()
        .invoke(command, [str(log), "-o", str(tmp_path / "fitted"), "--frequency-limit", "2"])
        .output
    )
    assert "fitted: transform" in printed and "26 embedding tables" in printed
    clickprep.prepare(log, tmp_path / "whole", frequency_limit=2)
    assert sorted(path.name for path in (tmp_path / "fitted").iterdir()) == ["manifest.json", "vocabulary"]
    clickprep.prepare(log, tmp_path / "later", vocabulary=tmp_path / "fitted", split="0.8,0.1,0.1")
    assert contents(tmp_path / "later") == contents(tmp_path / "whole")


def test_other_statistics_with_the_same_tokens_are_not_up_to_date(tmp_path):
    def encode(price):
        log = write_log(tmp_path / f"log-{price}", [["item", "price"], ["a", "0"], ["a", price]])
        recipe = {"features": {"item": ["vocab"], "price": ["standardize"]}, "split": "none"}
        clickprep.fit(log, tmp_path / "fitted", recipe=recipe, overwrite=True)
        clickprep.prepare(tmp_path / "log-1", tmp_path / "new", vocabulary=tmp_path / "fitted")

    encode("1")
    with pytest.raises(clickprep.InputError, match="other inputs or settings"):
        encode("2")

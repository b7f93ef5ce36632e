"""What would break the memory limit stays small: blocks and buckets of long lists, and an extension's merge."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clickprep
from clickprep_core.text.source import Source
from preproc.engines.mapreduce import encoding
from preproc.logs.readers.parquet import batches
from preproc.logs.readers.parquet.file import open_parquet
from preproc.pipeline import derive, pieces
from preproc.shuffle import ragged
from tests.preproc.prepare.tiny_tasks import tiny_tasks
from tests.recipe_reference import read_columns

BUDGET = 50_000
OPTIONS = {"format": "parquet", "shuffle": False, "split": "none", "frequency_limit": 1}


@pytest.fixture
def sizes(monkeypatch):
    """The bytes of each batch that is read from Parquet, derived, or gathered from the shuffle."""
    monkeypatch.setattr(derive, "_BLOCK_BYTES", BUDGET)
    monkeypatch.setattr(batches, "_BATCH_BYTES", BUDGET)
    monkeypatch.setattr(batches, "_UNEVEN_ROWS", 8)
    seen = {"read": [], "derived": [], "gathered": []}

    def watch(owner, name, stage):
        def watched(*arguments, original=getattr(owner, name)):  # noqa: B008
            result = original(*arguments)
            seen[stage].append((arguments[-1] if result is None else result).nbytes)
            return result

        monkeypatch.setattr(owner, name, watched)

    watch(batches, "_with_int32_indices", "read")
    watch(pieces.PieceWriter, "write", "derived")
    watch(ragged, "_taken", "gathered")
    return seen


@pytest.mark.parametrize(
    ("lengths", "features"),
    [([1] * 3000 + [500] * 200 + [1] * 3000, 1), ([50] * 300, 30)],
    ids=["long lists side by side", "many features of one list"],
)
def test_batches_stay_small(tmp_path, sizes, lengths, features):
    lists = [["a"] * length for length in lengths]
    pq.write_table(pa.table({"seen": lists}), tmp_path / "log")
    recipe = {"features": {f"f{at}": [{"from": "seen"}, "vocab"] for at in range(features)}}
    with tiny_tasks(task_rows=10**6, working_bytes=6 * BUDGET, block_rows=10**5):
        clickprep.prepare(tmp_path / "log", tmp_path / "out", recipe=recipe, **OPTIONS)
    assert all(0 < max(own) < 3 * BUDGET for own in sizes.values()), {n: max(s) for n, s in sizes.items()}
    assert list(map(len, read_columns(tmp_path / "out")["f0"])) == lengths


def test_a_saved_vocabulary_gets_no_histogram_with_a_bin_for_each_token(tmp_path, monkeypatch):
    log, recipe = pa.table({"user": np.arange(500)}), {"features": {"user": ["vocab"]}}
    clickprep.fit(log, tmp_path / "old", recipe=recipe, split="none", frequency_limit=1)
    merge, partitions = encoding.merge_partition, []
    monkeypatch.setattr(
        encoding, "merge_partition", lambda *given: partitions.append(merge(*given)) or partitions[-1]
    )
    clickprep.prepare(log, tmp_path / "new", extend=tmp_path / "old", split="none")
    assert [len(each.histogram) for each in partitions] == [1, 0]


def test_small_steps_are_joined_again_beside_a_large_dictionary(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_BYTES", BUDGET)
    monkeypatch.setattr(batches, "_UNEVEN_ROWS", 8)
    users = [f"user {row % 2000}" for row in range(8000)]
    pq.write_table(pa.table({"seen": [[1, 2]] * len(users), "user": users}), tmp_path / "log")
    with open_parquet(Source.at(tmp_path / "log")) as file:
        steps = batches.read_with_arrow(file, file.groups, ["seen", "user"], None)
        lengths = [len(batch) for batch in batches.joined(steps, 10**5)]
    assert sum(lengths) == len(users) and len(lengths) < 30


def test_memory_is_set_aside_for_a_large_footer(tmp_path):
    log = tmp_path / "log.parquet"
    pq.write_table(pa.table({f"c{at}": np.arange(400) % 2 for at in range(40)}), log, row_group_size=1)
    options = {
        "recipe": {"labels": ["c0"], "features": {"c1": ["vocab"]}},
        "workers": 2,
        "allow": ["label-leak"],
    }
    with pytest.raises(clickprep.InputError, match=r"log.parquet: has so many row groups .* above 49\d MB"):
        clickprep.plan(log, tmp_path / "out", memory_limit="480MB", **options)
    assert clickprep.plan(log, tmp_path / "out", memory_limit="650MB", **options).placement.workers == 1

"""Tasks cover every byte once, and shrink towards the end of a stage."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickprep_core.text.dialect import Dialect
from clickprep_core.text.source import Source
from preproc.logs.log import Log
from preproc.logs.readers.parquet.reader import ParquetReader
from preproc.logs.readers.text import DelimitedReader
from preproc.logs.source import LogSource
from preproc.logs.splits import SplitRule
from preproc.logs.values import ValueRules
from preproc.work.sizing import Sizing
from preproc.work.stages import estimated_rows, group_shards


def log_of(rows, form="plain"):
    source = Source("log", 50 + 200 * rows, "", () if form == "plain" else (form,))
    if form == "parquet":
        return Log(source, ParquetReader(("label",), 1 + rows // 70_000), rows, ValueRules())
    return Log(source, DelimitedReader(Dialect("\t", 40, first_byte=50)), rows, ValueRules())


def groups_of(logs, slots):
    source = LogSource(tuple(logs), SplitRule("", ()))
    return group_shards(source, Sizing.choose(estimated_rows(source), 40, slots, 10**9))


@given(
    st.lists(
        st.tuples(st.integers(1, 30_000_000), st.sampled_from(["plain", "gzip", "parquet"])),
        min_size=1,
        max_size=4,
    ),
    st.integers(1, 64),
)
def test_shards_follow_one_another_through_each_log(files, slots):
    logs = [log_of(*file) for file in files]
    shards = [shard for group in groups_of(logs, slots) for shard in group]
    assert [shard.log_index for shard in shards] == sorted(shard.log_index for shard in shards)
    for index, (_, form) in enumerate(files):
        own = [shard for shard in shards if shard.log_index == index]
        assert (own[0].start, own[-1].stop) == (0, None)
        assert all(before.start < before.stop == after.start for before, after in pairwise(own))
        assert sum(shard.share for shard in own) == pytest.approx(1)
        assert form != "gzip" or len(own) == 1


@pytest.mark.parametrize("slots", [1, 2, 64])
@pytest.mark.parametrize("files", [1, 7, 3000])
def test_the_last_tasks_are_smaller_where_slots_could_wait(files, slots):
    groups = groups_of([log_of(600_000_000 // files)] * files, slots)
    rows = [sum(shard.estimated_rows for shard in group) for group in groups]
    assert rows[-2] > 0.9 * rows[0] if slots == 1 else max(rows[-slots:]) < 0.4 * rows[0]


def test_wide_rows_get_tasks_of_many_rows_as_far_as_memory_allows():
    assert Sizing.choose(50_000, 500, 2, 160_000_000).fewest_rows == 16_384
    assert Sizing.choose(50_000, 4000, 2, 160_000_000).fewest_rows == 2048
    assert Sizing.choose(50_000, 40, 2, 160_000_000).task_rows == 65_536

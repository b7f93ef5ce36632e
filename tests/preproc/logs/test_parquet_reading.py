"""However a file stores its columns, and whoever reads them, blocks hold the same tokens and stay small."""

from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickprep_core.errors import InputError
from clickprep_core.text.dialect import Clues, Columns, TextOptions
from clickprep_core.text.keys import token_of
from clickprep_core.text.source import Source
from preproc.guessing import sample as sampling
from preproc.logs.header import SAMPLE_ROWS
from preproc.logs.log import ReadBudget, Shard
from preproc.logs.readers.parquet import batches, reader
from preproc.logs.readers.parquet.file import open_parquet
from preproc.logs.readers.parquet.tokens import is_view
from preproc.logs.readers.registry import open_log

ROWS, BUDGET, ROOMY = 2000, 100_000, ReadBudget(500_000_000)
URLS = [f"{'u' * 1000}{row % 7}" for row in range(ROWS)]
ENCODINGS = {
    "dictionary": {},
    "plain": {"use_dictionary": False, "data_page_size": 10_000, "write_batch_size": 10},
    "a dictionary that fills up": {"dictionary_pagesize_limit": 3000, "write_batch_size": 3},
    "one of each": {"use_dictionary": ["b"]},
    "shared prefixes": {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
    "small row groups": {"row_group_size": 9},
}


@pytest.fixture(autouse=True)
def small_budgets(monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_BYTES", BUDGET)
    monkeypatch.setattr(reader, "_BLOCK_BYTES", BUDGET)
    monkeypatch.setattr(reader, "_ROOMY_GROWTH", 1)


def shard_of(path, budget=ROOMY):
    log = open_log(Source.at(path), TextOptions(), Clues()).log
    return Shard(replace(log, columns=Columns(tokens=tuple(range(log.width))), read_budget=budget), 0)


def with_arrow(shard):
    return replace(shard, log=replace(shard.log, read_budget=ReadBudget()))


def read_parquet(shard):
    return shard.log.reader.stored_arrays(shard, shard.log.positions)


def rows_by_polars(shard):
    """The last column must be text."""
    return sum(len(block) for block in read_parquet(shard) if is_view(block.arrays[-1].type))


def table_of(shard):
    return pa.Table.from_batches(
        [pa.record_batch(block.arrays, block.places) for block in shard.raw_blocks()]
    )


@pytest.fixture
def written(tmp_path):
    def of(columns, budget=ROOMY, name="log.parquet", **options):
        pq.write_table(pa.table(columns), tmp_path / name, **options)
        return shard_of(tmp_path / name, budget)

    return of


@pytest.fixture(params=[ReadBudget(), ROOMY], ids=["arrow", "polars"])
def shard(written, request):
    return partial(written, budget=request.param)


def tokens_and_faults(shard):
    rows, faults = [], []
    for block in shard.log.reader.blocks(shard):
        rows += [[token_of(key, block.text).decode() for key in keys] for keys in block.keys.T[: len(block)]]
        faults += block.faults
    return rows, faults


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_tokens(shard, encoding):
    spellings = {None: "", "": "", " a ": "a", "a": "a", '"b"': "b", "é" * 9: "é" * 9, "12345678": "12345678"}
    mixed = [list(spellings)[row * row % 11 % len(spellings)] for row in range(ROWS)]
    columns = {
        "a": mixed,
        "b": URLS,
        "c": pa.nulls(ROWS, pa.string()),
        "d": pa.array(mixed, pa.large_string()),
    }
    expected = [[spellings[own], url, "", spellings[own]] for own, url in zip(mixed, URLS, strict=True)]
    assert tokens_and_faults(shard(columns, **ENCODINGS[encoding])) == (expected, [])


def test_narrow_categories_that_differ_by_row_group(tmp_path):
    kind, path = pa.dictionary(pa.int8(), pa.string()), tmp_path / "log.parquet"
    with pq.ParquetWriter(path, pa.schema({"a": kind})) as writer:
        for first in range(0, 300, 100):
            writer.write_table(pa.table({"a": pa.array(map(str, range(first, first + 100))).cast(kind)}))
    shard = shard_of(path)
    assert tokens_and_faults(shard) == ([[str(number)] for number in range(300)], [])


def test_a_bad_dictionary_entry_is_a_fault_in_each_of_its_rows(shard):
    rows, faults = tokens_and_faults(shard({"a": [b"x", b"\xff", b"y", b"\xff"], "b": list("pqrs")}))
    assert rows == [["x", "p"], ["y", "r"]]
    assert [(fault.line, fault.text) for fault in faults] == [(2, b"\\xff\tq"), (4, b"\\xff\ts")]


def test_an_index_beyond_the_dictionary_is_damage(shard):
    damaged = shard({"a": ["x", "y", "z"] + ["z"] * 997}, compression="none", write_statistics=False)
    with open(damaged.log.source.location.path, "r+b") as stored:  # noqa: PTH123
        stored.seek(stored.read().index(bytes([0b10_10_01_00, 0b10_10_10_10])))  # the first indices
        stored.write(b"\xff")
    with pytest.raises(InputError, match="the Parquet data is cut short or damaged"):
        tokens_and_faults(damaged)


LARGE_WHEN_READ = {
    **{name: ({"a": URLS, "b": URLS}, options) for name, options in ENCODINGS.items()},
    "long tokens after short ones": ({"a": ["a"] * 20 * ROWS + URLS}, {}),
    "lists of long tokens": ({"a": [[]] * 300 + [URLS[:5]] * ROWS}, {}),
    "long lists": ({"a": [[0] * 500] * ROWS}, {}),
}


@pytest.mark.parametrize("case", LARGE_WHEN_READ)
def test_blocks_stay_small(shard, case):
    columns, options = LARGE_WHEN_READ[case]
    read = list((whole := shard(columns, **options)).raw_blocks())
    # Blocks share the buffers of what Polars has read at once, which its own budget bounds.
    size_of = (lambda array: array.nbytes) if whole.log.read_budget.bytes else pa.Array.get_total_buffer_size
    assert max(sum(map(size_of, block.arrays)) for block in read) < 3 * BUDGET
    assert [value for block in read for value in block.arrays[0].to_pylist()] == columns["a"]


PAGES = [letter * (BUDGET // 5) for letter in "abc"] * 100
MANY_CATEGORIES = pa.array(map(str, range(BUDGET))).dictionary_encode()


def test_a_sample_of_long_tokens_is_read_in_small_batches(written):
    whole = written({"a": PAGES})
    read = list(read_parquet(replace(whole, log=replace(whole.log, max_rows=len(PAGES)))))
    assert max(block.arrays[0].get_total_buffer_size() for block in read) < 3 * BUDGET
    assert [value for block in read for value in block.arrays[0].to_pylist()] == PAGES


def test_the_batches_of_a_sample_grow(written):
    with open_parquet(written({"a": ["x"] * 600}).log.source) as file:
        assert list(map(len, batches.first_batches(file, [0], [0], 256))) == [1, 16, 256, 256, 71]


@pytest.mark.parametrize(
    ("column", "rows"),
    [(PAGES, 5), (pa.array(PAGES).dictionary_encode(), 5), (MANY_CATEGORIES, SAMPLE_ROWS)],
    ids=["long tokens", "long categories", "many categories"],
)
def test_the_first_look_at_a_column_is_bounded_in_rows_and_bytes(written, column, rows):
    [sample] = open_log(written({"a": column}).log.source, TextOptions(), Clues()).header.sample()
    assert sample.values == pa.array(column).to_pylist()[:rows]


def test_a_scan_of_long_rows_keeps_what_fits(written, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_BYTES", 2 * BUDGET)
    sample = sampling.sample_rows([written({"a": PAGES}).log])
    assert 0 < len(sample) <= 10
    assert (sample.is_whole, sample.estimated_rows) == (False, len(PAGES))


def test_dictionaries_that_do_not_fit_are_spelled_out_in_small_batches(written, monkeypatch):
    monkeypatch.setattr(batches, "_DICTIONARY_BYTES", 1000)
    monkeypatch.setattr(batches, "_LONG_TEXT_BYTES", 1 << 20)  # or no dictionary is kept
    read = list(read_parquet(with_arrow(written({"a": URLS, "b": ["x"] * ROWS}))))
    assert [pa.types.is_dictionary(array.type) for array in read[0].arrays] == [False, True]
    assert max(block.arrays[0].get_total_buffer_size() for block in read) < 3 * BUDGET


def test_small_row_groups_share_blocks(shard):
    read = list(read_parquet(shard({"a": np.arange(ROWS), "b": ["x", "y"] * (ROWS // 2)}, row_group_size=20)))
    assert len(read) < 10


TOKENS = st.none() | st.sampled_from(["7.0", "True", " a", '"b"']) | st.text("a#~!é", max_size=20)


@given(
    st.lists(TOKENS, min_size=1) | st.lists(st.none() | st.text("a#~", max_size=20), min_size=1),
    st.booleans(),
)
def test_views_give_the_keys_that_strings_do(tmp_path_factory, tokens, has_dictionary):
    path = tmp_path_factory.getbasetemp() / "views.parquet"
    pq.write_table(pa.table({"a": pa.array(tokens, pa.string())}), path, use_dictionary=has_dictionary)
    shard = shard_of(path)
    assert rows_by_polars(shard) == len(tokens)
    assert tokens_and_faults(shard) == tokens_and_faults(with_arrow(shard))
    assert table_of(shard).column(0).to_pylist() == tokens


USUAL = {
    **{
        str(kind): pa.array([0, None, 127], kind)
        for kind in (pa.int8(), pa.uint16(), pa.int32(), pa.uint64())
    },
    "float32": pa.array([4.7, None, np.inf], pa.float32()),
    "float64": [-0.0, None, 1e300],
    "bool": [True, None, False],
    "decimal": pa.array([Decimal("-1.50"), None, Decimal(10**20)], pa.decimal128(30, 2)),
    "date": [date(1, 1, 1), None, date(9999, 12, 31)],
    "zoned": pa.array([0, None, 1_800_000_000_000], pa.timestamp("ms", "Europe/Oslo")),
    "nanoseconds": pa.array([-1, None, 2**62], pa.timestamp("ns")),
    "binary": [b"\xff", None, b"\0" * 13],
    "large": pa.array(["", None, "é" * 7], pa.large_string()),
    "ids": [[1, None], None, []],
    "words": [["a" * 13, None, ""], None, []],
}
UNUSUAL = {
    "categories": pa.array(["a", None, "a"]).dictionary_encode(),
    "uuids": pa.array([bytes(16), None, b"u" * 16], pa.binary(16)),
    "nested lists": [[[1]], None, [[]]],
    "structs": [{"a": 1}, None, {"a": None}],
    "nulls": pa.nulls(3),
    "an offset for a zone": pa.array([0, None, 1], pa.timestamp("ms", "+05:30")),
}


@pytest.mark.parametrize("name", [*USUAL, *UNUSUAL])
def test_both_readers_give_the_same_arrays(written, name):
    shard = written({"a": (USUAL | UNUSUAL)[name], "b": list("xyz")})
    assert rows_by_polars(shard) == (3 if name in USUAL else 0)
    assert table_of(shard).equals(table_of(with_arrow(shard)))


def test_names_are_no_patterns(written):
    written({"other": ["file"]}, name="l.parquet")
    shard = written({"*": ["p"], "^.*$": ["q"], "c": ["r"]}, name="[l]*.parquet")
    assert rows_by_polars(shard) == 1
    assert tokens_and_faults(shard) == ([["p", "q", "r"]], [])


def test_sparks_timestamps_do_not_wrap_around(shard):
    times = [datetime(9999, 12, 31), datetime(2026, 1, 1), datetime(1, 1, 1)]
    read = table_of(shard({"a": times}, use_deprecated_int96_timestamps=True, store_schema=False))
    assert read.column(0).to_pylist() == times


def test_a_wrong_checksum_is_damage(shard):
    damaged = shard(
        {"a": ["right", "other"]}, compression="none", write_statistics=False, write_page_checksum=True
    )
    path = Path(damaged.log.source.location.path)
    path.write_bytes(path.read_bytes().replace(b"right", b"wrong"))
    with pytest.raises(InputError, match="the Parquet data is cut short or damaged"):
        tokens_and_faults(damaged)


def test_arrow_goes_on_where_polars_fails(written, monkeypatch):
    monkeypatch.setattr(batches, "_JOINED_BYTES", 1)
    monkeypatch.setattr(batches, "_SLICE_BYTES", 4000)
    tokens = [b"\xff" if row == 900 else b"%d" % row for row in range(ROWS)]
    shard = written(
        {"a": pa.array(tokens).view(pa.string())},
        row_group_size=500,
        use_dictionary=False,
        write_statistics=False,
    )
    rows, faults = tokens_and_faults(shard)
    assert 1500 <= rows_by_polars(shard) < ROWS
    assert rows == [[str(row)] for row in range(ROWS) if row != 900]
    assert [fault.line for fault in faults] == [901]


@pytest.mark.parametrize(("room", "by_polars"), [(10**6, 1500), (60_000, 1500), (10_000, 0)])
def test_polars_reads_what_fits_in_its_budget(written, room, by_polars):
    columns = {"a": [[row] for row in range(ROWS)], "b": list(map(str, range(ROWS)))}
    whole = written(columns, ReadBudget(batches._POLARS_BYTES + room), row_group_size=500)
    assert rows_by_polars(part := replace(whole, start=1)) == by_polars
    assert [own.to_pylist() for own in table_of(part).columns] == [own[500:] for own in columns.values()]

"""The local engine against the rules in plain Python, with work cut absurdly small."""

import math
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import clickprep
from clickprep_core.kernels.jit import kernel
from clickprep_core.text.arrow_keys import arrow_tokens, keys_of
from preproc.features.fused import DenseRule, FusedPlan
from preproc.shuffle import records
from preproc.shuffle.host import Unpacker
from preproc.vocabulary import table
from preproc.vocabulary.table import TokenTables, signature_of
from preproc.work.arena import Arena
from tests.preproc.prepare.tiny_tasks import tiny_tasks
from tests.reference import (
    assert_follows_rules,
    contents,
    decoded,
    like_criteo,
    make_rows,
    vocabulary,
    write_days,
    write_log,
)

TOKENS = st.text("ab0é\0", max_size=2) | st.sampled_from(
    ["", "00000000", "a" * 8, "a" * 9, "a" * 16, "a" * 40 + "b"]
)
NUMBERS = st.sampled_from(["", "-3", "-2", "2147483648", "2.5"]) | st.integers(-(2**70), 2**70).map(str)


@st.composite
def logs(draw):
    dense, tokens = draw(st.integers(0, 2)), draw(st.integers(1, 3))
    columns = [draw(st.sampled_from([TOKENS, TOKENS, st.just("")])) for _ in range(tokens)]
    row = st.tuples(st.sampled_from("01"), *[NUMBERS] * dense, *columns)
    return dense, draw(st.lists(st.lists(row, min_size=1, max_size=40), min_size=1, max_size=3))


@settings(max_examples=30)
@given(
    logs(), st.integers(0, 3), st.booleans(), st.sampled_from([4, 16, 1000]), st.sampled_from([700, 10**6])
)
def test_any_log_follows_the_rules(log, limit, fits_on_train, task_rows, working_bytes):
    dense, days = log
    rows = [row for day in days for row in day]
    sizes = (
        (len(rows) - len(days[-1]), len(days[-1]) // 2)
        if days[1:]
        else (len(rows) * 8 // 10, len(rows) // 10)
    )
    options = {
        **like_criteo(dense),
        "frequency_limit": limit,
        "fit_on": "train" if fits_on_train else "all",
    }
    with tempfile.TemporaryDirectory() as folder, tiny_tasks(task_rows, working_bytes):
        clickprep.prepare(write_days(Path(folder, "logs"), days), Path(folder, "out"), **options)
        assert_follows_rules(
            Path(folder, "out"), rows, sizes, dense, limit, sizes[0] if fits_on_train else None
        )


@pytest.mark.parametrize("options", [{}, {"max_cardinality": 17}, {"fit_on": "train"}, {"format": "norm"}])
def test_bytes_do_not_depend_on_workers_or_memory(prepare, tmp_path, options):
    rows = make_rows(600, dense=2, tokens=5)
    log = write_log(tmp_path / "log", [[*row, row[-1] * 3 + row[-2]] for row in rows])
    options = {**like_criteo(2), **options}
    expected = contents(prepare(log, workers=1, **options))
    assert contents(prepare(log, workers=2, memory_limit="700MB", **options)) == expected
    with tiny_tasks(task_rows=64, working_bytes=20_000, block_rows=50):
        assert contents(prepare(log, workers=7, **options)) == expected


def test_a_saved_vocabulary_in_many_partitions_gives_the_same_ids(prepare, tmp_path):
    log = write_log(tmp_path / "log", make_rows(500, dense=1, tokens=6))
    fitted = prepare(log, **like_criteo(1))
    with tiny_tasks(task_rows=128, working_bytes=5000, block_rows=50):
        assert contents(prepare(log, vocabulary=fitted, split="0.8,0.1,0.1")) == contents(fitted)


@pytest.mark.parametrize(
    ("tokens", "dtype"),
    [
        (125, "int8"),
        (126, "int16"),
        (255, "int16"),
        (256, "int16"),
        (32765, "int16"),
        (32766, "int32"),
        (65536, "int32"),
    ],
)
def test_ids_at_the_edges_of_their_types(prepare, tmp_path, tokens, dtype):
    log = write_log(tmp_path / "log", [["0", f"{number:05d}"] for number in range(tokens)])
    dataset = prepare(log, **like_criteo(0), frequency_limit=1, split="none", shuffle=False)
    feature = yaml.safe_load((dataset / "feature_spec.yaml").read_text())["feature_spec"]["cat_0.bin"]
    assert feature == {"cardinality": tokens + 1, "dtype": dtype}
    assert [row[1] for row in decoded(dataset, "train")] == list(range(1, tokens + 1))
    assert len(vocabulary(dataset, 0)) == tokens


@pytest.mark.slow
def test_ids_above_two_to_the_24_come_through_whole(prepare, tmp_path):
    count = 2**24 + 1000
    numbers = np.arange(count, dtype=np.int32)[::-1]
    text = np.full((count, 11), ord("\t"), np.uint8)
    text[:, 0], text[:, 10] = ord("0"), ord("\n")
    for place in range(8):
        text[:, 9 - place] = ord("0") + numbers // 10**place % 10
    text.tofile(tmp_path / "log")
    dataset = prepare(
        tmp_path / "log",
        **like_criteo(0),
        frequency_limit=1,
        split="none",
        shuffle=False,
        memory_limit="700MB",
    )
    assert np.array_equal(np.fromfile(dataset / "train" / "cat_0.bin", np.int32), numbers + 1)


@given(
    st.lists(st.sampled_from([1, 2, 256, 257, 2**16 + 1, 2**24, 2**24 + 1, 2**31 - 2]), max_size=5),
    st.integers(0, 3),
)
def test_records_hold_the_largest_ids(cardinalities, dense):
    features = FusedPlan(True, dense, DenseRule(log=False))
    rows, layout = 300, records.RecordLayout(cardinalities, features)
    ids = np.int32([[(top - 1) * (row % 2) for row in range(rows)] for top in cardinalities]).reshape(
        -1, rows
    )
    values = np.arange(rows * dense, dtype=np.float32).reshape(rows, dense)
    labels, order = np.uint8(np.arange(rows) % 3 == 0), np.empty(rows, np.int32)
    packed = np.empty(rows * layout.size + records.OVERRUN, np.uint8)
    records.pack(
        np.arange(rows)[::-1].copy(),
        features.values(labels[:, None], values).bytes,
        ids,
        layout.offsets,
        packed,
    )
    records.sort_by_place(packed, layout.size, order)
    batch = Unpacker(layout, rows, Arena("test")).unpack(packed, order)
    assert (batch.labels.tolist(), batch.dense.tolist()) == (
        labels[::-1, None].tolist(),
        values[::-1].tolist(),
    )
    assert [column.tolist() for column in batch.ids] == ids[:, ::-1].tolist()


@given(st.lists(st.text(max_size=20), max_size=50))
def test_keys_spell_their_tokens(tokens):
    assert arrow_tokens(*keys_of([pa.array(tokens, pa.string())])).to_pylist() == [
        token or None for token in tokens
    ]


@given(st.lists(st.lists(st.text("a\0é", max_size=14) | st.text("ab", min_size=8, max_size=9)), max_size=4))
def test_a_table_numbers_and_counts_tokens_of_any_length(blocks):
    tables, numbers = TokenTables(Arena("test"), [0]), {"": 0}
    for tokens in blocks:
        (keys, text), ids = keys_of([pa.array(tokens, pa.string())]), np.empty(len(tokens), np.int32)
        tables.assign(keys[None], text, ids[None])
        assert ids.tolist() == [numbers.setdefault(token, len(numbers)) for token in tokens]
    assert tables.columns[0].counts.tolist() == [sum(own.count(t) for own in blocks) for t in numbers if t]


@kernel
def sign(key, text):
    return signature_of(key, text)


def test_long_tokens_with_one_hash_stay_apart():
    def signed(first, last):
        token = first.to_bytes(8, "little") + last.to_bytes(8, "little")
        keys, text = keys_of([pa.array([token])])
        return token, sign(keys[0], text)

    def mixed(last):
        state = last * table._BYTE_MIX % 2**64
        return state ^ state >> 32

    (one, signature), (other, same) = signed(mixed(1), 1), signed(mixed(2), 2)
    assert signature == same
    (keys, text), ids = keys_of([pa.array([one, other, other, one])]), np.empty(4, np.int32)
    TokenTables(Arena("test"), [0]).assign(keys[None], text, ids[None])
    assert ids.tolist() == [1, 2, 2, 1]


@given(
    st.lists(st.floats(-10, 1e18) | st.integers(-5, 20_000).map(float) | st.just(math.nan), min_size=1),
    st.sampled_from([0, 1, 3, 2.5]),
)
def test_dense_rule(values, offset):
    dense, counts = DenseRule(offset=offset).apply(np.array(values)[:, None])
    expected = [0 if math.isnan(x) else math.log(max(x + offset, 1)) for x in values]
    assert dense[:, 0].tolist() == np.float32(expected).tolist()
    assert counts[:, 0].tolist() == [sum(map(math.isnan, values)), sum(x + offset < 1 for x in values)]


def test_dense_options():
    raw = np.array([[math.nan, -7.5, 0]])
    assert DenseRule(missing="log-offset").apply(raw)[0][0, 0] == np.float32(math.log(3))
    assert DenseRule(log=False).apply(raw)[0].tolist() == [[0, -7.5, 0]]
    with pytest.raises(clickprep.InputError, match=r"dense column 0: 1e\+39 is beyond float32"):
        DenseRule(log=False).apply(np.array([[1e39]]))

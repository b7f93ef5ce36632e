"""Each step against values worked out by hand, and chains of them against the plain-Python statement."""

import math
import statistics
from datetime import date, datetime, timedelta, timezone
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

import clickprep
from clickprep_core.checks import CHECK_NAMES
from clickprep_core.xxh64 import xxh64
from preproc.features.moments import Moments
from preproc.features.steps.reading import Spell
from preproc.features.steps.reductions import Ranges, Sum
from preproc.features.steps.time import Clock
from preproc.logs.lists import read_lists
from preproc.logs.values import Findings
from preproc.pipeline import fit
from tests.preproc.prepare.tiny_tasks import tiny_tasks
from tests.recipe_reference import columns_of, hashed, read_columns, run_features


@pytest.mark.parametrize(
    ("steps", "fields", "expected"),
    [
        ("[]", ["1.5", "", "NA", "-0", "1e2"], [1.5, 0, 0, 0, 100]),
        ("[fill: 7, clip: [2, null]]", ["1", "", "9"], [2, 7, 9]),
        ("[Fill: MEAN, log: '0']", ["1", "", "1"], [0, 0, 0]),
        ("[fill: mean]", ["1", "", "2", "6"], [1, 3, 2, 6]),
        ("[fill: median]", ["4", "", "1", "2", "3"], [4, 3, 1, 2, 3]),
        ("[fill: median, standardize]", ["", ""], [0, 0]),
        ("[log: 1]", ["0", "-5", "", "1"], [0, 0, 0, np.float32(math.log(2))]),
        ("[log_squared]", ["-1.5", "2", "3", "100", ""], [-1, 2, 1, 21, 0]),
        ("[standardize]", ["1", "3", ""], [-1, 1, 0]),
        ("[standardize]", ["0.1", "0.1", "0.1"], [0, 0, 0]),
        ("[min_max]", ["2", "4", "10", ""], [0, 0.25, 1, 0]),
        ("[buckets: [0, 10]]", ["-1", "0", "9.9", "10", ""], [1, 2, 2, 3, 0]),
        ("[quantiles: 4]", ["1", "1", "1", "1", "1", "2", "3", "4", ""], [2, 2, 2, 2, 2, 2, 3, 3, 0]),
        ("[number, vocab]", ["123.0", "123", "5", ""], [1, 1, 2, 0]),
        (
            "[number, vocab]",
            ["5120000000000000001", "+05120000000000000001.0", "5120000000000000002"],
            [1, 1, 2],
        ),
        ("[VOCAB]", ["123.0", "123", "007", "7", "1.10", "1.1"], [1, 1, 2, 5, 4, 3]),
        ("[vocab]", ["True", "TRUE", "true", "tRUE", "-0.0", "0"], [1, 1, 1, 3, 2, 2]),
        ("[exact, vocab]", ["123.0", "123", "123", "True", "true"], [2, 1, 1, 3, 4]),
        ("[lower, vocab]", ["Oslo", "OSLO", "Ås", "ås", "ÅS"], [2, 2, 1, 1, 1]),
        ("[quantiles: 10]", ["0"] * 19 + ["400"], [1] * 19 + [2]),
        ("[split: '|', compact, vocab]", ["b| a ||b", "", " | ", "a"], [[2, 1, 2], [], [], [1]]),
        ("[vocab]", ["[7, 8]", "[]", "['7', None]", "[7. nan 8.]"], [[1, 2], [], [1, 0], [1, 0, 2]]),
        (
            "[split: ',', vocab]",
            ['["a,b", null]', "[np.str_('a,b'), np.True_]", "c,d"],
            [[1, 0], [1, 4], [2, 3]],
        ),
        ("[split: '|', vocab]", ["[a|b]", "[a]|[b]"], [[3, 4], [1, 2]]),
        ("[exact, split: ',', vocab]", ["[7, 8]"], [[2, 1]]),
        ("[split: '|', vocab]", ["b| a ||b", "", " | ", "a"], [[2, 1, 0, 2], [], [0, 0], [1]]),
        ("[split: ', ', last: 2, vocab, pad: 3]", ["c, a, b", "a"], [[1, 2, 0], [1, 0, 0]]),
        ("[split: ' ', first: 1, vocab, pad: 1]", ["a  b", ""], [1, 0]),
        ("[split: ' ', vocab, pad: {size: 2, side: left}]", ["a", "a a b", ""], [[0, 1], [1, 2], [0, 0]]),
        ("[split: '|', count]", ["a||b", "", "NA"], [2, 0, 1]),
        ("[split: '|', number, count]", ["1||2", "", "NA"], [2, 0, 0]),
        ("[split: '|', sum]", ["1e30|1|-1e30", "", "NA|2"], [1, 0, 2]),
        ("[split: '|', mean, fill: 9]", ["1|NA|2", "", "NA"], [1.5, 9, 9]),
        ("[split: '|', mean: {prior: 2}]", ["1|2", "", "9"], [2.75, 4, np.float32(17 / 3)]),
        ("[min, fill: 9]", ["[3, -1, null]", "[]"], [-1, 9]),
        ("[last: 2, max]", ["[7, -3, -1]", "[]"], [-1, 0]),
        ("[split: '|', latest, fill: 9]", ["1|2", "1|", ""], [2, 9, 9]),
        ("[split: '|', compact, latest, vocab]", ["a|b", "b|", ""], [1, 1, 0]),
        ("[split: ' ', last: 2, buckets: [10, 60]]", ["1  99 NA", "", "10"], [[3, 0], [], [2]]),
        ("[split: '|', fill: median, min_max, sum]", ["0||4", "1"], [1.25, 0.25]),
        ("[split: '|', quantiles: 2, pad: 2]", ["1|2|3", "4"], [[1, 1], [2, 0]]),
        ("[split: '|', log_squared, vocab]", ["100|101|2", ""], [[1, 1, 2], []]),
        ("[split: '|', lower, one_of: [a], mean]", ["A|b|a|c"], [0.5]),
        ("[split: '|', last: 1, time: hour, sum]", ["2026-03-01T05:00|2026-03-01T07:00"], [7]),
        (
            "[time: {part: hour, zone: europe/oslo}]",
            ["2026-03-29T00:59:59Z", "2026-03-29T01:00:00Z", "2050-07-01T23:00", ""],
            [1, 3, 1, 0],
        ),
        ("[hash: 1000]", ["Spark", ""], [hashed("Spark", 1000), 0]),
        ("[one_of: [NO, 007, '50000+.']]", ["NO", "7", "50000+.", "DE"], [1, 1, 1, 0]),
        ("[time: hour]", ["2026-03-01T23:30:00+02:00", "2026-03-01 07:00", "7200", ""], [21, 7, 2, 0]),
        ("[time: weekday]", ["2026-03-01", "2026-03-02", "-1"], [6, 0, 2]),
        ("[time: weekend]", ["2026-02-27", "2026-02-28T00:00:00Z"], [0, 1]),
        ("[time: {part: day, format: '%y%m%d%H'}]", ["14102100", "24022923"], [21, 29]),
        ("[time: {part: month, unit: ms}]", ["1772323199999", "1772323200000"], [2, 3]),
        (
            "[time: {part: hour, format: '%d %b %Y %I:%M %p'}]",
            ["1 MAR 2026 12:05 am", "2 Mar 2026 1:00 PM"],
            [0, 13],
        ),
    ],
)
def test_by_hand(feature, steps, fields, expected):
    assert feature(steps, *fields) == expected


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([[0.1, -2], None, [None, 3e7]], pa.list_(pa.float32())),
        pa.array([[0.1, -2], [0, 0], [math.nan, 3e7]], pa.list_(pa.float64(), 2)),
        pa.array(["[0.1, -2]", "", "[nan 30000000.]"]),
    ],
)
def test_a_vector_gives_a_dense_value_for_each_number(run, cells):
    table = pa.table({"v": cells, "x": [1, 2, 3]})
    folder = run(table, "features: {v: [vector: 2], x: []}")
    expected = {"v_0": [np.float32(0.1), 0, 0], "v_1": [-2, 0, 3e7], "x": [1, 2, 3], "label": [0] * 3}
    assert read_columns(folder) == expected
    transform = clickprep.load_transform(folder)
    assert columns_of(transform.encode(table), transform.schema) == expected
    assert transform.encode(table.to_pylist()[2]).dense.tolist() == [[0, 3e7, 3]]
    assert [each.name for each in clickprep.inspect(folder).dense] == ["v_0", "v_1", "x"]


@given(st.lists(st.floats(-1e300, 1e300) | st.sampled_from([0.1, 1e16, -1e16, 1.0, 2.0**-53])), st.data())
def test_sliding_sums_are_exact(numbers, data):
    places = st.lists(st.integers(0, len(numbers)), min_size=5, max_size=5).map(sorted)
    starts, stops = np.sort([data.draw(places), data.draw(places)], axis=0)
    items = pa.array(numbers, pa.float64())
    expected = [math.fsum(numbers[start:stop]) for start, stop in zip(starts, stops, strict=True)]
    assert Ranges(starts, stops).sums(items).tolist() == expected
    if numbers:
        terms, _ = Sum().condensed(items, Ranges.between(np.array([0, len(numbers)])))
        assert sum(map(Fraction, terms.to_pylist())) == sum(map(Fraction, numbers))


def test_shared_vocabulary_with_unknown_ids(run):
    recipe = "features: {a: [vocab: v], b: [split: ' ', vocab: v]}\nvocabularies: {v: {frequency_limit: 2, unknown: 4}}"
    columns = read_columns(run({"a": ["x", "rare", ""], "b": ["y y", "x y other", ""]}, recipe))
    assert columns["a"] == [6, hashed("rare", 5), 0]
    assert columns["b"] == [[5, 5], [6, 5, hashed("other", 5)], []]


def test_a_cross_is_missing_if_any_part_is(run):
    columns = read_columns(
        run({"a": ["x", "", "x"], "b": ["y", "y", ""]}, "features: {c: [from: [a, b], hash: 99]}")
    )
    assert columns["c"] == [hashed("x\x1fy", 99), 0, 0]


@given(st.lists(st.text(max_size=80)), st.integers(0, 2**64 - 1))
def test_xxh64_is_the_library_s(texts, seed):
    found = xxh64(pa.array(["", *texts], pa.string())[1:], seed).view(np.uint64).tolist()
    assert found == [xxhash.xxh64_intdigest(text.encode(), seed) for text in texts]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.integers(0, 9))
def test_moments_are_exact_however_the_values_are_cut(values, cut):
    moments = Moments.of(np.array(values[:cut])) + Moments.of(np.array(values[cut:]))
    assert moments == Moments.of(np.array(values))
    assert moments.mean == statistics.mean(values)
    assert moments.deviation == pytest.approx(statistics.pstdev(values), rel=3e-16, abs=5e-324)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.integers(-9, 2**60).map(float)))
def test_a_number_is_spelled_as_its_shortest_decimal(values):
    expected = [np.format_float_positional(value + 0.0, trim="-") for value in values]
    assert Spell().apply(np.array([*values, np.nan]), Findings("")).to_pylist() == [*expected, None]


@given(st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)), min_size=1, max_size=5))
def test_a_time_reads_the_same_in_every_spelling_and_company(times):
    expected = [time.replace(tzinfo=timezone.utc).timestamp() for time in times]
    east = timezone(timedelta(hours=5, minutes=30))
    for spell in (
        lambda time: time.isoformat(),
        lambda time: f"{time} UTC",
        lambda time: time.replace(tzinfo=timezone.utc).astimezone(east).isoformat(),
    ):
        for others in ([], ["5", "2026/03/01"]):
            column = pa.array([*map(spell, times), *others])
            assert Clock().read(column, Findings("")).tolist()[: len(times)] == expected
    for kind in (pa.timestamp("ns"), pa.timestamp("us", "Asia/Tokyo")):
        assert Clock().read(pa.array(times).cast(kind), Findings("")).tolist() == expected
    assert Clock().read(pa.array([date(1970, 1, 2)]), Findings("")).tolist() == [86400]


NUMBER_STEPS = st.sampled_from(
    [
        {"fill": "mean"},
        {"fill": "median"},
        {"fill": 2},
        {"clip": [-1, 40]},
        {"log": 1},
        "log_squared",
        "standardize",
        "min_max",
    ]
)
ENDINGS = st.sampled_from(
    [[], ["vocab"], [{"hash": 9}], [{"quantiles": 3}], [{"quantiles": 50}], [{"buckets": [0, 1]}]]
)


@settings(max_examples=8)
@given(st.lists(st.tuples(st.lists(NUMBER_STEPS, max_size=3), ENDINGS), min_size=3, max_size=6), st.randoms())
def test_chains_of_steps_in_tiny_tasks(run, chains, draw):
    fields = [
        draw.choice(["", "0", "-2.5", str(draw.randrange(60)), repr(draw.uniform(-1, 99))]) for _ in range(30)
    ]
    features = {
        f"f{at}": [{"from": "x"}, "number", *steps, *ending] for at, (steps, ending) in enumerate(chains)
    }
    recipe = {"frequency_limit": 2, "features": features, "allow": CHECK_NAMES}
    with tiny_tasks(task_rows=16), pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit, "_HISTOGRAM_BITS", 2)
        found = read_columns(run({"x": fields}, recipe, split="0.8,0.2,0"))
    expected = run_features(recipe, [{"x": field} for field in fields], [row < 24 for row in range(30)])
    assert {name: found[name] for name in features} == {name: own[:24] for name, own in expected.items()}


@given(
    st.lists(st.none() | st.lists(st.text("aé", max_size=12), max_size=20).map("|".join)), st.integers(0, 3)
)
def test_text_is_split_as_python_splits_it(cells, skipped):
    lists = read_lists(pa.array(cells, pa.string())[skipped:], Findings(), "|")
    expected = [[item or None for item in cell.split("|")] if cell else [] for cell in cells[skipped:]]
    assert lists.to_pylist() == expected

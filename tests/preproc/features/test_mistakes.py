"""A mistake in a recipe names the file, the feature and the step; a bad value names the file, line and column."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

LOG = {"x": ["1", "2"], "y": ["0", "1"]}


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("features: {x: [vocabb]}", "features: x: vocabb: no such step; did you mean vocab?"),
        ("features: {x: [hash]}", "features: x: hash: needs a value"),
        ("features: {x: ['hash:9']}", "features: x: hash:9: put a space after the colon"),
        ("features: {x: [hash: 1]}", "features: x: hash: expected a whole number from 2"),
        ("features: {x: [standardize: 2]}", "features: x: standardize: takes no value"),
        ("features: {x: [last: 5, vocab]}", "x: last: takes a list, but gets a column; start with `split"),
        ("features: {x: [vocab, log: 1]}", "x: log: takes a number, but gets an id"),
        ("features: {x: [split: ' ']}", "x: a list or a cross must end in `vocab` or `hash: N`"),
        ("features: {x: [split: ' ', vocab, pad: 99999]}", "pad: expected a whole number from 1 to 10,000"),
        ("features: {x: [split: ' ', log: 1]}", "a list of numbers may also end in `buckets`"),
        ("features: {x: [split: ' ', vector: 2, log: 1]}", "gets a vector; it goes before `vector`"),
        ("features: {x: [split: ' ', vector: 1], x_0: [from: y]}", "x_0: two features have this name"),
        (
            "features: {x: [time: {part: day, zone: Europe/Olso}]}",
            "no such time zone; did you mean Europe/Oslo?",
        ),
        (
            "features: {x: [split: ' ', past: {by: y}, last: 2, vocab]}\ntime: row",
            "x: past: takes a token, but gets a list",
        ),
        ("features: {x: [vocab, from: y]}", "x: from: must come before the steps"),
        ("features: {x: [buckets: [2, 1]]}", "x: buckets: each bound must be above"),
        ("features: {x: [time: {part: hour, format: '%Q'}]}", "x: format: %Q is repeated, or not one of"),
        ("features: {z: [vocab]}", "features: z: log.csv: no column 'z'; its columns are row, x, y"),
        ("features: {'': [vocab]}", "'' stands for no column; name one"),
        ("features: {x: []}\nlabels: [',']", "labels: ,: ',' stands for no column; name one"),
        ("features: {y: []}\nlabels: [y]", "y: two features have this name"),
        ("features: {x: []}\nlabels: {y: [vocab]}", "labels: y: a label must end as a number"),
        ("features: {x: []}\nlabels: {y: [standardize]}", "labels: y: a label cannot depend on statistics"),
        ("features: {x: [vocab]}\nvocabularies: {z: {}}", "vocabularies: z: no such vocabulary"),
        ("features: {x: [vocab]}\nvocabularies: {x: {unknown: 5, max_cardinality: 5}}", "leaves no room"),
        ("features: {x: []}\nwhere: {x: {over: 1}}", "where: x: over: no such condition"),
        (
            "features: {x: []}\nsplit: {by: x, test: soon}",
            "split: test: 'soon' is neither a number nor a time",
        ),
        (
            "features: {x: []}\nsplit: {group: x, shares: [1, 1]}",
            "split: shares: '1,1' is not three fractions",
        ),
        ("features: {x: []}\nnegatives: 0.5", "negatives: needs a label"),
        ("features: {x: []}\ndense_offset: 1", "dense_offset: does not go with `features`"),
        ("features: {x: []}\nlabel: y", "label: does not go with `features`"),
        ("labels: [y]", "labels: goes with `features`"),
        ("features: [x]", "features: expected a mapping"),
    ],
)
def test_in_the_recipe(refusal, recipe, message):
    found = refusal(LOG, recipe)
    assert found.startswith("recipe.yaml: ") and message in found


@pytest.mark.parametrize(
    ("recipe", "field", "cause"),
    [
        ("features: {x: []}", "12 kg", "'12 kg' is not a finite number"),
        ("features: {x: []}", "1e39", "1e+39 is beyond float32"),
        (
            "features: {x: [time: day]}",
            "01.03.2026",
            "'01.03.2026' is not a time in ISO 8601 or Unix seconds",
        ),
        ("features: {x: [time: day]}", "1772323200000", "'1772323200000' is not a time in ISO"),
        ("features: {x: [time: day]}", "20260301", "20260301 may be a date or seconds"),
        ("features: {x: [split: a, vocab]}", "ba" * 10_000 + "b", "10,001 items, and the limit is 10,000"),
        ("features: {x: [split: ' ', vector: 1]}", "1 2", "has 2 numbers, and not 1"),
        ("features: {x: [split: ' ', sum]}", "1 two", "'two' is not a finite number"),
        ("features: {row: []}\nlabels: [x]", "2", "the label '2' is not 0 or 1"),
        ("features: {row: []}\nlabels: {x: [at_least: 4]}", "", "the label is missing"),
        ("features: {row: []}\nweight: x", "-1", "the weight is missing or below 0"),
        ("features: {row: []}\nsplit: {by: x, test: 1}", "", "is missing, so the row belongs to no split"),
        ("features: {row: []}\nwhere: {x: {above: 0}}", "many", "'many' is not a finite number"),
    ],
    ids=lambda value: value[:30],
)
def test_in_a_row(refusal, recipe, field, cause):
    assert refusal({"x": ["1", field]}, recipe, allow="misread").startswith(
        f"log.csv:3: column 1 (x): {cause}"
    )


@pytest.mark.parametrize(
    ("recipe", "format", "advice"),
    [
        ("features: {x: [split: ' ', vocab]}", "split-binary", "parquet"),
        ("features: {x: [split: ' ', vocab]}", "raw", "pad: N"),
        ("features: {x: []}\nweight: y", "norm", "parquet"),
    ],
)
def test_a_format_that_cannot_hold_it_says_so_before_any_work(refusal, tmp_path, recipe, format, advice):
    assert advice in refusal(LOG, recipe, format=format)
    assert not list(tmp_path.glob("out-*"))


def test_a_filter_that_leaves_nothing(refusal):
    assert refusal(LOG, "features: {x: []}\nwhere: {y: 7}") == "where: no row meets all the conditions"


def test_a_carried_column_keeps_one_type(refusal, tmp_path):
    for name, value in (("a", 1), ("b", "one")):
        pq.write_table(pa.table({"x": [1], "key": [value]}), tmp_path / f"{name}.parquet")
    found = refusal([tmp_path / "a.parquet", tmp_path / "b.parquet"], "features: {x: []}\ncarry: key")
    assert (
        found == "carry: key is int64 in a.parquet and string in b.parquet; a carried column keeps one type"
    )

"""`verify` and `inspect` on what feature recipes, `fit` and `--extend` make."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import clickprep
from tests.clickprep.inspection.datasets import edit_manifest, edit_table, faults_of, reseal
from tests.recipe_reference import RECIPE, as_rows, make_events
from tests.reference import SPLITS, write_log

ITEMS = "vocabulary/cat_1.parquet"
ONE_PART = clickprep.FormatOptions(part_files=1)
UNCAPPED = {"vocabularies": {"items": {"frequency_limit": 12, "unknown": 3}}}
PLAIN = {"labels": {"click": []}, "weight": None}


def with_history(*steps):
    return {"features": RECIPE["features"] | {"history": [{"split": "|"}, {"vocab": "items"}, *steps]}}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    root = tmp_path_factory.mktemp("events")
    return [write_log(root / f"{n}.tsv", as_rows(make_events(700 * n, n))) for n in (1, 2, 3)]


@pytest.fixture(scope="module")
def made(logs, tmp_path_factory):
    def make(log=0, **options):
        out = tmp_path_factory.mktemp("made") / "out"
        options = {"format": "parquet", "format_options": ONE_PART, **options}
        clickprep.prepare(logs[log], out, workers=1, sync=False, **options)
        return out

    return make


@pytest.fixture(scope="module")
def original(made):
    return made(recipe=RECIPE | UNCAPPED)


@pytest.fixture
def dataset(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def column(dataset, split, name):
    return pq.read_table(dataset / split / "part_00000.parquet")[name].to_pylist()


def by_name(columns):
    return {each.name: each for each in columns}


def test_all_is_checked(original):
    result = clickprep.verify(original)
    assert {"its counts against the data", "carried rows", "keysets"} <= set(result.checked)
    assert result.unchecked == ()


@pytest.mark.parametrize(
    ("changes", "unchecked"),
    [
        ({"negatives": 0.5}, "`negatives` dropped rows"),
        ({"negatives": 0.5, "fit_on": "all"}, "`negatives` dropped rows"),
        (with_history({"pad": 2}), "`pad` cut lists"),
        (with_history({"pad": 1}), "`pad` cut lists"),
        (with_history({"pad": 9}), None),
        ({"labels": None, "vocabularies": {"items": {"frequency_limit": 40}}}, None),
        ({"labels": {"seconds": ["number"]}, "frequency_limit": 9999, "unknown": 2}, None),
        ({"features": {"url": [{"hash": 2**31 - 2}]}, "vocabularies": None}, None),
    ],
)
def test_a_sound_dataset_is_intact_and_has_a_report(made, tmp_path, changes, unchecked):
    dataset = made(recipe=RECIPE | changes)
    assert [unchecked in each for each in clickprep.verify(dataset).unchecked] == (
        [True] if unchecked else []
    )
    report = clickprep.inspect(dataset)
    report.save_html(tmp_path / "page.html")
    assert "[hash: " in str(report) and json.loads(report.to_json())["steps"]["url"][0] == {"from": "url"}
    assert (report.splits[0].click_rate is None) == ("labels" in changes)


@pytest.mark.parametrize("format", ["norm", "tfrecord", "fuxictr", "npy", "split-binary"])
def test_a_copy_in_another_format(made, tmp_path, format):
    features = RECIPE["features"]
    if format in ("npy", "split-binary"):
        features = {name: steps for name, steps in features.items() if name not in ("history", "recent")}
    source = made(recipe=RECIPE | PLAIN | {"features": features})
    clickprep.transcode(source, tmp_path / "out", format=format, default_names=format == "split-binary")
    assert "its counts against the data" in clickprep.verify(tmp_path / "out").checked
    before, after = clickprep.inspect(source), clickprep.inspect(tmp_path / "out")
    assert [each.unknown_shares for each in after.categorical] == [
        e.unknown_shares for e in before.categorical
    ]
    assert (after.current, after.first_rows[0].tokens) == (before.current, before.first_rows[0].tokens)


def test_it_is_intact_without_its_manifest(dataset):
    expected = clickprep.inspect(dataset).first_rows
    (dataset / "manifest.json").unlink()
    assert "vocabulary" in clickprep.verify(dataset).checked
    assert clickprep.inspect(dataset).first_rows == expected


def change(name, row, value):
    return lambda table: table[name].__setitem__(row, value)


@pytest.mark.parametrize(
    ("name", "edit", "cause"),
    [
        (ITEMS, change("count", 0, 10**6), "in item_id and history of train"),
        (ITEMS, change("id", 0, 1), "ids run from 4 in order"),
        ("carry/test.parquet", lambda table: table["request_id"].pop(), "rows, but its split has"),
        ("test/part_00000.parquet", change("liked", 0, 0.5), "liked holds 0.5, which is not 0 or 1"),
        ("test/part_00000.parquet", change("sample_weight", 0, np.inf), "sample_weight holds inf"),
    ],
)
def test_damage_is_found(dataset, name, edit, cause):
    edit_table(dataset / name, edit)
    reseal(dataset)
    faults = faults_of(dataset)
    assert list(faults) == [name] and cause in faults[name]


@pytest.mark.parametrize(
    ("key", "words"), [("items", "items of history"), ("unknown_rows", "unknown history")]
)
def test_the_figures_of_lists_are_held_against_the_rows(dataset, key, words):
    edit_manifest(dataset, lambda manifest: manifest["statistics"]["tokens"][2][key].update(test=9999))
    assert f"{words} for test" in faults_of(dataset)["manifest.json"]


def test_the_figures_are_those_of_the_rows(original):
    report = clickprep.inspect(original)
    slots, labels = by_name(report.categorical), by_name(report.label_columns)
    for split in SPLITS:
        lists, padded = column(original, split, "history"), column(original, split, "recent")
        unknown = [any(each <= 3 for each in own) for own in lists]
        assert slots["history"].unknown_shares.by_split[split] == pytest.approx(np.mean(unknown))
        assert slots["history"].list_lengths.by_split[split] == pytest.approx(np.mean(list(map(len, lists))))
        assert slots["recent"].list_lengths.by_split[split] == pytest.approx(
            np.count_nonzero(padded, 1).mean()
        )
        for name, label in (labels | {"sample_weight": report.weight}).items():
            assert label.means.by_split[split] == pytest.approx(np.mean(column(original, split, name)))
    assert [each.is_binary for each in labels.values()] == [True, True, False]
    assert slots["url"].unknown_shares is None
    tokens = dict(
        zip(*pq.read_table(original / ITEMS, columns=["id", "token"]).to_pydict().values(), strict=True)
    )
    for row in report.first_rows:
        assert row.tokens[2] == [tokens.get(each, each) for each in row.ids[2]]
    assert 'history     [split: "|", last: 5, vocab: items]' in str(report)


def test_the_curve_equals_a_run_and_counts_a_shared_table_once(original, made):
    other = clickprep.inspect(
        made(recipe=RECIPE | {"frequency_limit": 7, "vocabularies": {"items": {"unknown": 3}}})
    )
    assert clickprep.inspect(original).thresholds[6] == other.current
    sizes = other.current.cardinalities
    assert other.current.embedding_rows == sum(sizes) - sizes[2]


def test_a_vocabulary_that_was_extended_twice(original, made):
    once = made(1, extend=original)
    twice = made(2, extend=once)
    assert "its counts against the data" in clickprep.verify(twice).checked
    assert "vocabulary" in clickprep.verify(made(vocabulary=twice)).checked
    before, after = (clickprep.inspect(each) for each in (once, twice))
    added = [
        b.cardinality - a.cardinality for a, b in zip(before.categorical, after.categorical, strict=True)
    ]
    assert [each.new_tokens or 0 for each in after.categorical] == added and added[1] > 1
    assert f"by {sum(added) - added[2]} new tokens" in str(after)
    for count, cause in ((1, "has the count 1, but occurs"), (10**6, "is above that of the id before")):
        edit_table(twice / ITEMS, change("count", -1, count))
        reseal(twice)
        assert cause in faults_of(twice)[ITEMS]


@pytest.mark.parametrize(
    "options",
    [{"recipe": RECIPE}, {"label": "click", "numerical": "price", "categorical": "user_id,item_id"}],
)
def test_a_transform_alone(logs, made, tmp_path, options):
    clickprep.fit(logs[0], fitted := tmp_path / "fitted", workers=1, **options)
    assert "vocabulary" in clickprep.verify(fitted).checked
    report = clickprep.inspect(fitted)
    report.save_html(tmp_path / "page.html")
    assert "This is a fitted transform" in str(report) and report.categorical[1].name == "item_id"
    assert report.thresholds == clickprep.inspect(made(**options)).thresholds
    edit_table(fitted / ITEMS, change("count", -1, 10**6))
    reseal(fitted)
    assert list(faults_of(fitted)) == [ITEMS]

"""`frequency` and `target` against the plain-Python rules."""

from contextlib import nullcontext

import numpy as np
import pyarrow as pa
import pytest

import clickprep
from tests.past_reference import fold_of, frequency_of, make_events, target_of
from tests.preproc.prepare.tiny_tasks import tiny_tasks
from tests.recipe_reference import columns_of, read_columns
from tests.reference import contents

RECIPE = {
    "labels": {"click": [], "late": [{"from": "row"}, "number"]},
    "split": "0.75,0.25,0",
    "seed": 3,
    "features": {
        "seen": [{"from": "item"}, "frequency", {"fill": -1}],
        "rate": [{"from": "item"}, "target"],
        "mean": [{"from": "user"}, {"target": {"label": "late", "folds": 3, "prior": 0.5}}],
    },
}


def expected_of(event, train, is_in_train):
    def others(folds):
        fold = fold_of(event["row"], 3, folds) if is_in_train else None
        return [each for each in train if fold_of(each["row"], 3, folds) != fold]

    count = frequency_of(event["item"], train, "item")
    rate, mean = (
        target_of(event["item"], others(5), "item", "click", 20),
        target_of(event["user"], others(3), "user", "row", 0.5),
    )
    return [-1 if count is None else count, np.float32(rate), np.float32(mean)]


def values_in(columns):
    return list(map(list, zip(*(columns[name] for name in RECIPE["features"]), strict=True)))


@pytest.mark.parametrize("seed", range(2))
def test_train_uses_other_folds_and_all_else_uses_train(run, seed):
    events = make_events(80, seed)
    events[-1]["item"] = "never in train"
    table, train = pa.Table.from_pylist(events), events[:60]
    with tiny_tasks(task_rows=16, working_bytes=3000) if seed else nullcontext():
        folder = run(table, RECIPE)
    assert values_in(read_columns(folder)) == [expected_of(event, train, True) for event in train]
    expected = [expected_of(event, train, False) for event in events]
    assert values_in(read_columns(folder, "test")) == expected[60:]

    transform = clickprep.load_transform(folder)
    assert values_in(columns_of(transform.encode(table), transform.schema)) == expected
    assert [transform.encode(event).dense[0].tolist() for event in events] == expected
    clickprep.prepare(table, later := folder.with_name("later"), extend=folder, split="none")
    assert values_in(read_columns(later)) == expected
    assert contents(later)["state/2.parquet"] == contents(folder)["state/2.parquet"]


def test_a_row_s_own_label_does_not_reach_its_target(run):
    events = make_events(60, 0)
    recipe = {"labels": ["click"], "features": {"item": ["target"]}}
    before = read_columns(run(pa.Table.from_pylist(events), recipe))["item"]
    events[7]["click"] ^= 1
    after = read_columns(run(pa.Table.from_pylist(events), recipe))["item"]
    assert before[7] == after[7] and before != after


def test_keyed_and_fitted_steps_follow_each_other(run):
    recipe = "features: {x: [fill: median, frequency, min_max, vocab], y: [from: x, frequency, frequency]}"
    columns = read_columns(run({"x": ["1", "2", "2", "", "3", "3", "4"]}, recipe))
    # The median is 3, so the counts are 1, 2, 2, 3, 3, 3, 1.
    assert (columns["x"], columns["y"]) == ([2, 3, 3, 1, 1, 1, 2], [2, 4, 4, 0, 4, 4, 2])

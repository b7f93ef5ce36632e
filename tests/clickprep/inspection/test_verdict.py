"""The report shows leaks, gaps between train and test, and the splits' times."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

import clickprep
from tests.clickprep.inspection.traffic import FEATURES, day

RECIPE = {"labels": "click", "time": "ts", "split": {"by": "ts"}, "format": "parquet", "frequency_limit": 1}


def report_of(folder, log, features=FEATURES, **settings):
    clickprep.prepare(log, folder, recipe=RECIPE | {"features": features} | settings)
    return clickprep.inspect(folder)


@pytest.mark.parametrize("negatives", [None, 0.5])
def test_a_sound_dataset(tmp_path, negatives):
    log = day(0, rows=20_000)
    report = report_of(tmp_path, log, negatives=negatives)
    signals = {own.name: own for own in report.signals}
    assert report.verdict.startswith("No sign of a leak") and report.concerns == []
    assert {own.name for own in report.signals[:2]} == {"price", "band"}
    best = roc_auc_score(log["click"].to_pylist(), log["price"].to_numpy() < 20)
    assert signals["price"].auc == pytest.approx({"train": best, "test": best}, abs=0.03)
    # Most users are seen once, so their own labels would give an AUC near 1.
    assert signals["user"].auc == pytest.approx({"train": 0.5, "test": 0.5}, abs=0.04)
    deciles = signals["price"].groups
    assert [own.click_rate["train"] for own in (deciles[0], deciles[-1])] == pytest.approx(
        [0.3, 0.1], abs=0.03
    )
    assert len(deciles) == 10 and sum(own.share for own in deciles) == pytest.approx(1)
    assert [own.name for own in signals["seen"].groups[:2]] == ["(empty)", "i1"]
    titles = [block.partition("\n")[0] for block in str(report).split("\n\n")]
    assert titles[1:4] + titles[-2:] == ["Verdict", "Features", "Splits", "Which frequency limit?", "HugeCTR"]


def test_no_token_is_shown_with_no_rows(tmp_path):
    assert '"s1"' in report_of(tmp_path, day(0), {"site": ["vocab"]}).to_json()
    assert '"s1"' not in clickprep.inspect(tmp_path, rows=0).to_json()


@pytest.mark.parametrize("job", [clickprep.prepare, clickprep.fit])
def test_nor_is_one_that_a_check_quoted(tmp_path, job):
    log = pa.table({"click": [0, 1] * 200, "tags": [f"secret{n % 7}|secret{n % 5}" for n in range(400)]})
    recipe = {"labels": ["click"], "features": {"tags": ["vocab"]}, "allow": ["misread"]}
    job(log, tmp_path, recipe=recipe)
    [warning] = clickprep.inspect(tmp_path).warnings
    hidden = clickprep.inspect(tmp_path, rows=0)
    assert "secret" in warning and "secret" not in hidden.to_json() and "[misread]" in hidden.warnings[0]


def test_a_leak_of_a_rating_that_is_mostly_the_highest(tmp_path):
    ratings = np.minimum(np.arange(4000) % 10 + 1, 5)
    log = day(0, rating=lambda _: ratings, x=lambda _: ratings)
    assert report_of(tmp_path, log, {"x": []}, labels={"rating": ["number"]}).signals[0].concern == "leak"


def late(values):
    return np.arange(len(values)) >= 0.8 * len(values)


@pytest.mark.parametrize(
    ("column", "steps", "concern"),
    [
        (lambda clicks: clicks * 5 + np.arange(len(clicks)) % 3, [], "leak"),
        (lambda clicks: clicks * (np.arange(len(clicks)) % 3 == 0), [], "leak"),
        (lambda clicks: np.where(clicks, "a|b", "c"), [{"split": "|"}, "vocab"], "leak"),
        (lambda clicks: clicks * ~late(clicks) + np.arange(len(clicks)) % 2, [], "fades"),
        (lambda clicks: np.arange(len(clicks)) % 7 * np.where(late(clicks), 100, 1), [], "drift"),
    ],
    ids=["tells the label", "filled in after some clicks", "a list", "only in train", "another unit in test"],
)
def test_a_concern(tmp_path, column, steps, concern):
    report = report_of(tmp_path, day(0, rows=8000, x=column), {"x": steps, "site": ["vocab"]})
    assert {own.name: own.concern for own in report.signals} == {"x": concern, "site": None}
    assert report.verdict == "1 thing to look at before you train."
    assert "x" in (report.concerns + report.warnings)[0].replace(":", " ").split()


@pytest.mark.parametrize("split", [{"by": "ts"}, "0.8,0.1,0.1", {"random": [0.8, 0.1, 0.1]}], ids=str)
def test_each_split_s_span_of_time(tmp_path, split):
    features = {"hour": [{"from": "ts"}, {"time": "hour"}, "vocab"]}
    report = report_of(tmp_path, day(0), features, split=split, carry="ts", time=None)
    for own in report.splits:
        times = (
            clickprep.open_dataset(tmp_path).to_arrow(own.name).read_all()["ts"].to_numpy().astype("M8[s]")
        )
        assert own.span == [f"{times.min()}+00:00", f"{times.max()}+00:00"]
    assert any("train has rows that are newer" in own for own in report.concerns) == ("random" in split)


def test_numbers_that_only_order_the_rows_are_no_times(tmp_path):
    report = report_of(tmp_path, day(0, ts=np.argsort), {"site": ["vocab"]}, time=None)
    assert [own.span for own in report.splits] == [None] * 3

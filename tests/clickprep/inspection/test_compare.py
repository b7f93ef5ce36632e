import json

import numpy as np
import pytest

import clickprep
from tests.clickprep.inspection.traffic import FEATURES, day
from tests.commands import outcome

RECIPE = {"labels": "click", "time": "ts", "features": FEATURES, "split": {"by": "ts"}, "format": "parquet"}
PLAIN = {name: steps for name, steps in FEATURES.items() if name not in ("recent", "ever")}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    clickprep.prepare([day(0), day(1)], folder, recipe=RECIPE, frequency_limit=1)
    return folder


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"negatives": 0.2, "unknown": 5, "frequency_limit": 3},
        {"features": PLAIN, "fit_on": "all", "max_cardinality": 600},
        {"features": PLAIN, "split": {"group": "site"}},
        {"features": None, "labels": None, "time": None, "split": "none", "label": "click", "ignore": "seen"},
    ],
    ids=["by time", "negatives", "no held-out rows", "by group", "role flags"],
)
def test_the_same_traffic_passes(tmp_path, settings):
    """Over half of a new day's users are unknown, though with a limit of 1 none of train's is."""
    first, kept, extended, further, sibling = (tmp_path / name for name in "abcde")
    clickprep.prepare([day(0), day(1)], first, recipe=RECIPE | {"frequency_limit": 1} | settings)
    clickprep.prepare(day(2), kept, vocabulary=first)
    clickprep.prepare(day(3), extended, extend=first)
    clickprep.prepare(day(4), further, extend=extended)
    clickprep.prepare(day(5, rows=200 if "features" in settings else 4000), sibling, extend=first)
    for pair in [
        (first, first),
        (first, kept),
        (first, extended),
        (extended, further),
        (extended, sibling),
        (kept, first),
    ]:
        assert clickprep.compare(*pair).changed == [], str(clickprep.compare(*pair))


def every_other(values, instead):
    return np.where(np.arange(len(values)) % 2, values, instead)


@pytest.mark.parametrize("how", ["vocabulary", "extend"])
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"price": lambda own: own * 100}, {"price": ["drift"], "band": ["drift"]}),
        ({"tip": lambda own: own * 100}, {"tip": ["drift"]}),
        ({"tip": lambda own: every_other(own, np.nan)}, {"tip": ["missing"]}),
        ({"user": lambda own: every_other(own, "")}, {"user": ["missing"]}),
        ({"user": lambda own: every_other(own, np.char.upper(own))}, {"user": ["unknown"]}),
        ({"site": np.char.upper}, {"site": ["drift"]}),
        ({"seen": lambda own: np.char.add(own, "|i1|i2")}, {"seen": ["drift", "missing"]}),
        ({"click": lambda own: every_other(own, 0)}, {"click": ["clicks"]}),
        ({"ts": lambda own: own.min() + (own - own.min()) // 20}, {"recent": ["drift"]}),
    ],
    ids=[
        "unit",
        "unit of a rare number",
        "no number",
        "no token",
        "spelling",
        "hashed",
        "list",
        "clicks",
        "past",
    ],
)
def test_a_change_is_found(old, tmp_path, how, changes, expected):
    clickprep.prepare(day(2, **changes), tmp_path, **{how: old})
    assert {
        own.name: own.changed for own in clickprep.compare(old, tmp_path).features if own.changed
    } == expected


def test_the_figures_and_the_command(old, tmp_path):
    new = day(2, price=lambda own: own * 100, user=lambda own: every_other(own, ""))
    clickprep.prepare(new, tmp_path, vocabulary=old)
    status, output, _ = outcome("compare", old, tmp_path, "--json")
    document = json.loads(output)
    features = {own["name"]: own for own in document["features"]}
    assert (status, document["changed"], document["rows"]) == (
        3,
        ["price", "band", "user"],
        {"old": 8000, "new": 4000},
    )
    users = np.array(new["user"].to_pylist())
    unknown = (clickprep.load_transform(old).encode(new).ids[1] == 0) & (users != "")
    assert features["user"]["missing"] == pytest.approx({"old": 0, "new": 0.5})
    assert features["user"]["unknown"]["new"] == pytest.approx(unknown.mean())
    assert features["click"]["clicks"]["new"] == np.mean(new["click"].to_pylist())
    assert features["weekday"]["drift"] > 1 and features["weekday"]["not_judged"] == "it follows the clock"
    assert "user: missing went from 0.00% to 50.00%" in outcome("compare", old, tmp_path)[1]
    assert outcome("compare", old, tmp_path, "--max-drift", 99, "--ignore", "USER")[0] == 0
    assert "did you mean" in outcome("compare", old, tmp_path, "--ignore", "usr")[2]


@pytest.mark.parametrize("seed", range(3))
def test_long_sessions_are_no_change_and_hide_none(tmp_path, seed):
    def sessions(number, unit=1):
        ages = np.random.default_rng([seed, number]).integers(18, 80, 100)
        return day(number, rows=10_000, age=lambda _: np.repeat(ages, 100) * unit)

    recipe = {"labels": "click", "features": {"age": ["standardize"]}}
    clickprep.prepare(sessions(0), tmp_path / "old", recipe=recipe)
    assert clickprep.inspect(tmp_path / "old").concerns == []
    for unit, changed in ((1, []), (12, ["age"])):
        clickprep.prepare(sessions(1, unit), tmp_path / f"new-{unit}", vocabulary=tmp_path / "old")
        assert clickprep.compare(tmp_path / "old", tmp_path / f"new-{unit}").changed == changed


def test_a_past_that_has_lost_its_key(tmp_path):
    past = [{"from": "price"}, {"past": {"by": "site"}}]
    features = {"usual": [*past, "mean"], "bands": [*past, {"last": 3}, {"buckets": [20]}]}
    clickprep.prepare(day(0), tmp_path / "old", recipe=RECIPE | {"features": features})
    clickprep.prepare(
        day(1, site=lambda own: every_other(own, "")), tmp_path / "new", extend=tmp_path / "old"
    )
    assert [own.changed for own in clickprep.compare(tmp_path / "old", tmp_path / "new").features] == [
        [],
        ["missing"],
        ["missing"],
    ]


def test_another_where_is_named(old, tmp_path):
    clickprep.prepare(day(2), tmp_path, vocabulary=old, recipe={"where": {"site": "s1"}})
    assert "differ in `where`" in outcome("compare", old, tmp_path)[1]


def test_float16_is_no_change(tmp_path):
    recipe = {"labels": "click", "features": {"size": [{"log": 1}], "site": ["vocab"]}}
    clickprep.prepare(
        day(0, size=lambda own: np.arange(len(own)) % 5), tmp_path / "old", recipe=recipe, format="parquet"
    )
    clickprep.transcode(tmp_path / "old", tmp_path / "new", format="split-binary")
    assert [own.drift for own in clickprep.compare(tmp_path / "old", tmp_path / "new").features] == [
        None,
        0,
        0,
    ]


def test_datasets_that_cannot_be_compared(old, tmp_path):
    clickprep.prepare(day(2), tmp_path / "apart", recipe=RECIPE)
    clickprep.synth(tmp_path / "made-up", rows=100)
    for other, cause in [
        ("apart", "were fitted apart"),
        ("made-up", "holds no vocabulary"),
        (old / "test", "whole"),
    ]:
        status, _, errors = outcome("compare", old, tmp_path / other)
        assert status == 2 and cause in errors

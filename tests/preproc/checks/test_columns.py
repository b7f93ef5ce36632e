"""Checks on what becomes of a column."""

import math

import pytest

import clickprep
from tests.preproc.own_logs import ROWS, drawn, save, shop
from tests.reference import make_rows, write_log

PRICES = drawn(lambda draw, _: f"{draw.uniform(0, 99):.2f}")
BASKETS = drawn(lambda draw, _: "^".join(draw.sample("abcdefg", draw.randint(2, 4))))
CITIES = drawn(lambda draw, _: draw.choice(["Oslo", "Lima", "Rome"]))
HOURS = [f"202603{1 + row // 24:02}{row % 24:02}" for row in range(ROWS)]
LISTED = {"numerical": "price", "categorical": "item,x"}


def steps(*own, **settings):
    features = {"price": ["standardize"], "item": ["vocab"], "x": list(own)}
    return {"recipe": {"labels": ["click"], "features": features, **settings}}


@pytest.mark.parametrize(
    ("check", "values", "options", "words"),
    [
        ("misread", PRICES, LISTED, "read as tokens"),
        ("misread", PRICES, steps({"hash": 9}), "[standardize]"),
        ("misread", BASKETS, LISTED, '`split: "^"`'),
        ("misread", [f"[{n % 7}, {n % 5}]" for n in range(ROWS)], LISTED, "`list`"),
        ("misread", BASKETS, steps({"split": "|"}, "vocab", format="parquet"), 'never occurs, but "^" does'),
        ("misread", BASKETS, steps("list", "vocab", format="parquet"), 'joined by "^"'),
        ("misread", [each.replace("^", ",") for each in BASKETS], LISTED, '`split: ","`'),
        ("dense-lost", [-n if n % 3 == 0 else 0 for n in range(ROWS)], steps({"log": 1}), "`log` would clip"),
        ("misread", CITIES, steps({"split": "|"}, "vocab", format="parquet"), '"|" never occurs'),
        ("misread", CITIES[:480] + [each.upper() for each in CITIES[480:]], LISTED, "`lower`"),
        ("misread", [f"{n % 9:0{1 if n < 480 else 3}}" for n in range(ROWS)], LISTED, "and others '00"),
        ("misread", HOURS, steps({"time": "hour"}), 'fit {format: "%Y%m%d%H"}'),
        ("misread", [each + "30" for each in HOURS], steps({"time": "hour"}), '"%Y%m%d%H%M"'),
        ("misread", [46082.25 + n for n in range(ROWS)], steps({"time": "hour"}), "before 1973"),
        (
            "misread",
            [1772352900 + n for n in range(ROWS)],
            steps({"time": {"part": "day", "unit": "ms"}}),
            "unit: s",
        ),
        ("dense-lost", PRICES, steps({"clip": [80, None]}), "`clip` would clip"),
        (
            "dense-lost",
            [n % 50 - 40 for n in range(ROWS)],
            {"numerical": "price,x", "dense_log": True},
            "`log`",
        ),
        (
            "dense-lost",
            [f"{math.log(n + 1):.5f}" for n in range(ROWS)],
            steps({"log": 1}),
            "logarithms already",
        ),
        (
            "dense-lost",
            [(1 + n % 20) / 10000 for n in range(ROWS)],
            steps({"log": 3}),
            "20 sampled values into 2",
        ),
        ("dense-lost", [52.5 + n / 30000 for n in range(ROWS)], steps(), "float16"),
        ("dense-lost", [""] * ROWS, steps(), "empty in every row"),
        ("tokens-lost", [""] * ROWS, LISTED, "empty in every fitted row"),
        ("tokens-lost", [f"u{n % 100}" for n in range(ROWS)], {"frequency_limit": 15}, "--frequency-limit"),
    ],
)
def test_a_misread_or_lost_column_stops_the_run(stopped, check, values, options, words):
    message = stopped(check, shop() | {"x": values}, **options)
    assert message.startswith("x: ") and words in message


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (PRICES, steps("number", "vocab")),
        (PRICES, steps({"clip": [None, 80]})),
        (BASKETS, steps("exact", "vocab")),
        (drawn(lambda draw, _: draw.randint(1, 10) / 2), LISTED),
        (drawn(lambda draw, _: draw.choice(["Oslo", "OSLO", "7", "007"])), LISTED),
        (drawn(lambda draw, _: "".join(draw.choices("abAB", k=5))), LISTED),
        (drawn(lambda draw, _: " ".join(draw.sample(["red", "shoes", "cheap", "new", "kids"], 3))), LISTED),
        (drawn(lambda draw, _: draw.choice([-1, -1, -1, 0, 5])), steps({"clip": [0, None]})),
        (CITIES[:480] + [each.upper() for each in CITIES[480:]], steps("lower", "vocab")),
        (HOURS, steps({"time": {"part": "hour", "format": "%Y%m%d%H"}})),
        (range(0, 60 * ROWS, 60), steps({"time": {"part": "hour", "unit": "s"}})),
        ([52.5 + n / 30000 for n in range(ROWS)], steps(format="parquet")),
        (drawn(lambda draw, _: draw.randrange(100_000)), {"numerical": "price,x"}),
        ([f"u{n % 100}" for n in range(ROWS)], {"frequency_limit": 15, "max_rows": 300}),
        ([f"u{n % 100}" for n in range(ROWS)], {"max_cardinality": "x:1"}),
    ],
)
def test_a_sound_column_passes_in_silence(prepare, caplog, values, options):
    prepare(shop() | {"x": values}, **options)
    assert not caplog.text


def test_rows_that_where_drops_are_not_looked_at(prepare):
    columns = shop() | {"x": PRICES[:300] + CITIES[300:], "kind": ["junk"] * 300 + ["ad"] * 300}
    columns["x"][:300] = BASKETS[:300]
    prepare(columns, **steps("vocab", where={"kind": "ad"}))


@pytest.mark.parametrize("leak", [["standardize"], [{"from": ["item", "rating"]}, {"hash": 50}]])
def test_a_feature_that_reads_a_label_s_column(stopped, leak):
    columns = shop() | {"rating": drawn(lambda draw, _: draw.randint(1, 5))}
    recipe = {"labels": {"liked": [{"from": "rating"}, {"at_least": 4}]}, "features": {"rating": leak}}
    assert stopped("label-leak", columns, recipe=recipe).startswith("rating: the feature rating reads")


def test_a_named_feature_that_tells_the_label_is_only_a_warning(prepare, caplog):
    columns = shop()
    prepare(
        columns | {"x": [click * (5 + n % 40) for n, click in enumerate(columns["click"])]}, numerical="x"
    )
    assert "x: alone tells the label" in caplog.text


def test_a_guessed_log_clips_nothing_that_the_sample_missed(stopped):
    columns = shop(100_000)
    columns["price"][50_000] = -40
    assert "price: the log that suited its sample would clip 1 value" in stopped(
        "dense-lost", columns, numerical="price"
    )


def test_days_in_other_letter_case(stopped, prepare, tmp_path):
    for day in range(4):
        cities = [each.upper() for each in CITIES] if day == 1 else CITIES
        save(tmp_path / "logs" / f"day_{day}.csv", shop(seed=day) | {"x": cities})
    assert "some of the logs write" in stopped("misread", tmp_path / "logs", **LISTED)
    assert clickprep.open_dataset(prepare(tmp_path / "logs")).schema.slots[1].cardinality == 4


@pytest.mark.parametrize("saved", ["vocabulary", "extend"])
@pytest.mark.parametrize("change", ["all new", "swapped", "upper case"])
def test_new_logs_that_miss_the_vocabulary(stopped, prepare, saved, change):
    columns = shop() | {"city": CITIES, "shelf": [f"s{n % 4}" for n in range(ROWS)]}
    old = prepare(columns)
    changed = {
        "all new": {name: ["new"] * ROWS for name in ("item", "city", "shelf")},
        "swapped": {"item": columns["city"], "city": columns["item"]},
        "upper case": {"city": [each.upper() for each in CITIES]},
    }
    assert "city: no sampled token" in stopped("tokens-lost", columns | changed[change], **{saved: old})


def test_one_column_of_new_tokens_is_only_a_warning(prepare, caplog):
    old = prepare(shop() | {"city": CITIES})
    prepare(shop() | {"city": ["Bern"] * ROWS}, extend=old)
    assert not caplog.text
    prepare(shop() | {"city": ["Bern"] * ROWS}, vocabulary=old)
    assert "city: no sampled token, such as 'Bern'" in caplog.text


def test_new_logs_are_not_stopped_for_the_stored_steps(prepare):
    columns = shop() | {"x": PRICES}
    prepare(columns, vocabulary=prepare(columns, **LISTED, allow="misread"))


@pytest.mark.parametrize(("value", "words"), [("0.25", "fractions"), ("-9", "too low")])
def test_criteo_s_log_wants_counts(stopped, prepare, tmp_path, value, words):
    log = write_log(tmp_path / "log", [[row[0], value, *row[2:]] for row in make_rows(100)])
    assert f"column 1: most of its values are {words}" in stopped("dense-lost", log, label=0)
    prepare(log, label=0, dense_log=False, format="raw")


def test_under_criteo_s_rules_other_checks_only_warn(prepare, caplog, tmp_path):
    prepare(write_log(tmp_path / "log", sorted(make_rows(400))), label=0, frequency_limit=300)
    assert "no token is seen 300 times" in caplog.text and "test has only clicks" in caplog.text

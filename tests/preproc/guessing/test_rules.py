"""What the guesser makes of a column, of the label and of the split."""

import gzip
import json
import math
from datetime import datetime, timedelta
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import clickprep
from preproc.planning.guess_recipe import guess_recipe
from tests.preproc.own_logs import ROWS, drawn, save, shop
from tests.recipe_reference import read_columns

CLICKS = shop()["click"]
WHOLE = drawn(lambda draw, _: draw.randrange(5000))
TEN_DIGITS = drawn(lambda draw, _: 1200340000 + 977 * draw.randrange(40))
TAILED = drawn(lambda draw, _: draw.lognormvariate(7, 1))
TIMES = [datetime(2026, 3, 1) + timedelta(minutes=67 * row) for row in range(ROWS)]
WORDS = ["rock", "jazz", "folk", "soul", "punk", "opera"]
PLANS = ["Free plan with ads", "Free plan on trial", "Paid plan with ads", "Paid plan for families"]
STORED = partial(gzip.compress, compresslevel=0)  # too large to be read to its end
IDS, DENSE, LOGGED = ["vocab"], ["standardize"], [{"log": 1}, "standardize"]


def lists(joiner, items=WORDS):
    return drawn(lambda draw, _: joiner.join(map(str, draw.sample(items, draw.randint(1, 4)))))


def split_at(joiner):
    return [{"split": joiner}, {"last": 50}, "vocab"]


KEPT = {
    **dict.fromkeys(
        ["userId", "USER_ID", "movieid", "id_shop", "account", "acct", "user_id_enc"], (TEN_DIGITS, IDS)
    ),
    **dict.fromkeys(["categorical_3", "C14", "zip_code", "campaign", "shop:token"], (WHOLE, IDS)),
    **dict.fromkeys(
        [
            "bid",
            "amount_paid",
            "maxbid",
            "user_age",
            "num_items",
            "f7",
            "past_clicks",
            "clicks_last_hour",
            "time",
        ],
        (WHOLE, DENSE),
    ),
    "id": (drawn(lambda draw, _: f"user{draw.randrange(20)}"), IDS),
    "user": (["guest" if each % 9 == 0 else 100_000 + each % 60 for each in WHOLE], IDS),
    "screen": (drawn(lambda draw, _: draw.choice(["1920,1080", "390,844"])), IDS),
    "duration": ([f"{each % 9}:{each % 3}5" for each in WHOLE], IDS),
    "kinds": (lists(","), split_at(",")),
    "shelf": (drawn(lambda draw, _: draw.randrange(12)), IDS),
    "is_mobile": (drawn(lambda draw, _: draw.randrange(2)), IDS),
    "previous_purchase": (drawn(lambda draw, _: draw.randrange(2)), IDS),
    "padded": ([f"{each % 90:04}" for each in WHOLE], IDS),
    "app_version": ([f"{each % 9}.{each % 7}" for each in WHOLE], IDS),
    "temperature": ([each % 50 - 25 for each in WHOLE], DENSE),
    "cost": ([f"{each:.2f}" for each in TAILED], LOGGED),
    "grouped": ([f"{each:,.2f}" for each in TAILED], LOGGED),
    "gaps": (["?" if row % 9 == 0 else f"{each:.2f}" for row, each in enumerate(TAILED)], LOGGED),
    "log_views": ([f"{math.log(1 + each / 2000):.4f}" for each in TAILED], DENSE),
    "plan": (drawn(lambda draw, _: draw.choice(PLANS)), IDS),
    "place": (drawn(lambda draw, _: f"{draw.choice(WORDS)}, {draw.choice('XYZ')}"), IDS),
    "pair": (drawn(lambda draw, _: f"{draw.choice(WORDS)}|{draw.randrange(9)}"), IDS),
    "agent": (
        drawn(lambda draw, _: f"Mozilla/5.0 ({'; '.join(draw.sample(WORDS, draw.randint(2, 4)))})"),
        IDS,
    ),
    "city": (
        [draw.upper() if row >= 480 else draw for row, draw in enumerate(WORDS * 100)],
        ["lower", "vocab"],
    ),
    "liked_kinds": (lists(";"), split_at(";")),
    "spoken": (lists(" "), split_at(" ")),
    "seen": (lists(" ", [f"N{each}" for each in range(300)]), split_at(" ")),
    "item_ids": (lists(",", range(100, 130)), split_at(",")),
}
LEFT_OUT = {
    "request_id": ([f"r{row}" for row in range(ROWS)], "never repeats"),
    "line": (range(ROWS), "never repeats"),
    "Unnamed: 0": ([row % 300 for row in range(ROWS)], "numbers the rows"),
    "version": (["v2"] * ROWS, "is the same in every row"),
    "note": ([""] * ROWS, "is empty"),
    "is_purchase": (drawn(lambda draw, row: int(CLICKS[row] and draw.random() < 0.02)), "is another outcome"),
    "dwell_seconds": (TAILED, "is another outcome"),
    "rating": ([1 + each % 5 for each in WHOLE], "is another outcome"),
    "event_key": ([f"e{max(row, 1)}" for row in range(ROWS)], "never repeats"),
    "objects": ([f'[{{"a": {each % 5}}}]' for each in WHOLE], "has a type that no step reads"),
    "read_for": ([click * each for click, each in zip(CLICKS, TAILED, strict=True)], "alone tells"),
    "opened_at": ([click * str(time) for click, time in zip(CLICKS, TIMES, strict=True)], "alone tells"),
    "basket_value": (
        drawn(lambda draw, row: CLICKS[row] * (draw.random() < 0.3) * WHOLE[row]),
        "alone tells",
    ),
    "model_score": (drawn(lambda draw, row: 10 * CLICKS[row] + draw.random()), "alone tells"),
    "action": (
        drawn(lambda draw, row: draw.choice([["view", "skip"], ["tap", "buy"]][CLICKS[row]])),
        "alone tells",
    ),
    "embedding": (drawn(lambda draw, _: f"[{draw.random():.3f}, {draw.random():.3f}]"), "holds vectors"),
    "fee": ([f"${each}.50" for each in WHOLE], "holds numbers with a unit"),
}


def test_columns_go_by_the_words_of_their_names_and_then_by_their_values(guessed):
    text, recipe = guessed(shop() | {name: values for name, (values, _) in (KEPT | LEFT_OUT).items()})
    assert recipe["features"] == {"price": DENSE, "item": IDS} | {
        name: own for name, (_, own) in KEPT.items()
    }
    for name, (_, reason) in LEFT_OUT.items():
        assert f"# {name!r} is left out, as it {reason}" in text


def test_the_role_flags_leave_the_other_columns_to_the_same_rules(tmp_path):
    log = save(
        tmp_path / "log.csv", shop() | {name: values for name, (values, _) in (KEPT | LEFT_OUT).items()}
    )
    planned = clickprep.plan(log, tmp_path / "out", label="click", numerical="price")
    dense = ["price", *(name for name, (_, steps) in KEPT.items() if steps[-1] == "standardize")]
    tokens = ["item", *(name for name in KEPT if name not in dense)]
    assert planned.pipeline.features.columns_by_role == {
        "label": ["click"],
        "numerical": dense,
        "categorical": tokens,
    }
    said = planned.describe()
    assert (
        "\n  price: dense [log: 3" in said
        and "\n  request_id, line, event_key: left out, as it never repeats" in said
    )


@pytest.mark.parametrize(
    ("spell", "options"),
    [
        ("{:%d.%m.%Y %H:%M}".format, {"format": "%d.%m.%Y %H:%M"}),
        ("{0.month}/{0.day}/{0.year} {0.hour}:{0:%M}".format, {"format": "%m/%d/%Y %H:%M"}),
        ("{:%d/%m/%y %I:%M:%S %p}".format, {"format": "%d/%m/%y %I:%M:%S %p"}),
        ("{:%d/%b/%Y:%H:%M:%S +0000}".format, {"format": "%d/%b/%Y:%H:%M:%S %z"}),
        ("{:%B %d, %Y %H:%M}".format, {"format": "%b %d, %Y %H:%M"}),
        ("{:%a %b %d %H:%M:%S %Y}".format, {"format": "%a %b %d %H:%M:%S %Y"}),
        ("{:%Y-%m-%d %H:%M:%S} PST".format, {"format": "%Y-%m-%d %H:%M:%S %Z"}),
        ("[{:%d/%b/%Y:%H:%M:%S +0000}]".format, {"format": "[%d/%b/%Y:%H:%M:%S %z]"}),
        ("{:%Y-%m-%d-%H}".format, {"format": "%Y-%m-%d-%H"}),
        ("{:%Y%m%d%H}".format, {"format": "%Y%m%d%H"}),
        ("{:%y%m%d%H}".format, {"format": "%y%m%d%H"}),
        ("{:%Y%m%d%H%M}".format, {"format": "%Y%m%d%H%M"}),
        ("{:%Y-%m-%d %H:%M:%S} UTC".format, {}),
        (lambda time: (time - datetime(1970, 1, 1)) // timedelta(seconds=1), {}),
        (lambda time: (time - datetime(1970, 1, 1)) // timedelta(milliseconds=1), {"unit": "ms"}),
        (lambda time: (time - datetime(1970, 1, 1)) // timedelta(microseconds=1) * 1000, {"unit": "ns"}),
    ],
)
def test_times_as_people_save_them(guessed, tmp_path, spell, options):
    _, recipe = guessed(shop() | {"when": list(map(spell, TIMES[::-1]))})
    assert recipe["split"] == {"by": "when", "shares": [0.8, 0.1, 0.1], **options}
    transform, found = (
        clickprep.load_transform(tmp_path / "out"),
        read_columns(tmp_path / "out", "validation"),
    )
    for name, part in {"when_hour": lambda time: time.hour, "when_weekday": datetime.weekday}.items():
        assert transform.decode(name, found[name]) == [str(part(time)) for time in TIMES[:-61:-1]]


def test_a_plain_date_has_no_hour_and_a_time_of_day_no_weekday(guessed):
    _, recipe = guessed(
        shop() | {"date": [each.date() for each in TIMES], "time": [each.time() for each in TIMES]}
    )
    assert list(recipe["features"])[2:] == ["date_weekday", "time_hour"] and recipe["split"]["by"] == "date"


def test_a_date_that_fits_two_formats_is_pointed_out(guessed):
    text, recipe = guessed(shop() | {"day": [f"03/{1 + row // 60:02}/2026" for row in range(ROWS)]})
    assert recipe["split"]["format"] == "%m/%d/%Y" and "%d/%m/%Y fits too" in text


@pytest.mark.parametrize(
    ("columns", "split"),
    [
        ({"signup_date": drawn(lambda draw, _: draw.choice(TIMES))}, None),
        ({"start_time": TIMES[::-1]}, {"by": "start_time", "shares": [0.8, 0.1, 0.1]}),
        (
            {"day": [each.date() for each in TIMES], "user_created_at": TIMES},
            {"by": "day", "shares": [0.8, 0.1, 0.1]},
        ),
        (
            {"date": [f"{each:%d%m%Y}" for each in TIMES]},
            {"by": "date", "shares": [0.8, 0.1, 0.1], "format": "%d%m%Y"},
        ),
        ({"click": [int(row >= 540) for row in range(ROWS)]}, {"random": [0.8, 0.1, 0.1]}),
        ({"time": ["", *TIMES[1:]]}, None),
        ({"time": [TIMES[0]] * ROWS}, None),
        ({"signup_date": TIMES, "ts": TIMES}, {"by": "ts", "shares": [0.8, 0.1, 0.1]}),
        ({"timestamp": WHOLE}, {"by": "timestamp", "shares": [0.8, 0.1, 0.1]}),
        (
            {"date": [f"2026-03-0{1 + row // 300}" for row in range(ROWS)]},
            {"by": "date", "shares": [0.8, 0.2, 0]},
        ),
        ({"click": sorted(CLICKS)}, {"random": [0.8, 0.1, 0.1]}),
    ],
)
def test_the_split(guessed, columns, split):
    assert guessed(shop() | columns)[1].get("split") == split


@pytest.mark.parametrize("names", [["day_0", "day_1"], ["train.csv", "test.csv"]])
def test_days_and_named_splits_need_none(guessed, tmp_path, names):
    for seed, name in enumerate(names):
        save(
            tmp_path / "logs" / name,
            shop(seed=seed) | {"time": [each + timedelta(40 * seed) for each in TIMES]},
        )
    assert "split" not in guessed(tmp_path / "logs")[1]


@pytest.mark.parametrize(
    ("names", "label"),
    [(["is_mobile", "clk"], "clk"), (["purchase", "isClick"], "isClick"), (["is_mobile", "flag"], None)],
)
def test_the_label_is_named_as_an_outcome(guessed, names, label):
    columns = {name: shop(seed=seed)["click"] for seed, name in enumerate(names)} | {"item": shop()["item"]}
    assert guessed(columns)[1].get("labels") == (label and {label: []})


@pytest.mark.parametrize(
    ("columns", "labels"),
    [
        ({"Clicked on Ad": CLICKS}, {"Clicked on Ad": []}),
        ({"clicked": ["NY"[each] for each in CLICKS]}, {"clicked": [{"one_of": ["Y"]}]}),
        ({"clicked": [each or "" for each in CLICKS]}, {"clicked": [{"fill": 0}, {"at_least": 1}]}),
        ({"label": [0] * ROWS, "click": CLICKS}, {"click": []}),
        ({"imdb_rating": [1 + each % 5 for each in WHOLE]}, None),
        ({"stars": [1 + each % 10 for each in WHOLE]}, {"stars_liked": [{"from": "stars"}, {"at_least": 8}]}),
    ],
)
def test_labels_as_people_write_them(guessed, columns, labels):
    assert guessed(columns | {"price": shop()["price"]})[1].get("labels") == labels


def test_a_leak_is_seen_though_clicks_are_rare(guessed):
    clicks = [int(row % 400 == 7) for row in range(2000)]
    text, _ = guessed(
        shop(2000) | {"click": clicks, "read_for": [row * own for row, own in enumerate(clicks)]}
    )
    assert "'read_for' is left out" in text


@pytest.mark.parametrize("has_header", [True, False])
def test_ratings_of_movies(guessed, tmp_path, has_header):
    columns = {
        "userId": [1 + row // 30 for row in range(3000)],
        "movieId": drawn(lambda draw, _: int(draw.paretovariate(0.5)) % 190_000, 3000),
        "rating": drawn(lambda draw, _: draw.randint(1, 10) / 2, 3000, seed=1),
        "timestamp": drawn(lambda draw, _: draw.randrange(830_000_000, 1_530_000_000), 3000, seed=2),
    }
    _, recipe = guessed(save(tmp_path / "ratings.csv", columns, has_header))
    user, movie, rating, time = columns if has_header else range(4)
    assert list(recipe["labels"].values()) == [[{"from": rating}, {"at_least": 4}]]
    assert recipe["split"] == {"by": time, "shares": [0.8, 0.1, 0.1]}
    features = clickprep.Manifest.find(tmp_path / "out").transform["features"].values()
    assert [(own[0]["from"], own[-1]) for own in features] == [
        (each, {"vocab": None}) for each in (user, movie, time, time)
    ]


def test_every_form_gives_the_same_guess(guessed, tmp_path):
    columns = shop() | {
        "userId": TEN_DIGITS,
        "cost": TAILED,
        "time": list(map(str, TIMES)),
        "seen": lists("|"),
    }
    rows = pa.table(columns).to_pylist()
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "log.gz").write_bytes(
        gzip.compress(save(tmp_path / "log.tsv", columns, delimiter="\t").read_bytes())
    )
    pq.write_table(pa.table(columns | {"time": TIMES}), tmp_path / "log.parquet", row_group_size=70)
    recipes = [guessed(tmp_path / f"log.{form}")[1] for form in ("jsonl", "gz", "parquet")]
    assert recipes == [guessed(columns)[1]] * 3


@pytest.mark.parametrize(
    ("pack", "rows", "sees_all"),
    [(bytes, 300_000, True), (gzip.compress, 100_000, True), (STORED, 300_000, False)],
)
def test_a_large_sorted_log_loses_no_column_to_its_start(tmp_path, pack, rows, sees_all):
    columns = shop(rows) | {"country": ["DE"] * (rows - 20_000) + ["FR"] * 20_000, "pad": ["x" * 20] * rows}
    (tmp_path / "log").write_bytes(pack(save(tmp_path / "log", columns).read_bytes()))
    features = yaml.safe_load(guess_recipe([str(tmp_path / "log")], {}))["features"]
    assert "country" in features and ("pad" not in features) == sees_all

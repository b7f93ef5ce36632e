import math

import pyarrow as pa
import pytest

import clickprep
from tests.reference import write_log

ROWS = range(200)
SOUND = {
    "click": [n % 3 // 2 for n in ROWS],
    "age": [n % 50 for n in ROWS],
    "shop": [f"s{n % 4}" for n in ROWS],
}
FLAGS = {"label": "click", "numerical": "age"}
PRICES = [f"{n * 0.37:.2f}" for n in ROWS]
BASKETS = ["|".join(f"b{(n + at) % 7}" for at in range(1 + n % 4)) for n in ROWS]
LOGGED = [f"{math.log(n + 1):.5f}" for n in ROWS]
RESPELLED = [f"00{n % 5}" if n > 150 else n % 5 for n in ROWS]


def write(path, columns, header=True):
    rows = [list(map(str, row)) for row in zip(*columns.values(), strict=True)]
    return write_log(path, [list(columns), *rows] if header else rows)


def recipe(**features):
    return {"recipe": {"labels": ["click"], "features": {"age": [], "shop": ["vocab"], **features}}}


@pytest.fixture
def warnings(tmp_path, caplog):
    """Prepares a log, and gives the warnings, which must be those of `inspect` too."""

    def run(columns, out="out", **options):
        caplog.clear()
        log = write(tmp_path / f"{out}.tsv", columns) if isinstance(columns, dict) else columns
        clickprep.prepare(log, tmp_path / out, workers=1, sync=False, **options)
        logged = [record.message for record in caplog.records if record.levelname == "WARNING"]
        assert clickprep.inspect(tmp_path / out).warnings == logged
        return logged

    return run


@pytest.mark.parametrize(
    ("values", "options", "cause", "remedy"),
    [
        (PRICES, FLAGS, "read as tokens", "--numerical age,x"),
        (PRICES, {**FLAGS, "categorical": "shop,x"}, "read as tokens", "take x out of --categorical"),
        (PRICES, recipe(x=[{"hash": 9}]), "read as tokens", "[standardize]"),
        (BASKETS, FLAGS, 'lists joined by "|"', "`clickprep recipe INPUT`"),
        (BASKETS, recipe(x=["vocab"]), 'lists joined by "|"', 'steps [split: "|", vocab], or take x out'),
        (RESPELLED, FLAGS, "two ways", "[number, vocab]"),
        (LOGGED, {**FLAGS, "numerical": "x", "ignore": "age"}, "logarithms already", "--no-dense-log"),
        (LOGGED, recipe(x=[{"log": 1}]), "logarithms already", "out of the steps"),
        ([-9, ""] * 100, {**FLAGS, "numerical": "age,x"}, "below -2", "--dense-offset"),
        ([0.5, ""] * 100, recipe(x=[{"fill": 0}, {"log": 0}]), "clipped", "Raise its offset"),
        (PRICES, recipe(x=[{"clip": [100, None]}]), "one bound of `clip`", "Widen"),
        ([""] * 200, FLAGS, "empty in every row", "--ignore x"),
        ([""] * 200, {**FLAGS, "numerical": "age,x"}, "empty in every row", "from --numerical to --ignore"),
        ([""] * 200, recipe(x=["vocab"]), "empty in every fitted row", "out of the recipe"),
        ([f"r{n}" for n in ROWS], FLAGS, "no token is seen 15 times", "--frequency-limit"),
        (["old"] * 160 + ["new"] * 40, recipe(x=["vocab"]), "every row of test and validation", "spell"),
    ],
)
def test_a_column_gets_one_warning_with_a_remedy_that_suits(warnings, values, options, cause, remedy):
    [warning] = warnings({**SOUND, "x": values}, **options)
    assert warning.startswith("x: ") and cause in warning and remedy in warning
    assert " --" not in warning or "recipe" not in options


def test_the_remedies_silence_the_warnings(warnings):
    columns = {**SOUND, "price": PRICES, "basket": BASKETS, "item": RESPELLED, "views": LOGGED}
    steps = recipe(
        price=["standardize"],
        basket=[{"split": "|"}, "vocab"],
        item=["number", "vocab"],
        views=[{"clip": [1, 3]}],
    )
    assert warnings(columns, **steps, format="parquet", fit_on="all") == []


def test_columns_without_a_header_are_named_by_position(warnings, tmp_path):
    log = write(tmp_path / "log", {**SOUND, "x": [""] * 200, "y": SOUND["shop"]}, header=False)
    assert warnings(log, num_numerical=1) == [
        "column 3: empty in every row. Check the logs, or pass --ignore 3"
    ]


def test_a_spelling_in_a_log_that_is_not_sampled_shows_in_the_vocabulary(warnings, tmp_path):
    spellings = ["4", "004", "4", "4", "4"]
    days = [write(tmp_path / f"day_{n}", {**SOUND, "x": [each] * 200}) for n, each in enumerate(spellings)]
    [warning] = warnings(days, **FLAGS)
    assert "'4' and '004'" in warning


def test_numbers_of_a_table_have_one_spelling(warnings, tmp_path):
    whole, floats = (pa.table({**SOUND, "x": [kind(n % 3) for n in ROWS]}) for kind in (int, float))
    assert warnings([whole, floats], "old", **FLAGS) == []
    assert warnings(floats, vocabulary=tmp_path / "old") == []


def test_tokens_that_a_saved_vocabulary_lacks(warnings, tmp_path):
    assert warnings(SOUND, "old", **FLAGS) == warnings(SOUND, "same", vocabulary=tmp_path / "old") == []
    [warning] = warnings({**SOUND, "shop": ["S1"] * 200}, vocabulary=tmp_path / "old")
    assert warning.startswith("shop: 200 of 200 sampled tokens") and str(tmp_path / "old") in warning


@pytest.mark.parametrize(
    ("clicks", "words"),
    [
        ([0] * 200, "every label is 0 and there is no label 1"),
        ([0] * 120 + [1] * 80, "only clicks in test and validation, while train has 25%; one class"),
        ([0] * 120 + [1] * 80, "The logs look sorted by label"),
        ([1] + [0] * 199, "There are too few rows"),
    ],
)
def test_one_class(warnings, clicks, words):
    [warning] = warnings({**SOUND, "click": clicks}, **FLAGS)
    assert words in warning


def test_each_of_several_labels_is_checked_unless_it_is_a_number(warnings):
    options = recipe()
    options["recipe"]["labels"] = {"click": [], "buy": [], "spent": [{"from": "buy"}, "number"]}
    [warning] = warnings({**SOUND, "buy": [0] * 200}, **options, format="parquet")
    assert warning.startswith("buy: every label is 0")


def test_a_format_whose_trainer_needs_more(warnings):
    [warning] = warnings(SOUND, label="click", ignore="age")
    assert "no dense feature" in warning and "--numerical" in warning
    [warning] = warnings(SOUND, "dense", **FLAGS, ignore="shop")
    assert "no categorical feature" in warning
    assert warnings(SOUND, "parquet", label="click", ignore="age", format="parquet") == []


def test_a_run_that_is_up_to_date_warns_again(warnings, tmp_path):
    log = write(tmp_path / "log", {**SOUND, "x": PRICES})
    assert warnings(log, **FLAGS) == warnings(log, **FLAGS) != []


def test_criteo_gets_no_warning(warnings, tmp_path):
    clickprep.synth(tmp_path / "days", format="criteo", rows=3000)
    assert warnings(tmp_path / "days") == []


@pytest.mark.parametrize(
    ("first", "time", "is_doubted"),
    [(46082.25, "hour", True), (46082.25, {"part": "hour", "unit": "s"}, False), (1772352900, "hour", False)],
)
def test_day_numbers_are_not_taken_for_seconds_in_silence(warnings, first, time, is_doubted):
    found = warnings(SOUND | {"x": [first + n for n in ROWS]}, **recipe(x=[{"time": time}]))
    assert any("x: times such as 46082.25 are read as Unix seconds" in each for each in found) == is_doubted
    assert len(found) == is_doubted

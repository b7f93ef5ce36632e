"""Whose rules hold, and what the role flags make of a user's own log."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import clickprep
from preproc.planning.guess_recipe import guess_recipe
from tests.preproc.own_logs import ROWS, drawn, save, shop
from tests.recipe_reference import read_columns
from tests.reference import assert_follows_rules, contents, make_rows, write_log

SCRIPT = Path(__file__).parents[3] / "preproc" / "prepare_dataset.sh"
TIMES = [f"2026-03-{1 + row // 24:02} {row % 24:02}:30" for row in range(ROWS)]
SEEN = drawn(lambda draw, _: "|".join(draw.sample("abcdefg", draw.randint(1, 4))))


def stored(tmp_path, values, **options):
    """What becomes of the values of a column under --numerical."""
    log = save(tmp_path / "log.csv", shop(len(values)) | {"price": values})
    clickprep.prepare(
        log, tmp_path / "out", label="click", numerical="price", split="none", shuffle=False, **options
    )
    return np.array(read_columns(tmp_path / "out")["num_0"])


def test_counts_keep_criteo_s_log(tmp_path):
    counts = [-1, *range(300)]
    assert stored(tmp_path, counts) == pytest.approx([math.log(each + 3) for each in counts], rel=1e-3)


@pytest.mark.parametrize(
    "values",
    [list(range(-25, 25)), [each / 10000 for each in range(1, 21)], list(range(1990, 2026))],
    ids=["temperatures", "rates", "years"],
)
def test_other_numbers_are_standardized(tmp_path, values):
    assert stored(tmp_path, values) == pytest.approx((values - np.mean(values)) / np.std(values), abs=2e-3)


@pytest.mark.parametrize("lowest", [0, -0.5])
def test_a_long_tail_is_logged_first_unless_that_would_clip(tmp_path, lowest):
    values = [lowest, *drawn(lambda draw, _: round(draw.lognormvariate(3, 1), 2))]
    scaled = np.array(values) if lowest else np.log1p(values)
    assert stored(tmp_path, values) == pytest.approx((scaled - scaled.mean()) / scaled.std(), abs=1e-2)


def test_a_stated_dense_setting_wins(tmp_path):
    values = [each / 4 for each in range(40)]
    assert stored(tmp_path, values, dense_offset=1) == pytest.approx(np.log1p(values), abs=2e-3)


def test_vocabularies_and_statistics_are_fitted_on_train(tmp_path):
    train = save(tmp_path / "a.csv", shop() | {"price": [1.5, 2.5] * 300})
    test = save(tmp_path / "b.csv", shop(seed=1) | {"price": [10.0] * ROWS, "item": ["only in test"] * ROWS})
    clickprep.prepare([], tmp_path / "out", train=train, test=test, label="click")
    found = read_columns(tmp_path / "out", "test")
    assert (set(found["num_0"]), set(found["cat_0.bin"])) == ({16}, {0})


@pytest.mark.parametrize(("rows", "limit"), [(999, 1), (1000, 3), (19_999, 3), (20_000, 15)])
def test_the_frequency_limit_suits_the_log_s_size(tmp_path, rows, limit):
    planned = clickprep.plan(save(tmp_path / "log", shop(rows)), tmp_path / "out", label="click")
    assert planned.recipe.frequency_limit == limit


@pytest.mark.parametrize(
    ("flags", "dense", "tokens"),
    [
        ({"categorical": "price"}, ["cost"], ["price", "item"]),
        ({"numerical": "price"}, ["price", "cost"], ["item"]),
        ({"numerical": "price", "categorical": "item"}, ["price"], ["item"]),
        ({"ignore": "cost"}, ["price"], ["item"]),
    ],
)
def test_flags_fix_some_columns_and_both_lists_fix_all(tmp_path, flags, dense, tokens):
    log = save(tmp_path / "log", shop() | {"cost": drawn(lambda draw, _: draw.random())})
    roles = clickprep.plan(log, tmp_path / "out", **flags).pipeline.features.columns_by_role
    assert roles == {"label": ["click"], "numerical": dense, "categorical": tokens}


def test_guessed_times_and_lists_are_served_and_met_again_in_new_logs(tmp_path):
    columns, flags = shop() | {"time": TIMES, "seen": SEEN, "line": range(ROWS)}, {"label": "click"}
    clickprep.prepare(
        save(tmp_path / "log", columns), old := tmp_path / "old", split="none", shuffle=False, **flags
    )
    assert clickprep.verify(old).rows["train"] == ROWS and "time_hour" in str(clickprep.inspect(old))
    prepared = read_columns(old)
    served = clickprep.load_transform(old).encode({name: own[5] for name, own in columns.items()})
    assert [ids.tolist()[0] for ids in served.ids[:3]] == [prepared[f"cat_{at}.bin"][5] for at in range(3)]
    assert served.ids[3].values.tolist() == prepared["cat_3.bin"][5]
    # In a short log nothing could be guessed, and in this one the columns are in another order.
    new = save(tmp_path / "new", {name: own[:3] for name, own in reversed(columns.items())})
    for number, repeated in enumerate([{}, flags]):
        clickprep.prepare(new, tmp_path / str(number), vocabulary=old, **repeated)
        assert read_columns(tmp_path / str(number), "test") == {
            name: own[:3] for name, own in prepared.items()
        }
    with pytest.raises(clickprep.InputError, match=r"dense_log is True, but .* steps that suit each column"):
        clickprep.prepare(new, tmp_path / "refused", vocabulary=old, dense_log=True)


def test_a_later_file_s_further_column_is_not_lost(tmp_path):
    logs = [save(tmp_path / "a", shop()), save(tmp_path / "b", shop(seed=1) | {"city": ["Oslo"] * ROWS})]
    with pytest.raises(clickprep.InputError, match="'city'"):
        clickprep.plan(logs, tmp_path / "out", label="click")


@pytest.mark.parametrize("late", [{"campaign": "c1"}, {"ad": {"campaign": "c1"}}], ids=["flat", "nested"])
def test_a_json_key_that_no_sample_holds_is_not_lost(tmp_path, late):
    columns, name = shop(30_000), "campaign" if "campaign" in late else "ad.campaign"
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    lines = (json.dumps(row | (late if 14_000 <= at < 14_050 else {})) for at, row in enumerate(rows))
    (log := tmp_path / "log.jsonl").write_text("\n".join(lines))
    with pytest.raises(clickprep.InputError, match=f"log.jsonl:14001: has the key '{name}'"):
        clickprep.prepare(log, tmp_path / "out", label="click", on_bad_row="skip")
    named = clickprep.prepare(log, tmp_path / "named", categorical=name)
    assert [(each["column"], each["cardinality"]) for each in named.statistics["tokens"]] == [
        ("item", 10),
        (name, 2),
    ]
    assert len(clickprep.prepare(log, tmp_path / "ignored", ignore=name).statistics["tokens"]) == 1


def test_the_error_for_unknown_roles_has_the_guessed_recipe(tmp_path):
    log = save(tmp_path / "log", shop() | {"time": TIMES, "seen": SEEN}, delimiter="~")
    with pytest.raises(clickprep.InputError, match="cannot tell what column 'price' holds") as raised:
        clickprep.prepare(log, tmp_path / "out", separator="~")
    assert str(raised.value).partition("\n\n")[2] == guess_recipe([str(log)], {"separator": "~"})


def test_no_flag_is_taken_for_the_label(tmp_path):
    log = save(
        tmp_path / "log", {"is_mobile" if name == "click" else name: own for name, own in shop().items()}
    )
    with pytest.raises(clickprep.InputError, match="cannot tell which column is the label"):
        clickprep.plan(log, tmp_path / "out", numerical="price")


def test_a_built_in_recipe_and_nvidia_s_script_keep_criteo_s_rules_on_any_columns(tmp_path):
    rows = [[*row[:-1], "1.0" if at % 2 else "1"] for at, row in enumerate(make_rows(200, dense=2, tokens=3))]
    log = write_log(tmp_path / "logs" / "log", rows)
    clickprep.prepare(log, tmp_path / "recipe", recipe="kaggle", num_numerical=2)
    assert_follows_rules(tmp_path / "recipe", rows, (160, 20), dense=2, limit=3)
    places = {"download_dir": log.parent, "final_output_dir": tmp_path / "script"}
    environment = os.environ | places | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run([SCRIPT, "3", "CPU", "--num-numerical", "2"], env=environment, check=True)
    assert contents(tmp_path / "script") == contents(tmp_path / "recipe")

"""Roles from names, flags and values, and the recipe that is suggested where they are unclear."""

import pytest
from click.testing import CliRunner

import clickprep
from clickprep.commands.prepare import prepare_command as command
from tests.reference import make_rows, write_log

ROWS = [[f"u{at % 3}", str(at * 1.5), str(at % 2), str(at % 4 // 3)] for at in range(12)]


def roles(log, **options):
    return list(clickprep.plan(log, log.parent / "out", **options).pipeline.features.columns_by_role.values())


def test_a_label_alone_is_enough_where_the_rest_are_no_numbers(tmp_path):
    log = write_log(tmp_path / "log", [[row[0], row[2], "x"] for row in ROWS])
    assert roles(log, label=1) == [[1], [], [0, 2]]


def test_criteo_without_labels(refusal, tmp_path):
    message = refusal(write_log(tmp_path / "log", [row[1:] for row in make_rows(50)]))
    assert message.startswith("log: looks like Criteo without labels; encode it with --vocabulary")


@pytest.mark.parametrize("options", [{}, {"label": "Label", "numerical": "cost"}])
def test_names_that_carry_their_type(tmp_path, options):
    log = write_log(tmp_path / "log", [["who:token", "cost:float", "label:float", "os:token"], *ROWS])
    assert roles(log, **options) == [["label:float"], ["cost:float"], ["who:token", "os:token"]]


@pytest.mark.parametrize("index", ["Unnamed: 0.1.1", "__null_dask_index__", "...1"])
def test_index_columns_are_left_out(tmp_path, index):
    log = write_log(tmp_path / "log", [["who", index, "y", "os"], *ROWS])
    assert roles(log, label="y") == [["y"], [], ["who", "os"]]


def test_repeated_flags_add_up(tmp_path):
    log = write_log(tmp_path / "log", [["who", "cost", "y", "paid out"], *ROWS])

    def run(*flags):
        return CliRunner().invoke(command, [str(log), "-o", str(tmp_path / "out"), "--dry-run", *flags])

    assert "left out: 'cost', 'paid out'" in run("--ignore", "cost,1", "--ignore", "paid out").output
    for flags in (["--label", "y", "--label", "paid out"], ["--label", "y,3"]):
        assert "labels 'y', 'paid out'" in run(*flags, "--format", "norm").output
        assert "norm" in str(run(*flags).exception)


def test_a_recipe_as_people_type_it(tmp_path):
    (path := tmp_path / "recipe.yaml").write_text(
        "{seed: '7', dense_offset: '1.5', shuffle: 'False', fit_on: TRAIN, split: Last-Day, label: '007'}"
    )
    assert clickprep.Recipe.load(path) == clickprep.Recipe(
        seed=7, dense_offset=1.5, shuffle=False, fit_on="train", split="last-day", label="007"
    )

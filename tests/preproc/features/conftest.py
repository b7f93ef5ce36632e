import csv
import itertools

import pytest
import yaml

import clickprep
from tests.recipe_reference import read_columns


@pytest.fixture
def run(tmp_path):
    """Prepare a table of columns, or the text of a file, with a recipe as a user types it. Gives the folder."""
    numbers = itertools.count()

    def prepare(log, recipe, **options):
        if isinstance(log, dict):
            with (tmp_path / "log.csv").open("w", newline="", encoding="utf-8") as file:
                rows = zip(itertools.count(), *log.values())
                csv.writer(file).writerows([["row", *log], *rows])
            options = {"header": True, "separator": ",", "decimal": "."} | options
        elif isinstance(log, str):
            (tmp_path / "log.csv").write_text(log, encoding="utf-8")
        text = recipe if isinstance(recipe, str) else yaml.safe_dump(recipe, sort_keys=False)
        (tmp_path / "recipe.yaml").write_text(text, encoding="utf-8")
        defaults = {"format": "parquet", "shuffle": False, "frequency_limit": 1, "split": "none"}
        stated = yaml.safe_load(text)
        options = {key: value for key, value in defaults.items() if key not in stated} | options
        if options.get("format") == "parquet":
            options.setdefault("format_options", clickprep.FormatOptions(part_files=1))
        output = tmp_path / f"out-{next(numbers)}"
        inputs = tmp_path / "log.csv" if isinstance(log, dict | str) else log
        clickprep.prepare(inputs, output, recipe=tmp_path / "recipe.yaml", **options)
        return output

    return prepare


@pytest.fixture
def feature(run):
    """What the steps, as typed, make of a column's fields."""
    return lambda steps, *fields: read_columns(run({"x": fields}, f"features:\n  x: {steps}"))["x"]


@pytest.fixture
def refusal(run, tmp_path):
    def message(*arguments, **options):
        with pytest.raises(clickprep.InputError) as raised:
            run(*arguments, **options)
        return str(raised.value).replace(f"{tmp_path}/", "")

    return message

"""`clickprep recipe` follows the values, and what it prints runs."""

from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import clickprep
from clickprep.commands.prepare import recipe_command as command
from tests.recipe_reference import as_rows, make_events
from tests.reference import make_rows, write_log


@pytest.fixture
def started(tmp_path):
    def run(log, *flags):
        printed = CliRunner().invoke(command, [str(log), *flags], catch_exceptions=False).output
        (tmp_path / "recipe.yaml").write_text(printed, encoding="utf-8")
        clickprep.prepare(log, tmp_path / "out", recipe=tmp_path / "recipe.yaml")
        return printed, clickprep.open_dataset(tmp_path / "out").schema

    return run


def test_a_production_log(started, tmp_path):
    printed, schema = started(write_log(tmp_path / "log", as_rows(make_events(200))))
    assert schema.labels == ("click",) and "price" in schema.dense
    assert '  history: [split: "|", last: 50, vocab]  # \'catalogue item ' in printed
    assert "  ts_hour: [from: ts, time: hour, vocab]  # '2026-0" in printed


def test_criteo_without_a_header(started, tmp_path):
    _, schema = started(write_log(tmp_path / "log", make_rows(300)))
    assert (len(schema.labels), len(schema.dense), len(schema.slots)) == (1, 13, 26)


def test_names_and_values_stay_text(started, tmp_path):
    names = ["y", "no", "a: [b]", "#c", "1e3", "twice", "twice", "é\u2028x", "hour"]
    rows = [
        [str(row % 2), *(f"v{row % 3}\u2028: ]#" for _ in names[2:]), f"141021{row:02}"] for row in range(9)
    ]
    printed, schema = started(
        write_log(tmp_path / "log", [names, *rows], separator="~"), "--separator", "~", "--header"
    )
    assert [slot.name for slot in schema.slots] == [
        *names[1:5],
        "field_5",
        "field_6",
        names[7],
        "hour_hour",
        "hour_weekday",
    ]
    assert 'format: "%y%m%d%H"' in printed


def test_typed_parquet_with_no_label(started, tmp_path):
    columns = {
        "at": [datetime(2026, 1, 1, 9)],
        "tags": [["a"]],
        "vector": [[0.5]],
        "lasted": [timedelta(1)],
        "sent": [1772326800000],
    }
    pq.write_table(pa.table({name: own * 10 for name, own in columns.items()}), tmp_path / "log.parquet")
    printed, schema = started(tmp_path / "log.parquet")
    assert [slot.name for slot in schema.slots] == [
        "at_hour",
        "at_weekday",
        "tags",
        "sent_hour",
        "sent_weekday",
    ]
    assert "# 'lasted' is left out, as it has a type that no step reads: duration[us]" in printed


@pytest.mark.parametrize("printed_lists", [["[101, 102]", "[]", "[102]"], ["['101' '102']", "[]", "['102']"]])
def test_lists_in_brackets(started, tmp_path, printed_lists):
    rows = [[str(row % 2), printed_lists[row % 3]] for row in range(30)]
    printed, _ = started(write_log(tmp_path / "log", [["click", "seen"], *rows]))
    assert "  seen: [list, last: 50, vocab]" in printed
    assert clickprep.load_transform(tmp_path / "out").decode("seen", [1, 2]) == ["102", "101"]

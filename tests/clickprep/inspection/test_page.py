import json
from dataclasses import replace
from html.parser import HTMLParser
from itertools import pairwise

import pytest

import clickprep
from clickprep.inspection.report.plots import Axis
from tests.commands import outcome
from tests.reference import write_log

MARKUP, CONTROL = "</td><script>alert(1)</script>&amp;", "\x1b[2J\x9b\u202e"


class Page(HTMLParser):
    def __init__(self, report, folder):
        super().__init__()
        self.tags, self.texts = [], []
        report.save_html(folder / "page.html")
        self.source = (folder / "page.html").read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_the_page_has_its_plots_and_loads_nothing(prepared, tmp_path):
    report = clickprep.inspect(prepared("norm"))
    page = Page(report, tmp_path)
    assert [plot["aria-label"] for plot in page.all("svg")] == [
        *("Rows", "Click rate", "num_0", "num_1", "Embedding rows and model size", "Tokens covered")
    ]
    assert not {name for _, attributes in page.tags for name in attributes} & {"src", "href"}
    assert not any(word in page.source for word in ("url(", "@import", "<script", "http:", "https:"))
    point = report.thresholds[14]
    assert any(text.startswith(f"FL 15: {point.embedding_rows} rows") for text in page.texts)
    for curve in page.all("polyline")[-2:]:
        corners = [tuple(map(float, corner.split(","))) for corner in curve["points"].split()]
        assert all(a[0] < b[0] and a[1] <= b[1] for a, b in pairwise(corners))
        assert 0 < corners[0][1] < corners[-1][1] < 300


def test_tokens_and_names_stay_text(tmp_path):
    rows = [["label", f"n{MARKUP}", f"a{CONTROL}", MARKUP], *[["1", "2", CONTROL, MARKUP]] * 4]
    dataset = tmp_path / f"<b>{CONTROL}"
    log = write_log(tmp_path / f"<i>{CONTROL}", rows)
    clickprep.prepare(log, dataset, frequency_limit=1, num_numerical=1, format="norm", header=True)
    page = Page(clickprep.inspect(dataset), tmp_path)
    assert not page.all("script") + page.all("b") + [each for each in page.all("i") if not each]
    assert {MARKUP, f'"{MARKUP}"', r'"\x1b[2J\x9b\u202e"'} <= set(page.texts)
    text, as_json = outcome("inspect", dataset)[1], outcome("inspect", dataset, "--json")[1]
    assert json.loads(as_json)["first_rows"][0]["tokens"] == [CONTROL, MARKUP]
    intact = outcome("verify", dataset)[1]
    (dataset / "vocabulary/cat_0.parquet").unlink()
    errors = [outcome(command, dataset)[2] for command in ("verify", "inspect")]
    for output in (page.source, text, as_json, intact, *errors):
        assert "[2J" in output
        assert output.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "fields", [["", ""], ["1", "a"], ["1"]], ids=["all missing", "constant", "no tokens"]
)
def test_a_dataset_of_one_row_has_a_page(tmp_path, fields):
    log = write_log(tmp_path / "log", [["0", *fields]])
    clickprep.prepare(log, tmp_path / "out", num_numerical=1, split="none", header=False)
    page = Page(clickprep.inspect(tmp_path / "out"), tmp_path)
    assert "First rows of train" in page.texts
    assert ("Tokens covered" in page.texts) == ("a" in fields)


def test_many_days_are_set_side_by_side_and_this_dataset_is_marked(prepared, tmp_path):
    report = clickprep.inspect(prepared())
    page = Page(replace(report, days=[replace(report.days[0], name=f"d{n}") for n in range(10)]), tmp_path)
    assert len(page.all("table")) == len(Page(report, tmp_path).all("table")) + 2
    assert {f"d{n}" for n in range(10)} <= set(page.texts)
    assert page.all("tr").count({"class": "marked"}) == 1


def test_the_page_never_replaces_a_file_of_the_dataset(copied):
    dataset = copied()
    with pytest.raises(clickprep.InputError, match="is not named"):
        clickprep.inspect(dataset).save_html(dataset / "manifest.json")
    assert clickprep.verify(dataset).unchecked == ()


@pytest.mark.parametrize(("low", "high"), [(1, 1), (26, 27), (999, 1000), (7, 882_774_559)])
def test_axes_hold_their_values(low, high):
    for axis in Axis.linear(low, high), Axis.logarithmic(low, high):
        assert 0 <= axis.share(low) <= axis.share(high) <= 1
        assert 2 <= len(axis.ticks) <= 12

"""The examples run, the links lead somewhere, and the pages say what the product says."""

import re
import shlex
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from clickprep_core.checks import CHECK_NAMES
from scripts import check_reference, flag_reference
from tests.commands import outcome
from tests.made_up_text import made_up_text, write_lines, write_shard
from tests.servers import serving

ROOT = Path(__file__).parents[1]
SERVER = "http://127.0.0.1:8000"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in PAGES if page.name != "gpu-check.md"]


def all_blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [text for own, text in all_blocks(page) if own == language]


def follow(page, capsys):
    """Run a page's programs and clickprep commands in order. Gives all that they print, and their warnings."""
    printed, warnings, address = "", "", SERVER
    with ExitStack() as servers:
        for language, text in all_blocks(page):
            if language == "python":
                exec(text.replace(SERVER, address), {})
                printed += capsys.readouterr().out
            for line in text.splitlines() if language == "sh" and text.startswith("clickprep") else ():
                command, _, target = line.partition(" > ")
                name, *arguments = shlex.split(command, comments=True)
                if arguments[-1] == "&":  # on a free port, in place of the page's
                    address = servers.enter_context(serving(arguments[1])).url
                    continue
                status, output, errors = outcome(*arguments)
                assert (name, status) == ("clickprep", 3 if "# exits with 3" in line else 0), errors + output
                if target:
                    Path(target).write_text(output)
                printed, warnings = printed + output, warnings + "".join(re.findall("warning: .*", errors))
    return printed, warnings


@pytest.mark.train
def test_the_readme_s_examples(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    printed, warnings = follow("README.md", capsys)
    assert float(re.search(r"test AUC: ([\d.]+)", printed)[1]) > 0.7
    assert not warnings


@pytest.mark.train
def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    printed, warnings = follow("docs/tutorial.md", capsys)
    assert yaml.safe_load(Path("recipe.yaml").read_text()) == yaml.safe_load(
        *blocks("docs/tutorial.md", "yaml")
    )
    cheap, dear = map(float, re.findall(r"^at \d+: (.*)", printed, re.MULTILINE))
    assert cheap > 2 * dear and not warnings


@pytest.mark.train
def test_side_tables_and_a_past(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in zip(["ids.yaml", "shop.yaml"], blocks("docs/events.md", "yaml"), strict=True):
        Path(name).write_text(text)
    printed, warnings = follow("docs/events.md", capsys)
    ids, week, next_day = map(float, re.findall(r"test AUC: ([\d.]+)", printed))
    assert (ids, week) == pytest.approx((0.59, 0.69), abs=0.02) and next_day > ids + 0.05
    before, after = map(float, re.findall(r"the click: (.*)", printed))
    assert after > before and not warnings


@pytest.mark.serve
def test_deploying(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("shop.yaml").write_text(*blocks("docs/deploying.md", "yaml"))
    printed, warnings = follow("docs/deploying.md", capsys)
    assert float(re.search(r"500 scores, within (\S+) of the checkpoint's", printed)[1]) < 1e-5
    assert re.search(r"test AUC: (.*)", printed)[1] == re.search(r"^AUC: (.*)", printed, re.MULTILINE)[1]
    same, in_cents = printed.split("Nothing passes its threshold.")
    assert "AUC by user_id: 0." in same and not warnings
    assert re.findall(r"(\w+) +CHANGED", in_cents) == ["price"]


@pytest.mark.text
def test_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    documents, pieces = made_up_text(2000)
    write_lines(Path("articles.txt"), map(" ".join, documents[:40]))
    write_lines(Path("vocab.txt"), pieces)
    for split in ("train", "valid", "test"):
        write_shard(Path(f"wikitext-103/{split}.txt"), documents)
    assert follow("docs/text.md", capsys) == ("", "")
    assert len(list(Path("records").glob("*/wiki_*.tfrecord"))) == 5
    assert len(list(Path("wikitext-103/tfrecords").iterdir())) == 6


def test_the_api_s_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/python.md", "python")[0], {})
    assert "(8192, 1) (8192, 13) 26" in capsys.readouterr().out


@pytest.mark.slow
def test_the_flag_reference_is_up_to_date():
    assert flag_reference.PAGE.read_text() == flag_reference.reference(), "run scripts/flag_reference.py"


def test_the_table_of_checks_is_up_to_date():
    assert check_reference.PAGE.read_text() == check_reference.reference(), "run scripts/check_reference.py"
    assert {each.name for each in check_reference.RECORDS} == {*CHECK_NAMES, None}


def test_the_messages_of_troubleshooting_are_the_product_s():
    packages = ("clickprep", "clickprep_core", "preproc", "transcode")
    source = "".join(path.read_text() for package in packages for path in (ROOT / package).rglob("*.py"))
    quoted = re.findall(r"^\| `(.*?)`", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    assert quoted and [words for words in quoted if words not in source] == []


def test_the_readme_leads_to_every_page():
    assert [
        page.name
        for page in PAGES
        if page.name != "README.md" and f"({page.relative_to(ROOT)}" not in (ROOT / "README.md").read_text()
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            }

"""The examples run, the links lead somewhere, and the pages say what the product says."""

import os
import random
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import click
import pytest
import yaml

import clickprep
from clickprep.cli import cli
from clickprep_core.checks import CHECK_NAMES
from scripts import check_reference, flag_reference
from tests.commands import outcome
from tests.made_up_text import made_up_text, write_lines, write_shard
from tests.servers import serving

ROOT = Path(__file__).parents[1]
SERVER = "http://127.0.0.1:8000"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in PAGES if page.name != "gpu-check.md"]


class Followed(NamedTuple):
    printed: str
    warnings: str
    names: dict  # that the programs defined


def all_blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [text for own, text in all_blocks(page) if own == language]


def follow(page, capsys):
    """Run a page's programs and commands in order. Gives all that they print, and their warnings."""
    printed, warnings, address, names = "", "", SERVER, {}
    with ExitStack() as servers:
        for language, text in all_blocks(page):
            if language == "python":
                exec(text.replace(SERVER, address), names)
                printed += capsys.readouterr().out
            for line in text.splitlines() if language == "sh" else ():
                if line.endswith(" &"):  # on a free port, in place of the page's
                    address = servers.enter_context(serving(line.split()[2])).url
                elif not line.startswith("pip install"):  # scripts/check_install.sh does that
                    status, output, errors = run_line(line)
                    assert status == (3 if "# exits with 3" in line else 0), f"{line}\n{errors}{output}"
                    printed, warnings = (
                        printed + output,
                        warnings + "".join(re.findall("warning: .*", errors)),
                    )
    return Followed(printed, warnings, names)


def run_line(line):
    command, _, target = line.partition(" > ")
    words = shlex.split(command, comments=True)
    if words[0] == "clickprep":
        status, output, errors = outcome(*words[1:])
        if target:
            Path(target.split()[0]).write_text(output)
        return status, output, errors
    line = line.replace("preproc/", f"{shlex.quote(str(ROOT))}/preproc/")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(line, shell=True, capture_output=True, text=True, env=os.environ | {"PATH": path})
    return done.returncode, done.stdout, done.stderr


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.train
def test_the_readme_and_then_the_tutorial(capsys):
    printed, warnings, _ = follow("README.md", capsys)
    assert float(re.search(r"test AUC: ([\d.]+)", printed)[1]) > 0.7 and not warnings

    page = "docs/tutorial.md"
    printed, warnings, _ = follow(page, capsys)
    assert yaml.safe_load(Path("recipe.yaml").read_text()) == yaml.safe_load(*blocks(page, "yaml"))
    summary, verdict, *scores = blocks(page, "text")
    assert summary.partition("\n")[2] in printed and verdict in printed and not warnings
    for shown in "".join(scores).splitlines():  # they depend a little on the processor
        name, _, score = shown.partition(": ")
        assert float(re.search(f"^{name}: (.*)", printed, re.M)[1]) == pytest.approx(float(score), abs=0.03)


@pytest.mark.train
@pytest.mark.serve
def test_a_shop_from_its_log_to_a_server_and_a_new_day(capsys):
    Path("shop.yaml").write_text(*blocks("docs/events.md", "yaml"))
    printed, warnings, _ = follow("docs/events.md", capsys)
    ids, week = map(float, re.findall(r"test AUC: ([\d.]+)", printed))
    before, after = map(float, re.findall(r"the click: (.*)", printed))
    assert (ids, week) == pytest.approx((0.59, 0.69), abs=0.02) and after > before and not warnings

    printed, warnings, names = follow("docs/serving.md", capsys)
    assert "['i7']" in printed and not warnings
    assert abs(names["answer"]["scores"] - names["scores"]).max() < 1e-5 and names["scores"].shape == (500, 1)

    printed, warnings, _ = follow("docs/new-logs.md", capsys)
    scored, predicted, trained_on = map(float, re.findall(r"AUC: ([\d.]+)", printed))
    assert predicted == week and "AUC by user_id: 0." in printed
    assert min(scored, trained_on) > ids + 0.05 and not warnings
    assert re.findall(r"(\w+) +CHANGED", printed.split("Nothing passes its threshold.")[1]) == ["price"]


def test_the_recipe(capsys):
    page = "docs/recipes.md"
    Path("log.csv").write_text(*blocks(page, "csv"))
    Path("recipe.yaml").write_text(*blocks(page, "yaml"))
    follow(page, capsys)
    assert clickprep.verify("data").rows == {"train": 3, "test": 1, "validation": 1}


@pytest.mark.parametrize(
    "pages",
    [
        *(["splits"], ["inputs"], ["own-logs"], ["formats"], ["large-jobs"], ["reference"]),
        pytest.param(["criteo"], marks=[pytest.mark.train, pytest.mark.slow]),
        pytest.param(["datasets", "training"], marks=pytest.mark.train),
    ],
    ids="+".join,
)
def test_the_examples_on_a_reader_s_own_logs(pages, capsys):
    clickprep.synth("days", rows=6000, days=3, format="criteo")
    draw = random.Random(0).randrange
    rows = (
        f"r{row},2026-03-{1 + row // 100:02}T{draw(24):02}:00,c{draw(3)},u{draw(20)},i{draw(9)},"
        f"{draw(10_000) / 100},{20 + draw(50)},{draw(2)}\n"
        for row in range(900)
    )
    Path("log.csv").write_text("request_id,ts,country,user_id,item_id,price,age,click\n" + "".join(rows))
    for page in pages:
        assert follow(f"docs/{page}.md", capsys).printed


def test_commands_for_other_machines_are_well_formed():
    lines = [line for page in PAGES for text in blocks(page, "console") for line in text.splitlines()]
    commands = [shlex.split(line)[2:] for line in lines if re.match(r"\$ \S*clickprep ", line)]
    assert len(commands) > 5
    for name, *arguments in commands:
        cli.get_command(click.Context(cli), name).make_context(name, arguments)


def test_the_flags_that_pages_name_exist():
    described = set(re.findall(r"--\w[\w-]*", flag_reference.PAGE.read_text()))
    of_others = {"--model-repository", "--target", "--repeats"}  # Triton, Docker and the benchmarks
    text = "".join(re.sub(r"```.*?```", "", page.read_text(), flags=re.S) for page in ROOT.glob("docs/*.md"))
    assert set(re.findall(r"`[^`]*?(--\w[\w-]*\w)[ `=]", text)) - described == of_others


@pytest.mark.text
def test_text(capsys):
    documents, pieces = made_up_text(2000)
    write_lines(Path("articles.txt"), map(" ".join, documents[:40]))
    write_lines(Path("vocab.txt"), pieces)
    for split in ("train", "valid", "test"):
        write_shard(Path(f"wikitext-103/{split}.txt"), documents)
    assert follow("docs/text.md", capsys)[:2] == ("", "")
    assert len(list(Path("records").glob("*/wiki_*.tfrecord"))) == 5
    assert len(list(Path("wikitext-103/tfrecords").iterdir())) == 6


@pytest.mark.slow
def test_the_flag_reference_is_up_to_date():
    assert flag_reference.PAGE.read_text() == flag_reference.reference(), "run scripts/flag_reference.py"


def test_the_table_of_checks_is_up_to_date():
    assert check_reference.PAGE.read_text() == check_reference.reference(), "run scripts/check_reference.py"
    assert {each.name for each in check_reference.RECORDS} == {*CHECK_NAMES, None}


def test_the_quoted_errors_are_the_product_s():
    packages = ("clickprep", "clickprep_core", "preproc", "transcode")
    source = "".join(path.read_text() for package in packages for path in (ROOT / package).rglob("*.py"))
    quoted = re.findall(
        r"^\| `(.*?)`", check_reference.PAGE.read_text().partition("## Other errors")[2], re.MULTILINE
    )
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

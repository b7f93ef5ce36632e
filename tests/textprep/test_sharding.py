import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import text_reference as reference
from tests.made_up_text import write_lines
from tests.object_stores.memory import files_in
from tests.textprep.running import refusal, succeeds
from textprep.sharding import deal_articles, sentences

TWO = {"n_training_shards": 1, "n_test_shards": 1}
ARTICLES = ["Dr. Lee left. It rained.", "One. Two? Three!", "Alone"]
SHARDS = {
    "training/set_training_0.txt": b"One.\nTwo?\nThree!\n\nAlone\n\n",
    "test/set_test_0.txt": b"Dr. Lee left.\nIt rained.\n\n",
}
WIKI = """<doc id="1" url="?curid=1" title="Rain">
Rain

Dr. Lee left.
It rained.
</doc>
<doc id="2" url="?curid=2" title="Redirect">
Redirect
</doc>

<doc id="3" url="?curid=3" title="Counting">
Counting
One. Two?

Three!
</doc>"""


def test_dealing_by_hand():
    # The caps are 8 and 4. Article 3 is the later of the two longest, and article 1 waits for a cap of 9.
    assert deal_articles([5, 2, 3, 5, 4, 2], 2, 1, 0.2) == [[3, 2], [0, 5, 1], [4]]


@settings(max_examples=200)
@given(
    st.lists(st.integers(1, 30), min_size=7, max_size=60),
    st.integers(1, 4),
    st.integers(1, 3),
    st.floats(0, 1),
)
def test_dealing_against_the_rules(lengths, training, test, fraction):
    shards = deal_articles(lengths, training, test, fraction)
    assert shards == reference.shards(lengths, training, test, fraction)
    assert sorted(reference.joined(shards)) == list(range(len(lengths)))


@pytest.mark.text
@pytest.mark.parametrize(
    ("inputs", "switches"),
    [
        ({"all.txt": ["\ufeff" + ARTICLES[0] + "\r", "", " ", *ARTICLES[1:]]}, []),
        (
            {"a.txt": ["Dr. Lee", "", " left. It rained. "], "b/b.txt": ARTICLES[1:2], "c.TXT": ["Alone"]},
            ["--books"],
        ),
        ({"AA/wiki_00": [WIKI], "more.txt": ["Alone"], "notes.md": ["Not text."]}, []),
    ],
    ids=["lines", "books", "wiki"],
)
def test_articles(tmp_path, inputs, switches):
    for name, lines in inputs.items():
        write_lines(tmp_path / name, lines)
    for _ in range(2):  # the second run must not take the shards for articles
        messages = succeeds("shard", *switches, input_files=tmp_path, output_dir=tmp_path / "set", **TWO)
        assert files_in(tmp_path / "set") == SHARDS
    assert "wrote 3 articles" in messages and "of 6 sentences, 33.33% are in test" in messages


@pytest.mark.text
def test_the_flags_and_a_linked_folder(tmp_path):
    write_lines(tmp_path / "real/a.txt", ["Er kam bzw. Sie kam."] * 10)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/link").symlink_to(tmp_path / "real")
    flags = {"dataset": "de", "language": "DE-ch", "fraction_test_set": 0.5}
    succeeds("shard", input_files=tmp_path / "in", output_dir=tmp_path / "set", **flags, **TWO)
    found = files_in(tmp_path / "set")
    assert (
        found["training/de_training_0.txt"] == found["test/de_test_0.txt"] == b"Er kam bzw. Sie kam.\n\n" * 5
    )


@pytest.mark.text
@pytest.mark.parametrize(
    "expected",
    [
        [
            'He had a 12" record.',
            *["It rained all day."] * 40,
            "(Is it still wet?)",
            'She had a 7" single.',
        ],
        ["It was sad :( for us.", *["Dr. Lee went home."] * 4000, "It was (too) late."],
        ["Word " * 3000 + "ends.", "So does this."],
    ],
    ids=["quotes", "bracket", "long"],
)
def test_stray_marks_and_long_books(expected):
    assert sentences(" ".join(expected), "en") == expected


@pytest.mark.text
def test_a_no_break_space_before_a_full_stop():
    assert " ".join(sentences("See part A\u00a0. Next.", "en")) == "See part A . Next."


@pytest.mark.text
@given(st.lists(st.text('aB1 .?!"()…。-*\t\u2028é').filter(str.strip), min_size=2, max_size=6))
def test_no_text_is_lost(tmp_path_factory, articles):
    folder = tmp_path_factory.mktemp("articles")
    succeeds("shard", input_files=write_lines(folder / "in", articles), output_dir=folder / "set", **TWO)
    found = b"".join(files_in(folder / "set").values()).decode().split("\n\n")[:-1]
    assert sorted("".join(each.split()) for each in found) == sorted(
        "".join(each.split()) for each in articles
    )


@pytest.mark.text
@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        (b"One.\n", {}, "found 1 article for 2 shards"),
        (b"One.\n\xff\n", {}, "in.txt:2: byte 0xff is not UTF-8"),
        (b"\n\n", {}, "in.txt:1: the file is empty"),
        (b'\n{"text": "One."}\n{"text": "Two."}', {}, "in.txt:2: is JSON"),
        (WIKI.encode()[:-7], {}, "in.txt:11: this <doc> is never closed"),
        (WIKI.replace("</doc>", "", 1).encode(), {}, "in.txt:1: this <doc> is never closed"),
        (WIKI.encode() + b"\nMore.", {}, "in.txt:17: text outside any <doc>"),
        (b"A\nB", {"input_files": "in.txt,./in.txt"}, "in.txt: is given twice"),
        (b"Title\n" + WIKI.encode(), {}, "in.txt:2: a <doc> follows text"),
        (b"A\nB", {"language": "german"}, "such as en or de"),
        (b"A\nB", {"dataset": "../up"}, "a plain name"),
        (b"A\nB", {"output_dir": "old"}, "old_test_1.txt is none of this run's shards"),
        (
            b"A\nB",
            {"input_files": "old/test/old_test_1.txt", "output_dir": "old", "n_test_shards": 2},
            "an input too",
        ),
    ],
)
def test_mistakes(tmp_path, monkeypatch, data, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_bytes(data)
    write_lines(tmp_path / "old/test/old_test_1.txt", ["Of a run with more shards."])
    assert message in refusal(
        tmp_path, "shard", **{"input_files": "in.txt", "output_dir": "set"} | TWO | flags
    )

import gzip
import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

from tests import text_reference as reference
from tests.made_up_text import SPECIAL, made_up_text, write_lines, write_shard
from tests.object_stores.memory import files_in
from tests.readers import run_with_readers
from tests.textprep.running import records_in, refusal, succeeds, text
from textprep import bert, instances

DOCUMENTS, PIECES = made_up_text(12)
SHORT = {"max_seq_length": 32, "max_predictions_per_seq": 4, "dupe_factor": 1}


@pytest.fixture
def files(tmp_path):
    return {
        "input_file": write_shard(tmp_path / "shard.txt", DOCUMENTS),
        "vocab_file": write_lines(tmp_path / "vocab.txt", PIECES),
        "output_file": tmp_path / "out" / "shard.tfrecord",
    }


def expected(files, *paths, **settings):
    return reference.bert(paths or [files["input_file"]], files["vocab_file"], **settings)


def test_a_record_by_hand(files):
    write_lines(files["vocab_file"], [*SPECIAL, "one", "two"])
    write_shard(files["input_file"], [["One two three"], ["two"]])
    messages = succeeds("bert", **files, max_seq_length=8, max_predictions_per_seq=2, dupe_factor=1)
    assert "wrote 2 records" in messages and "of 4 tokens, 25.00% are [UNK]" in messages
    found = {}
    for record in records_in(files["output_file"]):
        assert record["masked_lm_weights"] == [1, 0] and record["next_sentence_labels"] == [1]
        assert record["input_mask"] == [1] * 7 + [0]
        record["input_ids"][record["masked_lm_positions"][0]] = record["masked_lm_ids"][0]
        found[tuple(record["input_ids"])] = record["segment_ids"]
    assert found == {
        (2, 5, 6, 1, 3, 6, 3, 0): [0, 0, 0, 0, 0, 1, 1, 0],
        (2, 6, 3, 5, 6, 1, 3, 0): [0, 0, 0, 1, 1, 1, 1, 0],
    }


@pytest.mark.parametrize(
    "settings",
    [
        {"dupe_factor": 3},
        {"max_seq_length": 512, "max_predictions_per_seq": 80, "dupe_factor": 1, "random_seed": 7},
        {"max_seq_length": 5, "masked_lm_prob": 1.0, "short_seq_prob": 1.0, "dupe_factor": 1},
        {
            "max_seq_length": 21,
            "masked_lm_prob": 0.5,
            "short_seq_prob": 0.7,
            "dupe_factor": 2,
        },
        {**SHORT, "masked_lm_prob": 0.0, "do_lower_case": False},
    ],
)
def test_against_the_rules(files, settings, monkeypatch):
    monkeypatch.setattr(bert, "_BLOCK_CHARACTERS", 300)
    monkeypatch.setattr(instances, "_DOCUMENTS_PER_STEP", 5)
    succeeds("bert", **files, **settings)
    assert records_in(files["output_file"]) == expected(files, **settings)


@pytest.mark.readers
def test_the_defaults_through_an_independent_reader(files):
    write_lines(files["vocab_file"], [*(f"[unused{number}]" for number in range(20000)), *PIECES])
    succeeds("bert", **files)
    printed = run_with_readers(
        "-m", "tests.transcode.formats.real_readers", "text", files["output_file"].parent
    )
    assert json.loads(printed) == [{"shard.tfrecord": expected(files)}]


def test_lines_without_tokens_end_no_document_and_a_repeated_piece_has_its_last_id(files):
    write_lines(files["vocab_file"], [*SPECIAL, "a", "b", "a", "", "c"])
    write_lines(files["input_file"], ["", "a b", "\u200b", "c c", " ", "", "\u200b", "", "b", "a"])
    succeeds("bert", **files, **SHORT | {"dupe_factor": 40})
    assert records_in(files["output_file"]) == expected(files, **SHORT | {"dupe_factor": 40})


def test_one_document_gives_no_random_pair(files):
    write_shard(files["input_file"], DOCUMENTS[:1])
    assert "only one document" in succeeds("bert", **files, **SHORT)
    assert records_in(files["output_file"]) == expected(files, **SHORT)


@pytest.mark.parametrize(
    ("switches", "lower"),
    [
        (["--do_lower_case"], True),
        (["--do_lower_case", "0"], False),
        (["--do-lower-case=False"], False),
    ],
)
def test_casing(files, switches, lower):
    write_lines(files["vocab_file"], [*PIECES, *(piece.title() for piece in PIECES if piece.isalpha())])
    assert ("has capitals" in succeeds("bert", *switches, **files, **SHORT)) == lower
    assert records_in(files["output_file"]) == expected(files, **SHORT, do_lower_case=lower)


def test_a_cased_vocabulary_is_not_lower_cased_by_default(files, tmp_path):
    write_lines(files["vocab_file"], [*PIECES, "The"])
    assert "pass --do_lower_case=false for a cased model" in refusal(tmp_path, "bert", **files)


def test_a_folder_is_one_shard_whose_records_are_dealt_to_the_files(files, tmp_path):
    second = write_shard(tmp_path / "z.TXT", DOCUMENTS[:3])
    for name in ("notes.md", "._shard.txt", "test/other.txt"):
        write_shard(tmp_path / name, DOCUMENTS[:1])
    outputs = [tmp_path / name for name in ("a", "b", "elsewhere/c")]
    records = expected(files, files["input_file"], second, **SHORT)
    second.rename(packed := tmp_path / "z.TXT.gz").write_bytes(gzip.compress(packed.read_bytes()))
    flags = files | {"input_file": tmp_path, "output_file": ",".join(map(str, outputs))}
    assert "going by their names: notes.md\n" in succeeds("bert", **flags, **SHORT)
    assert [records_in(path) for path in outputs] == [records[at::3] for at in range(3)]


@pytest.mark.parametrize(
    ("names", "workers"), [(["a", "b.1", "c"], 1), (["training/a", "training/b", "test/a"], 2)]
)
def test_a_file_for_each_shard(files, tmp_path, names, workers):
    shards = {
        name: write_shard(tmp_path / "in" / f"{name}.txt", DOCUMENTS[at::3]) for at, name in enumerate(names)
    }
    flags = {"input_file": tmp_path / "in", "vocab_file": files["vocab_file"], "output_dir": tmp_path / "out"}
    succeeds("bert", **flags, **SHORT, workers=workers, random_seed=1)
    succeeds("bert", **flags, **SHORT, workers=workers)
    assert {name: records_in(tmp_path / "out" / name) for name in files_in(tmp_path / "out")} == {
        f"{name}.tfrecord": expected(files, path, **SHORT) for name, path in shards.items()
    }
    assert not list((tmp_path / "out").rglob(".*"))


def test_runs_share_a_folder_but_not_a_file(files, tmp_path, monkeypatch):
    def start_others(*arguments):
        monkeypatch.undo()
        assert "another clickprep run is writing" in refusal(tmp_path, "bert", **files)
        succeeds("bert", **files | {"output_file": tmp_path / "out/other"}, **SHORT)
        return instances.draw_instances(*arguments)

    monkeypatch.setattr(bert, "draw_instances", start_others)
    succeeds("bert", **files, **SHORT)
    assert [records_in(path) for path in (tmp_path / "out").iterdir()] == [expected(files, **SHORT)] * 2


def test_a_run_that_stops_while_it_publishes_leaves_a_sign(files, tmp_path, monkeypatch):
    def move_once(*arguments):
        monkeypatch.setattr(shutil, "move", Mock(side_effect=KeyboardInterrupt))
        Path(arguments[0]).rename(arguments[1])

    write_shard(tmp_path / "second.txt", DOCUMENTS)
    flags = {
        "input_file": tmp_path,
        "vocab_file": files["vocab_file"],
        "output_dir": tmp_path / "out",
        **SHORT,
        "workers": 1,
    }
    monkeypatch.setattr(shutil, "move", move_once)
    assert text("bert", **flags)[0] == 1
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [".clickprep", "second.tfrecord"]
    monkeypatch.undo()
    succeeds("bert", **flags)
    assert sorted(files_in(tmp_path / "out")) == ["second.tfrecord", "shard.tfrecord"]


@pytest.mark.parametrize("file", ["input_file", "vocab_file"])
@pytest.mark.parametrize(
    "saved",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b" \r"),
        lambda data: data.rstrip(),
        lambda data: data + b"\n\n",
        gzip.compress,
    ],
)
def test_files_as_people_save_them(files, file, saved):
    records = expected(files, **SHORT)
    files[file].write_bytes(saved(files[file].read_bytes()))
    succeeds("bert", **files, **SHORT)
    assert records_in(files["output_file"]) == records


@pytest.mark.parametrize("output", ["output_file", "output_dir"])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"fine\n\ncaf\xe9\n", "z.txt:3: byte 0xe9 is not UTF-8"),
        ("text".encode("utf-16"), "z.txt:1: byte 0xff is not UTF-8"),
        ("text".encode("utf-16-le"), "z.txt:1: begins with a zero byte"),
        (b"PK\x05\x06" + bytes(18), "z.txt: is a zip file"),
        (b"", "z.txt:1: the file is empty"),
        ("\n \n\u200b\n".encode(), "z.txt:3: the file is empty"),
        (gzip.compress(b"a b\n" * 9000)[:-9], "z.txt: the gzip data is cut short"),
    ],
    ids=["latin-1", "utf-16", "no-mark", "zip", "empty", "blank", "cut"],
)
def test_a_bad_shard_leaves_earlier_output_alone_and_adds_none(files, tmp_path, output, data, message):
    flags = {
        "input_file": tmp_path,
        "vocab_file": files["vocab_file"],
        output: tmp_path / "out",
        **SHORT,
        "workers": 1,
    }
    for _ in ("without earlier output", "with"):
        (tmp_path / "z.txt").write_bytes(data)
        assert message in refusal(tmp_path, "bert", **flags)
        (tmp_path / "z.txt").unlink()
        succeeds("bert", **flags, random_seed=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"output_file": "shard.txt"}, "shard.txt is an input too"),
        ({"output_file": "a,./vocab.txt"}, "vocab.txt is an input too"),
        ({"output_file": "a,old/../a"}, "twice"),
        ({"output_file": "old"}, "old is in the way"),
        ({"output_file": "shard.txt/a"}, "shard.txt is a file where"),
        ({"output_dir": "old"}, "stale.tfrecord is none of this run's shards"),
        ({"output_dir": "new", "output_file": "a"}, "either --output_file or --output_dir"),
        ({"output_file": "a", "input_file": "old"}, "old: holds no .txt file"),
        ({"output_file": "a", "input_file": "none.txt"}, "none.txt: no such file"),
        ({"output_file": "a", "vocab_file": "old/stale.tfrecord"}, "no line is [UNK]"),
        ({"output_file": "a", "vocab_file": "old"}, "old: is a folder"),
        ({"output_dir": "new", "input_file": "."}, "shards at two depths"),
        ({"output_dir": "new", "input_file": "twins"}, "a.tfrecord would be written twice"),
        ({"output_file": "a", "masked_lm_prob": "nan"}, "nan is not from 0 to 1"),
    ],
)
def test_mistakes(files, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "old" / "stale.tfrecord", ["mine"])
    write_lines(tmp_path / "twins" / "a.txt", ["a"]).with_suffix(".txt.gz").write_bytes(gzip.compress(b"b"))
    assert message in refusal(
        tmp_path, "bert", **{"input_file": "shard.txt", "vocab_file": "vocab.txt"} | flags
    )

import json
import random
import tracemalloc
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import text_reference as reference
from tests.made_up_text import made_up_text, write_lines, write_shard
from tests.object_stores.memory import files_in
from tests.power_cuts import Disk
from tests.readers import run_with_readers
from tests.textprep.running import records_in, refusal, succeeds
from textprep import transformer_xl

DOCUMENTS, _ = made_up_text(6)
SIZES = {"train_batch_size": 4, "valid_batch_size": 3, "eval_batch_size": 2, "tgt_len": 9}
LM1B_TRAIN = "1-billion-word-language-modeling-benchmark-r13output/training-monolingual.tokenized.shuffled"


@pytest.fixture
def folder(tmp_path):
    for name, documents in {"train": DOCUMENTS[:4], "valid": DOCUMENTS[1:2], "test": DOCUMENTS[2:3]}.items():
        write_shard(tmp_path / "data" / f"{name}.txt", documents)
    return tmp_path / "data"


def split_in(folder, split, batch_size, length=9):
    """Find a split as the trainer does. Gives what its record_info says, and the records of each file."""
    info = json.loads(
        (folder / f"tfrecords/record_info-{split}.bsz-{batch_size}.tlen-{length}.json").read_text()
    )
    return info, [records_in(folder / "tfrecords" / name) for name in info["filenames"]]


def test_by_hand(tmp_path):
    write_lines(tmp_path / "train.txt", [" c a\tb ", "", "b A a <eos> d"])  # 3 1 2 0, 0, 2 4 1 0 5 0
    flags = {"train_batch_size": 4, "batch_chunk": 2, "valid_batch_size": 0, "eval_batch_size": 0}
    succeeds("transformer-xl", data_dir=tmp_path, **flags, tgt_len=3, num_passes=1)
    assert (tmp_path / "corpus-vocabulary.txt").read_text() == "<eos>\na\nb\nc\nA\nd\n"
    assert json.loads((tmp_path / "corpus-info.json").read_text()) == {
        "vocab_size": 6,
        "cutoffs": [0, 19997, 39997, 199997, 6],
        "dataset": "wt103",
    }
    info, [records] = split_in(tmp_path, "train", 2, 3)
    assert info == {"filenames": ["train.bsz-2.tlen-3.tfrecords"], "bin_sizes": [8, 8, 8], "num_batch": 2}
    assert [(each["inputs"], each["labels"]) for each in records] == [
        ([3, 1, 2], [1, 2, 0]),
        ([2, 4, 1], [4, 1, 0]),
        ([0], [0]),
        ([0], [5]),
    ]
    assert len(list((tmp_path / "tfrecords").iterdir())) == 2


@pytest.mark.parametrize("dataset", ["wt103", "wt2", "ptb", "enwik8", "text8"])
def test_against_the_rules(folder, dataset, monkeypatch):
    monkeypatch.setattr(transformer_xl, "_RUN_CHARACTERS", 7)
    monkeypatch.setattr(transformer_xl, "_BLOCK_IDS", 100)
    if dataset != "wt103":
        write_shard(folder / "test.txt", DOCUMENTS[4:])
    succeeds("transformer-xl", data_dir=folder, dataset=dataset, **SIZES, num_passes=3, random_seed=5)
    ids, streams = reference.word_streams(folder, dataset)
    streams["train"] = reference.rotated(streams["train"], 3, 5)
    assert reference.lines_of(folder / "corpus-vocabulary.txt") == list(ids)
    for (split, stream), batch_size in zip(streams.items(), (4, 3, 2), strict=True):
        info, [records] = split_in(folder, split, batch_size)
        assert records == reference.steps(stream, batch_size, 9)
        assert (info["num_batch"], info["bin_sizes"]) == (
            len(records) / batch_size,
            [8] * 3 * (dataset == "wt103"),
        )


@pytest.mark.parametrize("words", [2, 9, 10, 11, 19])
def test_rows_around_the_length_of_a_step(tmp_path, words):
    for split in ("train", "valid", "test"):
        (tmp_path / f"{split}.txt").write_text(" ".join(map(str, range(2 * words))))
    succeeds("transformer-xl", data_dir=tmp_path, dataset="text8", **SIZES | {"valid_batch_size": 0})
    assert split_in(tmp_path, "test", 2)[1] == [reference.steps(list(range(2 * words)), 2, 9)]


@pytest.mark.readers
def test_through_an_independent_reader(folder):
    succeeds("transformer-xl", data_dir=folder, **SIZES, num_passes=1)
    printed = run_with_readers("-m", "tests.transcode.formats.real_readers", "text", folder / "tfrecords")
    streams = zip(reference.word_streams(folder, "wt103")[1].items(), (4, 3, 2), strict=True)
    assert json.loads(printed) == [
        {
            f"{split}.bsz-{size}.tlen-9.tfrecords": reference.steps(ids, size, 9)
            for (split, ids), size in streams
        }
    ]


def test_lm1b(folder):
    paths = [write_lines(folder / LM1B_TRAIN / f"news.en-0000{at}-of-00100", DOCUMENTS[at]) for at in (1, 2)]
    common = " ".join(DOCUMENTS[1]).split()[::2]
    words = ["<S>", "<UNK>", *(f"unused{number}" for number in range(60000)), *common]
    vocabulary = write_lines(folder / "1b_word_vocab.txt", [f"{word} 7" for word in words])
    succeeds(
        "transformer-xl",
        "--num_procs=2",
        data_dir=folder,
        dataset="lm1b",
        **SIZES,
        num_shuffle=2,
        num_core_per_host=2,
    )
    valid = reference.joined(reference.lm1b_lines(folder / "valid.txt", vocabulary))
    cutoffs = json.loads((folder / "corpus-info.json").read_text())["cutoffs"]
    assert cutoffs == [0, 59997, 99997, 639997, len(set(words))] and 1 in valid
    info, files = split_in(folder, "train", 4)
    streams = reference.lm1b_train(paths, vocabulary, 2)
    assert info["filenames"] == [f"{name}.bsz-4.tlen-9.tfrecords" for name in streams]
    assert files == [reference.steps(stream, 4, 9) for stream in streams.values()]
    assert info["num_batch"] == sum(map(len, files)) / 4
    assert info["bin_sizes"] == reference.bin_sizes(valid, 2, 9, cutoffs) != [8, 8, 8]
    assert split_in(folder, "test", 2)[1] == [reference.steps(valid, 2, 9)]
    write_lines(vocabulary, ["<S>", "<unk>"])
    assert "no line begins with <UNK>" in refusal(folder, "transformer-xl", data_dir=folder, dataset="lm1b")


@given(st.integers(0, 99), st.integers(1, 5), st.integers(1, 60))
def test_bin_sizes(seed, rows, length):
    stream, cutoffs = np.random.default_rng(seed).geometric(0.2, 2000).astype(np.int32), [0, 2, 5, 9, 12]
    assert transformer_xl.bin_sizes(stream, rows, length, cutoffs) == reference.bin_sizes(
        stream, rows, length, cutoffs
    )


def test_bin_sizes_without_a_whole_step():
    assert transformer_xl.bin_sizes(np.ones(9, np.int32), 1, 10, [0, 1, 2]) == [8]


def test_a_word_takes_four_bytes_even_on_a_single_line_in_many_passes(folder, monkeypatch):
    monkeypatch.setattr(transformer_xl, "_BLOCK_IDS", 1000)
    peaks = []
    for words in (1000, 100_000, 400_000):  # the first run loads the kernels
        (folder / "train.txt").write_text("ab cd " * (words // 2))
        tracemalloc.start()
        succeeds(
            "transformer-xl",
            data_dir=folder,
            train_batch_size=64,
            valid_batch_size=0,
            eval_batch_size=0,
            num_passes=3,
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[2] - peaks[1]) / 300_000 < 4.5


def test_a_file_from_windows(folder):
    succeeds("transformer-xl", data_dir=folder, **SIZES)
    clean = files_in(folder / "tfrecords")
    for path in folder.glob("[tv]*.txt"):
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    succeeds("transformer-xl", data_dir=folder, **SIZES)
    assert files_in(folder / "tfrecords") == clean


def test_runs_add_up_while_the_ids_stay_the_same(folder):
    only_test = {"data_dir": folder, "train_batch_size": 0, "valid_batch_size": 0, "eval_batch_size": 2}
    succeeds("transformer-xl", data_dir=folder, dataset="ptb", **SIZES)
    assert "warning" not in succeeds("transformer-xl", data_dir=folder, **SIZES)
    assert "the trainer needs 10 to evaluate" in succeeds("transformer-xl", **only_test)
    assert len(files_in(folder / "tfrecords")) == 8
    assert "another --dataset or vocabulary" in refusal(
        folder, "transformer-xl", **only_test, dataset="enwik8"
    )
    write_shard(folder / "train.txt", DOCUMENTS[3::-1])  # as many words, with ties in another order
    assert "another --dataset or vocabulary" in refusal(folder, "transformer-xl", **only_test)


def test_after_a_power_cut_a_record_info_stands_only_over_its_own_whole_files(folder):
    states = []
    for dataset, disk in (("ptb", None), ("wt2", Disk(folder, random.Random(0)))):
        with disk.watching() if disk else nullcontext():
            succeeds("transformer-xl", data_dir=folder, dataset=dataset, **SIZES, num_passes=1)
        states.append({folder / name: data for name, data in files_in(folder).items()})
    for cut in disk.cuts:
        for info in [path for path in states[0] if path.name.startswith("record_info") and path in cut]:
            own = [info, info.with_name(json.loads(cut[info])["filenames"][0]), folder / "corpus-info.json"]
            assert any(all(cut.get(path) == state[path] for path in own) for state in states)
    assert states[1].items() <= disk.cuts[-1].items()


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        (b"\n\nunheard-of\n", {}, "test.txt:3: the word 'unheard-of' is not in train.txt"),
        (b"\n" + b"it's " * 9000 + b"\n\xc3", {"dataset": "wt2"}, "test.txt:3: byte 0xc3"),
        (b"\n\xc3\n", {}, "test.txt:2: byte 0xc3 is not UTF-8"),
        (b"", {}, "test.txt:1: the file is empty"),
        (b"\n" * 9, {}, "test.txt:1: the file is empty"),
        (b"a b c", {"dataset": "text8"}, "test.txt: has 3 words, too few for a step at batch size 2"),
        (b"a", {"dataset": "lm1b"}, "news.en-*: no such files"),
        (b"a", {"batch_chunk": 5}, "leaves no row"),
        (b"a", {"train_batch_size": 0, "valid_batch_size": 0, "eval_batch_size": -1}, "nothing to write"),
    ],
)
def test_mistakes(folder, data, flags, message):
    (folder / "test.txt").write_bytes(data)
    assert message in refusal(folder, "transformer-xl", data_dir=folder, **SIZES | flags)

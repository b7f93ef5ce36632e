"""How Transformer-XL reads each of its data sets. The command's help lists them, so this imports nothing heavy."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class DataSet:
    lower_case: bool = False
    line_start: tuple[str, ...] = ()
    line_end: tuple[str, ...] = ()
    counted: tuple[str, ...] = ("train", "valid", "test")  # the splits whose words make the vocabulary
    vocabulary_file: str | None = None  # or the file that lists it
    unknown: str | None = None  # the word that stands for those outside it; without one, they are an error
    cutoffs: tuple[int, ...] = ()  # of the adaptive softmax; the vocabulary's size is added as the last
    train_files: str | None = None  # a glob of files whose lines are shuffled, in place of train.txt
    test_file: str = "test.txt"


DATA_SETS = {
    "wt103": DataSet(line_end=("<eos>",), counted=("train",), cutoffs=(0, 19997, 39997, 199997)),
    "wt2": DataSet(line_end=("<eos>",)),
    "ptb": DataSet(lower_case=True, line_end=("<eos>",)),
    "enwik8": DataSet(lower_case=True),
    "text8": DataSet(lower_case=True),
    "lm1b": DataSet(
        line_start=("<S>",),
        line_end=("<S>",),
        counted=(),
        vocabulary_file="1b_word_vocab.txt",
        unknown="<UNK>",
        cutoffs=(0, 59997, 99997, 639997),
        train_files="1-billion-word-language-modeling-benchmark-r13output/"
        "training-monolingual.tokenized.shuffled/news.en-*",
        test_file="valid.txt",
    ),
}

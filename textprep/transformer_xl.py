"""`text transformer-xl`: from a folder of words to the records of Transformer-XL, in steps of one batch."""

from __future__ import annotations

import filecmp
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import InputError, plural
from clickprep_core.kernels.jit import kernel
from clickprep_core.progress import log
from clickprep_core.tasks import Result, Stage, heartbeat, run_on_threads
from clickprep_core.text.source import Source
from textprep.corpus import stored_bytes, text_files, text_source
from textprep.output import PlainFolder, require_replaceable
from textprep.word_streams import DATA_SETS, DataSet, Stream, read_stream, read_vocabulary
from transcode.formats.tf_example import ExampleWriter, Values, example_layout

_RECORDS, _CORPUS_INFO, _VOCABULARY = "tfrecords", "corpus-info.json", "corpus-vocabulary.txt"
_BLOCK_IDS = 1 << 17
_LEAST_EVALUATION_STEPS = 10
_BIN_DEVIATIONS, _BIN_MULTIPLE = 2.5, 8


@dataclass(frozen=True)
class _Split:
    name: str
    sources: Sequence[Source]
    batch_size: int
    length: int  # of a step, in ids
    shuffles: int  # how often the lines of each source are shuffled into a file; 0 keeps their order
    passes: int

    @cached_property
    def files(self) -> list[str]:
        numbers = [
            f"-{at:03}-{shuffle:02}" for at in range(len(self.sources)) for shuffle in range(self.shuffles)
        ]
        return [
            f"{self.name}{each}.bsz-{self.batch_size}.tlen-{self.length}.tfrecords"
            for each in numbers or [""]
        ]

    @property
    def record_info(self) -> str:
        return f"record_info-{self.name}.bsz-{self.batch_size}.tlen-{self.length}.json"


def make_records(
    data_dir: Path,
    dataset: str,
    *,
    batch_sizes: dict[str, int],
    tgt_len: int,
    num_core_per_host: int,
    num_passes: int,
    num_shuffle: int,
    random_seed: int,
    sync: bool,
) -> None:
    """Write the splits of `batch_sizes` beside those of earlier runs."""
    data_set, splits = DATA_SETS[dataset], []
    for name, batch_size in batch_sizes.items():
        is_shuffled = name == "train" and data_set.train_files is not None
        passes = num_passes if name == "train" and not is_shuffled else 1
        sources = _sources(data_dir, data_set, name)
        splits.append(_Split(name, sources, batch_size, tgt_len, num_shuffle if is_shuffled else 0, passes))
    counted = [source for name in data_set.counted for source in _sources(data_dir, data_set, name)]
    counted += [text_source(data_dir / data_set.vocabulary_file)] if data_set.vocabulary_file else []
    names = [f"{_RECORDS}/{file}" for split in splits for file in split.files]
    lists = [_VOCABULARY, _CORPUS_INFO, *(f"{_RECORDS}/{split.record_info}" for split in splits)]
    require_replaceable((data_dir / name for name in (*names, *lists)), counted)
    with PlainFolder(data_dir, sync=sync).publishing(names, lists) as staging:
        vocabulary = _reading("vocabulary", counted, partial(read_vocabulary, data_set, counted))
        corpus = _Corpus(data_dir, data_set, vocabulary, num_core_per_host, random_seed)
        info = {"vocab_size": len(vocabulary), "cutoffs": corpus.cutoffs, "dataset": dataset}
        (staging / _CORPUS_INFO).write_text(json.dumps(info))
        (staging / _VOCABULARY).write_text("\n".join([*vocabulary, ""]), "utf-8")
        _require_same_ids(data_dir, staging, lists)
        steps = [
            _reading(each.name, each.sources, partial(corpus.write, each, staging / _RECORDS))
            for each in splits
        ]
    for split, count in zip(splits, steps, strict=True):
        if split.name != "train" and count < _LEAST_EVALUATION_STEPS:
            log.warning(
                f"{split.name} has {plural(count, 'step')}, and the trainer needs {_LEAST_EVALUATION_STEPS} "
                "to evaluate; lower its batch size or --tgt_len"
            )
    written = ", ".join(
        f"{split.name} ({plural(count, 'step')})" for split, count in zip(splits, steps, strict=True)
    )
    log.info(
        f"wrote {written} to {data_dir / _RECORDS}; the vocabulary has {plural(len(vocabulary), 'word')}"
    )


def _sources(data_dir: Path, data_set: DataSet, split: str) -> list[Source]:
    if split != "train" or data_set.train_files is None:
        return [text_source(data_dir / (data_set.test_file if split == "test" else f"{split}.txt"))]
    if not (paths := text_files(data_dir, data_set.train_files, ".*")):
        raise InputError(f"{data_dir / data_set.train_files}: no such files")
    return [text_source(path) for path in paths]


def _reading(name: str, sources: Sequence[Source], task: Callable[[], Result]) -> Result:
    return run_on_threads(Stage(name, [task], [stored_bytes(sources)], "B"), 1)[0]


def _require_same_ids(data_dir: Path, staging: Path, replaced: Sequence[str]) -> None:
    """Refuse to leave the records of an earlier run beside a vocabulary that is not theirs."""
    kept = sorted(
        set(data_dir.glob(f"{_RECORDS}/record_info-*.json")) - {data_dir / name for name in replaced}
    )
    for name in (_CORPUS_INFO, _VOCABULARY):
        if (
            kept
            and (data_dir / name).exists()
            and not filecmp.cmp(data_dir / name, staging / name, shallow=False)
        ):
            raise InputError(
                f"{kept[0]} lists records of another --dataset or vocabulary, going by {data_dir / name}; "
                f"run with the same, or remove {data_dir / _RECORDS}"
            )


@dataclass(frozen=True)
class _Corpus:
    data_dir: Path
    data_set: DataSet
    vocabulary: dict[str, int]
    cores: int
    seed: int

    @property
    def cutoffs(self) -> list[int]:
        return [*self.data_set.cutoffs, len(self.vocabulary)] if self.data_set.cutoffs else []

    def write(self, split: _Split, folder: Path) -> int:
        """Write a split's records and the file that lists them, and count the steps."""
        draws = np.random.RandomState(self.seed)
        # Shuffled files take the sizes of their bins from valid.
        [source] = _sources(self.data_dir, self.data_set, "valid") if split.shuffles else split.sources
        stream = read_stream(self.data_set, source, self.vocabulary)
        bins = bin_sizes(stream, max(split.batch_size // self.cores, 1), split.length, self.cutoffs)
        streams = self._shuffled(split, draws) if split.shuffles else [(source, stream)]
        steps = 0
        for name, (source, stream) in zip(split.files, streams, strict=True):
            if len(stream) * split.passes < 2 * split.batch_size:
                raise InputError(
                    f"{source.name}: has {plural(len(stream), 'word')}, too few for a step at batch size "
                    f"{split.batch_size}; lower that"
                )
            starts = [draws.randint(len(stream)) for _ in range(split.passes)] if split.passes > 1 else [0]
            with (folder / name).open("wb") as file:
                steps += _write_steps(file, stream, starts, split, len(self.vocabulary) - 1)
        info = {"filenames": split.files, "bin_sizes": bins, "num_batch": steps}
        (folder / split.record_info).write_text(json.dumps(info))
        return steps

    def _shuffled(self, split: _Split, draws: np.random.RandomState) -> Iterator[tuple[Source, Stream]]:
        for source in split.sources:
            line_ends = [0]
            stream = read_stream(self.data_set, source, self.vocabulary, line_ends)
            starts, lengths, order = (
                np.array(line_ends[:-1]),
                np.diff(line_ends),
                np.arange(len(line_ends) - 1),
            )
            shuffled = np.empty_like(stream)
            for _ in range(split.shuffles):
                draws.shuffle(order)
                gather_lines(stream, starts[order], lengths[order], shuffled)
                yield source, shuffled


@kernel
def gather_lines(stream: Stream, starts: NDArray[Any], lengths: NDArray[Any], gathered: Stream) -> None:
    at = 0
    for line in range(len(starts)):
        for offset in range(lengths[line]):
            gathered[at + offset] = stream[starts[line] + offset]
        at += lengths[line]


@kernel
def gather_steps(stream: Stream, starts: NDArray[Any], places: NDArray[Any], records: NDArray[Any]) -> None:
    """Fill records [n, 2 * length] with inputs and then labels, from `places` [n] in copies of the stream.

    The copies follow one another, and each is rotated to begin at its one of `starts`.
    """
    size, length = len(stream), records.shape[1] // 2
    for record in range(len(places)):
        copy, offset = divmod(places[record], size)
        for column in range(length + 1):
            if offset == size:
                copy, offset = copy + 1, 0
            at = starts[copy] + offset
            word = stream[at - size if at >= size else at]
            if column < length:
                records[record, column] = word
            if column:
                records[record, length + column - 1] = word
            offset += 1


def _write_steps(file: BinaryIO, stream: Stream, starts: list[int], split: _Split, largest_id: int) -> int:
    """Cut the rotated copies of a stream into a row for each record of a batch, and walk along all rows at once."""
    width = len(stream) * len(starts) // split.batch_size
    whole, rest = divmod(width - 1, split.length)  # the last id of a row is only a label
    rows, per_block = np.arange(split.batch_size) * width, _BLOCK_IDS // (split.batch_size * split.length) + 1
    for steps, length in ((range(whole), split.length), (range(whole, whole + (rest > 0)), rest)):
        if not steps:
            continue
        layout = example_layout([Values.integers(name, length, largest_id) for name in ("inputs", "labels")])
        examples = ExampleWriter(layout, file.write)
        for first in range(0, len(steps), per_block):
            places = np.add.outer(np.array(steps[first : first + per_block]) * split.length, rows).ravel()
            records = np.empty((len(places), 2 * length), np.int32)
            gather_steps(stream, np.array(starts), places, records)
            examples.write(np.empty((len(places), 0), np.float32), records.T)
            heartbeat()
    return whole + (rest > 0)


def bin_sizes(stream: Stream, rows: int, length: int, cutoffs: Sequence[int]) -> list[int]:
    """For each cluster of rarer words, say how many of them a step of one core seldom exceeds."""
    count, sizes = len(stream) // rows // length, []
    steps = stream[: rows * count * length].reshape(rows, count, length)
    blocks = np.array_split(steps, steps.size // _BLOCK_IDS + 1, axis=1)
    for low, high in pairwise(cutoffs[1:]):
        found = np.concatenate([((low <= block) & (block < high)).sum(axis=(0, 2)) for block in blocks])
        shares = found / (rows * length) if count else np.zeros(1)
        size = math.ceil(rows * length * (shares.mean() + _BIN_DEVIATIONS * shares.std()))
        sizes.append(max((size + _BIN_MULTIPLE // 2) // _BIN_MULTIPLE, 1) * _BIN_MULTIPLE)
    return sizes

"""`text transformer-xl`: from a folder of words to the records of Transformer-XL, in steps of one batch."""

from __future__ import annotations

import filecmp
import json
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, pairwise, product, repeat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import InputError, plural
from clickprep_core.progress import log, progress
from clickprep_core.tasks import heartbeat, tracked
from clickprep_core.text.source import Source
from textprep.corpus import empty_file, numbered_lines, stored_bytes, text_files, text_source
from textprep.data_sets import DATA_SETS, DataSet
from textprep.output import PlainFolder, require_replaceable
from transcode.formats.tf_example import ExampleWriter, Values, example_layout

_RECORDS, _CORPUS_INFO, _VOCABULARY = "tfrecords", "corpus-info.json", "corpus-vocabulary.txt"
_BLOCK_IDS = 1 << 17
_LEAST_EVALUATION_STEPS = 10
_BIN_DEVIATIONS, _BIN_MULTIPLE = 2.5, 8
_RUN_CHARACTERS = 1 << 14  # text8 is a single line, whose words would not fit in memory

Stream = NDArray[np.int32]  # the ids of a file's words


@dataclass(frozen=True)
class _Split:
    name: str
    sources: Sequence[Source]
    batch_size: int
    length: int  # of a step, in ids
    shuffles: int  # how often the lines of each source are shuffled into a file; 0 keeps their order
    passes: int  # how many rotated copies of the source follow one another

    @cached_property
    def files(self) -> list[str]:
        pairs = product(range(len(self.sources)), range(self.shuffles))
        numbers = [f"-{source:03}-{shuffle:02}" for source, shuffle in pairs] or [""]
        return [f"{self.name}{each}.bsz-{self.batch_size}.tlen-{self.length}.tfrecords" for each in numbers]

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
    names = [_CORPUS_INFO, _VOCABULARY, *(f"{_RECORDS}/{file}" for split in splits for file in split.files)]
    indexes = [f"{_RECORDS}/{split.record_info}" for split in splits]
    require_replaceable((data_dir / name for name in (*names, *indexes)), counted)
    with PlainFolder(data_dir, sync=sync).publishing(names, indexes) as staging:
        with tracked("vocabulary", stored_bytes(counted), "B"):
            if data_set.vocabulary_file:
                vocabulary, streams = _listed_vocabulary(data_set, counted[0]), dict[Source, Stream]()
            else:
                written = [source for split in splits for source in split.sources]
                vocabulary, streams = _counted_vocabulary(data_set, counted, written)
        corpus = _Corpus(data_dir, data_set, vocabulary, streams, num_core_per_host, random_seed)
        info = {"vocab_size": len(vocabulary), "cutoffs": corpus.cutoffs, "dataset": dataset}
        (staging / _CORPUS_INFO).write_text(json.dumps(info))
        (staging / _VOCABULARY).write_text("\n".join([*vocabulary, ""]), "utf-8")
        _require_same_ids(data_dir, staging, indexes)
        steps = {split.name: corpus.write(split, staging / _RECORDS) for split in splits}
    for name, own in steps.items():
        if name != "train" and own < _LEAST_EVALUATION_STEPS:
            log.warning(
                f"{name} has {plural(own, 'step')}, and the trainer needs {_LEAST_EVALUATION_STEPS} "
                "to evaluate; lower its batch size or --tgt_len"
            )
    shown = ", ".join(f"{name} ({plural(own, 'step')})" for name, own in steps.items())
    log.info(f"wrote {shown} to {data_dir / _RECORDS}; the vocabulary has {plural(len(vocabulary), 'word')}")


def _sources(data_dir: Path, data_set: DataSet, split: str) -> list[Source]:
    if split != "train" or data_set.train_files is None:
        return [text_source(data_dir / (data_set.test_file if split == "test" else f"{split}.txt"))]
    if not (paths := text_files(data_dir, data_set.train_files, names="")):
        raise InputError(f"{data_dir / data_set.train_files}: no such files")
    return [text_source(path) for path in paths]


def _require_same_ids(data_dir: Path, staging: Path, replaced: Sequence[str]) -> None:
    """Refuse to leave the records of an earlier run beside a vocabulary that is not theirs."""
    kept = set(data_dir.glob(f"{_RECORDS}/record_info-*.json")) - {data_dir / name for name in replaced}
    for name in (_CORPUS_INFO, _VOCABULARY):
        old = data_dir / name
        if kept and old.exists() and not filecmp.cmp(old, staging / name, shallow=False):
            raise InputError(
                f"{min(kept)} lists records of another --dataset or vocabulary, going by {old}; "
                f"run with the same, or remove {data_dir / _RECORDS}"
            )


def _listed_vocabulary(data_set: DataSet, source: Source) -> dict[str, int]:
    words = [fields[0] for _, line in numbered_lines(source) if (fields := line.split())]
    for word in (data_set.unknown, *data_set.line_end):
        if word not in words:
            raise InputError(f"{source.name}: no line begins with {word}, which the data set needs")
    return _numbered(words)


def _counted_vocabulary(
    data_set: DataSet, sources: Sequence[Source], written: Collection[Source]
) -> tuple[dict[str, int], dict[Source, Stream]]:
    """Number the words by falling count. Also gives the ids of the `written` sources, to save a second read."""
    counts, streams, words_of = Counter[str](), {}, {}
    for source in sources:
        if source in written:
            # Until all words are counted, a word's id is the number of distinct words before it in its file.
            words_of[source] = words = defaultdict[str, int](count().__next__)
            streams[source] = stream = _read_stream(data_set, source, words)
            own = np.zeros(len(words), np.int64)
            for block in _blocks(stream):
                own += np.bincount(block, minlength=len(words))
            counts.update(dict(zip(words, own.tolist(), strict=True)))
        else:
            for _, run, _ in _runs(data_set, source):
                counts.update(run)
    # The sort is stable, so ties stay in order of appearance.
    vocabulary = _numbered([*data_set.line_end, *sorted(counts, key=counts.__getitem__, reverse=True)])
    for source, stream in streams.items():
        final_ids = np.array([vocabulary[word] for word in words_of[source]], np.int32)
        for block in _blocks(stream):
            block[:] = final_ids[block]
    return vocabulary, streams


def _numbered(words: Sequence[str]) -> dict[str, int]:
    return {word: number for number, word in enumerate(dict.fromkeys(words))}


def _blocks(stream: Stream) -> list[Stream]:
    """Cut a stream into views, as NumPy would widen a whole one to eight bytes a word."""
    return np.array_split(stream, len(stream) // _BLOCK_IDS + 1)


def _read_stream(
    data_set: DataSet, source: Source, vocabulary: dict[str, int], line_ends: list[int] | None = None
) -> Stream:
    """Give a file's ids. Where each line ends among them is appended to `line_ends`."""
    ids, starts_line, has_words = array("i"), True, False
    unknown = repeat(vocabulary[data_set.unknown]) if data_set.unknown else None
    for number, run, ends_line in _runs(data_set, source):
        words = [*data_set.line_start * starts_line, *run, *data_set.line_end * ends_line]
        try:
            found = map(vocabulary.get, words, unknown) if unknown else map(vocabulary.__getitem__, words)
            ids.fromlist(list(found))
        except KeyError as error:
            raise InputError(
                f"{source.name}:{number}: the word {error.args[0]!r:.80} is not in train.txt, which makes the "
                "vocabulary; replace it, or choose --dataset wt2, which counts all three files"
            ) from None
        if ends_line and line_ends is not None:
            line_ends.append(len(ids))
        starts_line, has_words = ends_line, has_words or bool(run)
    if not has_words:
        raise empty_file(source.name)
    return np.frombuffer(ids, np.int32)


def _runs(data_set: DataSet, source: Source) -> Iterator[tuple[int, list[str], bool]]:
    """Yield runs of whole words, each with its line's number and whether it ends that line."""
    cut_word = ""
    for number, part in numbered_lines(source, _RUN_CHARACTERS):
        tail = "" if part[-1].isspace() else part.rsplit(maxsplit=1)[-1]
        if tail == part:
            cut_word += part
            continue
        text, cut_word = cut_word + part[: len(part) - len(tail)], tail
        yield number, (text.lower() if data_set.lower_case else text).split(), part[-1] == "\n"


class _Text:
    """Stretches of a file's ids, one after another. They are never joined, so copies take no memory."""

    def __init__(self, source: Source, stream: Stream, starts: NDArray[Any], stops: NDArray[Any]) -> None:
        self.source, self.stream = source, stream
        self._ends = np.cumsum(stops - starts)
        self._shifts = stops - self._ends  # from a place in the text to its place in the stream

    def __len__(self) -> int:
        return int(self._ends[-1])

    def ids_at(self, places: NDArray[Any]) -> Any:
        return self.stream[places + self._shifts[np.searchsorted(self._ends, places, "right")]]


def _rotated(source: Source, stream: Stream, passes: int, draws: np.random.RandomState) -> _Text:
    """Repeat a stream. Each of several passes starts at a random place, and wraps around."""
    cuts = [draws.randint(len(stream)) for _ in range(passes)] if passes > 1 else [0]
    starts, stops = np.array([each for cut in cuts for each in ((cut, len(stream)), (0, cut))]).T
    return _Text(source, stream, starts, stops)


@dataclass(frozen=True)
class _Corpus:
    data_dir: Path
    data_set: DataSet
    vocabulary: dict[str, int]
    streams: dict[Source, Stream]  # of the files that were read as their words were counted
    cores: int
    seed: int

    @property
    def cutoffs(self) -> list[int]:
        return [*self.data_set.cutoffs, len(self.vocabulary)] if self.data_set.cutoffs else []

    def write(self, split: _Split, folder: Path) -> int:
        """Write a split's records and the file that lists them, and count the steps."""
        # Shuffled files take the sizes of their bins from valid.
        [source] = _sources(self.data_dir, self.data_set, "valid") if split.shuffles else split.sources
        if (stream := self.streams.pop(source, None)) is None:
            with tracked(f"read {split.name}", source.size, "B"):
                stream = _read_stream(self.data_set, source, self.vocabulary)
        draws, paths = np.random.RandomState(self.seed), [folder / name for name in split.files]
        if split.shuffles:
            steps = 0
            with progress(f"write {split.name}", len(paths), "files") as advance:
                for path, text in zip(paths, self._shuffled(split, draws), strict=True):
                    steps += self._write_steps(path, split, text)
                    advance(1)
        else:
            with tracked(f"write {split.name}", len(stream) * split.passes, "words"):
                steps = self._write_steps(paths[0], split, _rotated(source, stream, split.passes, draws))
        bins = bin_sizes(stream, max(split.batch_size // self.cores, 1), split.length, self.cutoffs)
        info = {"filenames": split.files, "bin_sizes": bins, "num_batch": steps}
        (folder / split.record_info).write_text(json.dumps(info))
        return steps

    def _shuffled(self, split: _Split, draws: np.random.RandomState) -> Iterator[_Text]:
        for source in split.sources:
            line_ends = [0]
            stream = _read_stream(self.data_set, source, self.vocabulary, line_ends)
            edges, order = np.array(line_ends), np.arange(len(line_ends) - 1)
            for _ in range(split.shuffles):
                draws.shuffle(order)
                yield _Text(source, stream, edges[order], edges[order + 1])

    def _write_steps(self, path: Path, split: _Split, text: _Text) -> int:
        """Cut the text into a row for each record of a batch, and walk along all rows at once. Counts the steps."""
        if (width := len(text) // split.batch_size) < 2:
            raise InputError(
                f"{text.source.name}: has {plural(len(text.stream), 'word')}, too few for a step at batch size "
                f"{split.batch_size}; lower that"
            )
        whole, rest = divmod(width - 1, split.length)  # the last id of a row is only a label
        parts = [(range(whole), split.length)] if whole else []
        parts += [(range(whole, whole + 1), rest)] if rest else []  # the short last step
        rows, largest_id = np.arange(split.batch_size) * width, len(self.vocabulary) - 1
        per_block = _BLOCK_IDS // (split.batch_size * split.length) + 1
        with path.open("wb") as file:
            for steps, length in parts:
                features = [Values.integers(name, length, largest_id) for name in ("inputs", "labels")]
                examples = ExampleWriter(example_layout(features), file.write)
                for first in range(0, len(steps), per_block):
                    columns = np.array(steps[first : first + per_block]) * split.length
                    places = np.add.outer(columns, rows).reshape(-1, 1) + np.arange(length + 1)
                    ids = text.ids_at(places)  # [records, length + 1]
                    no_floats = np.empty((len(ids), 0), np.float32)
                    examples.write(no_floats, np.hstack([ids[:, :-1], ids[:, 1:]]).T)
                    heartbeat(len(ids) * length)
        return whole + (rest > 0)


def bin_sizes(stream: Stream, rows: int, length: int, cutoffs: Sequence[int]) -> list[int]:
    """For each cluster of rarer words, say how many of them a step of one core seldom exceeds."""
    whole, sizes = len(stream) // rows // length, []
    steps = stream[: rows * whole * length].reshape(rows, whole, length)
    blocks = np.array_split(steps, steps.size // _BLOCK_IDS + 1, axis=1)
    for low, high in pairwise(cutoffs[1:]):
        found = np.concatenate([((low <= block) & (block < high)).sum(axis=(0, 2)) for block in blocks])
        shares = found / (rows * length) if whole else np.zeros(1)
        size = math.ceil(rows * length * (shares.mean() + _BIN_DEVIATIONS * shares.std()))
        sizes.append(max((size + _BIN_MULTIPLE // 2) // _BIN_MULTIPLE, 1) * _BIN_MULTIPLE)
    return sizes

"""Transformer-XL's vocabulary, and its files as streams of word ids."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import InputError
from clickprep_core.text.source import Source
from textprep.corpus import empty_file, numbered_lines
from textprep.data_sets import DataSet

Stream = NDArray[np.int32]
_RUN_CHARACTERS = 1 << 14  # text8 is a single line, whose words would not fit in memory


def read_vocabulary(data_set: DataSet, sources: Sequence[Source]) -> dict[str, int]:
    """Number the words of the counted splits, or those that the data set's one file lists."""
    if data_set.vocabulary_file:
        words = [fields[0] for _, line in numbered_lines(sources[0]) if (fields := line.split())]
        for word in (data_set.unknown, *data_set.line_end):
            if word not in words:
                raise InputError(f"{sources[0].name}: no line begins with {word}, which the data set needs")
    else:
        counts: Counter[str] = Counter()
        for source in sources:
            for _, run, _ in _runs(data_set, source):
                counts.update(run)
        # The sort is stable, so ties stay in order of appearance.
        words = [*data_set.line_end, *sorted(counts, key=counts.__getitem__, reverse=True)]
    return {word: number for number, word in enumerate(dict.fromkeys(words))}


def read_stream(
    data_set: DataSet, source: Source, vocabulary: dict[str, int], line_ends: list[int] | None = None
) -> Stream:
    """Give a file's ids. Where each line ends among them is appended to `line_ends`."""
    ids, starts_line, has_words = array("i"), True, False
    unknown = repeat(vocabulary[data_set.unknown]) if data_set.unknown else None
    for number, run, ends_line in _runs(data_set, source):
        words = [*data_set.line_start * starts_line, *run, *data_set.line_end * ends_line]
        try:
            ids.fromlist(
                list(map(vocabulary.get, words, unknown) if unknown else map(vocabulary.__getitem__, words))
            )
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

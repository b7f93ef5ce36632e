"""A dictionary: one column's distinct tokens in one chunk of rows, on disk, in the order of their bytes.

So any range of tokens is one slice of every dictionary, and can be merged apart from the other ranges.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from preproc.engines.torch.devices import Staging, Stream
from preproc.engines.torch.tokens import Numbered, Tokens
from preproc.work.files import read_into

_SAMPLES_PER_PARTITION = 256  # sizes then differ by about 6%
_COMPARED_WORDS = 128  # tokens that agree for so long stay in one partition


class Stored(NamedTuple):
    """An array within a scratch file."""

    path: Path
    offset: int

    def read_into(self, start: int, target: NDArray[Any]) -> NDArray[Any]:
        return read_into(self.path, self.offset + start * target.itemsize, target)  # type: ignore[no-any-return]

    def mapped(self, stop: int) -> memoryview:
        """For looking at a few items of int64."""
        return np.memmap(self.path, np.uint8, "r", self.offset, (8 * stop,)).data.cast("q")


class Dictionary(NamedTuple):
    """Some entries of arrays that all the columns of a chunk share."""

    entries: range
    word_range: range
    counts: Stored
    words: Stored
    starts: Stored | None  # each entry's first word, and the end; None if each has one word

    def cut_at(self, cuts: Sequence[list[int]]) -> list[Dictionary]:
        """The slices before, between and after some tokens, which are given as sorted lists of words."""
        starts, words_of = self._searchable()
        first, last = self.entries.start, self.entries.stop
        bounds = [first, *(bisect_left(range(last), cut, first, key=words_of) for cut in cuts), last]
        return [
            self._replace(entries=range(start, stop), word_range=range(starts[start], starts[stop]))
            for start, stop in pairwise(bounds)
        ]

    def tokens_at(self, places: Sequence[int]) -> list[list[int]]:
        """The tokens that the dictionary's words at these places belong to."""
        starts, words_of = self._searchable()
        return [words_of(bisect_right(starts, self.word_range[place]) - 1) for place in places]

    def _searchable(self) -> tuple[Sequence[int], Callable[[int], list[int]]]:
        stop, words = self.entries.stop + 1, self.words.mapped(self.word_range.stop)
        starts = self.starts.mapped(stop) if self.starts else range(stop)
        return starts, lambda entry: words[starts[entry] : starts[entry + 1]][:_COMPARED_WORDS].tolist()


class Dictionaries(NamedTuple):
    """Those of all columns, on the host."""

    bounds: NDArray[np.int64]  # [columns + 1], in entries
    counts: NDArray[np.int32]
    words: NDArray[np.int64]
    starts: NDArray[np.int64] | None = None

    def write(self, append: Callable[[Any], int], path: Path) -> tuple[Dictionary, ...]:
        def stored(array: NDArray[Any]) -> Stored:
            return Stored(path, append(array))

        arrays = stored(self.counts), stored(self.words), None if self.starts is None else stored(self.starts)
        word_bounds = self.bounds if self.starts is None else self.starts[self.bounds]
        ranges = zip(pairwise(self.bounds.tolist()), pairwise(word_bounds.tolist()), strict=True)
        return tuple(Dictionary(range(*entries), range(*words), *arrays) for entries, words in ranges)


def dictionary_tensors(numbered: Numbered) -> list[torch.Tensor]:
    """The fields of `Dictionaries`, to be downloaded."""
    words, sizes = numbered.distinct
    starts = [] if sizes is None else [torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])]
    return [numbered.bounds, numbered.counts.int(), words, *starts]


def partition(dictionaries: Sequence[Dictionary], most_words: int) -> list[list[Dictionary]]:
    """Cut a column into ranges of tokens of about `most_words` words. Each has a slice of every dictionary."""
    bounds = np.cumsum([0, *(len(each.word_range) for each in dictionaries)])
    count = -(-int(bounds[-1]) // most_words)
    if count <= 1:
        return [list(dictionaries)]
    drawn = np.sort(np.random.default_rng(0).integers(bounds[-1], size=count * _SAMPLES_PER_PARTITION))
    by_dictionary = np.split(drawn, np.searchsorted(drawn, bounds[1:-1]))
    sample = sorted(
        token
        for each, first, places in zip(dictionaries, bounds, by_dictionary, strict=False)
        for token in each.tokens_at((places - first).tolist())
    )
    cuts = sample[_SAMPLES_PER_PARTITION::_SAMPLES_PER_PARTITION]
    ranges = zip(*(each.cut_at(cuts) for each in dictionaries), strict=True)
    return [list(slices) for slices in ranges if any(each.entries for each in slices)]


class Entries(NamedTuple):
    """Slices of many dictionaries, joined; those of dictionary d are at bounds[d]:bounds[d + 1]."""

    bounds: NDArray[np.int64]
    counts: NDArray[np.int32]
    words: NDArray[np.int64]
    sizes: NDArray[np.int64] | None

    @classmethod
    def read(cls, slices: Sequence[Dictionary], counted: int, staging: Staging) -> Entries:
        """Only the first `counted` dictionaries have counts above 0."""
        bounds = np.cumsum([0, *(len(each.entries) for each in slices)], dtype=np.int64)
        word_bounds = np.cumsum([0, *(len(each.word_range) for each in slices)])
        counts, words = staging.empty(bounds[-1], np.int32), staging.empty(word_bounds[-1], np.int64)
        sizes = np.ones(len(counts), np.int64) if len(words) > len(counts) else None
        counts[bounds[counted] :] = 0
        for at, each in enumerate(slices):
            own = slice(bounds[at], bounds[at + 1])
            each.words.read_into(each.word_range.start, words[word_bounds[at] : word_bounds[at + 1]])
            if at < counted:
                each.counts.read_into(each.entries.start, counts[own])
            if sizes is not None and each.starts is not None:
                starts = np.empty(len(each.entries) + 1, np.int64)
                sizes[own] = np.diff(each.starts.read_into(each.entries.start, starts))
        return cls(bounds, counts, words, sizes)

    def tokens(self, stream: Stream) -> Tokens:
        return Tokens(stream.upload(self.words), None if self.sizes is None else stream.upload(self.sizes))

"""Dictionaries of tokens as int64 tensors, sorted by their bytes.

A token is one or more words of 8 bytes. Each byte is raised by one, so that padding sorts before a NUL; UTF-8
leaves room for that. Words are big-endian with the sign bit flipped, so they compare as their bytes do.
Any range of tokens is thus one slice of every dictionary, and can be merged apart from the other ranges.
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
from torch import Tensor

from preproc.engines.torch.devices import Staging, Stream
from preproc.work.files import read_into

SIGN = -(1 << 63)
MISSING = SIGN  # the empty token's one word, which sorts first
_SAMPLES_PER_PARTITION = 256  # sizes then differ by about 6%
_COMPARED_WORDS = 128  # tokens that agree for so long stay in one partition


class Tokens(NamedTuple):
    words: Tensor
    sizes: Tensor | None  # words per token; None if each has one, which spares most of the work

    def take(self, indices: Tensor) -> Tokens:
        if self.sizes is None:
            return Tokens(self.words[indices], None)
        sizes = self.sizes[indices]
        owners, within = _spread(sizes)
        return Tokens(self.words[_starts(self.sizes)[indices][owners] + within], sizes)

    def spelled(self) -> tuple[Tensor, Tensor]:
        """As Arrow holds strings: int32 offsets, and the bytes."""
        raised = (self.words ^ SIGN).view(torch.uint8).view(-1, 8).flip(1)
        is_text = raised != 0
        ends = is_text.sum(1).cumsum(0)
        if self.sizes is not None:
            ends = ends[self.sizes.cumsum(0) - 1]
        return torch.cat([ends.new_zeros(1), ends]).int(), raised.view(-1)[is_text.view(-1)] - 1


class Text:
    """Bytes on the device, from which words are loaded at any offset."""

    def __init__(self, text: Tensor) -> None:
        # In reversed text a plain load is big-endian. The padding is for loads near the end.
        self._size = len(text)
        self._windows = torch.cat([text.new_zeros(8), text.flip(0)]).add_(1).unfold(0, 8, 1)

    def words(self, starts: Tensor, lengths: Tensor) -> Tensor:
        """The first 8 raised bytes of each field, from the top, with zeros after its end."""
        words = self._windows[(self._size - starts).reshape(-1)].reshape(-1).view(torch.int64)
        unused_bits = (64 - 8 * lengths).clamp_(min=0)  # PyTorch defines a shift by 64 on every device
        return words.view(starts.shape).bitwise_right_shift_(unused_bits).bitwise_left_shift_(unused_bits)

    def tokens(self, starts: Tensor, lengths: Tensor, longest: int) -> Tokens:
        """`starts` and `lengths` are flat."""
        if longest <= 8:
            return Tokens(self.words(starts, lengths) ^ SIGN, None)
        sizes = ((lengths + 7) >> 3).clamp_(min=1).long()
        owners, within = _spread(sizes)
        within <<= 3
        return Tokens(self.words(starts[owners] + within, lengths[owners] - within) ^ SIGN, sizes)


class Numbered(NamedTuple):
    """The distinct tokens of several columns: in order within each column, and column after column."""

    entries: Tensor  # int32 [columns, rows]: each token's place in `distinct`
    distinct: Tokens
    counts: Tensor
    bounds: Tensor  # [columns + 1]: where each column's entries start


def number_tokens(tokens: Tokens, columns: int, rows: int) -> Numbered:
    """`tokens` come column after column. One sort serves all columns, so a wide log costs no more calls."""
    keys, order = _sort_keys(tokens).view(columns, rows).sort()
    is_first = torch.ones_like(keys, dtype=torch.bool)
    is_first[:, 1:] = keys[:, 1:] != keys[:, :-1]
    del keys
    # Flat, as CUDA scans a matrix with few threads a row.
    places = is_first.view(-1).cumsum(0, dtype=torch.int32).sub_(1).view(columns, rows)
    entries = torch.empty_like(places).scatter_(1, order, places)
    firsts = is_first.view(-1).nonzero().view(-1)
    column_starts = torch.arange(columns + 1, device=order.device) * rows
    distinct = tokens.take((order + column_starts[:-1, None]).view(-1)[firsts])
    counts = firsts.diff(append=column_starts[-1:])
    return Numbered(entries, distinct, counts, torch.searchsorted(firsts, column_starts))


def _sort_keys(tokens: Tokens) -> Tensor:
    """One int64 a token, equal and ordered as the tokens are.

    Each round replaces the words by their ranks and joins neighbours in pairs, which halves every token.
    """
    keys, sizes = tokens
    while sizes is not None and len(keys) > len(sizes):
        ranks = torch.unique(keys, return_inverse=True)[1].add_(1)  # 0 is for the half that is absent
        starts, halved = _starts(sizes), (sizes + 1) >> 1
        owners, within = _spread(halved)
        within <<= 1
        left = starts[owners] + within
        right = ranks[(left + 1).clamp_(max=len(ranks) - 1)] * (within + 1 < sizes[owners])
        keys, sizes = ranks[left] << 32 | right, halved
    return keys


def _starts(sizes: Tensor) -> Tensor:
    return sizes.cumsum(0) - sizes


def _spread(sizes: Tensor) -> tuple[Tensor, Tensor]:
    """For each item of groups of these sizes, its group and its place in that group."""
    ends = sizes.cumsum(0)
    items = torch.arange(int(ends[-1]) if len(ends) else 0, device=sizes.device)
    owners = torch.searchsorted(ends, items, right=True)
    return owners, items.sub_((ends - sizes)[owners])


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

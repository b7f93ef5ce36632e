"""A dictionary: one column's distinct tokens in one chunk of rows, in the store, sorted by their bytes.

So any range of tokens is one slice of every dictionary, and can be merged apart from the other ranges.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from preproc.engines.torch.devices import Device, to_host
from preproc.engines.torch.store import Store, Stored
from preproc.engines.torch.tokens import Numbered, Tokens
from preproc.work.receipts import TaskFolder
from preproc.work.sizing import cut_by_size

_SAMPLES_PER_PARTITION = 256  # sizes then differ by about 6%
_COMPARED_WORDS = 128  # tokens that agree for so long stay in one partition


class Dictionary(NamedTuple):
    counts: Stored  # int32, one for each entry
    words: Stored  # int64
    sizes: Stored | None  # int32, words per entry; None if each has one

    @property
    def entries(self) -> int:
        return len(self.counts)

    @property
    def arrays(self) -> list[Stored]:
        return [each for each in self if each is not None]

    def split(self, bounds: NDArray[np.int64]) -> list[Dictionary]:
        """`bounds` is [slices + 1, 2]: where each slice starts among the entries, and among the words."""
        slices = []
        for (first, first_word), (last, last_word) in itertools.pairwise(bounds.tolist()):
            has_long_tokens = last_word - first_word > last - first
            sizes = self.sizes.cut(first, last) if self.sizes and has_long_tokens else None
            counts, words = self.counts.cut(first, last), self.words.cut(first_word, last_word)
            slices.append(Dictionary(counts, words, sizes))
        return slices


class NewDictionaries(NamedTuple):
    """Those of all columns, on a device."""

    counts: Tensor
    words: Tensor
    sizes: Tensor | None
    bounds: NDArray[np.int64]  # of the columns, as `Dictionary.split` takes them

    @classmethod
    def of(cls, numbered: Numbered) -> NewDictionaries:
        words, sizes = numbered.distinct
        bounds = _with_words(numbered.bounds, numbered.distinct)
        return cls(numbered.counts.int(), words, None if sizes is None else sizes.int(), bounds)

    def put(self, name: str, store: Store, device: Device, task: TaskFolder) -> list[Dictionary]:
        whole = Dictionary(
            store.put(self.counts, f"counts-{name}", device, task),
            store.put(self.words, f"words-{name}", device, task),
            None if self.sizes is None else store.put(self.sizes, f"sizes-{name}", device, task),
        )
        return whole.split(self.bounds)


class StoredIds(NamedTuple):
    """An int32 for each entry of a partition; those of its dictionary d are at bounds[d]:bounds[d + 1]."""

    ids: Stored
    bounds: NDArray[np.int64]

    def of_dictionary(self, from_end: int) -> Stored:
        return self.ids.cut(int(self.bounds[-1 - from_end]), int(self.bounds[-from_end]))


def load_tokens(dictionaries: Sequence[Dictionary], store: Store, device: Device) -> Tokens:
    words = store.load([each.words for each in dictionaries], torch.int64, device)
    if not (stored := [each.sizes for each in dictionaries if each.sizes is not None]):
        return Tokens(words, None)
    loaded = iter(store.load(stored, torch.int32, device).long().split_with_sizes(list(map(len, stored))))
    sizes = [words.new_ones(each.entries) if each.sizes is None else next(loaded) for each in dictionaries]
    return Tokens(words, torch.cat(sizes))


def entry_bounds(dictionaries: Sequence[Dictionary]) -> NDArray[np.int64]:
    """[dictionaries + 1]: where each one's entries start, once they are joined."""
    return np.cumsum([0, *(each.entries for each in dictionaries)], dtype=np.int64)


def find_cuts(
    dictionaries: Sequence[Dictionary], partitions: int, store: Store, _: TaskFolder
) -> NDArray[np.int64]:
    """Cut a column into ranges of tokens with about equally many words. Give each dictionary's bounds for `split`."""
    found = []
    with store.devices.borrow() as device:
        sample = sorted(_sample(dictionaries, partitions * _SAMPLES_PER_PARTITION, store, device))
        cuts = sample[_SAMPLES_PER_PARTITION::_SAMPLES_PER_PARTITION]
        words, sizes = np.array([word for cut in cuts for word in cut]), np.array(list(map(len, cuts)))
        limits = Tokens(device.tensor(words), device.tensor(sizes) if len(words) > len(cuts) else None)
        for group, tokens in _in_groups(dictionaries, store, device):
            with device.turn:
                lengths = [*(each.entries for each in group), len(cuts)]
                *keys, limit_keys = Tokens.joined([tokens, limits]).sort_keys().split_with_sizes(lengths)
                inner = torch.stack([torch.searchsorted(own, limit_keys) for own in keys])
                edges = device.tensor(entry_bounds(group))[:, None]
                bounds = _with_words(torch.cat([edges[:-1], edges[:-1] + inner, edges[1:]], 1), tokens)
            found.append(bounds - bounds[:, :1])
    return np.concatenate(found)


def _sample(
    dictionaries: Sequence[Dictionary], count: int, store: Store, device: Device
) -> Iterator[list[int]]:
    """Draw so many words, and give the tokens that they belong to, each as its first words."""
    drawn = np.random.default_rng(0).integers(sum(len(each.words) for each in dictionaries), size=count)
    for _, tokens in _in_groups(dictionaries, store, device):
        with device.turn:
            owners = device.tensor(drawn[(drawn >= 0) & (drawn < len(tokens.words))])
            if tokens.sizes is not None:
                owners = torch.searchsorted(tokens.sizes.cumsum(0), owners, right=True)
            taken = tokens.take(owners, _COMPARED_WORDS)
            words = iter(taken.words.tolist())
            sizes = [1] * len(owners) if taken.sizes is None else taken.sizes.tolist()
        yield from (list(itertools.islice(words, size)) for size in sizes)
        drawn -= len(tokens.words)


def _in_groups(
    dictionaries: Sequence[Dictionary], store: Store, device: Device
) -> Iterator[tuple[Sequence[Dictionary], Tokens]]:
    """Load as many dictionaries at a time as fit."""
    sizes = np.array([len(each.words) for each in dictionaries])
    for group in cut_by_size(sizes, store.devices.budget.partition_words):
        yield dictionaries[group], load_tokens(dictionaries[group], store, device)


def _with_words(entries: Tensor, tokens: Tokens) -> NDArray[np.int64]:
    """Pair each place among the entries with that among the words, on a new last axis."""
    return to_host(torch.stack([entries, tokens.words_before(entries)], -1))

"""Tokens as int64 tensors that sort as their bytes do, and numbering them by one sort.

A token is one or more words of 8 bytes. Each byte is raised by one, so that padding sorts before a NUL; UTF-8
leaves room for that. Words are big-endian with the sign bit flipped.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

SIGN = -(1 << 63)
MISSING = SIGN  # the empty token's one word, which sorts first


class Tokens(NamedTuple):
    words: Tensor
    sizes: Tensor | None  # words per token; None if each has one, which spares most of the work

    @classmethod
    def joined(cls, pieces: Sequence[Tokens]) -> Tokens:
        words = torch.cat([each.words for each in pieces])
        if all(each.sizes is None for each in pieces):
            return cls(words, None)
        return cls(
            words, torch.cat([torch.ones_like(own) if sizes is None else sizes for own, sizes in pieces])
        )

    def words_before(self, indices: Tensor) -> Tensor:
        """Where these tokens start among the words. An index may be that of the end."""
        return indices if self.sizes is None else _bounds(self.sizes)[indices]

    def take(self, indices: Tensor, most_words: int | None = None) -> Tokens:
        if self.sizes is None:
            return Tokens(self.words[indices], None)
        sizes = self.sizes[indices].clamp_(1, most_words)
        owners, within = _spread(sizes)
        return Tokens(self.words[self.words_before(indices)[owners] + within], sizes)

    def spelled(self) -> tuple[Tensor, Tensor]:
        """As Arrow holds strings: int32 offsets, and the bytes."""
        raised = (self.words ^ SIGN).view(torch.uint8).view(-1, 8).flip(1)
        is_text = raised != 0
        offsets = _bounds(is_text.view(torch.uint8).sum(1, dtype=torch.uint8))  # a wider sum would copy them
        if self.sizes is not None:
            offsets = offsets[_bounds(self.sizes)]
        return offsets.int(), raised.view(-1)[is_text.view(-1)] - 1

    def sort_keys(self) -> Tensor:
        """One int64 a token, equal and ordered as the tokens are.

        Each round replaces the words by their ranks and joins neighbours in pairs, which halves every token.
        """
        keys, sizes = self
        while sizes is not None and len(keys) > len(sizes):
            ranks = torch.unique(keys, return_inverse=True)[1].add_(1)  # 0 is for the half that is absent
            starts, halved = _bounds(sizes), (sizes + 1) >> 1
            owners, within = _spread(halved)
            within <<= 1
            left = starts[owners] + within
            right = ranks[(left + 1).clamp_(max=len(ranks) - 1)] * (within + 1 < sizes[owners])
            keys, sizes = ranks[left] << 32 | right, halved
        return keys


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
        starts, lengths = starts.reshape(-1), lengths.reshape(-1)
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


def number_tokens(tokens: Tokens, columns: int) -> Numbered:
    """`tokens` come row after row. One sort serves all columns, so a wide log costs no more calls."""
    rows = len(tokens.words if tokens.sizes is None else tokens.sizes) // max(columns, 1)
    keys, order = tokens.sort_keys().view(rows, columns).T.contiguous().sort()
    is_first = torch.ones_like(keys, dtype=torch.bool)
    is_first[:, 1:] = keys[:, 1:] != keys[:, :-1]
    del keys
    # Flat, as CUDA scans a matrix with few threads a row.
    places = is_first.view(-1).cumsum(0, dtype=torch.int32).sub_(1).view(columns, rows)
    entries = torch.empty_like(places).scatter_(1, order, places)
    firsts = is_first.view(-1).nonzero().view(-1)
    distinct = tokens.take(order.view(-1)[firsts] * columns + firsts // max(rows, 1))
    column_starts = torch.arange(columns + 1, device=order.device) * rows
    counts = firsts.diff(append=column_starts[-1:])
    return Numbered(entries, distinct, counts, torch.searchsorted(firsts, column_starts))


def _bounds(sizes: Tensor) -> Tensor:
    """[groups + 1]: where each group of these sizes starts, and where the last one ends."""
    return torch.nn.functional.pad(sizes.cumsum(0), (1, 0))


def _spread(sizes: Tensor) -> tuple[Tensor, Tensor]:
    """For each item of groups of these sizes, its group and its place in that group."""
    bounds = _bounds(sizes)
    items = torch.arange(int(bounds[-1]), device=sizes.device)
    owners = torch.searchsorted(bounds[1:], items, right=True)
    return owners, items.sub_(bounds[owners])

"""Parsing plain lines with tensor operations. parse_kernels.py does the same in three launches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from clickprep_core.text.dialect import MAX_LINE_BYTES, Columns
from clickprep_core.text.keys import ONE_PER_BYTE
from preproc.engines.torch.devices import Device
from preproc.engines.torch.tokens import Text, Tokens

LF, CR, QUOTE, ZERO, MINUS, POINT = b'\n\r"0-.'
LOWEST_INTEGER = -16  # of the dense table


@dataclass(frozen=True)
class LineLayout:
    """What a plain line of one log looks like."""

    separator: int
    decimal: int | None  # the decimal mark, if tokens such as `7.0` and `True` have another spelling
    integers: int  # so many are in the dense table; the next place is that of a missing value
    label: int | None  # a column
    numbers: Tensor  # columns
    tokens: Tensor
    slots: Tensor  # int32 [3, width]: each column's place among the labels, the numbers and the tokens, or -1

    @classmethod
    def of(
        cls, separator: str, width: int, columns: Columns, decimal: str | None, integers: int, device: Device
    ) -> LineLayout:
        roles = [np.array(own, np.int64) for own in (columns.labels, columns.numbers, columns.tokens)]
        slots = np.full((len(roles), width), -1, np.int32)
        for own, positions in zip(slots, roles, strict=True):
            own[positions] = np.arange(len(positions))
        mark, label = None if decimal is None else ord(decimal), next(iter(columns.labels), None)
        numbers, tokens = map(device.tensor, roles[1:])
        return cls(ord(separator), mark, integers, label, numbers, tokens, device.tensor(slots))

    @property
    def width(self) -> int:
        return self.slots.shape[1]


class PlainLines(NamedTuple):
    starts: Tensor  # int32 [rows, width]
    lengths: Tensor
    labels: Tensor  # uint8 [rows]; 0 if the log has none
    places: Tensor  # int32 [rows, numbers]: in the dense table, or -1 for a field that is not listed there
    tokens: Tokens  # row after row


Parse = Callable[[Tensor, LineLayout], PlainLines | None]


def parse_with_tensors(text: Tensor, layout: LineLayout) -> PlainLines | None:
    """Parse whole lines. None unless each has all its fields, a label of 0 or 1, tokens in their one spelling,
    and no odd byte: a control, a space, a quote or anything beyond ASCII. A CR may end a line.
    """
    if (fields := _split(text, layout)) is None:
        return None
    starts, lengths = fields
    # A line of separators alone may be a blank row, which is for the shared reader to say.
    line_bytes = starts[:, -1] + lengths[:, -1] - starts[:, 0]
    is_plain = (line_bytes >= layout.width) & (line_bytes < MAX_LINE_BYTES)
    labels = text.new_zeros(len(starts))
    if layout.label is not None:
        labels = text[starts[:, layout.label]] - ZERO
        is_plain &= (lengths[:, layout.label] == 1) & (labels <= 1)
    token_starts, token_lengths = starts[:, layout.tokens], lengths[:, layout.tokens]
    if layout.decimal is not None:
        is_plain &= ~_may_be_respelled(text, token_starts, token_lengths, layout.decimal).any(1)
    if not is_plain.all():
        return None
    words = Text(text)
    places = _table_places(words, starts[:, layout.numbers], lengths[:, layout.numbers], layout.integers)
    longest = int(token_lengths.max()) if len(layout.tokens) else 0
    return PlainLines(starts, lengths, labels, places, words.tokens(token_starts, token_lengths, longest))


def _split(text: Tensor, layout: LineLayout) -> tuple[Tensor, Tensor] | None:
    """Give the fields' starts and lengths, unless a byte is odd or a line has too many or too few."""
    is_end = (text == LF) | (text == layout.separator)
    is_odd = (text.view(torch.int8) <= QUOTE) > is_end
    is_odd[:-1] &= (text[:-1] != CR) | (text[1:] != LF)
    if is_odd.any():
        return None
    ends = is_end.nonzero().view(-1).int()
    if len(ends) % layout.width:
        return None
    starts = torch.cat([ends.new_zeros(1), ends[:-1] + 1]).view(-1, layout.width)
    ends = ends.view(-1, layout.width)
    is_misplaced = text[ends] == LF
    is_misplaced[:, -1].logical_not_()
    if is_misplaced.any():
        return None
    lengths = ends - starts
    lengths[:, -1] -= (text[(ends[:, -1] - 1).clamp_(min=0)] == CR).int()
    return starts, lengths


def _may_be_respelled(text: Tensor, starts: Tensor, lengths: Tensor, decimal: int) -> Tensor:
    """Find tokens such as `7.0` and `True`. It also finds a few others, such as `v1.0`, which is merely slower."""
    stops = starts + lengths
    first, last = text[starts], text[(stops - 1).clamp_(min=0)]
    is_word = ((first == ord("T")) & (lengths == 4)) | ((first == ord("F")) & (lengths == 5))
    is_mark = (text[:-1] == POINT) | (text[:-1] == decimal)
    fractions = (is_mark & (text[1:] == ZERO)).nonzero().view(-1).int()  # where `.0` stands
    has_fraction = torch.searchsorted(fractions, stops) > torch.searchsorted(fractions, starts)
    return (is_word & ((last == ord("e")) | (last == ord("E")))) | (has_fraction & (last == ZERO))


def _table_places(text: Text, starts: Tensor, lengths: Tensor, missing: int) -> Tensor:
    """Each field's place in the dense table, or -1. All eight digits of a word are converted at once."""
    words, kept = text.words(starts, lengths), lengths.clamp(1, 8)
    is_negative = (words >> 56 == MINUS + 1) & (lengths > 1)
    in_digits = ~(-1 << ((kept - is_negative.int()) << 3).long())
    value = (words >> ((8 - kept) << 3) & in_digits) - (in_digits & (ZERO + 1) * ONE_PER_BYTE)
    above_nine = (value | value + (0x7F - 9) * ONE_PER_BYTE) & ~(0x7F * ONE_PER_BYTE)
    for bits, mask in ((8, 0x00FF00FF00FF00FF), (16, 0x0000FFFF0000FFFF), (32, 0xFFFFFFFF)):
        # The upper of two neighbours is worth a power of ten, not of two.
        value.sub_(value >> bits & mask, alpha=(1 << bits) - 10 ** (bits // 8))
    places = torch.where(is_negative, -value, value).sub_(LOWEST_INTEGER)
    is_listed = (above_nine == 0) & (lengths <= 8) & (places >= 0) & (places < missing)
    return places.int().masked_fill_(~is_listed, -1).masked_fill_(lengths == 0, missing)

"""`parse_with_tensors` as three Triton kernels, which keep each step's results in registers.

They take no shape of a log as a constant, so they are compiled once for all logs.
"""

from __future__ import annotations

import threading
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from clickprep_core.text.dialect import MAX_LINE_BYTES
from preproc.engines.torch import parsing
from preproc.engines.torch.parsing import LineLayout, PlainLines
from preproc.engines.torch.tokens import SIGN, Text, Tokens

# A kernel sees only those globals that are wrapped like this.
_LF, _CR, _QUOTE = map(tl.constexpr, (parsing.LF, parsing.CR, parsing.QUOTE))
_ZERO, _MINUS, _POINT = map(tl.constexpr, (parsing.ZERO, parsing.MINUS, parsing.POINT))
_T, _F, _E, _LOWER_CASE = map(tl.constexpr, b"TFe ")
_LOWEST_INTEGER, _MAX_LINE_BYTES, _SIGN = map(tl.constexpr, (parsing.LOWEST_INTEGER, MAX_LINE_BYTES, SIGN))
_BLOCK_BYTES, _BLOCK_FIELDS = tl.constexpr(4096), tl.constexpr(1024)  # for one program
_WARPS = 16  # with fewer threads to share a block, they run out of registers
# For Triton's interpreter, which has global state. On a GPU a launch returns at once.
_launching = threading.Lock()


def parse_with_kernels(text: Tensor, layout: LineLayout) -> PlainLines | None:
    new_int32 = partial(text.new_empty, dtype=torch.int32)
    byte_blocks, source = triton.cdiv(len(text), _BLOCK_BYTES.value), (text, len(text), layout.separator)
    counts = new_int32(byte_blocks)
    _launch(count_fields, byte_blocks, *source, counts)
    totals = counts.cumsum(0, dtype=torch.int32)
    fields, width = int(totals[-1]), layout.width
    if fields % width:
        return None

    decimal = -1 if layout.decimal is None else layout.decimal
    starts, has_fraction, findings = new_int32(fields + 1), text.new_zeros(fields), new_int32(2).zero_()
    _launch(find_fields, byte_blocks, *source, decimal, totals, starts, has_fraction, findings)

    rows, numbers, tokens = fields // width, len(layout.numbers), len(layout.tokens)
    lengths, places = new_int32((rows, width)), new_int32((rows, numbers))
    labels, words = text.new_zeros(rows), text.new_empty(rows * tokens, dtype=torch.int64)
    inputs, outputs = (text, starts, has_fraction, layout.slots), (lengths, labels, places, words, findings)
    scalars = fields, width, numbers, tokens, layout.integers, decimal
    _launch(read_fields, triton.cdiv(fields, _BLOCK_FIELDS.value), *inputs, *scalars, *outputs)
    is_unusual, longest = findings.tolist()
    if is_unusual:
        return None
    starts, found = starts[:-1].view(rows, width), Tokens(words, None)
    if longest > 8:  # the kernel has read only each token's first word
        found = Text(text).tokens(starts[:, layout.tokens], lengths[:, layout.tokens], longest)
    return PlainLines(starts, lengths, labels, places, found)


def _launch(kernel: triton.JITFunction, blocks: int, text: Tensor, *arguments: Tensor | int) -> None:
    with _launching, torch.cuda.device(text.get_device()):  # -1, for the CPU, changes nothing
        kernel[(blocks,)](text, *arguments, num_warps=_WARPS)


@triton.jit(do_not_specialize=["size", "separator"])
def count_fields(text: tl.tensor, size: tl.int32, separator: tl.int32, counts: tl.tensor) -> None:
    """Count the fields that end in each block of bytes."""
    at = tl.program_id(0) * _BLOCK_BYTES + tl.arange(0, _BLOCK_BYTES)
    byte = tl.load(text + at, at < size, other=0).to(tl.int32)
    is_end = (at < size) & ((byte == _LF) | (byte == separator))
    tl.store(counts + tl.program_id(0), tl.sum(is_end.to(tl.int32), 0))


@triton.jit(do_not_specialize=["size", "separator", "decimal"])
def find_fields(
    text: tl.tensor,
    size: tl.int32,
    separator: tl.int32,
    decimal: tl.int32,
    totals: tl.tensor,  # the fields that end in each block of bytes or before it
    starts: tl.tensor,
    has_fraction: tl.tensor,
    findings: tl.tensor,
) -> None:
    """Give each field's start, and mark those with `.0` in them. An odd byte sets findings[0]."""
    block = tl.program_id(0)
    at = block * _BLOCK_BYTES + tl.arange(0, _BLOCK_BYTES)
    is_text = at < size
    byte = tl.load(text + at, is_text, other=0).to(tl.int32)
    following = tl.load(text + at + 1, at + 1 < size, other=0).to(tl.int32)
    is_end = is_text & ((byte == _LF) | (byte == separator))
    # The field that a byte is in or, if the byte ends one, the next.
    field = tl.load(totals + block - 1, block > 0, other=0) + tl.cumsum(is_end.to(tl.int32), 0)
    tl.store(starts + field, at + 1, is_end)
    tl.store(starts, 0, block == 0)
    is_inner = is_text & ~is_end
    is_mark = is_inner & ((byte == _POINT) | (byte == decimal))
    tl.store(has_fraction + field, 1, is_mark & (following == _ZERO))
    is_odd = is_inner & ((byte <= _QUOTE) | (byte > 127)) & ((byte != _CR) | (following != _LF))
    tl.store(findings, 1, tl.max(is_odd.to(tl.int32), 0) > 0)


@triton.jit(do_not_specialize=["fields", "width", "numbers", "tokens", "integers", "decimal"])
def read_fields(
    text: tl.tensor,
    starts: tl.tensor,
    has_fraction: tl.tensor,
    slots: tl.tensor,
    fields: tl.int32,
    width: tl.int32,
    numbers: tl.int32,
    tokens: tl.int32,
    integers: tl.int32,
    decimal: tl.int32,
    lengths: tl.tensor,
    labels: tl.tensor,
    places: tl.tensor,
    words: tl.tensor,
    findings: tl.tensor,
) -> None:
    """Check and convert a block of fields. An unusual one sets findings[0]; findings[1] is the longest token."""
    field = tl.program_id(0) * _BLOCK_FIELDS + tl.arange(0, _BLOCK_FIELDS)
    is_field = field < fields
    row, column = field // width, field % width
    is_label = tl.load(slots + column, is_field, other=-1) >= 0
    number_slot = tl.load(slots + width + column, is_field, other=-1)
    token_slot = tl.load(slots + 2 * width + column, is_field, other=-1)

    start = tl.load(starts + field, is_field, other=0)
    stop = tl.load(starts + field + 1, is_field, other=1) - 1
    ends_line = tl.load(text + stop, is_field, other=0) == _LF
    stop -= (tl.load(text + stop - 1, ends_line & (stop > start), other=0) == _CR).to(tl.int32)
    length, line_bytes = stop - start, stop - tl.load(starts + row * width, ends_line, other=0)
    first = tl.load(text + start, length > 0, other=0).to(tl.int32)
    last = tl.load(text + stop - 1, length > 0, other=0).to(tl.int32)

    is_unusual = is_field & (ends_line != (column == width - 1))
    is_unusual |= ends_line & ((line_bytes < width) | (line_bytes >= _MAX_LINE_BYTES))
    is_unusual |= is_label & ((length != 1) | (first >> 1 != _ZERO >> 1))
    is_word = ((first == _T) & (length == 4)) | ((first == _F) & (length == 5))
    is_word &= (last | _LOWER_CASE) == _E
    is_whole = (tl.load(has_fraction + field, is_field, other=0) != 0) & (last == _ZERO)
    is_unusual |= (token_slot >= 0) & (decimal >= 0) & (is_word | is_whole)
    tl.store(findings, 1, tl.max(is_unusual.to(tl.int32), 0) > 0)
    tl.atomic_max(findings + 1, tl.max(tl.where(token_slot >= 0, length, 0), 0))

    word, value = tl.zeros_like(field).to(tl.int64), tl.zeros_like(field)
    is_negative, is_integer = (first == _MINUS) & (length > 1), length <= 8
    for index in tl.static_range(8):
        is_text = index < length
        byte = tl.load(text + start + index, is_text, other=0).to(tl.int32)
        word = word << 8 | tl.where(is_text, byte + 1, 0).to(tl.int64)
        is_digit = is_text & ~is_negative if index == 0 else is_text
        is_integer &= ~is_digit | ((byte >= _ZERO) & (byte <= _ZERO + 9))
        value = tl.where(is_digit, value * 10 + byte - _ZERO, value)
    place = tl.where(is_negative, -value, value) - _LOWEST_INTEGER
    place = tl.where(is_integer & (place >= 0) & (place < integers), place, -1)
    tl.store(lengths + field, length, is_field)
    tl.store(labels + row, first - _ZERO, is_label)
    tl.store(places + row * numbers + number_slot, tl.where(length == 0, integers, place), number_slot >= 0)
    tl.store(words + row * tokens + token_slot, word ^ _SIGN, token_slot >= 0)
